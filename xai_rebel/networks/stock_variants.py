"""Builds torch's RNN, GRU and LSTM, and their cells, from a state dict."""

import re

import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.networks.stock import StockRNN
from xai_rebel.networks.weights import Weights, either, layer_of, leaf_of, words_of

NONLINEARITY_SETTINGS = (
    *("nonlinearity", "non_linearity", "rnn_nonlinearity", "rnn_activation"),
    *("transfer_function", "activation", "activation_function", "activation_fn"),
)
OTHER_PARTS = {"classifier", "head", "mlp", "output", "readout"}


def stock(weights: Weights, nonlinearity: str | None = None) -> StockRNN:
    """The one recurrent layer or cell among the weights."""
    nonlinearity = stated_nonlinearity(weights, nonlinearity)
    weights = weights.of_layer(stock_layers(weights)[0])
    if any(key.endswith("_reverse") for key in weights.values):
        raise InputError(
            "The layer is bidirectional, so its state depends on future inputs and it has no "
            "causal dynamics to write equations for: explain a one-directional layer."
        )
    depths = [re.search(r"_(?:ih|hh)_l(\d+)$", key.lower()) for key in weights.values]
    count = max((int(depth[1]) + 1 for depth in depths if depth), default=0)
    suffixes = [f"_l{k}" for k in range(count)] or [""]
    gates, width = weights.tensor(f"weight_hh{suffixes[0]}", "gates", "units").shape
    projected = weights.has("weight_hr_l0")
    units = gates // 4 if projected else width
    if gates not in (units, 3 * units, 4 * units):
        raise InputError(
            f"The weight_hh{suffixes[0]} has shape {(gates, width)}: save it as torch does, "
            "with 1, 3 or 4 times as many rows as columns, and an LSTM's weight_hr with it."
        )
    first_input = weights.tensor(f"weight_ih{suffixes[0]}", gates, "inputs")
    cell = {1: nonlinearity, 3: "GRU", 4: "LSTM"}[gates // units]
    if cell is None:
        raise InputError(
            "These weights fit an nn.RNN with tanh, which is torch's default, and with relu: "
            f"pass {either('nonlinearity', 'tanh', 'relu')}."
        )

    def stacked(name: str, layers: list[str], *shape: int) -> Tensor:
        found = [weights.tensor(name + layer, *shape) for layer in layers]
        return torch.stack(found) if found else first_input.new_zeros(len(suffixes), *shape)

    biased = suffixes if any("bias_" in leaf_of(key).lower() for key in weights.values) else []
    return StockRNN(
        cell,
        first_input=first_input,
        feedback=first_input.new_zeros(gates, 0),
        later_inputs=stacked("weight_ih", suffixes[1:], gates, width * (count > 1)),
        recurrent=stacked("weight_hh", suffixes, gates, width),
        input_bias=stacked("bias_ih", biased, gates),
        recurrent_bias=stacked("bias_hh", biased, gates),
        projection=stacked("weight_hr", suffixes * projected, width, units * projected),
    )


def stock_layers(weights: Weights) -> list[str]:
    keys = (key for key in weights.values if re.match("weight_(ih|hh)", leaf_of(key).lower()))
    return list(dict.fromkeys(map(layer_of, keys)))


def stated_nonlinearity(weights: Weights, given: str | None) -> str | None:
    """'tanh' or 'relu', as the user or else the file says. None if neither does."""
    if given not in (None, "tanh", "relu"):
        raise InputError(f"There is no nonlinearity {given!r}: pass 'tanh' or 'relu'.")
    own = {k: v for k, v in weights.settings.items() if not words_of(k) & OTHER_PARTS}
    # torch calls the layer's modes RNN_TANH and RNN_RELU, and scripts record them under any key.
    names = [value for value in own.values() if value in ("RNN_TANH", "RNN_RELU")]
    names = names or Weights({}, own).stated(*NONLINEARITY_SETTINGS)
    said = {leaf_of(str(name)).lower().removeprefix("rnn_").strip("()") for name in names}
    return given or (said.pop() if said in ({"tanh"}, {"relu"}) else None)
