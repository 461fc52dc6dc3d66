"""Reduces an autoregression to a linear network, whose state sums up the recent past."""

from dataclasses import dataclass

import torch
from torch import Tensor

from xai_rebel.networks.training.autoregression import HORIZON, Autoregression
from xai_rebel.networks.training.model import Model, resized, stabilised
from xai_rebel.networks.training.series import Series

FEWEST_UNITS, MOST_UNITS = 3, 64
# At each horizon, the reduction may add this share to the error, and this share of the variance.
ADDED_ERROR, ADDED_VARIANCE = 0.1, 0.01


@dataclass(frozen=True)
class LinearStart:
    """The `model`, and the `(unit, past)` encoder that infers its state."""

    model: Model
    autoregression: Autoregression
    encoder: Tensor

    def states(self, series: Series, recent: Tensor | None = None) -> Tensor:
        return self.autoregression.past(series, recent) @ self.encoder.T


def linear_start(full: Autoregression, series: Series, units: int | None) -> LinearStart:
    """The state is the combinations of the past that say most about the present and the future.

    They are the principal components of the forecasts, as in subspace identification (Van
    Overschee and De Moor 1996). They come in order of importance, each with unit variance.
    """
    past = full.past(series)
    settled = past[series.origins(full.lags, 0)]
    covariance = settled.T @ settled / len(settled)
    blocks = [full.L]
    for _ in range(HORIZON):
        blocks.append(blocks[-1] @ full.M)
    observability = torch.cat(blocks)
    forecasts = settled @ observability.T / len(settled) ** 0.5
    _, sizes, axes = torch.linalg.svd(forecasts, full_matrices=False)
    rank = min(int((sizes > 1e-4 * sizes[0]).sum()), units or MOST_UNITS)
    encoder = axes[:rank] @ observability / sizes[:rank, None]
    decoder = covariance @ encoder.T
    whole = Model(
        A=encoder @ full.M @ decoder,
        W=encoder.new_zeros(rank, 0),
        V=encoder.new_zeros(0, rank),
        b=encoder.new_zeros(0),
        h=encoder @ full.h,
        C=encoder @ full.N,
        B=full.L @ decoder,
        bias=full.mean,
    )
    units = units or _enough_units(whole, encoder, full, series)
    model = whole.padded(units, 0)
    encoder = resized(encoder, (units, encoder.shape[1]))
    return LinearStart(model._replace(A=stabilised(model.A)), full, encoder)


def _enough_units(whole: Model, encoder: Tensor, full: Autoregression, series: Series) -> int:
    horizon = min(HORIZON, max(series.lengths) // 2)
    origins = series.origins(full.lags, horizon)
    past, inputs = full.past(series)[origins], series.around(series.u, range(horizon))[origins]
    truth = series.around(series.x, range(1, horizon + 1))[origins]
    errors = (full.forecast(past, inputs) - truth).square().mean((0, 2))
    allowed = (1 + ADDED_ERROR) * errors + ADDED_VARIANCE * series.x.var(0).mean()
    states, inputs, truth = past @ encoder.T, inputs.transpose(0, 1), truth.transpose(0, 1)
    for units in range(min(FEWEST_UNITS, len(whole.B)), len(encoder)):
        misses = whole.padded(units, 0).forecast(states[:, :units], inputs) - truth
        if (misses.square().mean((1, 2)) <= allowed).all():
            return units
    return len(encoder)
