"""Finds the attractors that many starts reach, and how the starts divide among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xai_rebel.analysis.cycles import attracting_cycle, fills_a_surface
from xai_rebel.analysis.dynamics import Dynamics, length, thinned
from xai_rebel.analysis.fixed_points import fixed_orbit
from xai_rebel.analysis.orbits import Orbit, distance_to, extent, resolution
from xai_rebel.analysis.verdict import LongRun, follow

DIVERGED, UNRESOLVED = -1, -2
FIRST_ROUND = 256
# Runs judged in full. A conservative system would otherwise need one for every start.
MOST_JUDGED = 12
NUMBERS_AT_ONCE = 2_000_000


@dataclass(frozen=True, eq=False)
class LimitSet:
    """Where runs end up, in scaled units. `orbit` is set for fixed points and closed cycles."""

    type: str
    states: np.ndarray
    orbit: Orbit | None = None
    run: LongRun | None = None

    @classmethod
    def of(cls, dynamics: Dynamics, orbit: Orbit, run: LongRun | None = None) -> "LimitSet":
        if orbit.period:
            name = "limit cycle" if dynamics.is_flow else f"{orbit.period:.0f}-cycle"
        else:
            name = ("fixed point", "line of fixed points", "surface of fixed points")[
                min(orbit.dimension, 2)
            ]
        return cls(name, orbit.states, orbit, run)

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


def limit_set(dynamics: Dynamics, run: LongRun, late: np.ndarray) -> LimitSet | None:
    """The set that a judged run has reached, if any."""
    if run.verdict == "fixed point":
        return LimitSet.of(dynamics, fixed_orbit(dynamics, late[0]), run)
    if run.verdict == "chaos":
        return LimitSet("chaotic attractor", late, run=run)
    if run.verdict != "oscillation":
        return None
    if orbit := attracting_cycle(dynamics, late):
        return LimitSet.of(dynamics, orbit, run)
    curve = "closed curve" if dynamics.is_flow else "invariant circle"
    return LimitSet("torus" if fills_a_surface(late) else curve, late, run=run)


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

    All starts run together in rounds of doubling length, and leave as they arrive. After each
    round the one farthest from anything known is judged in full.
    """
    labels, states = np.full(len(starts), UNRESOLVED), starts.copy()
    done, judged = 0, set[int]()
    while done < steps and len(pending := np.flatnonzero(labels == UNRESOLVED)):
        duration = min(max(done, FIRST_ROUND), steps - done)
        tails, done = _advance(dynamics, states[pending], duration), done + duration
        states[pending] = tails[:, -1]
        labels[pending[np.isnan(tails[:, -1, 0])]] = DIVERGED
        remoteness, compared = np.full(len(pending), np.inf), 0
        while True:
            for index in range(compared, len(known)):
                gaps = known[index].remoteness(tails)
                labels[pending[(gaps < 1) & (gaps < remoteness)]] = index
                remoteness = np.fmin(remoteness, gaps)
            compared = len(known)
            open_ = [k for k, start in enumerate(pending) if labels[start] == UNRESOLVED]
            open_ = [k for k in open_ if pending[k] not in judged]
            if not open_ or len(judged) >= MOST_JUDGED or done < min(4 * FIRST_ROUND, steps):
                break
            chosen = int(pending[max(open_, key=lambda k: remoteness[k])])
            judged.add(chosen)
            run, late = follow(dynamics, states[chosen], rng, steps // 2, 2 * steps)
            if found := limit_set(dynamics, run, late):
                labels[chosen] = place(found, known)
            elif run.verdict == "divergent":
                labels[chosen] = DIVERGED
            if len(known) == compared:
                break
    # Slow divergence never reaches the escape radius, but leaves every start far behind.
    labels[(labels == UNRESOLVED) & (length(states) > 1e3 * length(starts).max())] = DIVERGED
    return labels


def _advance(dynamics: Dynamics, states: np.ndarray, steps: int) -> np.ndarray:
    """Eight samples from the end of each run, the last one final."""
    pieces = -(-steps * states.size // NUMBERS_AT_ONCE)
    for _ in range(pieces):
        path = dynamics.run(states, -(-steps // pieces) + 1)
        states = path[:, -1]
    return path[:, np.linspace(0.75 * (path.shape[1] - 1), path.shape[1] - 1, 8).astype(int)]
