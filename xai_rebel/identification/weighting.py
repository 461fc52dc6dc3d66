"""How much each sample counts in the loss."""

from dataclasses import dataclass

import numpy as np

from xai_rebel.identification.samples import Samples
from xai_rebel.identification.shooting import persistence

# Before any fit, misfit of this many standard deviations is expected on top of the noise.
FIRST_MISFIT = 0.1
WHITE = 0.4
STRONGEST_ANCHOR = 300.0
# Twice the log-likelihood that noise must gain by growing with the signal.
SIGNIFICANT = 12.0


@dataclass(frozen=True)
class Weighting:
    """Each variable's variance is `constant + proportional · x²`.

    A trial's first sample counts `anchor` times more. Misfit grows along a run while the start
    has only noise, and the user will simulate from that start.
    """

    constant: np.ndarray
    proportional: np.ndarray
    anchor: np.ndarray
    is_noise: bool = False

    def precision(self, samples: Samples) -> np.ndarray:
        return (self.constant + self.proportional * samples.guess**2) ** -0.5

    @classmethod
    def from_roughness(cls, samples: Samples) -> "Weighting":
        variance = (FIRST_MISFIT * samples.scale) ** 2 + samples.is_resolved * samples.noise**2
        return cls(variance, np.zeros_like(variance), np.ones_like(variance))

    @classmethod
    def from_residuals(cls, samples: Samples, path: np.ndarray) -> "Weighting":
        """White residuals are noise, modelled per variable; smooth ones are misfit, and pooled."""
        residuals = samples.values - path
        pooled = np.nanmean((residuals / samples.scale) ** 2) + 1e-12
        constant, proportional = pooled * samples.scale**2, np.zeros_like(samples.scale)
        anchor = np.ones_like(constant)
        for i, (miss, x) in enumerate(zip(residuals.T, samples.guess.T, strict=True)):
            if pooled > 1e-9 and persistence(miss) < WHITE:
                seen = ~np.isnan(miss)
                floor = 1e-3 * constant[i]
                constant[i], proportional[i] = _noise_model(miss[seen] ** 2 + floor, x[seen] ** 2)
            elif samples.is_resolved:
                anchor[i] = np.clip(
                    constant[i] ** 0.5 / (samples.noise[i] + 1e-300), 1, STRONGEST_ANCHOR
                )
        return cls(constant, proportional, anchor, persistence(residuals / samples.scale) < WHITE)


def _noise_model(squared_residuals: np.ndarray, squared_signal: np.ndarray) -> tuple[float, float]:
    """Maximum likelihood over the share of the variance that is constant."""
    shares = np.geomspace(1, 1e-3, 10)[:, None]
    profiles = shares + (1 - shares) * squared_signal / squared_signal.mean()
    levels = (squared_residuals / profiles).mean(1)
    deviance = len(squared_signal) * np.log(levels) + np.log(profiles).sum(1)
    deviance[0] -= SIGNIFICANT
    best = np.argmin(deviance)
    return levels[best] * shares[best, 0], levels[best] * (
        1 - shares[best, 0]
    ) / squared_signal.mean()
