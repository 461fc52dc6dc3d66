"""Reduces the search for fixed points of a low-rank network to its few dimensions.

The rank is measured, not read from weights, so any step function will do. With J the Jacobian of
the field f at some state, the rest g(x) = f(x) − J x is of low rank in one of two ways.

- It *writes* to few directions U, as in x' = −x + m nᵀ tanh(x). Then f = 0 gives
  x = −J⁻¹ g(x), so all fixed points lie in one affine space along J⁻¹U.
- It *reads* few directions V, as in x' = −x + tanh(m nᵀ x). Then g(x) = g(V Vᵀx), so a fixed point
  follows from κ = Vᵀx as x = −J⁻¹ g(V κ) = V κ − J⁻¹ f(V κ).

Either way, with B an orthonormal basis of those directions, the equations left to solve are
Bᵀ J⁻¹ f(origin + B κ) = 0.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xai_rebel.analysis.dynamics import Dynamics, Precision, differences, length

MOST_RANK = 12
# Fewer variables are solved as fast directly.
FEWEST_VARIABLES = 9


@dataclass(frozen=True, eq=False)
class Reduction:
    """The equations in κ, as `descend` takes them. κ is scaled to the size of a single variable."""

    dynamics: Dynamics
    origin: np.ndarray
    basis: np.ndarray  # (variable, rank)
    inverse: np.ndarray  # J⁻¹
    reads: bool

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    @property
    def precision(self) -> Precision:
        return self.dynamics.precision

    def field(self, points: np.ndarray) -> np.ndarray:
        return self.dynamics.field(self._placed(points)) @ self._residuals

    def quick_field_jacobian(self, points: np.ndarray, fields: np.ndarray) -> np.ndarray:
        return differences(self.field, points, fields, self.precision.gap)

    def coordinates(self, states: np.ndarray) -> np.ndarray:
        return (states - self.origin) @ self.basis / self._stretch

    def states(self, points: np.ndarray) -> np.ndarray:
        placed = self._placed(points)
        return placed - self.dynamics.field(placed) @ self.inverse.T if self.reads else placed

    def _placed(self, points: np.ndarray) -> np.ndarray:
        return self.origin + self._stretch * points @ self.basis.T

    @property
    def _stretch(self) -> float:
        return float(np.sqrt(self.dynamics.size))

    @cached_property
    def _residuals(self) -> np.ndarray:
        return self.inverse.T @ self.basis / self._stretch


def reduction(dynamics: Dynamics, seeds: np.ndarray, rng: np.random.Generator) -> Reduction | None:
    """The reduced equations, if the field is linear but for a few directions."""
    if dynamics.size < FEWEST_VARIABLES:
        return None
    count = min(2 * MOST_RANK, dynamics.size)
    # Narrow and wide probes alike, so that no nonlinearity is saturated or idle at all of them.
    widths = np.maximum(seeds.std(0), 1.0) * np.geomspace(0.1, 10, count)[:, None]
    first, second = (
        seeds[rng.integers(len(seeds), size=count)] + widths * rng.normal(size=widths.shape)
        for _ in range(2)
    )
    # The linear part drops out of a second difference of f, and of a difference of its gradients.
    fields = dynamics.field(np.vstack([first, second, (first + second) / 2])).reshape(3, count, -1)
    directions = _span(fields[0] + fields[1] - 2 * fields[2], length(first), dynamics.precision)
    if reads := directions is None:
        weights = rng.normal(size=first.shape)
        gradients = dynamics.field_gradients(np.vstack([first, second]), np.vstack([weights] * 2))
        changes = gradients[:count] - gradients[count:]
        directions = _span(changes, length(weights), dynamics.precision)
    if directions is None:
        return None
    state, jacobian = first[-1:], dynamics.field_jacobian(first[-1:])[0]
    try:
        inverse = np.linalg.inv(jacobian)
    except np.linalg.LinAlgError:
        return None
    if not abs(inverse).max() * abs(jacobian).max() < 1e-4 / dynamics.precision.still + 1e3:
        return None
    if reads:
        return Reduction(dynamics, np.zeros(dynamics.size), directions, inverse, reads)
    basis = np.linalg.qr(inverse @ directions)[0]
    origin = state[0] - inverse @ dynamics.field(state)[0]
    return Reduction(dynamics, origin - basis @ (origin @ basis), basis, inverse, reads)


def _span(rows: np.ndarray, sizes: np.ndarray, precision: Precision) -> np.ndarray | None:
    """An orthonormal basis `(variable, rank)` of the rows, if they have a low rank.

    Each row's rounding error is in proportion to its entry of `sizes`.
    """
    if not np.isfinite(rows).all():
        return None
    _, values, directions = np.linalg.svd(rows / sizes[:, None], full_matrices=False)
    rank = int((values > precision.still).sum())
    # Values that fade gradually into rounding are those of a nonlinearity of full rank.
    is_low = 0 < rank <= len(values) // 2 and values[rank] < 1e-3 * values[rank - 1]
    return directions[:rank].T if is_low else None
