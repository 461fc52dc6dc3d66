"""Forecast errors on the test part, beside those of the baselines."""

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.data_fit import DataFit
from xai_rebel.core.errors import InputError
from xai_rebel.networks.training.inference import Observer
from xai_rebel.networks.training.model import Model
from xai_rebel.networks.training.preparation import Prepared
from xai_rebel.networks.training.series import Series

HORIZONS = (1, 5, 20)
MOST_ORIGINS = 2000
PENALTIES = np.logspace(-4, 4, 17)


def held_out_fit(model: Model, is_plain: bool, observer: Observer, data: Prepared) -> DataFit:
    """Forecasts begin and end in the test part. The samples before it may inform the state."""
    series, test = data.series, data.series.part(data.is_test)
    horizons = [k for k in HORIZONS if k <= max(test.lengths) // 2]
    rows, left = data.is_test.nonzero()[:, 0], test.last - torch.arange(len(test))
    usable = (rows - series.first[rows] >= observer.start.autoregression.lags - 1) & (left > 0)
    every = -(-int(usable.sum()) // MOST_ORIGINS)
    origins, left, steps = rows[usable][::every], left[usable][::every], horizons[-1]

    network, start = observer.forecasts(
        [model, observer.start.model], is_plain, series, origins, steps
    )
    scans = (
        observer.deconvolution.scans if observer.deconvolution else observer.start.autoregression
    )
    last, inputs = scans.filled(series).x[origins], series.around(series.u, range(steps), origins)
    forecasts = {
        "network": network,
        "mean": torch.zeros_like(network),
        "persistence": last[:, None].expand_as(network),
        "autoregression": _first_order(scans.filled(series.part(~data.is_test)), last, inputs),
        "linear_start": start,
    }
    truth = series.around(series.x, range(1, steps + 1), origins)

    def error(forecast: Tensor, k: int) -> float:
        actual, predicted = truth[left >= k, k - 1], forecast[left >= k, k - 1]
        seen = actual.isfinite()
        variance = (actual - actual.nanmean(0))[seen].square().mean()
        return float((predicted - actual)[seen].square().mean() / variance)

    errors = {name: {k: error(f, k) for k in horizons} for name, f in forecasts.items()}
    if not np.isfinite(errors["mean"][1]):
        raise InputError(f"Nothing varies in {data.test_part}, the test part: remove those rows.")
    return DataFit(errors.pop("network"), errors, data.test_part)


def _first_order(fitted: Series, x: Tensor, inputs: Tensor) -> Tensor:
    """Ridge regression of each sample on the one before, with its penalty by leave-one-out."""
    from sklearn.linear_model import RidgeCV  # slow to import

    rows = fitted.origins(1, 1)
    before = torch.cat([fitted.x, fitted.u], 1)[rows]
    ridge = RidgeCV(PENALTIES).fit(before.numpy(), fitted.x[rows + 1].numpy())
    weights, constant = (
        torch.tensor(ridge.coef_).view(x.shape[1], -1),
        torch.tensor(ridge.intercept_),
    )
    samples = []
    for u in inputs.unbind(1):
        x = torch.cat([x, u], 1) @ weights.T + constant
        samples.append(x)
    return torch.stack(samples, 1)
