"""Compiled free runs of networks. Matrices arrive transposed, so that inner loops vectorise."""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.kernels import kernel
from xai_rebel.core.rollout import WORTH_THREADS, in_threads
from xai_rebel.core.system import System

TANH, RELU, GRU, LSTM = range(4)
# From this many products in one step of a batch, torch's matrix products are the faster way.
WORTH_TORCH = 400_000


def suits_kernel(starts: Tensor, weight_count: int) -> bool:
    return starts.is_cpu and len(starts) * weight_count < WORTH_TORCH


def run_compiled(
    loop: Any,
    weights: tuple[Any, ...],
    scratch_size: int,
    system: System,
    starts: Tensor,
    steps: int,
    inputs: Tensor | None,
) -> Tensor:
    """`System.run` by one of the loops below."""
    out = np.empty((len(starts), steps, starts.shape[1]))
    out[:, 0] = starts.detach().numpy()
    drive = _array(starts.new_empty(len(starts), steps, 0) if inputs is None else inputs)
    arguments = [_array(w) if isinstance(w, Tensor) else w for w in weights]
    radius = _array(system.escape_radius())

    def launch(trials: range) -> None:
        scratch = np.empty((3, scratch_size))
        for trial in trials:
            loop(*arguments, drive[trial], radius, scratch, out[trial])

    threads = torch.get_num_threads() if out.size > WORTH_THREADS else 1
    in_threads(launch, (range(k, len(out), threads) for k in range(min(threads, len(out)))))
    return torch.from_numpy(out)


def _array(values: Tensor) -> np.ndarray:
    return values.detach().double().contiguous().numpy()


@numba.njit(inline="always")
def _assign(target: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(values)):
        target[i] = values[i]


@numba.njit(inline="always")
def _add_product(total: np.ndarray, vector: np.ndarray, matrix: np.ndarray) -> None:
    for i in range(len(vector)):
        value = vector[i]
        if value != 0.0:
            for j in range(matrix.shape[1]):
                total[j] += value * matrix[i, j]


@numba.njit(inline="always")
def _has_escaped(out: np.ndarray, t: int, radius: np.ndarray) -> bool:
    """Also fills the rest of an escaped run with NaN."""
    for i in range(len(radius)):
        if not abs(out[t, i]) < radius[i]:
            out[t:] = math.nan
            return True
    return False


@numba.njit(inline="always")
def _sigmoid(x: float) -> float:
    return 1.0 / (1.0 + math.exp(-x))


@kernel
def piecewise_linear_loop(
    A: np.ndarray,
    W: np.ndarray,
    V: np.ndarray,
    b: np.ndarray,
    h: np.ndarray,
    C: np.ndarray,
    inputs: np.ndarray,
    radius: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    rates = scratch[0, : len(b)]
    for t in range(len(out)):
        if _has_escaped(out, t, radius) or t + 1 == len(out):
            return
        _assign(rates, b)
        _add_product(rates, out[t], V)
        for k in range(len(rates)):
            rates[k] = max(rates[k], 0.0)
        _assign(out[t + 1], h)
        _add_product(out[t + 1], out[t], A)
        _add_product(out[t + 1], rates, W)
        _add_product(out[t + 1], inputs[t], C)


@kernel
def stock_loop(
    cell: int,
    first_input: np.ndarray,
    feedback: np.ndarray,
    later_inputs: np.ndarray,
    recurrent: np.ndarray,
    input_bias: np.ndarray,
    recurrent_bias: np.ndarray,
    projection: np.ndarray,
    inputs: np.ndarray,
    radius: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    layers, width = recurrent.shape[:2]
    block = out.shape[1] // layers
    units = block - width
    driven, own, unprojected = scratch[0], scratch[1], scratch[2, :units]
    for t in range(len(out)):
        if _has_escaped(out, t, radius) or t + 1 == len(out):
            return
        for layer in range(layers):
            at = layer * block
            old, new = out[t, at : at + block], out[t + 1, at : at + block]
            _assign(driven, input_bias[layer])
            if layer == 0:
                _add_product(driven, inputs[t], first_input)
                _add_product(driven, out[t, : len(feedback)], feedback)
            else:
                _add_product(driven, out[t + 1, at - block : at - units], later_inputs[layer - 1])
            _assign(own, recurrent_bias[layer])
            _add_product(own, old[:width], recurrent[layer])
            if cell == LSTM:
                for i in range(units):
                    f, g, o = i + units, i + 2 * units, i + 3 * units
                    kept = _sigmoid(driven[f] + own[f]) * old[width + i]
                    memory = kept + _sigmoid(driven[i] + own[i]) * math.tanh(driven[g] + own[g])
                    new[width + i] = memory
                    unprojected[i] = _sigmoid(driven[o] + own[o]) * math.tanh(memory)
                if projection.size:
                    new[:width] = 0.0
                    _add_product(new, unprojected, projection[layer])
                else:
                    _assign(new, unprojected)
            elif cell == GRU:
                for i in range(width):
                    z, n = i + width, i + 2 * width
                    candidate = math.tanh(driven[n] + _sigmoid(driven[i] + own[i]) * own[n])
                    new[i] = candidate + _sigmoid(driven[z] + own[z]) * (old[i] - candidate)
            else:
                for i in range(width):
                    total = driven[i] + own[i]
                    new[i] = math.tanh(total) if cell == TANH else max(total, 0.0)
