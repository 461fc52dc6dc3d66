"""Finds fixed points, connected sets of them, and slow points."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist

from xai_rebel.analysis import regions
from xai_rebel.analysis.dynamics import LARGE, Dynamics, length, thinned
from xai_rebel.analysis.newton import descend, is_still
from xai_rebel.analysis.orbits import Orbit, extent

# A slow point moves at less than this share of the median speed of the starts.
SLOW = 0.01
MOST_SLOW_POINTS = 5
ROUNDS = 8
# Eigendecompositions cost size³ each; this bounds their sum.
EIGEN_WORK = 4e9


@dataclass(frozen=True)
class Search:
    """How the fixed points were sought. Only a `complete` search proves that there are no more."""

    method: Literal["exhaustive", "guided", "newton"]
    complete: bool
    regions: int
    starts: int
    converged: int
    left_out: int = 0

    def __str__(self) -> str:
        newton = f"Newton's method converged from {self.converged} of {self.starts} starts"
        if self.complete:
            text = f"All {self.regions:,} linear regions were solved exactly"
        elif self.method == "exhaustive":
            text = f"All {self.regions:,} linear regions were tried, some singular, and {newton}"
        elif self.method == "guided":
            text = f"A guided search solved {self.regions:,} linear regions exactly, and {newton}"
        else:
            text = newton
        more = "." if self.complete else "; there may be more fixed points."
        return text + more + (f" {self.left_out} found are not listed." if self.left_out else "")


def find_fixed_points(
    dynamics: Dynamics, seeds: np.ndarray, rng: np.random.Generator
) -> tuple[list[Orbit], list[Orbit], Search]:
    """Fixed points (stable ones first), slow points (slowest first), and how they were sought."""
    method: Literal["exhaustive", "guided", "newton"] = "newton"
    exact, complete, tried = seeds[:0], False, 0
    if network := regions.relu_map(dynamics):
        if len(network.offsets) <= regions.EXHAUSTIVE_UNITS:
            exact, complete = regions.search_every_region(network, rng)
            method, tried = "exhaustive", 2 ** len(network.offsets)
        else:
            method, (exact, tried) = "guided", regions.search_from(network, seeds, rng)
    # After a complete search, only slow points are left to find.
    seeds = thinned(seeds, 32) if complete else seeds
    points, speeds = _settle(dynamics, np.vstack([exact, seeds]))
    found = points[_unique(points, is_still(points, speeds))]
    quiet_rounds = 0
    for _ in range(0 if complete or not len(found) else ROUNDS):
        more, more_speeds = _settle(dynamics, _seeds_among(found, seeds, rng))
        points, speeds = np.vstack([points, more]), np.concatenate([speeds, more_speeds])
        known, found = len(found), points[_unique(points, is_still(points, speeds))]
        quiet_rounds = quiet_rounds + 1 if len(found) == known else 0
        if quiet_rounds >= (2 if len(found) > 3 else 1) or len(found) > len(seeds):
            break
    still = is_still(points, speeds)
    fixed, left_out = _as_orbits(dynamics, found)
    starts, converged = len(points) - len(exact), int(still[len(exact) :].sum())
    slow = _slow_points(dynamics, points, speeds, seeds)
    return fixed, slow, Search(method, complete, tried, starts, converged, left_out)


def fixed_orbit(dynamics: Dynamics, point: np.ndarray) -> Orbit:
    return Orbit(point[None], dynamics.modes(point[None])[0])


def _settle(dynamics: Dynamics, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if dynamics.size <= LARGE:
        return descend(dynamics, starts)
    points, speeds = descend(dynamics, thinned(starts, 50_000 // dynamics.size), 30, krylov=True)
    # Full Jacobians are kept for the few distinct points that came closest without arriving.
    order = np.argsort(speeds)
    order = order[_unique(points[order], np.isfinite(speeds[order]), 0.05)]
    best = order[~is_still(points, speeds)[order]][: max(2, 2000 // dynamics.size)]
    points[best], speeds[best] = descend(dynamics, points[best], 20)
    return points, speeds


def _seeds_among(found: np.ndarray, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Points between and beyond known fixed points: saddles lie between the states they divide."""
    count = len(seeds) // 2
    first, second = (found[rng.integers(len(found), size=count)] for _ in range(2))
    shares = rng.normal(0.5, 0.3, (count, 1))
    reach = np.maximum(seeds.std(0), 1.0) * 10 ** rng.uniform(-1.5, 0.5, (count, 1))
    return first + shares * (second - first) + reach * rng.normal(size=first.shape)


def _unique(points: np.ndarray, eligible: np.ndarray, tolerance: float = 1e-6) -> np.ndarray:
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
        joined = joined[(is_still(points, speeds) & beside) | (length(chords[joined]) < 1e-4)]
    tree.data[:] = np.isin(np.arange(len(chords)), joined)
    tree.eliminate_zeros()
    count, labels = connected_components(tree, directed=False)
    return [found[labels == label] for label in range(count)]


def _slow_points(
    dynamics: Dynamics, points: np.ndarray, speeds: np.ndarray, seeds: np.ndarray
) -> list[Orbit]:
    """The slowest points that are not fixed, well apart from each other and from fixed points."""
    usual = np.median(np.nan_to_num(length(dynamics.field(seeds)), nan=np.inf))
    radius, still = length(seeds.std(0)), is_still(points, speeds)
    inside = ((points >= seeds.min(0)) & (points <= seeds.max(0))).all(1)
    taken, slow = points[still], list[Orbit]()
    candidates = np.flatnonzero(~still & inside & (speeds < SLOW * usual))
    for point in points[candidates[np.argsort(speeds[candidates])]]:
        if len(slow) < MOST_SLOW_POINTS and (length(taken - point) > 0.25 * radius).all():
            taken = np.vstack([taken, point])
            slow.append(fixed_orbit(dynamics, point))
    return slow
