"""Reduces an autoregression to a linear network, whose state sums up the recent past."""

from dataclasses import dataclass

import torch
from torch import Tensor

from xai_rebel.networks.training.autoregression import HORIZON, Autoregression
from xai_rebel.networks.training.model import Model, resized, stabilised
from xai_rebel.networks.training.series import Series

START_RIDGE = 0.1


@dataclass(frozen=True)
class LinearStart:
    """The `model`, and the `(unit, past)` encoder that infers its state."""

    model: Model
    autoregression: Autoregression
    encoder: Tensor

    def with_units(self, units: int) -> LinearStart:
        """The leading units, or all and some idle ones. None of its modes grows."""
        model, encoder = self.model.padded(units, 0), self.encoder
        encoder = resized(encoder, (units, encoder.shape[1]))
        return LinearStart(model._replace(A=stabilised(model.A)), self.autoregression, encoder)

    def states(self, series: Series) -> Tensor:
        return self.autoregression.past(series) @ self.encoder.T

    def first_state(self, series: Series) -> Tensor:
        """The first sample has no past, so its state is fitted to the samples that follow it."""
        A, B, steps = self.model.A, self.model.B, self.autoregression.lags
        guess = self.states(series)[0]
        run = torch.cat(
            [
                (B @ guess + self.model.bias)[None],
                self.model.forecast(guess[None], series.u[:steps, None])[:, 0],
            ]
        )
        slopes = torch.cat([B @ A.matrix_power(k) for k in range(steps + 1)])
        precision = slopes.T @ slopes + START_RIDGE * torch.eye(len(A))
        return guess + torch.linalg.solve(
            precision, slopes.T @ (series.x[: steps + 1] - run).flatten()
        )


def linear_start(full: Autoregression, series: Series, most_units: int) -> LinearStart:
    """The state is the combinations of the past that say most about the present and the future.

    They are the principal components of the forecasts, as in subspace identification (Van
    Overschee and De Moor 1996). They come in order of importance, each with unit variance.
    """
    past = full.past(series)
    settled = past[series.origins(full.lags, 0)]
    covariance = settled.T @ settled / len(settled)
    horizon = min(HORIZON, max(series.lengths) // 2)
    origins = series.origins(full.lags, horizon)
    inputs = series.around(series.u, range(horizon), origins)
    truth = series.around(series.x, range(1, horizon + 1), origins)
    errors = (full.forecast(past[origins], inputs) - truth).square().mean((0, 2))
    # Each forecast counts by its precision, and the present as much as the next step.
    weights = (torch.cat([errors[:1], errors]) + 1e-6).rsqrt()
    blocks = [full.L]
    for _ in range(horizon):
        blocks.append(blocks[-1] @ full.M)
    observability = (torch.stack(blocks) * weights[:, None, None]).flatten(0, 1)
    forecasts = settled @ observability.T / len(settled) ** 0.5
    _, sizes, axes = torch.linalg.svd(forecasts, full_matrices=False)
    rank = min(int((sizes > 1e-4 * sizes[0]).sum()), most_units)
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
    return LinearStart(whole, full, encoder)
