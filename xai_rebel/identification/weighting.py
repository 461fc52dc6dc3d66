"""How much each sample counts in the loss."""

from dataclasses import dataclass, replace

import numpy as np

from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.smoothing import NORMAL_MEDIAN
from xai_rebel.identification.residuals import persistence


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
    def from_roughness(cls, samples: Samples) -> Weighting:
        settings = samples.settings.series
        scale, guess = samples.scale[: samples.measured], samples.guess[:, : samples.measured]
        pairs = zip(samples.roughness.T[: samples.measured], guess.T, strict=True)
        constant, proportional = np.transpose(
            [_noise_model(*pair, settings.significant) for pair in pairs]
        )
        # Where the sampling is coarse, roughness is mostly signal.
        noise = np.mean((constant + proportional * guess**2) / scale**2)
        if not samples.is_resolved and (samples.kind == "map" or noise > settings.coarse_noise):
            constant, proportional, noise = 0 * constant, 0 * proportional, 0.0
        misfit = (settings.first_misfit**2 + settings.first_misfit_of_noise * noise) * scale**2
        measured = cls(constant + misfit, proportional, np.ones_like(constant), False, noise)
        return measured._with_hidden(samples)

    @classmethod
    def from_residuals(cls, samples: Samples, path: np.ndarray) -> Weighting:
        """White residuals are noise, modelled per variable; smooth ones are misfit, and pooled."""
        scale, path = samples.scale[: samples.measured], path[:, : samples.measured]
        residuals, settings = samples.values[:, : samples.measured] - path, samples.settings.series
        pooled = np.nanmean((residuals / scale) ** 2) + 1e-12
        constant, proportional = pooled * scale**2, np.zeros_like(scale)
        anchor, first_rows = np.ones_like(constant), samples.bounds[:-1, None] + np.arange(8)
        first_noise = np.sqrt(
            np.mean(samples.roughness.take(first_rows, 0, mode="clip") ** 2, axis=(0, 1))
        )
        for i, (miss, x) in enumerate(zip(residuals.T, path.T, strict=True)):
            level, slope = _noise_model(miss, x, settings.significant)
            level += 1e-2 * np.nanmean(miss**2) + 1e-4 * constant[i]
            if pooled > 1e-9 and persistence(miss / np.sqrt(level + slope * x**2)) < settings.white:
                constant[i], proportional[i] = level, slope
            elif samples.is_resolved:
                anchor[i] = np.clip(
                    constant[i] ** 0.5 / (first_noise[i] + 1e-300), 1, settings.strongest_anchor
                )
        is_noise = persistence(residuals / scale) < settings.white
        return cls(constant, proportional, anchor, is_noise, pooled)._with_hidden(samples)

    def _with_hidden(self, samples: Samples) -> Weighting:
        """At the joints of windows, a hidden variable weighs as much as a typical measured one."""
        count, more = samples.measured, (0, samples.hidden)
        variances = self.constant + self.proportional * (samples.guess[:, :count] ** 2).mean(0)
        hidden = np.mean(variances / samples.scale[:count] ** 2) * samples.scale[count:] ** 2
        return replace(
            self,
            constant=np.append(self.constant, hidden),
            proportional=np.pad(self.proportional, more),
            anchor=np.pad(self.anchor, more, constant_values=1.0),
        )


def _noise_model(
    residuals: np.ndarray, signal: np.ndarray, significant: float
) -> tuple[float, float]:
    """The constant and proportional variance, by a likelihood with heavy tails for outliers."""
    seen = ~np.isnan(residuals)
    squares, power = residuals[seen] ** 2 + 1e-300, np.mean(signal[seen] ** 2)
    shares = np.geomspace(1, 1e-4, 13)[:, None]
    profiles = shares + (1 - shares) * signal[seen] ** 2 / power
    levels = np.median(squares / profiles, axis=1, keepdims=True) / NORMAL_MEDIAN**2
    deviance = (np.log(levels * profiles) + 7 * np.log1p(squares / (6 * levels * profiles))).sum(1)
    deviance[0] -= significant
    level, share = levels[best := np.argmin(deviance), 0], shares[best, 0]
    return level * share, level * (1 - share) / power
