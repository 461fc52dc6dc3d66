"""Observation models: how a network's outputs follow from its states."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from xai_rebel.core.errors import InputError


def layer_norm(values: Tensor) -> Tensor:
    return nn.functional.layer_norm(values, values.shape[-1:])


def rms_norm(values: Tensor) -> Tensor:
    """With the epsilon that nn.RMSNorm takes for a model in float32."""
    return nn.functional.rms_norm(values, values.shape[-1:], eps=torch.finfo(torch.float32).eps)


# What a file or an option may ask for. Saved results hold these names.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "gelu": nn.functional.gelu,
    "silu": nn.functional.silu,
    "elu": nn.functional.elu,
    "softplus": nn.functional.softplus,
    "exp": torch.exp,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
}


class Observation(nn.Module):
    """`weight @ activation(state) + bias`, convolved over time if there is a `response`.

    The response is a function that returns the kernel, since reading it can be costly. In a
    readout of several layers, the output of the one `before` takes the place of the state.
    """

    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
        response: Callable[[], Tensor] | None = None,
        before: Observation | None = None,
    ) -> None:
        super().__init__()
        self.activation, self.response, self.before = activation, response, before
        self.register_buffer("weight", weight)
        self.register_buffer("bias", weight.new_zeros(len(weight)) if bias is None else bias)

    @cached_property
    def kernel(self) -> Tensor | None:
        return None if self.response is None else self.response()

    @property
    def is_affine(self) -> bool:
        return self.activation is None and self.before is None and self.kernel is None

    def followed_by(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> Observation:
        """One more layer on these outputs. Without an activation between them, the two merge."""
        if activation is not None:
            return Observation(weight, bias, activation, before=self)
        shift = weight @ self.bias + (0 if bias is None else bias)
        return Observation(weight @ self.weight, shift, self.activation, self.response, self.before)

    def forward(self, states: Tensor) -> Tensor:
        values = states if self.before is None else self.before(states)
        outputs = (self.activation(values) if self.activation else values) @ self.weight.T
        if self.kernel is not None:
            history = nn.functional.pad(outputs.mT, (len(self.kernel) - 1, 0))
            kernel = self.kernel.flip(0).to(outputs)
            outputs = (history.unfold(-1, len(kernel), 1) @ kernel).mT
        return outputs + self.bias


class UnknownOutput(nn.Module):
    """Holds the question that a file leaves open about its output, until the output is needed."""

    def __init__(self, question: str) -> None:
        super().__init__()
        self.question = question

    def forward(self, states: Tensor) -> Tensor:
        raise InputError(self.question)
