"""The haemodynamic response, and its undoing."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.core.trajectories import as_trials
from xai_rebel.networks.training.autoregression import Autoregression, fit_autoregression
from xai_rebel.networks.training.series import Series

SECONDS = 32.0
REPETITION_TIMES = (0.1, 6.0)
NOISE_RATIOS = torch.logspace(-3, 0, 13, dtype=torch.float64)


def response_kernel(hrf: Any, dt: float) -> Tensor | None:
    """SPM's canonical response at lags 0, dt, ... for True, or the user's own; it sums to 1."""
    if hrf is None or hrf is False:
        return None
    if hrf is not True:
        kernel = as_trials(hrf, "the haemodynamic response")[0][0].flatten()
    elif REPETITION_TIMES[0] <= dt <= REPETITION_TIMES[1]:
        t = torch.arange(0, SECONDS, dt, dtype=torch.float64)
        peak, undershoot = (t**k * (-t).exp() / math.factorial(k) for k in (5, 15))
        kernel = peak - undershoot / 6
    else:
        raise InputError(
            f"The sampling interval is {dt:g}, but the haemodynamic response needs the repetition "
            "time in seconds: pass it as dt."
        )
    if not kernel.sum() > 0 or len(kernel) < 2:
        raise InputError("The haemodynamic response must have two or more values of positive sum.")
    return kernel / kernel.sum()


@dataclass(frozen=True)
class Deconvolution:
    """Estimates the neural signal y in x = kernel ∗ y + noise by Wiener's filter.

    y[t] shows only in later scans. Where those are not to be had, as at the origin of a forecast,
    an autoregression on the scans so far supplies them.
    """

    kernel: Tensor
    # Weights of x[t − reach], ..., x[t + reach] in y[t].
    taps: Tensor
    scans: Autoregression

    @classmethod
    def fit(cls, series: Series, kernel: Tensor) -> Deconvolution:
        reach, size = len(kernel), 16 * len(kernel)
        transfer = torch.fft.rfft(kernel, size)
        inverse = transfer.conj() / (transfer.abs() ** 2 + _noise_ratio(series, kernel))
        taps = torch.fft.irfft(inverse, size)[torch.arange(reach, -reach - 1, -1)]
        # Where the response nearly vanishes its inverse rings for long, and a hard cut would
        # distort all frequencies.
        taps = taps * torch.hann_window(len(taps) + 2, periodic=False, dtype=taps.dtype)[1:-1]
        return cls(kernel, taps / taps.sum(), fit_autoregression(series))

    def recent(self, series: Series, origins: Tensor, lags: int) -> Tensor:
        """y[t], y[t − 1], ... as `(origin, lag, channel)`, from the scans up to each origin t."""
        reach, series = len(self.kernel), self.scans.filled(series)
        before = series.around(series.x, range(1 - lags - reach, 1), origins)
        inputs = series.around(series.u, range(reach), origins)
        after = self.scans.forecast(self.scans.past(series)[origins], inputs)
        return self._filtered(torch.cat([before, after], 1)).flip(1)

    def whole(self, series: Series) -> Series:
        """y from all the scans of each stretch."""
        reach, series = len(self.kernel), self.scans.filled(series)
        ends = series.last.unique()
        inputs = series.u[ends, None].expand(-1, reach, -1)
        after = self.scans.forecast(self.scans.past(series)[ends], inputs)
        extended = (
            torch.cat([x[:1].expand(reach, -1), x, more])
            for x, more in zip(series.x.split(series.lengths), after, strict=True)
        )
        return replace(series, x=torch.cat([self._filtered(x) for x in extended]))

    def observed(self, recent: Tensor, forecast: Tensor) -> Tensor:
        """The scans `(origin, step, channel)` for a forecast of y that continues `recent`."""
        course = torch.cat([recent[:, : len(self.kernel) - 1].flip(1), forecast], 1)
        return course.unfold(1, len(self.kernel), 1) @ self.kernel.flip(0)

    def _filtered(self, x: Tensor) -> Tensor:
        return x.unfold(-2, len(self.taps), 1) @ self.taps


def _noise_ratio(series: Series, kernel: Tensor) -> Tensor:
    """The λ for which a spectrum ∝ |H|² + λ has the greatest Whittle likelihood."""
    periodograms, gains = [], []
    for x in series.interpolated().x.split(series.lengths):
        taper = torch.hann_window(len(x) + 2, periodic=False, dtype=x.dtype)[1:-1, None]
        size = max(len(x), len(kernel))
        periodograms.append(torch.fft.rfft(x * taper, size, 0).abs().square().mean(1) / len(x))
        gains.append(torch.fft.rfft(kernel, size).abs().square())
    spectra = torch.cat(gains) + NOISE_RATIOS[:, None]
    deviance = (torch.cat(periodograms) / spectra).mean(1).log() + spectra.log().mean(1)
    return NOISE_RATIOS[deviance.argmin()]
