"""Candidate equations as arrays, with their supports as masks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Candidates:
    """Models of one problem. Indexing by a number gives one model, without the leading axis.

    Parameters are in the library's flat layout. The nuisance is whatever else the objective fits,
    such as the starts of its runs. Until a model is fitted, its loss is a forecast.
    """

    parameters: np.ndarray  # (candidate, parameter)
    support: np.ndarray  # (candidate, parameter) the weights in use, and the shapes in their terms
    nuisance: np.ndarray  # (candidate, nuisance)
    loss: np.ndarray  # (candidate,) infinite if the model diverges

    @classmethod
    def joined(cls, parts: Sequence[Candidates]) -> Candidates:
        """Takes single models as well."""
        batches = [part if np.ndim(part.loss) else part[None] for part in parts]
        return cls(*map(np.concatenate, zip(*(batch.arrays for batch in batches), strict=True)))

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.parameters, self.support, self.nuisance, self.loss

    @property
    def keys(self) -> list[bytes]:
        return list(map(key_of, np.atleast_2d(self.support)))

    def __len__(self) -> int:
        return len(self.loss)

    def __getitem__(self, index: Any) -> Candidates:
        return Candidates(*(values[index] for values in self.arrays))

    def __iter__(self) -> Iterator[Candidates]:
        return (self[k] for k in range(len(self)))

    def distinct(self) -> Candidates:
        """The first model on each support."""
        return self[first_of_each(self.keys)]

    def finite(self) -> Candidates:
        return self[np.isfinite(self.loss)]

    def with_loss(self, loss: np.ndarray) -> Candidates:
        return replace(self, loss=np.where(np.isfinite(loss), loss, np.inf))

    def updated(self, members: np.ndarray, others: Candidates) -> Candidates:
        """A copy with `others` in the places of these members."""
        copies = [values.copy() for values in self.arrays]
        for values, new in zip(copies, others.arrays, strict=True):
            values[members] = new
        return Candidates(*copies)

    def in_support(self, values: np.ndarray) -> np.ndarray:
        """`(candidate, column)`: each model's entries of `values` on its support, then zeros."""
        is_column = self._is_column()
        packed = np.zeros(is_column.shape, values.dtype)
        packed[is_column] = np.broadcast_to(values, self.support.shape)[self.support]
        return packed

    def by_parameter(self, packed: np.ndarray) -> np.ndarray:
        """The inverse of `in_support`: `(candidate, parameter)`, zero outside the support."""
        values, is_column = np.zeros(self.support.shape), self._is_column()
        values[self.support] = packed[:, : is_column.shape[1]][is_column]
        return values

    def _is_column(self) -> np.ndarray:
        counts = self.support.sum(1)
        return np.arange(counts.max()) < counts[:, None]


@dataclass(frozen=True, eq=False)
class Population:
    """The candidates of several problems, with leading axes `(problem, candidate)`.

    Every axis is padded to the largest problem's, and `extents` holds each problem's own numbers
    of candidates, parameters and nuisance values.
    """

    parameters: np.ndarray
    support: np.ndarray
    nuisance: np.ndarray
    loss: np.ndarray
    extents: np.ndarray  # (problem, 3)

    @classmethod
    def of(cls, problems: Sequence[Candidates]) -> Population:
        extents = np.array([(*own.parameters.shape, own.nuisance.shape[1]) for own in problems])
        count, parameters, nuisance = extents.max(0)
        lead = len(problems), count
        population = cls(
            np.zeros((*lead, parameters)),
            np.zeros((*lead, parameters), bool),
            np.zeros((*lead, nuisance)),
            np.full(lead, np.inf),
            extents,
        )
        for problem, own in enumerate(problems):
            population.write(problem, np.arange(len(own)), own)
        return population

    @property
    def is_present(self) -> np.ndarray:
        """`(problem, candidate)`: false for padding."""
        return np.arange(self.loss.shape[1]) < self.extents[:, :1]

    def __getitem__(self, problem: int) -> Candidates:
        """A view of one problem's candidates, without padding."""
        count, parameters, nuisance = self.extents[problem]
        return Candidates(
            self.parameters[problem, :count, :parameters],
            self.support[problem, :count, :parameters],
            self.nuisance[problem, :count, :nuisance],
            self.loss[problem, :count],
        )

    def __iter__(self) -> Iterator[Candidates]:
        return (self[problem] for problem in range(len(self.extents)))

    def write(self, problem: int, members: np.ndarray, candidates: Candidates) -> None:
        """Only for whoever has just made the population."""
        for values, new in zip(self[problem].arrays, candidates.arrays, strict=True):
            values[members] = new


def key_of(support: np.ndarray) -> bytes:
    """One support in a form that sets can hold."""
    return np.packbits(support).tobytes()


def first_of_each(keys: Sequence[Any]) -> np.ndarray:
    """The place where each distinct key first occurs, in order."""
    places: dict[Any, int] = {}
    for place, key in enumerate(keys):
        places.setdefault(key, place)
    return np.array(list(places.values()), int)
