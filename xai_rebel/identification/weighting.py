"""How much each sample counts in the loss."""

from dataclasses import dataclass

import numpy as np

from xai_rebel.identification.samples import Samples
from xai_rebel.identification.shooting import persistence
from xai_rebel.identification.smoothing import NORMAL_MEDIAN

# Before any fit, misfit of this many standard deviations is expected on top of the noise.
FIRST_MISFIT = 0.01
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
    is_noise: bool
    noise: float  # as a share of the variance

    def precision(self, samples: Samples) -> np.ndarray:
        return (self.constant + self.proportional * samples.guess**2) ** -0.5

    @classmethod
    def from_roughness(cls, samples: Samples) -> "Weighting":
        constant, proportional = np.transpose(
            list(map(_noise_model, samples.roughness.T, samples.guess.T))
        )
        # Where the sampling is coarse, roughness is mostly signal.
        noise = np.mean((constant + proportional * samples.guess**2) / samples.scale**2)
        if not samples.is_resolved and (samples.kind == "map" or noise > 0.05):
            constant, proportional, noise = 0 * constant, 0 * proportional, 0.0
        misfit = (FIRST_MISFIT**2 + 0.03 * noise) * samples.scale**2
        return cls(constant + misfit, proportional, np.ones_like(constant), False, noise)

    @classmethod
    def from_residuals(cls, samples: Samples, path: np.ndarray) -> "Weighting":
        """White residuals are noise, modelled per variable; smooth ones are misfit, and pooled."""
        residuals = samples.values - path
        pooled = np.nanmean((residuals / samples.scale) ** 2) + 1e-12
        constant, proportional = pooled * samples.scale**2, np.zeros_like(samples.scale)
        anchor, first_rows = np.ones_like(constant), samples.bounds[:-1, None] + np.arange(8)
        first_noise = np.sqrt(
            np.mean(samples.roughness.take(first_rows, 0, mode="clip") ** 2, axis=(0, 1))
        )
        for i, (miss, x) in enumerate(zip(residuals.T, path.T, strict=True)):
            level, slope = _noise_model(miss, x)
            level += 1e-2 * np.nanmean(miss**2) + 1e-4 * constant[i]
            if pooled > 1e-9 and persistence(miss / np.sqrt(level + slope * x**2)) < WHITE:
                constant[i], proportional[i] = level, slope
            elif samples.is_resolved:
                anchor[i] = np.clip(
                    constant[i] ** 0.5 / (first_noise[i] + 1e-300), 1, STRONGEST_ANCHOR
                )
        return cls(
            constant, proportional, anchor, persistence(residuals / samples.scale) < WHITE, pooled
        )


def _noise_model(residuals: np.ndarray, signal: np.ndarray) -> tuple[float, float]:
    """The constant and proportional variance, by a likelihood with heavy tails for outliers."""
    seen = ~np.isnan(residuals)
    squares, power = residuals[seen] ** 2 + 1e-300, np.mean(signal[seen] ** 2)
    shares = np.geomspace(1, 1e-4, 13)[:, None]
    profiles = shares + (1 - shares) * signal[seen] ** 2 / power
    levels = np.median(squares / profiles, axis=1, keepdims=True) / NORMAL_MEDIAN**2
    deviance = (np.log(levels * profiles) + 7 * np.log1p(squares / (6 * levels * profiles))).sum(1)
    deviance[0] -= SIGNIFICANT
    level, share = levels[best := np.argmin(deviance), 0], shares[best, 0]
    return level * share, level * (1 - share) / power
