"""Named arrays as people save them: nested, prefixed, in either case, with spare axes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.errors import InputError


class Weights:
    """Finds and checks arrays by the last part of their dotted key, and notes which were `used`.

    A value may be a `partial` that reads the array when it is asked for. `settings` holds the
    single numbers and words of the same file, such as its hyper-parameters.
    """

    def __init__(
        self, values: Mapping[str, Any], settings: Mapping[str, Any] | None = None
    ) -> None:
        self.values, self.settings = dict(values), dict(settings or {})
        self.used: set[str] = set()

    def only(self, keys: Iterable[str]) -> Weights:
        """Some of the arrays. Using one there uses it here."""
        part = Weights({key: self.values[key] for key in keys}, self.settings)
        part.used = self.used
        return part

    def of_layer(self, layer: str) -> Weights:
        return self.only(key for key in self.values if layer_of(key) == layer)

    def unused(self) -> list[str]:
        return [key for key in self.values if key not in self.used]

    def keys_of(self, name: str) -> list[str]:
        leaves = {key: leaf_of(key) for key in self.values}
        exact = [key for key, leaf in leaves.items() if leaf == name]
        # Beside A and h, the symbol b is not B. Only a file in one case has lost the difference.
        symbols = "".join(leaf for leaf in leaves.values() if len(leaf) <= 2)
        if exact or (len(name) <= 2 and symbols not in (symbols.lower(), symbols.upper())):
            return exact
        return [key for key, leaf in leaves.items() if leaf.lower() == name.lower()]

    def has(self, *names: str) -> bool:
        return all(self.keys_of(name) for name in names)

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if self.has(name)), None)

    def dismiss(self, *names: str) -> None:
        """Notes that these arrays, if there are such, have no bearing on the network."""
        self.used.update(key for name in names for key in self.keys_of(name))

    def listing(self) -> str:
        return listing(list(self.values))

    def value(self, name: str) -> Any:
        keys = [name] if "." in name and name in self.values else self.keys_of(name)
        if not keys:
            raise InputError(
                f"The weights lack {name} (they hold {self.listing()}): save the network's "
                f"complete state dict, or say which it is with {option('rename', f'KEY={name}')}."
            )
        if len(keys) > 1:
            raise InputError(
                f"The weights hold {name} more than once ({listing(keys)}): leave out all but "
                f"one, as with {option('ignore', max(keys, key=len))}."
            )
        self.used.add(keys[0])
        value = self.values[keys[0]]
        return value() if isinstance(value, partial) else value

    def array(self, name: str) -> Tensor:
        return as_numbers(self.value(name), name)

    def tensor(self, name: str, *shape: int | str) -> Tensor:
        return shaped(self.array(name), name, *shape)

    def optional(self, name: str, *shape: int | str) -> Tensor | None:
        return self.tensor(name, *shape) if self.has(name) else None

    def stated(self, *names: str) -> list[Any]:
        """The different values that the file gives to the first of these settings that it has."""
        for name in names:
            keys = [key for key in self.settings if name in (leaf_of(key), leaf_of(key).lower())]
            if keys:
                self.used.update(keys)
                return list(dict.fromkeys(self.settings[key] for key in keys))
        return []

    def setting(self, given: Any, *names: str) -> Any:
        """What the user has `given`, or else what the file says without contradicting itself."""
        values = self.stated(*names)
        return values[0] if given is None and len(values) == 1 else given


def as_numbers(value: Any, name: str) -> Tensor:
    try:
        if isinstance(value, Tensor):
            value = value.detach().cpu().to_dense()
            value = (value if value.is_complex() else value.double()).numpy()
        dense = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        numbers = torch.from_numpy(dense.astype(np.float64, order="C", casting="same_kind"))
    except TypeError, ValueError:
        raise InputError(f"{name} is not an array of real numbers: save it as one.") from None
    if not numbers.isfinite().all():
        raise InputError(
            f"{name} contains NaN or infinity, as after a training run that diverged: "
            "use an earlier checkpoint."
        )
    return numbers


def shaped(values: Tensor, name: str, *shape: int | str) -> Tensor:
    """The array in that shape, where a word stands for any size. Axes of size 1 may differ."""
    sizes = [size for size in values.shape if size != 1]
    known = [size for size in shape if isinstance(size, int)]
    if values.ndim != len(shape) or len(shape) == 1:
        spare = len(shape) - len(sizes)
        ways = ([*sizes, *[1] * spare], [*[1] * spare, *sizes]) if known or not spare else ()
        values = next((values.reshape(way) for way in ways if _fits(way, shape)), values)
    if not _fits(values.shape, shape):
        is_transposed = _fits(values.shape[::-1], shape)
        raise InputError(
            f"{name} has shape {tuple(values.shape)} where ({', '.join(map(str, shape))}) is "
            + (
                "needed: it looks transposed, so save every matrix as it acts on a column."
                if is_transposed
                else "needed: check that all the weights come from the same network."
            )
        )
    return values


def _fits(sizes: Any, shape: tuple[int | str, ...]) -> bool:
    return len(sizes) == len(shape) and all(
        size == wanted or (isinstance(wanted, str) and size > 0)
        for size, wanted in zip(sizes, shape, strict=True)
    )


def layer_of(key: str) -> str:
    return key.rpartition(".")[0]


def leaf_of(key: str) -> str:
    return key.rpartition(".")[2]


def is_weight(key: str) -> bool:
    """Whether the key marks one of torch's linear layers or norms."""
    return leaf_of(key) in ("weight", "running_mean")


def is_below(key: str, prefix: str) -> bool:
    return not prefix or f"{key}.".startswith(f"{prefix}.")


def is_named(key: str, names: Iterable[str]) -> bool:
    """Whether one of the names, which may hold `*`, is the dotted key or some parts of it."""
    return any(name == key or fnmatchcase(f".{key}.", f"*.{name}.*") for name in names)


def words_of(name: str) -> set[str]:
    """`fcOut_2.weight` has the words fc, out and weight."""
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def listed(names: str | Sequence[str] | None) -> list[str]:
    """The names in an option, which on the command line are separated by commas."""
    parts = names.split(",") if isinstance(names, str) else names or ()
    return [part.strip() for part in parts if part.strip()]


def listing(keys: Sequence[str]) -> str:
    return ", ".join(keys[:12]) + (", ..." if len(keys) > 12 else "") or "nothing"


def option(name: str, value: object) -> str:
    """An option as it is written in Python and on the command line."""
    flag = name.replace("_", "-")
    word = {"True": flag, "False": f"no-{flag}"}.get(str(value), f"{flag} {value}")
    return f"{name}={'math.inf' if value == float('inf') else repr(value)} (--{word})"


def either(name: str, *values: object) -> str:
    *others, last = (option(name, value) for value in values)
    return f"{', '.join(others)} or {last}"
