"""Lyapunov exponents per step, with standard errors."""

import math

import numpy as np

from xai_rebel.analysis.dynamics import LARGE, Dynamics, length, thinned
from xai_rebel.core.kernels import kernel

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
    exponent, error = _mean_and_error(gains / np.diff(edges))
    return float(exponent), float(error), float(gains.sum())


def spectrum(
    dynamics: Dynamics, states: np.ndarray, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest exponents along a run and their standard errors, by repeated QR.

    A large system's directions are carried by finite differences in place of Jacobians.
    """
    count = min(count, dynamics.size)
    frame = np.linalg.qr(rng.normal(size=(dynamics.size, count)))[0].T.copy()
    spare, rates = rng.normal(size=frame.shape), np.zeros((BLOCKS + 1, count))
    for block, sums in zip(np.array_split(states, BLOCKS + 1), rates, strict=True):
        if dynamics.size <= LARGE:
            jacobians = np.ascontiguousarray(dynamics.step_jacobian(block))
            _carry(jacobians, frame, np.empty(dynamics.size), spare, sums)
        else:
            for state in block:
                gap = GAP * (1 + length(state))
                ends = dynamics.run(np.vstack([state, state + gap * frame]), 2)[:, 1]
                frame = (ends[1:] - ends[0]) / gap
                _orthonormalise(frame, spare, sums)
        sums /= len(block)
    exponents, errors = _mean_and_error(rates[1:])
    order = np.argsort(-exponents)
    return exponents[order], errors[order]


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


@kernel
def _carry(
    jacobians: np.ndarray, frame: np.ndarray, image: np.ndarray, spare: np.ndarray, sums: np.ndarray
) -> None:
    for jacobian in jacobians:
        for row in frame:
            for i in range(len(row)):
                total = 0.0
                for j in range(len(row)):
                    total += jacobian[i, j] * row[j]
                image[i] = total
            for i in range(len(row)):
                row[i] = image[i]
        _orthonormalise(frame, spare, sums)


@kernel
def _orthonormalise(frame: np.ndarray, spare: np.ndarray, sums: np.ndarray) -> None:
    """Gram-Schmidt on the rows, adding the logarithm of each one's stretch to `sums`."""
    for k in range(len(frame)):
        row = frame[k]
        for attempt in range(4):
            removed, kept = 0.0, 0.0
            for earlier in range(k):
                overlap = 0.0
                for i in range(len(row)):
                    overlap += frame[earlier, i] * row[i]
                for i in range(len(row)):
                    row[i] -= overlap * frame[earlier, i]
                removed += overlap * overlap
            for i in range(len(row)):
                kept += row[i] * row[i]
            if attempt == 0:
                sums[k] += 0.5 * math.log(max(kept, 1e-32))
            # A singular Jacobian can annihilate a direction, which then has to be replaced.
            factor = 1 / math.sqrt(kept) if kept > 0.0 else 0.0
            for i in range(len(row)):
                row[i] = row[i] * factor if kept > 0.0 else spare[k, i]
            if kept > 1e-8 * removed:
                break


def _mean_and_error(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return blocks.mean(0), blocks.std(0, ddof=1) / np.sqrt(len(blocks))
