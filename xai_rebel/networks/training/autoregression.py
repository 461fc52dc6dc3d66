"""A vector autoregression with inputs, regularised by empirical Bayes and cross-validation."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from xai_rebel.networks.training.series import Series

LAGS = 4
# Forecasts up to this many steps ahead choose the regularisation.
HORIZON = 5
# Every principal component follows its own past, but only so many drive the others.
SOURCES = 8
EVIDENCE_ROUNDS, FILLING_ROUNDS = 8, 3
# Filtered data are easy to predict one step ahead, where the evidence looks, in ways that do not
# last. So cross-validation may narrow the prior of the couplings, and make forecasts fade.
NARROWINGS, FADINGS = (1.0, 0.1, 0.01), (1.0, 0.95, 0.9, 0.8, 0.7)
LEAST_VARIANCE = 1e-8
# Lags of noise-free data are collinear, and their exact regression can be wildly unstable. So the
# regressors count as having at least this much noise.
JITTER = 3e-3


@dataclass(frozen=True)
class Autoregression:
    """past[t + 1] = M past[t] + N u[t] + h in companion form, and x[t] = L past[t] + mean.

    `past[t]` holds the whitened principal components at t, t − 1, ..., and then the inputs at
    t − 1, t − 2, ...
    """

    lags: int
    mean: Tensor
    whitening: Tensor
    M: Tensor
    N: Tensor
    h: Tensor
    L: Tensor

    def past(self, series: Series) -> Tensor:
        recent = series.around(series.x, range(0, -self.lags, -1))
        return self.past_of(recent, series.around(series.u, range(-1, -self.lags, -1)))

    def past_of(self, recent: Tensor, earlier_inputs: Tensor) -> Tensor:
        """Both are `(time, lag, column)`, the latest first."""
        components = (recent[:, : self.lags] - self.mean) @ self.whitening
        return torch.cat([components.flatten(1), earlier_inputs.flatten(1)], 1)

    def step(self, past: Tensor, u: Tensor) -> Tensor:
        return past @ self.M.T + u @ self.N.T + self.h

    def forecast(self, past: Tensor, inputs: Tensor) -> Tensor:
        """`(origin, step, channel)` for inputs as `(origin, step, input)`."""
        samples = []
        for u in inputs.unbind(1):
            past = self.step(past, u)
            samples.append(past @ self.L.T + self.mean)
        return torch.stack(samples, 1)

    def faded(self, fading: float) -> Autoregression:
        """Forecasts k steps ahead move to the mean by the factor `fading`ᵏ."""
        return replace(self, M=fading * self.M, h=fading * self.h)

    def filled(self, series: Series) -> Series:
        """With each missing value forecast from the samples before it."""
        gaps, first = series.x.isnan(), series.first
        x = torch.where(gaps, self.mean, series.x)
        for t in gaps.any(1).nonzero()[:, 0].tolist():
            before = slice(max(int(first[t]), t - self.lags), t)
            if before.start < t:
                recent = Series(x[before], series.u[before], series.stretch[before])
                forecast = self.forecast(self.past(recent)[-1:], recent.u[-1:, None])[0, 0]
                x[t] = torch.where(gaps[t], forecast, x[t])
        return replace(series, x=x)


def affordable_lags(series: Series) -> int:
    return max(min(LAGS, max(series.lengths) // 4), 1)


def fit_autoregression(series: Series) -> Autoregression:
    lags, complete = affordable_lags(series), series.interpolated()
    for _ in range(FILLING_ROUNDS if series.x.isnan().any() else 0):
        complete = _Regression(complete, lags).model().filled(series)
    folds, horizon = series.folds(), min(HORIZON, max(series.lengths) // 2)
    errors = torch.zeros(len(NARROWINGS), len(FADINGS), horizon, dtype=torch.float64)
    for fold in folds.unique():
        regression, held = (
            _Regression(complete.part(folds != fold), lags),
            complete.part(folds == fold),
        )
        origins = held.origins(lags, horizon)
        inputs = held.around(held.u, range(horizon), origins)
        truth = held.around(series.x[folds == fold], range(1, horizon + 1), origins)
        for i, model in enumerate(map(regression.model, NARROWINGS)):
            past = model.past(held)[origins]
            for j, fading in enumerate(FADINGS):
                misses = model.faded(fading).forecast(past, inputs) - truth
                errors[i, j] += misses.square().nansum((0, 2))
    # Each horizon counts by its relative error.
    i, j = divmod(int(errors.log().sum(2).argmin()), len(FADINGS))
    return _Regression(complete, lags).model(NARROWINGS[i]).faded(FADINGS[j])


class _Regression:
    """One Bayesian regression per principal component, with a Minnesota prior (Litterman 1986).

    Weights on a component's own past scatter around those that all components share. Couplings
    scatter around zero, with a variance that is a product of factors for source, lag and target.
    The variances maximise the evidence, by MacKay's (1992) fixed-point rule.
    """

    def __init__(self, series: Series, lags: int) -> None:
        mean = series.x.mean(0)
        variances, axes = torch.linalg.eigh((series.x - mean).T @ (series.x - mean) / len(series))
        kept = (variances > LEAST_VARIANCE * variances[-1]).nonzero()[:, 0].flip(0)
        axes, sizes = axes[:, kept], variances[kept].sqrt()
        self.lags, self.mean, self.whitening, self.loadings = lags, mean, axes / sizes, axes * sizes
        self.count, self.width = len(kept), series.u.shape[1]
        self.sources = min(SOURCES, self.count)

        components, origins = (series.x - mean) @ self.whitening, series.origins(lags, 1)
        both = torch.cat([components, series.u], 1)
        X, Y = series.around(both, range(0, -lags, -1), origins).flatten(1), components[origins + 1]
        self.X_mean, self.Y_mean = X.mean(0), Y.mean(0)
        X, Y = X - self.X_mean, Y - self.Y_mean
        # Each regression's columns of X: its own lags, then the sources and inputs at each lag.
        places = torch.arange(X.shape[1]).view(lags, -1)
        drivers = torch.cat([places[:, : self.sources], places[:, self.count :]], 1).flatten()
        self.columns = torch.cat([places.T[: self.count], drivers.expand(self.count, -1)], 1)
        gram = X.T @ X + JITTER * len(X) * torch.eye(X.shape[1])
        self.gram = gram[self.columns[:, :, None], self.columns[:, None]]
        self.moments = (Y.T @ X).gather(1, self.columns)
        self._maximise_evidence(Y.square().sum(0), len(Y))

    def _maximise_evidence(self, squares: Tensor, samples: int) -> None:
        lags, count = self.lags, self.count
        self.shared, self.own_variance = squares.new_zeros(lags), squares.new_ones(lags)
        self.variance = squares.new_full((count, lags, self.sources + self.width), 0.01)
        self.variance[range(self.sources), :, range(self.sources)] = 1e-14  # those are own lags
        self.noise = squares.new_full((count,), 0.3)
        for _ in range(EVIDENCE_ROUNDS):
            weights, size, determined = self._posterior(1.0)
            fitted = (weights * (2 * self.moments - (self.gram @ weights[..., None])[..., 0])).sum(
                1
            )
            freedom = (samples - determined.sum(1)).clamp(min=1)
            self.noise = ((squares - fitted) / freedom).clamp(min=LEAST_VARIANCE)
            self.shared = weights[:, :lags].mean(0)
            # The constants keep a variance as it is where the data determine nothing.
            self.own_variance *= (size[:, :lags].sum(0) + 0.1) / (determined[:, :lags].sum(0) + 0.1)
            size, determined = (t[:, lags:].view(self.variance.shape) for t in (size, determined))
            source, target, lag, overall = (
                (size.sum(axes, keepdim=True) + 1e-3) / (determined.sum(axes, keepdim=True) + 1e-3)
                for axes in ((0, 1), (1, 2), (0, 2), (0, 1, 2))
            )
            self.variance = (self.variance * source * target * lag / overall**2).clamp(1e-14, 1e2)

    def _posterior(self, narrowing: float) -> tuple[Tensor, Tensor, Tensor]:
        """The weights, their squares in units of the prior, and how well determined each is."""
        couplings = self.variance.clone()
        couplings[..., : self.sources] *= narrowing
        variance = torch.cat([self.own_variance.expand(self.count, -1), couplings.flatten(1)], 1)
        centre = torch.cat([self.shared, self.shared.new_zeros(couplings[0].numel())])
        # In units of the prior, the precision is I plus a positive matrix, and safe to invert.
        spread = (variance / self.noise[:, None]).sqrt()
        precision = self.gram * spread[:, :, None] * spread[:, None] + torch.eye(len(centre))
        covariance = torch.linalg.inv(precision)
        pull = spread * (self.moments - self.gram @ centre)
        shift = spread * (covariance @ pull[..., None])[..., 0]
        determined = (1 - covariance.diagonal(dim1=1, dim2=2)).clamp(min=0)
        return centre + shift, shift**2 / variance, determined

    def model(self, narrowing: float = 1.0) -> Autoregression:
        lags, count, width = self.lags, self.count, self.width
        table = self.gram.new_zeros(count, len(self.X_mean))
        table.scatter_add_(1, self.columns, self._posterior(narrowing)[0])
        constant = self.Y_mean - table @ self.X_mean
        by_lag = table.view(count, lags, count + width)
        # Rows and columns: the components by lag, and then the inputs by lag. Column u[t] and a
        # last row for the oldest input are cut off afterwards.
        components, inputs = lags * count, lags * width
        step = table.new_zeros(components + inputs, components + inputs)
        step[:count] = torch.cat(
            [by_lag[..., :count].flatten(1), by_lag[..., count:].flatten(1)], 1
        )
        step[count:components, : components - count] = torch.eye(components - count)
        step[components:, components:] = torch.eye(inputs)
        size = components + inputs - width
        M = torch.cat([step[:size, :components], step[:size, components + width :]], 1)
        N = step[:size, components : components + width]
        h, L = (torch.nn.functional.pad(t, (0, size - count)) for t in (constant, self.loadings))
        return Autoregression(lags, self.mean, self.whitening, M, N, h, L)
