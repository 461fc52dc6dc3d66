"""The Lyapunov spectrum, by carrying a frame of directions along a run."""

import math

import numba
import numpy as np

from xai_rebel.analysis.dynamics import LARGE, Dynamics, length
from xai_rebel.analysis.lyapunov import BLOCKS, GAP, mean_and_error
from xai_rebel.core.arrays import Array, namespace, on_host, sent_to, zeros
from xai_rebel.core.device import device_for
from xai_rebel.core.kernels import kernel
from xai_rebel.core.launch import launch
from xai_rebel.core.teams import Workspace, meet, own_jobs, own_share, team


def spectrum(
    dynamics: Dynamics, states: np.ndarray, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest exponents along a run and their standard errors, by repeated QR.

    A large system's directions are carried by finite differences in place of Jacobians.
    """
    count = min(count, dynamics.size)
    frame = np.linalg.qr(rng.normal(size=(dynamics.size, count)))[0].T.copy()
    blocks, spare = np.array_split(states, BLOCKS + 1), rng.normal(size=frame.shape)
    if dynamics.size <= LARGE:
        growth = _by_jacobians(dynamics, blocks, frame, spare)
    else:
        growth = _by_differences(dynamics, blocks, frame)
    rates = on_host(growth) / [[len(block)] for block in blocks]
    exponents, errors = mean_and_error(rates[1:])
    order = np.argsort(-exponents)
    return exponents[order], errors[order]


def _by_jacobians(
    dynamics: Dynamics, blocks: list[np.ndarray], frame: Array, spare: np.ndarray
) -> Array:
    """`(block, direction)`: the logarithm of the stretch of each of the frame's rows."""
    device = device_for(frame.size)
    frame, growth = sent_to(device, frame), zeros(device, len(blocks), len(frame))
    spaces = Workspace(spare.shape), Workspace((len(frame),))
    for block, sums in zip(blocks, growth, strict=True):
        launch(
            _carry,
            device,
            1,
            len(frame),
            dynamics.step_jacobian(block),
            spare,
            *spaces,
            frame,
            sums,
        )
    return growth


def _by_differences(dynamics: Dynamics, blocks: list[np.ndarray], frame: Array) -> Array:
    device, step = dynamics.stepper(len(frame) + 1)
    frame, growth = sent_to(device, frame), zeros(device, len(blocks), len(frame))
    xp = namespace(frame)
    for block, sums in zip(blocks, growth, strict=True):
        for state, gap in zip(
            sent_to(device, block), (GAP * (1 + length(block))).tolist(), strict=True
        ):
            ends = step(xp.vstack([state, state + gap * frame]))
            directions, stretches = xp.linalg.qr((ends[1:] - ends[0]).T / gap)
            frame = directions.T
            sums += xp.log(abs(stretches.diagonal()).clip(1e-16))
    return growth


@kernel
def _carry(
    jacobians: np.ndarray,
    spare: np.ndarray,
    images: np.ndarray,
    removals: np.ndarray,
    frame: np.ndarray,
    sums: np.ndarray,
) -> None:
    """One job, with a thread for each row of the frame."""
    count, size = frame.shape
    for _ in own_jobs(1):
        image, removed = images[team()], removals[team()]
        for t in range(len(jacobians)):
            for k in own_share(count):
                for i in range(size):
                    image[k, i] = _dot(jacobians[t, i], frame[k])
                for i in range(size):
                    frame[k, i] = image[k, i]
                removed[k] = 0.0
            # Gram-Schmidt: each row, once finished, is taken out of all later ones at once.
            for k in range(count):
                for own in own_share(count):
                    if own == k:
                        sums[k] += _normalise(frame, k, removed[k], spare[k])
                meet()
                for own in own_share(count):
                    if own > k:
                        removed[own] += _take_out(frame[k], frame[own])


@numba.njit(inline="always")
def _normalise(frame: np.ndarray, k: int, removed: float, spare: np.ndarray) -> float:
    """Returns the logarithm of the row's length. What cancellation left is made orthogonal anew."""
    row, stretch = frame[k], 0.0
    for attempt in range(4):
        for earlier in range(k if attempt else 0):
            removed += _take_out(frame[earlier], row)
        kept = _dot(row, row)
        if attempt == 0:
            stretch = 0.5 * math.log(max(kept, 1e-32))
        # A singular Jacobian can annihilate a direction, which then has to be replaced.
        factor = 1 / math.sqrt(kept) if kept > 0.0 else 0.0
        for i in range(len(row)):
            row[i] = row[i] * factor if kept > 0.0 else spare[i]
        if kept > 1e-8 * removed:
            break
        removed = 0.0
    return stretch


@numba.njit(inline="always")
def _take_out(unit: np.ndarray, row: np.ndarray) -> float:
    """Returns the squared length that the row loses."""
    overlap = _dot(unit, row)
    for i in range(len(row)):
        row[i] -= overlap * unit[i]
    return overlap * overlap


@numba.njit(inline="always")
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
