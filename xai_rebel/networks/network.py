"""What every trained network offers beyond being a System."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import numbered
from xai_rebel.core.system import System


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


class Network(System):
    """A trained recurrent network: `state[t + 1] = step(state[t], input[t])`.

    `description` says what was detected, and `own_inputs` holds the `(time, input)` trials that
    came with the file. `output_names` is empty if there is no observation model.
    """

    description: str = ""
    output_names: tuple[str, ...] = ()
    own_inputs: tuple[Tensor, ...] = ()

    def __init__(self, names: tuple[str, ...], input_size: int) -> None:
        super().__init__()
        self.names, self.input_names = names, numbered("u", input_size)
        self.observation: nn.Module | None = None
        self.register_buffer("start", torch.zeros(len(names), dtype=torch.float64))

    def set_observation(self, observation: nn.Module, size: int | None = None) -> None:
        """`size` is the number of outputs, by default that of the module's `bias`."""
        self.observation = observation
        self.output_names = numbered("y", size or len(observation.get_buffer("bias")))

    def set_start(self, start: object) -> None:
        state = torch.as_tensor(start, dtype=torch.float64).detach().flatten().clone()
        if len(state) != len(self.names) or not state.isfinite().all():
            raise InputError(
                f"The start has {int(state.isfinite().sum())} finite values: "
                f"pass one for each of the {len(self.names)} state variables."
            )
        self.start = state.to(self.start.device)

    def observe(self, states: Tensor) -> Tensor:
        """`(..., time, state)` to `(..., time, output)`."""
        return states[..., :0] if self.observation is None else self.observation(states)

    def relu_form(self) -> dict[str, Tensor] | None:
        """A, W, V, b, h, C with z' = A z + W relu(V z + b) + h + C u, if there is such a form."""
        return None
