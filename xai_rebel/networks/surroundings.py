"""The encoder before a recurrent layer and the readout after it.

They are whatever the model's own forward does: it is run for one step, with a stand-in for the
layer. Each part is used only if that reproduces what the model did on real sequences.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils._pytree import tree_leaves, tree_map

from xai_rebel.core.copying import private_copy
from xai_rebel.networks import layers
from xai_rebel.networks.batches import Batch
from xai_rebel.networks.capture import Forward, agree

Respond = Callable[[Tensor], Tensor]
_respond: ContextVar[Respond] = ContextVar("respond")
CHECKED_TRIALS, CHECKED_SAMPLES = 16, 64
BATCH_SIZE = 8192


class Surroundings(nn.Module):
    """A model around its recurrent layer. `axis` is the trial axis of the model's input."""

    def __init__(
        self,
        model: nn.Module,
        layer: str,
        example: Forward,
        dtype: torch.dtype,
        axis: int,
        batch_size: int,
    ) -> None:
        super().__init__()
        self.model = private_copy(model).to("cpu", dtype)
        inner: Any = self.model.get_submodule(layer)
        inner.forward = partial(_stand_in, inner, dtype)
        self.axis, self.dtype, self.batch, self.batch_size = axis, dtype, example.batch, batch_size
        self.trials = len(example.passes[0].lengths)
        self.sample = self.sequences(example)[0, 0]

    def sequences(self, forward: Forward) -> Tensor:
        """The model's input as `(trial, time, ...)`."""
        x = forward.batch.args[0]
        if isinstance(x, PackedSequence):
            return nn.utils.rnn.pad_packed_sequence(x, batch_first=True)[0].cpu()
        return x.transpose(0, self.axis).cpu()

    def inputs(self, forward: Forward) -> Tensor:
        x = self.sequences(forward)
        return x.reshape(*x.shape[:2], -1).double()

    def forward(self, inputs: Tensor, respond: Respond) -> Tensor:
        """The output for `(sample, input)`, where `respond` maps the layer's input to its state."""
        count = len(inputs)
        x: Any = inputs.reshape(count, *self.sample.shape).unsqueeze(1 - self.axis)
        x = x.to(self.dtype if self.sample.is_floating_point() else self.sample.dtype)
        ones = torch.ones(count, dtype=torch.long)
        if isinstance(self.batch.args[0], PackedSequence):
            x = pack_padded_sequence(x, ones, batch_first=self.axis == 0)

        def shortened(value: Any) -> Any:
            is_lengths = isinstance(value, Tensor) and value.shape == (self.trials,)
            if is_lengths and not value.is_floating_point():
                return ones
            return value.to(inputs.device) if isinstance(value, Tensor) else value

        rest = Batch(*tree_map(shortened, (self.batch.args[1:], self.batch.kwargs)))
        token = _respond.set(respond)
        try:
            return (
                _first_tensor(self.model(x, *rest.args, **rest.kwargs)).reshape(count, -1).double()
            )
        finally:
            _respond.reset(token)

    def in_batches(self, work: Callable[..., Tensor], *values: Tensor) -> Tensor:
        """Applies work on `(sample, column)` to tensors with any leading axes."""
        parts = (x.reshape(-1, x.shape[-1]).split(self.batch_size) for x in values)
        results = [work(*rows) for rows in zip(*parts, strict=True)]
        return torch.cat(results).reshape(*values[0].shape[:-1], -1)

    def encode(self, inputs: Tensor) -> Tensor:
        """`(..., input)` as the layer receives it."""

        def stop(received: Tensor) -> Tensor:
            raise _Received(received)

        def work(rows: Tensor) -> Tensor:
            try:
                self(rows, stop)
            except _Received as received:
                return received.args[0]
            raise RuntimeError("The model did not call its recurrent layer.")

        return self.in_batches(work, inputs)

    def read(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        """The model's output in `(..., state)`, which `inputs` have just led to."""
        if inputs is None:
            inputs = states.new_zeros(*states.shape[:-1], self.sample.numel())
        return self.in_batches(lambda z, u: self(u, lambda _: z), states, inputs)

    def encodes(self, example: Forward) -> bool:
        real, x = example.passes[0], self.inputs(example)
        steps = min(*real.lengths, CHECKED_SAMPLES)
        part = slice(CHECKED_TRIALS), slice(steps)
        is_whole = len(x) == len(real.inputs) and x.shape[1] >= real.inputs.shape[1]
        is_real = self.sample.is_floating_point()
        return is_whole and is_real and agree(self.encode(x[part]), real.inputs[part])

    def reads(self, example: Forward) -> bool:
        real = example.passes[0]
        last = torch.arange(self.trials), torch.tensor(real.lengths) - 1
        # Twice over, so that even one trial shows whether the model takes batches.
        states, inputs = real.final.double(), self.inputs(example)[last]
        ours = self.read(states.repeat(2, 1), inputs.repeat(2, 1))[self.trials :]
        return any(agree(ours, y) for y in _final_outputs(example.output, last, ours.shape[1]))


class _Received(Exception):
    """Ends the model's forward once the layer has its input."""


def find_surroundings(
    model: nn.Module, layer: str, example: Forward
) -> tuple[Surroundings | None, bool, bool]:
    """The way of running the model for one step that reproduces the most: encoder, readout."""
    best: tuple[Surroundings | None, bool, bool] = (None, False, False)
    if len(example.passes) > 1:
        return best
    # Some forwards run only in their own precision, or on one sequence at a time.
    dtypes = dict.fromkeys([torch.float64, example.passes[0].final.dtype])
    for batch_size, dtype, axis in product((BATCH_SIZE, 1), dtypes, (0, 1)):
        around, encodes, reads = None, False, False
        # A forward that needs whole sequences can fail in any way on one step.
        with suppress(Exception), torch.random.fork_rng(devices=[]):
            around = Surroundings(model, layer, example, dtype, axis, batch_size)
            encodes = around.encodes(example)
            reads = around.reads(example)
        if encodes + reads > sum(best[1:]):
            best = around, encodes, reads
        if encodes and reads:
            break
    return best


def _stand_in(layer: layers.Stock, dtype: torch.dtype, input: Any, hx: Any = None) -> Any:
    received = layers.by_trial(layer, input)[0]
    (step,) = received.unbind(1)
    return layers.result_of(layer, input, _respond.get()(step.double()).to(dtype))


def _first_tensor(output: Any) -> Tensor:
    first = tree_leaves(output, lambda x: isinstance(x, PackedSequence))[0]
    if isinstance(first, PackedSequence):
        return nn.utils.rnn.pad_packed_sequence(first, batch_first=True)[0]
    return first


def _final_outputs(output: Any, last: tuple[Tensor, Tensor], size: int) -> Iterator[Tensor]:
    """Each trial's last output, for every layout that the model's output could have."""
    y, trials = _first_tensor(output).cpu(), len(last[0])
    if y.numel() == trials * size:
        yield y.reshape(trials, size)
    else:
        yield y.reshape(trials, -1, size)[last]
        yield y.reshape(-1, trials, size)[last[::-1]]
