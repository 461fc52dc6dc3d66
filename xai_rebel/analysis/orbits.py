"""Fixed points and cycles as the searches hold them: in scaled units and steps."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from xai_rebel.analysis.dynamics import NEUTRAL, length, thinned

# Shooting gives multipliers to about this accuracy.
NEUTRAL_PER_CYCLE = 1e-6


@dataclass(frozen=True, eq=False)
class Orbit:
    """A cycle of `period` steps, or with period 0 a fixed point or a connected set of them.

    `modes` are logarithms of multipliers, slowest first: over one step for a fixed point, and
    over one period for a cycle, leaving out a flow's trivial multiplier along the orbit.
    """

    states: np.ndarray
    modes: np.ndarray
    period: float = 0.0
    dimension: int = 0
    blur: float = 1e-6  # how far rounding may have displaced it, relative to its size

    @property
    def unstable_directions(self) -> int:
        return int((self.modes.real > self._neutral).sum())

    @property
    def neutral_directions(self) -> int:
        return int((abs(self.modes.real) <= self._neutral).sum())

    @property
    def stable(self) -> bool:
        """Whether every direction contracts, except those along a set of fixed points."""
        return not self.unstable_directions and self.neutral_directions <= self.dimension

    @property
    def _neutral(self) -> float:
        return NEUTRAL_PER_CYCLE if self.period else NEUTRAL

    def coincides(self, other: Orbit) -> bool:
        if abs(self.period - other.period) > 1e-5 * self.period:
            return False
        # A flow's samples fall anywhere along its orbit, and a set's anywhere within it.
        spacing = 0.0 if self.period % 1 == 0 else length(np.diff(self.states, axis=0)).max()
        slack = max(spacing, resolution(self.states) if self.dimension else 0.0)
        gap = distance_to(self.states, other.states[:1])[0]
        return bool(gap <= slack + 10 * max(self.blur, other.blur) * (1 + length(self.states[0])))


def distance_to(cloud: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cdist(points, cloud).min(1)


def resolution(cloud: np.ndarray) -> float:
    """How far a further sample of the same set may lie from the nearest of these."""
    if len(cloud) < 2:
        return 0.0
    gaps = cdist(thinned(cloud, 64), cloud)
    return float(2 * np.partition(gaps, 1, axis=1)[:, 1].max())


def extent(states: np.ndarray) -> float:
    return float(length(np.ptp(states, axis=0)))


def distinct(orbits: list[Orbit]) -> list[Orbit]:
    kept: list[Orbit] = []
    for orbit in orbits:
        if not any(other.coincides(orbit) for other in kept):
            kept.append(orbit)
    return kept
