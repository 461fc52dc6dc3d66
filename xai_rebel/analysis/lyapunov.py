"""Lyapunov exponents per step, with standard errors."""

import numpy as np

from xai_rebel.analysis.dynamics import Dynamics, length, thinned

BLOCKS = 10
# A twin's distance, relative to the size of the state, and how far it may drift before a reset.
GAP, DRIFT = 1e-7, 100.0
RESETS = 200


def leading_exponent(
    dynamics: Dynamics, states: np.ndarray, rng: np.random.Generator
) -> tuple[float, float, float]:
    """The largest exponent along a run, its standard error, and the growth seen in e-folds.

    Follows a nearby twin and pulls it back whenever it drifts (Benettin's method). That needs
    only `run`, so it costs the same for any size of Jacobian.
    """
    gap = GAP * length(thinned(states, 64)).max()
    offset, now, stride = rng.normal(size=dynamics.size), 0, 64
    times, growth = [0], [0.0]
    while now < len(states) - 1 and len(times) <= RESETS:
        pair = states[now] + np.outer([0.0, gap / length(offset)], offset)
        own, twin = dynamics.run(pair, min(stride, len(states) - 1 - now) + 1)
        ratios = length(twin - own)[1:] / gap
        drifted = ~((ratios > 1 / DRIFT) & (ratios < DRIFT))
        steps = int(drifted.argmax()) + 1 if drifted.any() else len(ratios)
        # A twin that merged with the run or diverged has no direction left.
        usable = 0 < ratios[steps - 1] < np.inf
        offset = twin[steps] - own[steps] if usable else rng.normal(size=dynamics.size)
        now, stride = now + steps, min(2 * steps + 2, len(states) // (2 * BLOCKS))
        times.append(now)
        growth.append(growth[-1] + np.log(np.clip(np.nan_to_num(ratios[steps - 1]), GAP, 1 / GAP)))
    # The first block only lets the offset turn into the fastest-growing direction.
    edges = np.linspace(0, now, BLOCKS + 2)[1:]
    gains = np.diff(np.interp(edges, times, growth))
    exponent, error = mean_and_error(gains / np.diff(edges))
    return float(exponent), float(error), float(gains.sum())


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
