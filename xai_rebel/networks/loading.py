"""Loads a network from a file, a state dict or the pretrained zoo."""

import inspect
import math
from collections.abc import Mapping, Sequence
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np

from xai_rebel.core.data_fit import DataFit
from xai_rebel.core.errors import InputError
from xai_rebel.core.names import identifiers
from xai_rebel.networks import saved_runs
from xai_rebel.networks.checkpoints import Checkpoint
from xai_rebel.networks.formats import read_file
from xai_rebel.networks.neighbours import NO_READOUT, Wiring, with_skip
from xai_rebel.networks.network import Network
from xai_rebel.networks.observations import Observation
from xai_rebel.networks.recognition import find_network
from xai_rebel.networks.stock import StockRNN
from xai_rebel.networks.stock_variants import stock
from xai_rebel.networks.weights import listed, option

STOCK_OPTIONS = "encoder", "skip", "closed_loop"


def pretrained_files() -> dict[str, Path]:
    folder = Path(str(resources.files("xai_rebel_pretrained")))
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}


def load_network(source: str | PathLike[str] | Mapping[str, Any], **options: Any) -> Network:
    """Reads a file of weights, a state dict, or the pretrained network of that name.

    Every array is used, known to be irrelevant, or named in an error. `ignore` leaves arrays out,
    `rename` says what one is, and `layer` chooses among several networks. Any network also takes
    `readout`, `dt`, `start`, `input_names` and `output_names`. Options for what the weights leave
    open are asked for when needed: `nonlinearity`, `rectified`, `clipped`, `centred`, `clip_range`,
    `alpha`, `observation`, `encoder`, `skip`, `closed_loop`. For any other architecture,
    `build="package.module:function"` makes the module that the weights are loaded into.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if "build" in options:
        from xai_rebel.networks.adapt import as_network  # which reads all other files from here

        return cast(Network, as_network(source, **options))
    ignored, renamed = listed(options.pop("ignore", None)), _pairs(options.pop("rename", {}))
    contents: Any = source
    saved: dict[str, Any] = {}
    if not isinstance(source, Mapping):
        contents, saved = read_file(_located(source), ignored)
    if options.get("readout") == NO_READOUT:
        saved.pop("output_names", None)
    return _build(Checkpoint(contents, ignored, renamed), **(saved | options))


def _pairs(rename: str | Mapping[str, str]) -> Mapping[str, str]:
    if isinstance(rename, Mapping):
        return rename
    pairs = [pair.partition("=") for pair in listed(rename)]
    if not all(old and new for old, _, new in pairs):
        raise InputError(f"Cannot read rename={rename!r}: write it as {option('rename', 'U=C')}.")
    return {old.strip(): new.strip() for old, _, new in pairs}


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
    checkpoint: Checkpoint,
    /,
    layer: str | None = None,
    readout: str | None = None,
    dt: float | None = None,
    start: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    data_fit: dict[str, Any] | None = None,
    **options: Any,
) -> Network:
    found = find_network(checkpoint.weights, layer)
    weights, accepted = found.weights, list(inspect.signature(found.variant).parameters)[1:]
    accepted += STOCK_OPTIONS if found.variant is stock else ()
    if stray := [name for name in options if name not in accepted]:
        raise InputError(
            f"The option {stray[0]} does not apply to this network, which takes "
            f"{', '.join([*accepted, 'dt', 'start'])}: leave it out."
        )
    encoder, skip, closed_loop = (options.pop(name, None) for name in STOCK_OPTIONS)
    # In a closed loop the readout is part of the dynamics, so every job needs it.
    readout = None if closed_loop and readout == NO_READOUT else readout
    network = found.variant(weights, **options)
    if start is None:
        saved_runs.read_start(network, weights)
    else:
        saved_runs.dismiss_start(weights)
    wiring = Wiring(network, weights, found.layer)
    if encoder:
        wiring.add_encoder(listed(encoder))
    wiring.add_readout(readout, found.root)
    if isinstance(network, StockRNN):
        network = with_skip(network, weights, skip)
    saved_runs.read_inputs(network, weights)
    if weights.has("regions"):
        regions = [str(name) for name in np.ravel(weights.value("regions"))]
        output_names = regions if output_names is None and network.output_names else output_names
    checkpoint.refuse_leftovers(weights)
    if closed_loop:
        _close_loop(network)
    if start is not None:
        network.set_start(start)
    if left_out := [*found.others, *checkpoint.left_out]:
        network.description += f", without {', '.join(left_out)}"
    network.data_fit = None if data_fit is None else DataFit.from_json(data_fit)
    return label(network, dt, input_names, output_names)


def _close_loop(network: Network) -> None:
    network.check_output()
    is_linear = isinstance(network.observation, Observation) and network.observation.is_affine
    if not (isinstance(network, StockRNN) and is_linear):
        raise InputError(
            "Only a linear readout without a skip connection can be fed back from the weights "
            "alone: pass the model itself and some inputs to as_network."
        )
    network.close_loop()
    network.own_inputs = ()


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
