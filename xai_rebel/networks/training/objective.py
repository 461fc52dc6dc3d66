"""The loss of every nonlinear stage: short free runs from the inferred states."""

from typing import NamedTuple

import torch
from torch import Tensor

from xai_rebel.networks.training.linear_start import LinearStart
from xai_rebel.networks.training.model import Model
from xai_rebel.networks.training.series import Series

# Added to the errors' variances, as a share of their mean, so that no faint direction rules.
FLOOR = 0.1
# Free runs last until the linear start leaves this share of the variance, within these limits.
FORGOTTEN, SHORTEST, LONGEST = 0.7, 3, 20


class Windows(NamedTuple):
    """`(origin, unit)` states, and what followed them as `(step, origin, column)`.

    `seen` is 0 where a target is missing. `whitening`, `(step, channel, channel)`, makes the linear
    start's errors white, so that a fall in the loss is like twice a gain in log-likelihood.
    """

    states: Tensor
    inputs: Tensor
    targets: Tensor
    seen: Tensor
    whitening: Tensor

    def at(self, origins: Tensor) -> Windows:
        followed = (values[:, origins] for values in (self.inputs, self.targets, self.seen))
        return Windows(self.states[origins], *followed, self.whitening)  # type: ignore[call-arg]

    def misses(self, model: Model, is_plain: bool = False) -> Tensor:
        return (model.forecast(self.states, self.inputs, is_plain) - self.targets) * self.seen

    def loss(self, model: Model, is_plain: bool = False) -> Tensor:
        """One value for each origin."""
        return (self.misses(model, is_plain) @ self.whitening).square().sum(-1).mean(-2)


def windows_of(
    start: LinearStart, series: Series, seen: Tensor, horizon: int
) -> tuple[Windows, Tensor]:
    """Every window of a series without gaps, and the fold of each."""
    origins = series.origins(start.autoregression.lags, horizon)

    def following(values: Tensor, first: int) -> Tensor:
        return series.around(values, range(first, first + horizon), origins).transpose(0, 1)

    identity = torch.eye(series.x.shape[1], dtype=series.x.dtype)
    after = following(series.u, 0), following(series.x, 1), following(seen.to(series.x), 1)
    windows = Windows(start.states(series)[origins], *after, identity)
    misses = windows.misses(start.model)
    covariance = misses.mT @ misses / len(origins)
    floor = FLOOR * misses.square().mean((1, 2)) + 1e-8
    factor = torch.linalg.cholesky(covariance + floor[:, None, None] * identity)
    return windows._replace(whitening=torch.linalg.inv(factor).mT), series.folds()[origins]


def predictable_steps(start: LinearStart, series: Series) -> int:
    """For how long the data can be forecast. Longer runs would only learn to fall to the mean."""
    horizon = min(LONGEST, max(series.lengths) // 2)
    windows, _ = windows_of(start, series, series.x.isfinite(), horizon)
    errors = windows.misses(start.model).square().mean((1, 2)) / series.x.var(0).mean()
    return max(int((errors < FORGOTTEN).cumprod(0).sum()), SHORTEST)
