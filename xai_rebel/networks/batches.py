"""Turns the inputs that users have into calls of their model."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.utils._pytree import tree_map_only

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import identifiers
from xai_rebel.core.trajectories import as_trials

STATE = re.compile(r"hid|state|^hx?_?0?$")


@dataclass(frozen=True)
class Batch:
    """The arguments of one call of a model; the first holds the sequences."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    def like(self, model: nn.Module) -> Batch:
        """A copy in the model's precision and on its device; lengths stay where they are."""
        real = (p for p in model.parameters() if p.is_floating_point())
        return self._moved(next(real, torch.zeros(())))

    def on_cpu(self) -> Batch:
        return self._moved(torch.zeros((), dtype=torch.float64))

    def _moved(self, parameter: Tensor) -> Batch:
        def moved(value: Any) -> Any:
            tensor = value if isinstance(value, Tensor) else torch.tensor(value)
            if tensor.is_floating_point():
                return tensor.detach().to(parameter, copy=True)
            return tensor.to(parameter.device) if tensor.ndim > 1 else tensor

        return Batch(*tree_map_only((Tensor, np.ndarray), moved, (self.args, self.kwargs)))


class Drive(NamedTuple):
    """The network's `(time, input)` trials, and their starts if the batch decides those."""

    trials: tuple[Tensor, ...]
    starts: Tensor | None = None


def is_trial(value: Any) -> bool:
    """Whether this is one `(time, channel)` sequence. A table of integers is a batch of tokens."""
    is_tokens = isinstance(value, Tensor) and not value.is_floating_point()
    return getattr(value, "ndim", 0) in (1, 2) and not is_tokens


def listed(inputs: Any) -> list[Any]:
    """The trials or batches in a tensor, a tuple of arguments, a list or a DataLoader."""
    is_call = isinstance(inputs, tuple) and not _are_alike_trials(inputs)
    is_one = is_call or hasattr(inputs, "ndim") or isinstance(inputs, Mapping | PackedSequence)
    items = [inputs] if is_one else list(inputs) if isinstance(inputs, Iterable) else []
    if not items or isinstance(inputs, str):
        raise InputError(
            f"Found no inputs in this {type(inputs).__name__}: pass a tensor, a list of trials "
            "or a DataLoader."
        )
    return [np.array(items, float)] if _is_numbers(items) else items


def _are_alike_trials(values: tuple[Any, ...]) -> bool:
    return all(is_trial(x) and x.shape[1:] == values[0].shape[1:] for x in values)


def in_order(items: list[Any], names: tuple[str, ...]) -> list[Any]:
    """DataFrames whose columns are the named inputs, with those in the order of the names."""

    def ordered(item: Any) -> Any:
        given = identifiers(getattr(item, "columns", ()))
        is_shuffled = given != names and given and sorted(given) == sorted(names)
        return item.iloc[:, list(map(given.index, names))] if is_shuffled else item

    return list(map(ordered, items))


def parameters_of(model: nn.Module) -> dict[str, bool]:
    """The names of the model's arguments, and whether it needs each."""
    if isinstance(model.forward, torch.ScriptMethod):
        return {a.name: not a.has_default_value() for a in model.forward.schema.arguments[1:]}
    parameters = inspect.signature(model.forward).parameters.values()
    return {p.name: p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters}


def as_batch(item: Any, parameters: dict[str, bool]) -> Batch:
    """A tuple is the model's arguments. Of a DataLoader's list or dict, targets are left out."""
    if isinstance(item, Mapping):
        named = {name: item[name] for name in parameters if name in item}
        first = next(iter(parameters))
        if first not in named:
            return Batch((), named) if named and not parameters[first] else Batch((item,))
        return Batch((named.pop(first),), named)
    if isinstance(item, tuple) and not isinstance(item, PackedSequence):
        return Batch(item)
    first, *rest = item if isinstance(item, list) else [item]
    needed = [name for name, is_needed in parameters.items() if is_needed]
    # To torch's layers, a state of None means zeros.
    later = (rest.pop(0) if rest and not STATE.search(name) else None for name in needed[1:])
    return Batch((first, *later))


def stacks(trials: Iterable[Tensor], axis: int = 0) -> Iterator[Tensor]:
    """Neighbouring trials of equal length side by side, since batches run faster."""
    return (torch.stack(list(group), axis) for _, group in groupby(trials, len))


def input_trials(items: list[Any], time_first: bool = False) -> tuple[Tensor, ...]:
    """Float64 `(time, input)` trials from trials or batches, without their targets."""
    trials = as_trials([x for item in items for x in _sequences(item, time_first)], "the inputs")[0]
    match items:
        case [tuple((_, lengths))] if are_lengths(lengths, trials):
            return shortened(trials, lengths)
    return trials


def are_lengths(values: Any, trials: tuple[Tensor, ...]) -> bool:
    """Whether these are whole numbers that could say where each padded trial ends."""
    counts = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(counts, list | tuple) or len(counts) != len(trials):
        return False
    return all(type(n) is int and 0 < n <= len(x) for n, x in zip(counts, trials, strict=True))


def shortened(trials: Iterable[Tensor], lengths: Iterable[Any]) -> tuple[Tensor, ...]:
    return tuple(trial[: int(length)] for trial, length in zip(trials, lengths, strict=True))


def _sequences(item: Any, time_first: bool) -> list[Any]:
    if isinstance(item, PackedSequence):
        return list(shortened(*pad_packed_sequence(item, batch_first=True)))
    if isinstance(item, list | tuple):
        return _sequences(item[0], time_first)
    if isinstance(item, Mapping):
        raise InputError(
            f"Cannot tell which of {', '.join(map(str, item))} drives the network: pass the inputs "
            "alone, or first in each batch."
        )
    if getattr(item, "ndim", 0) < 3:
        return [item]
    batch = item.reshape(*item.shape[:2], -1)
    return list(batch.swapaxes(0, 1) if time_first else batch)


def _is_numbers(items: list[Any]) -> bool:
    first = items[0]
    return _is_numbers(first) if isinstance(first, list) and first else np.isscalar(first)
