"""Finds fixed points, connected sets of them, and slow points."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist

from xai_rebel.analysis import regions
from xai_rebel.analysis.dynamics import LARGE, Dynamics, length, thinned
from xai_rebel.analysis.low_rank import Reduction, reduction
from xai_rebel.analysis.newton import descend
from xai_rebel.analysis.orbits import Orbit, extent
from xai_rebel.analysis.starts import along_slow_directions, among

Method = Literal["exhaustive", "guided", "low rank", "newton"]
# A slow point moves at less than this share of the median speed of the starts.
SLOW = 0.01
MOST_SLOW_POINTS = 5
ROUNDS = 8
SEEDS_PER_RANK = 64
# Eigendecompositions cost size³ each; this bounds their sum.
EIGEN_WORK = 4e9


@dataclass(frozen=True)
class Search:
    """How the fixed points were sought. Only a `complete` search proves that there are no more."""

    method: Method
    complete: bool
    regions: int
    starts: int
    converged: int
    left_out: int = 0
    rank: int = 0  # the dimensions in which a low-rank network was solved

    def __str__(self) -> str:
        newton = f"Newton's method converged from {self.converged} of {self.starts} starts"
        if self.complete:
            text = f"All {self.regions:,} linear regions were solved exactly"
        elif self.method == "exhaustive":
            text = f"All {self.regions:,} linear regions were tried, some singular, and {newton}"
        elif self.method == "guided":
            text = f"A guided search solved {self.regions:,} linear regions exactly, and {newton}"
        elif self.method == "low rank":
            text = f"The network has rank {self.rank}, and in that many dimensions {newton}"
        else:
            text = newton
        more = "." if self.complete else "; there may be more fixed points."
        return text + more + (f" {self.left_out} found are not listed." if self.left_out else "")


def find_fixed_points(
    dynamics: Dynamics,
    seeds: np.ndarray,
    rng: np.random.Generator,
    guesses: np.ndarray | None = None,
) -> tuple[list[Orbit], list[Orbit], Search]:
    """Fixed points (stable ones first), slow points (slowest first), and how they were sought.

    `guesses` are thought to be near fixed points, so each gets Newton's method in full.
    """
    method: Method = "newton"
    exact, complete, tried = seeds[:0], False, 0
    network = regions.relu_map(dynamics)
    if network and len(network.offsets) <= regions.EXHAUSTIVE_UNITS:
        exact, complete = regions.search_every_region(network, rng)
        method, tried = "exhaustive", 2 ** len(network.offsets)
    elif network:
        method, (exact, tried) = "guided", regions.search_from(network, seeds, rng)
    reduced = None if method == "exhaustive" else reduction(dynamics, seeds, rng)
    # After a complete search, only slow points are left to find.
    seeds = thinned(seeds, 32) if complete else seeds
    finds = _Finds(dynamics, reduced)
    finds.add(*descend(dynamics, exact))
    finds.settle(seeds)
    if guesses is not None and not complete:
        finds.add(*descend(dynamics, guesses))
    if reduced:
        method = "guided" if network else "low rank"
        finds.settle(_spread_over(reduced, seeds, rng))
    if not complete:
        _search_onwards(finds, seeds, rng)
    fixed, left_out = _as_orbits(dynamics, finds.fixed)
    still = dynamics.is_still(finds.points, finds.speeds)[len(exact) :]
    slow = [fixed_orbit(dynamics, point) for point in _slow_points(finds, seeds)]
    rank = reduced.size if reduced else 0
    search = Search(method, complete, tried, len(still), int(still.sum()), left_out, rank)
    return fixed, slow, search


def fixed_orbit(dynamics: Dynamics, point: np.ndarray) -> Orbit:
    return Orbit(point[None], dynamics.modes(point[None])[0], blur=dynamics.precision.same)


class _Finds:
    """The `points` where Newton's method ended, their `speeds`, and the distinct `fixed` ones."""

    def __init__(self, dynamics: Dynamics, reduced: Reduction | None) -> None:
        self.dynamics, self.reduced = dynamics, reduced
        self.points = self.fixed = np.empty((0, dynamics.size))
        self.speeds = np.empty(0)

    def add(self, points: np.ndarray, speeds: np.ndarray) -> None:
        self.points, self.speeds = np.vstack([self.points, points]), np.append(self.speeds, speeds)
        still = self.dynamics.is_still(self.points, self.speeds)
        self.fixed = self.points[_unique(self.points, still, self.dynamics.precision.same)]

    def settle(self, starts: np.ndarray) -> None:
        dynamics, reduced = self.dynamics, self.reduced
        if not len(starts) or (dynamics.size <= LARGE and not reduced):
            self.add(*descend(dynamics, starts))
            return
        if reduced:
            solutions, misses = descend(reduced, reduced.coordinates(starts))
            points = reduced.states(solutions)
            speeds = np.nan_to_num(length(dynamics.field(points)), nan=np.inf)
            eligible = misses < dynamics.precision.same  # and only rounding is left to remove
        else:
            starts = thinned(starts, 50_000 // dynamics.size)
            points, speeds = descend(dynamics, starts, 30, krylov=True)
            eligible = np.isfinite(speeds)
        # Full Jacobians are kept for the few new points that came closest without arriving.
        arrived = np.vstack([self.fixed, points[dynamics.is_still(points, speeds)]])
        order = np.flatnonzero(eligible)[np.argsort(speeds[eligible])]
        ranked = np.vstack([arrived, points[order]])
        apart = _unique(ranked, np.ones(len(ranked), bool), 0.05) - len(arrived)
        best = order[apart[apart >= 0]][: max(2, 2000 // dynamics.size)]
        points[best], speeds[best] = descend(dynamics, points[best], 20)
        self.add(points, speeds)


def _spread_over(reduced: Reduction, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """States in all of a low-rank network's directions, from inside the seeds to far beyond."""
    known = reduced.coordinates(seeds)
    count = SEEDS_PER_RANK * min(reduced.size, 4)
    radii = abs(known).max(initial=1.0) * np.geomspace(0.01, 30, count)[:, None]
    return reduced.states(known.mean(0) + radii * rng.normal(size=(count, reduced.size)))


def _search_onwards(finds: _Finds, seeds: np.ndarray, rng: np.random.Generator) -> None:
    """Seeds further searches from what has been found, until nothing new appears."""
    dynamics, explored, quiet_rounds = finds.dynamics, 0, 0
    landmarks = _slow_points(finds, seeds)[:2]
    for _ in range(ROUNDS):
        known = len(finds.fixed)
        landmarks, explored = np.vstack([finds.fixed[explored:], landmarks]), known
        more = [among(finds.fixed, seeds, rng)]
        if not finds.reduced:  # which is searched in its slow directions alone
            more.append(along_slow_directions(dynamics, landmarks, seeds, rng))
        finds.settle(np.vstack(more))
        landmarks, count = landmarks[:0], len(finds.fixed)
        quiet_rounds = quiet_rounds + 1 if count == known else 0
        if quiet_rounds >= (2 if count > 3 else 1) or count > len(seeds):
            break


def _unique(points: np.ndarray, eligible: np.ndarray, tolerance: float) -> np.ndarray:
    """Indices of the first eligible point of each cluster."""
    left, kept = np.flatnonzero(eligible), []
    while len(left):
        kept.append(left[0])
        first = points[left[0]]
        left = left[length(points[left] - first) > tolerance * (1 + length(first))]
    return np.array(kept, dtype=int)


def _as_orbits(dynamics: Dynamics, found: np.ndarray) -> tuple[list[Orbit], int]:
    if not len(found):
        return [], 0
    groups = sorted(_connected_sets(dynamics, found), key=lambda group: length(group).min())
    most, orbits = max(8, int(EIGEN_WORK / dynamics.size**3)), []
    kept = [group[np.argsort(length(group - group.mean(0)))] for group in groups[:most]]
    for group, modes in zip(kept, dynamics.modes(np.array([g[0] for g in kept])), strict=True):
        # Newton's method stops short of a degenerate point, which leaves a tiny cluster.
        if extent(group) < 1e-2:
            blur = abs(modes) < (1e-6 if len(group) > 1 else 0.0)
            orbits.append(Orbit(group[:1], np.where(blur, 0.0, modes)))
        else:
            along = np.argsort(abs(modes))[: max(1, int((abs(modes) < 1e-8).sum()))]
            modes[along] = 0.0
            orbits.append(Orbit(group, modes, dimension=len(along)))
    orbits.sort(key=lambda orbit: (not orbit.stable, orbit.unstable_directions))
    return orbits, len(groups[most:])


def _connected_sets(dynamics: Dynamics, found: np.ndarray) -> list[np.ndarray]:
    """Groups fixed points that are joined by an unbroken path of fixed points."""
    if len(found) < 2:
        return list(found[:, None])
    # Zero would read as a missing edge.
    tree = minimum_spanning_tree(cdist(found, found) + 1e-300).tocoo()
    first, chords = found[tree.row], found[tree.col] - found[tree.row]
    joined = np.arange(len(chords))
    if dynamics.size <= LARGE:
        # Within a set the Jacobian is singular, though not always at its end on a kink.
        jacobians = np.nan_to_num(dynamics.field_jacobian(found))
        singular = np.linalg.svd(jacobians, compute_uv=False)[:, -1] < 1e-6
        joined = joined[singular[tree.row] | singular[tree.col]]
    # The shares are not simple fractions, which would land on a regular grid of isolated points.
    for share in (0.4714, 0.2361, 0.7647):
        probes = first[joined] + share * chords[joined]
        points, speeds = descend(dynamics, probes, 12, krylov=dynamics.size > LARGE)
        beside = length(points - probes) < 0.2 * length(chords[joined])
        joined = joined[
            (dynamics.is_still(points, speeds) & beside) | (length(chords[joined]) < 1e-4)
        ]
    tree.data[:] = np.isin(np.arange(len(chords)), joined)
    tree.eliminate_zeros()
    count, labels = connected_components(tree, directed=False)
    return [found[labels == label] for label in range(count)]


def _slow_points(finds: _Finds, seeds: np.ndarray) -> np.ndarray:
    """The slowest points that are not fixed, well apart from each other and from fixed points."""
    dynamics, points, speeds = finds.dynamics, finds.points, finds.speeds
    usual = np.median(np.nan_to_num(length(dynamics.field(seeds)), nan=np.inf))
    radius, taken = length(seeds.std(0)), finds.fixed
    inside = ((points >= seeds.min(0)) & (points <= seeds.max(0))).all(1)
    candidates = np.flatnonzero(inside & (speeds < SLOW * usual))
    candidates = candidates[~dynamics.is_still(points, speeds)[candidates]]
    most = len(taken) + MOST_SLOW_POINTS
    for point in points[candidates[np.argsort(speeds[candidates])]]:
        if len(taken) < most and (length(taken - point) > 0.25 * radius).all():
            taken = np.vstack([taken, point])
    return taken[len(finds.fixed) :]
