"""Bayesian optimisation over a finite pool of points, with BoTorch."""

import warnings

import numpy as np
import torch

MOST_OBSERVATIONS = 64
FIT_ITERATIONS = 12


def rank_by_promise(tried: np.ndarray, losses: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Orders a pool of points in the unit cube by expected improvement on the losses so far."""
    from botorch.acquisition import LogExpectedImprovement
    from botorch.models import SingleTaskGP
    from botorch.optim.fit import fit_gpytorch_mll_scipy
    from gpytorch.mlls import ExactMarginalLogLikelihood
    from scipy.stats import norm, rankdata

    # Normal scores of the ranks: a diverged candidate is merely the worst, not an outlier.
    merit = -norm.ppf(rankdata(losses) / (len(losses) + 1))
    order = np.argsort(-merit, kind="stable")
    best, rest = order[: MOST_OBSERVATIONS // 2], order[MOST_OBSERVATIONS // 2 :]
    kept = np.concatenate([best, rest[:: -(-len(rest) // len(best)) or 1]])
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")  # the fit is cut short on purpose
        model = SingleTaskGP(torch.from_numpy(tried[kept]), torch.from_numpy(merit[kept, None]))
        likelihood = ExactMarginalLogLikelihood(model.likelihood, model)
        fit_gpytorch_mll_scipy(likelihood, options={"maxiter": FIT_ITERATIONS})
        with torch.no_grad():
            promise = LogExpectedImprovement(model.eval(), merit.max())(
                torch.from_numpy(pool)[:, None]
            )
    return np.argsort(-promise.numpy(), kind="stable")
