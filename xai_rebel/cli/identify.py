"""`xai-rebel identify`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from xai_rebel.cli import options
from xai_rebel.cli.output import progress_bar, show


class Family(StrEnum):
    trigonometric = "trigonometric"
    rational = "rational"
    exponential = "exponential"
    tanh = "tanh"
    relu = "relu"
    time = "time"


@options.with_series_options
def identify(
    file: options.SeriesFile,
    kind: options.KindOption = options.Kind.flow,
    degree: Annotated[
        int | None,
        typer.Option(min=0, help="Use polynomials of this degree, not the default library."),
    ] = None,
    family: Annotated[
        list[Family] | None, typer.Option(help="Add a family of terms to the polynomials.")
    ] = None,
    max_terms: options.MaxTerms = None,
    hidden: Annotated[
        int | None,
        typer.Option(min=0, max=2, help="Unmeasured variables. By default, as the data pay for."),
    ] = None,
    refine: options.Refine = True,
    out: options.Out = None,
    json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    **reading: Any,
) -> None:
    """Find sparse equations for a time series."""
    with progress_bar():
        import xai_rebel as rebel

        data = options.read(file, default_dt=1.0 if kind == "map" else None, **reading)
        terms = None
        if degree is not None or family:
            first = rebel.terms.polynomials(2 if degree is None else degree)
            terms = sum((getattr(rebel.terms, name)() for name in family or ()), first)
        fit = rebel.identify(
            data,
            kind=kind.value,
            terms=terms,
            max_terms=max_terms,
            hidden=hidden,
            refine=refine,
            seed=seed,
            device=device,
        )
    show(fit, out, json, file.name)
