"""How far a run is from the data: along time, and as a cloud of states."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from xai_rebel.core.device import device_for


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


def sinkhorn(truth: np.ndarray, clouds: Iterable[np.ndarray], points: int = 192) -> np.ndarray:
    """The debiased Sinkhorn estimate of the same distance, to each of equally large clouds."""
    from geomloss import SamplesLoss  # slow to import, and most commands do without

    own = truth[spread_out(len(truth), points)]
    pairs = np.array([np.vstack([own, cloud[spread_out(len(cloud), points)]]) for cloud in clouds])
    with np.errstate(all="ignore"):
        variances = pairs.var(1, ddof=1).sum(1)
    distances = np.where(np.isfinite(variances), variances, np.inf)
    if not (usable := (distances > 0) & (distances < np.inf)).any():
        return distances
    centred = pairs[usable] - pairs[usable].mean(1, keepdims=True)
    scaled = torch.from_numpy(centred / np.sqrt(variances[usable])[:, None, None]).float()
    scaled = scaled.to(device_for())
    # GeomLoss's blur is an absolute length, its cost is half the squared distance, and its default
    # annealing is too quick to converge. Left to find the diameter, it would take the whole
    # batch's. It also switches autograd on when it is done.
    loss = SamplesLoss("sinkhorn", blur=0.03, scaling=0.8, diameter=8.0, backend="tensorized")
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        halves = loss(scaled[:, : len(own)].contiguous(), scaled[:, len(own) :].contiguous())
    distances[usable] *= 2 * halves.cpu().numpy().clip(0)
    return distances
