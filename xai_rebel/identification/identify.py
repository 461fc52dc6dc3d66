"""`identify`: from a time series to sparse equations."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from xai_rebel.core import terms as families
from xai_rebel.core.errors import InputError
from xai_rebel.core.progress import report_progress
from xai_rebel.core.system import Kind
from xai_rebel.core.terms import Offer, Terms
from xai_rebel.core.threads import single_threaded_blas
from xai_rebel.core.trajectories import Trajectories, as_trajectories
from xai_rebel.identification import engine, holdout
from xai_rebel.identification.assessment import Judge, assess
from xai_rebel.identification.fit import Fit
from xai_rebel.identification.published import fit_as_published, published_terms
from xai_rebel.identification.samples import Samples
from xai_rebel.identification.starts import Starts, weak_forms
from xai_rebel.identification.thresholds import Variant

# Time enters a lone variable's equation only if it cuts a real misfit by this factor.
REAL_MISFIT, TIME_MUST_GAIN = 1e-5, 10.0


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
    seed: int = 0,
) -> Fit:
    """Finds dx/dt (`kind="flow"`) or the next state (`kind="map"`) as a short sum of terms.

    `x` is a `(time, variable)` array, tensor or DataFrame, or a list of them, sampled every `dt`
    or at `times`; NaN marks a missing sample. Each row of `inputs` is held until the next sample.
    `terms` replaces the default library. `refine=False` runs REBEL as published, and `variant`
    picks a cell of its ablation.
    """
    if kind not in ("flow", "map"):
        raise InputError(f"kind is {kind!r}: choose 'flow' or 'map'.")
    if terms is not None and not isinstance(terms, Terms):
        raise InputError(
            "terms is not a library: build one from xai_rebel.terms, such as polynomials(2)."
        )
    if dt is None and times is None and kind == "map":
        dt = 1.0
    data = as_trajectories(x, dt, times=times, inputs=inputs, names=names, input_names=input_names)
    samples = Samples.of(data, kind)
    width = len(data.names) + len(data.input_names)
    library = terms or (families.default(width) if refine else published_terms(width))
    variant = variant or (Variant(rounds=1, batch=32) if refine else Variant())
    settings = {
        "terms": repr(library),
        "refine": refine,
        "variant": asdict(variant),
        "max_terms": max_terms,
    }
    with single_threaded_blas(), np.errstate(all="ignore"):
        offer = _offer(library, data, samples)
        if not refine:
            return fit_as_published(
                samples, data, offer, terms is None, variant, settings, seed
            ).capped(max_terms)
        trained, stretches = _train(samples, offer, variant, seed)
        if terms is None and width == 1 and kind == "flow" and _misfits(trained):
            # One autonomous equation can neither start from rest nor turn around, as a thrown
            # ball does.
            timed = families.polynomials(2) + families.time(2)
            rival = _train(samples, _offer(timed, data, samples), variant, seed)[0]
            best, other = trained.search.best, rival.search.best
            if other.loss * TIME_MUST_GAIN < best.loss and other.size <= best.size:
                trained, settings = rival, settings | {"terms": repr(timed)}
        final = engine.extend(trained, samples)
        report_progress("Measuring on held-out data", 0.95)
        fit = assess(trained, final, Judge.of(final, data, stretches), settings, seed)
    return fit.capped(max_terms)


def _offer(terms: Terms, data: Trajectories, samples: Samples) -> Offer:
    values = np.hstack([samples.values, samples.inputs])
    return terms.offer(data.names, data.input_names, values, float(np.ptp(samples.times)))


def _train(
    samples: Samples, offer: Offer, variant: Variant, seed: int
) -> tuple[engine.Stage, list[slice]]:
    report_progress("Regression", 0.0)
    training, stretches = holdout.split(samples)
    training = holdout.thinned(training)
    starts = Starts(offer, weak_forms(training))
    windowed = engine.discover(training, starts, variant, np.random.default_rng(seed))
    return engine.tighten(windowed), stretches


def _misfits(stage: engine.Stage) -> bool:
    return stage.search.best.loss > REAL_MISFIT and not stage.weighting.is_noise
