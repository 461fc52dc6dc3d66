"""The Kalman filter and smoother of z[n + 1] = Φ[n] z[n] + noise, with each variable sampled.

The notation is that of Durbin and Koopman 2012, chapter 4. Trials lie back to back, and Φ is zero
from the end of one to the start of the next.
"""

import math

import numba
import numpy as np

from xai_rebel.core.compiling import kernel


@numba.njit(inline="always")
def _multiply(A: np.ndarray, B: np.ndarray, out: np.ndarray) -> None:
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            out[i, j] = 0.0
        for k in range(A.shape[1]):
            factor = A[i, k]
            for j in range(B.shape[1]):
                out[i, j] += factor * B[k, j]


@kernel
def fill_gains(
    Phi: np.ndarray, R: np.ndarray, P: np.ndarray, K: np.ndarray, W: np.ndarray, work: np.ndarray
) -> float:
    """Fills the zeroed gains K and whiteners W, and returns Σ ln det of the innovations' variances.

    R `(sample, state)` is infinite where nothing is seen. P holds the variance that is added
    before each sample, and becomes that of its forecast. `work` is `(2, state, state)`.
    """
    size, total, known, moved = R.shape[1], 0.0, work[0], work[1]
    for n in range(len(R)):
        for i in range(size):
            for j in range(size):
                known[i, j] = P[n, i, j]
        # Variables have independent noise, so they update one at a time and need no inverse.
        for c in range(size):
            spread = known[c, c] + R[n, c]
            if spread == math.inf:
                continue
            total, root = total + math.log(spread), math.sqrt(spread)
            for j in range(size):
                W[n, c, j] = ((1.0 if j == c else 0.0) - K[n, c, j]) / root
                moved[0, j] = known[c, j] / root
            for i in range(size):
                for j in range(size):
                    K[n, i, j] += moved[0, i] * W[n, c, j]
                    known[i, j] -= moved[0, i] * moved[0, j]
            known[c, c] = max(known[c, c], 0.0)
        if n + 1 == len(R):
            break
        _multiply(Phi[n], known, moved)
        for i in range(size):
            for j in range(i + 1):
                entry = P[n + 1, i, j]
                for k in range(size):
                    entry += moved[i, k] * Phi[n, j, k]
                P[n + 1, i, j] = P[n + 1, j, i] = entry
    return total


@kernel
def fill_misses(
    Phi: np.ndarray, K: np.ndarray, pushes: np.ndarray, misses: np.ndarray, work: np.ndarray
) -> None:
    """Takes the forecasts off the `(sample, state, column)` observations in `misses`.

    `pushes` are added to z after each step. `work` is zeroed `(2, state, column)`.
    """
    forecast, updated = work[0], work[1]
    size, width = forecast.shape
    for n in range(len(K)):
        for i in range(size):
            for c in range(width):
                misses[n, i, c] -= forecast[i, c]
        _multiply(K[n], misses[n], updated)
        for i in range(size):
            for c in range(width):
                updated[i, c] += forecast[i, c]
        _multiply(Phi[n], updated, forecast)
        for i in range(size):
            for c in range(width):
                forecast[i, c] += pushes[n, i, c]


@kernel
def look_back(L: np.ndarray, r: np.ndarray, N: np.ndarray, work: np.ndarray) -> None:
    """r[n] += Lᵀ r[n + 1] and N[n] += Lᵀ N[n + 1] L, from the last sample to the first."""
    size = r.shape[1]
    for n in range(len(r) - 2, -1, -1):
        _multiply(N[n + 1], L[n], work)
        for k in range(size):
            for i in range(size):
                r[n, i] += L[n, k, i] * r[n + 1, k]
                for j in range(size):
                    N[n, i, j] += L[n, k, i] * work[k, j]
