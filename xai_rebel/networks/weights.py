"""Named arrays as people save them: nested, prefixed, in either case, with spare axes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.errors import InputError


class Weights:
    """Finds and checks arrays by the last part of their dotted key.

    A value may be a function that reads the array when it is asked for.
    """

    def __init__(self, contents: Mapping[Any, Any]) -> None:
        self.values = dict(_flattened(contents, ""))

    def under(self, prefix: str) -> "Weights":
        """The arrays below one dotted name, which may leave out its outer parts."""
        inside = f".{prefix}." if prefix else "."
        return Weights({key: v for key, v in self.values.items() if inside in f".{key}"})

    def keys_of(self, name: str) -> list[str]:
        leaves = {key: key.rpartition(".")[2] for key in self.values}
        exact = [key for key, leaf in leaves.items() if leaf == name]
        return exact or [key for key, leaf in leaves.items() if leaf.lower() == name.lower()]

    def has(self, *names: str) -> bool:
        return all(self.keys_of(name) for name in names)

    def listing(self) -> str:
        keys = list(self.values)
        return ", ".join(keys[:12]) + (", ..." if len(keys) > 12 else "") or "nothing"

    def value(self, name: str) -> Any:
        keys = [name] if "." in name and name in self.values else self.keys_of(name)
        if not keys:
            raise InputError(
                f"The weights lack {name} (they hold {self.listing()}): "
                "save the network's complete state dict."
            )
        if len(keys) > 1:
            raise InputError(
                f"The weights hold {name} more than once ({', '.join(keys[:6])}): choose one with "
                f"{option('layer', keys[0].rpartition('.')[0] or 'NAME')}."
            )
        value = self.values[keys[0]]
        return value() if callable(value) else value

    def array(self, name: str) -> Tensor:
        return as_numbers(self.value(name), name)

    def tensor(self, name: str, *shape: int | str) -> Tensor:
        """The array in that shape, where a word stands for any size. Axes of size 1 may differ."""
        values = self.array(name)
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


def as_numbers(value: Any, name: str) -> Tensor:
    try:
        if isinstance(value, Tensor):
            value = value.detach().cpu().to_dense()
            value = (value if value.is_complex() else value.double()).numpy()
        dense = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        numbers = torch.from_numpy(dense.astype(np.float64, order="C", casting="same_kind"))
    except (TypeError, ValueError):
        raise InputError(f"{name} is not an array of real numbers: save it as one.") from None
    if not numbers.isfinite().all():
        raise InputError(
            f"{name} contains NaN or infinity, as after a training run that diverged: "
            "use an earlier checkpoint."
        )
    return numbers


def option(name: str, value: object) -> str:
    """An option as it is written in Python and on the command line."""
    flag = name.replace("_", "-")
    word = {"True": flag, "False": f"no-{flag}"}.get(str(value), f"{flag} {value}")
    return f"{name}={value!r} (--{word})"


def _fits(sizes: Any, shape: tuple[int | str, ...]) -> bool:
    return len(sizes) == len(shape) and all(
        size == wanted or (isinstance(wanted, str) and size > 0)
        for size, wanted in zip(sizes, shape, strict=True)
    )


def _flattened(contents: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in contents.items():
        name = prefix + str(key).replace("/", ".")
        if isinstance(value, list | tuple) and any(isinstance(v, Mapping) for v in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}.")
        else:
            yield name, value
