"""Closes periodic orbits by shooting: k-cycles of maps and limit cycles of flows."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import minimum_filter1d

from xai_rebel.analysis.dynamics import LARGE, Dynamics, length, logarithm, slowest_first
from xai_rebel.analysis.motion import dominant_period
from xai_rebel.analysis.orbits import Orbit, distance_to, distinct, extent

LONGEST_CYCLE = 5000
# Multiplying Jacobians costs size³ a step; this bounds the cost of one lap.
LAP_WORK = 1e10
# Anything smaller, in units of the scale, is a fixed point.
SMALLEST = 1e-3
EMBEDDED_TRIES = 6


def close_orbit(dynamics: Dynamics, point: np.ndarray, period: float) -> Orbit | None:
    """Newton's method on `state after one period − state`; None if it finds no cycle.

    A flow's period is a further unknown, and moves are kept perpendicular to its field.
    """
    best, setbacks = np.inf, 0
    for _ in range(20):
        with np.errstate(all="ignore"):
            path, monodromy = dynamics.transport(point, period)
        miss, size = path[-1] - point, extent(path)
        gap = float(length(miss))
        if not (size > SMALLEST and np.isfinite(monodromy).all()):
            return None
        if gap < 1e-9 * size:
            return _with_least_period(dynamics, path, monodromy, period)
        setbacks, best = setbacks + (gap > 0.7 * best), min(best, gap)
        if setbacks > 2 or gap > 0.5 * size:
            return None
        matrix = monodromy - np.eye(dynamics.size)
        if dynamics.is_flow:
            first, last = dynamics.field(path[[0, -1]]) * period
            matrix = np.block([[matrix, last[:, None]], [first / length(first), 0.0]])
            miss = np.append(miss, 0.0)
        move = np.linalg.lstsq(matrix, -miss, rcond=1e-7)[0]
        shift, stretch = move[: dynamics.size], move[dynamics.size :].sum()
        caution = max(1.0, 4 * length(shift) / size, 4 * abs(stretch))
        point, period = point + shift / caution, period * (1 + stretch / caution)
    return None


def attracting_cycle(dynamics: Dynamics, late: np.ndarray) -> Orbit | None:
    """The cycle that a run has settled on, if it is one."""
    if dynamics.every > 1:
        return None  # it is longer than any that would be closed
    for period in _likely_periods(dynamics, late):
        orbit = close_orbit(dynamics, late[-1], period)
        if orbit is None or orbit.unstable_directions:
            continue
        if distance_to(orbit.states, late[-1:])[0] < 0.05 * extent(late):
            return orbit
    return None


def embedded_cycles(dynamics: Dynamics, late: np.ndarray) -> list[Orbit]:
    """Short unstable cycles inside a chaotic set, from the closest returns of its run."""
    if dynamics.size > LARGE or dynamics.every > 1:
        return []
    rows, lags = min(len(late) // 2, 2000), min(len(late) // 2, 400)
    gaps = np.array([length(late[lag : lag + rows] - late[:rows]) for lag in range(1, lags)])
    # A return counts relative to how far the run strayed before it came back.
    closeness = gaps / (np.maximum.accumulate(gaps) + 1e-300)
    best = closeness.min(1)
    picks = np.arange(len(best))
    if dynamics.is_flow:
        picks = picks[best == minimum_filter1d(best, 7, mode="constant", cval=-1.0)]
    picks = picks[best[picks] < 0.1][:EMBEDDED_TRIES]
    orbits = (close_orbit(dynamics, late[closeness[k].argmin()], k + 1.0) for k in picks)
    return distinct([orbit for orbit in orbits if orbit])


def _likely_periods(dynamics: Dynamics, late: np.ndarray) -> Iterator[float]:
    if dynamics.is_flow:
        # The strongest line of the spectrum may be a harmonic.
        if period := dominant_period(late):
            yield from (laps * period for laps in range(1, 9))
        return
    longest = int(min(LONGEST_CYCLE, LAP_WORK / dynamics.size**3, len(late) - 1))
    gaps = length(late[-2 : -longest - 2 : -1] - late[-1]) / extent(late)
    exact = np.flatnonzero(gaps < 1e-8)
    # A cycle that the run still approaches is worth a try only if it is short.
    records = np.flatnonzero((gaps == np.minimum.accumulate(gaps)) & (gaps < 0.01))
    yield from (1.0 + k for k in (exact[:1] if len(exact) else records[records < 64][:4]))


def _with_least_period(
    dynamics: Dynamics, path: np.ndarray, monodromy: np.ndarray, period: float
) -> Orbit | None:
    count = len(path) - 1
    returns = length(path[1:-1] - path[0]) < 1e-4 * extent(path)
    for lag in np.flatnonzero(returns) + 1:
        # A flow that lingers near its start has not yet been round once.
        if count % lag == 0 and extent(path[: lag + 1]) > 0.9 * extent(path):
            return close_orbit(dynamics, path[0], period * lag / count)
    if dynamics.is_flow:
        # Projecting out the direction of motion removes the trivial multiplier exactly.
        across = np.linalg.svd(dynamics.field(path[:1]))[2][1:]
        monodromy = across @ monodromy @ across.T
    return Orbit(path[:-1], slowest_first(logarithm(np.linalg.eigvals(monodromy))), period)
