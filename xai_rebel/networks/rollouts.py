"""Compiled free runs of networks. Matrices arrive transposed, so that inner loops vectorise."""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.arrays import device_of, sent_to, zeros
from xai_rebel.core.compiling import kernel
from xai_rebel.core.device import has_cuda_kernels
from xai_rebel.core.launch import launch, mapped
from xai_rebel.core.rollout import share_among_cores
from xai_rebel.core.system import System
from xai_rebel.core.teams import Workspace, meet, own_jobs, own_share, team

TANH, RELU, GRU, LSTM = range(4)
# From this many products in one step of a batch, torch's matrix products are the faster way.
WORTH_TORCH = 400_000
TRIALS_AT_ONCE_ON_A_GPU = 128


def suits_kernel(starts: Tensor, weight_count: int) -> bool:
    turns = len(starts) if starts.is_cpu else math.ceil(len(starts) / TRIALS_AT_ONCE_ON_A_GPU)
    return turns * weight_count < WORTH_TORCH and (starts.is_cpu or has_cuda_kernels())


def run_compiled(
    loop: Any,
    weights: tuple[Any, ...],
    scratch_size: int,
    system: System,
    starts: Tensor,
    steps: int,
    inputs: Tensor | None,
) -> Tensor:
    """`System.run` by one of the loops below, each trial a job."""
    device, (count, size) = device_of(starts), starts.shape
    out = zeros(device, count, steps, size)
    out[:, 0] = sent_to(device, starts)
    drive = starts.new_empty(count, steps, 0) if inputs is None else inputs
    *arguments, drive, radius = mapped(
        lambda x: sent_to(device, x.double()) if isinstance(x, Tensor) else x,
        (*weights, drive, system.escape_radius()),
    )

    def run(trials: slice) -> None:
        own = drive[trials], radius, Workspace((3, scratch_size)), out[trials]
        launch(loop, device, count, max(size, scratch_size), *arguments, *own)

    if device is None:
        share_among_cores(run, count, out.size)
    else:
        run(slice(count))
    return torch.as_tensor(out)


@numba.njit(inline="always")
def _assign(target: np.ndarray, values: np.ndarray) -> None:
    for i in own_share(len(values)):
        target[i] = values[i]


@numba.njit(inline="always")
def _add_product(total: np.ndarray, vector: np.ndarray, matrix: np.ndarray) -> None:
    for i in range(len(vector)):
        value = vector[i]
        if value != 0.0:
            for j in own_share(matrix.shape[1]):
                total[j] += value * matrix[i, j]


@numba.njit(inline="always")
def _has_escaped(out: np.ndarray, t: int, radius: np.ndarray) -> bool:
    """Waits until the state at `t` is whole. Also fills the rest of an escaped run with NaN."""
    meet()
    for i in range(len(radius)):
        if not abs(out[t, i]) < radius[i]:
            for later in range(t, len(out)):
                for j in own_share(len(radius)):
                    out[later, j] = math.nan
            return True
    return False


@numba.njit(inline="always")
def _relu(x: float) -> float:
    return 0.0 if x < 0.0 else x  # CUDA's max would swallow a NaN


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
    limit: float,
    drives: np.ndarray,
    radius: np.ndarray,
    scratch: np.ndarray,
    runs: np.ndarray,
) -> None:
    rates = scratch[team(), 0]
    for trial in own_jobs(len(runs)):
        inputs, out = drives[trial], runs[trial]
        for t in range(len(out)):
            if _has_escaped(out, t, radius) or t + 1 == len(out):
                break
            _assign(rates, b)
            _add_product(rates, out[t], V)
            for k in own_share(len(rates)):
                rates[k] = _relu(rates[k])
            meet()
            _assign(out[t + 1], h)
            _add_product(out[t + 1], out[t], A)
            _add_product(out[t + 1], rates, W)
            _add_product(out[t + 1], inputs[t], C)
            for i in own_share(len(h)):
                if abs(out[t + 1, i]) > limit:
                    out[t + 1, i] = math.copysign(limit, out[t + 1, i])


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
    drives: np.ndarray,
    radius: np.ndarray,
    scratch: np.ndarray,
    runs: np.ndarray,
) -> None:
    layers, width = recurrent.shape[:2]
    block = runs.shape[2] // layers
    units = block - width
    driven, own, unprojected = scratch[team(), 0], scratch[team(), 1], scratch[team(), 2, :units]
    for trial in own_jobs(len(runs)):
        inputs, out = drives[trial], runs[trial]
        for t in range(len(out)):
            if _has_escaped(out, t, radius) or t + 1 == len(out):
                break
            for layer in range(layers):
                at = layer * block
                old, new = out[t, at : at + block], out[t + 1, at : at + block]
                _assign(driven, input_bias[layer])
                if layer == 0:
                    _add_product(driven, inputs[t], first_input)
                    _add_product(driven, out[t, : len(feedback)], feedback)
                else:
                    below = out[t + 1, at - block : at - units]
                    _add_product(driven, below, later_inputs[layer - 1])
                _assign(own, recurrent_bias[layer])
                _add_product(own, old[:width], recurrent[layer])
                meet()
                if cell == LSTM:
                    _lstm_gates(driven, own, old[width:], new[width:], unprojected)
                    if projection.size:
                        meet()
                        _add_product(new, unprojected, projection[layer])  # onto zeros
                    else:
                        _assign(new, unprojected)
                elif cell == GRU:
                    _gru_gates(driven, own, old, new)
                else:
                    for i in own_share(width):
                        total = driven[i] + own[i]
                        new[i] = math.tanh(total) if cell == TANH else _relu(total)
                meet()


@numba.njit(inline="always")
def _lstm_gates(
    driven: np.ndarray, own: np.ndarray, old: np.ndarray, memory: np.ndarray, shown: np.ndarray
) -> None:
    units = len(memory)
    for i in own_share(units):
        f, g, o = i + units, i + 2 * units, i + 3 * units
        kept = _sigmoid(driven[f] + own[f]) * old[i]
        memory[i] = kept + _sigmoid(driven[i] + own[i]) * math.tanh(driven[g] + own[g])
        shown[i] = _sigmoid(driven[o] + own[o]) * math.tanh(memory[i])


@numba.njit(inline="always")
def _gru_gates(driven: np.ndarray, own: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    for i in own_share(len(new)):
        z, n = i + len(new), i + 2 * len(new)
        candidate = math.tanh(driven[n] + _sigmoid(driven[i] + own[i]) * own[n])
        new[i] = candidate + _sigmoid(driven[z] + own[z]) * (old[i] - candidate)
