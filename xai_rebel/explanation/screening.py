"""What every weight of a large library might gain, from one backward pass.

Let r be the residuals and j a weight's column of their Jacobian. Alone, that weight lowers the loss
by (jᵀr)² / jᵀj. The adjoint λₜ = rₜ + Jₜᵀ λₜ₊₁ gives jᵀr = Σₜ λₜ₊₁ φ(xₜ) for all terms φ at once.
The same pass over random signs s in place of r gives jᵀj, as the mean of (jᵀs)² (Hutchinson 1989).
"""

from typing import NamedTuple

import numpy as np


class Trace(NamedTuple):
    """A model's runs, step by step. Everything has leading axes `(run, time)`."""

    residuals: np.ndarray  # (..., measure), weighted
    slopes: np.ndarray  # (..., coordinate, measure) of the measures, weighted; may be constant
    jacobians: np.ndarray  # (..., next coordinate, coordinate); one step fewer, as have the terms
    terms: np.ndarray  # (..., term)


def gains(traces: list[Trace], is_affine: np.ndarray, probes: int) -> np.ndarray:
    """`(equation, term)`. `is_affine` masks the constant and the linear terms.

    A change of coordinates can do much of what those terms do, so the others count only with the
    part that is not affine.
    """
    rng = np.random.default_rng(0)
    adjoints = np.vstack([_adjoints(trace, probes, rng) for trace in traces])
    terms = np.vstack([trace.terms.reshape(-1, len(is_affine)) for trace in traces])
    terms = np.where(np.isfinite(terms.sum(0)), terms, 0.0)
    affine = terms[:, is_affine]
    fitted = np.linalg.pinv(affine.T @ affine, hermitian=True) @ (affine.T @ terms)
    products = (terms - affine @ (fitted * ~is_affine)).T @ adjoints
    products = products.reshape(len(is_affine), -1, 1 + probes)
    return np.nan_to_num(products[..., 0] ** 2 / np.mean(products[..., 1:] ** 2, 2)).T


def _adjoints(trace: Trace, probes: int, rng: np.random.Generator) -> np.ndarray:
    """λₜ₊₁ with a row for each step, and columns `(coordinate, residual or probe)`."""
    signs = 2.0 * rng.integers(2, size=(*trace.residuals.shape, probes), dtype=bool) - 1
    sources = np.concatenate([trace.residuals[..., None], signs], 3)
    adjoints, backward = trace.slopes @ sources, trace.jacobians.swapaxes(2, 3)
    for time in range(adjoints.shape[1] - 2, 0, -1):
        adjoints[:, time] += backward[:, time] @ adjoints[:, time + 1]
    return adjoints[:, 1:].reshape(-1, adjoints.shape[2] * (1 + probes))
