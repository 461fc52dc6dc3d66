"""`xai-rebel attribute`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from xai_rebel.cli import options
from xai_rebel.cli.explain import Inputs, read_inputs
from xai_rebel.cli.network_options import with_variant_options
from xai_rebel.cli.output import show, working_on
from xai_rebel.core.errors import InputError


class Players(StrEnum):
    inputs = "inputs"
    tokens = "tokens"
    time = "time"
    coordinates = "coordinates"
    units = "units"
    channels = "channels"


@with_variant_options
def attribute(
    file: Annotated[
        str,
        typer.Argument(help="A network as for explain, or the result.rebel that explain wrote."),
    ],
    inputs: Inputs = None,
    players: Annotated[
        Players | None, typer.Option(help="The inputs if there are any, else the coordinates.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="state, output, or one output or unit.")
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Steps ahead. For inputs and an output the whole trial, else 1.",
        ),
    ] = None,
    blocks: Annotated[int, typer.Option(min=1, help="Blocks, when the players are time.")] = 8,
    samples: Annotated[
        int | None,
        typer.Option(min=1, help="Windows to attribute, else as many as the order needs."),
    ] = None,
    background: Annotated[
        int | None, typer.Option(min=1, help="Windows that stand in for an absent player.")
    ] = None,
    methods: Annotated[
        str, typer.Option(help="Methods, separated by commas.")
    ] = "equations,shap,integrated_gradients",
    out: options.Out = None,
    json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    **variant: Any,
) -> None:
    """Tell what moves a network, from its equations and by SHAP, and compare the two."""
    is_saved = file.endswith(".rebel")
    if is_saved and variant:
        raise InputError(f"The option {min(variant)} is for files of weights: leave it out.")
    if is_saved and out and (out / "result.rebel").resolve() == Path(file).resolve():
        raise InputError("The result would replace the explanation: pass another folder to --out.")
    with working_on(device):
        import xai_rebel as rebel
        from xai_rebel.attribution.attribute import checked_methods
        from xai_rebel.files.saving import load

        chosen, trials = (
            checked_methods(options.listed(methods)),
            read_inputs(inputs, is_saved or "build" in variant),
        )
        if is_saved:
            explanation = load(file)
        else:
            explanation = rebel.explain(file, trials, stability=False, seed=seed, **variant)
            trials = None  # the samples come from the part that the fit has not seen
        result = rebel.attribute(
            explanation,
            trials,
            players=players and players.value,
            target=target,
            horizon=horizon,
            blocks=blocks,
            samples=samples,
            background=background,
            methods=chosen,
            seed=seed,
        )

    def write_tables(folder: Path) -> None:
        result.to_frame().to_csv(folder / "attributions.csv")
        result.terms.to_csv(folder / "terms.csv")

    show(result, out, json, Path(file).name, write_more=write_tables)
