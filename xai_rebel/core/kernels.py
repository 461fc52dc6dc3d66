"""The hot loops: evaluating terms, and rolling equations out with their sensitivities.

A table of instructions drives them, so no model triggers a compile. They allocate nothing and
use only scalars, slices and `math`, which keeps the same source valid as CUDA device code.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from xai_rebel.core.compiling import kernel
from xai_rebel.core.teams import own_jobs, team

# An instruction is (operation, a, b). Leaves index their source by `a`; the others name slots.
STATE, SHAPE, INPUT, TIME, CONSTANT, MULTIPLY, ADD, POWER, SIN, COS, EXP, LOG, TANH, RELU = range(
    14
)


class Program(NamedTuple):
    """Equations as data. Their parameters are one weight per entry, then the shape constants."""

    code: np.ndarray  # (slot, 3) instructions; the first slots are the state
    constants: np.ndarray  # (slot,) a constant's value or a power's exponent
    entries: np.ndarray  # (weight, 2) the equation, and the slot of the term


class Programs(NamedTuple):
    """Several programs, padded to one size."""

    code: np.ndarray  # (program, slot, 3)
    constants: np.ndarray  # (program, slot)
    entries: np.ndarray  # (program, weight, 2)
    lengths: np.ndarray  # (program, 2) its own numbers of slots and of weights


class Clock(NamedTuple):
    """The samples that runs pass through, of all trials back to back.

    The last two fields have no rows if all inputs are held, and if the runs are free.
    """

    times: Any  # (row,)
    inputs: Any  # (row, input)
    places: Any  # (row + 1,) how many rows before each are written out
    bends: Any  # (row, input, 3) the cubic that an input follows until the next row
    corrections: Any  # (row, state, 1 + state) as (c, M): once written, the state x becomes c + M x


class Scheme(NamedTuple):
    """An embedded Runge-Kutta pair whose last stage is the next step's first."""

    tableau: np.ndarray  # (stage, stage); the last row gives the new state
    error: np.ndarray  # (stage,) weights of the error estimate; empty for a map
    order: float


class Limits(NamedTuple):
    """The arrays may have a leading model axis."""

    tolerance: np.ndarray  # (state,) error allowed per step
    radius: np.ndarray  # (state,) beyond this size a run has diverged
    budget: float  # steps allowed per sample, on average


class Scratch(NamedTuple):
    """Arrays or, before a launch, their Workspaces."""

    values: Any  # (slot,)
    gradients: Any  # (slot, state + shape), or (slot, 1) for one column
    jacobian: Any  # (state, state + shape)
    stages: Any  # (stage + 2, state * width)
    inputs: Any  # (input,) between two samples


@numba.njit(inline="always")
def _evaluate(
    code: np.ndarray,
    constants: np.ndarray,
    shapes: np.ndarray,
    inputs: np.ndarray,
    time: float,
    values: np.ndarray,
    gradients: np.ndarray,
    size: int,
    directions: int,
) -> None:
    """Fills the slots after the state's, and their gradients along `directions`."""
    for slot in range(size, len(code)):
        operation, a, b = code[slot, 0], code[slot, 1], code[slot, 2]
        if operation < MULTIPLY:
            if operation == CONSTANT:
                values[slot] = constants[slot]
            elif operation == SHAPE:
                values[slot] = shapes[a]
            elif operation == INPUT:
                values[slot] = inputs[a]
            else:
                values[slot] = time
            continue
        x, by_b = values[a], 0.0
        if operation == MULTIPLY:
            value, by_a, by_b = x * values[b], values[b], x
        elif operation == ADD:
            value, by_a, by_b = x + values[b], 1.0, 1.0
        elif operation == POWER:
            exponent = constants[slot]
            if exponent == -1.0:
                value = 1.0 / x
                by_a = -value * value
            else:
                value, by_a = x**exponent, exponent * x ** (exponent - 1.0)
        elif operation == SIN:
            value, by_a = math.sin(x), math.cos(x)
        elif operation == COS:
            value, by_a = math.cos(x), -math.sin(x)
        elif operation == EXP:
            value = by_a = math.exp(x)
        elif operation == LOG:
            value, by_a = math.log(x), 1.0 / x
        elif operation == TANH:
            value = math.tanh(x)
            by_a = 1.0 - value * value
        else:
            value, by_a = (x, 1.0) if x > 0.0 else (0.0, 0.0)
        values[slot] = value
        for j in range(directions):
            gradients[slot, j] = by_a * gradients[a, j] + by_b * gradients[b, j]


@kernel
def seed_gradients(code: np.ndarray, first_shape: int, gradients: np.ndarray) -> None:
    """Sets the leaves' gradients, which never change. The shapes' begin at `first_shape`."""
    for slot in range(len(code)):
        for j in range(gradients.shape[1]):
            is_state = code[slot, 0] == STATE and code[slot, 1] == j
            is_shape = code[slot, 0] == SHAPE and first_shape + code[slot, 1] == j
            gradients[slot, j] = 1.0 if is_state or is_shape else 0.0


@numba.njit(inline="always")
def add_field(
    program: Program,
    parameters: np.ndarray,
    inputs: np.ndarray,
    time: float,
    point: np.ndarray,
    width: int,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    """Adds the field, and its action on the sensitivities, to `out`.

    `point` and `out` are `(state, width)` flattened. Column 0 is the state; then come, as far
    as the width reaches, its derivatives by the start and by the parameters.
    """
    code, constants, entries = program
    values, gradients, jacobian, _, _ = scratch
    size, count = len(jacobian), len(entries)
    by_parameters = width > 1 + size
    directions = size if width > 1 else 0
    if by_parameters:
        directions = min(jacobian.shape[1], width - 1 - count)
    for i in range(size):
        values[i] = point[i * width]
    _evaluate(
        code, constants, parameters[count:], inputs, time, values, gradients, size, directions
    )
    # Unsigned offsets in place of slices, whose bounds cost as much as these short loops.
    one, span, first_weight = np.uint64(1), np.uint64(width), np.uint64(1 + size)
    if width == 1:
        for k in range(count):
            if parameters[k] != 0.0:
                out[np.uint64(entries[k, 0])] += parameters[k] * values[np.uint64(entries[k, 1])]
        return
    end = 0
    while end < count:
        # One equation at a time, whose entries are neighbours.
        first, i, is_linear = end, entries[end, 0], True
        while end < count and entries[end, 0] == i:
            is_linear &= entries[end, 1] < size
            end += 1
        row, equation = np.uint64(i) * span, np.uint64(i)
        for j in range(0 if is_linear else directions):
            jacobian[equation, j] = 0.0
        for k in range(np.uint64(first), np.uint64(end)):
            slot, weight = np.uint64(entries[k, 1]), parameters[k]
            if by_parameters:
                out[row + first_weight + k] += values[slot]
            if is_linear:  # then the state and its sensitivities change alike
                _add_multiple(out, row, weight, point, slot * span, span)
            elif weight != 0.0:
                out[row] += weight * values[slot]
                for j in range(directions):
                    jacobian[equation, j] += weight * gradients[slot, j]
        for j in range(0 if is_linear else directions):
            slope = jacobian[equation, j]
            if j < size:
                _add_multiple(out, row + one, slope, point, np.uint64(j) * span + one, span - one)
            else:
                out[row + np.uint64(1 + count + j)] += slope


@numba.njit(inline="always")
def _add_multiple(
    total: np.ndarray, at: Any, factor: float, source: np.ndarray, first: Any, count: Any
) -> None:
    if factor != 0.0:
        for c in range(count):
            total[at + c] += factor * source[first + c]


@numba.njit(inline="always")
def _add_field_along(
    program: Program,
    parameters: np.ndarray,
    inputs: np.ndarray,
    time: float,
    point: np.ndarray,
    column: int,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    """As `add_field` for `(state, 2)`: the state and one column, which needs no Jacobian."""
    code, constants, entries = program
    values, gradients, size, count = scratch.values, scratch.gradients, len(out) // 2, len(entries)
    for i in range(size):
        values[i], gradients[i, 0] = point[2 * i], point[2 * i + 1]
    _evaluate(code, constants, parameters[count:], inputs, time, values, gradients, size, 1)
    for k in range(count):
        i, slot, weight = entries[k, 0], entries[k, 1], parameters[k]
        if column == 1 + size + k:
            out[2 * i + 1] += values[slot]
        if weight != 0.0:
            out[2 * i] += weight * values[slot]
            out[2 * i + 1] += weight * gradients[slot, 0]


@numba.njit(inline="always")
def _add_slope(
    program: Program,
    parameters: np.ndarray,
    inputs: np.ndarray,
    time: float,
    point: np.ndarray,
    width: int,
    column: int,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    if column:
        _add_field_along(program, parameters, inputs, time, point, column, scratch, out)
    else:
        add_field(program, parameters, inputs, time, point, width, scratch, out)


@numba.njit(inline="always")
def _write(state: np.ndarray, size: int, column: int, row: np.ndarray) -> None:
    if column:
        for i in range(size):
            first_of_row = i * (len(row) // size)
            row[first_of_row + column] = state[2 * i + 1]
            if column == 1:
                row[first_of_row] = state[2 * i]
    else:
        for c in range(len(state)):
            row[c] = state[c]


@numba.njit(inline="always")
def _has_escaped(state: np.ndarray, width: int, radius: np.ndarray) -> bool:
    escaped = False
    for i in range(len(radius)):
        escaped |= not abs(state[i * width]) < radius[i]
    return escaped


@numba.njit(inline="always")
def _correct(correction: np.ndarray, state: np.ndarray, width: int, out: np.ndarray) -> None:
    for i in range(len(correction)):
        row, span = np.uint64(i * width), np.uint64(width)
        for c in range(span):
            out[row + c] = 0.0
        out[row] = correction[i, 0]
        for j in range(len(correction)):
            _add_multiple(out, row, correction[i, 1 + j], state, np.uint64(j * width), span)


@numba.njit(inline="always")
def _interpolate(inputs: np.ndarray, bends: np.ndarray, s: float, out: np.ndarray) -> None:
    for k in range(len(inputs)):
        out[k] = inputs[k] + s * (bends[k, 0] + s * (bends[k, 1] + s * bends[k, 2]))


@kernel
def roll_out(
    program: Program,
    parameters: np.ndarray,
    start: np.ndarray,
    clock: Clock,
    scheme: Scheme,
    limits: Limits,
    column: int,
    scratch: Scratch,
    out: np.ndarray,
) -> int:
    """One run through the clock into `out`, `(row, state * width)`. Returns the rows written.

    Steps adapt to the state's error alone. The sensitivities ride along through the same stages,
    so they are the exact derivatives of the steps taken, and can be had one `column` at a time.
    Column 0 stands for all of them.
    """
    times, inputs, places, bends, corrections = clock
    size, stages, count = len(start), scratch.stages, len(scheme.tableau)
    width, is_map = stages.shape[1] // size, len(scheme.error) == 0
    state, point = stages[count], stages[count + 1]
    for c in range(len(state)):
        state[c] = 0.0
    for i in range(size):
        state[i * width] = start[i]
        if column == 1 + i:
            state[2 * i + 1] = 1.0
        elif width > 1 and not column:
            state[i * width + 1 + i] = 1.0
    steps_left, wanted, known, written = limits.budget * (len(times) + 8), math.inf, 0, 0
    for sample in range(len(times)):
        if places[sample + 1] > places[sample]:
            _write(state, size, column, out[written])
            written += 1
        if written == len(out):
            break
        if len(corrections):
            _correct(corrections[sample], state, width, point)
            state, point, known = point, state, 0
        time, held = times[sample], inputs[sample]
        if is_map:
            for c in range(len(state)):
                point[c] = state[c]
            _add_slope(program, parameters, held, time, state, width, column, scratch, point)
            state, point = point, state
            if _has_escaped(state, width, limits.radius):
                break
            continue
        remaining = times[sample + 1] - time
        if len(held):
            known = 0
        current = scratch.inputs if len(bends) else held
        while remaining > 0.0:
            steps_left -= 1.0
            if steps_left < 0.0:
                return written
            step = remaining if wanted >= remaining else remaining / math.ceil(remaining / wanted)
            for stage in range(known, count):
                offset = 0.0
                for c in range(len(state)):
                    point[c] = state[c]
                for earlier in range(stage):
                    factor, slope = step * scheme.tableau[stage, earlier], stages[earlier]
                    offset += factor
                    if factor != 0.0:
                        for c in range(len(point)):
                            point[c] += factor * slope[c]
                now, slope = time + offset, stages[stage]
                for c in range(len(slope)):
                    slope[c] = 0.0
                if len(bends):
                    _interpolate(held, bends[sample], now - times[sample], current)
                _add_slope(program, parameters, current, now, point, width, column, scratch, slope)
            known, excess = 1, 1e-10
            for i in range(size):
                error = 0.0
                for stage in range(count):
                    error += scheme.error[stage] * stages[stage, i * width]
                share = abs(step * error) / limits.tolerance[i]
                excess = max(excess, share if share < 1e10 else 1e10)
            # The power is slow, and most steps are cut short by the next sample anyway.
            growth = 2.0 if excess < 0.01 else max(0.2, 0.9 * excess ** (-1.0 / scheme.order))
            wanted = step * growth
            if excess > 1.0:
                continue
            first, last = stages[0], stages[count - 1]
            for c in range(len(first)):
                first[c] = last[c]
            state, point = point, state
            time, remaining = time + step, remaining - step
            if _has_escaped(state, width, limits.radius):
                return written
    return written


@kernel
def roll_out_jobs(
    programs: Programs,
    parameters: np.ndarray,
    starts: np.ndarray,
    spans: np.ndarray,
    clock: Clock,
    scheme: Scheme,
    limits: Limits,
    pieces: int,
    spaces: Scratch,
    out: np.ndarray,
) -> None:
    """Runs each start over its rows of the clock. Rows after a divergence become NaN.

    A span is (first row of the clock, samples, first row of out, model). Models may share one
    program, and one row of limits. A run is one job or, with several `pieces`, one for each
    column of its sensitivities.
    """
    size, own = starts.shape[1], team()
    scratch = Scratch(
        spaces[0][own], spaces[1][own], spaces[2][own], spaces[3][own], spaces[4][own]
    )
    seeded = -1
    for job in own_jobs(len(starts) * pieces):
        run, column = job // pieces, 1 + job % pieces if pieces > 1 else 0
        first, end = spans[run, 0], spans[run, 0] + spans[run, 1]
        row, model = spans[run, 2], spans[run, 3]
        k = model % len(programs.code)
        slots, count = programs.lengths[k, 0], programs.lengths[k, 1]
        program = Program(
            programs.code[k][:slots], programs.constants[k][:slots], programs.entries[k][:count]
        )
        if column or k != seeded:
            first_shape = 1 + size + count - column if column else size
            seed_gradients(program.code, first_shape, scratch.gradients)
            seeded = k
        part = Clock(
            clock.times[first:end],
            clock.inputs[first:end],
            clock.places[first : end + 1],
            clock.bends[first:end],
            clock.corrections[first:end],
        )
        rows = out[row : row + clock.places[end] - clock.places[first]]
        tolerance, radius, budget = limits
        bounds = Limits(tolerance[model % len(tolerance)], radius[model % len(radius)], budget)
        written = roll_out(
            program, parameters[model], starts[run], part, scheme, bounds, column, scratch, rows
        )
        for sample in range(written, len(rows) if column <= 1 else 0):
            for c in range(rows.shape[1]):
                rows[sample, c] = math.nan


@kernel
def evaluate_terms(
    program: Program,
    shapes: np.ndarray,
    states: np.ndarray,
    times: np.ndarray,
    inputs: np.ndarray,
    spaces: Scratch,
    out: np.ndarray,
) -> None:
    """Each entry's term at each state, into `(sample, entry, column)`.

    Further columns are for its derivatives by the state.
    """
    code, constants, entries = program
    size, values, gradients = states.shape[1], spaces.values[team()], spaces.gradients[team()]
    directions = out.shape[2] - 1
    seed_gradients(code, size, gradients)
    for k in own_jobs(len(states)):
        for i in range(size):
            values[i] = states[k, i]
        _evaluate(code, constants, shapes, inputs[k], times[k], values, gradients, size, directions)
        for entry in range(len(entries)):
            out[k, entry, 0] = values[entries[entry, 1]]
            for j in range(directions):
                out[k, entry, 1 + j] = gradients[entries[entry, 1], j]
