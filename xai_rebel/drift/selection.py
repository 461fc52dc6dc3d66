"""Chooses among a library's weights by the filter's likelihood."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xai_rebel.core.library import Library
from xai_rebel.drift.annealing import anneal, loose_noise
from xai_rebel.drift.likelihood import Likelihood
from xai_rebel.drift.mode import NEGLIGIBLE_GAIN, Estimate, climb, polish
from xai_rebel.drift.observations import Noise, Observations

TRIED_MOVES = 3


class Model(NamedTuple):
    columns: np.ndarray  # the weights in use, as sorted indices into the library's
    estimate: Estimate


@dataclass(frozen=True)
class SupportSearch:
    library: Library
    observed: Observations
    std: np.ndarray
    given: Noise

    @property
    def price(self) -> float:
        """Nats per weight: BIC's, plus an allowance for having many to choose from."""
        return np.log((~np.isnan(self.observed.values())).sum() * len(self.std)) / 2

    def score(self, model: Model) -> float:
        return model.estimate.log_density - self.price * len(model.columns)

    def fitted(self, columns: np.ndarray, weights: np.ndarray) -> Model:
        cold = self._at(columns, weights, loose_noise(self.observed, self.given), 1)
        return Model(columns, anneal(cold, self.given).estimate)

    def best_from(self, columns: np.ndarray, weights: np.ndarray) -> Model:
        """Alternates between the terms and the noise levels until the terms stay."""
        model = self.fitted(columns, weights)
        for _ in range(len(self.std)):
            before = model
            while better := self._better(model):
                model = better
            if model is before:
                break
            model = Model(model.columns, anneal(model.estimate, self.given).estimate)
        return model

    def _at(
        self, columns: np.ndarray, weights: np.ndarray, noise: Noise, substeps: int
    ) -> Estimate:
        likelihood = Likelihood(self.library.program(columns), self.observed, substeps=substeps)
        return Estimate(likelihood, weights[columns], self.std[columns], noise)

    def _better(self, model: Model) -> Model | None:
        """Ranks all neighbours by a quadratic model, and refits only the first few."""
        noise, substeps = model.estimate.noise, model.estimate.likelihood.substeps
        weights = spread_out(self.library, model.columns, model.estimate.weights)
        full = self._at(np.arange(len(self.std)), weights, noise, substeps)
        information = full.quadratic.information
        pull = self.std * (full.likelihood.slope(weights, noise).by_weights + information @ weights)
        for columns, beta in _neighbours(model.columns, full.root @ full.root.T, pull, self.price):
            guess = spread_out(self.library, columns, self.std[columns] * beta)
            estimate = self._at(columns, guess, noise, substeps)
            if estimate.log_likelihood > -np.inf:
                rival = Model(columns, polish(climb(estimate, 3), 8))
                if self.score(rival) > self.score(model) + 5 * NEGLIGIBLE_GAIN:
                    return rival
        return None


def _neighbours(
    kept: np.ndarray, precision: np.ndarray, pull: np.ndarray, price: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The most promising supports one drop, addition or swap away, with their coefficients."""

    def solved(columns: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.linalg.solve(precision[np.ix_(columns, columns)], right[columns])

    gains, absent = {}, np.setdiff1d(np.arange(len(pull)), kept)
    for base in (kept, *(np.delete(kept, k) for k in range(len(kept)))):
        mode, links = solved(base, pull), precision[:, absent]
        gain = mode @ pull[base] / 2 - price * len(base)
        if 0 < len(base) < len(kept):
            gains[tuple(base)] = gain
        fresh = precision[absent, absent] - (solved(base, links) * links[base]).sum(0)
        extra = (pull[absent] - mode @ links[base]) ** 2 / (2 * fresh.clip(1.0)) - price
        for k in np.argsort(-extra)[:TRIED_MOVES]:
            gains[tuple(np.union1d(base, [absent[k]]))] = gain + extra[k]
    ranked = sorted(gains, key=gains.__getitem__, reverse=True)
    # Swaps that only look good must not crowd out the best drop.
    best_drop = [columns for columns in ranked if len(columns) < len(kept)][:1]
    chosen = map(np.array, dict.fromkeys(ranked[:TRIED_MOVES] + best_drop))
    return [(columns, solved(columns, pull)) for columns in chosen]


def spread_out(library: Library, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    weights = library.blank()
    weights[columns] = values
    return weights
