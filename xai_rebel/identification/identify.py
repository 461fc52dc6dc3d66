"""`identify`: from a time series to sparse equations."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from xai_rebel.core import terms as families
from xai_rebel.core.device import use_device
from xai_rebel.core.errors import InputError
from xai_rebel.core.library import TIME
from xai_rebel.core.progress import report_progress
from xai_rebel.core.system import Kind
from xai_rebel.core.terms import Offer, Terms
from xai_rebel.core.threads import single_threaded_blas
from xai_rebel.core.trajectories import Trajectories, as_trajectories
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.settings import Settings, departures
from xai_rebel.fitting.starts.guesses import Guesses, weak_forms
from xai_rebel.identification import holdout, stages
from xai_rebel.identification.assessment import Judge, assess
from xai_rebel.identification.fit import Fit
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
    or at `times`; NaN marks a missing sample. Each row of `inputs` is held until the next sample.
    `terms` replaces the default library. `refine=False` runs REBEL as published, and `variant`
    picks a cell of its ablation. `settings` changes the numbers that tune the search.
    """
    if kind not in ("flow", "map"):
        raise InputError(f"kind is {kind!r}: choose 'flow' or 'map'.")
    if terms is not None and not isinstance(terms, Terms):
        raise InputError(
            "terms is not a library: build one from xai_rebel.terms, such as polynomials(2)."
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
    width = len(data.names) + len(data.input_names)
    library = terms or (_default_terms(width, kind, settings) if refine else published_terms(width))
    options = {
        "terms": repr(library),
        "refine": refine,
        "variant": asdict(variant or Variant()) if variant or not refine else None,
        "max_terms": max_terms,
        "search": departures(settings),
    }
    with use_device(device), single_threaded_blas(), np.errstate(all="ignore"):
        values = np.hstack([samples.values, samples.inputs])
        offer = library.offer(data.names, data.input_names, values, float(np.ptp(samples.times)))
        if refine:
            fit = _refined(samples, data, offer, options, seed)
        else:
            widen = terms is None
            fit = fit_as_published(samples, data, offer, widen, variant or Variant(), options, seed)
    return fit.capped(max_terms)


def _default_terms(width: int, kind: Kind, settings: Settings) -> Terms:
    """The run of one autonomous flow is monotone, so a lone variable may need the time as well."""
    if width == 1 and kind == "flow" and settings.series.time_for_a_lone_variable:
        return families.default(width) + Terms((lambda _: [(TIME, 2.5)],), "t")
    return families.default(width)


def _refined(
    samples: Samples, data: Trajectories, offer: Offer, options: dict[str, Any], seed: int
) -> Fit:
    """The search on the training samples, its continuation on all, and the measure of both."""
    report_progress("Regression", 0.0)
    training, stretches = holdout.split(samples)
    training = holdout.thinned(training)
    guesses = Guesses.of(offer, weak_forms(training), samples.settings)
    trained = stages.tighten(stages.discover(training, guesses, np.random.default_rng(seed)))
    final = stages.extend(trained, samples)
    report_progress("Measuring on held-out data", 0.95)
    return assess(trained, final, Judge(final.objective, data, stretches), options, seed)
