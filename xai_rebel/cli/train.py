"""xai-rebel train"""

from pathlib import Path
from typing import Annotated, Any

import typer

from xai_rebel.cli import options
from xai_rebel.cli.output import show, working_on
from xai_rebel.core.errors import InputError


@options.with_series_options
def train(
    file: options.SeriesFile,
    units: Annotated[
        int | None, typer.Option(help="Latent units; by default one per column, from 3 to 8.")
    ] = None,
    hidden: Annotated[int, typer.Option(help="Hidden units; 0 gives a plain PLRNN.")] = 50,
    forcing: Annotated[
        float, typer.Option(help="Share of the way to the data that the state moves per step.")
    ] = 0.15,
    iterations: Annotated[int, typer.Option(help="Gradient steps, at the most.")] = 4000,
    early_stopping: Annotated[
        bool, typer.Option(help="Keep the checkpoint that does best on validation data.")
    ] = True,
    out: options.Out = None,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    **reading: Any,
) -> None:
    """Train a PLRNN on a time series, and save it for explain."""
    from xai_rebel.networks import training

    target = (out or Path()) / f"{file.stem}.safetensors"
    if out is None and target.exists():
        raise InputError(f"{target} already exists: pass --out with a folder, or . to replace it.")
    series = options.read(file, **reading)
    target.parent.mkdir(parents=True, exist_ok=True)
    with working_on(device):
        result = training.train(
            series,
            units=units,
            hidden=hidden,
            forcing=forcing,
            iterations=iterations,
            early_stopping=early_stopping,
            seed=seed,
        )
    result.save(target)
    show(result, out, as_json, file.name)
    typer.echo(f"Saved. For its equations: xai-rebel explain {target}", err=True)
