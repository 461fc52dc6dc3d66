"""The start and the inputs that a file holds beside its weights."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.networks.network import Network
from xai_rebel.networks.plrnn import PLRNN
from xai_rebel.networks.stock import StockRNN
from xai_rebel.networks.weights import Weights, as_numbers, leaf_of, listing, option, shaped

# Names in lower case without underscores: h0, z_init, initial_state, init_hidden and so on.
_START = "({0})(0|init|initial)|(init|initial|learned)({0})0?"
STATE = re.compile(_START.format("h|hx|z|mu|state|hidden|hiddenstate"))
MEMORY = re.compile(_START.format("c|cx|cell|cellstate"))


def dismiss_start(weights: Weights) -> None:
    weights.used.update(_keys(weights, STATE), _keys(weights, MEMORY))


def read_start(network: Network, weights: Weights) -> None:
    """Of several starts, one per training trial, the first."""
    key = _only_key(weights, STATE)
    if isinstance(network, StockRNN):
        _read_layered_start(network, weights, key)
    elif key is not None:
        starts, size = as_numbers(_cells(weights.value(key)), key).squeeze(), len(network.names)
        if starts.ndim == 2 and size in starts.shape:
            starts = starts[0] if starts.shape[1] == size else starts[:, 0]
        network.set_start(starts)
        if leaf_of(key).lower() == "mu0" and isinstance(network, PLRNN):
            # The first state is mu0 + C s[0] (Koppe et al. 2019; Kramer et al. 2022).
            for trial in _trials(network, weights)[:1]:
                network.set_start(network.start + network.C @ trial[0])


def read_inputs(network: Network, weights: Weights) -> None:
    """These files drive z[t] with Inp[t], which is our input at t − 1."""
    trials = _trials(network, weights)
    network.own_inputs = tuple(torch.cat([trial[1:], 0 * trial[:1]]) for trial in trials)
    weights.dismiss("Inp")


def _trials(network: Network, weights: Weights) -> list[Tensor]:
    """`Inp` is channel × time, or a MATLAB cell or a torch stack of such trials."""
    if not (network.input_names and weights.has("Inp")):
        return []
    saved, width = _cells(weights.value("Inp")), len(network.input_names)
    is_cell = isinstance(saved, list | tuple) and any(
        hasattr(item, "shape") or np.ndim(item) == 2 for item in saved
    )
    trials = (as_numbers(trial, "Inp") for trial in (saved if is_cell else [saved]))
    return [shaped(trial, "Inp", width, "time").T for trial in trials]


def _cells(value: Any) -> Any:
    """SciPy gives a MATLAB cell as an array of objects."""
    if isinstance(value, Tensor) and value.ndim == 3:
        return list(value)
    is_cell = isinstance(value, np.ndarray) and value.dtype.hasobject
    return list(value.flat) if is_cell else value


def _read_layered_start(network: StockRNN, weights: Weights, key: str | None) -> None:
    layers, size = len(network.recurrent), len(network.names)
    parts = [(key, network.width)]
    if network.cell == "LSTM":
        memory = _only_key(weights, MEMORY)
        is_whole = key and not memory and weights.array(key).squeeze().shape == (size,)
        if key and is_whole and not leaf_of(key).lower().startswith("h"):
            network.set_start(weights.array(key))
            return
        parts.append((memory, network.block - network.width))
    network.set_start(torch.cat([_per_layer(weights, k, layers, width) for k, width in parts], 1))


def _per_layer(weights: Weights, key: str | None, layers: int, width: int) -> Tensor:
    """torch's `(layer, trial, unit)` as `(layer, unit)`. One vector serves every layer."""
    if key is None:
        return torch.zeros(layers, width, dtype=torch.float64)
    values = weights.array(key)
    if values.numel() in (width, layers * width):
        return values.reshape(-1, width).expand(layers, -1)
    return shaped(values, key, layers, "trials", width)[:, 0]


def _keys(weights: Weights, pattern: re.Pattern[str]) -> list[str]:
    """Settings such as `init_hidden: True` are not starts."""
    names = {key: leaf_of(key).lower().replace("_", "") for key in weights.values}
    found = [key for key, name in names.items() if pattern.fullmatch(name)]
    return [key for key in found if not isinstance(weights.values[key], bool | str | None)]


def _only_key(weights: Weights, pattern: re.Pattern[str]) -> str | None:
    keys = _keys(weights, pattern)
    if len(keys) > 1:
        raise InputError(
            f"The weights hold several starts ({listing(keys)}): leave out all but one, "
            f"as with {option('ignore', keys[-1])}."
        )
    return keys[0] if keys else None
