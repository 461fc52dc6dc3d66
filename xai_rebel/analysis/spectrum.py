"""The Lyapunov spectrum, by carrying a frame of directions along a run."""

import math

import numpy as np

from xai_rebel.analysis.dynamics import LARGE, Dynamics, length
from xai_rebel.analysis.lyapunov import BLOCKS, mean_and_error
from xai_rebel.core.arrays import Array, namespace, on_host, sent_to, zeros
from xai_rebel.core.compiling import kernel


def spectrum(
    dynamics: Dynamics, states: np.ndarray, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest exponents per step along a run and their standard errors, by repeated QR.

    A large system's directions are carried by finite differences in place of Jacobians.
    """
    count = min(count, dynamics.size)
    frame = np.linalg.qr(rng.normal(size=(dynamics.size, count)))[0].T.copy()
    blocks, spare = np.array_split(states, BLOCKS + 1), rng.normal(size=frame.shape)
    if dynamics.size <= LARGE:
        growth = _by_jacobians(dynamics, blocks, frame, spare)
    else:
        growth = _by_differences(dynamics, blocks, frame)
    rates = on_host(growth) / [[len(block) * dynamics.every] for block in blocks]
    exponents, errors = mean_and_error(rates[1:])
    order = np.argsort(-exponents)
    return exponents[order], errors[order]


def _by_jacobians(
    dynamics: Dynamics, blocks: list[np.ndarray], frame: np.ndarray, spare: np.ndarray
) -> np.ndarray:
    """`(block, direction)`: the logarithm of the stretch of each of the frame's rows.

    The frame is too small to keep a GPU busy, so only the Jacobians are made there.
    """
    growth = np.zeros((len(blocks), len(frame)))
    for block, sums in zip(blocks, growth, strict=True):
        for states in dynamics.steps_along(block):
            jacobians = np.ascontiguousarray(dynamics.step_jacobian(states))
            _carry(jacobians, frame, np.empty(dynamics.size), spare, sums)
    return growth


def _by_differences(dynamics: Dynamics, blocks: list[np.ndarray], frame: Array) -> Array:
    device, step = dynamics.stepper(len(frame) + 1)
    frame, growth = sent_to(device, frame), zeros(device, len(blocks), len(frame))
    xp = namespace(frame)
    for block, sums in zip(blocks, growth, strict=True):
        gaps = (dynamics.precision.gap * (1 + length(block))).tolist()
        for state, gap in zip(sent_to(device, block), gaps, strict=True):
            ends = step(xp.vstack([state, state + gap * frame]))
            directions, stretches = xp.linalg.qr((ends[1:] - ends[0]).T / gap)
            frame = directions.T
            sums += xp.log(abs(stretches.diagonal()).clip(1e-16))
    return growth


@kernel
def _carry(
    jacobians: np.ndarray, frame: np.ndarray, image: np.ndarray, spare: np.ndarray, sums: np.ndarray
) -> None:
    for jacobian in jacobians:
        for row in frame:
            for i in range(len(row)):
                total = 0.0
                for j in range(len(row)):
                    total += jacobian[i, j] * row[j]
                image[i] = total
            for i in range(len(row)):
                row[i] = image[i]
        _orthonormalise(frame, spare, sums)


@kernel
def _orthonormalise(frame: np.ndarray, spare: np.ndarray, sums: np.ndarray) -> None:
    """Gram-Schmidt on the rows, adding the logarithm of each one's stretch to `sums`."""
    for k in range(len(frame)):
        row = frame[k]
        for attempt in range(4):
            removed, kept = 0.0, 0.0
            for earlier in range(k):
                overlap = 0.0
                for i in range(len(row)):
                    overlap += frame[earlier, i] * row[i]
                for i in range(len(row)):
                    row[i] -= overlap * frame[earlier, i]
                removed += overlap * overlap
            for i in range(len(row)):
                kept += row[i] * row[i]
            if attempt == 0:
                sums[k] += 0.5 * math.log(max(kept, 1e-32))
            # A singular Jacobian can annihilate a direction, which then has to be replaced.
            factor = 1 / math.sqrt(kept) if kept > 0.0 else 0.0
            for i in range(len(row)):
                row[i] = row[i] * factor if kept > 0.0 else spare[k, i]
            if kept > 1e-8 * removed:
                break
