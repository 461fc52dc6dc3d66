"""Observation models, and the one that a PLRNN's weights mean."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xai_rebel.core.errors import InputError
from xai_rebel.networks.network import Network
from xai_rebel.networks.weights import Weights, option


class Observation(nn.Module):
    """`weight @ activation(state) + bias`, convolved over time if there is a `response`.

    The response is a function that returns the kernel, since reading it can be costly.
    """

    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
        response: Callable[[], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.activation, self.response = activation, response
        self.register_buffer("weight", weight)
        self.register_buffer("bias", weight.new_zeros(len(weight)) if bias is None else bias)

    @cached_property
    def kernel(self) -> Tensor | None:
        return None if self.response is None else self.response()

    def forward(self, states: Tensor) -> Tensor:
        outputs = (self.activation(states) if self.activation else states) @ self.weight.T
        if self.kernel is not None:
            history = nn.functional.pad(outputs.mT, (len(self.kernel) - 1, 0))
            kernel = self.kernel.flip(0).to(outputs)
            outputs = (history.unfold(-1, len(kernel), 1) @ kernel).mT
        return outputs + self.bias


def observed(network: Network, weights: Weights, observation: str | None) -> Network:
    """Adds B z, B relu(z) or B (hrf ∗ z). What else a file holds tells which of them it means."""
    size = len(network.names)
    has_response = weights.has("hrf") or weights.keys_of("H") != weights.keys_of("h")
    if observation is None and not weights.has("B"):
        return network
    # Checked even if unused: a transposed B is the only sign that a square W is transposed too.
    B = weights.tensor("B", "outputs", size)
    if observation is None:
        hints = {"hrf": has_response, "relu": weights.has("zInf"), "linear": weights.has("G", "S")}
        observation = next((kind for kind, seen in hints.items() if seen), None)
        if observation is None:
            network.description += f"; B is unused without {option('observation', 'linear')}"
            network.description += ", 'relu' or 'hrf'"
            return network
    formulas = {"linear": "B z", "relu": "B relu(z)", "hrf": "B (hrf ∗ z)"}
    if observation not in formulas:
        raise InputError(f"There is no observation {observation!r}: pass one of {list(formulas)}.")
    if observation == "hrf" and not has_response:
        raise InputError("The weights lack a haemodynamic response: save its kernel as hrf.")
    bias = weights.tensor("B_bias", len(B)) if weights.has("B_bias") else None
    extras: dict[str, Any] = {
        "activation": torch.relu if observation == "relu" else None,
        "response": partial(_response, weights, size) if observation == "hrf" else None,
    }
    network.set_observation(Observation(B, bias, **extras))
    network.description += f", observed as {formulas[observation]}"
    return network


def _response(weights: Weights, size: int) -> Tensor:
    if weights.has("hrf"):
        return weights.tensor("hrf", "lags")
    # H convolves all units at once, stacked over time.
    return torch.tensor(np.trim_zeros(weights.tensor("H", "rows", "rows")[::size, 0].numpy(), "b"))
