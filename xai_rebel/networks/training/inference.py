"""What precedes the nonlinear stages: the signal to model, its linear start and its states."""

from dataclasses import dataclass

import torch
from torch import Tensor

from xai_rebel.core.distances import spread_out
from xai_rebel.networks.training.autoregression import HORIZON, fit_autoregression
from xai_rebel.networks.training.haemodynamics import Deconvolution
from xai_rebel.networks.training.linear_start import LinearStart, linear_start
from xai_rebel.networks.training.model import Model
from xai_rebel.networks.training.series import Series

FEWEST_UNITS, MOST_UNITS = 3, 64
# At each horizon, fewer units may add this share to the error, and this share of the variance.
ADDED_ERROR, ADDED_VARIANCE = 0.1, 0.01
MOST_ORIGINS = 2000


@dataclass(frozen=True)
class Observer:
    """Infers a network's state from the recent past, and turns its runs into forecasts of data."""

    start: LinearStart
    deconvolution: Deconvolution | None

    @classmethod
    def fit(cls, series: Series, kernel: Tensor | None, units: int | None) -> Observer:
        deconvolution = None if kernel is None else Deconvolution.fit(series, kernel)
        signal = series if deconvolution is None else deconvolution.whole(series)
        full = fit_autoregression(signal)
        whole = cls(linear_start(full, full.filled(signal), units or MOST_UNITS), deconvolution)
        return cls(whole.start.with_units(units or whole._enough_units(series)), deconvolution)

    def signal(self, series: Series) -> Series:
        """What the network's output stands for: the data without gaps, or their neural source."""
        if self.deconvolution is None:
            return self.start.autoregression.filled(series)
        return self.deconvolution.whole(series)

    def forecasts(
        self, models: list[Model], is_plain: bool, series: Series, origins: Tensor, steps: int
    ) -> list[Tensor]:
        """Each model's `(origin, step, channel)`, from no sample after the origin."""
        states = self._recent_states(series, origins)
        inputs = series.around(series.u, range(steps), origins).transpose(0, 1)
        return [self._forecast(model, is_plain, states, inputs) for model in models]

    def _forecast(self, model: Model, is_plain: bool, states: Tensor, inputs: Tensor) -> Tensor:
        run = model.forecast(states[:, 0], inputs, is_plain and bool(len(model.b))).transpose(0, 1)
        if self.deconvolution is None:
            return run
        # The next scans mostly echo the neural past. That too must be the network's own account
        # of it, or any network would get credit for the deconvolution.
        return self.deconvolution.observed(states @ model.B.T + model.bias, run)

    def _enough_units(self, series: Series) -> int:
        """The fewest leading units that forecast the data nearly as well as all of them."""
        whole, horizon = self.start.model, min(HORIZON, max(series.lengths) // 2)
        origins = series.origins(self.start.autoregression.lags, horizon)
        origins = origins[spread_out(len(origins), MOST_ORIGINS)]
        states = self._recent_states(series, origins)
        inputs = series.around(series.u, range(horizon), origins).transpose(0, 1)
        truth = series.around(series.x, range(1, horizon + 1), origins)

        def errors(units: int) -> Tensor:
            forecast = self._forecast(whole.padded(units, 0), False, states[..., :units], inputs)
            return (forecast - truth).square().nanmean((0, 2))

        # The data are standardised, so their variance is 1.
        allowed = (1 + ADDED_ERROR) * errors(len(whole.A)) + ADDED_VARIANCE
        fewer = range(min(FEWEST_UNITS, len(whole.B)), len(whole.A))
        return next((units for units in fewer if (errors(units) <= allowed).all()), len(whole.A))

    def _recent_states(self, series: Series, origins: Tensor) -> Tensor:
        """`(origin, lag, unit)`, the latest first, as far back as they show in the next sample."""
        full, deconvolution = self.start.autoregression, self.deconvolution
        if deconvolution is None:
            depth = 1
            recent = series.around(full.filled(series).x, range(0, -full.lags, -1), origins)
        else:
            depth = len(deconvolution.kernel) - 1
            recent = deconvolution.recent(series, origins, depth + full.lags - 1)
        inputs = series.around(series.u, range(0, 1 - depth - full.lags, -1), origins)
        pasts = (
            full.past_of(recent[:, lag:], inputs[:, lag + 1 : lag + full.lags])
            for lag in range(depth)
        )
        return torch.stack([past @ self.start.encoder.T for past in pasts], 1)
