"""What a batch means to the model that a network was made from.

A traced network has a `signature` for that. For a layer taken alone, the model reads each batch
itself while it is at hand, and a saved network keeps only what was seen of it:
`time_first`, and in `arguments` the role of each argument of its forward.
"""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves

from xai_rebel.core.copying import private_copy
from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System
from xai_rebel.networks import batches, layers
from xai_rebel.networks.batches import Drive
from xai_rebel.networks.capture import Forward, Pass, forwards
from xai_rebel.networks.cells import CellStep
from xai_rebel.networks.network import Network
from xai_rebel.networks.tracing.signature import OtherArguments
from xai_rebel.networks.tracing.trace import trace

# An argument's role. What the model does with an UNKNOWN one takes its code to repeat.
INPUTS, LENGTHS, START, UNKNOWN = "inputs", "lengths", "start", "unknown"
# Each argument's name, whether the model needs it, and its role.
Arguments = Sequence[tuple[str, bool, str]]


def read_batch(network: System, inputs: Any) -> Drive:
    """Reads `inputs` as `explain` did, or would have, for the model behind this network."""
    items = batches.in_order(batches.listed(inputs), network.input_names)
    if not isinstance(network, Network):
        return Drive(batches.input_trials(items))
    if network.signature:
        return _by_signature(network, items)
    arguments, time_first = network.arguments, network.time_first
    if network.origin:
        try:
            return network.origin.read(items)
        except InputError:
            # Bare sequences still drive the network where its model wants more arguments.
            if arguments[0][2] != INPUTS or not all(hasattr(item, "ndim") for item in items):
                raise
    if not arguments:
        return Drive(batches.input_trials(items, time_first))
    drives = [_by_roles(item, arguments, time_first, network.start.cpu()) for item in items]
    return Drive(
        tuple(trial for trials, _ in drives for trial in trials),
        torch.cat([starts for _, starts in drives]),
    )


def _by_signature(network: Network, items: list[Any]) -> Drive:
    """With other arguments than the traced ones, the model is traced again if it is at hand."""
    origin, start = network.origin, network.start.cpu()
    try:
        return network.signature.read(items, start, is_strict=origin is not None)
    except OtherArguments:
        with suppress(InputError):
            if origin and (again := trace(origin.model, items)).names == network.names:
                return again.signature.read(items, again.start)
        return network.signature.read(items, start)


def drive_of(seen: list[Forward]) -> Drive:
    """What a layer received in some calls of its model."""
    passes = [part for forward in seen for part in forward.passes]
    trials = (x for part in passes for x in batches.shortened(part.inputs.double(), part.lengths))
    return Drive(tuple(trials), torch.cat([part.start for part in passes]).double())


def without_origin(network: System) -> System:
    """A network that is passed as such takes `(trial, time, input)`, wherever it came from."""
    if not isinstance(network, Network):
        return network
    if not (network.time_first or network.arguments or network.signature):
        return network
    bare = copy(network)
    bare.time_first, bare.arguments, bare.origin = False, (), None
    bare.signature = network.signature and network.signature.for_tokens_alone()
    return bare


@dataclass
class Origin:
    """A copy of a model that has never run. `layer` is set if that was taken alone."""

    model: nn.Module
    layer: str = ""

    def __deepcopy__(self, memo: dict[int, Any]) -> Origin:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as None, since a model may hold lambdas."""
        return type(None), ()

    def read(self, items: list[Any]) -> Drive:
        model = private_copy(self.model)
        layer: Any = model.get_submodule(self.layer)
        is_stock = layers.is_stock(layer)
        read = partial(layers.stock_passes, layer) if is_stock else CellStep(layer).read
        return drive_of(list(forwards(model, self.layer, read, items)))

    def attach_to(self, network: Network, seen: list[Forward]) -> None:
        """Leaves on the network this model, and what the first call that was seen shows of it."""
        parameters = batches.parameters_of(self.model)
        time_first = not getattr(self.model.get_submodule(self.layer), "batch_first", True)
        roles: dict[str, str] = {}
        for forward in seen[:1]:
            with suppress(InputError):  # such as for complex inputs, which only the model can read
                inputs = forward.passes[0].inputs
                time_first, roles = _roles(forward, inputs, parameters, time_first)
        network.time_first = time_first
        network.arguments = tuple(
            (name, is_needed, roles.get(name, UNKNOWN)) for name, is_needed in parameters.items()
        )
        network.origin = self


def _roles(
    forward: Forward, inputs: Tensor, parameters: dict[str, bool], time_first: bool
) -> tuple[bool, dict[str, str]]:
    """The layout and roles that account for all that the layer received, if there are any."""
    part = forward.passes[0]
    (first, sequences), *rest = _named(forward.batch, parameters).items()
    roles = {name: _role_of(value, part) for name, value in rest}
    if not isinstance(sequences, Tensor | PackedSequence) or len(forward.passes) > 1:
        return time_first, roles
    has_own_starts = START not in roles.values() and not (part.start == part.start[0]).all()
    received = batches.shortened(inputs.double(), part.lengths)
    for layout in (time_first, not time_first):
        given = batches.input_trials([sequences], layout)
        if LENGTHS in roles.values() and len(given) == len(received):
            given = batches.shortened(given, part.lengths)
        if len(given) == len(received) and all(map(torch.equal, given, received, strict=True)):
            return layout, roles | {first: UNKNOWN if has_own_starts else INPUTS}
    return time_first, roles


def _role_of(value: Any, part: Pass) -> str:
    if batches.are_lengths(value, tuple(part.inputs)) and list(map(int, value)) == part.lengths:
        return LENGTHS
    starts = _as_starts(value, *part.start.shape)
    return START if starts is not None and torch.equal(starts, part.start.double()) else UNKNOWN


def _as_starts(value: Any, trials: int, size: int) -> Tensor | None:
    """h or (h, c), each `([layer,] trial, unit)`, as `(trial, state)` if that is what they are."""
    parts = [torch.as_tensor(x) for x in tree_leaves(value) if getattr(x, "ndim", 0) > 1]
    if sum(map(torch.numel, parts)) != trials * size:
        return None
    if any(part.shape[:-1] != (*parts[0].shape[:-2], trials) for part in parts):
        return None
    return torch.cat(parts, -1).movedim(-2, 0).flatten(1).detach().cpu().double()


def _named(batch: batches.Batch, parameters: dict[str, bool]) -> dict[str, Any]:
    """The values that were given. Any beyond the named parameters are numbered."""
    names = [*parameters, *map(str, range(len(parameters), len(batch.args)))]
    given = dict(zip(names, batch.args, strict=False)) | batch.kwargs
    return {name: value for name, value in given.items() if value is not None}


def _by_roles(
    item: Any, arguments: Arguments, time_first: bool, start: Tensor
) -> tuple[tuple[Tensor, ...], Tensor]:
    parameters = {name: is_needed for name, is_needed, _ in arguments}
    roles = {name: role for name, _, role in arguments}
    given = _named(batches.as_batch(item, parameters), parameters)
    if unknown := [name for name in given if roles.get(name, UNKNOWN) == UNKNOWN]:
        raise InputError(
            f"Only the model's own code can read its argument {unknown[0]!r}, and a saved result "
            "does not hold that: put it back with "
            "dataclasses.replace(result, network=xai_rebel.as_network(model, inputs=batch))."
        )
    values = {roles[name]: value for name, value in given.items()}
    trials = batches.input_trials([values[INPUTS]], time_first)
    starts: Tensor | None = start.expand(len(trials), -1)
    if START in values:
        starts = _as_starts(values[START], len(trials), len(start))
    lengths = values.get(LENGTHS, list(map(len, trials)))
    if starts is None or not batches.are_lengths(lengths, trials):
        raise InputError(
            f"The lengths or starts do not suit {len(trials)} trials of {len(trials[0])} steps: "
            "pass a batch as the model takes it."
        )
    return batches.shortened(trials, lengths), starts
