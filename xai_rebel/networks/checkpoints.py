"""Sorts a checkpoint's entries into arrays, settings and the records of its training.

Every array must end up used, known to be irrelevant, or named in a refusal.
"""

import unicodedata
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.networks.irrelevant import HARMLESS_NUMBERS, records_of_training
from xai_rebel.networks.parametrizations import resolved
from xai_rebel.networks.weights import (
    Weights,
    is_named,
    is_weight,
    layer_of,
    leaf_of,
    listing,
    option,
    words_of,
)

CONFIGURATIONS = {
    *("args", "arguments", "cfg", "config", "configuration", "hparams", "hyper"),
    *("hyperparameters", "hyperparams", "hypers", "kwargs", "options", "settings"),
}


class Checkpoint:
    """`ignored` names entries to leave out, and `renamed` maps keys to what their arrays are."""

    def __init__(
        self, contents: Any, ignored: Sequence[str] = (), renamed: Mapping[str, str] | None = None
    ) -> None:
        entries = {key: (owner, value) for key, owner, value in _entries(contents, "")}
        self.left_out = [
            name
            for name in ignored
            if any(is_named(key, [name]) and _is_array(v) for key, (_, v) in entries.items())
        ]
        entries = _with_names(entries, renamed or {})
        records = records_of_training({key: value for key, (_, value) in entries.items()})
        entries = {
            key: entry
            for key, entry in entries.items()
            if not (is_named(key, ignored) or key in records)
        }
        # The dict that each entry came in. A number in the state dict is a weight, though the
        # same name in another dict is at most a setting.
        self._owners = {key: owner for key, (owner, _) in entries.items()}
        values = {key: value for key, (_, value) in entries.items()}
        arrays = {key for key, value in values.items() if _may_be_weights(key, value)}
        dicts = {self._owners[key] for key in arrays if not words_of(key) & CONFIGURATIONS}
        kept = {k: v for k, v in values.items() if k in arrays or self._owners[k] in dicts}
        settings = {key: _single(value) for key, value in values.items() if _is_single(value)}
        self.weights = Weights(resolved(kept), settings)

    def refuse_leftovers(self, weights: Weights) -> None:
        """Raises if one of these arrays is still unaccounted for."""
        used = [key for key in weights.used if key in weights.values]
        dicts = {self._owners.get(key) for key in used}
        is_json = any(_is_listed_numbers(weights.values[key]) for key in used)

        def matters(key: str) -> bool:
            value = weights.values[key]
            if _is_array(value) or (is_json and _is_listed_numbers(value)):
                return True
            return self._owners.get(key) in dicts and _is_quantity(key, value)

        if left := list(filter(matters, weights.unused())):
            raise InputError(_question(left))


def _question(keys: list[str]) -> str:
    layers = [layer_of(key) for key in keys if is_weight(key) and layer_of(key)]
    names = dict.fromkeys(layer_of(key) if layer_of(key) in layers else key for key in keys)
    ways = [f"leave out what has no bearing with {option('ignore', ','.join(names))}"]
    if layers:
        ways[:0] = [
            f"name the linear layers before the recurrent one with {option('encoder', 'A,B')}",
            f"name those after it with {option('readout', 'A,B')}",
        ]
    if loose := [name for name in names if name not in layers]:
        renaming = option("rename", f"{loose[0]}=NAME")
        ways.insert(0, f"say what an array is, such as h0, C or readout.weight, with {renaming}")
    return (
        f"The weights do not say what part {listing(keys)} {'play' if keys[1:] else 'plays'}: "
        f"{'; '.join(ways)}; or pass the model itself to as_network."
    )


def _entries(contents: Any, prefix: str) -> Iterator[tuple[str, str, Any]]:
    """Each dotted key, the key of the dict that holds it, and its value."""
    for key, value in _as_mapping(contents).items():
        # NFKC turns Julia's W₁ into W1.
        name = prefix + unicodedata.normalize("NFKC", str(key)).replace("/", ".")
        if not _is_nested(value):
            yield name, prefix, value
        elif "param_groups" not in _as_mapping(value):  # marks an optimiser of any name
            yield from _entries(value, f"{name}.")


def _is_nested(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_nested, value))
    return isinstance(value, Mapping | Namespace | SimpleNamespace)


def _as_mapping(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else vars(value)


def _with_names(entries: dict[str, Any], renamed: Mapping[str, str]) -> dict[str, Any]:
    """A new name without a dot stays in the layer of the old one."""
    for old, new in renamed.items():
        keys = [old] if old in entries else [key for key in entries if key.endswith(f".{old}")]
        if not keys:
            raise InputError(f"There is no {old} to rename: name one in {listing(list(entries))}.")
        for key in keys:
            target = new if "." in new else key.removesuffix(leaf_of(key)) + new
            if target in entries:
                raise InputError(f"Cannot rename {key}: there is a {target} already.")
            entries[target] = entries.pop(key)
    return entries


def _may_be_weights(key: str, value: Any) -> bool:
    return _is_array(value) or (_is_listed_numbers(value) and not words_of(key) & CONFIGURATIONS)


def _is_array(value: Any) -> bool:
    """Numbers along some axis, a list of such arrays, or a function that reads one."""
    if isinstance(value, list | tuple):
        return any(map(_is_array, value))
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        return any(map(_is_array, value.flat))
    if hasattr(value, "shape"):
        return len(value.shape) > 0 and 0 not in value.shape
    return isinstance(value, partial)


def _is_listed_numbers(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
        if isinstance(value, Number):
            return True
    return False


def _is_quantity(key: str, value: Any) -> bool:
    """Counts, flags and words only describe the weights that they stand beside."""
    if isinstance(value, Tensor):
        return value.numel() > 0 and value.is_floating_point()
    single = _single(value) if _is_single(value) and leaf_of(key) not in HARMLESS_NUMBERS else None
    return _is_listed_numbers(value) or (isinstance(single, float) and not single.is_integer())


def _is_single(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1
    if isinstance(value, np.ndarray):
        return value.size == 1 and not value.dtype.hasobject
    return value is None or isinstance(value, Number | str | np.generic)


def _single(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value
