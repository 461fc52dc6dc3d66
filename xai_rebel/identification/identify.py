"""`identify`: from a time series to sparse equations."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from xai_rebel.core import terms as families
from xai_rebel.core.device import use_device
from xai_rebel.core.errors import InputError
from xai_rebel.core.progress import report_progress
from xai_rebel.core.system import Kind
from xai_rebel.core.terms import Offer, Terms
from xai_rebel.core.threads import single_threaded_blas
from xai_rebel.core.trajectories import Trajectories, as_trajectories
from xai_rebel.identification import engine, holdout
from xai_rebel.identification.assessment import Judge, assess
from xai_rebel.identification.engine import Stage
from xai_rebel.identification.fit import Fit
from xai_rebel.identification.published import fit_as_published, published_terms
from xai_rebel.identification.samples import Samples
from xai_rebel.identification.starts import Starts, weak_forms
from xai_rebel.identification.thresholds import Variant

REAL_MISFIT, DECISIVE = 1e-5, 12.0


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
    device: str | None = None,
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
    data = as_trajectories(
        x,
        dt,
        default_dt=1.0 if kind == "map" else None,
        times=times,
        inputs=inputs,
        names=names,
        input_names=input_names,
    )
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
    with use_device(device), single_threaded_blas(), np.errstate(all="ignore"):
        offer = _offer(library, data, samples)
        if not refine:
            return fit_as_published(
                samples, data, offer, terms is None, variant, settings, seed
            ).capped(max_terms)
        training, stretches = holdout.split(samples)
        trained, final = _search(training, samples, offer, variant, seed)
        if terms is None and width == 1 and kind == "flow" and _is_strained(final):
            timed = families.polynomials(1) + families.time(1)
            rivals = _search(training, samples, _offer(timed, data, samples), variant, seed)
            if _needs_time(final, rivals[1]):
                (trained, final), settings = rivals, settings | {"terms": repr(timed)}
        report_progress("Measuring on held-out data", 0.95)
        fit = assess(trained, final, Judge.of(final, data, stretches), settings, seed)
    return fit.capped(max_terms)


def _offer(terms: Terms, data: Trajectories, samples: Samples) -> Offer:
    values = np.hstack([samples.values, samples.inputs])
    return terms.offer(data.names, data.input_names, values, float(np.ptp(samples.times)))


def _search(
    training: Samples, samples: Samples, offer: Offer, variant: Variant, seed: int
) -> tuple[Stage, Stage]:
    """The search on the training samples, and its continuation on all."""
    report_progress("Regression", 0.0)
    training = holdout.thinned(training)
    starts = Starts(offer, weak_forms(training))
    trained = engine.tighten(
        engine.discover(training, starts, variant, np.random.default_rng(seed))
    )
    return trained, engine.extend(trained, samples)


def _is_strained(stage: Stage) -> bool:
    best = stage.search.best
    is_involved = best.size > 3 or best.support[:, ~stage.starts.offer.simple].any()
    return best.loss > REAL_MISFIT and bool(is_involved)


def _needs_time(autonomous: Stage, timed: Stage) -> bool:
    """One autonomous equation can neither start from rest nor turn around, as a ball does."""
    paths = [stage.problem.path(stage.search.best) for stage in (autonomous, timed)]
    speeds = np.diff(paths[1][timed.samples.trials[0], 0])
    turns = speeds.min() * speeds.max() < 0 or abs(speeds[0]) < 2 * abs(speeds[-1]) / len(speeds)
    ours, theirs = (
        autonomous.search.score.misfit(autonomous.problem.loss_along(path))
        + stage.search.score.cost(stage.search.best.support)
        for path, stage in zip(paths, (autonomous, timed), strict=True)
    )
    return bool(turns and theirs < ours - DECISIVE)
