"""Whether residuals are white noise, or hold structure that a model has missed."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.settings import SeriesSettings


def persistence(residuals: np.ndarray) -> float:
    """Correlation of neighbouring residuals: 0 for noise, near 1 for misfit."""
    jumps = np.diff(residuals, axis=0)
    if np.isnan(jumps).all():
        return 0.0
    return float(1 - np.nanmean(jumps**2) / (2 * np.nanmean(residuals**2) + 1e-300))


def memory(residuals: np.ndarray, settings: SeriesSettings, first_lag: int = 1) -> np.ndarray:
    """Per column of `(sample, variable)`, roughly the share that earlier residuals predict.

    That is the sum of squared autocorrelations, up to 1. It counts as 0 where it is small, or where
    chance explains it: for n samples of white noise, n times the sum is χ² (Box and Pierce 1970).
    """
    counts, values = np.isfinite(residuals).sum(0).clip(1), np.nan_to_num(residuals)
    lags = first_lag + np.arange(np.clip(len(values) // 5, 1, settings.lags))
    covariances = np.array([(values[lag:] * values[:-lag]).sum(0) for lag in lags])
    total = ((covariances / ((values**2).sum(0) + 1e-300)) ** 2).sum(0)
    share = total - len(lags) / counts
    is_real = counts * total > chdtri(len(lags), settings.false_alarm)
    return np.where(is_real & (share > settings.least_memory), share.clip(max=1.0), 0.0)


def is_white(samples: Samples) -> bool:
    """Whether samples of a flow are uncorrelated, so that no search is needed.

    That would prove nothing of a map, since the logistic map's chaos is uncorrelated too.
    """
    settings, values = samples.settings.series, samples.values[:, : samples.measured]
    if samples.kind == "map" or samples.inputs.size or len(values) < settings.fewest_for_white:
        return False
    return not memory(values - np.nanmean(values, 0), replace(settings, least_memory=0.0)).any()
