"""Turns whatever the user has into a Network: a file, a module or a step function."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from os import PathLike
from typing import Any, cast

import torch
from torch import nn

from xai_rebel.core.copying import private_copy
from xai_rebel.core.errors import InputError
from xai_rebel.core.names import identifiers, numbered
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.networks import layers, replay
from xai_rebel.networks.batches import in_order, input_trials, listed
from xai_rebel.networks.capture import Forward, Reader, forwards
from xai_rebel.networks.cells import CellStep
from xai_rebel.networks.functions import StepNetwork
from xai_rebel.networks.loading import label, load_network
from xai_rebel.networks.network import Network
from xai_rebel.networks.origin import Origin, without_origin
from xai_rebel.networks.surroundings import find_surroundings
from xai_rebel.networks.wrapped import ClosedLoop, wrap


def adapt(
    model: Any,
    inputs: Any = None,
    *,
    layer: str | None = None,
    closed_loop: bool = False,
    **options: Any,
) -> tuple[System, Trajectories | None]:
    """The model as a Network, and its runs under `inputs` or else under its own, if it has any.

    `model` is a System, anything that `load_network` reads, an nn.Module, or a function
    `step(state[, input])` together with `start`. `inputs` is a batch as the model takes it, a
    tuple of its arguments, one `(time, input)` trial, a list of them, or a DataLoader. T inputs
    give T + 1 states. In closed loop the inputs only warm the network up, and the runs are free.
    """
    options = {name: value for name, value in options.items() if value is not None}
    items = None if inputs is None else listed(inputs)
    if isinstance(model, str | PathLike | Mapping):
        network = load_network(model, layer=layer, closed_loop=closed_loop or None, **options)
        if not (closed_loop and items):
            return adapt(network, inputs)
        driven = load_network(model, layer=layer, **(options | {"closed_loop": False}))
        return network, replay.free_runs(network, replay.drive(driven, input_trials(items)))
    if isinstance(model, System):
        if layer or closed_loop or options:
            raise InputError("This network is already built: pass its options to load_network.")
        own = tuple(trial[:-1] for trial in getattr(model, "own_inputs", ()))
        trials = input_trials(in_order(items, model.input_names)) if items else own
        return without_origin(model), replay.drive(model, trials) if trials else None
    if stray := set(options) - {"start", "input_size", "dt", "input_names", "output_names"}:
        raise InputError(f"The option {min(stray)} is for files of weights: leave it out.")
    return _adapt_live(model, items, layer, closed_loop, **options)


def as_network(
    model: Any, layer: str | None = None, closed_loop: bool = False, **options: Any
) -> System:
    """The model as a Network; see `adapt`. Example `inputs` help to find encoder and readout."""
    return adapt(model, layer=layer, closed_loop=closed_loop, **options)[0]


def named_after(inputs: Any, network: System) -> System:
    """A shallow copy whose nameless inputs are called as the columns of DataFrame `inputs` are."""
    first = inputs[0] if isinstance(inputs, list) and inputs else inputs
    labels = [name for name in getattr(first, "columns", ()) if isinstance(name, str)]
    if not labels or network.input_names != numbered("u", len(labels)):
        return network
    network = copy(network)
    network.input_names = identifiers(labels, network.names)
    return network


def _adapt_live(
    model: Any,
    items: list[Any] | None,
    layer: str | None,
    closed_loop: bool,
    start: Any = None,
    input_size: int = 0,
    **labels: Any,
) -> tuple[System, Trajectories | None]:
    is_module = isinstance(model, nn.Module)
    if is_module and (start is None or layer is not None):
        model, layer = private_copy(model), _layer_name(model, layer)
        if not isinstance(model, nn.RNNCellBase):
            return _adapt_module(model, layer, items, closed_loop, start, labels)
        labels["nonlinearity"] = getattr(model, "nonlinearity", None)
        return adapt(model.state_dict(), items, closed_loop=closed_loop, start=start, **labels)
    if start is None or not callable(model) or closed_loop:
        raise InputError(
            f"Cannot run this {type(model).__name__}: pass an nn.Module, a file of weights, or a "
            "step function with its start, closing any loop inside that function."
        )
    trials = input_trials(items) if items else ()
    network = StepNetwork(model, start, trials[0].shape[1] if trials else input_size)
    return adapt(label(network, **labels), trials or None)


def _layer_name(model: nn.Module, layer: str | None) -> str:
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError(
            "Hooks cannot see into TorchScript: pass the model's state_dict() instead."
        )
    modules = {k: m for k, m in model.named_modules() if not isinstance(m, torch.jit.ScriptModule)}
    found = [name for name, module in modules.items() if layers.is_stock(module)]
    if layer in modules or (layer is None and len(found) == 1):
        return found[0] if layer is None else layer
    shown = ", ".join(map(repr, found or [name for name in modules if name][:20])) or "none"
    if layer is not None:
        raise InputError(f"There is no layer {layer!r}: pass one of {shown} as layer.")
    if found:
        raise InputError(f"The recurrent layers are {shown}: pass one of them as layer.")
    raise InputError(
        f"The model has no RNN, GRU or LSTM: pass as layer the submodule that makes one step "
        f"(it has {shown}), or pass start if its forward is step(state[, input]), or give a "
        "PLRNN's state_dict to load_network."
    )


def _adapt_module(
    model: nn.Module,
    name: str,
    items: list[Any] | None,
    closed_loop: bool,
    start: Any,
    labels: dict[str, Any],
) -> tuple[Network, Trajectories | None]:
    origin, layer = Origin(private_copy(model), name), cast(Any, model.get_submodule(name))
    network: Network
    if layers.is_stock(layer):
        network = core = layers.stock_network(layer)
        core.description += f" in {name!r}" if name else ""
        read = partial(layers.stock_passes, layer)
        seen = list(forwards(model, layer, read, items)) if items else _probe(model, layer, read)
        passes = [part for forward in seen for part in forward.passes]
        replay.check(core, passes, core.top)
        found = find_surroundings(model, name, seen[0]) if seen else (None, False, False)
        network = wrap(core, *found, closed_loop)
        origin.encoder = found[0] if found[1] else None
    elif items and not closed_loop:
        step = CellStep(layer)
        seen = list(forwards(model, layer, step.read, items))
        passes = [part for forward in seen for part in forward.passes]
        network = StepNetwork(step, passes[0].start[0], passes[0].inputs.shape[2])
        network.description = f"{type(layer).__name__} in {name!r} with {len(network.names)} units"
        replay.check(network, passes, lambda states: states)
    else:
        raise InputError(
            f"The layer {name!r} is no stock RNN, GRU or LSTM, so it must be seen at work: pass "
            "inputs, or for a closed loop pass a step function."
        )
    label(network, **labels)
    if passes and not isinstance(network, ClosedLoop):
        network.set_start(passes[0].start[0])
    origin.attach_to(network, seen)
    runs = None
    if items and closed_loop:
        runs = replay.after_warm_up(network, passes, origin.inputs(seen))
    elif items:
        runs = replay.replay(network, passes, origin.inputs(seen))
    if start is not None:
        network.set_start(start)
    return network, runs


def _probe(model: nn.Module, layer: Any, read: Reader) -> list[Forward]:
    """A call on made-up inputs, if the layer's or a linear encoder's width is the model's."""
    widths = [m.in_features for m in model.modules() if isinstance(m, nn.Linear)]
    random = torch.Generator().manual_seed(0)
    for width in dict.fromkeys([layer.input_size, *widths]):
        try:
            return list(forwards(model, layer, read, [torch.randn(8, width, generator=random)]))
        except InputError:
            continue
    return []
