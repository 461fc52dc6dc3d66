"""What every trained network offers beyond being a System."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import numbered
from xai_rebel.core.system import System
from xai_rebel.networks.observations import Observation, UnknownOutput


class Network(System):
    """A trained recurrent network: `state[t + 1] = step(state[t], input[t])`.

    `own_inputs` holds the `(time, input)` trials that came with the file.
    """

    own_inputs: tuple[Tensor, ...] = ()
    # The model that it was made from takes batches as `(time, trial, input)`.
    time_first: bool = False
    # Each argument of that model's forward: its name, whether it is needed, and its role.
    arguments: tuple[tuple[str, bool, str], ...] = ()
    # What a batch means to a traced model, which takes the place of those two.
    signature: Any = None
    # A copy of that model, which is not saved.
    origin: Any = None
    # `(time, state)`: the states that training inferred from the data, if the file holds them.
    inferred_states: Tensor | None = None
    # `(output, state)`: gives the start for an observation, in networks that have learnt that.
    start_encoder: Tensor | None = None

    def __init__(self, names: tuple[str, ...], input_size: int) -> None:
        super().__init__()
        self.names, self.input_names = names, numbered("u", input_size)
        self.observation: nn.Module | None = None
        self.register_buffer("start", torch.zeros(len(names), dtype=torch.float64))

    def set_observation(self, observation: nn.Module, size: int | None = None) -> None:
        """`size` is the number of outputs, by default that of the module's `bias`."""
        self.observation = observation
        self.output_names = numbered("y", size or len(observation.get_buffer("bias")))

    def leave_output_open(self, question: str, size: int) -> None:
        """The question is asked when the output is first needed, which for stability is never."""
        self.set_observation(UnknownOutput(question), size)

    def check_output(self) -> None:
        if isinstance(self.observation, UnknownOutput):
            raise InputError(self.observation.question)

    def before_response(self) -> Network:
        """With the neural signal as its output, if a haemodynamic response follows that.

        The convolved output depends on earlier states, so no equation in the present one gives it.
        """
        seen = self.observation
        if not isinstance(seen, Observation) or (seen.response is None and seen.kernel is None):
            return self
        neural = Observation(seen.weight, seen.bias, seen.activation, before=seen.before)
        network = deepcopy(self, {id(seen): neural})
        network.description += ", taken before the haemodynamic response"
        return network

    def set_start(self, start: object) -> None:
        state = torch.as_tensor(start, dtype=torch.float64).detach().flatten().clone()
        if self.start_encoder is not None and len(state) == len(self.start_encoder):
            state = torch.cat([state, (state @ self.start_encoder)[len(state) :]])
        if len(state) != len(self.names) or not state.isfinite().all():
            raise InputError(
                f"The start has {int(state.isfinite().sum())} finite values: "
                f"pass one for each of the {len(self.names)} state variables."
            )
        self.start = state.to(self.start.device)

    def observe(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        if self.observation is None:
            return states[..., :0]
        return self.observation(states, inputs) if self.reads_input else self.observation(states)

    @property
    def reads_input(self) -> bool:
        return getattr(self.observation, "reads_input", False)

    def token_table(self) -> Tensor | None:
        return None if self.signature is None else self.signature.table


def led_to(inputs: Tensor) -> Tensor:
    """The `(..., time, input)` that led to each state of a run; for the start, the first."""
    return torch.cat([inputs[..., :1, :], inputs[..., :-1, :]], -2)
