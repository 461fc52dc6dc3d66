"""First values of the constants inside terms, by variable projection (Golub and Pereyra 1973)."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from xai_rebel.core.arrays import on_host
from xai_rebel.core.terms import Offer
from xai_rebel.fitting.settings import DataSettings
from xai_rebel.fitting.starts.regression import WeakForm, orthonormal, unit_columns

ROUNDING = 1e-22


class Base(NamedTuple):
    """Simple terms as orthonormal columns, and what they leave of each equation's unit target."""

    columns: np.ndarray
    left: np.ndarray

    @property
    def alone(self) -> np.ndarray:
        """`(equation,)`: the misfit without further columns."""
        return (self.left**2).sum(0) + ROUNDING

    def misfits(self, more: np.ndarray) -> np.ndarray:
        """`(equation,)` with further unit columns."""
        new = orthonormal(more - self.columns @ (self.columns.T @ more), normalise=False)
        return ((self.left - new @ (new.T @ self.left)) ** 2).sum(0) + ROUNDING


def tuned_shapes(form: WeakForm, offer: Offer, settings: DataSettings) -> np.ndarray:
    """Blank parameters, with each shape where its terms best complete the simplest ones."""
    library, parameters = offer.library, offer.library.blank()
    targets, bases = unit_columns(form.targets)[0], []
    for degree in (1, 2):
        simple = (offer.complexity <= degree) & offer.simple
        columns = orthonormal(on_host(form.design(library, parameters, simple)))
        bases.append(Base(columns, targets - columns @ (columns.T @ targets)))
    linear, quadratic = bases
    for shape in np.flatnonzero(library.uses_shape.any(0)).tolist():
        value = _tuned(form, offer, shape, linear, quadratic, settings)
        parameters[library.weight_count + shape] = value
    return parameters


def _tuned(
    form: WeakForm, offer: Offer, shape: int, linear: Base, quadratic: Base, settings: DataSettings
) -> float:
    """On a short transient, quadratic terms imitate nearly anything and leave no trace of a shape.

    So if the shape's terms can replace them in some equation, that equation alone decides.
    """
    library, terms = offer.library, offer.library.uses_shape[:, shape]

    def columns(log_value: float) -> np.ndarray:
        parameters = library.blank()
        parameters[library.weight_count + shape] = np.exp(log_value)
        return on_host(unit_columns(form.design(library, parameters, terms))[0])

    # A forcing frequency has a narrow optimum, so terms of time get a finer grid.
    points = settings.shape_grid ** (2 if library.is_timed[terms].any() else 1)
    grid = np.log(np.geomspace(offer.ranges[shape, 0], offer.ranges[shape, 1], points))
    table = np.array([(linear.misfits(x), quadratic.misfits(x)) for x in map(columns, grid)])

    def refined(base: Base, equations: np.ndarray, on_grid: np.ndarray) -> tuple[float, np.ndarray]:
        best = int(np.log(on_grid[:, equations]).sum(1).argmin())
        if (on_grid[best] / base.alone)[equations].min() > settings.shape_share:
            return grid[best], on_grid[best]
        seen = {}

        def misfit(value: float) -> float:
            seen[value] = base.misfits(columns(value))
            return np.exp(np.log(seen[value][equations]).mean())

        bounds = grid[max(best - 1, 0)], grid[min(best + 1, points - 1)]
        options = {"maxiter": settings.shape_steps, "xatol": settings.shape_precision}
        found = minimize_scalar(misfit, bounds=bounds, options=options).x
        return found, seen[found]

    value, misfits = refined(quadratic, np.arange(table.shape[2]), table[:, 1])
    ratios = table[:, 0].min(0) / quadratic.alone
    if ratios[equation := ratios.argmin()] < settings.shape_promise:
        other, others = refined(linear, np.array([equation]), table[:, 0])
        value = other if others[equation] < misfits[equation] else value
    return float(np.exp(value))
