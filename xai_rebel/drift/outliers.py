"""Finds faulty samples by what the smoother makes of all the others."""

import numpy as np

from xai_rebel.drift.filters import smooth
from xai_rebel.drift.mode import Estimate
from xai_rebel.drift.observations import Observations
from xai_rebel.fitting import outliers
from xai_rebel.fitting.settings import DataSettings


def suspects(observed: Observations, settings: DataSettings) -> np.ndarray:
    """`(sample, channel)`: what stands out before there is a model."""
    data = observed.data
    ends = np.cumsum([len(trial) for trial in data.states])
    trials = [slice(end - len(trial), end) for trial, end in zip(data.states, ends, strict=True)]
    times = np.concatenate([data.time_of(k) for k in range(len(data))])
    return outliers.suspects(observed.values(), times, trials, settings)


def faulty(estimate: Estimate, values: np.ndarray, settings: DataSettings) -> np.ndarray:
    """Masks the outliers among `values`, of which the estimate may have seen only some."""
    fitted = estimate.likelihood.observed.values()
    # The filter is not shown a suspect until it is cleared, since a wild one could overflow it.
    is_far = np.abs(_surprises(estimate, fitted, values)) > settings.outlier_deviations
    confirmed = is_far & np.isnan(fitted)
    rest = np.where(confirmed, np.nan, values)
    return confirmed | outliers.peeled(
        lambda seen: _surprises(estimate, seen, seen), rest, settings
    )


def _surprises(estimate: Estimate, seen: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Standardised misses of the smoother that sees only `seen`.

    Their variance is R + P where the smoother has not seen the value, and R − P where it has.
    """
    fitted, noise = estimate.likelihood, estimate.noise
    likelihood = fitted.on(fitted.observed.with_values(seen))
    likelihood.nodes.blurs[:] = fitted.nodes.blurs
    if likelihood.value(estimate.weights, noise) == -np.inf:
        return np.full(values.shape, np.nan)
    smooth(likelihood, noise)
    H, tape, R = fitted.observed.readout, likelihood.tape, noise.observation_std**2
    P = np.einsum("ci,nij,cj->nc", H, tape.covariances[likelihood.samples], H)
    variances = np.where(np.isnan(seen), R + P, np.maximum(R - P, 1e-12 * R))
    return (values - tape.means[likelihood.samples] @ H.T) / np.sqrt(variances)
