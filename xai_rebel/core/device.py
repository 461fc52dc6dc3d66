"""Which device the engine's large launches go to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec

import torch

from xai_rebel.core.errors import InputError

# A job is one thread, and one GPU thread is far slower than a core. This is an estimate:
# benchmarks/gpu.py shows where the two break even.
WORTH_CUDA = 2048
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
    if find_spec("numba_cuda") is None:
        raise InputError('The CUDA kernels need numba-cuda: run pip install ".[cuda]".')
    return torch.device("cuda", number)


@contextmanager
def use_device(device: str | torch.device) -> Iterator[None]:
    """Inside the block, rollouts of many jobs run on the device, wherever their data is."""
    checked = check_device(device)
    token = _chosen.set(None if checked.type == "cpu" else checked)
    try:
        yield
    finally:
        _chosen.reset(token)


def accelerator_for(jobs: int, home: torch.device | None) -> torch.device | None:
    """The GPU for a launch whose data is at `home`, or None for the CPU."""
    if home is not None and home.type != "cpu":
        return check_device(home)
    return _chosen.get() if jobs >= WORTH_CUDA else None
