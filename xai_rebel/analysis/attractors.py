"""Finds the attractors that many starts reach, and how the starts divide among them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xai_rebel.analysis.cycles import attracting_cycle
from xai_rebel.analysis.dynamics import NEUTRAL, Dynamics, length, thinned
from xai_rebel.analysis.fixed_points import fixed_orbit
from xai_rebel.analysis.orbits import Orbit, distance_to, extent, resolution
from xai_rebel.analysis.rest import must_decay
from xai_rebel.analysis.spectrum import spectrum
from xai_rebel.analysis.verdict import LongRun, follow

DIVERGED, UNRESOLVED = -1, -2
FIRST_ROUND = 256
# Runs judged in full. A conservative system would otherwise need one for every start.
MOST_JUDGED = 12
# A run that stays on a chaotic set for this many e-folds of separation is counted for it.
TRUSTED_GROWTH = 100
TORUS_STEPS = 4000


@dataclass(frozen=True, eq=False)
class LimitSet:
    """Where runs end up, in scaled units. `orbit` is set for fixed points and closed cycles."""

    type: str
    states: np.ndarray
    orbit: Orbit | None = None
    run: LongRun | None = None

    @classmethod
    def of(cls, dynamics: Dynamics, orbit: Orbit, run: LongRun | None = None) -> LimitSet:
        if orbit.period:
            of_flow = "neutral cycle" if orbit.neutral_directions else "limit cycle"
            name = of_flow if dynamics.is_flow else f"{orbit.period:.0f}-cycle"
        else:
            name = ("fixed point", "line of fixed points", "surface of fixed points")[
                min(orbit.dimension, 2)
            ]
        return cls(name, orbit.states, orbit, run)

    @property
    def chaos_rate(self) -> float:
        """The leading exponent of a chaotic set, and zero for any other."""
        return self.run.exponent if self.run and self.run.verdict == "chaos" else 0.0

    def remoteness(self, tails: np.ndarray) -> np.ndarray:
        """For `(run, sample, state)`: below 1 where the run has arrived."""
        cloud, reach = self._neighbourhood
        gaps = distance_to(cloud, tails.reshape(-1, tails.shape[-1])).reshape(tails.shape[:2])
        return gaps.mean(1) / reach

    @cached_property
    def _neighbourhood(self) -> tuple[np.ndarray, float]:
        cloud = thinned(self.states, 2000)
        isolated_states = self.type.endswith("-cycle")
        reach = 0.01 * extent(cloud) + (0.0 if isolated_states else resolution(cloud))
        return cloud, reach or 1e-3


def limit_set(
    dynamics: Dynamics, run: LongRun, late: np.ndarray, rng: np.random.Generator
) -> LimitSet | None:
    """The set that a judged run has reached, if any."""
    if run.verdict == "fixed point":
        return LimitSet.of(dynamics, fixed_orbit(dynamics, late[0]), run)
    if run.verdict == "chaos":
        return LimitSet("chaotic attractor", late, run=run)
    if run.verdict != "oscillation":
        return None
    if orbit := attracting_cycle(dynamics, late):
        return LimitSet.of(dynamics, orbit, run)
    sample = late[-TORUS_STEPS:]
    exponents, errors = spectrum(dynamics, sample, rng, 2)
    # Each angle of the motion is a direction that neither grows nor shrinks.
    angles = (
        (exponents * len(sample) * dynamics.every > -4) & (exponents > -3 * errors - NEUTRAL)
    ).sum()
    curve = "closed curve" if dynamics.is_flow else "invariant circle"
    name = "oscillation" if dynamics.size == 1 else "torus" if angles == 2 else curve
    return LimitSet(name, late, run=run)


def place(found: LimitSet, known: list[LimitSet]) -> int:
    """The index of this set among the known ones, to which it is added if it is new."""
    for index, other in enumerate(known):
        if found.orbit and other.orbit:
            if other.orbit.coincides(found.orbit):
                return index
        elif other.remoteness(thinned(found.states, 16)[None])[0] < 1:
            return index
    known.append(found)
    return len(known) - 1


def assign(
    dynamics: Dynamics,
    starts: np.ndarray,
    known: list[LimitSet],
    steps: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each start, the index of its attractor in `known`, which grows by those discovered.

    All starts run together in rounds of doubling length, and leave as they arrive. Those on a
    chaotic set carry on, because it may be a transient that they fall off later.
    """
    labels, states = np.full(len(starts), UNRESOLVED), starts.copy()
    done, unjudged, receding = 0, np.ones(len(starts), bool), np.zeros(len(starts), bool)
    judge_from = min(4 * FIRST_ROUND, steps)
    while done < steps:
        chaotic = [
            index
            for index, found in enumerate(known)
            if 0 < found.chaos_rate * dynamics.interval < TRUSTED_GROWTH / (done + 1)
        ]
        pending = np.flatnonzero(np.isin(labels, [UNRESOLVED, *chaotic]))
        if not len(pending):
            break
        duration, before = min(max(done, FIRST_ROUND), steps - done), labels[pending]
        tails, done = dynamics.advance(states[pending], duration), done + duration
        earlier, later = (length(x - starts[pending]) for x in (states[pending], tails[:, -1]))
        states[pending], receding[pending] = tails[:, -1], later > 1.5 * earlier
        labels[pending], remoteness = _nearest(dynamics, known, tails)
        # The run farthest from anything known is judged in full, as long as that finds news.
        while done >= judge_from and (~unjudged).sum() < MOST_JUDGED:
            waiting = (labels[pending] == UNRESOLVED) & unjudged[pending]
            if not waiting.any():
                break
            chosen, count = pending[waiting][remoteness[waiting].argmax()], len(known)
            label = _judged_label(dynamics, states[chosen], known, steps, rng)
            if len(known) > count:
                labels[pending], remoteness = _nearest(dynamics, known, tails)
            labels[chosen], unjudged[chosen] = label, False
            if label == UNRESOLVED:
                judge_from = steps
            if len(known) == count:
                break
        for index in chaotic if done >= 8 * FIRST_ROUND else ():
            if ((before == index) & ~np.isin(labels[pending], [index, UNRESOLVED])).sum() > 1:
                known[index] = replace(known[index], type="chaotic transient")
    # Slow divergence never reaches the escape radius. But so far out, a run may also be on its
    # way to a distant attractor, so the farthest is judged for all.
    far = (labels == UNRESOLVED) & receding & (length(states) > 10 * (1 + length(starts).max()))
    if far.any():
        farthest = states[far][length(states[far]).argmax()]
        if _judged_label(dynamics, farthest, known, steps, rng) == DIVERGED:
            labels[far] = DIVERGED
    return labels


def _nearest(
    dynamics: Dynamics, known: list[LimitSet], tails: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's label, and its remoteness from the nearest known set."""
    gaps = np.array([np.full(len(tails), np.inf), *(found.remoteness(tails) for found in known)])
    labels = np.where(gaps.min(0) < 1, gaps.argmin(0) - 1, UNRESOLVED)
    for index, found in enumerate(known):
        # A run in the linear range of a slowly attracting point need not be waited for.
        if found.type == "fixed point" and found.orbit and (open_ := labels == UNRESOLVED).any():
            rate = found.orbit.modes[0].real
            captured = must_decay(dynamics, found.states[0], rate, tails[open_])
            labels[open_] = np.where(captured, index, UNRESOLVED)
    return np.where(np.isnan(tails[:, -1, 0]), DIVERGED, labels), gaps.min(0)


def _judged_label(
    dynamics: Dynamics,
    start: np.ndarray,
    known: list[LimitSet],
    steps: int,
    rng: np.random.Generator,
) -> int:
    run, late, _ = follow(dynamics, start, rng, steps // 2, 2 * steps)
    if found := limit_set(dynamics, run, late, rng):
        return place(found, known)
    return DIVERGED if run.verdict == "divergent" else UNRESOLVED
