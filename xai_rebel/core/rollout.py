"""Launches the compiled kernels: schemes, scratch space, and threads or a GPU for large batches."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeVar

import numpy as np
import torch

from xai_rebel.core import kernels
from xai_rebel.core.arrays import Array, device_of, empty, sent_to
from xai_rebel.core.device import device_for, fitting
from xai_rebel.core.kernels import Limits, Program, Scheme, Scratch
from xai_rebel.core.launch import launch
from xai_rebel.core.system import Kind
from xai_rebel.core.teams import Workspace

Item = TypeVar("Item")
Result = TypeVar("Result")
Derivatives = Literal["none", "start", "all"]
# Starting threads costs about as much as writing this many numbers of output.
WORTH_THREADS = 200_000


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
    return BOGACKI_SHAMPINE if relative_tolerance >= 1e-4 else DORMAND_PRINCE


def scratch_for(
    program: Program, size: int, directions: int, stages: int = 0, width: int = 1
) -> Scratch:
    slots = len(program.code)
    shapes = (slots,), (slots, directions), (size, directions), (stages + 2, size * width)
    return Scratch(*map(Workspace, shapes))


def spans_of(firsts: np.ndarray, samples: np.ndarray | int) -> np.ndarray:
    """Runs that read from rows `firsts`, and write back to back."""
    spans = np.empty((len(firsts), 3), np.int64)
    spans[:, 0], spans[:, 1] = firsts, samples
    spans[:, 2] = spans[:, 1].cumsum() - spans[:, 1]
    return spans


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Maps work that releases the GIL over as many threads as torch may use."""
    items = list(items)
    threads = min(torch.get_num_threads(), len(items))
    if threads <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def share_among_cores(work: Callable[[slice], None], count: int, numbers: int) -> None:
    """Gives each thread a slice of `count` things, if their `numbers` are worth the threads."""
    threads = torch.get_num_threads() if numbers > WORTH_THREADS else 1
    in_threads(work, slices(count, max(-(-count // threads), 1)))


def roll_out(
    program: Program,
    parameters: Array,
    starts: Array,
    spans: np.ndarray,
    times: Array,
    inputs: Array,
    scheme: Scheme,
    limits: Limits,
    derivatives: Derivatives = "none",
    fetch: bool = True,
) -> Array:
    """Runs each start over its span, and returns `(row, state, width)`, NaN after divergence.

    `parameters` is `(parameter,)` or `(run, parameter)`. Column 0 is the state, followed by its
    derivatives by the start and then by the parameters. The result is on the GPU if `starts` is,
    or if it was made there and is not to be fetched; otherwise it is an array.
    """
    parameters = parameters[None] if parameters.ndim == 1 else parameters
    size, shapes = starts.shape[1], parameters.shape[1] - len(program.entries)
    width = {"none": 1, "start": 1 + size, "all": 1 + size + parameters.shape[1]}[derivatives]
    length = int(spans[-1, 1] + spans[-1, 2])
    numbers = length * (size * width + len(program.entries))
    device = device_of(starts) or device_for(len(starts) * max(width - 1, 1), numbers)
    # A core shares one Jacobian among a run's columns, whereas a GPU has a thread for each.
    pieces = max(width - 1, 1) if device else 1
    directions, carried = (1, 2) if pieces > 1 else ((size + shapes) * (width > 1), width)
    scratch = scratch_for(program, size, directions, len(scheme.tableau), carried)
    home = device_of(starts) if fetch else device
    out = empty(home, length, size * width)
    times, inputs = sent_to(device, times), sent_to(device, inputs)

    def run(runs: slice) -> None:
        own = spans[runs] - [0, 0, spans[runs.start, 2]]
        rows = out[spans[runs.start, 2] :][: own[-1, 1] + own[-1, 2]]
        written = rows if device == home else empty(device, *rows.shape)
        batch = parameters[runs] if len(parameters) > 1 else parameters, starts[runs], own
        problem = program, *batch, times, inputs, scheme, limits
        launch(
            kernels.roll_out_jobs, device, len(own) * pieces, 1, *problem, pieces, scratch, written
        )
        if written is not rows:
            torch.from_numpy(rows).copy_(written)

    if device is None:
        share_among_cores(run, len(starts), numbers)
    else:
        copied = 0 if home else int(spans[:, 1].max()) * size * width
        for runs in slices(len(starts), fitting(device, len(starts), copied)):
            run(runs)
    return out.reshape(len(out), size, width)


def slices(count: int, length: int) -> list[slice]:
    return [slice(first, first + length) for first in range(0, count, length)]


def evaluate_terms(
    program: Program, shapes: np.ndarray, states: Array, times: Array, inputs: Array
) -> Array:
    """The program's terms as `(sample, entry)`, where `states` is."""
    device, scratch = device_of(states), scratch_for(program, states.shape[1], 0)
    out, samples = empty(device, len(states), len(program.entries)), (states, times, inputs)
    launch(kernels.evaluate_terms, device, len(states), 1, program, shapes, *samples, scratch, out)
    return out
