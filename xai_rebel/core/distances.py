"""How far a run is from the data: along time, and as a cloud of states."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist


def unexplained(truth: np.ndarray, model: np.ndarray, variance: float | None = None) -> float:
    """1 − R² over `(sample, variable)`, skipping missing truth; infinite if the model diverged.

    `variance`, summed over variables, replaces the truth's own.
    """
    seen = ~np.isnan(truth)
    miss = np.where(seen, truth - model, 0.0)
    total = np.nanvar(truth, axis=0).sum() if variance is None else variance
    share = (miss**2).sum() / max(seen.mean(1).sum() * total, 1e-300)
    return float(share) if np.isfinite(share) else np.inf


def spread_out(count: int, most: int) -> np.ndarray:
    """Up to `most` of `count` indices, picked by the golden ratio so that no period aliases."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.argpartition(np.arange(count) * 0.6180339887498949 % 1, most)[:most])


def wasserstein(a: np.ndarray, b: np.ndarray, points: int = 96) -> float:
    """Squared Wasserstein-2 distance of two clouds, by exact assignment of a subsample."""
    points = min(points, len(a), len(b))
    cost = cdist(a[spread_out(len(a), points)], b[spread_out(len(b), points)], "sqeuclidean")
    return float(cost[linear_sum_assignment(cost)].mean()) if np.isfinite(cost).all() else np.inf


def sinkhorn(a: np.ndarray, b: np.ndarray, points: int = 192) -> float:
    """The debiased Sinkhorn estimate of the same distance."""
    from geomloss import SamplesLoss  # slow to import, and most commands do without

    clouds = [torch.from_numpy(cloud[spread_out(len(cloud), points)]) for cloud in (a, b)]
    both = torch.cat(clouds)
    size = float(both.var(0).sum().sqrt())
    if not both.isfinite().all():
        return np.inf
    if not size > 0:
        return 0.0
    # GeomLoss's blur is an absolute length, its cost is half the squared distance, and its
    # default annealing is too quick to converge. It also switches autograd on when it is done.
    loss = SamplesLoss("sinkhorn", blur=0.03, scaling=0.8, backend="tensorized")
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        half = loss(*(((cloud - both.mean(0)) / size).float() for cloud in clouds))
    return max(2 * float(half), 0.0) * size**2
