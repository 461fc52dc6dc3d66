"""The kernels' own source, compiled for CUDA and launched on torch tensors."""

import math
import warnings
from types import FunctionType
from typing import Any

import numpy as np
import torch
from numba import cuda
from numba.extending import is_jitted
from torch import Tensor

from xai_rebel.core import kernels
from xai_rebel.core.kernels import Limits, Program, Scheme, Scratch

BLOCK = 64
MEMORY_SHARE = 0.5


def _device_functions() -> dict[str, Any]:
    """The kernels again, in a namespace where they call each other's CUDA versions."""
    namespace = dict(vars(kernels))
    for name, function in vars(kernels).items():
        if is_jitted(function):
            source = FunctionType(function.py_func.__code__, namespace, name)
            namespace[name] = cuda.jit(source, device=True)
    return namespace


_roll_out_jobs = _device_functions()["roll_out_jobs"]


@cuda.jit
def one_job_per_thread(  # type: ignore[no-untyped-def]
    code, constants, entries,
    parameters, starts, spans, times, inputs,
    tableau, error, order,
    tolerance, radius, budget,
    values, gradients, jacobian, stages,
    out,
):  # fmt: skip
    job = cuda.grid(1)
    if job < len(starts):
        model = job if len(parameters) > 1 else 0
        _roll_out_jobs(
            Program(code, constants, entries),
            parameters[model : model + 1],
            starts[job : job + 1],
            spans[job : job + 1],
            times,
            inputs,
            Scheme(tableau, error, order),
            Limits(tolerance, radius, budget),
            # With the job as the last axis, neighbouring threads touch neighbouring memory.
            Scratch(values[:, job], gradients[:, :, job], jacobian[:, :, job], stages[:, :, job]),
            out,
        )


def roll_out_jobs(
    device: torch.device,
    program: Program,
    parameters: np.ndarray | Tensor,
    starts: np.ndarray | Tensor,
    spans: np.ndarray,
    times: np.ndarray | Tensor,
    inputs: np.ndarray | Tensor,
    scheme: Scheme,
    limits: Limits,
    scratch: Scratch,
    out: Tensor,
) -> None:
    """As the CPU's kernel, in chunks that fit the device. `scratch` gives one job's shapes.

    Contiguous tensors on the device are used in place, and whatever is on the host is copied.
    """

    def placed(*parts: Any) -> list[Any]:
        return [_on(device, part) for part in parts]

    model, drive, method = placed(*program), placed(times, inputs), placed(*scheme, *limits)
    numbers = sum(part.size for part in scratch) + parameters.shape[1] + starts.shape[1] + 3
    if out.device != device:
        numbers += int(np.diff(spans[:, 2], append=len(out)).max()) * out.shape[1]
    chunk = min(max(int(MEMORY_SHARE * _free_bytes(device)) // (8 * numbers), 1), len(starts))
    spaces = [torch.empty(*x.shape, chunk, dtype=torch.float64, device=device) for x in scratch]
    for first in range(0, len(starts), chunk):
        jobs = slice(first, first + chunk)
        own = spans[jobs] - [0, 0, spans[first, 2]]
        rows = out[spans[first, 2] :][: own[-1, 1] + own[-1, 2]]
        written = rows if rows.device == device else torch.zeros_like(rows, device=device)
        batch = placed(parameters[jobs] if len(parameters) > 1 else parameters, starts[jobs], own)
        _launch(device, len(own), *model, *batch, *drive, *method, *spaces, written)
        if written is not rows:
            rows.copy_(written)
        del written, batch  # before the next chunk's are allocated


def _on(device: torch.device, values: np.ndarray | Tensor | float) -> Tensor | float:
    """One layout and type for each argument, so that the kernel is compiled once."""
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    return values.to(device).contiguous() if isinstance(values, Tensor) else float(values)


def _free_bytes(device: torch.device) -> int:
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def _launch(device: torch.device, jobs: int, *arguments: Tensor | float) -> None:
    """On torch's stream, which orders the kernel with torch's own work and with freed memory."""
    with torch.cuda.device(device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")
        stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
        views = [cuda.as_cuda_array(x, sync=False) if torch.is_tensor(x) else x for x in arguments]
        one_job_per_thread[math.ceil(jobs / BLOCK), BLOCK, stream](*views)
