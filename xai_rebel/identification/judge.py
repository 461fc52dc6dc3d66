"""Measures models by the runs that a user can repeat."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xai_rebel.core import printing
from xai_rebel.core.distances import unexplained
from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.front import r_squared
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.samples import Samples
from xai_rebel.identification import holdout
from xai_rebel.identification.fit import HeldOut, RunnerUp, Solution, Term
from xai_rebel.identification.noise import Weighed
from xai_rebel.identification.objective import SeriesObjective
from xai_rebel.identification.shooting import Shooting

MOST_DIGITS = 12


@dataclass(frozen=True)
class Judge:
    """Against the objective's samples. A run restarts from `states` every `horizon` steps.

    `noise` is the error that noise alone would leave in such runs.
    """

    objective: SeriesObjective
    data: Trajectories
    states: np.ndarray  # (sample, state)
    horizon: int
    noise: float
    is_misfit: bool = False

    @classmethod
    def of(cls, objective: SeriesObjective, weighed: Weighed, data: Trajectories) -> Judge:
        """Runs are whole where the fit was, and else as long as chaos and noise let them be."""
        samples, settings = objective.samples, objective.settings.series
        horizon = int(np.diff(samples.bounds).max()) - 1
        if not objective.is_free:
            horizon = min(settings.windows_per_horizon * samples.window, horizon)
        noise = float(weighed.levels[0].mean())
        if weighed.is_random and not isinstance(objective, Shooting):
            growth = weighed.filtered.growth(horizon)[:, : samples.measured].mean(1)
            horizon = max(int(np.append(growth > settings.horizon_noise, True).argmax()), 1)
            noise += growth[:horizon].mean()
        return cls(objective, data, _states(objective, weighed), horizon, noise, weighed.is_misfit)

    @property
    def samples(self) -> Samples:
        return self.objective.samples

    @cached_property
    def stretches(self) -> list[slice]:
        """From a known sample through the held-out ones."""
        return holdout.split(self.samples)[1]

    @cached_property
    def runs(self) -> holdout.Runs:
        return holdout.Runs(self.samples, self.objective.library, self.states)

    def states_by_trial(self) -> tuple[np.ndarray, ...]:
        """In the rows of the data, with NaN for the samples that could not be used."""
        ends = np.cumsum([len(trial) for trial in self.data.states])
        states = np.full((ends[-1], self.states.shape[1]), np.nan)
        states[self.samples.rows] = self.states
        return tuple(np.split(states, ends[:-1]))

    def system(self, model: Candidates) -> Equations:
        samples, pinned = self.samples, self.objective.guesses.pinned
        parameters = np.where(pinned != 0, pinned, model.parameters)
        expansion = Expansion.from_parameters(self.objective.library, parameters)
        smooth = [self.data.input_names[k] for k in np.flatnonzero(samples.is_smooth)]
        return Equations(
            expansion, samples.kind, self.data.dt, self.states[0], samples.scale, smooth
        )

    def errors(self, models: Candidates, stretches: list[slice]) -> np.ndarray:
        """1 − R², against the variance of these stretches alone."""
        errors = self.runs.errors(models, stretches, self.horizon)
        return errors / holdout.variance_within(self.samples, stretches)

    def solution(self, model: Candidates, terms: tuple[Term, ...], unseen: float) -> Solution:
        """`unseen` is the held-out error of a fit that did not see those samples."""
        pinned = self.objective.guesses.pinned
        model = replace(model, parameters=np.where(pinned != 0, pinned, model.parameters))
        errors, followed = self._figures(model)
        held_out_error = max(unseen, float(self.errors(model[None], self.stretches)[0]))
        is_bounded = bool(self.is_bounded(model[None])[0]) and errors[1] < np.inf
        return Solution(
            self.system(model),
            terms,
            errors[0],
            held_out_error,
            is_bounded,
            errors[1],
            followed,
            self._digits(model, errors),
        )

    def held_out(self) -> HeldOut:
        steps = [own.stop - own.start - 1 for own in self.stretches]
        standing = self.objective.guesses.empty()
        standing = replace(standing, parameters=self.objective.guesses.blank)
        return HeldOut(
            sum(steps),
            min(self.horizon, max(steps)),
            float(self.errors(standing[None], self.stretches)[0]),
            self.noise,
            holdout.variance_within(self.samples, self.stretches),
        )

    def runners_up(self, models: Candidates, gaps: np.ndarray) -> tuple[RunnerUp, ...]:
        return tuple(
            RunnerUp(tuple(printing.sides(self.system(model), printing.DIGITS)), float(gap))
            for model, gap in zip(models, gaps, strict=True)
        )

    def has_terms(self, model: Candidates) -> bool:
        return bool((model.support & (self.objective.guesses.pinned == 0)).any())

    def has_skill(self, models: Candidates) -> np.ndarray:
        """Fast enough dynamics thread short windows through white noise, but predict nothing."""
        samples = self.samples
        if samples.is_resolved:
            return np.ones(len(models), bool)
        from_data = replace(self.runs, states=samples.guess)
        return from_data.errors(models, samples.trials, 1) < samples.settings.series.no_skill

    def is_bounded(self, models: Candidates) -> np.ndarray:
        return self.objective.is_bounded(models, self.states[0])

    def blows_up(self, models: Candidates) -> np.ndarray:
        return self.objective.blows_up(models, self.states[0])

    def _figures(self, model: Candidates) -> tuple[tuple[float, float], int]:
        """The errors with restarts and without, and the steps until a run is one spread off."""
        samples = self.samples
        variance = holdout.variance_within(samples, samples.trials)
        truth, run = self.runs.beside_truth(model, samples.trials, len(samples.values))
        whole = restarted = unexplained(truth, run, samples.measured) / variance
        if self.horizon < np.diff(samples.bounds).max() - 1:
            restarted = float(self.errors(model[None], samples.trials)[0])
        misses = np.where(np.isnan(truth), 0.0, truth - run)[samples.trials[0]]
        is_near = (misses**2).mean(1) < 1
        return (restarted, whole), int(np.append(is_near[1:], False).argmin())

    def _digits(self, model: Candidates, errors: tuple[float, float]) -> int:
        """The fewest to which coefficients and start can be rounded without changing an R²."""
        is_map = self.samples.kind == "map"
        # A map is stored as its change, and printed as its next state.
        kept = self.objective.guesses.identity * 1.0 if is_map else 0.0
        for digits in range(printing.DIGITS, MOST_DIGITS):
            parameters = _rounded(model.parameters + kept, digits, is_map) - kept
            states = np.vstack([_rounded(self.states[0], digits, False), self.states[1:]])
            rounded = replace(self, states=states)._figures(replace(model, parameters=parameters))
            pairs = zip(errors, rounded[0], strict=True)
            if all(r_squared(own) == r_squared(other) for own, other in pairs if own < 0.5):
                return digits
        return MOST_DIGITS


def _rounded(values: np.ndarray, digits: int, is_map: bool) -> np.ndarray:
    return np.array([float(f"{x:.{printing.digits_for(abs(x), digits, is_map)}g}") for x in values])


def _states(objective: SeriesObjective, weighed: Weighed) -> np.ndarray:
    """The samples themselves if the model misses them, and else its estimate of the true states."""
    samples, states = objective.samples, objective.paths(weighed.model[None])[0]
    if not isinstance(objective, Shooting):
        # A filter knows nothing yet at the start of a trial.
        firsts = samples.bounds[:-1]
        states[firsts] = weighed.filtered.smoothed[firsts] * samples.scale
    elif weighed.is_driven or not (samples.is_resolved or objective.is_free):
        states[:, : samples.measured] = samples.guess[:, : samples.measured]
    is_exact = weighed.levels[0] < objective.settings.series.solver_error
    is_kept = np.pad(is_exact, (0, samples.hidden)) & ~np.isnan(samples.values)
    return np.where(is_kept, samples.values, states)
