"""What dropping, adding or swapping one term would do, predicted from one linearisation."""

from collections.abc import Callable, Collection

import numpy as np
from scipy.linalg import solve_triangular

from xai_rebel.core.library import Library
from xai_rebel.identification.least_squares import Linearisation, Model

NO_TERM = -1
RIDGE = 1e-9


class Moves:
    """The neighbours of a model. `losses[i, j]` drops `drops[i]` and adds `adds[j]`.

    Both lists are flat indices of weights, and end in NO_TERM.
    """

    def __init__(
        self, library: Library, model: Model, columns: np.ndarray, local: Linearisation
    ) -> None:
        self.model, self._columns, self._local = model, columns, local
        active = np.isin(columns, library.columns(model.support))
        self._norms = np.sqrt(np.einsum("rc,rc->c", local.jacobian, local.jacobian))
        usable = np.isfinite(self._norms) & (self._norms > 0)
        self._norms[~usable] = 1.0
        self._inside = np.flatnonzero(active)
        self._outside = np.flatnonzero(~active & usable & (columns < library.weight_count))
        own, count = local.jacobian[:, self._inside] / self._norms[self._inside], active.sum()
        basis, triangle = np.linalg.qr(np.vstack([own, RIDGE * np.eye(count)]))
        basis, root = basis[: len(own)], solve_triangular(triangle, np.eye(count))
        self._inverse = root @ root.T
        # Explicit projections, since normal equations lose terms that differ by 1e-8.
        others = local.jacobian[:, self._outside] / self._norms[self._outside]
        overlap, fitted = basis.T @ others, local.residual @ basis
        others -= basis @ overlap
        left = local.residual - basis @ fitted
        self._mimic, self._step = root @ overlap, root @ fitted
        self._weights = model.parameters[columns[active]] * self._norms[active] + self._step
        size = model.size
        self.drops = np.append(columns[active][:size], NO_TERM)
        self.adds = np.append(columns[self._outside], NO_TERM)
        self.variances = self._inverse.diagonal() / self._norms[active] ** 2
        reach = np.append(1 / self._inverse.diagonal()[:size], 0.0)[:, None]
        weights = np.append(self._weights[:size], 0.0)[:, None]
        mimic = np.pad(self._mimic[:size], ((0, 1), (0, 1)))
        pull = np.append(left @ others, 0.0) + mimic * weights * reach
        room = np.append(np.einsum("rc,rc->c", others, others), 0.0) + mimic**2 * reach + 1e-16
        self._added = pull / room
        losses = left @ left + weights**2 * reach
        self.losses = np.maximum(losses - pull * self._added, 1e-13 * losses)

    def apply(self, drop: int, add: int) -> Model:
        """The neighbour at `losses[drop, add]`, with the other parameters making up for it."""
        step, inner = np.zeros(len(self._columns)), self._step.copy()
        support = self.model.support.copy()
        if self.adds[add] != NO_TERM:
            step[self._outside[add]] = self._added[drop, add]
            inner -= self._added[drop, add] * self._mimic[:, add]
            support.flat[self.adds[add]] = True
        if self.drops[drop] != NO_TERM:
            excess = self._weights[drop] - self._step[drop] + inner[drop]
            inner -= excess * self._inverse[drop] / self._inverse[drop, drop]
            support.flat[self.drops[drop]] = False
        step[self._inside] = inner
        return self._moved(step, support, self.losses[drop, add])

    def drop_many(
        self, most: int, affordable: Callable[[float, float], bool], spared: Collection[int]
    ) -> Model:
        """Drops the least needed terms in turn, while `affordable(loss before, loss after)`."""
        support, loss, size = self.model.support.copy(), self.losses[-1, -1], self.model.size
        weights, inverse = self._weights.copy(), self._inverse.copy()
        free = ~np.isin(self.drops[:-1], list(spared))
        for _ in range(min(most, free.sum())):
            costs = np.where(
                free, weights[:size] ** 2 / inverse.diagonal()[:size].clip(1e-300), np.inf
            )
            drop = int(np.argmin(costs))
            if not affordable(loss, loss + costs[drop]):
                break
            pivot = inverse[drop] / inverse[drop, drop]
            weights, inverse = (
                weights - weights[drop] * pivot,
                inverse - np.outer(pivot, inverse[drop]),
            )
            loss, free[drop], support.flat[self.drops[drop]] = loss + costs[drop], False, False
        step = np.zeros(len(self._columns))
        step[self._inside] = weights - self._weights + self._step
        return self._moved(step, support, loss)

    def _moved(self, scaled_step: np.ndarray, support: np.ndarray, loss: float) -> Model:
        model, step = self.model, scaled_step / self._norms
        parameters = model.parameters.copy()
        parameters[self._columns] += step
        shapes = model.parameters[support.size :]
        parameters[support.size :] = parameters[support.size :].clip(shapes / 2, shapes * 2)
        parameters[: support.size] *= support.ravel()
        moved = np.flatnonzero(step)
        shift = self._local.response[:, 0] - self._local.response[:, 1 + moved] @ step[moved]
        return Model(parameters, support, model.nuisance + shift, loss)
