"""Lyapunov exponents per sample, with standard errors."""

from typing import NamedTuple

import numpy as np

from xai_rebel.analysis.dynamics import Dynamics, length, smooth_window, thinned

BLOCKS = 10
# How far a twin's distance may drift before it is reset, and how often that is done.
DRIFT, RESETS = 100.0, 200
# So many samples and e-folds settle the exponent, however much of the run is left.
ENOUGH_SAMPLES, ENOUGH_GROWTH = 16_000, 100.0


class Separation(NamedTuple):
    """`levels` holds, for each block of the run, the e-folds by which neighbours have separated."""

    exponent: float
    error: float
    levels: np.ndarray


def leading_exponent(
    dynamics: Dynamics, states: np.ndarray, rng: np.random.Generator, period: float | None
) -> Separation:
    """The largest exponent along a run, with its standard error. `period` is in samples.

    Follows a nearby twin and pulls it back whenever it drifts (Benettin's method). That needs
    only `run`, so it costs the same for any size of Jacobian.
    """
    gap = dynamics.precision.gap * (length(thinned(states, 64)).max() or 1.0)
    offset, now, stride = rng.normal(size=dynamics.size), 0, 64
    growth = [np.zeros(1)]
    while now < len(states) - 1 and len(growth) <= RESETS:
        if now > ENOUGH_SAMPLES and abs(growth[-1][-1]) > ENOUGH_GROWTH:
            break
        samples = min(stride, len(states) - 1 - now) + 1
        gaps = _gaps(dynamics, states[now : now + samples], offset * gap / length(offset))
        ratios = length(gaps)[1:] / gap
        drifted = ~((ratios > 1 / DRIFT) & (ratios < DRIFT))
        steps = int(drifted.argmax()) + 1 if drifted.any() else len(ratios)
        # A twin that merged with the run or diverged has no direction left.
        usable = 0 < ratios[steps - 1] < np.inf
        offset = gaps[steps] if usable else rng.normal(size=dynamics.size)
        now, stride = now + steps, min(4 * steps + 2, len(states) // 4)
        growth.append(growth[-1][-1] + np.log(np.nan_to_num(ratios[:steps]).clip(1e-7, 1e7)))
    curve = np.concatenate(growth)
    if period and period < len(curve) / BLOCKS:
        # The mean over a cycle hides how the distance swells and shrinks within it.
        sums, width = curve.cumsum(), round(period)
        curve = (sums[width:] - sums[:-width]) / width
    # The first block only lets the offset turn into the fastest-growing direction.
    width = len(curve) // (BLOCKS + 2)
    levels = curve[-(BLOCKS + 1) * width :].reshape(-1, width) @ smooth_window(width)
    exponent, error = mean_and_error(np.diff(levels) / width)
    return Separation(float(exponent), float(error), levels - levels[0])


def _gaps(dynamics: Dynamics, states: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """From a run to its twin, at each sample."""
    if not dynamics.is_flow and dynamics.precision.gap < 1e-6:
        return dynamics.run(states[:1] + offset, len(states))[0] - states
    # Restarting a solver changes its errors. They cancel only if the run is repeated as well.
    own, twin = dynamics.run(states[0] + np.outer([0, 1], offset), len(states))
    return twin - own


def kaplan_yorke(exponents: np.ndarray, errors: np.ndarray, size: int) -> float | None:
    """The dimension at which volumes stop growing; None if too few exponents are given to tell.

    An exponent within two standard errors of zero counts as zero.
    """
    rates = np.where(abs(exponents) <= 2 * errors, 0.0, exponents)
    sums = np.concatenate([[0.0], np.cumsum(rates)])
    if not sums[-1] < 0:
        return float(size) if len(exponents) == size else None
    whole = int(np.flatnonzero(sums >= 0)[-1])
    return float(whole + sums[whole] / -rates[whole])


def mean_and_error(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return blocks.mean(0), blocks.std(0, ddof=1) / np.sqrt(len(blocks))
