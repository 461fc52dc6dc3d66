"""xai-rebel train"""

from pathlib import Path
from typing import Annotated, Any

import typer

from xai_rebel.cli import options
from xai_rebel.cli.output import show, working_on
from xai_rebel.core.errors import InputError

Nuisance = Annotated[
    str | None, typer.Option(help="Columns to regress out, such as motion or white matter.")
]
Hrf = Annotated[
    bool, typer.Option("--hrf", help="Observe through the haemodynamic response; dt is in seconds.")
]
Units = Annotated[
    int | None, typer.Option(help="Latent units; by default as many as linear forecasts need.")
]


@options.with_series_options
def train(
    file: options.SeriesFile,
    nuisance: Nuisance = None,
    hrf: Hrf = False,
    units: Units = None,
    hidden: Annotated[int, typer.Option(help="Hidden units; 0 gives a plain PLRNN.")] = 50,
    forcing: Annotated[
        float | None,
        typer.Option(help="Resets to the inferred state per step; by default from the data."),
    ] = None,
    iterations: Annotated[int, typer.Option(help="Gradient steps, at the most.")] = 4000,
    early_stopping: Annotated[
        bool, typer.Option(help="Keep gradient steps only if validation data reward them.")
    ] = True,
    out: options.Out = None,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    **reading: Any,
) -> None:
    """Train a PLRNN on a time series, and save it for explain."""
    from xai_rebel.files.series import read_with_nuisance
    from xai_rebel.networks.training.train import train as train_network

    target = (out or Path()) / f"{file.stem}.safetensors"
    if out is None and target.exists():
        raise InputError(f"{target} already exists: pass --out with a folder, or . to replace it.")
    series, signals = read_with_nuisance(
        file, options.listed(nuisance), **options.with_lists(reading)
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    with working_on(device):
        result = train_network(
            series,
            nuisance=signals,
            hrf=hrf,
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
