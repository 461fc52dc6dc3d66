"""The second half of REBEL's score: how far a model's states lie from the true ones, as clouds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xai_rebel.core.distances import sinkhorn, wasserstein
from xai_rebel.fitting.settings import RebelSettings


@dataclass(frozen=True, eq=False)
class Attractor:
    """True states `(point, variable)`, and the `variance` of all that the system does.

    W₂² is the squared distance of the means plus W₂² of the centred clouds (Peyré and Cuturi 2019,
    remark 2.19). The first part counts against the whole variance. The second counts against the
    cloud's own, so that a small cycle after a large transient cannot be lost unnoticed.
    """

    states: np.ndarray
    variance: float
    settings: RebelSettings

    @cached_property
    def own_variance(self) -> float:
        """A fixed point has none, so there any motion that lasts is far from the truth."""
        return max(float(self.states.var(0).sum()), self.settings.still**2 * self.variance)

    @cached_property
    def allowance(self) -> float:
        """Two samples of one attractor differ too, by about as much as the true one's halves."""
        first, second = (half - half.mean(0) for half in np.array_split(self.states, 2))
        sampling = wasserstein(first, second, self.settings.cloud_points) / self.own_variance
        return self.settings.distance_slack + sampling

    def distances(self, clouds: np.ndarray) -> np.ndarray:
        """Of `(candidate, point, variable)` clouds, beyond the allowance. NaN marks a blow-up."""
        settings = self.settings
        distances = np.full(len(clouds), settings.largest_distance)
        is_finite = np.isfinite(clouds).all((1, 2))
        if settings.transport == "none" or not is_finite.any():
            return np.where(is_finite, 0.0, distances)
        means = clouds[is_finite].mean(1, keepdims=True)
        shifts = ((means[:, 0] - self.states.mean(0)) ** 2).sum(1) / self.variance
        shapes = self._between_centred(clouds[is_finite] - means) / self.own_variance
        distances[is_finite] = shifts + shapes - self.allowance
        return distances.clip(0, settings.largest_distance)

    def _between_centred(self, clouds: np.ndarray) -> np.ndarray:
        """Between (σ₁ − σ₂)² and σ₁² + σ₂². Where these nearly meet, no transport is solved."""
        truth, points = self.states - self.states.mean(0), self.settings.cloud_points
        ours, theirs = (clouds**2).sum(2).mean(1), (truth**2).sum(1).mean()
        distances = ours + theirs
        is_open = 2 * np.sqrt(ours * theirs) > self.settings.distance_slack * self.own_variance
        if is_open.any() and self.settings.transport == "sinkhorn":
            distances[is_open] = sinkhorn(truth, clouds[is_open], points)
        elif is_open.any():
            distances[is_open] = [wasserstein(truth, cloud, points) for cloud in clouds[is_open]]
        return distances
