"""Multiple shooting: the misfit of simulated windows whose starts are fitted too.

Each window ends on the next one's first sample, and the jump there is penalised by `stiffness`.
Soft joints let a chaotic or rough model follow the data; stiff joints, or one window per
trial, make it a free run.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpbsv

from xai_rebel.core import rollout
from xai_rebel.core.kernels import kernel
from xai_rebel.core.library import Library
from xai_rebel.identification.least_squares import SOLVER_ERROR, Linearisation, Model
from xai_rebel.identification.samples import Samples

FEWEST_PER_VARIABLE = 12


class Shooting:
    """A Problem whose nuisance is the state at the start of every window.

    `precision` is `(sample, state)`, one over each sample's standard deviation, and `anchor`
    multiplies it at the start of a trial. `window` counts intervals; None takes whole trials.
    `prior` times a parameter is one more residual.
    """

    first_damping = 1e-7

    def __init__(
        self,
        samples: Samples,
        library: Library,
        precision: np.ndarray,
        window: int | None,
        stiffness: float = 1.0,
        anchor: np.ndarray | float = 1.0,
        coarsest: float = 1e-4,
        prior: np.ndarray | None = None,
    ) -> None:
        self.samples, self.library, self.coarsest = samples, library, coarsest
        self.window, self.work = window, 0.0
        self._prior = np.zeros(len(library.blank())) if prior is None else prior
        starts = [np.arange(t.start, t.stop - 1, window or t.stop) for t in samples.trials]
        self.firsts = np.concatenate(starts)
        self._joined = np.concatenate([np.arange(len(own), 0, -1) > 1 for own in starts])
        trial_ends = np.repeat(samples.bounds[1:], list(map(len, starts))) - 1
        lasts = np.where(self._joined, np.roll(self.firsts, -1), trial_ends)
        self._spans = rollout.spans_of(self.firsts, lasts - self.firsts + 1)
        counts, rows = self._spans[:, 1], self._spans[:, 2]
        self._source = np.repeat(self.firsts - rows, counts) + np.arange(counts.sum())
        self._joints = (rows + counts - 1)[self._joined]
        self.precision = precision / np.linalg.norm(precision * samples.scale)
        weights = np.where(np.isnan(samples.values), 0.0, self.precision)
        weights[samples.bounds[:-1]] *= anchor
        self._weights, self._targets = (
            weights[self._source],
            np.nan_to_num(samples.values)[self._source],
        )
        tight = stiffness * (window or 1) ** 0.5
        self._weights[self._joints] = tight * self.precision[self._source[self._joints]]
        self._programs: dict[bytes, rollout.Program] = {}

    def _run(
        self,
        parameters: np.ndarray,
        columns: np.ndarray,
        nodes: np.ndarray,
        expected: float,
        derivatives: rollout.Derivatives,
    ) -> np.ndarray:
        if (key := columns.tobytes()) not in self._programs:
            self._programs = {key: self.library.program(columns)}
        tolerance = min(max(0.003 * expected**0.5, 1e-10), self.coarsest)
        return rollout.roll_out(
            self._programs[key],
            parameters[columns],
            nodes.reshape(len(self.firsts), -1),
            self._spans,
            self.samples.times,
            self.samples.inputs,
            rollout.scheme_for(self.samples.kind, tolerance),
            self.samples.limits(tolerance),
            derivatives,
        )

    def linearise(
        self, parameters: np.ndarray, columns: np.ndarray, nuisance: np.ndarray, expected: float
    ) -> Linearisation | None:
        runs, size = (
            self._run(parameters, columns, nuisance, expected, "all"),
            len(self.samples.scale),
        )
        self.work += len(runs) * size * (12 + size + len(columns)) + 20_000
        self._targets[self._joints] = nuisance.reshape(-1, size)[1:][self._joined[:-1]]
        own, prior = np.flatnonzero(parameters[columns]), self._prior[columns]
        table = np.empty((len(runs) * size + len(own) + 1, 1 + len(columns)))
        table[-len(own) - 1 :] = 0.0
        table[-len(own) - 1 : -1, 0] = -(prior * parameters[columns])[own]
        table[-len(own) - 1 + np.arange(len(own)), 1 + own] = prior[own]
        band, right = np.zeros((len(nuisance), 2 * size)), np.zeros((len(nuisance), table.shape[1]))
        _accumulate(
            runs, self._targets, self._weights, self._spans, self._joined, table, band, right
        )
        loss = float(table[:, 0] @ table[:, 0])
        if not np.isfinite(loss + band.sum()):
            return None
        band[:, 0] *= 1 + 1e-13
        _, response, failed = dpbsv(band.T, right, lower=1)
        if failed:
            return None
        response = np.ascontiguousarray(response)
        _project(runs, self._weights, self._spans, self._joined, response, table)
        return Linearisation(loss, table[:, 0], table[:, 1:], nuisance, response)

    def path(self, model: Model) -> np.ndarray:
        """The model's state at every sample."""
        columns = self.library.columns(model.support)
        runs = self._run(model.parameters, columns, model.nuisance, model.loss, "none")
        return np.delete(runs[..., 0], self._joints, axis=0)

    def loss_along(self, path: np.ndarray) -> float:
        return float(np.nansum(((self.samples.values - path) * self.precision) ** 2))

    def through(self, model: Model, path: np.ndarray) -> Model:
        """The model, with this problem's windows starting on `path`."""
        return replace(model, nuisance=path[self.firsts].ravel())

    def amplification(self, model: Model) -> float:
        """The most that a window magnifies a change of its start, in standard deviations."""
        columns, scale = self.library.columns(model.support), self.samples.scale
        runs = self._run(model.parameters, columns, model.nuisance, model.loss, "start")
        return float(
            np.nan_to_num(np.abs(runs[..., 1:] * scale / scale[:, None]).max(), nan=np.inf)
        )

    def effective_samples(self, model: Model) -> float:
        """How many independent observations the model's residuals amount to."""
        residuals = (self.samples.values - self.path(model)) * self.precision
        count = np.isfinite(residuals).sum()
        fewest = min(FEWEST_PER_VARIABLE * residuals.shape[1], count / 3)
        if model.loss < SOLVER_ERROR:
            return float(min(count, FEWEST_PER_VARIABLE * residuals.shape[1]))
        memory = max(persistence(residuals), 0.0)
        return float(min(max(count * (1 - memory) / (1 + memory), fewest), count))


def persistence(residuals: np.ndarray) -> float:
    """Correlation of neighbouring residuals: 0 for noise, near 1 for misfit."""
    jumps = np.diff(residuals, axis=0)
    if np.isnan(jumps).all():
        return 0.0
    return float(1 - np.nanmean(jumps**2) / (2 * np.nanmean(residuals**2) + 1e-300))


@kernel
def _accumulate(
    runs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    joined: np.ndarray,
    table: np.ndarray,
    band: np.ndarray,
    right: np.ndarray,
) -> None:
    """Fills the weighted (residual, Jacobian) rows, and the normal equations of the starts."""
    size = runs.shape[1]
    for window in range(len(spans)):
        node, last = window * size, spans[window, 2] + spans[window, 1] - 1
        for sample in range(spans[window, 2], last + 1):
            for i in range(size):
                weight, run, row = weights[sample, i], runs[sample, i], table[sample * size + i]
                by_parameter = run[size:]
                for c in range(len(row)):
                    row[c] = weight * by_parameter[c]
                row[0] = weight * (targets[sample, i] - run[0])
                is_joint = sample == last and joined[window]
                for a in range(size):
                    slope, total = weight * run[1 + a], right[node + a]
                    for c in range(len(row)):
                        total[c] += slope * row[c]
                    for b in range(a, size):
                        band[node + a, b - a] += slope * weight * run[1 + b]
                    if is_joint:
                        band[node + a, size + i - a] -= slope * weight
                if is_joint:
                    band[node + size + i, 0] += weight * weight
                    for c in range(len(row)):
                        right[node + size + i, c] -= weight * row[c]


@kernel
def _project(
    runs: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    joined: np.ndarray,
    response: np.ndarray,
    table: np.ndarray,
) -> None:
    """Removes from every column what moving the starts can absorb."""
    size = runs.shape[1]
    for window in range(len(spans)):
        node, last = window * size, spans[window, 2] + spans[window, 1] - 1
        for sample in range(spans[window, 2], last + 1):
            for i in range(size):
                weight, row = weights[sample, i], table[sample * size + i]
                for a in range(size):
                    slope, moved = weight * runs[sample, i, 1 + a], response[node + a]
                    for c in range(len(row)):
                        row[c] -= slope * moved[c]
                if sample == last and joined[window]:
                    for c in range(len(row)):
                        row[c] += weight * response[node + size + i, c]
