"""The sweep operator on Gram matrices of (residual, columns), and stepwise regression with it.

Sweeping column k changes the least-squares loss S₀₀ by −S₀ₖ² / Sₖₖ (Goodnight 1979).
"""

import numpy as np

from xai_rebel.core.compiling import kernel

# A column with less than this share of its square left by the others is one of them.
COLLINEAR = 1e-9


@kernel
def stepwise(swept: np.ndarray, is_used: np.ndarray, prices: np.ndarray, norms: np.ndarray) -> None:
    """Sweeps in the terms of `is_used`, and then makes the best change in turn while one pays."""
    terms = norms.shape[1]
    for candidate in range(swept.shape[0]):
        for output in range(swept.shape[1]):
            S, used = swept[candidate, output], is_used[candidate, output]
            for k in range(terms):
                used[k] &= S[1 + k, 1 + k] > COLLINEAR * norms[candidate, k]
                if used[k]:
                    sweep(S, 1 + k)
            for _ in range(3 * terms):
                best, most = -1, 0.0
                for k in range(terms):
                    pivot, price = S[1 + k, 1 + k], prices[candidate, output, k]
                    if used[k] or pivot > COLLINEAR * norms[candidate, k]:
                        gain = S[0, 1 + k] ** 2 / pivot + (price if used[k] else -price)
                        if gain > most:
                            best, most = k, gain
                if best < 0:
                    break
                sweep(S, 1 + best)
                used[best] = not used[best]


@kernel
def sweep(S: np.ndarray, k: int) -> None:
    """In place. A negative pivot marks a column in use, for which the sweep is the reverse one."""
    pivot = S[k, k]
    for i in range(len(S)):
        if i != k:
            factor = S[k, i] / pivot
            for j in range(len(S)):
                if j != k:
                    S[i, j] -= factor * S[k, j]
    for i in range(len(S)):
        S[i, k] = S[k, i] = S[k, i] / abs(pivot)
    S[k, k] = -1 / pivot
