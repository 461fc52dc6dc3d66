"""Finds faulty samples, of which one can spoil a least-squares fit.

A sample is faulty if it lies far from what all the others say of it. Before there is a model only
its neighbours can speak, and a sharp but real feature looks the same. So those samples are
suspects: they are left out of a first fit, which then judges every sample.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from xai_rebel.core.trajectories import Trajectories
from xai_rebel.fitting import smoothing
from xai_rebel.fitting.settings import DataSettings

MOST_NAMED = 5


@dataclass(frozen=True)
class Outlier:
    """A value that was left out of the fit. Trials and samples count from 0."""

    trial: int
    sample: int
    variable: str
    value: float


def peeled(
    surprises: Callable[[np.ndarray], np.ndarray], values: np.ndarray, settings: DataSettings
) -> np.ndarray:
    """Masks the outliers among `(sample, variable)` values, the worst of each neighbourhood first.

    `surprises` gives each value's distance from what the other values predict, in standard
    deviations up to a common factor, and NaN for a missing one. An outlier makes its neighbours
    surprising too, which ends when it is left out.
    """
    faulty = np.zeros(values.shape, bool)
    for _ in range(settings.outlier_rounds):
        sizes = np.abs(surprises(np.where(faulty, np.nan, values)))
        sizes = np.nan_to_num(sizes) * (sizes > _limits(sizes, settings))
        worst = maximum_filter1d(sizes.max(1), 2 * settings.noise_order + 1)
        found = (sizes > 0) & (sizes == worst[:, None])
        if not found.any():
            break
        faulty |= found
    return faulty


def suspects(
    values: np.ndarray, times: np.ndarray, trials: Sequence[slice], settings: DataSettings
) -> np.ndarray:
    """Masks the samples that stand out from a polynomial through their neighbours."""
    least = settings.least_outlier * np.nanstd(values, axis=0)

    def surprises(x: np.ndarray, floor: float) -> np.ndarray:
        own = [smoothing.surprises(times[t], x[t, 0], settings.noise_order) for t in trials]
        return np.maximum(np.abs(np.concatenate(own)), floor / settings.outlier_deviations)[:, None]

    masks = [
        peeled(lambda x, floor=floor: surprises(x, floor), x[:, None], settings)  # type: ignore[misc]
        for x, floor in zip(values.T, least, strict=True)
    ]
    # Where many samples stand out, that is what the system does.
    return np.hstack([mask & (mask.mean() <= settings.most_outliers) for mask in masks])


def listed(data: Trajectories, rows: np.ndarray, faulty: np.ndarray) -> tuple[Outlier, ...]:
    """From a `(sample, variable)` mask, whose samples are these `rows` of all trials end to end."""
    firsts, outliers = np.cumsum([0, *map(len, data.states)]), []
    for place, variable in np.argwhere(faulty):
        trial = int(np.searchsorted(firsts, rows[place], "right")) - 1
        sample = int(rows[place] - firsts[trial])
        value = float(data.states[trial][sample, variable])
        outliers.append(Outlier(trial, sample, data.names[variable], value))
    return tuple(outliers)


def describe_outliers(outliers: Sequence[Outlier]) -> list[str]:
    """One sentence, or nothing."""
    if not outliers:
        return []
    has_trials = any(outlier.trial for outlier in outliers)
    places = [
        f"{outlier.variable} at sample {outlier.sample}" + f" of trial {outlier.trial}" * has_trials
        for outlier in outliers[:MOST_NAMED]
    ]
    rest = f" and {len(outliers) - MOST_NAMED} more" * (len(outliers) > MOST_NAMED)
    return [f"Left out as outliers, counting from 0: {', '.join(places)}{rest}."]


def _limits(sizes: np.ndarray, settings: DataSettings) -> np.ndarray:
    """By the median size of the whole series or of the neighbourhood, whichever is larger."""
    limits = np.full(sizes.shape, np.inf)
    for own, limit in zip(sizes.T, limits.T, strict=True):
        if (seen := np.isfinite(own)).any():
            local = median_filter(own[seen], settings.outlier_neighbourhood, mode="mirror")
            limit[seen] = np.maximum(local, np.median(own[seen]))
    return settings.outlier_deviations * limits / smoothing.NORMAL_MEDIAN
