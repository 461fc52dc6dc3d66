"""Where the states of real trials go if one input is held: a quick search by running them.

Unlike `stability`, it seeks no saddles and forms no large Jacobians, so a task's every condition
can afford it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigs
from scipy.spatial.distance import cdist

from xai_rebel.analysis.attractors import DIVERGED, UNRESOLVED, LimitSet
from xai_rebel.analysis.dynamics import LARGE, Dynamics, length, logarithm
from xai_rebel.analysis.fixed_points import fixed_orbit
from xai_rebel.analysis.manifolds import SlowManifold, slow_manifolds
from xai_rebel.analysis.newton import descend
from xai_rebel.analysis.orbits import Orbit
from xai_rebel.analysis.records import Attractor
from xai_rebel.analysis.verdict import follow
from xai_rebel.core.system import System

MOVING = {"oscillation": "oscillation", "chaos": "chaotic attractor"}
# Runs go on for up to so many steps, or to this cost in steps × runs × size².
MOST_STEPS, MOST_WORK = 1024, 3e9
SHORTEST_ROUND = 32
# In standard deviations of the trials: the first nudge, and how near or far a run has got.
NUDGE, ARRIVED, FAR = 1e-3, 0.1, 10.0
# Runs that keep moving are judged on so many samples, and only so many of them.
JUDGED_SAMPLES, MOST_JUDGED = 2000, 3


@dataclass(frozen=True, eq=False)
class Landscape:
    """The attractors of one condition, which fills the share `time_share` of the trials.

    The `starts` are states that the trials visit in it. The shares of the attractors and
    manifolds, `diverged_share` and `unresolved_share` divide those among them.
    """

    name: str
    input: np.ndarray
    time_share: float | None
    starts: np.ndarray
    attractors: tuple[Attractor, ...]
    manifolds: tuple[SlowManifold, ...]
    diverged_share: float
    unresolved_share: float

    @property
    def fixed_points(self) -> np.ndarray:
        """`(point, state)`: the stable fixed points that are on no slow manifold."""
        points = [one.states[0] for one in self.attractors if one.type == "fixed point"]
        return np.reshape(points, (-1, self.starts.shape[1]))


def landscape(
    system: System,
    name: str,
    input: np.ndarray,
    time_share: float | None,
    starts: np.ndarray,
    visited: np.ndarray,
    horizon: int,
    rng: np.random.Generator,
) -> Landscape:
    """`visited` are states from all conditions, which set the scale."""
    dynamics = Dynamics(system, input)
    sizes = [length(part / dynamics.scale) for part in (visited.std(0), visited.mean(0))]
    spread = max(sizes[0], 1e-6 * sizes[1]) or 1.0
    dynamics = dynamics.in_units(dynamics.scale * spread)
    # Only an exactly balanced start stays on a saddle, as zero does without a bias.
    nudges = NUDGE / np.sqrt(dynamics.size) * rng.normal(size=(len(starts) + 1, dynamics.size))
    firsts = np.vstack([starts / dynamics.scale, dynamics.start]) + nudges
    ends = dynamics.advance(firsts, steps := max(horizon // 2, 1))[:, -1]
    manifolds = slow_manifolds(dynamics, ends[:-1], visited / dynamics.scale, horizon, rng)
    runs = _Runs(dynamics, ends, manifolds, rng)
    runs.settle(steps)
    *labels, own = runs.labels.tolist()
    count = len(manifolds)
    shares = {k: labels.count(k) / len(labels) for k in range(UNRESOLVED, count + len(runs.known))}
    attractors = [
        Attractor.of(dynamics, found, shares[k], own == k)
        for k, found in enumerate(runs.known, count)
    ]
    attractors.sort(key=lambda attractor: -attractor.share)
    manifolds = [replace(manifold, share=shares[k]) for k, manifold in enumerate(manifolds)]
    fates = tuple(attractors), tuple(manifolds), shares[DIVERGED], shares[UNRESOLVED]
    return Landscape(name, dynamics.input, time_share, starts, *fates)


class _Runs:
    """Runs that have got to their `ends`. `labels` index the manifolds, then the `known` sets."""

    def __init__(
        self,
        dynamics: Dynamics,
        ends: np.ndarray,
        manifolds: list[SlowManifold],
        rng: np.random.Generator,
    ) -> None:
        self.dynamics, self.ends, self.manifolds, self.rng = dynamics, ends, manifolds, rng
        self.labels = np.full(len(ends), UNRESOLVED)
        self.known: list[LimitSet] = []
        self.saddles: list[np.ndarray] = []

    def settle(self, done: int) -> None:
        """Carries on in rounds of growing length. Runs leave as they arrive."""
        work, most_steps = 0.0, max(MOST_STEPS, 4 * done)
        while len(pending := self._still_open()):
            steps = max(done // 2, SHORTEST_ROUND)
            tails = self.dynamics.advance(self.ends[pending], steps)
            self.ends[pending], done = tails[:, -1], done + steps
            work += steps * len(pending) * self.dynamics.size**2
            is_calm = length(np.diff(tails, axis=1)).sum(1) < ARRIVED / 2
            self._label_at_rest(np.intersect1d(pending[is_calm], self._still_open()))
            if done >= most_steps or work > MOST_WORK:
                waiting = np.isin(pending, self._still_open())
                self._label_moving(pending[waiting], tails[waiting])
                return

    def _still_open(self) -> np.ndarray:
        """The runs that are left, once those that diverged or are on a manifold have a label."""
        self.labels[np.isnan(self.ends[:, 0])] = DIVERGED
        for k, manifold in enumerate(self.manifolds):
            pending = np.flatnonzero(self.labels == UNRESOLVED)
            self.labels[pending[manifold.is_near(self.ends[pending], self.dynamics.scale)]] = k
        return np.flatnonzero(self.labels == UNRESOLVED)

    def _label_at_rest(self, runs: np.ndarray) -> None:
        """Newton's method finishes the approach, for all runs beside one point at once."""
        dynamics = self.dynamics
        if not len(runs := runs[~self._label_by_points(runs)]):
            return
        leaders, left = [], runs[np.argsort(length(dynamics.field(self.ends[runs])))]
        while len(left):
            leaders.append(left[0])
            left = left[length(self.ends[left] - self.ends[left[0]]) > ARRIVED]
        points, speeds = descend(dynamics, self.ends[leaders], 12, krylov=dynamics.size > LARGE)
        is_fixed = speeds < dynamics.precision.gap * (1 + length(points))
        for leader, point in zip(np.array(leaders)[is_fixed], points[is_fixed], strict=True):
            is_new = all(length(saddle - point) > NUDGE for saddle in self.saddles)
            is_open = self.labels[leader] == UNRESOLVED
            if is_new and is_open and length(point - self.ends[leader]) < ARRIVED:
                if (orbit := _orbit_at(dynamics, point, self.rng)).unstable_directions:
                    self.saddles.append(point)
                else:
                    self.known.append(LimitSet.of(dynamics, orbit))
                    runs = runs[~self._label_by_points(runs)]

    def _label_by_points(self, runs: np.ndarray) -> np.ndarray:
        """Masks the runs that are beside a known fixed point, and gives them its label."""
        if not self.known:
            return np.zeros(len(runs), bool)
        gaps = cdist(self.ends[runs], [found.states[0] for found in self.known])
        is_beside = gaps.min(1) < ARRIVED
        self.labels[runs[is_beside]] = len(self.manifolds) + gaps.argmin(1)[is_beside]
        return is_beside

    def _label_moving(self, runs: np.ndarray, tails: np.ndarray) -> None:
        """Follows the fastest of these runs for long, and counts those on the same set with it."""
        dynamics, labels = self.dynamics, self.labels
        speeds = length(np.diff(tails, axis=1)).sum(1)
        for _ in range(MOST_JUDGED):
            if not (waiting := labels[runs] == UNRESOLVED).any():
                return
            chosen = runs[waiting][speeds[waiting].argmax()]
            samples = JUDGED_SAMPLES, JUDGED_SAMPLES
            run, late, _ = follow(dynamics, self.ends[chosen], self.rng, *samples)
            if run.verdict == "divergent":
                label, is_alike = DIVERGED, length(tails[:, -1] - dynamics.start) > FAR
            elif run.verdict in MOVING:
                label = len(self.manifolds) + len(self.known)
                self.known.append(LimitSet(MOVING[run.verdict], late, run=run))
                is_alike = self.known[-1].remoteness(tails) < 1
            else:
                return
            labels[runs[waiting & is_alike]] = labels[chosen] = label


def _orbit_at(dynamics: Dynamics, point: np.ndarray, rng: np.random.Generator) -> Orbit:
    """Of a large system only the slowest mode is sought, by Arnoldi's method."""
    if dynamics.size <= LARGE:
        return fixed_orbit(dynamics, point)
    gap, carried = 10 * dynamics.precision.gap * (1 + length(point)), not dynamics.is_flow

    def image(direction: np.ndarray) -> np.ndarray:
        ahead, behind = dynamics.field(point + gap * np.outer([1, -1], direction))
        return (ahead - behind) / (2 * gap) + carried * direction

    jacobian = LinearOperator((dynamics.size,) * 2, image, dtype=float)
    first, which = rng.normal(size=dynamics.size), "LM" if carried else "LR"
    values = eigs(jacobian, 1, which=which, v0=first, tol=1e-5, return_eigenvectors=False)
    return Orbit(point[None], logarithm(values) if carried else values)
