"""`xai-rebel batch`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from xai_rebel.cli import options
from xai_rebel.cli.explain import Inputs, read_inputs
from xai_rebel.cli.network_options import with_variant_options
from xai_rebel.cli.output import progress_bar, show

AS_EXPLAIN = "As for explain."


@with_variant_options
def batch(
    folder: Annotated[Path, typer.Argument(help="A folder of networks; subfolders count too.")],
    out: Annotated[Path, typer.Option(help="Folder for the results. A rerun resumes there.")],
    pattern: Annotated[str | None, typer.Option(help="Only files like this: '*.pt'.")] = None,
    labels: Annotated[
        Path | None, typer.Option(help="A table with the columns file, and group or subject.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="The number of processes; by default one per core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="The address of a Dask scheduler to run on.")
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option(help="Seconds allowed per network; by default 1800.")
    ] = None,
    reports: Annotated[bool, typer.Option(help="Write a page for each network.")] = True,
    inputs: Inputs = None,
    kind: Annotated[options.Kind | None, typer.Option(help=AS_EXPLAIN)] = None,
    modes: Annotated[int | None, typer.Option(help=AS_EXPLAIN)] = None,
    pod: Annotated[bool, typer.Option("--pod", help=AS_EXPLAIN)] = False,
    max_terms: options.MaxTerms = None,
    steps: Annotated[int | None, typer.Option(help=AS_EXPLAIN)] = None,
    refine: options.Refine = True,
    device: options.Device = "cpu",
    json: options.Json = False,
    seed: options.Seed = 0,
    **variant: Any,
) -> None:
    """Explain every network in a folder. The exit status is 1 if any fails."""
    with progress_bar():
        from xai_rebel.batch.cohort import TIME_LIMIT, explain_all

        # Settings left alone are None, so that a run begun in Python resumes here too.
        cohort = explain_all(
            folder,
            out,
            pattern=pattern,
            labels=labels,
            workers=workers,
            scheduler=scheduler,
            time_limit=TIME_LIMIT if time_limit is None else time_limit,
            reports=reports,
            inputs=read_inputs(inputs, "build" in variant),
            kind=kind and kind.value,
            modes=modes,
            coordinates="pod" if pod else None,
            max_terms=max_terms,
            steps=steps,
            refine=None if refine else False,
            device=device,
            seed=seed,
            **variant,
        )
    show(cohort, None, json)
    if len(cohort.failed):
        raise typer.Exit(1)
