"""Levenberg-Marquardt for the parameters of one support, on any Problem."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dposv

from xai_rebel.core.library import Library

# Errors below this share of the variance are rounding and solver tolerance, not misfit.
EXACT = 1e-13
# Below this they may be the error of whatever solver made the data, which no term should chase.
SOLVER_ERROR = 1e-8


@dataclass(frozen=True)
class Linearisation:
    """A problem to first order at one point, with its nuisance unknowns solved for.

    After a step δ in the linearised columns the loss is about ‖residual − jacobian δ‖², if the
    nuisance moves to `nuisance + response @ (1, −δ)`. Where the nuisance acts far from linearly,
    `damped` gives the same with its steps held back as well.
    """

    loss: float
    residual: np.ndarray  # (row,)
    jacobian: np.ndarray  # (row, column)
    nuisance: np.ndarray
    response: np.ndarray  # (nuisance, 1 + column)
    damped: Callable[[float], "Linearisation"] | None = None


class Problem(Protocol):
    """A loss, as a share of the variance, over a library's parameters and some nuisance."""

    library: Library
    first_damping: float
    work: float  # grows with every simulation; budgets count it, not seconds, so results repeat

    def linearise(
        self, parameters: np.ndarray, columns: np.ndarray, nuisance: np.ndarray, expected: float
    ) -> Linearisation | None:
        """None if the model diverges. The `expected` loss says how accurately to integrate."""


@dataclass(frozen=True)
class Model:
    """Parameters in the library's flat layout, and the nuisance that goes with them."""

    parameters: np.ndarray
    support: np.ndarray  # (equation, term)
    nuisance: np.ndarray
    loss: float

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.support))


def refit(
    problem: Problem,
    model: Model,
    gain: float,
    iterations: int = 25,
    is_hopeless: Callable[[float], bool] | None = None,
    fallback: Model | None = None,
) -> Model | None:
    """Descends until a step promises less than the relative `gain`; None if the start diverges.

    Gives up early once even the undamped step promises a loss that `is_hopeless`. A `fallback`
    on the same support takes over if it starts out better.
    """
    columns = problem.library.columns(model.support)
    is_shape, parameters = columns >= problem.library.weight_count, model.parameters
    here = problem.linearise(parameters, columns, model.nuisance, model.loss)
    if fallback and (here is None or here.loss > 1.05 * max(fallback.loss, model.loss)):
        other = problem.linearise(fallback.parameters, columns, fallback.nuisance, fallback.loss)
        if other and (here is None or other.loss < here.loss):
            parameters, here = fallback.parameters, other
    if here is None:
        return None
    damping, moved = problem.first_damping, True
    for iteration in range(iterations):
        if moved:
            lowest = _step(here, 1e-13)[1]
            if here.loss - lowest < gain * here.loss + 1e-3 * EXACT:
                break
            if iteration > 1 and is_hopeless and is_hopeless(lowest):
                break
        local = here.damped(damping) if here.damped else here
        step, promised = _step(local, damping)
        trial = parameters.copy()
        trial[columns] += step
        # Shapes move by factors, which keeps them positive.
        shapes = parameters[columns[is_shape]]
        trial[columns[is_shape]] = shapes * np.exp((step[is_shape] / shapes).clip(-1, 1))
        shift = local.response[:, 0] / (1 + damping) - local.response[:, 1:] @ step
        there = problem.linearise(trial, columns, here.nuisance + shift, promised)
        moved = there is not None and there.loss < here.loss
        if there is None or not moved:
            damping = max(damping * (30 if damping < 1e-3 else 8), 1e-9)
            if damping > 1e3:
                break
            continue
        achieved = (here.loss - there.loss) / max(here.loss - promised, 1e-300)
        stalled = here.loss - there.loss < 0.1 * gain * here.loss
        relief = 0.03 if damping < 1e-4 else 0.2
        damping *= relief if achieved > 0.75 else 0.7 if achieved > 0.25 else 3
        parameters, here, damping = trial, there, max(damping, 1e-13)
        if stalled:
            break
    return Model(parameters, model.support, here.nuisance, here.loss)


def _step(local: Linearisation, damping: float) -> tuple[np.ndarray, float]:
    """Marquardt's step, which does not depend on units, and the loss that it promises."""
    hessian, gradient = local.jacobian.T @ local.jacobian, local.residual @ local.jacobian
    norms, step = np.sqrt(hessian.diagonal()) + 1e-150, np.zeros_like(gradient)
    if len(gradient):
        scaled = hessian / np.outer(norms, norms) + damping * np.eye(len(norms))
        _, solution, failed = dposv(scaled, gradient / norms)
        step = step if failed else solution / norms
    return step, max(local.residual @ local.residual - step @ (2 * gradient - hessian @ step), 0.0)
