"""Chooses among a library's weights by the filter's likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xai_rebel.core.library import Library
from xai_rebel.drift.annealing import anneal, loose_noise
from xai_rebel.drift.likelihood import Likelihood
from xai_rebel.drift.mode import Deviance, Estimate
from xai_rebel.drift.observations import Noise, Observations
from xai_rebel.fitting import search
from xai_rebel.fitting.criterion import Criterion
from xai_rebel.fitting.front import Front
from xai_rebel.fitting.objective import Objective
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.settings import Settings


class Model(NamedTuple):
    columns: np.ndarray  # the weights in use, as sorted indices into the library's
    estimate: Estimate


@dataclass(frozen=True, eq=False)
class Filtered(Deviance, Objective):
    """The deviance of any support, at fixed noise levels. Weights have the prior N(0, std²)."""

    library: Library
    observed: Observations
    std: np.ndarray
    noise: Noise
    substeps: int
    blurs: np.ndarray | float  # of the filter's nodes
    settings: Settings

    def estimate(self, model: Candidates) -> Estimate:
        columns = np.flatnonzero(model.support)
        likelihood = Likelihood(
            self.library.program(columns), self.observed, substeps=self.substeps
        )
        likelihood.nodes.blurs[:] = self.blurs
        return Estimate(likelihood, model.parameters[columns], self.std[columns], self.noise)

    def gradient(self, estimate: Estimate) -> np.ndarray:
        """The exact one, since supports are compared by small differences."""
        return estimate.density_at(estimate.coefficients)[1] / estimate.std


@dataclass(frozen=True, eq=False)
class DevianceBIC(Criterion):
    """The deviance plus, for each of p weights on offer, ln n + ln p (Chen and Chen 2008)."""

    observations: int
    weights: int

    @cached_property
    def prices(self) -> np.ndarray:
        return np.full(self.weights, np.log(self.observations * self.weights))

    @property
    def gain(self) -> float:
        return 0.0

    def misfit(self, loss: np.ndarray) -> np.ndarray:
        return loss


@dataclass(frozen=True)
class SupportSearch:
    library: Library
    observed: Observations
    std: np.ndarray
    given: Noise
    settings: Settings

    @cached_property
    def criterion(self) -> DevianceBIC:
        return DevianceBIC(int((~np.isnan(self.observed.values())).sum()), len(self.std))

    def score(self, model: Model) -> float:
        return -2 * model.estimate.log_density + self.criterion.prices[model.columns].sum()

    def fitted(self, columns: np.ndarray, weights: np.ndarray) -> Model:
        cold = self._objective(loose_noise(self.observed, self.given), 1, 0.0)
        estimate = cold.estimate(self._candidate(columns, weights[columns]))
        return Model(columns, anneal(estimate, self.given).estimate)

    def carried(self, model: Model) -> Model:
        """A fit to other samples, refitted to these."""
        before = model.estimate
        estimate = replace(before, likelihood=before.likelihood.on(self.observed))
        return Model(model.columns, anneal(estimate, self.given).estimate)

    def improved(self, model: Model) -> Model:
        """Alternates between the terms and the noise levels until the terms stay."""
        plan = self.settings.drift.moves
        for _ in range(len(self.std)):
            estimate = model.estimate
            likelihood = estimate.likelihood
            objective = self._objective(estimate.noise, likelihood.substeps, likelihood.nodes.blurs)
            start = self._candidate(model.columns, estimate.weights, -2 * estimate.log_density)
            [front] = search.improve(
                [Front.empty(objective, self.criterion).including(start[None])], plan
            )
            if (front.best.support == start.support).all():
                break
            annealed = anneal(objective.estimate(front.best), self.given)
            model = Model(np.flatnonzero(front.best.support), annealed.estimate)
        return model

    def _objective(self, noise: Noise, substeps: int, blurs: np.ndarray | float) -> Filtered:
        return Filtered(
            self.library, self.observed, self.std, noise, substeps, blurs, self.settings
        )

    def _candidate(self, columns: np.ndarray, values: np.ndarray, loss: float = 0.0) -> Candidates:
        parameters = by_weight(self.library, columns, values)
        support = np.isin(np.arange(len(parameters)), columns)
        return Candidates(parameters, support, np.empty(0), np.array(loss))


def by_weight(library: Library, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    weights = library.blank()
    weights[columns] = values
    return weights
