"""From a finished search to a Fit: re-check the finalists, and measure every model honestly."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from xai_rebel.core import printing, rollout
from xai_rebel.core.distances import spread_out, unexplained
from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.identification import holdout
from xai_rebel.identification.engine import STIFF, Stage
from xai_rebel.identification.fit import Fit, HeldOut, RunnerUp, Solution, Term
from xai_rebel.identification.front import NEGLIGIBLE
from xai_rebel.identification.least_squares import Model, refit
from xai_rebel.identification.moves import Moves
from xai_rebel.identification.samples import Samples
from xai_rebel.identification.shooting import Shooting
from xai_rebel.identification.uncertainty import describe_terms

FINALISTS, RUNNERS_UP = 8, 3
# Score that a model forfeits by blowing up far past data that stay in their range.
BLOW_UP = 15.0
FAR_PAST, LONGEST_RUN = 20, 20_000
NO_SKILL = 0.9
RIVAL_TERMS = 64
WINDOWS_PER_HORIZON = 10
SOLVER_GAP = 1e-5


@dataclass(frozen=True)
class Judge:
    """Measures models against one data set, of which `stretches` were held out."""

    samples: Samples
    data: Trajectories
    stretches: list[slice]
    horizon: int
    empty: Model
    stage: Stage

    @classmethod
    def of(cls, stage: Stage, data: Trajectories, stretches: list[slice]) -> "Judge":
        """Runs are whole where the fit was, and otherwise as long as chaos lets them be."""
        longest = int(np.diff(stage.samples.bounds).max()) - 1
        horizon = (
            longest if stage.free else min(WINDOWS_PER_HORIZON * stage.samples.window, longest)
        )
        return cls(stage.samples, data, stretches, horizon, stage.starts.empty(), stage)

    def system(self, model: Model) -> Equations:
        expansion = Expansion.from_parameters(self.stage.starts.library, model.parameters)
        samples = self.samples
        return Equations(expansion, samples.kind, self.data.dt, samples.guess[0], samples.scale)

    def error(self, model: Model | None, stretches: list[slice]) -> float:
        """1 − R², against the variance of these stretches alone."""
        if model is None:
            return np.inf
        library = self.stage.starts.library
        error = holdout.free_run_error(self.samples, library, model, stretches, self.horizon)
        return error / holdout.variance_within(self.samples, stretches)

    def held_out(self, best: Model) -> HeldOut:
        steps = [stretch.stop - stretch.start - 1 for stretch in self.stretches]
        samples = self.samples
        noise = min(float(np.mean((samples.noise / samples.scale) ** 2)), best.loss)
        baseline = self.error(self.empty, self.stretches)
        return HeldOut(
            sum(steps),
            min(self.horizon, max(steps)),
            baseline,
            noise * samples.is_resolved,
            holdout.variance_within(samples, self.stretches),
        )

    def solution(self, problem: Shooting, model: Model, held_out_error: float) -> Solution:
        columns = problem.library.columns(model.support | self.stage.lookahead(model, RIVAL_TERMS))
        local = problem.linearise(model.parameters, columns, model.nuisance, model.loss)
        terms = (
            ()
            if local is None
            else describe_terms(Moves(problem.library, model, columns, local), self.stage.search)
        )
        if self.samples.kind == "map":
            terms = tuple(map(_of_next_state, terms))
        training_error = self.error(model, self.samples.trials)
        return Solution(
            self.system(model), terms, training_error, held_out_error, self.is_bounded(model)
        )

    def handicap(self, model: Model) -> float:
        """Score forfeited by blowing up later, or by needing a start more exact than the data's."""
        blows_up = self.stays_in_range and not self.is_bounded(model)
        if not self.stage.free:
            return BLOW_UP * blows_up
        samples, problem = self.samples, self.stage.problem
        noise = self.stage.weighting.precision(samples)[0] ** -1 / self.stage.weighting.anchor
        nudges = np.zeros((2 * len(noise) + 1, len(model.nuisance)))
        to_the_data = samples.guess[0] - model.nuisance[: len(noise)]
        nudges[:, : len(noise)] = np.vstack([to_the_data, np.diag(noise), -np.diag(noise)])
        first, own = samples.trials[0], problem.path(model)
        paths = (problem.path(replace(model, nuisance=model.nuisance + nudge)) for nudge in nudges)
        errors = [
            unexplained(own[first] / samples.scale, path[first] / samples.scale, len(noise))
            for path in paths
        ]
        misses = np.minimum(errors, 1.0) ** 0.5
        return BLOW_UP * (blows_up + float(max(misses[0], misses[1:].mean())))

    def has_skill(self, model: Model) -> bool:
        """Fast enough dynamics thread short windows through white noise, but predict nothing."""
        library, trials = self.stage.starts.library, self.samples.trials
        return (
            self.samples.is_resolved
            or holdout.free_run_error(self.samples, library, model, trials, 1) < NO_SKILL
        )

    def is_bounded(self, model: Model) -> bool:
        """Runs far past the first trial, with its inputs repeated."""
        samples, library, trial = self.samples, self.stage.starts.library, self.samples.trials[0]
        rows = np.arange(min(FAR_PAST * trial.stop, LONGEST_RUN))
        columns = library.columns(model.support)
        run = rollout.roll_out(
            library.program(columns),
            model.parameters[columns],
            samples.guess[:1],
            rollout.spans_of(rows[:1], len(rows)),
            samples.times[0] + rows * self.data.dt * max(1, samples.window // 4),
            samples.inputs[rows % trial.stop],
            rollout.scheme_for(samples.kind, 1e-4),
            samples.limits(1e-4),
        )
        return bool(np.isfinite(run[-1]).all())

    @cached_property
    def stays_in_range(self) -> bool:
        first = self.samples.guess[self.samples.trials[0]] / self.samples.scale
        early = first[: max(len(first) * 4 // 5, 1)]
        return bool((np.ptp(first, axis=0) - np.ptp(early, axis=0)).max() < 0.1)

    def solvers_agree(self, model: Model) -> bool:
        """Whether torchdiffeq's adaptive solver confirms the compiled steps along the data."""
        system, rows = self.system(model), spread_out(len(self.samples.values), 32)
        states, inputs = (
            torch.from_numpy(a[rows]) for a in (self.samples.guess, self.samples.inputs)
        )
        compiled = system.run(states, 2, inputs[:, None].expand(-1, 2, -1))[:, 1]
        if not compiled.isfinite().all():
            return False
        return bool(
            ((system.step(states, inputs) - compiled).abs() < SOLVER_GAP * system.scale).all()
        )


def _of_next_state(term: Term) -> Term:
    """A map is fitted as its change, and printed as its next state."""
    low, high = term.interval
    shifted = replace(term, coefficient=term.coefficient + 1, interval=(low + 1, high + 1))
    return shifted if term.term == term.equation else term


def assess(trained: Stage, final: Stage, judge: Judge, settings: dict[str, Any], seed: int) -> Fit:
    """`trained` saw no held-out data; `final` continued from it on all of them."""
    search = final.search
    search.prune(search.best, iterations=4)
    close = search.score(search.best) + 2 * BLOW_UP
    simplest = [m for m in search.ranked(final.starts.tiers()[0]) if m.size <= search.best.size]
    leaders = {id(model): model for model in search.ranked()[:FINALISTS] + simplest[:3]}
    finalists = [model for model in leaders.values() if search.score(model) < close]
    finalists.sort(key=lambda model: search.score(model) + judge.handicap(model))
    finalists = list(filter(judge.has_skill, finalists)) or [search.front().get(0, finalists[0])]
    winner = next(filter(judge.solvers_agree, finalists), finalists[0])
    front: list[Model] = []
    for model in sorted((search.front() | {winner.size: winner}).values(), key=lambda m: m.size):
        if model is winner or (winner.size and (not front or model.loss < front[-1].loss)):
            front.append(model)
    solutions = []
    for model in front:
        # Terms chosen with the held-out data in view may flatter, so the worse of two errors
        # counts: theirs, and that of the terms which the training data alone chose.
        blind = trained.search.best if model is winner else trained.search.front().get(model.size)
        rivals = [trained.refitted(final, model), *([blind] if blind and model.size else [])]
        error = max(judge.error(rival, judge.stretches) for rival in rivals)
        problem, model = _polished(final, model) if model is winner else (final.problem, model)
        solutions.append(judge.solution(problem, model, error))
    runners_up = tuple(
        RunnerUp(
            tuple(printing.sides(judge.system(model), printing.DIGITS)),
            search.score(model) - search.score(winner),
        )
        for model in finalists
        if model is not winner
    )[:RUNNERS_UP]
    chosen = [model.size for model in front].index(winner.size)
    return Fit(
        tuple(solutions), chosen, settings, seed, judge.held_out(winner), runners_up, judge.data
    )


def _polished(stage: Stage, model: Model) -> tuple[Shooting, Model]:
    """Converged with an accurate solver and, in windows, with stiff joints."""
    problem = stage.shooting(None if stage.free else STIFF, coarsest=1e-7)
    start = problem.through(model, stage.problem.path(model))
    polished = refit(problem, start, 0.1 * NEGLIGIBLE / stage.search.score.samples, 12)
    return (problem, polished) if polished else (stage.problem, model)
