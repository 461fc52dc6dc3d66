"""Bayesian optimisation over a finite pool of points, with BoTorch."""

from threading import Lock

import numpy as np
import torch

# The surrogate's settings are fixed. Fitting them cost as much as a hundred simulations a round,
# and gave length scales too long for a score that jumps with every term.
REACH, LAST_REACH, NOISE = 0.08, 2.0, 0.2
MOST_OBSERVATIONS = 400
# BoTorch and GPyTorch switch their settings for the whole process.
_settings_lock = Lock()


def rank_by_promise(tried: np.ndarray, losses: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Orders a pool of points in the unit cube by expected improvement on the losses so far.

    The loss is taken to change quickly along every axis but the last.
    """
    from botorch.acquisition import LogExpectedImprovement
    from botorch.models import SingleTaskGP
    from botorch.settings import validate_input_scaling
    from gpytorch.kernels import MaternKernel
    from scipy.stats import norm, rankdata

    # Normal scores of the ranks: a diverged candidate is merely the worst, not an outlier.
    merit = -norm.ppf(rankdata(losses) / (len(losses) + 1))
    kept, axes = np.argsort(-merit, kind="stable")[:MOST_OBSERVATIONS], tried.shape[1] - 1
    x, y = torch.from_numpy(tried[kept]), torch.from_numpy(merit[kept, None])
    kernel = MaternKernel(1.5, ard_num_dims=axes + 1).double()
    kernel.lengthscale = x.new_tensor([REACH * axes**0.5] * axes + [LAST_REACH])
    with _settings_lock, torch.no_grad(), validate_input_scaling(False):
        model = SingleTaskGP(
            x, y, torch.full_like(y, NOISE), covar_module=kernel, outcome_transform=None
        )
        promise = LogExpectedImprovement(model.eval(), y.max())(torch.from_numpy(pool)[:, None])
    return np.argsort(-promise.numpy(), kind="stable")
