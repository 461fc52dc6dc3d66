"""Setting data aside, and measuring free runs on them."""

from dataclasses import replace

import numpy as np

from xai_rebel.core import rollout
from xai_rebel.core.distances import spread_out, unexplained
from xai_rebel.core.library import Library
from xai_rebel.fitting.holdout import portion
from xai_rebel.fitting.objective import compiled
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.samples import Samples

# Measured runs are integrated this accurately, with up to this many solver steps per sample.
TOLERANCE, STEP_BUDGET = 1e-8, 1000.0


def split(samples: Samples) -> tuple[Samples, list[slice]]:
    """The training samples, and stretches that run from a known sample through held-out ones."""
    settings, lengths = samples.settings.series, np.diff(samples.bounds).tolist()
    is_whole = [length < settings.shortest_split for length in lengths]
    early = portion(lengths, 0, 1 - settings.held_out, is_whole)
    training, stretches = [], []
    for trial, part in zip(samples.trials, early, strict=True):
        cut = trial.start + part.stop
        if cut > trial.start:
            training.append(slice(trial.start, cut))
        if cut < trial.stop:
            stretches.append(slice(max(cut - 1, trial.start), trial.stop))
    return samples.take(training), stretches


def thinned(samples: Samples) -> Samples:
    """At most a few thousand samples that cover the data, so that the search takes fixed time."""
    settings = samples.settings.series
    most = settings.most_searched
    if len(samples.values) > most and samples.kind == "flow" and not samples.inputs.size:
        stride = min(samples.window // settings.samples_per_window, -(-len(samples.values) // most))
        if stride > 1:
            averaged = replace(samples, values=samples.guess)
            samples = averaged.take([slice(t.start, t.stop, stride) for t in samples.trials])
    if len(samples.values) <= most:
        return samples
    pieces = [
        slice(first, min(first + settings.piece, trial.stop))
        for trial in samples.trials
        for first in range(trial.start, trial.stop, settings.piece)
    ]
    count = -(-most * len(pieces) // len(samples.values))
    return samples.take([pieces[k] for k in spread_out(len(pieces), count)])


def variance_within(samples: Samples, stretches: list[slice]) -> float:
    """The variance of the stretches, as a share of that of the whole data set."""
    values = np.vstack([samples.values[stretch] for stretch in stretches]) / samples.scale
    return max(float(np.ma.masked_invalid(values).var(0).mean()), samples.settings.solver.exact)


def free_run_errors(
    samples: Samples, library: Library, models: Candidates, stretches: list[slice], horizon: int
) -> np.ndarray:
    """The errors of runs that restart from the data every `horizon` samples of each stretch.

    Variables count equally, each relative to its variance over the whole data set.
    """
    pieces = [
        (first, min(horizon + 1, stretch.stop - first))
        for stretch in stretches
        for first in range(stretch.start, stretch.stop - 1, horizon)
    ]
    firsts, counts = np.transpose(pieces)
    spans = rollout.spans_of(firsts, counts)
    truth = samples.values[np.repeat(firsts - spans[:, 2], counts) + np.arange(counts.sum())]
    truth[spans[:, 2]] = np.nan

    def error(model: Candidates) -> float:
        runs = rollout.roll_out(
            *compiled(library, model[None]),
            samples.guess[firsts],
            spans,
            samples.times,
            samples.inputs,
            rollout.scheme_for(samples.kind, TOLERANCE),
            samples.limits(TOLERANCE)._replace(budget=STEP_BUDGET),
        )[..., 0]
        return unexplained(truth / samples.scale, runs / samples.scale, len(samples.scale))

    # One at a time, since the whole of a long record is run.
    return np.array([error(model) for model in models])
