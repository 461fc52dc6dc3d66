"""A model linearised along a path, and what the Kalman filter and smoother make of the samples.

Everything is in units of each variable's spread. With z the state's departure from the path and δ
a change of the parameters, z[n + 1] = Φ[n] z[n] + b[n] + J[n] δ + process noise.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xai_rebel.core import rollout
from xai_rebel.core.arrays import on_host
from xai_rebel.core.distances import spread_out
from xai_rebel.fitting.objective import compiled
from xai_rebel.fitting.population import Candidates
from xai_rebel.identification import kalman_kernels
from xai_rebel.identification.objective import SeriesObjective

# Two-point Gauss quadrature over a sampling interval.
GAUSS_POINTS = 0.5 + np.array([-0.5, 0.5]) / 3**0.5
GROWTH_STARTS = 64


@dataclass(frozen=True, eq=False)
class Tangent:
    """Row n is the step from sample n, and is zero at the end of a trial."""

    path: np.ndarray  # (sample, state)
    observed: np.ndarray  # (sample, state), NaN where missing
    Phi: np.ndarray  # (sample, state, state)
    pushes: np.ndarray  # (sample, state, 1 + parameter) as (b, J)
    # (sample, point, state, source): how a unit of each source's noise reaches the step's end
    G: np.ndarray
    firsts: np.ndarray  # the first sample of each trial

    @classmethod
    def of(cls, objective: SeriesObjective, model: Candidates, path: np.ndarray) -> Tangent | None:
        """None if a step diverges."""
        samples, tolerance = objective.samples, objective.settings.series.final_tolerance
        scale, size = samples.scale, len(samples.scale)
        rows = np.delete(np.arange(len(path)), samples.bounds[1:] - 1)
        runs = rollout.roll_out(
            *compiled(objective.library, model[None]),
            path[rows],
            rollout.spans_of(rows, 2),
            samples.times,
            samples.inputs,
            rollout.scheme_for(samples.kind, tolerance),
            samples.limits(tolerance),
            "all",
            bends=samples.bends,
        )
        ends = on_host(runs)[1::2] / scale[:, None]
        if not np.isfinite(ends).all():
            return None
        is_free = (objective.guesses.pinned == 0)[model.support]
        columns = np.append(0, 1 + size + np.flatnonzero(is_free))
        Phi, pushes = np.zeros((len(path), size, size)), np.zeros((len(path), size, len(columns)))
        Phi[rows], pushes[rows] = ends[..., 1 : 1 + size] * scale, ends[..., columns]
        pushes[rows, :, 0] -= path[rows + 1] / scale
        # A flow's noise enters all through the step, and is carried by what remains of it.
        remaining = GAUSS_POINTS if samples.kind == "flow" else np.zeros(1)
        lengths = np.zeros(len(path))
        lengths[rows] = samples.intervals if samples.kind == "flow" else 1.0
        G = np.eye(size) + remaining[:, None, None] * (Phi - np.eye(size))[:, None]
        G *= np.sqrt(lengths / len(remaining))[:, None, None, None]
        return cls(path / scale, samples.observed / scale, Phi, pushes, G, samples.bounds[:-1])

    @cached_property
    def sources(self) -> np.ndarray:
        """`(sample, state, state, source)`: the variance that each adds over a step, per unit."""
        return np.einsum("npis,npjs->nijs", self.G, self.G)


class Filtered:
    """One pass of the filter, with δ at its best value.

    R `(sample, state)` is the variance of the measurements, and q `(state,)` the variance that the
    process noise adds in a unit of time. A trial's first state is known to about one spread.
    """

    def __init__(self, tangent: Tangent, R: np.ndarray, q: np.ndarray) -> None:
        self.tangent, self.R, self.q = tangent, R, q
        self.is_seen, size = np.isfinite(tangent.observed), len(q)
        self.P = np.roll((tangent.sources.reshape(-1, size) @ q).reshape(-1, size, size), 1, 0)
        self.P[tangent.firsts] = np.eye(size)
        self.K, self.W = np.zeros_like(self.P), np.zeros_like(self.P)
        variances, work = np.where(self.is_seen, R, np.inf), np.empty((2, size, size))
        log_det = kalman_kernels.fill_gains(tangent.Phi, variances, self.P, self.K, self.W, work)
        misses = np.zeros_like(tangent.pushes)
        misses[..., 0] = self._departures = np.nan_to_num(tangent.observed - tangent.path)
        table = self.whitened(misses, tangent.pushes)
        self._best = np.append(1.0, -_least_squares(table[:, 1:], table[:, 0]))
        self._misses = misses @ self._best
        self._innovations = (table @ self._best).reshape(R.shape)
        deviance = log_det + (self._innovations**2).sum()
        self.deviance = float(deviance) if np.isfinite(deviance) else np.inf

    def whitened(self, observations: np.ndarray, pushes: np.ndarray) -> np.ndarray:
        """The standardised innovations of further columns, whose observations become the misses."""
        work = np.zeros((2, *observations.shape[1:]))
        kalman_kernels.fill_misses(self.tangent.Phi, self.K, pushes.copy(), observations, work)
        return (self.W @ observations).reshape(-1, observations.shape[2])

    @property
    def innovations(self) -> np.ndarray:
        """`(sample, state)` in standard deviations."""
        return np.where(self.is_seen, self._innovations, np.nan)

    @property
    def forecasts(self) -> np.ndarray:
        """Each state from the samples before it."""
        return self.tangent.path + self._departures - self._misses

    @property
    def smoothed(self) -> np.ndarray:
        """Each state from all the samples."""
        return self.forecasts + _times(self.P, self._backward[0])

    @property
    def surprises(self) -> np.ndarray:
        """Each sample's miss from what all others predict, in deviations (de Jong 1989)."""
        u, D = self._measurement_scores
        return np.where(self.is_seen, u / np.sqrt(D.clip(1e-300)), np.nan)

    @property
    def changes(self) -> np.ndarray:
        """`(state,)`: the q that would account for all of each variable's steps."""
        steps = np.delete(np.diff(self.smoothed, axis=0), self.tangent.firsts[1:] - 1, axis=0)
        return (steps**2).sum(0) / np.einsum("niii->i", self.tangent.sources) + 1e-300

    def growth(self, steps: int) -> np.ndarray:
        """`(step, state)`: the variance of a run from a filtered state, averaged over starts."""
        tangent, size = self.tangent, len(self.q)
        ends = np.append(tangent.firsts[1:], len(self.P))
        room = ends[np.searchsorted(ends, np.arange(len(self.P)), "right")] - np.arange(len(self.P))
        starts = np.flatnonzero(room > steps)
        starts = starts[spread_out(len(starts), GROWTH_STARTS)]
        P, variances = (np.eye(size) - self.K[starts]) @ self.P[starts], []
        for rows in starts + np.arange(steps)[:, None]:
            Phi = tangent.Phi[rows]
            P = Phi @ P @ Phi.swapaxes(1, 2) + tangent.sources[rows] @ self.q
            variances.append(np.einsum("nii->ni", P).clip(max=1.0).mean(0))
        return np.array(variances)

    def score_and_information(self) -> tuple[np.ndarray, np.ndarray]:
        """For relative changes of each variable's R, and then of each q.

        With V the samples' covariance and Vᵢ one source's part of it, twice the score is
        yᵀV⁻¹VᵢV⁻¹y − tr V⁻¹Vᵢ (Koopman and Shephard 1992). Twice the average information is
        yᵀV⁻¹VᵢV⁻¹VⱼV⁻¹y (Gilmour, Thompson and Cullis 1995), where VᵢV⁻¹y is the smoothed noise.
        """
        (u, D), size, sources = self._measurement_scores, len(self.q), self.tangent.sources
        r, N = (np.roll(values, -1, 0) for values in self._backward)
        kicks = np.einsum("nijs,ni->njs", sources, r) * self.q
        by_process = (
            np.einsum("njs,nj->s", kicks, r) - N.ravel() @ sources.reshape(-1, size) * self.q
        )
        observations, pushes = np.zeros((2, len(u), size, 2 * size))
        observations[..., :size], pushes[..., size:] = (self.R * u)[..., None] * np.eye(size), kicks
        table = self.whitened(observations, pushes)
        return np.append((self.R * (u**2 - D)).sum(0), by_process), table.T @ table

    @cached_property
    def _backward(self) -> tuple[np.ndarray, np.ndarray]:
        """r and N of the smoother, for each sample's forecast."""
        Phi, Wt = self.tangent.Phi, self.W.swapaxes(1, 2)
        r, N = _times(Wt, self._innovations), Wt @ self.W
        kalman_kernels.look_back(Phi - Phi @ self.K, r, N, np.empty(N.shape[1:]))
        return r, N

    @cached_property
    def _measurement_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """u = V⁻¹y, and its variance D."""
        r, N = (np.roll(values, -1, 0) for values in self._backward)
        carried = self.tangent.Phi @ self.K
        u = np.einsum("nci,nc->ni", self.W, self._innovations) - np.einsum("nji,nj->ni", carried, r)
        return u, np.einsum("nci,nci->ni", self.W, self.W) + (carried * (N @ carried)).sum(1)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nj->ni", matrices, vectors)


def _least_squares(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Columns that the data can hardly tell apart do not move."""
    gram = design.T @ design
    if not np.isfinite(gram).all():
        return np.zeros(len(gram))
    norms = np.sqrt(gram.diagonal()) + 1e-300
    scaled = gram / norms / norms[:, None] + 1e-10 * np.eye(len(gram))
    return np.linalg.solve(scaled, target @ design / norms) / norms
