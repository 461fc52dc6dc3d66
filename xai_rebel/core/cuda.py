"""The kernels' own source, compiled for CUDA and launched on torch tensors."""

import math
import warnings
from functools import cache
from importlib import import_module
from types import FunctionType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numba.extending import is_jitted
from torch import Tensor

from xai_rebel.core import teams
from xai_rebel.core.arrays import empty, sent_to
from xai_rebel.core.device import fitting
from xai_rebel.core.launch import mapped
from xai_rebel.core.teams import Workspace

cuda: Any = import_module("numba.cuda")  # its type hints do not describe device code
# numba-cuda 0.30 cannot compile without this alias, which NumPy 2.5 has dropped (its issue 907).
with patch.object(np, "row_stack", np.vstack, create=True):
    import_module("numba.cuda.np.arrayobj")
# A block is one team, or a warp of teams of one. The largest leaves each thread all its registers.
WARP, LARGEST_TEAM = 32, 256
# More threads than a card holds at once would only take more workspace.
MOST_THREADS = 2**18
warnings.filterwarnings("ignore", message=r".*Grid size \d+ will likely result")


@cuda.jit(device=True)
def team() -> int:
    return cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y


@cuda.jit(device=True)
def own_jobs(count: int) -> range:
    return range(team(), count, cuda.gridDim.x * cuda.blockDim.y)


@cuda.jit(device=True)
def own_share(count: int) -> range:
    return range(cuda.threadIdx.x, count, cuda.blockDim.x)


@cuda.jit(device=True)
def meet() -> None:
    if cuda.blockDim.x > 1:
        cuda.syncthreads()


@cache
def for_cuda(function: Any, is_entry: bool = True) -> Any:
    """The function again, in a namespace where it calls the CUDA versions of its helpers."""
    source = function.py_func
    if source.__module__ == teams.__name__:
        return globals()[source.__name__]
    names, known = source.__code__.co_names, source.__globals__
    helpers = {name: for_cuda(known[name], False) for name in names if is_jitted(known.get(name))}
    twin = FunctionType(source.__code__, known | helpers)
    twin.__qualname__ += "_on_cuda"  # for a cache file apart from the CPU's
    return cuda.jit(twin, cache=True) if is_entry else cuda.jit(twin, device=True)


def launch(kernel: Any, device: torch.device, jobs: int, threads: int, arguments: tuple) -> None:
    """With as many teams as have work and fit the memory; each takes job after job."""
    size = 1 if threads <= 1 else min(WARP * math.ceil(threads / WARP), LARGEST_TEAM)
    per_block = WARP if size == 1 else 1
    wanted = math.ceil(min(jobs, MOST_THREADS // size) / per_block)
    blocks = fitting(device, wanted, per_block * _workspace_in(arguments))

    def placed(value: Any) -> Any:
        if not isinstance(value, Workspace):
            return sent_to(device, value) if isinstance(value, np.ndarray | Tensor) else value
        if size > 1:
            return empty(device, blocks, *value.shape)
        # With the team as the last axis in memory, neighbouring threads touch neighbouring numbers.
        return empty(device, *value.shape, blocks * per_block).movedim(-1, 0)

    _start(kernel, device, blocks, (size, per_block), mapped(placed, arguments))


def _workspace_in(value: Any) -> int:
    if isinstance(value, Workspace):
        return math.prod(value.shape)
    return sum(map(_workspace_in, value)) if isinstance(value, tuple) else 0


def _start(
    kernel: Any, device: torch.device, blocks: int, block: tuple[int, int], arguments: tuple
) -> None:
    """On torch's stream, which orders the kernel with torch's own work and with freed memory."""

    def view(value: Any) -> Any:
        return cuda.as_cuda_array(value, sync=False) if isinstance(value, Tensor) else value

    with torch.cuda.device(device):
        stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
        for_cuda(kernel)[blocks, block, stream](*mapped(view, arguments))
