"""How far a run is from the data: along time, and as a cloud of states."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from xai_rebel.core.device import device_for

# GeomLoss passes over four cost matrices at each of about 20 scales.
SINKHORN_SWEEPS = 80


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
    """An estimate of the same distance from `(point, variable)` truth to each of many clouds.

    It is the larger of two estimates from below. GeomLoss's debiased Sinkhorn divergence sees the
    clouds' shapes, but needs hundreds of iterations to move mass between distant lobes. Transport
    along the principal axes misses most of the shapes, but counts those moves exactly.
    """
    from geomloss import SamplesLoss  # slow to import, and most commands do without

    clouds = list(clouds)
    points = min(points, len(truth), *map(len, clouds))
    own = truth[spread_out(len(truth), points)]
    pairs = np.array([np.vstack([own, cloud[spread_out(len(cloud), points)]]) for cloud in clouds])
    with np.errstate(all="ignore"):
        variances = pairs.var(1).sum(1)
    distances = np.where(np.isfinite(variances), variances, np.inf)
    if not (usable := (distances > 0) & (distances < np.inf)).any():
        return distances
    centred = pairs[usable] - pairs[usable].mean(1, keepdims=True)
    scaled = centred / np.sqrt(variances[usable])[:, None, None]
    # GeomLoss's blur is an absolute length, and its cost is half the squared distance. Left to find
    # the diameter, it would take the whole batch's. It also switches autograd on when it is done.
    loss = SamplesLoss("sinkhorn", blur=0.1, scaling=0.8, diameter=6.0, backend="tensorized")
    device = device_for(numbers=len(scaled) * points**2 * SINKHORN_SWEEPS)
    first, second = torch.from_numpy(scaled).float().to(device).split(points, 1)
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        halves = loss(first.contiguous(), second.contiguous())
    distances[usable] *= np.maximum(2 * halves.cpu().numpy(), _along_principal_axes(scaled))
    return distances


def _along_principal_axes(pairs: np.ndarray) -> np.ndarray:
    """A lower bound for centred `(pair, point, variable)`, whose halves are the two clouds.

    A plan's cost is the sum of its costs along orthogonal axes, and along one axis the best plan
    matches the points in sorted order.
    """
    left, sizes, _ = np.linalg.svd(pairs, full_matrices=False)
    first, second = (np.sort(half, 1) for half in np.split(left * sizes[:, None], 2, 1))
    return ((first - second) ** 2).mean(1).sum(1)
