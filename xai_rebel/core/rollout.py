"""Launches the compiled kernels: schemes, scratch space, and threads or a GPU for large batches."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core import kernels
from xai_rebel.core.device import accelerator_for
from xai_rebel.core.kernels import Limits, Program, Scheme, Scratch
from xai_rebel.core.system import Kind

Item = TypeVar("Item")
Result = TypeVar("Result")
Array = TypeVar("Array", np.ndarray, Tensor)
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
    program: Program, size: int, shapes: int, stages: int = 0, width: int = 1
) -> Scratch:
    slots = len(program.code)
    return Scratch(
        np.empty(slots),
        np.empty((slots, size + shapes)),
        np.empty((size, size + shapes)),
        np.empty((stages + 2, size * width)),
    )


def spans_of(
    firsts: np.ndarray, samples: np.ndarray | int, stride: int | None = None
) -> np.ndarray:
    """Jobs that read from rows `firsts`, and write back to back or every `stride` rows."""
    counts = np.broadcast_to(samples, len(firsts))
    rows = np.cumsum(counts) - counts if stride is None else stride * np.arange(len(firsts))
    return np.column_stack([firsts, counts, rows]).astype(np.int64)


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Maps work that releases the GIL over as many threads as torch may use."""
    items = list(items)
    threads = min(torch.get_num_threads(), len(items))
    if threads <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def roll_out(
    program: Program,
    parameters: Array,
    starts: Array,
    spans: np.ndarray,
    times: np.ndarray,
    inputs: Array,
    scheme: Scheme,
    limits: Limits,
    derivatives: Derivatives = "none",
    rows: int | None = None,
) -> Array:
    """Runs one job per start and span, and returns `(row, state, width)`, NaN after divergence.

    `parameters` is `(parameter,)` or `(job, parameter)`. Column 0 is the state, followed by its
    derivatives by the start and then by the parameters. Rows that no job writes are zero. The
    result is an array or a tensor as `starts` is, and on its device.
    """
    parameters = parameters[None] if parameters.ndim == 1 else parameters
    size, shapes = starts.shape[1], parameters.shape[1] - len(program.entries)
    width = {"none": 1, "start": 1 + size, "all": 1 + size + parameters.shape[1]}[derivatives]
    shape = int(rows or spans[-1, 1] + spans[-1, 2]), size * width
    if isinstance(starts, Tensor):
        out, home = starts.new_zeros(shape), starts.device
    else:
        out, home = np.zeros(shape), None
    scratch = partial(scratch_for, program, size, shapes, len(scheme.tableau), width)
    if device := accelerator_for(len(starts), home):
        from xai_rebel.core import cuda  # numba-cuda is an extra

        problem = program, parameters, starts, spans, times, inputs, scheme, limits
        cuda.roll_out_jobs(device, *problem, scratch(), torch.as_tensor(out))
        return out.reshape(len(out), size, width)
    models, firsts, drive, written = map(_on_host, (parameters, starts, inputs, out))

    def launch(jobs: slice) -> None:
        batch = models[jobs] if len(models) > 1 else models, firsts[jobs], spans[jobs]
        kernels.roll_out_jobs(program, *batch, times, drive, scheme, limits, scratch(), written)

    work = written.size + len(written) * len(program.entries)
    chunk = -(-len(starts) // (torch.get_num_threads() if work > WORTH_THREADS else 1))
    in_threads(launch, (slice(k, k + chunk) for k in range(0, len(starts), chunk)))
    return out.reshape(len(out), size, width)


def _on_host(values: np.ndarray | Tensor) -> np.ndarray:
    return np.ascontiguousarray(values.cpu().numpy() if isinstance(values, Tensor) else values)


def evaluate_terms(
    program: Program, shapes: np.ndarray, states: np.ndarray, times: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """The program's terms as `(sample, entry)`."""
    out = np.empty((len(states), len(program.entries)))
    scratch = scratch_for(program, states.shape[1], len(shapes))
    states, times, inputs = (np.ascontiguousarray(a) for a in (states, times, inputs))
    kernels.evaluate_terms(program, shapes, states, times, inputs, scratch, out)
    return out
