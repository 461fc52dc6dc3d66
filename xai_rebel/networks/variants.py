"""Builds each kind of network from its weights. Keyword arguments are what weights leave open."""

import re
from collections.abc import Callable

import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.networks.network import Network
from xai_rebel.networks.observations import Observation, observed
from xai_rebel.networks.plrnn import PLRNN, LowRankRNN
from xai_rebel.networks.stock import StockRNN
from xai_rebel.networks.weights import Weights, option


def plain(
    weights: Weights, rectified: int | None = None, observation: str | None = None
) -> Network:
    """z' = A z + W [z[:-P], relu(z[-P:])] + h; with P below the size, it is almost linear."""
    A, W = _linear_and_coupling(weights)
    size, h = len(W), weights.tensor("h", len(W))
    # Plain PLRNNs keep self-connections in A alone; almost-linear ones have them in W too.
    if rectified is None and A.ndim == 1 and W.diag().any():
        raise InputError(
            "These weights fit a plain and an almost-linear PLRNN, which behave differently: say "
            f"how many of the last units are rectified, from {option('rectified', 1)} "
            f"to all {size}."
        )
    count = size if rectified is None else rectified
    if count not in range(size + 1):
        raise InputError(f"Cannot rectify {count} units: pass a number from 0 to {size}.")
    is_linear, identity = torch.arange(size) < size - count, torch.eye(size, dtype=W.dtype)
    A = (A.diag() if A.ndim == 1 else A) + W * is_linear
    network = PLRNN(A, W[:, ~is_linear], h, V=identity[~is_linear], C=_input_weights(weights, size))
    network.description = f"PLRNN with {size} units"
    if count < size:
        network.description = f"almost-linear RNN with {size} units, {count} of them rectified"
        if observation is None and weights.has("B"):
            # Here B maps an observation to a start, and the first units are the outputs.
            network.start_encoder = weights.tensor("B", "outputs", size)
            network.set_observation(Observation(identity[: len(network.start_encoder)]))
            return network
    return observed(network, weights, observation)


def shallow(
    weights: Weights, clipped: bool | None = None, observation: str | None = None
) -> Network:
    """z' = A z + W1 relu(W2 z + h2) + h1; clipping subtracts W1 relu(W2 z)."""
    size = weights.array("h1").numel()
    A, h, W = (
        _linear(weights, size),
        weights.tensor("h1", size),
        weights.tensor("W1", size, "hidden"),
    )
    V, b = weights.tensor("W2", W.shape[1], size), weights.tensor("h2", W.shape[1])
    if clipped is None:
        raise InputError(
            "These weights fit a shallow PLRNN with and without clipping, which behave "
            f"differently: pass {option('clipped', True)} or {option('clipped', False)}."
        )
    description = f"shallow PLRNN with {size} units and {len(b)} hidden units"
    if clipped:
        W, V, b = torch.cat([W, -W], 1), torch.cat([V, V]), torch.cat([b, 0 * b])
    network = PLRNN(A, W, h, V=V, b=b, C=_input_weights(weights, size))
    network.description = "clipped " * clipped + description
    return observed(network, weights, observation)


def dendritic(weights: Weights, clipped: bool = False, observation: str | None = None) -> Network:
    """z' = A z + W Σ α relu(z + θ) + h; clipping subtracts relu(z) from each basis."""
    A, W = _linear_and_coupling(weights)
    size, slopes = len(W), weights.tensor("alphas", "bases")
    offsets = weights.tensor("thetas", size, len(slopes))
    description = f"dendritic PLRNN with {size} units and {len(slopes)} bases"
    if clipped:
        slopes = torch.cat([slopes, -slopes.sum()[None]])
        offsets = torch.nn.functional.pad(offsets, (0, 1))
    network = PLRNN(
        A,
        torch.cat([slope * W for slope in slopes], 1),
        weights.tensor("h", size),
        V=torch.eye(size).repeat(len(slopes), 1),
        b=offsets.T.flatten(),
        C=_input_weights(weights, size),
    )
    network.description = ("clipped " if clipped else "unclipped ") + description
    return observed(network, weights, observation)


def low_rank_relu(weights: Weights) -> Network:
    """z' = a z + n relu(m z − h) + hz, with a = exp(−exp(AW))."""
    units = weights.array("h").numel()
    m = weights.tensor("m", units, "rank")
    rank = m.shape[1]
    if weights.has("Wu") and weights.array("Wu").any():
        raise InputError(
            "The input weights Wu act inside the relu, which this reader does not cover: "
            "pass the network's step function to as_network."
        )
    rates = weights.tensor("AW", 1 if weights.array("AW").numel() == 1 else rank)
    h = weights.tensor("hz", rank) if weights.has("hz") else torch.zeros(rank)
    n, b = weights.tensor("n", rank, units), -weights.tensor("h", units)
    network = PLRNN((-rates.exp()).exp().expand(rank), n, h, V=m, b=b)
    network.description = f"rank-{rank} relu network of {units} units, in its latent coordinates"
    return network


def low_rank_tanh(weights: Weights, alpha: float | None = None) -> Network:
    """The network of `LowRankRNN`, with inputs si·wi and outputs so·woᵀ tanh(z) / units."""

    def gains(name: str, size: int) -> Tensor | float:
        return weights.tensor(name, size) if weights.has(name) else 1.0

    wi = weights.tensor("wi", "inputs", len(weights.array("m")))
    m = weights.tensor("m", wi.shape[1], "rank")
    n = weights.tensor("n", *m.shape)
    if alpha is None or not 0 < alpha <= 1:
        raise InputError(
            "A low-rank network's weights leave out its step dt/τ: pass the value in (0, 1] that "
            f"it was trained with, such as {option('alpha', 0.2)}."
        )
    network = LowRankRNN(m, n, wi.T * gains("si", len(wi)), alpha)
    network.description = f"rank-{m.shape[1]} tanh network of {len(m)} units"
    if weights.has("wo"):
        wo = weights.tensor("wo", len(m), "outputs")
        readout = (wo * gains("so", wo.shape[1])).T / len(m)
        network.set_observation(Observation(readout, activation=torch.tanh))
    return network


def stock(
    weights: Weights,
    layer: str | None = None,
    nonlinearity: str | None = None,
    readout: str | None = None,
    closed_loop: bool = False,
) -> Network:
    """nn.RNN, GRU, LSTM or a cell, and the linear readout if it is the only other matrix."""
    if nonlinearity not in (None, "tanh", "relu"):
        raise InputError(f"There is no nonlinearity {nonlinearity!r}: pass 'tanh' or 'relu'.")
    found = stock_layers(weights.under(layer or ""))
    if len(found) != 1:
        found = found or stock_layers(weights)
        raise InputError(
            f"The recurrent layers are {', '.join(map(repr, found))}: "
            f"choose one with {option('layer', found[0])}."
        )
    inside = {key: v for key, v in weights.values.items() if key.rpartition(".")[0] == found[0]}
    network = StockRNN(Weights(inside), nonlinearity or "tanh")
    if network.cell == "tanh" and nonlinearity is None:
        network.description += " (tanh is torch's default; weights do not tell it from relu)"
    others = [key for key in weights.keys_of("weight") if key not in inside]
    if readout is None and len(others) == len(stock_layers(weights)) == 1:
        name = others[0].rpartition(".")[0]
        fits = weights.array(others[0]).shape[-1] == network.width
        readout = name if fits and not re.search("enc|emb|input", name.lower()) else None
    if readout is not None:
        head = weights.under(readout)
        weight = head.tensor("weight", "outputs", network.width)
        network.set_readout(weight, head.tensor("bias", len(weight)) if head.has("bias") else None)
        network.description += f", read out by {readout!r}"
    left = [key.rpartition(".")[0] for key in others if f".{readout}." not in f".{key}"]
    if left := left + [name for name in stock_layers(weights) if name != found[0]]:
        network.description += f", without the layers around it ({', '.join(left)})"
        if closed_loop:
            raise InputError(
                f"The weights do not say how {', '.join(left)} connect to the recurrent layer: "
                "to close the loop, pass the model itself and some inputs to as_network."
            )
    if closed_loop:
        network.close_loop()
    return network


def stock_layers(weights: Weights) -> list[str]:
    parts = (key.rpartition(".") for key in weights.values)
    recurrent = (name for name, _, leaf in parts if re.match("weight_(ih|hh)", leaf.lower()))
    return list(dict.fromkeys(recurrent))


# Any one of the names marks the variant, so that a missing weight is reported as missing.
MARKS: dict[Callable[..., Network], tuple[str, ...]] = {
    dendritic: ("thetas", "alphas"),
    shallow: ("W1", "W2"),
    low_rank_tanh: ("wi",),
    plain: ("W",),
}


def variant_of(weights: Weights) -> Callable[..., Network]:
    if stock_layers(weights):
        return stock
    for variant, marks in MARKS.items():
        if any(weights.has(mark) for mark in marks):
            return variant
    if weights.has("m", "n"):
        return low_rank_relu
    if weights.has("A") or weights.has("AW"):
        return plain
    raise InputError(
        f"These weights ({weights.listing()}) belong to no known network: for another "
        "architecture, pass the model or its step function to as_network."
    )


def _linear(weights: Weights, size: int) -> Tensor:
    is_diagonal = weights.array("A").squeeze().ndim < 2
    return weights.tensor("A", size) if is_diagonal else weights.tensor("A", size, size)


def _linear_and_coupling(weights: Weights) -> tuple[Tensor, Tensor]:
    size = len(torch.atleast_1d(weights.array("AW" if weights.has("AW") else "A").squeeze()))
    if weights.has("AW"):
        both = weights.tensor("AW", size, size)
        return both.diag(), both - both.diag().diag()
    return _linear(weights, size), weights.tensor("W", size, size)


def _input_weights(weights: Weights, size: int) -> Tensor | None:
    is_driven = weights.has("C") and weights.array("C").any()
    return weights.tensor("C", size, "inputs") if is_driven else None
