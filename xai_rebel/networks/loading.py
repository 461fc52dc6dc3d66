"""Loads a network from a file, a state dict or the pretrained zoo."""

import inspect
import math
from collections.abc import Mapping, Sequence
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import identifiers
from xai_rebel.networks import variants
from xai_rebel.networks.formats import read_file
from xai_rebel.networks.network import Network
from xai_rebel.networks.weights import Weights, as_numbers

START_NAMES = ("mu0", "z0", "h0", "initial_state")


def pretrained_files() -> dict[str, Path]:
    folder = Path(str(resources.files("xai_rebel_pretrained")))
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}


def load_network(source: str | PathLike[str] | Mapping[str, Any], **options: Any) -> Network:
    """Reads a file of weights, a state dict, or the pretrained network of that name.

    Any network takes `dt`, `start`, `input_names`, `output_names`, and `layer` to choose among
    several in one file. Options for what the weights leave open are asked for when needed:
    `rectified`, `clipped`, `observation`, `alpha`, `nonlinearity`, `readout`, `closed_loop`.
    """
    contents, saved = (source, {}) if isinstance(source, Mapping) else read_file(_located(source))
    given = {name: value for name, value in options.items() if value is not None}
    return _build(Weights(contents), **(saved | given))


def _located(source: str | PathLike[str]) -> Path:
    if Path(source).is_file():
        return Path(source)
    zoo = pretrained_files()
    if str(source) not in zoo:
        raise InputError(
            f"There is no file {source}: pass a file of weights, or one of the pretrained "
            f"networks {', '.join(zoo)}."
        )
    return zoo[str(source)]


def _build(
    weights: Weights,
    /,
    layer: str | None = None,
    dt: float | None = None,
    start: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    **options: Any,
) -> Network:
    chosen = weights.under(layer or "")
    if layer and not chosen.values:
        raise InputError(f"There is no layer {layer!r}: name one in {weights.listing()}.")
    variant = variants.variant_of(chosen)
    accepted = list(inspect.signature(variant).parameters)[1:]
    if stray := [name for name in options if name not in accepted]:
        raise InputError(
            f"The option {stray[0]} does not apply to this network, which takes "
            f"{', '.join([*accepted, 'dt', 'start'])}: leave it out."
        )
    if variant is variants.stock:
        network = variant(weights, layer, **options)
    else:
        network = variant(chosen, **options)
    if start is not None:
        network.set_start(start)
    elif name := next((name for name in START_NAMES if chosen.has(name)), None):
        _set_saved_start(network, chosen, name)
    if network.input_names and chosen.has("Inp"):
        # These files drive z[t] with Inp[t], which is our input at t − 1.
        task = chosen.tensor("Inp", len(network.input_names), "time").T
        network.own_inputs = (torch.cat([task[1:], 0 * task[:1]]),)
    if output_names is None and network.output_names and chosen.has("regions"):
        output_names = [str(name) for name in np.ravel(chosen.value("regions"))]
    return label(network, dt, input_names, output_names)


def _set_saved_start(network: Network, weights: Weights, name: str) -> None:
    """Of several starts, one per training trial, the first."""
    starts, size = as_numbers(weights.value(name), name).squeeze(), len(network.names)
    if starts.ndim == 2 and size in starts.shape:
        network.set_start(starts[0] if starts.shape[1] == size else starts[:, 0])
    elif isinstance(network, variants.StockRNN) and network.cell == "LSTM":
        h = starts.reshape(len(network.recurrent), -1)
        c = weights.array("c0") if weights.has("c0") else torch.zeros(size - h.numel())
        network.set_start(torch.cat([h, c.reshape(len(h), -1)], 1))
    else:
        network.set_start(starts)


def label(
    network: Network,
    dt: float | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> Network:
    """Sets whichever of the sampling interval and the names are given."""
    if dt is not None:
        if not 0 < dt < math.inf:
            raise InputError(f"The sampling interval is {dt}: pass a positive dt.")
        network.dt = float(dt)
    for kind, labels in (("input", input_names), ("output", output_names)):
        count = len(getattr(network, f"{kind}_names"))
        if labels is not None and len(labels) != count:
            raise InputError(f"There are {len(labels)} names for {count} {kind}s: give one each.")
    if input_names is not None:
        network.input_names = identifiers(input_names, network.names)
    if output_names is not None:
        network.output_names = tuple(output_names)
    return network
