"""Options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from xai_rebel.cli.output import check_folder

if TYPE_CHECKING:
    from xai_rebel.core.trajectories import Trajectories

Command = Callable[..., None]

Out = Annotated[
    Path | None,
    typer.Option(help="Folder for the result and its report.", callback=check_folder),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same answer.")]
Device = Annotated[str, typer.Option(help="cpu, or cuda or cuda:N for an NVIDIA GPU.")]


class Kind(StrEnum):
    flow = "flow"
    map = "map"


KindOption = Annotated[
    Kind, typer.Option(help="Differential (flow) or difference (map) equations.")
]
MaxTerms = Annotated[int | None, typer.Option(min=0, help="Use at most this many terms.")]
Refine = Annotated[bool, typer.Option(help="--no-refine runs REBEL as published.")]

SeriesFile = Annotated[Path, typer.Argument(help="A table or array with one row per sample.")]


def listed(text: str | None) -> list[str]:
    return [part.strip() for part in text.split(",")] if text else []


def with_options(
    table: dict[str, tuple[Any, str]], flags: dict[str, str] | None = None
) -> Callable[[Command], Command]:
    """Adds options, by name, type and help, to a command, which gets those given as keywords.

    `flags` are the spellings of those that are not called by their name.
    """
    spellings = {name: [flag] for name, flag in (flags or {}).items()}

    def decorate(command: Command) -> Command:
        added = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[
                    kind | None, typer.Option(*spellings.get(name, ()), help=text)
                ],
            )
            for name, (kind, text) in table.items()
        ]
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]

        @functools.wraps(command)
        def run(**values: Any) -> None:
            command(**{k: v for k, v in values.items() if v is not None or k not in table})

        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in (*own, *added)}
        return run

    return decorate


with_series_options = with_options(
    {
        "dt": (float, "Sampling interval, unless the file has a time column."),
        "columns": (str, "Columns to use, by name or from 1, separated by commas."),
        "drop": (str, "Columns to leave out."),
        "inputs": (str, "Columns that are external inputs."),
        "time": (str, "The time column."),
        "trial": (str, "The column that tells trials apart."),
        "array": (str, "The array or sheet to read."),
        "transpose": (bool, "The file has one row per variable."),
    }
)


def read(file: Path, **reading: Any) -> Trajectories:
    """The series that a command's file and series options describe."""
    from xai_rebel.files.series import read_series

    return read_series(file, **with_lists(reading))


def with_lists(reading: dict[str, Any]) -> dict[str, Any]:
    """The series options as `read_series` takes them."""
    return reading | {name: listed(reading.get(name)) for name in ("columns", "drop", "inputs")}
