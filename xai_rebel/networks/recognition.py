"""Finds the network among a file's arrays, and tells which kind it is."""

from collections.abc import Callable
from typing import NamedTuple

from xai_rebel.core.errors import InputError
from xai_rebel.networks import rate_variants, variants
from xai_rebel.networks.network import Network
from xai_rebel.networks.stock_variants import stock, stock_layers
from xai_rebel.networks.weights import Weights, is_below, is_named, layer_of, leaf_of, option

Variant = Callable[..., Network]

# The first names that are all there mark the variant. They are few, so that a missing weight is
# reported as missing.
MARKS: dict[tuple[str, ...], Variant] = {
    ("thetas",): variants.dendritic,
    ("alphas",): variants.dendritic,
    ("α",): variants.dendritic,
    ("W", "alpha", "H"): variants.dendritic,
    ("W1",): variants.shallow,
    ("W2",): variants.shallow,
    ("m", "wi"): rate_variants.low_rank_tanh,
    ("n", "wi"): rate_variants.low_rank_tanh,
    ("W_rec", "b_rec", "init_state"): rate_variants.psychrnn,
    ("W",): variants.plain,
    ("m", "n"): rate_variants.low_rank_relu,
    ("A",): variants.plain,
    ("AW",): variants.plain,
}


class Found(NamedTuple):
    """The `weights` that may belong to a network whose own arrays are in `layer`.

    If the file holds `others`, only the keys below `root` are surely of the same model.
    """

    variant: Variant
    weights: Weights
    layer: str
    root: str
    others: list[str]


def find_network(weights: Weights, layer: str | None) -> Found:
    weights = _without_gaussian_suffix(weights)
    layers = _recurrent_layers(weights)
    if not layers:
        raise InputError(
            f"These weights ({weights.listing()}) belong to no known network: for another "
            "architecture, pass the model or its step function to as_network."
        )
    chosen = [name for name in layers if layer is None or name == layer]
    chosen = chosen or [name for name in layers if is_below(name, layer or "")]
    chosen = chosen or [name for name in layers if is_named(name, [layer or ""])]
    if len(chosen) != 1:
        names = chosen or list(layers)
        raise InputError(
            ("" if chosen else f"There is no layer {layer!r}. ")
            + f"The recurrent layers are {', '.join(map(repr, names))}: "
            f"choose one with {option('layer', names[0] or names[-1])}."
        )
    name, root = chosen[0], ""
    others: list[str] = []
    for other in (other for other in layers if other != name):
        own, theirs = _roots(name, other)
        foreign = {key for key in weights.values if is_below(key, theirs)}
        if is_below(own, theirs):
            foreign -= {key for key in foreign if is_below(key, own)}
        weights = weights.only(key for key in weights.values if key not in foreign)
        root, others = max(root, own, key=len), [*others, theirs or other]
    return Found(layers[name], weights, name, root, [other for other in others if other])


def _recurrent_layers(weights: Weights) -> dict[str, Variant]:
    if found := stock_layers(weights):
        return dict.fromkeys(found, stock)
    for names, variant in MARKS.items():
        is_only_h = "H" in names and not variants.has_capital_h(weights)
        if weights.has(*names) and not is_only_h:
            return dict.fromkeys(map(layer_of, weights.keys_of(names[0])), variant)
    return {}


def _roots(first: str, second: str) -> tuple[str, str]:
    """Where two models part: `model.rnn` and `ema.module.rnn` give `model` and `ema.module`."""
    while first and second and leaf_of(first) == leaf_of(second):
        first, second = layer_of(first), layer_of(second)
    return first, second


def _without_gaussian_suffix(weights: Weights) -> Weights:
    """mmPLRNN saves its network for Gaussian data alone as AG, WG, hG, BG, GG and so on."""
    if weights.has("A") or not weights.has("AG", "WG", "hG"):
        return weights
    return Weights({k.removesuffix("G"): v for k, v in weights.values.items()}, weights.settings)
