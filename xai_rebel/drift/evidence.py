"""Noise levels and prior scales that maximise the Laplace approximation of the evidence."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve
from scipy.optimize import minimize

from xai_rebel.drift.mode import OVERFLOW_COST, Estimate, precision_root, spread_of

# Both updates hold the weights' linearisation fixed, so neither may go far in one round.
STRIDE = np.log(3.0)
SCALE_NUDGE, NOISE_NUDGE = 1e-4, 0.05
# Standard deviation of a log scale around its first guess. It tames what the data leave open.
SCALE_DOUBT = 1.5


@dataclass(frozen=True)
class Scales:
    """The logs of a prior's scales, of which the `free` ones are to be learned."""

    weight_std: Callable[[np.ndarray], np.ndarray]
    logs: np.ndarray
    free: np.ndarray
    guess: np.ndarray


def tune_scales(estimate: Estimate, scales: Scales) -> Scales:
    score, information = estimate.quadratic
    pull = score + information @ estimate.weights

    def cost(logs: np.ndarray) -> tuple[float, np.ndarray]:
        std = scales.weight_std(logs)
        root = precision_root(information, std)
        mode = cho_solve((root, True), std * pull, check_finite=False)
        variances = (spread_of(root) ** 2).sum(1)
        nudged = [scales.weight_std(logs + step) for step in SCALE_NUDGE * np.eye(len(logs))]
        slopes = np.log(nudged / std) / SCALE_NUDGE @ (1 - mode**2 - variances)
        away = (logs - scales.guess) / SCALE_DOUBT
        value = np.log(root.diagonal()).sum() - (std * mode - estimate.weights) @ pull / 2
        return value + away @ away / 2, slopes + away / SCALE_DOUBT

    reach = STRIDE * scales.free
    return replace(scales, logs=_descend(cost, scales.logs, -reach, reach, evaluations=6))


def tune_noise(estimate: Estimate, free: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """New flat noise levels, allowing for the share of the noise that the weights have absorbed."""
    likelihood, weights, noise = estimate.likelihood, estimate.weights, estimate.noise
    levels, spread = noise.flat(), estimate.std[:, None] * estimate.spread()
    covariance = spread @ spread.T

    def changed(logs: np.ndarray) -> np.ndarray:
        new = levels.copy()
        new[free] *= np.exp(logs)
        return new

    def absorbed(step: np.ndarray) -> float:
        nudged = likelihood.quadratic(weights, noise.with_flat(changed(NOISE_NUDGE * step)))
        lost = estimate.quadratic.information - nudged.information
        return max(np.vdot(covariance, lost) / (2 * NOISE_NUDGE), 0.0)

    # The 1 is a flat prior on each level, not on its log, so that none collapses to zero.
    lift = 1.0 + np.array([absorbed(step) for step in np.eye(free.sum())])

    def cost(logs: np.ndarray) -> tuple[float, np.ndarray]:
        value, _, by_logs = likelihood.slope(weights, noise.with_flat(changed(logs)))
        loss = estimate.log_likelihood - value - lift @ logs
        return min(loss, OVERFLOW_COST), -by_logs[free] - lift

    start = np.zeros(free.sum())
    down = np.maximum(np.log(floor[free] / levels[free]), -STRIDE)
    return changed(_descend(cost, start, down, start + STRIDE, evaluations=15))


def _descend(
    cost: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    down: np.ndarray,
    up: np.ndarray,
    evaluations: int,
) -> np.ndarray:
    bounds = np.column_stack([start + down, start + up])
    options = {"maxfun": evaluations, "gtol": 0.1}
    return minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
