"""Which device the work goes to, and how much of it fits there."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from math import inf

import torch

from xai_rebel.core.errors import InputError

# Work goes to a card only if that should beat 16 cores. A core is as fast as several hundred GPU
# threads, and works out a million numbers in the millisecond that Numba takes to prepare a launch.
# These are estimates: benchmarks/gpu.py shows where the two break even.
FEWEST_THREADS, FEWEST_NUMBERS = 8192, 20_000_000
# A core does this many multiplications of a matrix product in the time of one such number.
PRODUCTS_PER_NUMBER = 16
# Results, temporaries and other users of the card need the rest.
MEMORY_SHARE = 0.25
# Asking the driver for its free memory takes longer than work on this many numbers.
SURELY_FITS = 2**21
_chosen: ContextVar[torch.device | None] = ContextVar("device", default=None)


def check_device(device: str | torch.device) -> torch.device:
    """The device, if this machine can run the kernels on it."""
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise InputError(f"The device is '{device}': choose 'cpu', 'cuda' or one like 'cuda:1'.")
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "finds no CUDA device" if torch.version.cuda else "is built without CUDA"
        raise InputError(
            f"This torch {cause}: choose the device 'cpu', or use an NVIDIA GPU with its driver "
            "and a CUDA build of torch."
        )
    number, count = int(index or torch.cuda.current_device()), torch.cuda.device_count()
    if number >= count:
        raise InputError(f"There is no device {device}: choose cuda:0 to cuda:{count - 1}.")
    check_cuda_kernels()
    return torch.device("cuda", number)


def has_cuda_kernels() -> bool:
    return find_spec("numba_cuda") is not None


def check_cuda_kernels() -> None:
    if not has_cuda_kernels():
        raise InputError('The CUDA kernels need numba-cuda: run pip install ".[cuda]".')


@contextmanager
def use_device(device: str | torch.device | None) -> Iterator[None]:
    """Inside the block, large work goes to the device. None keeps the choice already made."""
    checked = _chosen.get() if device is None else check_device(device)
    token = _chosen.set(checked if checked and checked.type != "cpu" else None)
    try:
        yield
    finally:
        _chosen.reset(token)


def device_for(threads: float = inf, numbers: float = inf) -> torch.device | None:
    """The chosen GPU if the work can keep enough threads busy on enough numbers, or else None."""
    return _chosen.get() if threads >= FEWEST_THREADS and numbers >= FEWEST_NUMBERS else None


def fitting(device: torch.device, count: int, numbers_each: int) -> int:
    """How many of `count` things to hold on the device at once: at least one."""
    if count * numbers_each <= SURELY_FITS:
        return max(count, 1)
    return max(min(int(MEMORY_SHARE * _free_bytes(device)) // (8 * numbers_each), count), 1)


def _free_bytes(device: torch.device) -> int:
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
