"""Bayesian optimisation of REBEL's thresholds and α over a finite pool of points, with BoTorch.

Points lie in the unit cube, and their last coordinate stands for α.
"""

from threading import Lock

import numpy as np
import torch

from xai_rebel.fitting.settings import RebelSettings

# BoTorch and GPyTorch switch their settings for the whole process.
_settings_lock = Lock()


def alphas_of(points: np.ndarray, settings: RebelSettings) -> np.ndarray:
    return np.interp(points[:, -1], (0, 1), settings.alpha_range)


def regrets(scores: np.ndarray) -> np.ndarray:
    """Each point's score less the best under the same α. `scores[i, j]` is point i under j's α.

    Wasserstein never exceeds L2, so an α that graded itself would slide to its lower bound.
    """
    scores = scores.clip(max=1e300)
    return scores.diagonal() - scores.min(0)


def draw_pool(leaders: np.ndarray, rng: np.random.Generator, settings: RebelSettings) -> np.ndarray:
    """Random points. Half of them vary `leaders` in a few coordinates, as good points cluster."""
    pool = rng.random((settings.pool, leaders.shape[1]))
    if len(leaders):
        copies = leaders[rng.integers(len(leaders), size=len(pool) // 2)]
        is_kept = rng.random(copies.shape) > settings.varied_coordinates / leaders.shape[1]
        pool[: len(copies)][is_kept] = copies[is_kept]
    return pool


def rank_by_promise(
    tried: np.ndarray,
    losses: np.ndarray,
    pool: np.ndarray,
    length_scales: np.ndarray,
    settings: RebelSettings,
) -> np.ndarray:
    """Orders the pool by expected improvement on the losses so far (Ament et al. 2023).

    The surrogate's length scales are given. Fitting them cost as much as a hundred simulations a
    round, and gave scales too long for a score that jumps with every term.
    """
    from botorch.acquisition import LogExpectedImprovement
    from botorch.models import SingleTaskGP
    from botorch.settings import validate_input_scaling
    from gpytorch.kernels import MaternKernel
    from scipy.stats import norm, rankdata

    # Normal scores of the ranks: a diverged candidate is merely the worst, not an outlier.
    merit = -norm.ppf(rankdata(losses) / (len(losses) + 1))
    kept = np.argsort(-merit, kind="stable")[: settings.most_observations]
    x, y = torch.from_numpy(tried[kept]), torch.from_numpy(merit[kept, None])
    kernel = MaternKernel(1.5, ard_num_dims=tried.shape[1]).double()
    kernel.lengthscale = torch.from_numpy(length_scales)
    noise = torch.full_like(y, settings.surrogate_noise)
    with _settings_lock, torch.no_grad(), validate_input_scaling(False):
        model = SingleTaskGP(x, y, noise, covar_module=kernel, outcome_transform=None)
        promise = LogExpectedImprovement(model.eval(), y.max())(torch.from_numpy(pool)[:, None])
    # Rounded, so that points which the surrogate cannot tell apart keep their order on any machine.
    return np.argsort(-promise.numpy().round(9), kind="stable")
