"""Follows the attractors along one input or coefficient, and lists the bifurcations."""

import math
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from xai_rebel.analysis import attractors
from xai_rebel.analysis.attractors import LimitSet
from xai_rebel.analysis.continuation import Event, carry
from xai_rebel.analysis.cycles import SMALLEST
from xai_rebel.analysis.dynamics import Dynamics, length, thinned
from xai_rebel.analysis.families import Family, family
from xai_rebel.analysis.fixed_points import find_fixed_points
from xai_rebel.analysis.orbits import Orbit, distance_to, distinct, extent
from xai_rebel.analysis.starts import checked_starts, newton_seeds, visited_states
from xai_rebel.analysis.verdict import Verdict, follow, follow_in_own_units
from xai_rebel.core.data_fit import DataFit, fit_entries, fit_lines
from xai_rebel.core.display import Displayed
from xai_rebel.core.errors import InputError
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.progress import report_progress
from xai_rebel.core.system import System

STEPS, STARTS, SAMPLES = 4096, 8, 96
# A map's longer cycles are mostly the countless locked windows of an invariant circle.
LONGEST_FOLLOWED = 16


@dataclass(frozen=True, eq=False)
class Branch:
    """One fixed point, cycle or other attractor at one value, with samples of its states."""

    value: float
    type: str
    stable: bool
    states: np.ndarray


@dataclass(frozen=True, eq=False)
class Bifurcation:
    """`of` is the type of the orbit that changes, and `state` a point on it."""

    name: str
    value: float
    of: str
    state: np.ndarray


@dataclass(frozen=True, eq=False)
class Sweep(Displayed):
    """`verdicts` are those of a short run from the system's own start, one for each value."""

    parameter: str
    variables: tuple[str, ...]
    input: np.ndarray
    seed: int
    values: np.ndarray
    verdicts: tuple[Verdict, ...]
    bifurcations: tuple[Bifurcation, ...]
    branches: tuple[Branch, ...]
    data_fit: DataFit | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **plain(self), **fit_entries(self.data_fit)}

    def __str__(self) -> str:
        lines = [*fit_lines(self.data_fit), f"Runs from the start, along {self.parameter}"]
        for verdict, group in groupby(range(len(self.values)), self.verdicts.__getitem__):
            first, last = self.values[list(group)][[0, -1]]
            lines.append(f"  {first:.5g}{f' to {last:.5g}' * bool(last > first)}: {verdict}")
        lines += ["", "Bifurcations" if self.bifurcations else "No bifurcation was found."]
        return "\n".join(lines + [f"  {b.value:.6g}: {b.name} ({b.of})" for b in self.bifurcations])


def sweep(
    system: System,
    parameter: str,
    low: float,
    high: float,
    *,
    count: int = 61,
    input: Any = None,
    seed: int = 0,
) -> Sweep:
    """Searches at `count` values, and continues each fixed point and cycle to its neighbours.

    `parameter` is the name of an input, `"variable: term"` for a coefficient of equations, or an
    entry of a network's weights such as `"W[0, 3]"`. Other inputs are held at `input`.
    """
    if not (math.isfinite(high - low) and low < high and count >= 2):
        raise InputError(
            f"Cannot sweep {count} values from {low} to {high}: "
            "pass a finite range, lowest first, and a count of at least 2."
        )
    at, rng = family(system, parameter, input), np.random.default_rng(seed)
    values = np.linspace(low, high, count)
    verdicts, orbits, others, ends = [], [], [], np.empty((0, len(system.names)))
    for index, value in enumerate(values):
        report_progress("Sweeping", index / count)
        verdict, known, found = _survey(at(value), ends, rng)
        verdicts.append(verdict)
        orbits.append(found)
        others.append([limit for limit in known if limit.orbit is None])
        # Starting the next value from these follows each attractor through hysteresis.
        ends = np.reshape([limit.states[-1] for limit in known], (-1, len(system.names)))
    events = _link(at, values, orbits)
    dynamics = Dynamics(system, input)
    branches = [
        Branch(
            float(value),
            limit.type,
            limit.orbit is None or limit.orbit.stable,
            thinned(limit.states, SAMPLES) * dynamics.scale,
        )
        for value, closed, rest in zip(values, orbits, others, strict=True)
        for limit in [*(LimitSet.of(dynamics, orbit) for orbit in closed), *rest]
    ]
    bifurcations = [
        Bifurcation(
            event.name,
            round(float(event.value), 7 - math.floor(math.log10(high - low))) + 0.0,
            LimitSet.of(dynamics, event.orbit).type,
            event.orbit.states[0] * dynamics.scale,
        )
        for event in _merged(events, values[1] - values[0])
    ]
    settings = (parameter, system.names, dynamics.input, seed, values)
    return Sweep(*settings, tuple(verdicts), tuple(bifurcations), tuple(branches), system.data_fit)


def _survey(
    dynamics: Dynamics, carried: np.ndarray, rng: np.random.Generator
) -> tuple[Verdict, list[LimitSet], list[Orbit]]:
    """A brief report at one value: the verdict, the attractors, and all closed orbits."""
    run, late, suited = follow_in_own_units(dynamics, rng, STEPS, 4 * STEPS)
    verdict = run.verdict
    if suited is not dynamics:  # orbits are carried from value to value, so they share their units
        run, late, _ = follow(dynamics, dynamics.start, rng, STEPS, 4 * STEPS)
    drawn = checked_starts(dynamics, STARTS, visited_states(dynamics, late), rng)
    starts = np.vstack([carried + 1e-3 * rng.normal(size=carried.shape), drawn])
    fixed = find_fixed_points(dynamics, newton_seeds(dynamics, starts, rng), rng)[0]
    known = [LimitSet.of(dynamics, orbit) for orbit in fixed if orbit.stable]
    if own := attractors.limit_set(dynamics, run, late, rng):
        attractors.place(own, known)
    attractors.assign(dynamics, starts, known, STEPS // 2, rng)
    return verdict, known, distinct(fixed + [limit.orbit for limit in known if limit.orbit])


def _link(at: Family, values: np.ndarray, orbits: list[list[Orbit]]) -> list[Event]:
    """Carries every orbit to the next value, upwards and then downwards, adding those missed."""
    events, is_flow = [], at(values[0]).is_flow
    upwards = list(pairwise(range(len(values))))
    for done, (here, there) in enumerate(upwards + [(j, i) for i, j in reversed(upwards)]):
        report_progress("Locating bifurcations", done / (2 * len(upwards)))
        for orbit in orbits[here]:
            if orbit.dimension or (orbit.period > LONGEST_FOLLOWED and not is_flow):
                continue
            outcome = carry(at, orbit, values[here], values[there])
            if isinstance(outcome, Event):
                events.append(outcome)
            elif not any(other.coincides(outcome) for other in orbits[there]):
                orbits[there].append(outcome)
    return events


def _merged(events: list[Event], spacing: float) -> list[Event]:
    """Each event once, as seen from its simplest orbit: a cycle also ends at its Hopf point."""
    kept: list[Event] = []
    for event in sorted(events, key=lambda e: (e.orbit.period, e.name == "fold")):
        if event.orbit.period and extent(event.orbit.states) < 2 * SMALLEST:
            continue
        reach = (np.inf if "infinity" in event.name else 0.05) * (1 + length(event.orbit.states[0]))
        if not any(
            abs(other.value - event.value) < 0.02 * spacing
            and distance_to(event.orbit.states, other.orbit.states[:1])[0] < reach
            for other in kept
        ):
            kept.append(event)
    return sorted(kept, key=lambda event: event.value)
