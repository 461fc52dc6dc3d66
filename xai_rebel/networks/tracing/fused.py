"""Torch's RNN, GRU and LSTM and their cells, which are single operations, as loops over a step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from xai_rebel.networks.stock import StockRNN
from xai_rebel.networks.stock_variants import stock
from xai_rebel.networks.tracing.refusals import NotARecurrence
from xai_rebel.networks.tracing.tape import Place
from xai_rebel.networks.weights import Weights

KINDS = {kind + form for kind in ("rnn_tanh", "rnn_relu", "gru", "lstm") for form in ("", "_cell")}


class Cells:
    """One network for each set of weights, however often it is called."""

    def __init__(self) -> None:
        self._known: list[tuple[Sequence[Tensor], StockRNN]] = []

    def of(self, kind: str, weights: Sequence[Tensor], layers: int, has_bias: bool) -> StockRNN:
        with _disable_current_modes():
            for others, cell in self._known:
                if len(others) == len(weights) and all(
                    map(torch.equal, others, weights, strict=True)
                ):
                    return cell
            parts = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * has_bias, "weight_hr"]
            names = [f"{p}_l{k}" for k in range(layers) for p in parts[: len(weights) // layers]]
            named = Weights(dict(zip(names, weights, strict=True)))
            self._known.append((weights, stock(named, "relu" if "relu" in kind else "tanh")))
        return self._known[-1][1]


def unrolled(
    kind: str,
    args: Sequence[Any],
    cells: Cells,
    step: Callable[[StockRNN, Tensor, Tensor], Tensor],
    place: Place,
) -> Any:
    """What `torch.<kind>(*args)` returns. Packed sequences must be equally long."""
    is_packed = not kind.endswith("_cell") and isinstance(args[3], list | tuple)
    inputs, start = args[0], args[1 + is_packed]
    parts = [start] if isinstance(start, Tensor) else list(start)
    widths = [part.shape[-1] for part in parts]
    if kind.endswith("_cell"):
        weights = [weight for weight in args[2:] if weight is not None]
        state = step(cells.of(kind, weights, 1, len(weights) > 2), torch.cat(parts, -1), inputs)
        return state.split(widths, -1) if len(parts) > 1 else state
    weights, has_bias, layers, _, _, is_bidirectional, *batch_first = args[2 + is_packed :]
    if is_bidirectional:
        raise NotARecurrence(f"{place} is bidirectional")
    cell, state = cells.of(kind, weights, layers, has_bias), torch.cat(parts, -1)
    state, axis, tops = state.transpose(0, 1).flatten(1), int(any(batch_first)), []
    for now in inputs.split(len(state)) if is_packed else inputs.unbind(axis):
        state = step(cell, state, now)
        tops.append(cell.top(state))
    finals = state.unflatten(1, (layers, -1)).transpose(0, 1).split(widths, -1)
    outputs = torch.cat(tops) if is_packed else torch.stack(tops, axis)
    return outputs, *(final.contiguous() for final in finals)
