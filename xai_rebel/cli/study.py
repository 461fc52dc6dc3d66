"""`xai-rebel study`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from xai_rebel.cli import options
from xai_rebel.cli.output import progress_bar, show
from xai_rebel.cli.train import Hrf, Nuisance, Units


@options.with_series_options
def study(
    source: Annotated[
        Path, typer.Argument(help="A table of regions, or a folder with one for each subject.")
    ],
    nuisance: Nuisance = None,
    hrf: Hrf = False,
    seeds: Annotated[int, typer.Option(help="Networks to train on the data.")] = 5,
    surrogates: Annotated[int, typer.Option(help="Networks to train on surrogates.")] = 19,
    equations: Annotated[bool, typer.Option(help="Find each network's equations.")] = True,
    units: Units = None,
    pattern: Annotated[str | None, typer.Option(help="Only files like this: '*.tsv'.")] = None,
    out: options.Out = None,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    **reading: Any,
) -> None:
    """Find what recurs over seeds and beats surrogates. The exit status is 1 if a subject fails."""
    with progress_bar():
        from xai_rebel.batch import study as studies

        result = studies.study(
            source,
            nuisance=options.listed(nuisance),
            hrf=hrf,
            seeds=seeds,
            surrogates=surrogates,
            equations=equations,
            units=units,
            pattern=pattern,
            seed=seed,
            device=device,
            **options.with_lists(reading),
        )

    def write_networks(folder: Path) -> None:
        result.save_networks(folder / studies.NETWORKS)

    show(result, out, as_json, source.name, write_more=write_networks)
    if result.failed:
        raise typer.Exit(1)
