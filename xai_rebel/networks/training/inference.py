"""What precedes the nonlinear stages: the signal to model, its linear start and its states."""

from dataclasses import dataclass

from torch import Tensor

from xai_rebel.networks.training.autoregression import fit_autoregression
from xai_rebel.networks.training.haemodynamics import Deconvolution
from xai_rebel.networks.training.linear_start import LinearStart, linear_start
from xai_rebel.networks.training.model import Model
from xai_rebel.networks.training.series import Series


@dataclass(frozen=True)
class Observer:
    """Infers a network's state from the recent past, and turns its runs into forecasts of data."""

    start: LinearStart
    deconvolution: Deconvolution | None

    @classmethod
    def fit(cls, series: Series, kernel: Tensor | None, units: int | None) -> "Observer":
        deconvolution = None if kernel is None else Deconvolution.fit(series, kernel)
        signal = series if deconvolution is None else deconvolution.whole(series)
        full = fit_autoregression(signal)
        return cls(linear_start(full, full.filled(signal), units), deconvolution)

    def signal(self, series: Series) -> Series:
        """What the network's output stands for: the data without gaps, or their neural source."""
        if self.deconvolution is None:
            return self.start.autoregression.filled(series)
        return self.deconvolution.whole(series)

    def forecasts(
        self, models: list[Model], is_plain: bool, series: Series, origins: Tensor, steps: int
    ) -> list[Tensor]:
        """Each model's `(origin, step, channel)`, from no sample after the origin."""
        full, deconvolution = self.start.autoregression, self.deconvolution
        if deconvolution is None:
            recent = series.around(full.filled(series).x, range(0, -full.lags, -1), origins)
        else:
            recent = deconvolution.recent(
                series, origins, max(full.lags, len(deconvolution.kernel))
            )
        earlier = series.around(series.u, range(-1, -full.lags, -1), origins)
        states = full.past_of(recent, earlier) @ self.start.encoder.T
        inputs = series.around(series.u, range(steps), origins).transpose(0, 1)
        runs = [
            model.forecast(states, inputs, is_plain and bool(len(model.b))).transpose(0, 1)
            for model in models
        ]
        return runs if deconvolution is None else [deconvolution.observed(recent, r) for r in runs]
