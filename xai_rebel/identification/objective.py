"""What the objectives for a series share: their samples, a weak prior, and how they simulate."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from xai_rebel.core import rollout
from xai_rebel.core.library import Library
from xai_rebel.fitting.objective import Linearisation, Objective, compiled
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.settings import Settings
from xai_rebel.fitting.starts.guesses import Guesses
from xai_rebel.identification.residuals import persistence


@dataclass(frozen=True, eq=False)
class SeriesObjective(Objective):
    """Subclasses say how a model is run along the samples, and how its misses are weighed."""

    samples: Samples
    guesses: Guesses
    must_stay_bounded: bool = field(default=False, kw_only=True)

    @property
    @abstractmethod
    def noise(self) -> float:
        """The loss that noise alone is expected to leave."""

    @abstractmethod
    def paths(self, candidates: Candidates) -> np.ndarray:
        """`(candidate, sample, state)`."""

    @abstractmethod
    def residuals(self, model: Candidates) -> np.ndarray:
        """`(sample, measured variable)` with their weights, and NaN where nothing was measured."""

    @property
    def is_free(self) -> bool:
        """Whether a run goes through a whole trial without the data's help."""
        return False

    @cached_property
    def settings(self) -> Settings:  # type: ignore[override]
        return self.samples.settings

    @cached_property
    def library(self) -> Library:  # type: ignore[override]
        return self.guesses.library

    @property
    def first_damping(self) -> float:
        return self.settings.series.first_damping

    def promising(
        self, model: Candidates, count: int, terms: np.ndarray | None = None
    ) -> np.ndarray:
        affordable = int(self.settings.series.lookahead_numbers / self.samples.values.size)
        weights = self.library.weights(model.support)
        return self.guesses.shortlist(weights, min(count, affordable), terms)

    def independent_samples(self, model: Candidates) -> float:
        """For residuals of lag-one correlation ρ, n (1 − ρ) / (1 + ρ) (Bartlett 1935)."""
        settings, residuals = self.settings.series, self.residuals(model)
        count = np.isfinite(residuals).sum()
        fewest = settings.fewest_per_variable * len(self.samples.scale)
        if model.loss < settings.solver_error:
            return float(min(count, fewest))
        memory = max(persistence(residuals), 0.0)
        return float(np.clip(count * (1 - memory) / (1 + memory), min(fewest, count / 3), count))

    def distances(self, candidates: Candidates) -> np.ndarray:
        if not self.must_stay_bounded:
            return np.zeros(len(candidates))
        blows_up = self.blows_up(candidates, self.samples.guess[0])
        return self.settings.rebel.largest_distance * blows_up

    def paths_from(self, source: Objective | None, candidates: Candidates) -> np.ndarray:
        """Their paths under another objective where it has these samples, and else the data."""
        paths = np.tile(self.samples.guess, (len(candidates), 1, 1))
        if isinstance(source, SeriesObjective):
            _, here, there = np.intersect1d(self.samples.rows, source.samples.rows, True, True)
            known = source.paths(candidates)[:, there]
            paths[:, here] = np.where(np.isnan(known), paths[:, here], known)
        return paths

    def blows_up(self, models: Candidates, start: np.ndarray) -> np.ndarray:
        """Unlike the data, which may themselves be growing when they end."""
        return ~self.is_bounded(models, start, self.samples.stays_in_range)

    def is_bounded(self, models: Candidates, start: np.ndarray, is_far: bool = True) -> np.ndarray:
        """Runs through the first trial, or far past it with its inputs repeated."""
        samples, settings, length = self.samples, self.settings.series, self.samples.bounds[1]
        rows = np.arange(
            min(settings.far_past * length if is_far else length, settings.longest_run)
        )
        stride = max(1, samples.window // 4) if is_far and not samples.inputs.size else 1
        ends = rollout.roll_out(
            *compiled(self.library, models),
            np.tile(start, (len(models), 1)),
            rollout.spans_of(np.zeros(len(models)), len(rows)),
            samples.times[0] + rows * np.median(samples.intervals) * stride,
            samples.inputs[rows % length],
            rollout.scheme_for(samples.kind, rollout.LOOSE_TOLERANCE),
            samples.limits(rollout.LOOSE_TOLERANCE),
            recorded=rows == rows[-1],
        )
        return np.isfinite(ends).all((1, 2))

    def prior_loss(self, candidates: Candidates) -> np.ndarray:
        """Infinite for a model that has lost a term which defines a hidden variable."""
        beliefs = self._prior * (candidates.parameters - self.guesses.pinned)
        is_whole = candidates.support[:, self.guesses.pinned != 0].all(1)
        return np.where(is_whole, np.einsum("cp,cp->c", beliefs, beliefs), np.inf)

    def with_prior(self, local: Linearisation, candidates: Candidates) -> Linearisation:
        # Weights that are only on offer have no prior yet.
        prior, gram = candidates.in_support(self._prior * (candidates.parameters != 0)), local.gram
        beliefs = prior * candidates.in_support(self.guesses.pinned - candidates.parameters)
        np.einsum("cii->ci", gram)[:, 1:] += prior**2
        gram[:, 0, 1:] = gram[:, 1:, 0] = gram[:, 1:, 0] + prior * beliefs
        gram[:, 0, 0] += (beliefs**2).sum(1)
        return local._replace(loss=local.loss + self.prior_loss(candidates))

    @cached_property
    def _prior(self) -> np.ndarray:
        """`(parameter,)`: this times a parameter's distance from its mean is one more residual."""
        settings = self.settings.series
        allowed = settings.plausible * self.guesses.typical
        weak = (self.noise / self.samples.values.size) ** 0.5 / allowed
        return np.where(self.guesses.pinned != 0, settings.pinning, weak)
