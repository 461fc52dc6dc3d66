"""Setting data aside, and measuring free runs on them."""

from dataclasses import replace

import numpy as np

from xai_rebel.core import rollout
from xai_rebel.core.distances import spread_out, unexplained
from xai_rebel.core.library import Library
from xai_rebel.identification.least_squares import EXACT, Model
from xai_rebel.identification.samples import Samples

HELD_OUT = 0.2
SHORTEST_SPLIT = 8
MOST_SEARCHED, PIECE = 2400, 400
SAMPLES_PER_WINDOW = 8


def split(samples: Samples) -> tuple[Samples, list[slice]]:
    """The training samples, and stretches that run from a known sample through held-out ones.

    The end of each trial is held out; of trials too short for that, every fifth.
    """
    training, stretches = [], []
    for number, trial in enumerate(samples.trials):
        length = trial.stop - trial.start
        if length >= SHORTEST_SPLIT:
            cut = trial.stop - max(round(HELD_OUT * length), 1)
            training.append(slice(trial.start, cut))
            stretches.append(slice(cut - 1, trial.stop))
        else:
            (stretches if number % 5 == 1 else training).append(trial)
    return samples.take(training), stretches


def thinned(samples: Samples) -> Samples:
    """At most a few thousand samples that cover the data, so that the search takes fixed time."""
    if len(samples.values) <= MOST_SEARCHED:
        return samples
    if samples.kind == "flow" and not samples.inputs.size:
        stride = min(samples.window // SAMPLES_PER_WINDOW, -(-len(samples.values) // MOST_SEARCHED))
        if stride > 1:
            averaged = replace(samples, values=samples.guess)
            samples = averaged.take([slice(t.start, t.stop, stride) for t in samples.trials])
    pieces = [
        slice(first, min(first + PIECE, trial.stop))
        for trial in samples.trials
        for first in range(trial.start, trial.stop, PIECE)
    ]
    if len(samples.values) <= MOST_SEARCHED:
        return samples
    count = -(-MOST_SEARCHED * len(pieces) // len(samples.values))
    return samples.take([pieces[k] for k in spread_out(len(pieces), count)])


def variance_within(samples: Samples, stretches: list[slice]) -> float:
    """The variance of the stretches, as a share of that of the whole data set."""
    values = np.vstack([samples.values[stretch] for stretch in stretches]) / samples.scale
    return max(float(np.ma.masked_invalid(values).var(0).mean()), EXACT)


def free_run_error(
    samples: Samples, library: Library, model: Model, stretches: list[slice], horizon: int
) -> float:
    """The error of runs that restart from the data every `horizon` samples of each stretch.

    Variables count equally, each relative to its variance over the whole data set.
    """
    pieces = [
        (first, min(horizon + 1, stretch.stop - first))
        for stretch in stretches
        for first in range(stretch.start, stretch.stop - 1, horizon)
    ]
    firsts, counts = np.transpose(pieces)
    spans, columns = rollout.spans_of(firsts, counts), library.columns(model.support)
    runs = rollout.roll_out(
        library.program(columns),
        model.parameters[columns],
        samples.guess[firsts],
        spans,
        samples.times,
        samples.inputs,
        rollout.scheme_for(samples.kind, 1e-8),
        samples.limits(1e-8)._replace(budget=1000.0),
    )[..., 0]
    truth = samples.values[np.repeat(firsts - spans[:, 2], counts) + np.arange(len(runs))]
    truth[spans[:, 2]] = np.nan
    return unexplained(truth / samples.scale, runs / samples.scale, len(samples.scale))
