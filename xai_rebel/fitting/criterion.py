"""What a model is judged by: a score for its misfit, plus the price of its terms. Lower wins."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from xai_rebel.core.terms import Offer
from xai_rebel.fitting.objective import Objective
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.settings import Settings


class Criterion(ABC):
    """Subclasses are frozen. Scores are on the scale of a deviance, −2 ln likelihood."""

    @property
    @abstractmethod
    def prices(self) -> np.ndarray:
        """`(parameter,)`: what having each weight or shape adds to the score."""

    @property
    @abstractmethod
    def gain(self) -> float:
        """The share of the loss below which a fall hardly changes the score."""

    @abstractmethod
    def misfit(self, loss: np.ndarray) -> np.ndarray: ...

    def cost(self, support: np.ndarray) -> np.ndarray:
        """Of `(..., parameter)` masks."""
        return np.einsum("...p,p->...", support, self.prices) + self.crowding(support.sum(-1))

    def crowding(self, parameters: np.ndarray) -> np.ndarray:
        """A further cost that depends only on how many parameters there are."""
        return np.zeros(np.shape(parameters))

    def score(self, candidates: Candidates) -> np.ndarray:
        return self.misfit(candidates.loss) + self.cost(candidates.support)

    def informed_by(self, objective: Objective, closest: Candidates) -> Self:
        """The criterion once this is the closest fit so far."""
        return self


def by_parameter(offer: Offer, term_prices: np.ndarray, shape_price: float) -> np.ndarray:
    library = offer.library
    shapes = np.full(len(library.shapes), shape_price)
    return np.append(np.tile(term_prices, len(library.names)), shapes)


@dataclass(frozen=True, eq=False)
class ExtendedBIC(Criterion):
    """n ln(loss) + k ln n (Schwarz 1978), with a further price for having many terms to pick from.

    n counts independent residuals, so smooth misfit buys few terms and white noise exactly those
    that are significant. As in Chen and Chen 2008, a term pays 2 ln p, but p counts only its
    rivals: the terms that are at least as simple.
    """

    offer: Offer
    settings: Settings
    samples: float
    observations: float = np.inf
    tolerated: float = 0.0  # a loss that is misfit, and not worth more terms

    @cached_property
    def prices(self) -> np.ndarray:
        complexity, settings = self.offer.complexity, self.settings.series
        rivals = (np.maximum(complexity, 1)[:, None] >= complexity).sum(1)
        prices = np.log(self.samples) + 2 * np.log(np.maximum(rivals, 2))
        prices += settings.complexity_price * complexity**2
        # Where residuals are misfit, some exotic term always fits them a little: it pays double.
        misfit_share = 1 - self.samples / self.observations if self.observations < np.inf else 0.0
        prices += ~self.offer.simple * (settings.exotic_price + misfit_share * prices)
        return by_parameter(self.offer, prices, np.log(self.samples) + settings.shape_price)

    @property
    def gain(self) -> float:
        return self.settings.series.negligible_score / self.samples

    def misfit(self, loss: np.ndarray) -> np.ndarray:
        """Below what is tolerated, or is the data's solver's error, a few observations count."""
        series, loss = self.settings.series, np.maximum(loss, 0.0)
        above = self.samples * np.log(loss + max(series.solver_error, self.tolerated))
        return above + series.samples_below_solver_error * np.log(loss + self.settings.solver.exact)

    def crowding(self, parameters: np.ndarray) -> np.ndarray:
        """AICc's correction (Hurvich and Tsai 1989), which matters only for very short records."""
        unknowns = parameters + len(self.offer.library.names)
        return 2 * unknowns * (unknowns + 1) / np.maximum(self.observations - unknowns - 1, 1)

    def informed_by(self, objective: Objective, closest: Candidates) -> Self:
        """The closest fit shows best what is noise."""
        return replace(self, samples=min(objective.independent_samples(closest), self.observations))
