"""Whether a run has come to rest, or provably will."""

from typing import NamedTuple

import numpy as np

from xai_rebel.analysis.dynamics import NEUTRAL, Dynamics, length, thinned
from xai_rebel.analysis.newton import descend

NEWTON_STEPS = 8


class Rest(NamedTuple):
    point: np.ndarray
    rate: float  # of its slowest mode, per step
    is_reached: bool


def is_at_rest(dynamics: Dynamics, states: np.ndarray) -> bool:
    """Whether the states stand still, and not just because each sample is a whole period on."""
    motion = dynamics.precision.rest * (1 + length(states[-1]))
    if not (abs(states[0] - states[-1]).max() <= motion and np.ptp(states, axis=0).max() <= motion):
        return False
    return not dynamics.is_flow or bool(length(dynamics.field(states[-1:])[0]) <= 1e4 * motion)


def resting_point(dynamics: Dynamics, late: np.ndarray) -> Rest | None:
    """The fixed point that the run has reached or must reach."""
    recent = late[-len(late) // 5 :]
    if is_at_rest(dynamics, recent):
        points, speeds = recent[-1:], length(dynamics.field(recent[-1:]))
        if not dynamics.is_still(points, 100 * speeds)[0]:
            points, speeds = descend(dynamics, points)
        is_near = length(points[0] - recent[-1]) < 1e-2 * (1 + length(points[0]))
        if is_near and dynamics.is_still(points, speeds)[0]:
            return Rest(points[0], float(dynamics.modes(points)[0, 0].real), True)
    if (point := _nearby_zero(dynamics, recent.mean(0, keepdims=True))) is None:
        return None
    earlier, later = (length(part - point).max() for part in (late[: -len(recent)], recent))
    if later > 1.001 * earlier + 100 * dynamics.precision.rest * (1 + length(point)):
        return None
    rate = float(dynamics.modes(point[None])[0, 0].real)
    is_captured = must_decay(dynamics, point, rate, thinned(recent, 128)[None])[0]
    return Rest(point, rate, False) if is_captured else None


def must_decay(dynamics: Dynamics, point: np.ndarray, rate: float, runs: np.ndarray) -> np.ndarray:
    """For `(run, sample, state)`: whether the nonlinear terms are too weak to undo the decay."""
    if not rate < -NEUTRAL:
        return np.zeros(len(runs), bool)
    offsets, fields = runs - point, dynamics.field(runs.reshape(-1, dynamics.size))
    linear = offsets @ dynamics.field_jacobian(point[None])[0].T
    nonlinear = length(fields.reshape(runs.shape) - linear).max(1)
    return nonlinear < 0.05 * min(-rate, 1.0) * length(offsets).max(1)


def _nearby_zero(dynamics: Dynamics, points: np.ndarray) -> np.ndarray | None:
    """Newton's method without damping, which would hide a slow mode beside a fast one.

    It only has to succeed where the field is nearly linear, so it gives up once it slows down.
    """
    fields = dynamics.field(points)
    for _ in range(NEWTON_STEPS):
        try:
            move = np.linalg.solve(dynamics.field_jacobian(points)[0], fields[0])
        except np.linalg.LinAlgError:
            return None
        speeds, points = length(fields), points - move
        fields = dynamics.field(points)
        if dynamics.is_still(points, length(fields))[0]:
            return points[0]
        if not length(fields)[0] < 0.5 * speeds[0]:
            return None
    return None
