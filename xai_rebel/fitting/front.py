"""What a search has found on one problem, and the choice among models of different sizes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from xai_rebel.fitting.criterion import Criterion
from xai_rebel.fitting.objective import Objective
from xai_rebel.fitting.population import Candidates, first_of_each


@dataclass(frozen=True, eq=False)
class Front[ObjectiveT: Objective, CriterionT: Criterion]:
    """The best fit of every support that has been fitted, best score first.

    `expanded` holds the loss that a model had when its neighbours were tried, and `work` is what
    the search has cost so far.
    """

    objective: ObjectiveT
    criterion: CriterionT
    models: Candidates
    distances: np.ndarray  # (candidate,) from the true attractor
    tried: frozenset[bytes] = frozenset()
    expanded: Mapping[tuple[bytes, bytes], float] = field(default_factory=dict)
    work: float = 0.0

    @classmethod
    def empty(cls, objective: ObjectiveT, criterion: CriterionT) -> Self:
        none = np.empty((0, len(criterion.prices)))
        models = Candidates(none, none != 0, np.empty((0, objective.nuisance_count)), np.empty(0))
        return cls(objective, criterion, models, np.empty(0))

    def __len__(self) -> int:
        return len(self.models)

    @property
    def best(self) -> Candidates:
        return self.models[0]

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.models.support[:, : self.objective.weight_count].sum(1)

    @cached_property
    def scores(self) -> np.ndarray:
        return self.scores_at(self.models.loss, self.objective.settings.rebel.alpha)

    @cached_property
    def places(self) -> dict[bytes, int]:
        return {key: place for place, key in enumerate(self.models.keys)}

    def scores_at(self, errors: np.ndarray, alpha: float | np.ndarray) -> np.ndarray:
        """With REBEL's mix α·L2 + (1 − α)·distance, divided by α so that L2 keeps its scale."""
        mixed = errors + (1 - alpha) / alpha * self.distances
        return self.criterion.misfit(mixed) + self.criterion.cost(self.models.support)

    def including(self, fitted: Candidates, work: float = 0.0) -> Self:
        """Diverged models count as tried, and are not kept."""
        tried, fitted = self.tried.union(fitted.keys), fitted.finite()
        if not len(fitted):
            return replace(self, tried=tried, work=self.work + work)
        criterion, closest = self.criterion, fitted[fitted.loss.argmin()]
        closer = self.objective.settings.search.closer
        if closest.loss < closer * self.models.loss.min(initial=np.inf):
            criterion = criterion.informed_by(self.objective, closest)
        both = replace(
            self,
            criterion=criterion,
            models=Candidates.joined([self.models, fitted]),
            distances=np.append(self.distances, self.objective.distances(fitted)),
            tried=tried,
            work=self.work + work,
        )
        order = np.argsort(both.scores, kind="stable")
        keys = both.models.keys
        kept = order[first_of_each([keys[place] for place in order])]
        return replace(both, models=both.models[kept], distances=both.distances[kept])

    def ranked(self, terms: np.ndarray | None = None) -> np.ndarray:
        """The places of the models that use only the masked terms, best first."""
        if terms is None:
            return np.arange(len(self))
        used = self.objective.library.weights(self.models.support).any(1)
        return np.flatnonzero(~(used & ~terms).any(1))

    def by_size(self, terms: np.ndarray | None = None) -> dict[int, int]:
        """The place of the best such model of each size, smallest first."""
        places = self.ranked(terms)
        sizes, firsts = np.unique(self.sizes[places], return_index=True)
        return dict(zip(sizes.tolist(), places[firsts].tolist(), strict=True))


def trade_offs(sizes: np.ndarray, errors: np.ndarray, winner: int, closer: float) -> list[int]:
    """The models to offer, by size: the winner, and those that beat all smaller ones.

    To beat a model is to have less than the share `closer` of its error.
    """
    kept: list[int] = []
    for k in sorted(range(len(sizes)), key=lambda k: (sizes[k], k != winner, errors[k])):
        is_better = not kept or (
            sizes[k] > sizes[kept[-1]] and errors[k] < closer * errors[kept[-1]]
        )
        if k == winner or is_better:
            kept.append(k)
    return kept
