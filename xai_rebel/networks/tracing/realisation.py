"""A long convolution kernel as the impulse response of a diagonal recurrence."""

from typing import NamedTuple

import numpy as np

# Shifted copies of the kernel to compare, which bounds the modes that can be found.
SHIFTS, FITTED_LAGS = 256, 1000
# Of its peak, the size down to which a kernel is searched for poles.
DECAYED = 1e-3
# Of the largest singular value, what counts as rounding: the fewest modes are tried first.
CUTOFFS = 1e-5, 1e-6, 1e-7
# The error that modes may leave, relative to the kernel's peak.
TOLERANCE = 1e-4


class Modes(NamedTuple):
    """With z[t] = `poles` z[t − 1] + u[t], the output is Re(`weights` · z[t]) + `direct` u[t]."""

    poles: np.ndarray
    weights: np.ndarray
    direct: float


def realised(kernel: np.ndarray) -> Modes | None:
    """By Kung's method (1978), or None if the kernel is no sum of a few exponentials.

    The shifted copies of such a sum span the same few exponentials, on which a shift by one
    sample acts as a matrix whose eigenvalues are the poles.
    """
    peak = np.abs(kernel).max()
    lasts = np.flatnonzero(np.abs(kernel) >= DECAYED * peak)[-1]
    rows = min(max(lasts, SHIFTS), len(kernel)) // 2
    # Lags on a geometric scale serve fast and slow modes alike, and alias no frequency.
    hankel = kernel[np.arange(rows)[:, None] + _geometric(rows, SHIFTS)]
    left, sizes, _ = np.linalg.svd(hankel, full_matrices=False)
    lags = _geometric(len(kernel) - 1, FITTED_LAGS)
    for cutoff in CUTOFFS:
        span = left[:, : max(np.count_nonzero(sizes > cutoff * sizes[0]), 1)]
        if span.shape[1] == len(sizes):
            break
        shift = np.linalg.lstsq(span[:-1].T @ span[:-1], span[:-1].T @ span[1:])[0]
        poles = np.linalg.eigvals(shift).astype(complex)
        poles = poles[poles.imag >= 0]
        poles /= np.abs(poles).clip(1)  # Rounding must not make a mode grow.
        powers = poles ** lags[:, None]
        design = np.hstack([powers.real, -powers.imag])
        parts = np.linalg.lstsq(design, kernel[lags])[0]
        if np.abs(design @ parts - kernel[lags]).max() <= TOLERANCE * peak:
            real, imaginary = np.split(parts, 2)
            return Modes(poles, real + 1j * imaginary, kernel[0] - real.sum())
    return None


def _geometric(last: int, count: int) -> np.ndarray:
    return np.unique(np.geomspace(1, last, count).round()).astype(int)
