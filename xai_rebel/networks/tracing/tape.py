"""Records where each number in a model's `forward` comes from.

Every number that is computed gets an id, which is kept in a shadow of its tensor's memory. Views
and work in place then need no rules, and an operation that only moves numbers is repeated on their
ids. All that is recorded is arithmetic, as rows of results from rows of operands.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

# A number's time is that of the latest input that it depends on, or else one of these.
CONSTANT, PER_TRIAL = -2, -1
INPUT, UNKNOWN = "input", "unknown"
MOST_NUMBERS = 40_000_000


class TooLarge(Exception):
    pass


@dataclass(frozen=True)
class Place:
    """A call of a torch function in the model's code. `stack` tells one place from another."""

    function: str = "forward"
    source: str = ""
    stack: Hashable = ()

    def __str__(self) -> str:
        return f"{self.function} in {self.source}" if self.source else self.function


@dataclass(frozen=True, eq=False)
class Call:
    """`results[row] = name(*(operand[row] for operand in operands))`, all as `(row, column)` ids.

    `arguments` are its plain arguments, and `weights` a matrix or a cell that all rows share.
    """

    place: Place
    name: str
    arguments: tuple[Any, ...]
    weights: Any
    operands: tuple[np.ndarray, ...]
    results: np.ndarray

    @property
    def site(self) -> Hashable:
        """What the calls that one line of a loop makes have in common."""
        plain = tuple(f"{x:.4g}" if isinstance(x, float) else x for x in self.arguments)
        widths = tuple(ids.shape[1] for ids in (*self.operands, self.results))
        return self.place.stack, self.name, plain, widths


class Tape:
    """The id 0 stands for a constant that nothing recorded has made."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.place, self.size = Place(), 1
        self.values, self.times = np.zeros(1024), np.full(1024, CONSTANT, np.int32)
        self._shadows: dict[StorageWeakRef, Tensor] = {}

    def shadow(self, tensor: Tensor) -> Tensor:
        """A view of the tensor's ids. Those of a complex number are its two parts."""
        storage, parts = tensor.untyped_storage(), 1 + tensor.is_complex()
        if (key := StorageWeakRef(storage)) not in self._shadows:
            count = storage.nbytes() // tensor.element_size() * parts
            self._shadows[key] = torch.zeros(count, dtype=torch.float64, device="cpu")
        ids = self._shadows[key]
        if tensor.is_complex():
            ids = torch.view_as_complex(ids.view(-1, 2))
        return ids.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def has_ids(self, tensor: Tensor) -> bool:
        is_dense = tensor.layout == torch.strided
        return is_dense and StorageWeakRef(tensor.untyped_storage()) in self._shadows

    def ids(self, tensor: Tensor) -> np.ndarray:
        if not self.has_ids(tensor):
            return np.zeros(tensor.shape, np.int64)
        shadow = self.shadow(tensor)
        parts = torch.view_as_real(shadow) if tensor.is_complex() else shadow
        return parts.numpy().astype(np.int64)

    def varies(self, tensor: Tensor) -> bool:
        """Whether any of it depends on the trial that is followed."""
        return self.has_ids(tensor) and bool((self.times[self.ids(tensor)] > CONSTANT).any())

    def spans_steps(self, tensor: Tensor, axis: int) -> bool:
        """Whether the numbers along this axis belong to different steps."""
        times = self.times[self.ids(tensor)]
        latest = times.max(axis % tensor.ndim, keepdims=True)
        return bool(((times >= 0) & (times < latest)).any())

    def follow(self, rows: Tensor, times: np.ndarray) -> None:
        """Marks `(row, ...)` as what the model is given at these times."""
        results = self._label(rows, len(rows), times)
        place = Place(INPUT, stack=len(self.calls))
        self.calls.append(Call(place, INPUT, (), None, (), results))

    def record(
        self,
        name: str,
        operands: Sequence[Tensor],
        result: Tensor,
        rows: int,
        arguments: tuple[Any, ...] = (),
        weights: Any = None,
    ) -> None:
        ids = tuple(self.labelled(operand).reshape(rows, -1) for operand in operands)
        results = self._label(result, rows, self.latest(ids))
        self.calls.append(Call(self.place, name, arguments, weights, ids, results))

    def labelled(self, tensor: Tensor) -> np.ndarray:
        """The ids of a tensor, with new ones for constants that have none."""
        ids = self.ids(tensor)
        if (is_new := ids == 0).any():
            ids[is_new] = self._new(_numbers(tensor)[is_new], CONSTANT)
        return ids

    def latest(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        """For each row, the time of its latest operand."""
        return np.maximum.reduce([self.times[ids].max(1) for ids in operands])

    def _label(self, tensor: Tensor, rows: int, times: np.ndarray) -> np.ndarray:
        values = _numbers(tensor)
        ids = self._new(values.ravel(), np.repeat(times, values.size // rows))
        shadow = self.shadow(tensor)
        parts = torch.view_as_real(shadow) if tensor.is_complex() else shadow
        parts.numpy()[...] = ids.reshape(values.shape)
        return ids.reshape(rows, -1)

    def _new(self, values: np.ndarray, times: Any) -> np.ndarray:
        first, self.size = self.size, self.size + len(values)
        if self.size > MOST_NUMBERS:
            raise TooLarge
        if self.size > len(self.values):
            self.values = np.resize(self.values, 2 * self.size)
            self.times = np.resize(self.times, 2 * self.size)
        self.values[first : self.size], self.times[first : self.size] = values, times
        return np.arange(first, self.size)


def _numbers(tensor: Tensor) -> np.ndarray:
    parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return parts.detach().to("cpu", torch.float64).numpy()
