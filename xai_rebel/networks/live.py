"""A user's nn.Module as a Network: traced whole, or one of its layers as hooks see it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from xai_rebel.core.copying import private_copy
from xai_rebel.core.errors import InputError
from xai_rebel.networks import layers, parts, replay
from xai_rebel.networks.batches import Drive, is_trial
from xai_rebel.networks.capture import Call, Forward, Pass, forwards
from xai_rebel.networks.cells import CellStep
from xai_rebel.networks.functions import StepNetwork
from xai_rebel.networks.network import Network
from xai_rebel.networks.origin import Origin, drive_of
from xai_rebel.networks.tracing.refusals import NotARecurrence, Untraceable
from xai_rebel.networks.tracing.trace import trace

Adapted = tuple[Network, Drive | None]
PROBED_STEPS = 40


def from_module(
    model: nn.Module, layer: str | None, items: list[Any] | None, is_recording: bool
) -> Adapted:
    """The network, and what drives it in the items. `model` is a private copy.

    If the whole model has no step and only one stock layer, that layer is taken. To explain a
    model that is no recurrence by a part of it would mislead, so that must be asked for.
    """
    stock = [name for name, module in model.named_modules() if layers.is_stock(module)]
    if layer is not None:
        _check_layer(model, layer, stock)
        choose = _stock_part if layer in stock else partial(_custom_part, is_recording=is_recording)
        return choose(model, layer, items)
    try:
        # A recording of a model with one stock layer is of that layer, whatever pools its outputs.
        return _traced(model, items, may_pool=not (is_recording and len(stock) == 1))
    except Untraceable as failure:
        if len(stock) != 1 or (isinstance(failure, NotARecurrence) and not is_recording):
            raise
        network, drive = _stock_part(model, stock[0], items, may_be_whole=False)
        network.description += f", since the whole model has no step: {failure.reason}"
        return network, drive


def _check_layer(model: nn.Module, layer: str, stock: list[str]) -> None:
    names = [name for name, _ in model.named_modules()]
    if layer not in names:
        shown = ", ".join(map(repr, stock or [name for name in names if name][:20])) or "none"
        raise InputError(f"There is no layer {layer!r}: pass one of {shown} as layer.")


def _traced(model: nn.Module, items: list[Any] | None, may_pool: bool = True) -> Adapted:
    if items:
        items = _as_tokens(model, items)
        network = trace(model, items, may_pool)
        network.origin = Origin(model)
        return network, network.signature.read(items, network.start)
    failures = []
    for made_up in _made_up_trials(model):
        try:
            return _traced(model, [made_up])[0], None
        except Untraceable as failure:
            failures.append(failure)
    telling = [failure for failure in failures if failure.rank > 1]
    raise (*telling, Untraceable("it must be seen at work, and no inputs were given"))[0]


def _as_tokens(model: nn.Module, items: list[Any]) -> list[Any]:
    """Arrays and tables of whole numbers are tokens to a model with an embedding."""
    if not any(isinstance(m, nn.Embedding) for m in model.modules()) or not all(
        map(is_trial, items)
    ):
        return items
    tables = [torch.tensor(np.asarray(item)) for item in items]
    is_whole = all((table == table.long()).all() for table in tables)
    return [table.long().squeeze(-1) for table in tables] if is_whole else items


def _made_up_trials(model: nn.Module) -> Iterator[torch.Tensor]:
    """Of each width that one of the model's layers takes."""
    random, modules = torch.Generator().manual_seed(0), list(model.modules())
    for table in [m for m in modules if isinstance(m, nn.Embedding)][:1]:
        yield torch.randint(table.num_embeddings, [PROBED_STEPS], generator=random)
    names = "input_size", "in_features", "in_channels"
    widths = [getattr(module, name, None) for module in modules for name in names]
    for width in dict.fromkeys(width for width in widths if type(width) is int and width):
        yield torch.randn(PROBED_STEPS, width, generator=random)


def _with_state(
    model: nn.Module,
    name: str,
    items: list[Any] | None,
    is_the_layers: Callable[[tuple[str, ...]], bool],
    may_be_whole: bool = True,
) -> Adapted | None:
    """The whole model, or else all of it up to the layer, if only the layer has a state there."""
    for is_whole in (True, False) if may_be_whole else (False,):
        with suppress(Untraceable):
            network, drive = _traced(model if is_whole else parts.up_to(model, name), items)
            if is_the_layers(network.names):
                network.description += "" if is_whole else f"; the outputs are those of {name!r}"
                return network, drive
    return None


def _stock_part(
    model: nn.Module, name: str, items: list[Any] | None, may_be_whole: bool = True
) -> Adapted:
    """With as much of the model on either side as adds no state."""
    layer: Any = model.get_submodule(name)
    core = layers.stock_network(layer)
    if found := _with_state(model, name, items, core.names.__eq__, may_be_whole):
        return found
    origin, seen = Origin(private_copy(model), name), list[Forward]()
    if items:
        seen = list(forwards(private_copy(model), name, partial(layers.stock_passes, layer), items))
        replay.check(core, [part for forward in seen for part in forward.passes], core.top)
    read_out = _with_readout(model, name, seen[0], core) if seen else None
    network = read_out or core
    network.description = f"{core.description} in {name!r}" + (
        "; the inputs are the layer's own, after the encoder"
        if read_out
        else ", taken alone: inputs and outputs are the layer's own"
    )
    return _hooked(network, origin, seen)


def _with_readout(model: nn.Module, name: str, example: Forward, core: Network) -> Network | None:
    for axes in ((0, 1), (1, 0)):
        with suppress(InputError):
            rest = parts.From(model, name, example.batch, axes)
            network = trace(rest, [example.passes[0].inputs])
            if network.names == core.names:
                network.signature = None
                return network
    return None


def _custom_part(
    model: nn.Module, name: str, items: list[Any] | None, is_recording: bool
) -> Adapted:
    if not items:
        raise InputError(
            f"The layer {name!r} is no stock RNN, GRU or LSTM, so it must be seen at work: pass "
            "inputs."
        )
    working = private_copy(model)
    step = CellStep(working.get_submodule(name))
    calls: list[Call] = []

    def read(new: list[Call]) -> list[Pass]:
        calls.extend(new)
        return step.read(new)

    try:
        seen = list(forwards(working, name, read, items))
    except InputError:  # Its calls do not show its state, which tracing may still find.
        for call in calls[:1]:
            with suppress(Untraceable):
                core = trace(model.get_submodule(name), [call.arguments[0]])
                if found := _with_state(model, name, items, partial(_are_as_many, core.names)):
                    return found
        raise
    passes = [part for forward in seen for part in forward.passes]
    network = StepNetwork(step, passes[0].start[0], passes[0].inputs.shape[2])
    if not is_recording:
        with suppress(Untraceable):
            whole, drive = _traced(model, items)
            if len(whole.names) == len(network.names):
                return whole, drive
    network.description = (
        f"{type(step.cell).__name__} in {name!r} with {len(network.names)} units, taken alone: "
        "the inputs are the layer's own, and it has no outputs"
    )
    replay.check(network, passes, lambda states: states)
    return _hooked(network, Origin(model, name), seen)


def _are_as_many(names: tuple[str, ...], others: tuple[str, ...]) -> bool:
    return len(names) == len(others)


def _hooked(network: Network, origin: Origin, seen: list[Forward]) -> Adapted:
    origin.attach_to(network, seen)
    if not seen:
        return network, None
    network.set_start(seen[0].passes[0].start[0])
    return network, drive_of(seen)
