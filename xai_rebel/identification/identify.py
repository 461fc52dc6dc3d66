"""`identify`: from a time series to sparse equations."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from xai_rebel.core.device import use_device
from xai_rebel.core.errors import InputError
from xai_rebel.core.progress import report_progress
from xai_rebel.core.system import Kind
from xai_rebel.core.terms import Terms
from xai_rebel.core.threads import single_threaded_blas
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.settings import Settings, departures
from xai_rebel.identification.assessment import assess
from xai_rebel.identification.fit import Fit
from xai_rebel.identification.hidden import MOST_HIDDEN, Extension
from xai_rebel.identification.inference import Question
from xai_rebel.identification.published import fit_as_published, published_terms
from xai_rebel.identification.thresholds import Variant


def identify(
    x: Any,
    dt: float | None = None,
    *,
    times: Any = None,
    inputs: Any = None,
    kind: Kind = "flow",
    terms: Terms | None = None,
    max_terms: int | None = None,
    hidden: int | None = None,
    refine: bool = True,
    variant: Variant | None = None,
    names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
    settings: Settings | None = None,
    seed: int = 0,
    device: str | None = None,
) -> Fit:
    """Finds dx/dt (`kind="flow"`) or the next state (`kind="map"`) as a short sum of terms.

    `x` is a `(time, variable)` array, tensor or DataFrame, or a list of them, sampled every `dt`
    or at `times`; NaN marks a missing sample. `inputs` are held between their rows or
    interpolated, as the data show. `terms` replaces the default library. `hidden` is the number of
    unmeasured variables, which are otherwise added if the data pay for them. `refine=False` runs
    REBEL as published, and `variant` picks a cell of its ablation. `settings` changes the numbers
    that tune the search.
    """
    if kind not in ("flow", "map"):
        raise InputError(f"kind is {kind!r}: choose 'flow' or 'map'.")
    if terms is not None and not isinstance(terms, Terms):
        raise InputError(
            "terms is not a library: build one from xai_rebel.terms, such as polynomials(2)."
        )
    if hidden not in (None, *range(1 + MOST_HIDDEN * refine)):
        raise InputError(
            f"hidden is {hidden!r}: pass 0 to {MOST_HIDDEN}, and none with refine=False."
        )
    data = as_trajectories(
        x,
        dt,
        default_dt=1.0 if kind == "map" else None,
        times=times,
        inputs=inputs,
        names=names,
        input_names=input_names,
    )
    settings = settings or Settings()
    if refine and variant is not None:
        settings = variant.applied_to(settings)
    samples = Samples.of(data, kind, settings)
    question = Question(data, terms, hidden, seed)
    options: dict[str, Any] = {
        "refine": refine,
        "variant": asdict(variant or Variant()) if variant or not refine else None,
        "max_terms": max_terms,
        "hidden": hidden,
        "search": departures(settings),
    }
    with use_device(device), single_threaded_blas(), np.errstate(all="ignore"):
        if refine:
            outcome = question.answered(samples)
            report_progress("Measuring on held-out data", 0.95)
            fit = assess(outcome, data, {"terms": repr(outcome.attempt.terms), **options}, seed)
        else:
            library = terms or published_terms(len(data.names) + len(data.input_names))
            offer = question.offer(samples, library, Extension())
            options, widen = {"terms": repr(library), **options}, terms is None
            fit = fit_as_published(samples, data, offer, widen, variant or Variant(), options, seed)
    return fit.capped(max_terms)
