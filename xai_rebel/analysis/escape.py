"""Whether a run that grows will go on growing for ever.

Growth alone shows nothing: a slow leak and logistic growth both look divergent for a long time.
So the run is tried again from farther and farther out.
"""

from typing import Literal

import numpy as np

from xai_rebel.analysis.dynamics import Dynamics, length, smooth_window
from xai_rebel.analysis.motion import UNABATED

# Each leap goes this many times as far out as the last, up to this multiple of the given scale.
LEAP, LEAPS_AT_ONCE, FARTHEST = 4.0, 5, 1e18
# A mode has shown what it does once the run has lasted so many of its time constants.
TIME_CONSTANTS = 10
ROUNDING = 1e-13
# A gain may fall to this share of an earlier one, since chaos can make a steady drift uneven.
SLOWING = 0.5


def course_of(dynamics: Dynamics, states: np.ndarray) -> Literal["stays", "drifts", "escapes"]:
    """A run escapes if some variables recede steadily, and as fast however far out they are.

    It drifts if they recede unabated, but that could not be shown.
    """
    early, late = np.array_split(states, 2)
    centre = early.mean(0)
    distances = np.array([_distances(part, centre) for part in np.array_split(late, 8)])
    gains = np.diff(distances, axis=0)
    least = UNABATED * distances[0] + dynamics.precision.rest * (1 + abs(centre))
    receding = (gains > 0).all(0) & (gains[-1] > SLOWING * gains[0]) & (gains.sum(0) > least)
    if not receding.any():
        return "stays"
    is_pending = _has_pending_mode(dynamics, late[-1], len(states) * dynamics.every)
    samples = max(len(states) // 16, 64)
    if not is_pending and _recedes_farther_out(dynamics, late[-1], centre, receding, samples):
        return "escapes"
    is_unabated = (gains[-1] > 0.95 * gains[0]) & (distances[-1] > 1.1 * distances[0])
    return "drifts" if (receding & is_unabated).any() else "stays"


def departure(states: np.ndarray) -> int:
    """The sample at which a run left its early range far behind, or else its last."""
    limit = max(100 * length(states[:360].std(0)), 10 * (1 + length(states[0])))
    outside = length(states - states[0]) > limit
    return int(outside.argmax()) if outside.any() else len(states) - 1


def _has_pending_mode(dynamics: Dynamics, state: np.ndarray, steps: int) -> bool:
    """Whether a decay or a rotation is too slow to have acted yet. It may turn the run round."""
    rates = np.linalg.eigvals(np.nan_to_num(dynamics.field_jacobian(state[None])[0]))
    turns_round = (rates.real < -ROUNDING) | (abs(rates.imag) > ROUNDING)
    return bool((turns_round & (abs(rates) * steps < TIME_CONSTANTS)).any())


def _recedes_farther_out(
    dynamics: Dynamics, state: np.ndarray, centre: np.ndarray, receding: np.ndarray, samples: int
) -> bool:
    """Magnifies the `receding` variables' distance from the centre, and runs on from there.

    Growth that is at most exponential gains as much from each leap as from the last, or up to
    `LEAP` times as much. Anything faster needs no help: it overflows in the run itself.
    """
    offset, gains = np.where(receding, state - centre, 0.0), np.empty(0)
    leaps = LEAP ** np.arange(LEAPS_AT_ONCE)[:, None]
    base = state - offset
    while (abs(offset) * dynamics.scale / dynamics.given_scale).max() < FARTHEST:
        widening = np.maximum(abs(offset), 1.0)
        wider = dynamics.in_units(scale=dynamics.scale * widening)
        paths = wider.run((base + leaps * offset) / widening, samples) * widening
        before, after = (
            length(_distances(part[..., receding], centre[receding]))
            for part in np.array_split(paths[:, samples // 3 :], 2, axis=1)
        )
        gains = np.append(gains, after - before)
        if not ((gains > 0).all() and (gains[1:] > SLOWING * gains[:-1]).all()):
            return False
        if (gains[1:] > 2 * LEAP * gains[:-1]).any():
            return False
        offset = offset * LEAP**LEAPS_AT_ONCE
        if gains[-1] < 100 * dynamics.precision.still * length(offset):
            # Farther out, a steady drift is lost in rounding.
            return bool(length(offset) > 1e4 * (1 + length(state)))
    return True


def _distances(states: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Each variable's root mean square distance from the centre, for `(..., time, variable)`."""
    return np.sqrt(smooth_window(states.shape[-2]) @ (states - centre) ** 2)
