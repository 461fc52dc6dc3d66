"""Finds the curves that runs are drawn to quickly and then hardly move along.

Training never gives an exact line or ring of fixed points, but a slow manifold close to one. So
"slow" is measured against the `horizon`, the number of steps for which the task needs it to hold.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist, pdist

from xai_rebel.analysis.dynamics import Dynamics, length
from xai_rebel.analysis.orbits import distance_to, resolution

NODES, SAMPLES = 32, 256
# A curve is at least this long, in standard deviations of the trials.
SHORTEST = 0.2
# Over the horizon, root mean squares: the drift as a share of the length, and the e-folds by which
# neighbours close up or part. The second tells a ring from a few memories with saddles between.
MOST_DRIFT, MOST_STRETCH = 0.25, 1.5
# A drift below this share of the length over the horizon has no direction that can be relied on.
LEAST_DRIFT = 1e-3
# As shares of the diameter: a gap between runs that is probed, and how near is on the curve.
WIDE_GAP, NEAR = 0.15, 0.03
# The ends of a ring are at most this share of the way round apart.
OPENING = 1 / 3


@dataclass(frozen=True, eq=False)
class SlowManifold:
    """A `"line attractor"`, a `"ring attractor"`, or a `"slow region"` of more dimensions.

    `states` are in order along a line or ring, and `drift` is the signed speed at each, in lengths
    of the curve per unit of time: on a ring, turns. `sinks` are the states that the drift leads to.
    For a region, `states` are a sample, `drift` is unsigned and in diameters, and `sinks` is empty.
    """

    type: str
    share: float
    states: np.ndarray
    drift: np.ndarray
    sinks: np.ndarray

    @property
    def drift_speed(self) -> float:
        """The root mean square of `drift`."""
        return _root_mean_square(self.drift)

    def is_near(self, states: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Masks the `(point, state)`, in units of `scale`, that have arrived on it."""
        own = self.states / scale
        reach = 2 * NEAR * pdist(own).max()
        if self.type == "slow region":
            return distance_to(own, states) < max(reach, resolution(own))
        samples = _evenly_spaced(own, self.type == "ring attractor", SAMPLES)
        return distance_to(samples, states) < reach


def slow_manifolds(
    dynamics: Dynamics,
    relaxed: np.ndarray,
    visited: np.ndarray,
    horizon: int,
    rng: np.random.Generator,
) -> list[SlowManifold]:
    """The manifolds that the `relaxed` ends of short runs lie on. Their shares are left at zero."""
    found = []
    spread = length(visited.std(0))
    slow = relaxed[length(dynamics.field(relaxed)) * horizon < 2 * spread]
    for group in _connected_groups(dynamics, slow, horizon, SHORTEST * spread):
        cloud = slow[group]
        for is_ring, path in _paths_through(cloud):
            curve = _Curve.through(dynamics, cloud[path], is_ring, horizon)
            if not curve.holds(horizon):
                continue
            if curve.attracts(dynamics, visited, horizon, rng):
                name, states, drift = curve.name, curve.nodes, curve.drift
                sinks = curve.sinks(horizon)
            else:
                name, states, sinks = "slow region", cloud, cloud[:0]
                drift = length(dynamics.field(cloud)) / curve.diameter
            parts = states * dynamics.scale, drift / dynamics.dt, sinks * dynamics.scale
            found.append(SlowManifold(name, 0.0, *parts))
            break
    return found


def _connected_groups(
    dynamics: Dynamics, cloud: np.ndarray, horizon: int, shortest: float
) -> list[np.ndarray]:
    """Trials may leave gaps in a manifold, but states that are put into such a gap stay there."""
    if len(cloud) < 2 or not (diameter := pdist(cloud).max()) > shortest:
        return []
    tree = _spanning_tree(cloud)
    first, second = np.nonzero(tree > WIDE_GAP * diameter)
    if len(first):
        chords = cloud[second] - cloud[first]
        probes = np.vstack([cloud[first] + share * chords for share in (0.35, 0.65)])
        ends = _after(dynamics, probes, horizon // 2)
        apart = np.minimum(*(length(ends - np.tile(cloud[k], (2, 1))) for k in (first, second)))
        is_torn = ~(apart.reshape(2, -1) > 0.1 * length(chords)).all(0)
        tree[first[is_torn], second[is_torn]] = 0.0
    count, labels = connected_components(tree > 0, directed=False)
    groups = [np.flatnonzero(labels == label) for label in range(count)]
    return [group for group in groups if pdist(cloud[group]).max(initial=0.0) > shortest]


def _spanning_tree(cloud: np.ndarray) -> np.ndarray:
    """SciPy reads a tiny distance as a missing edge, and a constant does not change the tree."""
    distances = cdist(cloud, cloud)
    is_edge = minimum_spanning_tree(distances + 1).toarray() > 0
    return np.where(is_edge, distances + 1e-7, 0.0)


def _paths_through(cloud: np.ndarray) -> list[tuple[bool, list[int]]]:
    """Whether each is a ring, and its points in order. Stragglers end up on side branches.

    The ends of a ring are far apart along the spanning tree, but close in space.
    """
    along, previous = shortest_path(_spanning_tree(cloud), directed=False, return_predecessors=True)
    detours, paths = OPENING * along - cdist(cloud, cloud), []
    may_close = along.flat[detours.argmax()] > along.max() / 2
    for is_ring, scores in [(True, detours)] * bool(may_close) + [(False, along)]:
        first, last = divmod(int(scores.argmax()), len(cloud))
        path = [last]
        while path[-1] != first:
            path.append(previous[first, path[-1]])
        paths.append((is_ring, path))
    return paths


@dataclass(frozen=True)
class _Curve:
    """`nodes` in order, and the `velocities` there."""

    nodes: np.ndarray
    velocities: np.ndarray
    is_ring: bool

    @classmethod
    def through(cls, dynamics: Dynamics, points: np.ndarray, is_ring: bool, horizon: int) -> _Curve:
        """As in the string method: space nodes evenly, and let them fall onto the manifold."""
        for _ in range(2):
            points = _after(dynamics, _evenly_spaced(points, is_ring, NODES), horizon // 6)
        return cls(points, dynamics.field(points), is_ring)

    @property
    def name(self) -> str:
        return "ring attractor" if self.is_ring else "line attractor"

    @property
    def diameter(self) -> float:
        return float(pdist(self.nodes).max())

    @property
    def drift(self) -> np.ndarray:
        """The speed along the curve, in its lengths per step."""
        chords = self._differences(self.nodes)
        ahead = chords if self.is_ring else np.vstack([chords, chords[-1:]])
        signs = np.sign((self.velocities * ahead).sum(1))
        return signs * length(self.velocities) / length(chords).sum()

    def holds(self, horizon: int) -> bool:
        gaps = length(self._differences(self.nodes))
        if not 0 < gaps.max() < 6 * gaps.mean() or not gaps.min() > 0:  # torn, or diverged
            return False
        stretch = self._differences(self.drift) * gaps.sum() / gaps
        # A path that winds through a region is long, which must not make its drift look small.
        winding = max(gaps.sum() / (np.pi * self.diameter), 1.0)
        return (
            _root_mean_square(self.drift) * winding * horizon < MOST_DRIFT
            and _root_mean_square(stretch) * horizon < MOST_STRETCH
        )

    def attracts(
        self, dynamics: Dynamics, visited: np.ndarray, horizon: int, rng: np.random.Generator
    ) -> bool:
        """Whether states that are moved towards other visited ones come back within the horizon.

        Their fast parts die away first, and would hide a second slow direction.
        """
        others = visited[rng.integers(len(visited), size=NODES)]
        early = _after(dynamics, self.nodes + 0.3 * (others - self.nodes), horizon // 6)
        samples = _evenly_spaced(self.nodes, self.is_ring, SAMPLES)
        before, after = (distance_to(samples, x) for x in (early, _after(dynamics, early, horizon)))
        return bool(np.mean(after < np.maximum(before * np.exp(-1), NEAR * self.diameter)) >= 0.75)

    def sinks(self, horizon: int) -> np.ndarray:
        """Where the drift turns from forwards to backwards, and the ends that it points to."""
        moving = np.flatnonzero(abs(self.drift) * horizon > LEAST_DRIFT)
        drift = self.drift[moving]
        ahead, next_drift = (np.roll(moving, -1) - moving) % NODES, np.roll(drift, -1)
        turns = (drift > 0) & (next_drift < 0)
        if not self.is_ring:
            turns[-1:] = False
        places = moving[turns] + ahead[turns] * drift[turns] / (drift - next_drift)[turns]
        inner = _interpolated(_closed(self.nodes, self.is_ring), places % NODES)
        if self.is_ring or not len(moving):
            return inner
        first, last = self.nodes[:1], self.nodes[-1:]
        return np.vstack([first[drift[:1] < 0], inner, last[drift[-1:] > 0]])

    def _differences(self, values: np.ndarray) -> np.ndarray:
        return np.diff(_closed(values, self.is_ring), axis=0)


def _closed(values: np.ndarray, is_ring: bool) -> np.ndarray:
    return np.concatenate([values, values[:1]]) if is_ring else values


def _evenly_spaced(points: np.ndarray, is_ring: bool, count: int) -> np.ndarray:
    points = _closed(points, is_ring)
    arcs = np.append(0.0, length(np.diff(points, axis=0)).cumsum())
    wanted = np.linspace(0, arcs[-1], count, endpoint=not is_ring)
    return _interpolated(points, np.nan_to_num(np.interp(wanted, arcs, np.arange(len(points)))))


def _interpolated(points: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The points at indices that need not be whole."""
    before = places.astype(int).clip(max=len(points) - 2)
    return points[before] + (places - before)[:, None] * (points[before + 1] - points[before])


def _after(dynamics: Dynamics, starts: np.ndarray, steps: int) -> np.ndarray:
    return dynamics.advance(starts, max(steps, 1))[:, -1]


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
