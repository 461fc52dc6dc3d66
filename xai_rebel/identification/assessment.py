"""From a finished search to a Fit: re-check the finalists, and measure every model honestly."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xai_rebel.core import printing, rollout
from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.fitting import search
from xai_rebel.fitting.front import trade_offs
from xai_rebel.fitting.objective import compiled
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.solver import Task, refit
from xai_rebel.identification import holdout
from xai_rebel.identification.fit import Fit, HeldOut, RunnerUp, Solution
from xai_rebel.identification.shooting import Shooting
from xai_rebel.identification.stages import Stage
from xai_rebel.identification.uncertainty import describe_terms

RUNNERS_UP = 3
# Boundedness is tested over this many times the first trial, and this many steps at the most.
FAR_PAST, LONGEST_RUN = 20, 20_000
# Under chaos, a measured run restarts from the data after this many windows.
WINDOWS_PER_HORIZON = 10


@dataclass(frozen=True)
class Judge:
    """Measures models against the objective's samples, of which `stretches` were held out."""

    objective: Shooting
    data: Trajectories
    stretches: list[slice]

    @property
    def samples(self) -> Samples:
        return self.objective.samples

    @property
    def horizon(self) -> int:
        """Runs are whole where the fit was, and otherwise as long as chaos lets them be."""
        longest = int(np.diff(self.samples.bounds).max()) - 1
        if self.objective.is_free:
            return longest
        return min(WINDOWS_PER_HORIZON * self.samples.window, longest)

    def system(self, model: Candidates) -> Equations:
        expansion = Expansion.from_parameters(self.objective.library, model.parameters)
        samples = self.samples
        return Equations(expansion, samples.kind, self.data.dt, samples.guess[0], samples.scale)

    def errors(self, models: Candidates, stretches: list[slice]) -> np.ndarray:
        """1 − R², against the variance of these stretches alone."""
        library = self.objective.library
        errors = holdout.free_run_errors(self.samples, library, models, stretches, self.horizon)
        return errors / holdout.variance_within(self.samples, stretches)

    def held_out(self, best: Candidates) -> HeldOut:
        steps, samples = [own.stop - own.start - 1 for own in self.stretches], self.samples
        noise = min(float(np.mean((samples.noise / samples.scale) ** 2)), float(best.loss))
        return HeldOut(
            sum(steps),
            min(self.horizon, max(steps)),
            float(self.errors(self.objective.guesses.empty()[None], self.stretches)[0]),
            noise * samples.is_resolved,
            holdout.variance_within(samples, self.stretches),
        )

    def runners_up(self, models: Candidates, gaps: np.ndarray) -> tuple[RunnerUp, ...]:
        return tuple(
            RunnerUp(tuple(printing.sides(self.system(model), printing.DIGITS)), float(gap))
            for model, gap in zip(models, gaps, strict=True)
        )

    def faults(self, models: Candidates) -> np.ndarray:
        """Up to 1 for blowing up later, and up to 1 for what the loss cannot see.

        In windows that is a wrong attractor, and in a free run the need for an exact start.
        """
        blows_up = self._stays_in_range * ~self.is_bounded(models)
        if self.objective.is_free:
            return blows_up + np.array([self._start_miss(model) for model in models])
        distances = replace(self.objective, sees_attractor=True).distances(models)
        return blows_up + np.minimum(distances, 1.0)

    def has_skill(self, models: Candidates) -> np.ndarray:
        """Fast enough dynamics thread short windows through white noise, but predict nothing."""
        samples = self.samples
        if samples.is_resolved:
            return np.ones(len(models), bool)
        errors = holdout.free_run_errors(samples, self.objective.library, models, samples.trials, 1)
        return errors < samples.settings.series.no_skill

    def is_bounded(self, models: Candidates) -> np.ndarray:
        """Runs far past the first trial, with its inputs repeated."""
        samples, trial = self.samples, self.samples.trials[0]
        rows, tolerance = (
            np.arange(min(FAR_PAST * trial.stop, LONGEST_RUN)),
            rollout.LOOSE_TOLERANCE,
        )
        ends = rollout.roll_out(
            *compiled(self.objective.library, models),
            np.tile(samples.guess[0], (len(models), 1)),
            rollout.spans_of(np.zeros(len(models)), len(rows)),
            samples.times[0] + rows * self.data.dt * max(1, samples.window // 4),
            samples.inputs[rows % trial.stop],
            rollout.scheme_for(samples.kind, tolerance),
            samples.limits(tolerance),
            recorded=rows == rows[-1],
        )
        return np.isfinite(ends).all((1, 2))

    def _start_miss(self, model: Candidates) -> float:
        """How far the first run strays if it starts on the data, or one deviation of noise off."""
        objective, samples = self.objective, self.samples
        noise = objective.weighting.precision(samples)[0] ** -1 / objective.weighting.anchor
        to_the_data = samples.guess[0] - model.nuisance[: len(noise)]
        nudges = np.vstack([0 * noise, to_the_data, np.diag(noise), -np.diag(noise)])
        nudged = Candidates.joined([model] * len(nudges))
        nudged.nuisance[:, : len(noise)] += nudges
        paths = objective.paths(nudged)[:, samples.trials[0]] / samples.scale
        misses = np.sqrt(np.fmin(np.mean((paths[1:] - paths[0]) ** 2, (1, 2)), 1.0))
        return float(max(misses[0], misses[1:].mean()))

    @cached_property
    def _stays_in_range(self) -> bool:
        """Whether the last fifth of the first trial hardly widens its range."""
        first = self.samples.guess[self.samples.trials[0]] / self.samples.scale
        early = first[: max(len(first) * 4 // 5, 1)]
        return bool((np.ptp(first, axis=0) - np.ptp(early, axis=0)).max() < 0.1)


def assess(trained: Stage, final: Stage, judge: Judge, options: dict[str, Any], seed: int) -> Fit:
    """`trained` saw no held-out data; `final` continued from it on all of them."""
    [final] = search.shrink([final], [0], final.objective.settings.series.sketch_iterations)
    finalists = _finalists(final, judge)
    winner, others = finalists[0], finalists[1 : 1 + RUNNERS_UP]
    places = [winner, *(final.by_size().values() if final.sizes[winner] else ())]
    kept = trade_offs(final.sizes[places], final.models.loss[places], 0, 1.0)
    models, chosen = final.models[places][kept], kept.index(0)
    held_out_errors = _held_out_errors(trained, final, judge, models, chosen)
    accurate, polished = _polished(final, models[chosen])
    offered = [polished if k == chosen else model for k, model in enumerate(models)]
    bare = Candidates.joined([replace(model, nuisance=np.empty(0)) for model in offered])
    measures = judge.errors(bare, judge.samples.trials), held_out_errors, judge.is_bounded(bare)
    solutions = tuple(
        Solution(
            judge.system(model),
            describe_terms(accurate if k == chosen else final.objective, model, final),
            *(values[k].item() for values in measures),
        )
        for k, model in enumerate(offered)
    )
    runners_up = judge.runners_up(final.models[others], final.scores[others] - final.scores[winner])
    held_out = judge.held_out(final.models[winner])
    return Fit(solutions, chosen, options, seed, held_out, runners_up, judge.data)


def _finalists(final: Stage, judge: Judge) -> np.ndarray:
    """The places of the models that could win, best first once their faults are counted."""
    settings = final.objective.settings.series
    simple = final.ranked(final.objective.guesses.tiers()[0])
    simple = simple[final.sizes[simple] <= final.sizes[0]][: settings.simple_finalists]
    places = np.union1d(final.ranked()[: settings.finalists], simple)
    places = places[final.scores[places] < final.scores[0] + 2 * settings.forfeit]
    scores = final.scores[places] + settings.forfeit * judge.faults(final.models[places])
    places = places[np.argsort(scores, kind="stable")]
    skilful = places[judge.has_skill(final.models[places])]
    return skilful if len(skilful) else np.array([final.by_size().get(0, places[0])])


def _held_out_errors(
    trained: Stage, final: Stage, judge: Judge, models: Candidates, chosen: int
) -> np.ndarray:
    """Terms that were chosen with the held-out data in view may flatter.

    So the worse of two errors counts: that of these terms, refitted to the training data, and that
    of the terms which the training data alone chose.
    """
    objective = trained.objective
    starts, task = objective.adopt(models, final.objective), Task(objective, trained.criterion.gain)
    refitted = refit([task], [starts], objective.settings.series.carry_iterations)[0][0]
    errors = np.where(refitted.loss < np.inf, judge.errors(refitted, judge.stretches), np.inf)
    sizes, by_size = models.support[:, : objective.weight_count].sum(1), trained.by_size()
    blind = {k: by_size[size] for k, size in enumerate(sizes) if size and size in by_size}
    if sizes[chosen]:
        blind[chosen] = 0
    if blind:
        rivals = judge.errors(trained.models[list(blind.values())], judge.stretches)
        errors[list(blind)] = np.maximum(errors[list(blind)], rivals)
    return errors


def _polished(stage: Stage, model: Candidates) -> tuple[Shooting, Candidates]:
    """Converged with an accurate solver and, in windows, with stiff joints."""
    objective, settings = stage.objective, stage.objective.settings.series
    stiffness = None if objective.is_free else settings.stiff
    accurate = replace(objective, stiffness=stiffness, is_accurate=True)
    task = Task(accurate, stage.criterion.gain / 10)
    polished = refit([task], [model[None]], settings.first_iterations)[0][0][0]
    return (accurate, polished) if np.isfinite(polished.loss) else (objective, model)
