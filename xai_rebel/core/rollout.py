"""Launches the compiled kernels: schemes, scratch space, and threads or a GPU for large batches."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import torch

from xai_rebel.core import kernels, unrolled
from xai_rebel.core.arrays import Array, device_of, empty, sent_to
from xai_rebel.core.device import device_for, fitting
from xai_rebel.core.inputs import NO_BENDS
from xai_rebel.core.kernels import Clock, Limits, Program, Programs, Scheme, Scratch
from xai_rebel.core.launch import launch
from xai_rebel.core.system import Kind
from xai_rebel.core.teams import Workspace
from xai_rebel.core.threads import in_threads, thread_count

Derivatives = Literal["none", "start", "all"]
# Starting threads costs about as much as writing this many numbers of output.
WORTH_THREADS = 200_000
LOOSE_TOLERANCE = 1e-4
NO_CORRECTIONS = np.empty((0, 0, 0))


def _scheme(rows: list[list[float]], embedded: list[float], order: int) -> Scheme:
    tableau = np.zeros((len(rows) + 1, len(rows) + 1))
    for stage, row in enumerate(rows, 1):
        tableau[stage, :stage] = row
    return Scheme(tableau, tableau[-1] - embedded if embedded else np.empty(0), float(order))


INCREMENT = _scheme([[1]], [], 1)
BOGACKI_SHAMPINE = _scheme(
    [[1 / 2], [0, 3 / 4], [2 / 9, 1 / 3, 4 / 9]], [7 / 24, 1 / 4, 1 / 3, 1 / 8], 3
)
DORMAND_PRINCE = _scheme(
    [
        [1 / 5],
        [3 / 40, 9 / 40],
        [44 / 45, -56 / 15, 32 / 9],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ],
    [5179 / 57600, 0, 7571 / 16695, 393 / 640, -92097 / 339200, 187 / 2100, 1 / 40],
    5,
)


def scheme_for(kind: Kind, relative_tolerance: float) -> Scheme:
    """A map is one Euler step of its increments; a loose tolerance gets the cheaper pair."""
    if kind == "map":
        return INCREMENT
    return BOGACKI_SHAMPINE if relative_tolerance >= LOOSE_TOLERANCE else DORMAND_PRINCE


def scratch_for(
    program: Program | Programs,
    size: int,
    directions: int,
    stages: int = 0,
    width: int = 1,
    inputs: int = 0,
) -> Scratch:
    slots = program.code.shape[-2]
    shapes = (
        (slots,),
        (slots, directions),
        (size, directions),
        (stages + 2, size * width),
        (inputs,),
    )
    return Scratch(*map(Workspace, shapes))


def spans_of(firsts: np.ndarray, samples: np.ndarray | int) -> np.ndarray:
    """Runs that read from rows `firsts`, and write back to back."""
    spans = np.empty((len(firsts), 3), np.int64)
    spans[:, 0], spans[:, 1] = firsts, samples
    spans[:, 2] = spans[:, 1].cumsum() - spans[:, 1]
    return spans


def launch_size(spans: np.ndarray, size: int, parameters: int) -> tuple[int, int]:
    """The threads and, at least, the numbers of `roll_out` with all derivatives."""
    return len(spans) * (size + parameters), int(spans[:, 1].sum()) * size * (1 + size + parameters)


def share_among_cores(work: Callable[[slice], None], count: int, numbers: int) -> None:
    """Gives each thread a slice of `count` things, if their `numbers` are worth the threads."""
    threads = thread_count() if numbers > WORTH_THREADS else 1
    in_threads(work, slices(count, max(-(-count // threads), 1)))


def stacked(programs: Sequence[Program]) -> Programs:
    lengths = np.array([(len(program.code), len(program.entries)) for program in programs])
    slots, weights = lengths.max(0)
    code = np.zeros((len(programs), slots, 3), np.int64)
    constants, entries = np.zeros(code.shape[:2]), np.zeros((len(programs), weights, 2), np.int64)
    for k, program in enumerate(programs):
        for padded, own in zip((code, constants, entries), program, strict=True):
            padded[k, : len(own)] = own
    return Programs(code, constants, entries, lengths)


def roll_out(
    program: Program | Programs,
    parameters: Array,
    starts: Array,
    spans: np.ndarray,
    times: Array,
    inputs: Array,
    scheme: Scheme,
    limits: Limits,
    derivatives: Derivatives = "none",
    fetch: bool = True,
    recorded: np.ndarray | None = None,
    bends: np.ndarray = NO_BENDS,
    corrections: np.ndarray = NO_CORRECTIONS,
) -> Array:
    """Runs each start over its span, and returns `(row, state, width)`, NaN after divergence.

    `parameters` is `(parameter,)` or `(model, parameter)`, and the runs are divided evenly among
    the models, in order. Column 0 is the state, followed by its derivatives by the start and then
    by the parameters. `recorded` masks the `times` that get a row. The result is on the GPU if
    `starts` is, or if it was made there and is not to be fetched; otherwise it is an array.
    `bends` and `corrections` are the Clock's.
    """
    programs = program if isinstance(program, Programs) else stacked([program])
    parameters = parameters[None] if parameters.ndim == 1 else parameters
    size, shapes = starts.shape[1], int((programs.code[..., 0] == kernels.SHAPE).sum(1).max())
    width = {"none": 1, "start": 1 + size, "all": 1 + size + parameters.shape[1]}[derivatives]
    places = np.arange(len(times) + 1) if recorded is None else np.append(0, recorded.cumsum())
    counts = places[spans[:, 0] + spans[:, 1]] - places[spans[:, 0]]
    ends = counts.cumsum()
    models = np.arange(len(starts)) * len(parameters) // len(starts)
    spans = np.column_stack([spans[:, :2], ends - counts, models])
    numbers = int(spans[:, 1].sum()) * (size * width + programs.entries.shape[1])
    device = device_of(starts) or device_for(len(starts) * max(width - 1, 1), numbers)
    # A core shares one Jacobian among a run's columns, whereas a GPU has a thread for each.
    pieces = max(width - 1, 1) if device else 1
    directions, carried = (1, 2) if pieces > 1 else ((size + shapes) * (width > 1), width)
    scratch = scratch_for(programs, size, directions, len(scheme.tableau), carried, bends.shape[1])
    home = device_of(starts) if fetch else device
    out = empty(home, int(ends[-1]), size * width)
    clock = Clock(sent_to(device, times), sent_to(device, inputs), places, bends, corrections)
    limits = Limits(np.atleast_2d(limits.tolerance), np.atleast_2d(limits.radius), limits.budget)
    is_unrolled = device and width == 1 and unrolled.pays(programs, clock, numbers)

    def run(runs: slice) -> None:
        first_row = spans[runs.start, 2]
        own, rows = spans[runs] - [0, 0, first_row, 0], out[first_row : ends[runs][-1]]
        written = rows if device == home else empty(device, *rows.shape)
        problem = parameters, starts[runs], own, clock, scheme, limits
        if is_unrolled:
            unrolled.roll_out(programs, *problem, written)
        else:
            rest = pieces, scratch, written
            launch(kernels.roll_out_jobs, device, len(own) * pieces, 1, programs, *problem, *rest)
        if written is not rows:
            torch.from_numpy(rows).copy_(written)

    if device is None:
        share_among_cores(run, len(starts), numbers)
    else:
        copied = 0 if home else int(counts.max()) * size * width
        for runs in slices(len(starts), fitting(device, len(starts), copied)):
            run(runs)
    return out.reshape(len(out), size, width)


def slices(count: int, length: int) -> list[slice]:
    return [slice(first, first + length) for first in range(0, count, length)]


def evaluate_terms(
    program: Program,
    shapes: np.ndarray,
    states: Array,
    times: Array,
    inputs: Array,
    has_slopes: bool = False,
) -> Array:
    """The program's terms as `(sample, entry)`, where `states` is.

    With slopes, a last axis holds each term and then its derivatives by the state.
    """
    device, directions = device_of(states), states.shape[1] * has_slopes
    scratch, samples = scratch_for(program, states.shape[1], directions), (states, times, inputs)
    out = empty(device, len(states), len(program.entries), 1 + directions)
    launch(kernels.evaluate_terms, device, len(states), 1, program, shapes, *samples, scratch, out)
    return out if has_slopes else out[..., 0]
