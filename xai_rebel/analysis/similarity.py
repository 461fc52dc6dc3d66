"""How alike the dynamics of several networks are. A batch reads this without loading torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from xai_rebel.core.plain import FORMAT, plain

Compared = Literal["output", "state"]
TARGETS: tuple[Compared, ...] = "output", "state"
LISTED = 20


@dataclass(frozen=True, eq=False, repr=False)
class Similarity:
    """`profiles` are `(network, half, curve, lag)`, as `response_profile` gives them.

    `motifs` holds the kinds of motif in each network's explanation, or None where it has none.
    """

    names: tuple[str, ...]
    target: str
    profiles: np.ndarray
    motifs: tuple[tuple[str, ...] | None, ...]

    @property
    def distances(self) -> pd.DataFrame:
        """The root mean square difference of two profiles, which is a metric."""
        points = self._points.mean(1) - self._points.mean((0, 1))
        products = points @ points.T
        squares = np.add.outer(*[products.diagonal()] * 2) - 2 * products
        return pd.DataFrame(np.sqrt(squares.clip(0)), list(self.names), list(self.names))

    @property
    def noise(self) -> pd.Series:
        """Each network's distance from itself, were its runs drawn again from the same trials.

        A half has twice the variance of the whole, so two halves lie √2 times as far apart.
        """
        apart = np.linalg.norm(self._points[:, 0] - self._points[:, 1], axis=1)
        return pd.Series(apart / np.sqrt(2), list(self.names))

    @property
    def map(self) -> pd.DataFrame:
        """`x` and `y` of each network, by classical multidimensional scaling."""
        return pd.DataFrame(self._scaling[0], list(self.names), ["x", "y"])

    @property
    def map_share(self) -> float:
        """The share of the squared distances that the map shows."""
        return self._scaling[1]

    @property
    def neighbours(self) -> pd.DataFrame:
        """Each network with its nearest, their distance and shared motifs, and its place."""
        apart = self.distances.to_numpy() + np.diag(np.full(len(self.names), np.inf))
        nearest = [self.names[k] for k in apart.argmin(1)]
        shared = map(self.shared_motifs, self.names, nearest, strict=True)
        table = {
            "network": self.names,
            "nearest": nearest,
            "distance": apart.min(1),
            "noise": self.noise.to_numpy(),
            "shared_motifs": [", ".join(kinds or ()) for kinds in shared],
        }
        return pd.DataFrame(table).join(self.map.reset_index(drop=True))

    def shared_motifs(self, first: str, second: str) -> tuple[str, ...] | None:
        """The kinds of motif that both have; None unless both came as explanations."""
        ours, theirs = (self.motifs[self.names.index(name)] for name in (first, second))
        return None if ours is None or theirs is None else tuple(sorted({*ours} & {*theirs}))

    def to_dict(self) -> dict[str, Any]:
        return plain(
            {
                "format": FORMAT,
                "names": self.names,
                "target": self.target,
                "distances": self.distances.to_numpy(),
                "neighbours": self.neighbours.to_dict("records"),
                "map_share": self.map_share,
            }
        )

    def __str__(self) -> str:
        lines = [f"Distances between the dynamics of the networks' {self.target}s, 0 if alike"]
        for row in self.neighbours.head(1 if len(self.names) == 2 else LISTED).itertuples():
            shared = f"; both have: {row.shared_motifs}" if row.shared_motifs else ""
            lines.append(
                f"  {row.network} is nearest to {row.nearest}, at {row.distance:.2f} "
                f"(from itself {row.noise:.2f}){shared}"
            )
        more = len(self.names) - LISTED
        return "\n".join(lines + [f"  … and {more} more"] * (more > 0))

    __repr__ = __str__

    @cached_property
    def _points(self) -> np.ndarray:
        """With weights 1 / lag, every octave of time scales counts alike."""
        curves, lags = self.profiles.shape[2:]
        weights = 1 / np.arange(1, lags + 1)
        scaled = self.profiles * np.sqrt(weights / weights.sum() / curves)
        return scaled.reshape(*scaled.shape[:2], -1)

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, float]:
        """The distances are Euclidean, so the scaling is the points' principal components."""
        points = self._points.mean(1) - self._points.mean((0, 1))
        left, sizes, _ = np.linalg.svd(points, full_matrices=False)
        places = left[:, :2] * sizes[:2]
        places *= np.sign(places[abs(places).argmax(0), [0, 1]])
        total = (sizes**2).sum()
        return places, float((sizes[:2] ** 2).sum() / total) if total else 1.0


def of_descriptions(described: Mapping[str, Mapping[str, Any]]) -> Similarity:
    """From each network's `motifs` and its profiles, by the first target that all of them have."""
    target = next(t for t in TARGETS if all(t in one for one in described.values()))
    profiles = np.array([one[target] for one in described.values()], float)
    motifs = tuple(
        None if one["motifs"] is None else tuple(one["motifs"]) for one in described.values()
    )
    return Similarity(tuple(described), target, profiles, motifs)
