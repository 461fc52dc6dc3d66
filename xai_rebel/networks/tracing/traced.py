"""Networks whose step and output are programs."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from xai_rebel.core.names import numbered
from xai_rebel.networks.network import Network
from xai_rebel.networks.observations import Observation
from xai_rebel.networks.stock import StockRNN, affine_part, check_loop
from xai_rebel.networks.tracing.program import FIRST_CONSTANT, INPUT, STATE, Program


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """NumPy asks for huge pages, which take far less time to fill for the first time."""
    return torch.from_numpy(np.empty(shape)) if like.is_cpu else like.new_empty(shape)


def _evaluate(program: Program, width: int, state: Tensor, input: Tensor | None) -> Tensor:
    batch = state.shape[:-1]
    if input is None or input.shape[:-1] != batch:
        input = state.new_zeros(*batch, width) if input is None else input.expand(*batch, -1)
    result = program(state, input)
    return result if result.ndim == state.ndim else result.expand(*batch, -1)


class TracedReadout(nn.Module):
    def __init__(self, program: Program, input_size: int) -> None:
        super().__init__()
        self.program, self.input_size, self.reads_input = program, input_size, program.reads(INPUT)

    def forward(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        return _evaluate(self.program, self.input_size, states, inputs)


class TracedNetwork(Network):
    def __init__(self, program: Program, size: int, input_size: int) -> None:
        cells = _cascade(program)
        names = [f"{name}_{k}" for k, cell in enumerate(cells) for name in cell.names]
        super().__init__(
            cells[0].names if len(cells) == 1 else (*names,) or numbered("z", size), input_size
        )
        self.program, self.size, self.input_size = program, size, input_size
        self.is_cascade = bool(cells)

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        return _evaluate(self.program, self.input_size, state, input)

    @property
    def has_fast_run(self) -> bool:
        return self.is_cascade

    def run(self, starts: Tensor, steps: int, inputs: Tensor | None = None) -> Tensor:
        """Torch's own layers each make their whole run in turn, by their compiled loop."""
        if not self.is_cascade or steps < 2:
            return self._run_in_steps(starts, steps, inputs)

        def whole_run(cell: Network, start: Tensor, drive: Tensor) -> Tensor:
            drive = nn.functional.pad(drive.expand(len(start), steps - 1, -1), (0, 0, 0, 1))
            return cell.run(start, steps, drive)[:, 1:]

        with torch.no_grad():
            drive = starts.new_zeros(self.input_size) if inputs is None else inputs[:, : steps - 1]
            later = self.program(starts, drive, whole_run)
            states = torch.cat([starts[:, None], later], 1)
            return states.masked_fill_(states.sum(2, keepdim=True).isnan(), torch.nan)

    @torch.no_grad()
    def _run_in_steps(self, starts: Tensor, steps: int, inputs: Tensor | None) -> Tensor:
        states, radius = large_empty(starts, len(starts), steps, self.size), self.escape_radius()
        states[:, 0] = starts
        if inputs is None:
            inputs = starts.new_zeros(()).expand(len(starts), steps, self.input_size)
        by_time = inputs[:, : steps - 1].expand(len(starts), -1, -1).transpose(0, 1)
        for later, state in zip(
            states.unbind(1)[1:], self.program.iterated(starts, by_time), strict=False
        ):
            later.copy_(state)
        # The exact test copies the whole run, so it is made only if one is near its limit.
        if not states.numel() or torch.stack(states.aminmax()).abs().max() < radius.min():
            return states
        escaped = ~(states.abs() < radius).all(-1)
        return states.masked_fill_(escaped.cummax(1).values[..., None], torch.nan)


class ClosedLoop(Network):
    """Any forecaster fed its own output. The state ends with that output."""

    def __init__(self, core: Network) -> None:
        size, outputs = len(core.names), len(core.output_names)
        check_loop(len(core.input_names), outputs)
        super().__init__((*core.names, *numbered("y", outputs)), 0)
        self.core, self.description = core, core.description + ", in closed loop"
        self.set_observation(Observation(torch.eye(size + outputs, dtype=torch.float64)[size:]))

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        hidden, fed_back = state.tensor_split([len(self.core.names)], -1)
        return self.joined(self.core.step(hidden, fed_back), fed_back)

    def joined(self, hidden: Tensor, last_input: Tensor) -> Tensor:
        return torch.cat([hidden, self.core.observe(hidden, last_input)], -1)


def _cascade(program: Program) -> list[StockRNN]:
    """The program's cells, if the state is theirs alone and none feeds an earlier one."""
    first, found, slots, end = FIRST_CONSTANT + len(program.constants), [], [], 0
    for slot, (name, arguments, operands) in enumerate(program.instructions, first):
        if name == "cell":
            cell, (own, taken) = program.cells[arguments[1]], operands[0]
            place = end, end + len(cell.names)  # type: ignore[arg-type]
            if own != (STATE,) or isinstance(taken, Tensor) or taken not in (None, place):
                return []
            found.append(cell)
            slots.append(slot)
            end, operands = place[1], operands[1:]
        if any(STATE in own for own, _ in operands):
            return []
    return found if program.result[0] == tuple(slots) and program.result[1] is None else []  # type: ignore[return-value]


def network_of(step: Program, readout: Program, size: int, width: int, outputs: int) -> Network:
    """Linear layers around one of torch's own become part of its weights, as in a file."""
    network: Network = TracedNetwork(step, size, width)
    cells, state = _cascade(step), network.start
    network.description = " into ".join(cell.description for cell in cells)
    if len(cells) == 1 and width:
        encoder = _affine(partial(step, state, advance=lambda cell, _, input: input), width)
        if encoder is not None:
            network = cells[0]
            cells[0].fold_encoder(*encoder)
    observation = TracedReadout(readout, width)
    if affine := None if observation.reads_input else _affine(observation, size):
        network.set_observation(Observation(*affine))
    else:
        network.set_observation(observation, outputs)
    is_selection = affine is not None and not readout.instructions
    network.has_own_output = not is_selection
    return network


def _affine(function: Callable[[Tensor], Tensor], size: int) -> tuple[Tensor, Tensor] | None:
    probes = torch.randn(32, size, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    weight, bias = affine_part(function, size)
    for x in (probes, 1e4 * probes):
        if not (x @ weight.T + bias - function(x)).abs().max() <= 1e-10 * function(x).abs().max():
            return None
    return weight.contiguous(), bias.clone()
