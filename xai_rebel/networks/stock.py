"""torch's RNN, GRU and LSTM in plain operations, with h and c of every layer as the state."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import numbered
from xai_rebel.networks import rollouts
from xai_rebel.networks.network import Network
from xai_rebel.networks.observations import Observation

CELLS = {"tanh": rollouts.TANH, "relu": rollouts.RELU, "GRU": rollouts.GRU, "LSTM": rollouts.LSTM}
STEPS_PER_CHUNK = 64


class StockRNN(Network):
    """The state is h, then for an LSTM c, of each layer in turn; the output is the top h.

    Weights have a leading layer axis. In closed loop, `feedback` maps the state to the first
    layer's gates.
    """

    first_input: Tensor
    feedback: Tensor
    later_inputs: Tensor
    recurrent: Tensor
    input_bias: Tensor
    recurrent_bias: Tensor
    projection: Tensor

    def __init__(self, cell: str, **weights: Tensor) -> None:
        """`cell` is one of `CELLS`, and `weights` are the arrays above."""
        count, gates, width = weights["recurrent"].shape
        units = gates // 4 if cell == "LSTM" else width
        parts = [("h", width), ("c", units if cell == "LSTM" else 0)]
        labels = [f"{k}_" if count > 1 else "" for k in range(count)]
        names = (name for k in labels for part, size in parts for name in numbered(part + k, size))
        super().__init__(tuple(names), weights["first_input"].shape[1])
        self.cell, self.width, self.block = cell, width, len(self.names) // count
        for name, values in weights.items():
            self.register_buffer(name, values)
        kind = f"{cell} RNN" if gates == units else cell
        self.description = f"{kind} with {f'{count} layers of ' if count > 1 else ''}{units} units"
        self.description += f" projected to {width}" if self.projection.numel() else ""
        self.set_observation(Observation(self.top(torch.eye(len(self.names)).double()).T.clone()))

    def top(self, states: Tensor) -> Tensor:
        """The last layer's h, which is what the torch layer returns."""
        return states[..., -self.block :][..., : self.width]

    def fold_encoder(self, weight: Tensor, bias: Tensor) -> None:
        """Takes as input u where the layer took `weight @ u + bias`."""
        self.input_bias[0] += self.first_input @ bias
        self.first_input = self.first_input @ weight
        self.input_names = numbered("u", weight.shape[1])

    def close_loop(self) -> None:
        """Feeds the linear readout back as the next input."""
        check_loop(len(self.input_names), len(self.output_names))
        self.fold_encoder(*affine_part(self.observe, len(self.names)))
        self.feedback, self.first_input = self.first_input, self.first_input[:, :0]
        self.input_names = ()
        self.description += ", in closed loop"

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        driven = self.input_bias[0]
        if input is not None:
            driven = driven + input @ self.first_input.T
        if self.feedback.numel():
            driven = driven + state @ self.feedback.T
        blocks: list[Tensor] = []
        for layer, old in enumerate(state.split(self.block, -1)):
            if layer:
                below = blocks[-1][..., : self.width]
                driven = self.input_bias[layer] + below @ self.later_inputs[layer - 1].T
            blocks.append(self._step_layer(layer, old, driven))
        return torch.cat(blocks, -1)

    def _step_layer(self, layer: int, old: Tensor, driven: Tensor) -> Tensor:
        h, c = old[..., : self.width], old[..., self.width :]
        own = nn.functional.linear(h, self.recurrent[layer], self.recurrent_bias[layer])
        if self.cell == "LSTM":
            admit, keep, candidate, show = (driven + own).chunk(4, -1)
            c = keep.sigmoid() * c + admit.sigmoid() * candidate.tanh()
            h = show.sigmoid() * c.tanh()
            return torch.cat(
                [h @ self.projection[layer].T if self.projection.numel() else h, c], -1
            )
        if self.cell == "GRU":
            cut = 2 * self.width
            reset, keep = (driven[..., :cut] + own[..., :cut]).sigmoid().chunk(2, -1)
            candidate = (driven[..., cut:] + reset * own[..., cut:]).tanh()
            return candidate + keep * (h - candidate)
        return (driven + own).tanh() if self.cell == "tanh" else (driven + own).relu()

    def relu_form(self) -> dict[str, Tensor] | None:
        """One relu layer has the form only while undriven, as its input acts inside the relu."""
        if self.cell != "relu" or len(self.recurrent) > 1 or self.input_names:
            return None
        V = self.recurrent[0] + (self.feedback if self.feedback.numel() else 0)
        b, zeros = self.input_bias[0] + self.recurrent_bias[0], torch.zeros_like(V)
        W = torch.eye(len(V)).to(V)
        return {"A": zeros, "W": W, "V": V, "b": b, "h": zeros[0], "C": zeros[:, :0]}

    def run(self, starts: Tensor, steps: int, inputs: Tensor | None = None) -> Tensor:
        if rollouts.suits_kernel(starts, self.recurrent.numel()):
            matrices = (self.first_input, self.feedback, self.later_inputs, self.recurrent)
            weights = (
                CELLS[self.cell],
                *(matrix.mT for matrix in matrices),
                *(self.input_bias, self.recurrent_bias, self.projection.mT),
            )
            loop, gates = rollouts.stock_loop, self.recurrent.shape[1]
            return rollouts.run_compiled(loop, weights, gates, self, starts, steps, inputs)
        is_plain = not (self.feedback.numel() or self.projection.numel())
        if self.cell in ("GRU", "LSTM") and is_plain and starts.is_cpu and inputs is not None:
            return self._run_by_torchs_cells(starts, steps, inputs)
        # In chunks, since the test for divergence would copy the whole of a large run.
        states = starts.new_empty(len(starts), steps, starts.shape[1])
        states[:, 0] = starts.detach()
        for first in range(0, steps - 1, STEPS_PER_CHUNK):
            chunk = states[:, first : first + STEPS_PER_CHUNK + 1]
            drive = None if inputs is None else inputs[:, first:]
            chunk.copy_(super().run(chunk[:, 0], chunk.shape[1], drive))
        return states

    @torch.no_grad()
    def _run_by_torchs_cells(self, starts: Tensor, steps: int, inputs: Tensor) -> Tensor:
        """They take fewer calls than `step`, but `vmap` refuses them. Gated cells stay finite."""
        states = starts.new_empty(len(starts), steps, starts.shape[1])
        states[:, 0], below = starts, inputs[:, : steps - 1].expand(len(starts), -1, -1)
        for k, own in enumerate(states.split(self.block, 2)):
            feeding = self.later_inputs[k - 1] if k else self.first_input
            weights = feeding, self.recurrent[k], self.input_bias[k], self.recurrent_bias[k]
            hs, cs = own[..., : self.width], own[..., self.width :]
            h, c = hs[:, 0], cs[:, 0]
            for time, input in enumerate(below.unbind(1), 1):
                if self.cell == "GRU":
                    hs[:, time] = h = torch.gru_cell(input, h, *weights)
                else:
                    hs[:, time], cs[:, time] = h, c = torch.lstm_cell(input, [h, c], *weights)
            below = hs[:, 1:]
        return states


class WithSkip(Network):
    """A layer whose output adds its first inputs, which the state therefore keeps for one step."""

    def __init__(self, core: Network, count: int) -> None:
        super().__init__((*core.names, *numbered("skip", count)), len(core.input_names))
        self.core, self.count = core, count

    def set_start(self, start: object) -> None:
        """The layer's own state is enough."""
        state = torch.as_tensor(start, dtype=torch.float64).flatten()
        is_partial = len(state) == len(self.core.names)
        super().set_start(nn.functional.pad(state, (0, self.count * is_partial)))

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        own, kept = self.core.step(state[..., : -self.count], input), state[..., -self.count :]
        kept = torch.zeros_like(kept) + (0 if input is None else input[..., : self.count])
        return torch.cat([own, kept], -1)

    def run(self, starts: Tensor, steps: int, inputs: Tensor | None = None) -> Tensor:
        own = self.core.run(starts[:, : -self.count], steps, inputs)
        kept = own.new_zeros(len(own), steps, self.count)
        kept[:, 0] = starts[:, -self.count :]
        if inputs is not None:
            kept[:, 1:] = inputs[:, : steps - 1, : self.count]
        return torch.cat([own, kept.masked_fill(own[..., :1].isnan(), torch.nan)], -1)


def affine_part(function: Callable[[Tensor], Tensor], size: int) -> tuple[Tensor, Tensor]:
    """The weight and bias of a function of `(sample, size)`, supposing that it is affine."""
    values = function(torch.eye(size + 1, size, dtype=torch.float64))
    return (values[:-1] - values[-1]).T, values[-1]


def check_loop(inputs: int, outputs: int) -> None:
    if outputs != inputs:
        raise InputError(
            f"The network has {outputs} outputs and {inputs} inputs, so its output cannot be fed "
            "back: leave out closed_loop, and pass the inputs that drive it."
        )
