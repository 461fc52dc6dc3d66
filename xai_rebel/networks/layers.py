"""Reads the tensors that torch's recurrent layers and cells exchange."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from xai_rebel.core.errors import InputError
from xai_rebel.networks.capture import CHECKED_STEPS, Call, Pass
from xai_rebel.networks.stock import StockRNN
from xai_rebel.networks.stock_variants import stock
from xai_rebel.networks.weights import Weights

Stock = nn.RNNBase | nn.RNNCellBase


def is_stock(module: nn.Module) -> bool:
    """Subclasses count, unless they have a forward of their own."""
    kinds = (nn.RNN, nn.GRU, nn.LSTM, nn.RNNCell, nn.GRUCell, nn.LSTMCell)
    return any(isinstance(module, kind) and type(module).forward is kind.forward for kind in kinds)


def stock_network(layer: Any) -> StockRNN:
    # By attribute, which sees through pruning and parametrisations as a state dict does not.
    is_cell = isinstance(layer, nn.RNNCellBase)
    of_cell = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * bool(layer.bias)]
    values = {
        name: getattr(layer, name) for name in (of_cell if is_cell else layer._flat_weights_names)
    }
    return stock(Weights(values), getattr(layer, "nonlinearity", "tanh"))


def stock_passes(layer: Stock, calls: list[Call]) -> list[Pass]:
    """Joins calls that carry on from each other's state, as those of a cell in a loop do."""
    chains: list[list[Pass]] = []
    for part in (_pass_of(layer, call) for call in calls):
        if chains and torch.equal(chains[-1][-1].final, part.start):
            chains[-1].append(part)
        else:
            chains.append([part])
    if len(chains) > 1 and all(len(chain) == chain[0].inputs.shape[1] == 1 for chain in chains):
        raise InputError(
            "The model changes the layer's state between its steps: pass as layer the submodule "
            "that makes one whole step, or pass a step function."
        )
    return [
        Pass(
            torch.cat([part.inputs for part in chain], 1),
            [sum(lengths) for lengths in zip(*(part.lengths for part in chain), strict=True)],
            chain[0].start,
            chain[-1].final,
            torch.cat([part.outputs for part in chain[:CHECKED_STEPS]], 1)[:, :CHECKED_STEPS],
        )
        for chain in chains
    ]


def by_trial(layer: Stock, values: Any) -> tuple[Tensor, list[int]]:
    """A layer's input or output as `(trial, time, feature)`, and the length of each trial."""
    if isinstance(values, PackedSequence):
        padded, lengths = pad_packed_sequence(values, batch_first=True)
        return padded, lengths.tolist()
    if isinstance(layer, nn.RNNCellBase):
        values = torch.atleast_2d(values)[:, None]
    elif values.ndim == 2:
        values = values[None]
    elif not layer.batch_first:
        values = values.transpose(0, 1)
    return values, [values.shape[1]] * len(values)


def _pass_of(layer: Stock, call: Call) -> Pass:
    args, kwargs = call.arguments
    given = dict(zip(("input", "hx"), args, strict=False)) | kwargs
    inputs, lengths = by_trial(layer, given["input"])

    def flat(state: Any) -> Tensor:
        joined = state if isinstance(state, Tensor) else torch.cat(list(state), -1)
        return joined.reshape(-1, len(inputs), joined.shape[-1]).transpose(0, 1).flatten(1).cpu()

    if isinstance(layer, nn.RNNCellBase):
        final = flat(call.result)
        outputs = final[:, None, : layer.hidden_size]
    else:
        final = flat(call.result[1])
        outputs = by_trial(layer, call.result[0])[0][:, :CHECKED_STEPS].cpu().clone()
    start = torch.zeros_like(final) if given.get("hx") is None else flat(given["hx"])
    return Pass(inputs.cpu(), lengths, start, final, outputs)
