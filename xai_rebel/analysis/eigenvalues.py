"""Eigenvalues of Jacobians, found quickly for those of large networks of low rank."""

import numpy as np

# The highest rank that is looked for. Matrices up to four times that size are solved as they are.
MOST_RANK = 16


def eigenvalues(matrices: np.ndarray) -> np.ndarray:
    """Of `(matrix, row, column)`, in no order."""
    if matrices.shape[-1] <= 4 * MOST_RANK:
        return np.linalg.eigvals(matrices)
    return np.array(list(map(_deflated, matrices)), complex).reshape(matrices.shape[:2])


def _deflated(matrix: np.ndarray) -> np.ndarray:
    """If the matrix is c I + Q R with orthonormal Q, its eigenvalues are c + eig(R Q), and c.

    A corner of it has the same form, so most of the corner's eigenvalues are c.
    """
    size, corner = len(matrix), 2 * MOST_RANK + 1
    shift = np.median(np.linalg.eigvals(matrix[:corner, :corner]).real)
    rest = matrix - shift * np.eye(size)
    span = np.linalg.qr(rest @ np.random.default_rng(0).normal(size=(size, MOST_RANK)))[0]
    rows = span.T @ rest
    if not abs(rest - span @ rows).max() <= 1e-13 * abs(matrix).max():
        return np.linalg.eigvals(matrix)
    return shift + np.pad(np.linalg.eigvals(rows @ span), (0, size - MOST_RANK))
