"""What the filter asks of a drift: its derivatives at a point, and those by its weights.

Any equations are read from their Program. A grid of sines is instead summed one axis at a time,
which needs one sine per axis and no table of terms.
"""

import math
from typing import NamedTuple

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
    nudge: np.ndarray  # (2, state) the steps of central differences; the shift in use
    probe: np.ndarray  # (2, state * (1 + state)) a point beside an identity; the field there


@kernel
def _fill_sines(grid: Grid, point: np.ndarray, sines: np.ndarray) -> None:
    for axis in range(len(point)):
        base = grid.frequency[axis]
        angle = base * (point[axis] - grid.corner[axis])
        turn_sin, turn_cos = math.sin(angle), math.cos(angle)
        sin, cos, frequency = turn_sin, turn_cos, base
        for j in range(grid.counts[axis]):
            sines[axis, 0, j] = sin
            sines[axis, 1, j] = frequency * cos
            sines[axis, 2, j] = -frequency * frequency * sin
            sin, cos = sin * turn_cos + cos * turn_sin, cos * turn_cos - sin * turn_sin
            frequency += base


@kernel
def grid_jet(
    grid: Grid, sines: np.ndarray, weights: np.ndarray, point: np.ndarray, jet: np.ndarray
) -> None:
    """`jet[0]` becomes [f, ∂f/∂x] as `(state, 1 + state)`, and `jet[1 + k]` its slope along k."""
    _fill_sines(grid, point, sines)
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
    grid: Grid, sines: np.ndarray, point: np.ndarray, cotangent: np.ndarray, out: np.ndarray
) -> None:
    """Adds the derivative of Σ cotangent ⊙ [f, ∂f/∂x] by the weights to `out`."""
    _fill_sines(grid, point, sines)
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
    field: Field, weights: np.ndarray, clock: np.ndarray, point: np.ndarray, shifts: np.ndarray
) -> None:
    size, probe = len(point), field.probe
    for i in range(size):
        probe[0, i * (1 + size)] = point[i] + shifts[i]
    for c in range(probe.shape[1]):
        probe[1, c] = 0.0
    add_field(
        field.program, weights[0], clock[1:], clock[0], probe[0], 1 + size, field.scratch, probe[1]
    )


@kernel
def program_jet(
    field: Field, weights: np.ndarray, clock: np.ndarray, point: np.ndarray, jet: np.ndarray
) -> None:
    """As `grid_jet`; `clock` is the time, then the inputs.

    The slopes are central differences of the exact Jacobian, good to about ten digits.
    """
    size = len(point)
    for run in range(1 + 2 * size):
        k, sign = (run + 1) // 2, 1.0 if run % 2 else -1.0
        for i in range(size):
            field.nudge[1, i] = sign * field.nudge[0, i] if i + 1 == k else 0.0
        _run_program(field, weights, clock, point, field.nudge[1])
        factor = 0.5 / field.nudge[1, k - 1] if k else 1.0
        for i in range(size):
            for j in range(1 + size):
                earlier = jet[k, i, j] if k and sign < 0.0 else 0.0
                jet[k, i, j] = earlier + factor * field.probe[1, i * (1 + size) + j]


@kernel
def program_pull(
    field: Field,
    weights: np.ndarray,
    clock: np.ndarray,
    point: np.ndarray,
    cotangent: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `grid_pull`."""
    for i in range(len(point)):
        field.nudge[1, i] = 0.0
    _run_program(field, weights, clock, point, field.nudge[1])
    entries, values, gradients = (
        field.program.entries,
        field.scratch.values,
        field.scratch.gradients,
    )
    for k in range(len(entries)):
        i, slot = entries[k, 0], entries[k, 1]
        out[0, k] += cotangent[i, 0] * values[slot]
        for j in range(len(point)):
            out[0, k] += cotangent[i, 1 + j] * gradients[slot, j]
