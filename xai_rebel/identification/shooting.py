"""Multiple shooting: the misfit of simulated windows whose starts are fitted too.

Each window ends on the next one's first sample, and the jump there is penalised by `stiffness`.
Soft joints let a chaotic or rough model follow the data; stiff joints, or one window per
trial, make it a free run.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpbsv

from xai_rebel.core import rollout
from xai_rebel.core.arrays import Array, device_of, empty, on_host, sent_to, triangle_of, zeros
from xai_rebel.core.kernels import kernel
from xai_rebel.core.launch import launch
from xai_rebel.core.library import Library
from xai_rebel.core.teams import own_jobs, own_share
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

    def _run(
        self,
        parameters: np.ndarray,
        columns: np.ndarray,
        nodes: np.ndarray,
        expected: float,
        derivatives: rollout.Derivatives,
    ) -> Array:
        """Sensitivities to the parameters stay on the device that made them."""
        tolerance = min(max(0.003 * expected**0.5, 1e-10), self.coarsest)
        return rollout.roll_out(
            self.library.program(columns),
            parameters[columns],
            nodes.reshape(len(self.firsts), -1),
            self._spans,
            self.samples.times,
            self.samples.inputs,
            rollout.scheme_for(self.samples.kind, tolerance),
            self.samples.limits(tolerance),
            derivatives,
            fetch=derivatives != "all",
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
        device, width = device_of(runs), 1 + len(columns)
        beliefs = np.zeros((len(own) + 1, width))
        beliefs[:-1, 0] = -(prior * parameters[columns])[own]
        beliefs[np.arange(len(own)), 1 + own] = prior[own]
        table = empty(device, len(runs) * size + len(beliefs), width)
        table[-len(beliefs) :] = sent_to(device, beliefs)
        band, right = zeros(device, len(nuisance), 2 * size), zeros(device, len(nuisance), width)
        shared = runs, *(sent_to(device, x) for x in (self._weights, self._spans, self._joined))
        jobs = device, len(self._spans), width
        launch(_accumulate, *jobs, *shared, self._targets, table, band, right)
        loss, band = float(table[:, 0] @ table[:, 0]), on_host(band)
        if not np.isfinite(loss + band.sum()):
            return None
        band[:, 0] *= 1 + 1e-13
        _, response, failed = dpbsv(band.T, on_host(right), lower=1)
        if failed:
            return None
        response = np.ascontiguousarray(response)
        launch(_project, *jobs, *shared, response, table)
        table = _compressed(table) if device else table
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


def _compressed(table: Array) -> np.ndarray:
    """Few rows in place of the table's, so that little leaves the device."""
    is_finite = table.sum(0).isfinite()
    return np.where(on_host(is_finite), triangle_of(table.where(is_finite, 0.0)), np.nan)


@kernel
def _accumulate(
    runs: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    joined: np.ndarray,
    targets: np.ndarray,
    table: np.ndarray,
    band: np.ndarray,
    right: np.ndarray,
) -> None:
    """Fills the weighted (residual, Jacobian) rows, and the normal equations of the starts."""
    size, width = runs.shape[1], table.shape[1]
    for window in own_jobs(len(spans)):
        node, first = window * size, spans[window, 2]
        last = first + spans[window, 1] - 1
        # The joint before the window counts here, so that no two jobs write the same number.
        for i in range(size if window > 0 and joined[window - 1] else 0):
            weight, run = weights[first - 1, i], runs[first - 1, i]
            for c in own_share(width):
                change = run[size + c] if c else targets[first - 1, i] - run[0]
                right[node + i, c] = -weight * (weight * change)
        for a in own_share(size if window > 0 and joined[window - 1] else 0):
            band[node + a, 0] = weights[first - 1, a] * weights[first - 1, a]
        for sample in range(first, last + 1):
            for i in range(size):
                weight, run, row = weights[sample, i], runs[sample, i], table[sample * size + i]
                by_parameter = run[size:]
                for c in own_share(width):
                    row[c] = weight * by_parameter[c]
                for c in own_share(1):
                    row[c] = weight * (targets[sample, i] - run[0])
                for a in range(size):
                    slope, total = weight * run[1 + a], right[node + a]
                    for c in own_share(width):
                        total[c] += slope * row[c]
                for a in own_share(size):
                    slope = weight * run[1 + a]
                    for b in range(a, size):
                        band[node + a, b - a] += slope * weight * run[1 + b]
                    if sample == last and joined[window]:
                        band[node + a, size + i - a] -= slope * weight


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
    for window in own_jobs(len(spans)):
        node, last = window * size, spans[window, 2] + spans[window, 1] - 1
        for sample in range(spans[window, 2], last + 1):
            for i in range(size):
                weight, row = weights[sample, i], table[sample * size + i]
                for a in range(size):
                    slope, moved = weight * runs[sample, i, 1 + a], response[node + a]
                    for c in own_share(len(row)):
                        row[c] -= slope * moved[c]
                if sample == last and joined[window]:
                    for c in own_share(len(row)):
                        row[c] += weight * response[node + size + i, c]
