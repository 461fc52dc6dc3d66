"""A stock layer together with its model's encoder and readout."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import numbered
from xai_rebel.networks.capture import agree
from xai_rebel.networks.network import Network
from xai_rebel.networks.observations import Observation
from xai_rebel.networks.stock import StockRNN, affine_part, check_loop
from xai_rebel.networks.surroundings import Surroundings


class Readout(nn.Module):
    def __init__(self, around: Surroundings) -> None:
        super().__init__()
        self.around = around

    def forward(self, states: Tensor) -> Tensor:
        return self.around.read(states)


class Encoded(Network):
    """A layer that takes its inputs through a nonlinear encoder."""

    def __init__(self, core: StockRNN, around: Surroundings) -> None:
        super().__init__(core.names, around.sample.numel())
        self.core, self.around, self.start = core, around, core.start
        self.observation, self.output_names = core.observation, core.output_names
        self.description = core.description + ", behind a nonlinear encoder"
        self.register_buffer("rest", around.encode(core.start.new_zeros(len(self.input_names))))

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        drive = self.get_buffer("rest") if input is None else self.around.encode(input)
        return self.core.step(state, drive)

    def run(self, starts: Tensor, steps: int, inputs: Tensor | None = None) -> Tensor:
        if inputs is None:
            return self.core.run(
                starts, steps, self.get_buffer("rest").expand(len(starts), steps, -1)
            )
        return self.core.run(starts, steps, self.around.encode(inputs))


class ClosedLoop(Network):
    """Any forecaster fed its own output. The state ends with that output."""

    def __init__(self, core: StockRNN, around: Surroundings) -> None:
        size, outputs = len(core.names), len(core.output_names)
        super().__init__((*core.names, *numbered("y", outputs)), 0)
        self.core, self.around = core, around
        self.description = core.description + ", in closed loop"
        self.set_observation(Observation(torch.eye(size + outputs, dtype=torch.float64)[size:]))

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        return self.around.in_batches(self._step_rows, state)

    def _step_rows(self, rows: Tensor) -> Tensor:
        size = len(self.core.names)
        hidden: list[Tensor] = []

        def respond(received: Tensor) -> Tensor:
            hidden.append(self.core.step(rows[:, :size], received))
            return hidden[0]

        output = self.around(rows[:, size:], respond)
        return torch.cat([hidden[0], output], 1)


def wrap(
    core: StockRNN, around: Surroundings | None, encodes: bool, reads: bool, closed_loop: bool
) -> Network:
    """Affine encoders and readouts become part of the layer's weights, which keeps runs fast."""
    if closed_loop and not (encodes and reads):
        raise InputError(
            "The model does not turn each input and state into an output one step at a time, so "
            "its loop cannot be closed: pass example inputs, or pass its step function."
        )
    if around is None:
        core.description += ", taken alone: inputs and outputs are the layer's own"
        return core
    width = around.sample.numel()
    is_simple = _attach_readout(core, around) if reads else False
    if not reads:
        core.description += "; the outputs are the layer's own, as the readout is not step by step"
    encoder = _affine(around.encode, width) if encodes else None
    if not encodes:
        core.description += "; the inputs are the layer's own, after the encoder"
    if closed_loop:
        check_loop(width, len(core.output_names))
        if encoder is None or not is_simple:
            return ClosedLoop(core, around)
    if encoder is None:
        return Encoded(core, around) if encodes else core
    core.fold_encoder(*encoder)
    if closed_loop:
        core.close_loop()
    return core


def _attach_readout(core: StockRNN, around: Surroundings) -> bool:
    """Returns whether the output is an affine function of the state alone."""
    states, inputs = _probes(len(core.names)), _probes(around.sample.numel())
    outputs, readout = around.read(states), _affine(around.read, len(core.names))
    if readout is None:
        core.set_observation(Readout(around), outputs.shape[1])
    else:
        core.set_observation(Observation(*readout))
    core.description += f", {'linear' if readout else 'nonlinear'} readout"
    is_real = around.sample.is_floating_point()
    has_skip = is_real and not agree(around.read(states, inputs), outputs)
    core.description += " (without the input's direct share)" if has_skip else ""
    return readout is not None and not has_skip


def _affine(function: Callable[[Tensor], Tensor], size: int) -> tuple[Tensor, Tensor] | None:
    weight, bias = affine_part(function, size)
    probes = _probes(size)
    is_affine = all(agree(x @ weight.T + bias, function(x)) for x in (probes, 100 * probes))
    return (weight, bias) if is_affine else None


def _probes(size: int) -> Tensor:
    return torch.randn(32, size, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
