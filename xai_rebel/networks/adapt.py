"""Turns whatever the user has into a Network: a file, a module or a step function."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from os import PathLike
from typing import Any

from torch import nn

from xai_rebel.core.copying import private_copy
from xai_rebel.core.errors import InputError
from xai_rebel.core.names import identifiers, numbered
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.networks import replay
from xai_rebel.networks.batches import Drive, input_trials, listed
from xai_rebel.networks.functions import StepNetwork
from xai_rebel.networks.live import from_module
from xai_rebel.networks.loading import label, load_network
from xai_rebel.networks.network import Network, led_to
from xai_rebel.networks.observations import Observation
from xai_rebel.networks.origin import read_batch, without_origin
from xai_rebel.networks.own_classes import load_into
from xai_rebel.networks.stock import StockRNN
from xai_rebel.networks.tracing import solvers
from xai_rebel.networks.tracing.traced import ClosedLoop


def adapt(
    model: Any,
    inputs: Any = None,
    *,
    layer: str | None = None,
    closed_loop: bool = False,
    is_recording: bool = False,
    **options: Any,
) -> tuple[System, Trajectories | None]:
    """The model as a Network, and its runs under `inputs` or else under its own, if it has any.

    `model` is a System, anything that `load_network` reads, an nn.Module, or a function
    `step(state[, input])` together with `start`. `inputs` is a batch as the model takes it, a
    tuple of its arguments, one `(time, input)` trial, a list of them, or a DataLoader. T inputs
    give T + 1 states. In closed loop the inputs only warm the network up, and the runs are free.
    For a vector field `forward(t, y)`, `inputs` are starts, or a tuple of starts and times.
    `build="package.module:function"` makes the module that a file of weights is loaded into.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if builder := options.pop("build", None):
        model = load_into(builder, model, options.pop("ignore", None))
    if isinstance(model, nn.Module) and not isinstance(model, System) and solvers.is_field(model):
        return _adapt_field(model, inputs, **options)
    items = None if inputs is None else listed(inputs)
    if isinstance(model, str | PathLike | Mapping):
        network: Any = load_network(model, layer=layer, closed_loop=closed_loop or None, **options)
        if not (closed_loop and items):
            return adapt(network, inputs)
        driven = load_network(model, layer=layer, **(options | {"closed_loop": False}))
        return network, replay.free_runs(network, replay.drive(driven, input_trials(items)))
    if isinstance(model, System):
        if layer or closed_loop or options:
            raise InputError("This network is already built: pass its options to load_network.")
        own = tuple(trial[:-1] for trial in getattr(model, "own_inputs", ()))
        network = without_origin(model)
        trials = read_batch(network, items).trials if items else own
        return network, replay.drive(network, trials) if trials else None
    if stray := set(options) - {"start", "input_size", "dt", "input_names", "output_names"}:
        raise InputError(f"The option {min(stray)} is for files of weights: leave it out.")
    return _adapt_live(model, items, layer, closed_loop, is_recording, **options)


def as_network(
    model: Any, layer: str | None = None, closed_loop: bool = False, **options: Any
) -> System:
    """The model as a Network; see `adapt`. Example `inputs` show how the model is called."""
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
    is_recording: bool,
    start: Any = None,
    input_size: int = 0,
    **labels: Any,
) -> tuple[System, Trajectories | None]:
    is_module = isinstance(model, nn.Module)
    if is_module and (start is None or layer is not None):
        model = private_copy(model)
        if not isinstance(model, nn.RNNCellBase):
            network, drive = from_module(model, layer, items, is_recording)
            return _run(network, drive, closed_loop, start, labels)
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


def _adapt_field(
    field: nn.Module, inputs: Any, start: Any = None, **options: Any
) -> tuple[System, Trajectories | None]:
    if inputs is None and start is None:
        raise InputError("A vector field forward(t, y) has no start: pass starts as the inputs.")
    given = solvers.starts_and_times(start if inputs is None else inputs, options.pop("dt", None))
    network, runs = adapt(solvers.Integrated(field), given, **options)
    assert isinstance(network, Network)
    network.description = network.description.replace("Integrated", type(field).__name__, 1)
    if start is not None:
        network.set_start(start)
    return network, None if inputs is None else runs


def _run(
    network: Network, drive: Drive | None, closed_loop: bool, start: Any, labels: dict[str, Any]
) -> tuple[System, Trajectories | None]:
    runs = drive and replay.drive(network, *drive)
    if closed_loop:
        network, runs = _closed(network, runs)
    label(network, **labels)
    if start is not None:
        network.set_start(start)
    return network, runs and replace(runs, dt=network.dt, input_names=network.input_names)


def _closed(network: Network, driven: Trajectories | None) -> tuple[Network, Trajectories | None]:
    """Fed its own output, and run freely from where the driven runs ended."""
    if network.signature is None:
        raise InputError(
            "The model does not turn each input and state into an output one step at a time, so "
            "its loop cannot be closed: pass example inputs, or pass its step function."
        )
    network.signature, network.has_own_output = None, False
    if isinstance(network, StockRNN) and isinstance(network.observation, Observation):
        network.close_loop()
        return network, driven and replay.free_runs(network, driven)
    loop = ClosedLoop(network)
    if driven is None:
        return loop, None
    pairs = zip(driven.states, driven.inputs, strict=True)
    states = tuple(loop.joined(z, led_to(u)) for z, u in pairs)
    return loop, replay.free_runs(loop, replace(driven, states=states, names=loop.names))
