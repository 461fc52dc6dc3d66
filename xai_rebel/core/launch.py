"""Runs a kernel on the CPU or on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.arrays import sent_to
from xai_rebel.core.device import check_cuda_kernels
from xai_rebel.core.teams import Workspace


def launch(
    kernel: Any, device: torch.device | None, jobs: int, threads: int, *arguments: Any
) -> None:
    """Runs a kernel written with `core.teams`, whose jobs can each keep `threads` busy.

    Arguments are brought to the device, where what the kernel writes must already be, contiguous.
    """
    if device is None:
        kernel(*[_for_the_cpu(value) for value in arguments])
    elif jobs:
        check_cuda_kernels()
        from xai_rebel.core import cuda

        cuda.launch(kernel, device, jobs, threads, arguments)


def mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """Converts a value, or the members of nested tuples."""
    if not isinstance(value, tuple) or isinstance(value, Workspace):
        return convert(value)
    return getattr(value, "_make", tuple)([mapped(convert, member) for member in value])


def _for_the_cpu(value: Any) -> Any:
    """Arrays come first, since a search makes thousands of launches with twenty of them each."""
    if isinstance(value, np.ndarray):
        return value if value.flags.c_contiguous else value.copy()
    if isinstance(value, Workspace):
        return np.empty((1, *value.shape))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([_for_the_cpu(member) for member in value])
    return sent_to(None, value) if isinstance(value, Tensor) else value
