"""What the searches found, in the system's own units of state and time."""

from dataclasses import dataclass

import numpy as np

from xai_rebel.analysis.attractors import LimitSet
from xai_rebel.analysis.dynamics import Dynamics, length, thinned
from xai_rebel.analysis.orbits import Orbit

KEPT_MEMBERS, KEPT_SAMPLES = 128, 4000


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """A fixed point, a connected set of them (`dimension` > 0), or a slow point.

    `eigenvalues` belong to the step of a map or to the field of a flow, slowest mode first. Each
    has a time constant (to grow or shrink e-fold) and a frequency (cycles per unit of time).
    `members` samples a set, and is otherwise the one `state`.
    """

    state: np.ndarray
    stable: bool
    type: str
    unstable_directions: int
    eigenvalues: np.ndarray
    time_constants: np.ndarray
    frequencies: np.ndarray
    speed: float
    dimension: int
    members: np.ndarray

    @classmethod
    def of(cls, dynamics: Dynamics, orbit: Orbit) -> FixedPoint:
        dt, modes = dynamics.dt, orbit.modes
        with np.errstate(divide="ignore"):
            time_constants = dt / abs(modes.real)
        return cls(
            orbit.states[0] * dynamics.scale,
            orbit.stable,
            _type_of(dynamics, orbit),
            orbit.unstable_directions,
            modes / dt if dynamics.is_flow else _exponential(modes),
            time_constants,
            abs(modes.imag) / (2 * np.pi * dt),
            float(length(dynamics.field(orbit.states[:1])[0] * dynamics.scale) / dt),
            orbit.dimension,
            thinned(orbit.states, KEPT_MEMBERS) * dynamics.scale,
        )


@dataclass(frozen=True, eq=False)
class Cycle:
    """A periodic orbit with its Floquet multipliers, largest first.

    A flow's multiplier of 1 along the orbit is left out, so the cycle is stable if all are
    inside the unit circle.
    """

    type: str
    period: float
    stable: bool
    multipliers: np.ndarray
    states: np.ndarray

    @classmethod
    def of(cls, dynamics: Dynamics, orbit: Orbit) -> Cycle:
        return cls(
            LimitSet.of(dynamics, orbit).type,
            orbit.period * dynamics.dt,
            orbit.stable,
            _exponential(orbit.modes),
            orbit.states * dynamics.scale,
        )


@dataclass(frozen=True, eq=False)
class Attractor:
    """A set that runs end on, and the `share` of the starts that reach it.

    `period` is the time of one rotation, which for a k-cycle that winds several times is less
    than k steps. `exponent` is the leading Lyapunov exponent; `states` are consecutive samples.
    """

    type: str
    share: float
    reached_from_start: bool
    period: float | None
    exponent: float
    amplitude: float
    states: np.ndarray

    @classmethod
    def of(cls, dynamics: Dynamics, found: LimitSet, share: float, own: bool) -> Attractor:
        states, dt = found.states * dynamics.scale, dynamics.dt
        period, exponent = (found.run.period, found.run.exponent) if found.run else (None, np.nan)
        if orbit := found.orbit:
            exponent = exponents_of(dynamics, orbit)[0] / dt
            period = orbit.period * dt if dynamics.is_flow and orbit.period else period
        kept = states if found.orbit else states[-KEPT_SAMPLES:].copy()
        return cls(found.type, share, own, period, exponent, float(length(states.std(0))), kept)


def exponents_of(dynamics: Dynamics, orbit: Orbit) -> np.ndarray:
    """The Lyapunov exponents per step that an orbit's multipliers imply."""
    along = [0.0] if dynamics.is_flow and orbit.period else []
    return np.sort([*along, *orbit.modes.real / (orbit.period or 1.0)])[::-1]


def _exponential(modes: np.ndarray) -> np.ndarray:
    """Multipliers, with the negative ones exactly real."""
    values = np.exp(modes)
    return np.where(abs(modes.imag) == np.pi, values.real, values)


def _type_of(dynamics: Dynamics, orbit: Orbit) -> str:
    if orbit.dimension:
        return f"{'stable' if orbit.stable else 'unstable'} {LimitSet.of(dynamics, orbit).type}"
    if orbit.neutral_directions:
        return "non-hyperbolic point"
    angle = abs(orbit.modes[0].imag)
    rotates = angle > 0 and (dynamics.is_flow or angle < np.pi)
    if 0 < orbit.unstable_directions < dynamics.size:
        return "saddle focus" if rotates else "saddle"
    return f"{'stable' if orbit.stable else 'unstable'} {'focus' if rotates else 'node'}"
