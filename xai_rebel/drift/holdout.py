"""Forecast errors on samples that a fit has not seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xai_rebel.core.errors import InputError
from xai_rebel.drift.likelihood import Likelihood
from xai_rebel.drift.mode import Estimate
from xai_rebel.drift.observations import Observations
from xai_rebel.fitting.holdout import portion


@dataclass(frozen=True)
class HeldOut:
    """Squared error over each channel's whole variance, on the last `share` of every trial.

    The model scored is a separate fit to the rest. Observation noise counts as unexplained.
    """

    share: float
    one_step: float  # forecasting each sample from all earlier ones
    persistence: float  # repeating the previous sample: the figure that one_step should beat
    free_run: float  # running on from the last fitted sample without noise or correction

    def __str__(self) -> str:
        return (
            f"Error on the last {self.share:.0%}, fitted without it, as a share of the whole "
            "series' variance: "
            f"{self.one_step:.3g} one step ahead (repeating the last sample: "
            f"{self.persistence:.3g}), {self.free_run:.3g} in a free run."
        )


def check_share(share: float) -> None:
    if not 0 <= share < 1:
        raise InputError(f"holdout is {share}: pass a share from 0 up to, but not including, 1.")


def hold_out(
    observed: Observations, share: float, fit: Callable[[Observations], Estimate]
) -> HeldOut | None:
    """None if nothing is held out, or too little would remain to fit or to score."""
    lengths, values = [len(trial) for trial in observed.data.states], observed.values()
    parts = zip(lengths, portion(lengths, 1 - share, 1), strict=True)
    late = np.concatenate([np.arange(length) >= max(part.start, 1) for length, part in parts])
    early = observed.with_values(np.where(late[:, None], np.nan, values))
    if np.isnan(values[late]).all():
        return None
    try:
        early.require_enough()
    except InputError:
        return None
    estimate = fit(early)

    def forecasts(likelihood: Likelihood) -> np.ndarray:
        likelihood.value(estimate.weights, estimate.noise)
        return likelihood.tape.points[likelihood.samples[late] - 1, -1, 0] @ observed.readout.T

    def unexplained(forecast: np.ndarray) -> float:
        misses = (forecast - values[late]) ** 2 / np.nanvar(values, 0)
        return float(
            np.nan_to_num(misses[~np.isnan(values[late])], nan=np.inf, posinf=np.inf).mean()
        )

    present = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    previous = np.take_along_axis(values, np.maximum.accumulate(present), 0)[np.roll(late, -1)]
    with np.errstate(all="ignore"):
        following = estimate.likelihood.on(observed)
        if estimate.likelihood.is_blurred:
            following.blur(estimate.weights, estimate.noise)
        one_step, free_run = forecasts(following), forecasts(estimate.likelihood.on(early))
        return HeldOut(share, *map(unexplained, (one_step, previous, free_run)))


def summary(
    log_likelihood: float,
    held_out: HeldOut | None,
    settings: dict[str, np.ndarray],
    estimated: tuple[str, ...] = (),
) -> list[str]:
    """The lines that every fit prints: its scores, then its settings."""
    rows = [
        f"  {name:16}{', '.join(f'{value:.3g}' for value in values)}"
        + " (from the data)" * (name in estimated)
        for name, values in settings.items()
    ]
    scores = f"Log-likelihood {log_likelihood:.1f}.", str(held_out or "No samples were held out.")
    return [*scores, *rows]
