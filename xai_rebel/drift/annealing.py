"""Fits a drift from a cold start by lowering the diffusion in stages.

With a large diffusion the filter follows the samples, and the fit is nearly a linear regression.
Each stage then starts close to its own optimum, clear of the local ones that a small diffusion has.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xai_rebel.core.errors import InputError
from xai_rebel.core.progress import report_progress
from xai_rebel.drift.evidence import STRIDE, Scales, tune_noise, tune_scales
from xai_rebel.drift.mode import Estimate, climb, polish
from xai_rebel.drift.observations import Noise, Observations
from xai_rebel.fitting.settings import Settings

MOST_ROUNDS = 20
STEPS_PER_ROUND = 4
# Rounds end once no level or scale changes by more than this share.
SETTLED = 0.08
# An estimated level stays above this share of its starting value.
LOWEST_SHARE = 1e-3
NO_SCALES = Scales(np.exp, np.empty(0), np.empty(0, bool), np.empty(0))


class Annealed(NamedTuple):
    estimate: Estimate
    log_scales: np.ndarray
    losses: tuple[float, ...]  # minus the log posterior density: at first, by round, and at last


def loose_noise(observed: Observations, given: Noise) -> Noise:
    """Levels so large that they explain the samples with no drift at all."""
    jumps = observed.jumps()
    diffusion = observed.per_state(jumps) / np.sqrt(observed.interval)
    diffusion[observed.hidden()] /= 10
    return Noise(
        np.fmax(diffusion, given.diffusion),
        np.where(np.isnan(given.observation_std), jumps / 2, given.observation_std),
    )


def anneal(estimate: Estimate, given: Noise, scales: Scales = NO_SCALES) -> Annealed:
    """Moves the noise to its `given` levels, learning those that are NaN, and the free scales."""
    annealed = _settled(estimate, given, scales)
    estimate, observed = annealed.estimate, estimate.likelihood.observed
    added = estimate.noise.diffusion**2 * observed.interval / observed.spread() ** 2
    is_coarse = added[~observed.hidden()].max() > Settings().drift.coarse_share
    if is_coarse and observed.kind == "flow" and not estimate.likelihood.is_blurred:
        estimate.likelihood.blur(estimate.weights, estimate.noise)
        again = _settled(replace(estimate), given, replace(scales, logs=annealed.log_scales))
        annealed = again._replace(losses=annealed.losses + again.losses[1:])
    estimate = polish(climb(_runnable(annealed.estimate), 2 * STEPS_PER_ROUND))
    return Annealed(estimate, annealed.log_scales, (*annealed.losses, -estimate.log_density))


def _settled(estimate: Estimate, given: Noise, scales: Scales) -> Annealed:
    """Rounds of steps in the weights, the noise and the scales, until the last two stay."""
    likelihood, target = estimate.likelihood, given.flat()
    free, floor = np.isnan(target), LOWEST_SHARE * loose_noise(likelihood.observed, given).flat()
    losses = [-estimate.log_density]
    for done in range(MOST_ROUNDS):
        report_progress("Fitting the drift", done / MOST_ROUNDS)
        estimate = climb(_runnable(estimate), STEPS_PER_ROUND)
        losses.append(-estimate.log_density)
        levels, std, change = estimate.noise.flat(), estimate.std, 0.0
        lowered = np.where(levels > floor, np.fmax(levels / np.exp(STRIDE), target), target)
        new = np.where(free, tune_noise(estimate, free, floor) if free.any() else 0.0, lowered)
        if scales.free.any():
            before, scales = scales.logs, tune_scales(estimate, scales)
            std, change = scales.weight_std(scales.logs), np.abs(scales.logs - before).max()
        estimate = replace(estimate, std=std, noise=given.with_flat(new))
        if change < SETTLED and np.allclose(new, levels, rtol=SETTLED, atol=0.0):
            break
    return Annealed(estimate, scales.logs, tuple(losses))


def _runnable(estimate: Estimate) -> Estimate:
    likelihood, is_blurred = estimate.likelihood, estimate.likelihood.is_blurred
    likelihood.shorten_steps(estimate.weights, estimate.noise)
    if is_blurred:
        likelihood.blur(estimate.weights, estimate.noise)
    estimate = replace(estimate)  # forgets what was computed with longer steps
    if estimate.log_likelihood == -np.inf:
        raise InputError(
            "The filter overflows on these samples: sample more finely, split the trials at long "
            "gaps, or allow more noise."
        )
    return estimate
