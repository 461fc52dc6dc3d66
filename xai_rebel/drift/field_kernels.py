"""What the filter asks of a drift: its derivatives at a point, and those by its weights.

Any equations are read from their Program. A grid of sines is instead summed one axis at a time,
which needs one sine per axis and no table of terms.

The mean of an uncertain state moves by the drift's average over its spread, and not by the drift at
the mean. So all of these take a `blur`, each variable's variance, and give that Gaussian average.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from xai_rebel.core.compiling import kernel
from xai_rebel.core.kernels import Program, Scratch, add_field

GRID_AXES = 3


class Grid(NamedTuple):
    """Products of sin(j·frequency·(x − corner)), j = 1..count, with variable 0 varying fastest."""

    counts: np.ndarray  # (3,) 1 on an unused axis; empty if the terms are not a grid
    corner: np.ndarray  # (state,)
    frequency: np.ndarray  # (state,)


class Field(NamedTuple):
    """A drift's terms, and room to work. Weights are one row, or for a grid rows along axis 0."""

    program: Program
    scratch: Scratch
    grid: Grid
    sines: np.ndarray  # (3 axes, 3 derivatives, count); (1, 0, 0) on an unused axis
    nudge: np.ndarray  # (state,) the least steps of central differences
    probe: np.ndarray  # (2, state * (1 + state)) a point beside an identity; the field there


@kernel
def _fill_sines(grid: Grid, point: np.ndarray, blur: np.ndarray, sines: np.ndarray) -> None:
    """The average of sin(ω x) is exp(−ω² blur / 2) times its value at the mean."""
    for axis in range(len(point)):
        base = grid.frequency[axis]
        angle = base * (point[axis] - grid.corner[axis])
        turn_sin, turn_cos = math.sin(angle), math.cos(angle)
        sin, cos, frequency = turn_sin, turn_cos, base
        first = fade = ratio = math.exp(-0.5 * base * base * blur[axis]) if blur[axis] else 1.0
        for j in range(grid.counts[axis]):
            sines[axis, 0, j] = fade * sin
            sines[axis, 1, j] = fade * frequency * cos
            sines[axis, 2, j] = -fade * frequency * frequency * sin
            ratio *= first * first  # successive squares differ by the odd numbers
            fade = fade * ratio if fade > 1e-30 else 0.0
            sin, cos = sin * turn_cos + cos * turn_sin, cos * turn_cos - sin * turn_sin
            frequency += base


@kernel
def grid_jet(
    grid: Grid,
    sines: np.ndarray,
    weights: np.ndarray,
    point: np.ndarray,
    blur: np.ndarray,
    jet: np.ndarray,
) -> None:
    """`jet[0]` becomes [f, ∂f/∂x] as `(state, 1 + state)`, and `jet[1 + k]` its slope along k."""
    _fill_sines(grid, point, blur, sines)
    size, row = len(point), np.uint64(0)
    for i in range(size):
        f = fx = fy = fz = fxx = fxy = fxz = fyy = fyz = fzz = 0.0
        for c in range(grid.counts[2]):
            g = gx = gy = gxx = gxy = gyy = 0.0
            for b in range(grid.counts[1]):
                s = sx = sxx = 0.0
                for a in range(weights.shape[1]):
                    s += weights[row, a] * sines[0, 0, a]
                    sx += weights[row, a] * sines[0, 1, a]
                    sxx += weights[row, a] * sines[0, 2, a]
                row += np.uint64(1)
                y, dy, ddy = sines[1, 0, b], sines[1, 1, b], sines[1, 2, b]
                g, gx, gxx = g + y * s, gx + y * sx, gxx + y * sxx
                gy, gxy, gyy = gy + dy * s, gxy + dy * sx, gyy + ddy * s
            z, dz, ddz = sines[2, 0, c], sines[2, 1, c], sines[2, 2, c]
            f, fx, fy, fz, fzz = f + z * g, fx + z * gx, fy + z * gy, fz + dz * g, fzz + ddz * g
            fxx, fxy, fyy = fxx + z * gxx, fxy + z * gxy, fyy + z * gyy
            fxz, fyz = fxz + dz * gx, fyz + dz * gy
        table = ((f, fx, fy, fz), (fx, fxx, fxy, fxz), (fy, fxy, fyy, fyz), (fz, fxz, fyz, fzz))
        for k in range(1 + size):
            for j in range(1 + size):
                jet[k, i, j] = table[k][j]


@kernel
def grid_pull(
    grid: Grid,
    sines: np.ndarray,
    point: np.ndarray,
    blur: np.ndarray,
    cotangent: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds the derivative of Σ cotangent ⊙ [f, ∂f/∂x] by the weights to `out`."""
    _fill_sines(grid, point, blur, sines)
    size, row = len(point), np.uint64(0)
    for i in range(size):
        by_f, by_x = cotangent[i, 0], cotangent[i, 1]
        by_y, by_z = cotangent[i, 2] if size > 1 else 0.0, cotangent[i, 3] if size > 2 else 0.0
        for c in range(grid.counts[2]):
            z, dz = sines[2, 0, c], sines[2, 1, c]
            for b in range(grid.counts[1]):
                y, dy = sines[1, 0, b], sines[1, 1, b]
                of_sine, of_slope = (by_f * z + by_z * dz) * y + by_y * z * dy, by_x * z * y
                for a in range(out.shape[1]):
                    out[row, a] += of_sine * sines[0, 0, a] + of_slope * sines[0, 1, a]
                row += np.uint64(1)


@kernel
def _run_program(
    field: Field, weights: np.ndarray, clock: np.ndarray, point: np.ndarray, axis: int, shift: float
) -> None:
    size, probe = len(point), field.probe
    for i in range(size):
        probe[0, i * (1 + size)] = point[i] + (shift if i == axis else 0.0)
    for c in range(probe.shape[1]):
        probe[1, c] = 0.0
    add_field(
        field.program, weights[0], clock[1:], clock[0], probe[0], 1 + size, field.scratch, probe[1]
    )


@numba.njit(inline="always")
def _sigma_point(field: Field, blur: np.ndarray, number: int) -> tuple[int, float, float]:
    """The axis, shift and weight of a point of the unscented transform (Julier and Uhlmann 1997).

    Point 0 is the mean. The others lie √3 deviations to each side, which is Gauss-Hermite's rule.
    Along an axis without blur they have no weight, and serve only for central differences.
    """
    if number == 0:
        weight = 1.0
        for variance in blur:
            weight -= 1.0 / 3.0 if variance > 0.0 else 0.0
        return -1, 0.0, weight
    axis, sign = (number - 1) // 2, 1.0 if number % 2 else -1.0
    shift = max(math.sqrt(3.0 * blur[axis]), field.nudge[axis])
    return axis, sign * shift, 1.0 / 6.0 if blur[axis] > 0.0 else 0.0


@kernel
def program_jet(
    field: Field,
    weights: np.ndarray,
    clock: np.ndarray,
    point: np.ndarray,
    blur: np.ndarray,
    jet: np.ndarray,
) -> None:
    """As `grid_jet`; `clock` is the time, then the inputs.

    The slopes are central differences of the exact Jacobian. They are exact for cubic terms, and
    without blur good to about ten digits for any.
    """
    size = len(point)
    for k in range(1 + size):
        for i in range(size):
            for j in range(1 + size):
                jet[k, i, j] = 0.0
    for number in range(1 + 2 * size):
        axis, shift, weight = _sigma_point(field, blur, number)
        _run_program(field, weights, clock, point, axis, shift)
        for i in range(size):
            for j in range(1 + size):
                value = field.probe[1, i * (1 + size) + j]
                jet[0, i, j] += weight * value
                if number and j:
                    jet[1 + axis, i, j] += value / (2.0 * shift)
    for k in range(size):
        for i in range(size):
            jet[1 + k, i, 0] = jet[0, i, 1 + k]


@kernel
def program_pull(
    field: Field,
    weights: np.ndarray,
    clock: np.ndarray,
    point: np.ndarray,
    blur: np.ndarray,
    cotangent: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `grid_pull`."""
    entries, values, gradients = (
        field.program.entries,
        field.scratch.values,
        field.scratch.gradients,
    )
    for number in range(1 + 2 * len(point)):
        axis, shift, weight = _sigma_point(field, blur, number)
        if weight == 0.0:
            continue
        _run_program(field, weights, clock, point, axis, shift)
        for k in range(len(entries)):
            i, slot = entries[k, 0], entries[k, 1]
            total = cotangent[i, 0] * values[slot]
            for j in range(len(point)):
                total += cotangent[i, 1 + j] * gradients[slot, j]
            out[0, k] += weight * total
