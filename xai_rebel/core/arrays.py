"""Lets one piece of algebra run on NumPy arrays on the host, or on tensors on a GPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # a NumPy array, or a tensor on a GPU


def namespace(values: Array) -> Any:
    return torch if isinstance(values, Tensor) else np


def device_of(values: Array) -> torch.device | None:
    """The GPU that holds the values, or None for the host."""
    return values.device if isinstance(values, Tensor) and not values.is_cpu else None


def on_host(values: Array) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else values


def sent_to(device: torch.device | None, values: Array) -> Array:
    """Contiguous on the GPU or, for None, as an array. What is already so is not copied."""
    if device is None:
        return np.ascontiguousarray(on_host(values))
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    return values.detach().to(device).contiguous()


def zeros(device: torch.device | None, *shape: int) -> Array:
    if device is None:
        return np.zeros(shape)
    return torch.zeros(shape, dtype=torch.float64, device=device)


def empty(device: torch.device | None, *shape: int) -> Array:
    if device is None:
        return np.empty(shape)
    return torch.empty(shape, dtype=torch.float64, device=device)


def reuse_freed_memory() -> None:
    """Keeps glibc from returning each large temporary to the system, to be faulted in again.

    Having freed a block of up to 32 MiB, it holds on to blocks of that size (see the dynamic
    threshold in mallopt(3)). The block is never touched, so this costs nothing anywhere.
    """
    np.empty(2**25 - 2**16, np.uint8)


def triangle_of(matrix: Array) -> np.ndarray:
    """R of the QR factorisation, on the host: few rows with the same inner products of columns."""
    if isinstance(matrix, Tensor):
        return on_host(torch.linalg.qr(matrix, mode="r").R)
    return np.asarray(np.linalg.qr(matrix, mode="r"))
