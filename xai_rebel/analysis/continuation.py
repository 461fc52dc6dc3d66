"""Carries a fixed point or cycle along a parameter, and names the bifurcation that stops it."""

from dataclasses import dataclass

import numpy as np

from xai_rebel.analysis.cycles import close_orbit
from xai_rebel.analysis.dynamics import Dynamics, length
from xai_rebel.analysis.families import Family
from xai_rebel.analysis.fixed_points import fixed_orbit
from xai_rebel.analysis.newton import descend
from xai_rebel.analysis.orbits import Orbit, extent

# Shares of the distance between two values of the sweep.
PRECISION, LOOK_BACK = 1e-7, 0.05
MOST_TRIES = 200
FAR = 1e3
# Homoclinic orbits and canards end a cycle without any multiplier giving warning.
LOST = "lost, cause unknown"


@dataclass(frozen=True, eq=False)
class Event:
    name: str
    value: float
    orbit: Orbit


def carry(family: Family, orbit: Orbit, value: float, target: float) -> Orbit | Event:
    """The same orbit at `target`, or the event on the way that changes its stability or ends it.

    A step that fails is halved, which makes the march a bisection for the event.
    """
    span = stride = target - value
    failed = False
    for _ in range(MOST_TRIES):
        trial = target if abs(stride) >= abs(target - value) else value + stride
        moved = _continued(family(trial), orbit)
        if moved and moved.unstable_directions == orbit.unstable_directions:
            if trial == target:
                return moved
            near, far = (length(either.states[0]) for either in (orbit, moved))
            if far > max(FAR, 1.02 * near) and abs(stride) < 1e-3 * abs(span):
                # The distance grows as 1 / (what is left of the parameter).
                return Event("escape to infinity", trial + stride * near / (far - near), moved)
            orbit, value, stride, failed = moved, trial, stride * (1 if failed else 2), False
        elif abs(stride) < PRECISION * abs(span):
            return Event(_name(family, orbit, value, span), value, orbit)
        else:
            stride, failed = (trial - value) / 2, True
    return Event(LOST, value, orbit)


def _continued(dynamics: Dynamics, orbit: Orbit) -> Orbit | None:
    start = orbit.states[:1]
    if orbit.period:
        moved = close_orbit(dynamics, start[0], orbit.period)
        slack = 0.1 * orbit.period if dynamics.is_flow else 0.0
        if moved is None or abs(moved.period - orbit.period) > slack:
            return None
        return moved if length(moved.states[0] - start[0]) < 0.5 * extent(orbit.states) else None
    points, speeds = descend(dynamics, start, 25)
    near = length(points - start)[0] < 0.1 * (1 + length(start[0]))
    return (
        fixed_orbit(dynamics, points[0]) if near and dynamics.is_still(points, speeds)[0] else None
    )


def _name(family: Family, orbit: Orbit, value: float, span: float) -> str:
    """In a smooth bifurcation one multiplier glides onto the unit circle; at a border it jumps."""
    critical = orbit.modes[abs(orbit.modes.real).argmin()]
    earlier = _continued(family(value - LOOK_BACK * span), orbit)
    dynamics = family(value + LOOK_BACK * span)
    if abs(critical.real) > (0.2 * abs(earlier.modes.real).min() if earlier else 1e-3):
        return LOST if dynamics.is_flow and orbit.period else "border collision"
    angle, at_rest = abs(critical.imag), dynamics.is_flow and not orbit.period
    if angle == 0:
        # Past a fold nothing is left nearby, while a branch point's orbit carries on.
        later = _continued(dynamics, orbit)
        return "branch point" if later else "fold"
    if at_rest:
        return "Hopf"
    return "period doubling" if angle == np.pi else "Neimark-Sacker"
