"""The result of `train`, and the file that it writes."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xai_rebel.core.data_fit import DataFit, fit_entries
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.printing import aligned
from xai_rebel.networks.formats import write_file
from xai_rebel.networks.network import Network
from xai_rebel.networks.training.model import Model
from xai_rebel.networks.training.preparation import Prepared


@dataclass(frozen=True)
class Training:
    """A trained network and its forecast errors on data that training never saw.

    `errors` maps steps ahead to the unexplained variance of the standardised channels, and
    `persistence` gives the same for repeating the last sample. `data_fit` has every baseline.
    `nonlinear_gain` is how far nonlinear terms lowered the cross-validated loss, on a scale like
    twice a log-likelihood.
    """

    network: Network
    errors: dict[int, float]
    persistence: dict[int, float]
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    options: dict[str, Any]
    nonlinear_gain: float | None = None

    @property
    def data_fit(self) -> DataFit:
        # Results of format 1 knew one baseline.
        return self.network.data_fit or DataFit(self.errors, {"persistence": self.persistence})

    @property
    def beats_baselines(self) -> bool:
        """Clearly better than the mean and the last sample, and no worse than a linear model."""
        return self.data_fit.beats_baselines

    @property
    def is_linear(self) -> bool:
        return self.options.get("rectified") == 0

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a safetensors file that `load_network` reads without options."""
        write_file(Path(path), self.weights, self.options)

    def to_dict(self) -> dict[str, Any]:
        about = {"format": FORMAT, "network": self.network.description, "dt": self.network.dt}
        figures: dict[str, Any] = {"errors": self.errors, "persistence": self.persistence}
        figures |= fit_entries(self.data_fit)
        figures |= {"is_linear": self.is_linear, "nonlinear_gain": self.nonlinear_gain}
        outputs = self.network.output_names
        return plain({**about, "outputs": outputs, **figures, "settings": self.settings})

    def __str__(self) -> str:
        return "\n".join(
            [
                f"Trained a {self.network.description}.",
                *["Held-out data did not reward any nonlinearity."] * self.is_linear,
                str(self.data_fit),
                f"Unexplained variance of forecasts on {self.data_fit.part}:",
                *aligned(self.data_fit.table()),
            ]
        )


def exported(
    model: Model, is_plain: bool, states: Tensor, data: Prepared
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The weights in the data's units, and the options with which `load_network` reads them."""
    C = model.C / data.input_scale
    h = model.h - C @ data.input_mean
    options: dict[str, Any] = {"observation": "linear"}
    if not len(model.b):
        weights, options["rectified"] = {"W": torch.zeros_like(model.A), "h": h}, 0
    elif is_plain:
        weights, options["rectified"] = {"W": model.W, "h": h}, len(h)
    else:
        weights, options["clipped"] = {"W1": model.W, "W2": model.V, "h1": h, "h2": model.b}, True
    weights |= {
        "A": model.A,
        "B": model.B * data.scale[:, None],
        "B_bias": data.mean + data.scale * model.bias,
        "z0": states[0].clone(),
        "zInf": states.T.float(),
    }
    if C.numel():
        # By the convention of such files, column t is the input that led to sample t.
        inputs = data.input_mean + data.input_scale * data.series.u
        weights |= {"C": C, "Inp": torch.cat([inputs[:1], inputs[:-1]]).T}
    return weights, options
