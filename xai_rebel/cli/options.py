"""Options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[Path | None, typer.Option(help="Folder to write the result into.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same answer.")]


class Kind(StrEnum):
    flow = "flow"
    map = "map"


KindOption = Annotated[
    Kind, typer.Option(help="Differential (flow) or difference (map) equations.")
]
MaxTerms = Annotated[int | None, typer.Option(min=0, help="Use at most this many terms.")]
Refine = Annotated[bool, typer.Option(help="--no-refine runs REBEL as published.")]

SeriesFile = Annotated[Path, typer.Argument(help="A table or array with one row per sample.")]
Dt = Annotated[
    float | None, typer.Option(help="Sampling interval, unless the file has a time column.")
]
Columns = Annotated[str | None, typer.Option(help="Columns to use, separated by commas.")]
Drop = Annotated[str | None, typer.Option(help="Columns to leave out, separated by commas.")]
Transpose = Annotated[bool, typer.Option("--transpose", help="The file has one row per variable.")]


def listed(text: str | None) -> list[str]:
    return [part.strip() for part in text.split(",")] if text else []
