"""The noise level of a series, and a smooth curve through it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solveh_banded

NORMAL_MEDIAN = 0.6745
PENALTY_ORDER = 3


def _differences(times: np.ndarray, order: int) -> np.ndarray:
    """`(row, order + 1)` divided-difference stencils of unit norm, for any spacing."""
    knots = sliding_window_view(times / np.median(np.diff(times)), order + 1)
    gaps = knots[:, :, None] - knots[:, None, :] + np.eye(order + 1)
    stencils = 1 / gaps.prod(2)
    return stencils / np.linalg.norm(stencils, axis=1, keepdims=True)


def roughness(times: np.ndarray, values: np.ndarray, order: int) -> np.ndarray:
    """What a polynomial below `order` leaves unexplained around each sample of one variable.

    On white noise its standard deviation is the noise's.
    """
    seen = ~np.isnan(values)
    order = min(order, int(seen.sum()) - 1)
    if order < 1:
        return np.zeros(len(times))
    rough = (_differences(times[seen], order) * sliding_window_view(values[seen], order + 1)).sum(1)
    centres = sliding_window_view(times[seen], order + 1).mean(1)
    return rough[np.searchsorted(centres, times).clip(max=len(rough) - 1)]


def surprises(times: np.ndarray, values: np.ndarray, order: int) -> np.ndarray:
    """How much of the roughness around each sample a change of that sample alone would remove.

    With D the differences, that is (DᵀD x)ₙ / √(DᵀD)ₙₙ. Missing samples get NaN.
    """
    seen, sizes = ~np.isnan(values), np.full(len(values), np.nan)
    if seen.sum() <= 2 * order:
        return sizes
    stencils = _differences(times[seen], order)
    rough = (stencils * sliding_window_view(values[seen], order + 1)).sum(1)
    samples = (np.arange(len(rough))[:, None] + np.arange(order + 1)).ravel()
    overlaps = np.bincount(samples, (stencils * rough[:, None]).ravel())
    sizes[seen] = overlaps / np.sqrt(np.bincount(samples, (stencils**2).ravel()))
    return sizes


def noise_level(rough: np.ndarray) -> float:
    """A median, since sharp but real features are rough in only a few places."""
    return float(np.median(np.abs(rough))) / NORMAL_MEDIAN


def smooth(times: np.ndarray, values: np.ndarray, noise: float) -> np.ndarray:
    """Whittaker's smoother for one variable, as stiff as the noise allows. Gaps stay NaN."""
    seen = ~np.isnan(values)
    y = values[seen]
    if len(y) <= 2 * PENALTY_ORDER:
        return values
    stencils, penalty = _differences(times[seen], PENALTY_ORDER), np.zeros((4, len(y)))
    for a in range(PENALTY_ORDER + 1):
        for b in range(a, PENALTY_ORDER + 1):
            penalty[b - a, a : a + len(stencils)] += stencils[:, a] * stencils[:, b]
    best, lowest = y, 2 * noise**2
    for stiffness in 10.0 ** np.arange(0, 11):
        band = stiffness * penalty
        band[0] += 1
        curve = y.mean() + solveh_banded(band, y - y.mean(), lower=True)
        # Mallows' Cp, with the smoother's degrees of freedom from its frequency response.
        response = np.sin(np.pi / 2 * (np.arange(len(y)) / len(y))) ** 6 * 64 / 20
        risk = np.mean((y - curve) ** 2) + 2 * noise**2 * np.mean(1 / (1 + stiffness * response))
        if risk < lowest:
            best, lowest = curve, risk
    smoothed = values.copy()
    smoothed[seen] = best
    return smoothed
