"""Tells which modes and attractors of different networks are the same, and sums them up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Fate = Literal["fixed point", "oscillation", "chaos", "multistable", "undecided"]
# A finding recurs if this share of the networks show it.
RECURRING = 0.8
# The same mode or cycle may differ by these factors, and its patterns must overlap this much.
PERIOD_FACTOR, TIME_FACTOR, OVERLAP = 1.25, 2.0, 0.8
# The same attractor may lie this many standard deviations away, as a root mean square of regions.
DISTANCE = 0.4


@dataclass(frozen=True, eq=False)
class Reached:
    """An attractor, the `share` of states that lead to it, and its mean output as a `pattern`."""

    kind: Fate
    share: float
    period: float | None
    pattern: np.ndarray


@dataclass(frozen=True, eq=False)
class Mode:
    """A decay or a damped rotation. Its `pattern` has unit length, and is complex if it rotates."""

    time_constant: float
    period: float | None
    share: float
    pattern: np.ndarray


def recurs(count: int, among: int) -> bool:
    return count >= max(math.ceil(RECURRING * among - 1e-9), 2)


@dataclass(frozen=True)
class Spread:
    """The median and the range of a figure over networks."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Spread:
        return cls(float(np.median(values)), float(min(values)), float(max(values)))

    def __str__(self) -> str:
        median, low, high = (f"{float(f'{v:.3g}'):g}" for v in (self.median, self.low, self.high))
        return median if low == high else f"{median} ({low} to {high})"


@dataclass(frozen=True)
class Group[Item: (Mode, Reached)]:
    """One thing as several networks show it. The first member is the most typical."""

    members: tuple[Item, ...]

    def spread(self, figure: str) -> Spread | None:
        values = [getattr(member, figure) for member in self.members]
        return None if None in values else Spread.of(values)


def distance[Item: (Mode, Reached)](first: Item, second: Item) -> float:
    """The largest difference in units of what is allowed: up to 1, the two are the same."""
    if (first.period is None) != (second.period is None):
        return math.inf
    gaps = [0.0]
    if first.period and second.period:
        gaps.append(abs(math.log(first.period / second.period, PERIOD_FACTOR)))
    if isinstance(first, Reached):
        assert isinstance(second, Reached)
        rms = np.sqrt(np.mean((first.pattern - second.pattern) ** 2))
        return max(*gaps, rms / DISTANCE) if first.kind == second.kind else math.inf
    if first.period is None:  # A rotation is known by its period: its damping is far less certain.
        ratio = first.time_constant / second.time_constant
        gaps.append(abs(math.log(ratio, TIME_FACTOR)) if 0 < ratio < math.inf else math.inf)
    return max(*gaps, (1 - abs(np.vdot(first.pattern, second.pattern))) / (1 - OVERLAP))


def matches[Item: (Mode, Reached)](item: Item, networks: Sequence[Sequence[Item]]) -> list[Item]:
    """The nearest counterpart in each network that has one, the nearest first."""

    def gap(other: Item) -> float:
        return 0.0 if other is item else distance(item, other)

    nearest = (min(items, key=gap) for items in networks if items)
    return sorted((other for other in nearest if gap(other) <= 1), key=gap)


def grouped[Item: (Mode, Reached)](networks: Sequence[Sequence[Item]]) -> list[Group[Item]]:
    """Takes the item with the most and nearest counterparts, with those, until none is left."""
    left, groups = [list(items) for items in networks], []
    while any(left):
        options = [matches(item, left) for items in left for item in items]
        best = max(options, key=lambda m: (len(m), -sum(distance(m[0], other) for other in m[1:])))
        groups.append(Group(tuple(best)))
        left = [[item for item in items if item not in best] for items in left]
    return groups


def real_loadings(modes: Sequence[Mode]) -> np.ndarray:
    """`(mode, region)`: the first pattern at the phase of its peak, and the rest in step."""
    first = modes[0].pattern.astype(complex)
    # |Re(p e^{iφ})|² = (|p|² + Re(e^{2iφ} Σ p²)) / 2 is greatest at φ = −arg(Σ p²) / 2.
    first = first * np.exp(-0.5j * np.angle(np.sum(first**2)))
    first *= np.sign(first.real[np.abs(first.real).argmax()])
    turned = (mode.pattern * np.exp(1j * np.angle(np.vdot(mode.pattern, first))) for mode in modes)
    return np.array([pattern.real for pattern in turned])
