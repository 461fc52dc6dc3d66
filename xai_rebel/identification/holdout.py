"""Setting data aside, and measuring free runs on them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d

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
            averaged = replace(samples, values=samples.guess + _mean_residuals(samples, stride))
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


def _mean_residuals(samples: Samples, width: int) -> np.ndarray:
    """Around each sample. Means of separate blocks keep the noise white, and the curve as it is."""
    residuals = samples.values - samples.guess
    shares = uniform_filter1d(np.isfinite(residuals) * 1.0, width, axis=0)
    sums = uniform_filter1d(np.nan_to_num(residuals), width, axis=0)
    return sums / np.where(shares > 0.5 / width, shares, np.nan)


def variance_within(samples: Samples, stretches: list[slice]) -> float:
    """The variance of the stretches, as a share of that of the whole data set."""
    values = np.vstack([samples.observed[stretch] for stretch in stretches]) / samples.scale
    return max(float(np.ma.masked_invalid(values).var(0).mean()), samples.settings.solver.exact)


@dataclass(frozen=True, eq=False)
class Runs:
    """Free runs that start from `states`, and are compared with the measured variables."""

    samples: Samples
    library: Library
    states: np.ndarray  # (sample, state)

    def errors(self, models: Candidates, stretches: list[slice], horizon: int) -> np.ndarray:
        """Variables count equally, each relative to its variance over the whole data set."""
        # One at a time, since the whole of a long record is run.
        pairs = (self.beside_truth(model, stretches, horizon) for model in models)
        return np.array([unexplained(*pair, self.samples.measured) for pair in pairs])

    def beside_truth(
        self, model: Candidates, stretches: list[slice], horizon: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The samples and the runs, standardised. A run restarts every `horizon` samples."""
        samples = self.samples
        pieces = [
            (first, min(horizon + 1, stretch.stop - first))
            for stretch in stretches
            for first in range(stretch.start, stretch.stop - 1, horizon)
        ]
        firsts, counts = np.transpose(pieces)
        spans = rollout.spans_of(firsts, counts)
        truth = samples.values[np.repeat(firsts - spans[:, 2], counts) + np.arange(counts.sum())]
        truth[spans[:, 2]] = np.nan
        runs = rollout.roll_out(
            *compiled(self.library, model[None]),
            self.states[firsts],
            spans,
            samples.times,
            samples.inputs,
            rollout.scheme_for(samples.kind, TOLERANCE),
            samples.limits(TOLERANCE)._replace(budget=STEP_BUDGET),
            bends=samples.bends,
        )[..., 0]
        count, scale = samples.measured, samples.scale
        return (truth / scale)[:, :count], (runs / scale)[:, :count]
