"""Equations as a linear regression, in weak form: no derivative of the data is taken.

Over each sampling interval, Δx = ∫ terms dt for a flow and Δx = terms for a map. Any weighted
sum of such rows holds as well, and sums under smooth windows average the noise away.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.interpolate import make_interp_spline

from xai_rebel.core.arrays import Array, device_of, namespace, on_host, sent_to, triangle_of, zeros
from xai_rebel.core.compiling import kernel
from xai_rebel.core.device import device_for
from xai_rebel.core.distances import spread_out
from xai_rebel.core.inputs import between
from xai_rebel.core.launch import launch
from xai_rebel.core.library import Library
from xai_rebel.core.teams import own_jobs, own_share
from xai_rebel.fitting.objective import term_values
from xai_rebel.fitting.samples import Samples

GAUSS_NODES, GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(3)


class WeakForm:
    """Rows for one curve through the samples, each summing about `width` intervals."""

    def __init__(self, samples: Samples, curve: np.ndarray, width: int) -> None:
        parts = [_intervals(samples, curve, trial) for trial in samples.trials]
        *self._points, self._steps, changes = map(np.concatenate, zip(*parts, strict=True))
        windows = _windows(samples, width)
        self.targets = windows @ changes
        self._windows = windows.indptr.astype(int), windows.indices.astype(int), windows.data

    def design(self, library: Library, parameters: np.ndarray, terms: np.ndarray) -> Array:
        """`(row, term)` for the masked terms; a term that is undefined somewhere is all zero."""
        device = device_for(self._steps.size, self._steps.size * terms.sum())
        values = term_values(
            library, parameters, terms, *(sent_to(device, x) for x in self._points)
        )
        xp, out = namespace(values), zeros(device, len(self.targets), values.shape[1])
        values[:, ~xp.isfinite(values.sum(0))] = 0.0
        values = values.reshape(*self._steps.shape, values.shape[1])
        integrals = xp.einsum("kn,knt->kt", sent_to(device, self._steps), values)
        launch(_sum_windows, device, *out.shape, *self._windows, integrals, out)
        return out


def _intervals(samples: Samples, curve: np.ndarray, trial: slice) -> tuple[np.ndarray, ...]:
    """Quadrature points (states, times, inputs), their weights, and each interval's change."""
    times, inputs = samples.times[trial], samples.inputs[trial][:-1]
    if samples.kind == "map":
        path = samples.filled(curve)[trial] if np.isnan(curve[trial]).any() else curve[trial]
        return path[:-1], times[:-1], inputs, np.ones((len(inputs), 1)), np.diff(path, axis=0)
    half = np.diff(times)[:, None] / 2
    points = (times[:-1, None] + half * (1 + GAUSS_NODES)).ravel()
    states, sampled = [], []
    for x in curve[trial].T:
        seen = ~np.isnan(x)
        # High degrees ring across gaps.
        degree = 5 if seen.all() and len(x) > 5 else 3 if seen.sum() > 3 else 1
        spline = make_interp_spline(times[seen], x[seen], degree)
        states.append(spline(points.clip(times[seen][0], times[seen][-1])))
        sampled.append(spline(times.clip(times[seen][0], times[seen][-1])))
    rows = np.arange(trial.start, trial.stop - 1)[:, None]
    inputs = np.concatenate(between(samples.inputs, samples.bends, rows, half * (1 + GAUSS_NODES)))
    return np.transpose(states), points, inputs, half * GAUSS_WEIGHTS, np.diff(sampled).T


def _windows(samples: Samples, width: int) -> sparse.csr_array:
    """`(row, interval)` Hann windows, weaker where samples are missing or the curve is unsure."""
    doubt = np.ones(len(samples.values))
    if samples.kind == "flow":  # a map interpolates nothing
        doubt = np.abs(samples.roughness / samples.scale).sum(1)
        doubt = doubt + 3 * np.median(doubt) + 1e-12
    missing, stride = np.isnan(samples.values).any(1), max(width // 4, 1)
    rows, columns, weights, count = [], [], [], 0
    for number, trial in enumerate(samples.trials):
        intervals = trial.stop - trial.start - 1
        own = min(width, intervals)
        covered = trial.start + np.arange(0, intervals - own + 1, stride)[:, None] + np.arange(own)
        window = np.hanning(own + 2)[1:-1]
        gaps = (missing[covered] | missing[covered + 1]) @ window / window.sum()
        trust = (1.01 - gaps) / ((doubt[covered] + doubt[covered + 1]) @ window)
        rows.append(np.repeat(count + np.arange(len(covered)), own))
        columns.append((covered - number).ravel())
        weights.append(np.outer(trust, window).ravel())
        count += len(covered)
    data, place = np.concatenate(weights), (np.concatenate(rows), np.concatenate(columns))
    shape = count, len(samples.values) - len(samples.trials)
    return sparse.csr_array((data / data.max(), place), shape)[
        spread_out(count, samples.settings.data.regression_rows)
    ]


@kernel
def _sum_windows(
    bounds: np.ndarray,
    intervals: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """A sparse product that, unlike cuSPARSE's, adds in a fixed order."""
    for row in own_jobs(len(out)):
        for k in range(bounds[row], bounds[row + 1]):
            weight, source, total = weights[k], values[intervals[k]], out[row]
            for term in own_share(len(total)):
                total[term] += weight * source[term]


def unit_columns(design: Array) -> tuple[Array, np.ndarray]:
    norms = (design * design).sum(0) ** 0.5
    norms[norms == 0] = 1.0
    return design / norms, on_host(norms)


def orthonormal(design: np.ndarray, normalise: bool = True) -> np.ndarray:
    left, sizes, _ = np.linalg.svd(unit_columns(design)[0] if normalise else design, False)
    return left[:, sizes > 1e-9]


class ThresholdPath(NamedTuple):
    """One equation's thresholded fits, from the densest to the empty one."""

    thresholds: np.ndarray  # (fit,) the lowest that gives it
    weights: np.ndarray  # (fit, term)
    misfits: np.ndarray  # (fit,)


class Regression:
    """One design against every equation, compressed by a single QR factorisation."""

    def __init__(self, design: Array, targets: np.ndarray) -> None:
        self.rows, count = design.shape
        unit, self._norms = unit_columns(design)
        scaled, self._target_norms = unit_columns(targets)
        triangle = triangle_of(namespace(unit).hstack([unit, sent_to(device_of(unit), scaled)]))
        self._design, self._targets = triangle[:, :count], triangle[:, count:]

    def solve(self, equation: int, support: np.ndarray) -> np.ndarray:
        """Least-squares weights `(term,)` on a support."""
        return self._standardised(equation, support) * self._target_norms[equation] / self._norms

    def typical_weights(self) -> np.ndarray:
        return self._target_norms[:, None] / self._norms

    def misfit(self, equation: int, support: np.ndarray) -> float:
        """The share of the equation's target that the support leaves unexplained."""
        fitted = self._design @ self._standardised(equation, support)
        return float(((self._targets[:, equation] - fitted) ** 2).sum())

    def _standardised(self, equation: int, support: np.ndarray) -> np.ndarray:
        weights = np.zeros(len(support))
        target = self._targets[:, equation]
        weights[support] = np.linalg.lstsq(self._design[:, support], target, rcond=1e-11)[0]
        return weights

    def gains(self, equation: int, support: np.ndarray) -> np.ndarray:
        """The share of the support's misfit that each further term would remove."""
        basis = orthonormal(self._design[:, support])
        both = np.column_stack([self._design, self._targets[:, equation]])
        left = unit_columns(both - basis @ (basis.T @ both))[0]
        return np.where(support, 0.0, (left[:, -1] @ left[:, :-1]) ** 2)

    def threshold_path(self, equation: int, allowed: np.ndarray) -> ThresholdPath:
        """Sequentially thresholded least squares (Brunton et al. 2016), for every threshold.

        Thresholds apply to coefficients of standardised terms, so they have no units.
        """
        sizes: dict[bytes, np.ndarray] = {}
        path: list[tuple[float, np.ndarray]] = []
        threshold = 0.0
        while not path or path[-1][1].any():
            support, next_change = allowed, np.inf
            while True:
                if (key := support.tobytes()) not in sizes:
                    sizes[key] = np.abs(self._standardised(equation, support))
                kept = sizes[key] > threshold
                next_change = min(next_change, sizes[key][kept].min(initial=np.inf))
                if (kept == support).all():
                    break
                support = kept
            if not path or (support != path[-1][1]).any():
                path.append((threshold, support))
            threshold = max(next_change, 1.05 * threshold, 1e-6)
        return ThresholdPath(
            np.array([threshold for threshold, _ in path]),
            np.array([self.solve(equation, support) for _, support in path]),
            np.array([self.misfit(equation, support) for _, support in path]),
        )

    def best_subsets(
        self, equation: int, allowed: np.ndarray, penalties: np.ndarray, largest: int, beam: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each size from 0, the support of lowest ln(misfit) + penalties, by beam search.

        Returns `(size, term)` masks, and their misfits.
        """
        terms = np.flatnonzero(allowed)
        both = np.column_stack([self._design[:, terms], self._targets[:, equation]])
        # Per member of the beam: what its terms leave of each column.
        left = triangle_of(both)[None]
        members: list[frozenset[int]] = [frozenset()]
        paid, best = np.zeros(1), [(np.zeros_like(allowed), (left[0, :, -1] ** 2).sum())]
        for _ in range(min(largest, len(terms))):
            squares = np.einsum("brt,brt->bt", left, left)
            overlap = np.einsum("brt,br->bt", left[..., :-1], left[..., -1])
            misfits = squares[:, -1:] - overlap**2 / np.maximum(squares[:, :-1], 1e-300)
            scores = np.log(misfits.clip(0) + 1e-15 * squares[:, -1:] + 1e-22)
            scores = np.where(
                squares[:, :-1] > 1e-20, scores + paid[:, None] + penalties[terms], np.inf
            )
            grown: dict[frozenset[int], tuple[int, int]] = {}
            for flat in np.argsort(scores, axis=None)[: min(4 * beam, np.isfinite(scores).sum())]:
                parent, term = divmod(int(flat), len(terms))
                if len(grown) < beam:
                    grown.setdefault(members[parent] | {term}, (parent, term))
            if not grown:
                break
            members, (parents, added) = list(grown), np.transpose(list(grown.values()))
            left, paid = left[parents], paid[parents] + penalties[terms[added]]
            unit = left[np.arange(len(left)), :, added] / np.sqrt(squares[parents, added])[:, None]
            left -= unit[:, :, None] * (unit[:, None, :] @ left)
            support = np.zeros_like(allowed)
            support[terms[list(members[0])]] = True
            best.append((support, (left[0, :, -1] ** 2).sum()))
        supports, misfits = map(np.array, zip(*best, strict=True))
        return supports, misfits
