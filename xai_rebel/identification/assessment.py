"""From a finished search to a Fit: choose, and measure every model honestly."""

from dataclasses import replace
from typing import Any

import numpy as np

from xai_rebel.core.distances import spread_out
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.fitting import outliers, search
from xai_rebel.fitting.front import trade_offs
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.solver import Task, refit
from xai_rebel.identification import choice
from xai_rebel.identification.fit import Fit, NoiseFound
from xai_rebel.identification.inference import Outcome
from xai_rebel.identification.judge import Judge
from xai_rebel.identification.noise import Weighed, weigh
from xai_rebel.identification.objective import SeriesObjective
from xai_rebel.identification.residuals import memory
from xai_rebel.identification.shooting import Shooting
from xai_rebel.identification.stages import Stage
from xai_rebel.identification.uncertainty import describe_terms

RUNNERS_UP = 3


def assess(outcome: Outcome, data: Trajectories, options: dict[str, Any], seed: int) -> Fit:
    trained, (final, weighed) = outcome.attempt.found.stage, outcome.final
    judge, samples = Judge.of(final.objective, weighed, data), final.objective.samples
    settings = samples.settings.series
    [final] = search.shrink([final], [0], settings.sketch_iterations)
    finalists = choice.ranked(trained, final, judge)
    winner, others = finalists[0], finalists[1 : 1 + RUNNERS_UP]
    places = [winner, *(final.by_size().values() if final.sizes[winner] else ())]
    kept = trade_offs(final.sizes[places], final.models.loss[places], 0, 1.0)
    room = max(int(settings.front_numbers / samples.values.size), settings.fewest_on_front)
    evenly = spread_out(len(kept), room)
    kept = [own for k, own in enumerate(kept) if own == 0 or k in evenly]
    models, chosen = final.models[places][kept], kept.index(0)
    accurate, polished = _polished(final, models[chosen])
    if polished.keys != weighed.model.keys:
        path = accurate.paths(polished[None])[0]
        weighed = weigh(accurate, polished[None], path, weighed.filtered)
    if polished.keys == weighed.model.keys:
        judge = Judge.of(accurate, replace(weighed, model=polished), data)
    unseen = _held_out_errors(trained, final, judge, models, chosen, is_best=winner == 0)
    fits = [
        (accurate, polished) if k == chosen else (final.objective, m) for k, m in enumerate(models)
    ]
    solutions = tuple(
        judge.solution(model, describe_terms(objective, model, final), float(error))
        for (objective, model), error in zip(fits, unseen, strict=True)
    )
    return Fit(
        solutions,
        chosen,
        options,
        seed,
        judge.held_out(),
        judge.runners_up(final.models[others], final.scores[others] - final.scores[winner]),
        data,
        _noise_found(weighed, samples),
        outliers.listed(data, samples.rows, outcome.faulty),
        judge.states_by_trial(),
        judge.horizon,
    )


def _held_out_errors(
    trained: Stage, final: Stage, judge: Judge, models: Candidates, chosen: int, is_best: bool
) -> np.ndarray:
    """Terms that were chosen with the held-out data in view may flatter.

    So the worse of two errors counts: that of these terms, refitted to the training data, and that
    of the terms which the training data alone chose, or would have chosen at this size.
    """
    refitted = choice.refitted(trained, final, models)
    errors = np.where(refitted.loss < np.inf, judge.errors(refitted, judge.stretches), np.inf)
    sizes, by_size = models.support[:, : final.objective.weight_count].sum(1), trained.by_size()
    blind = {k: by_size[size] for k, size in enumerate(sizes) if size and size in by_size}
    if sizes[chosen] and is_best:
        blind[chosen] = 0
    if blind:
        rivals = judge.errors(trained.models[list(blind.values())], judge.stretches)
        errors[list(blind)] = np.maximum(errors[list(blind)], rivals)
    return errors


def _polished(stage: Stage, model: Candidates) -> tuple[SeriesObjective, Candidates]:
    """Converged with an accurate solver and, in windows, with stiff joints."""
    accurate, settings = stage.objective, stage.objective.settings.series
    if isinstance(accurate, Shooting):
        stiffness = None if accurate.is_free else settings.stiff
        accurate = replace(accurate, stiffness=stiffness, is_accurate=True)
    task = Task(accurate, stage.criterion.gain / 10)
    polished = refit([task], [model[None]], settings.first_iterations)[0][0][0]
    if not np.isfinite(polished.loss):
        return stage.objective, model
    if accurate.samples.kind == "map":
        polished = _forgetting(accurate, polished, stage)
    return accurate, polished


def _forgetting(objective: SeriesObjective, model: Candidates, stage: Stage) -> Candidates:
    """A map is fitted as its change, so an x' without x needs the term −x, and exactly that."""
    guesses, criterion = objective.guesses, stage.criterion
    task = Task(objective, criterion.gain / 10)
    for weight in np.flatnonzero(guesses.identity * model.support):
        if guesses.pinned[weight] or abs(model.parameters[weight] + 1) > 0.5:
            continue
        is_own = np.arange(len(model.parameters)) == weight
        pinning = replace(guesses, pinned=np.where(is_own, -1.0, guesses.pinned))
        start = replace(model, parameters=np.where(is_own, -1.0, model.parameters))
        held = task._replace(objective=replace(objective, guesses=pinning))
        rival = refit([held], [start[None]], objective.settings.series.carry_iterations)[0][0][0]
        if criterion.misfit(rival.loss) - criterion.misfit(model.loss) < criterion.prices[weight]:
            guesses = pinning
            exact = np.where(guesses.pinned != 0, guesses.pinned, rival.parameters)
            model = replace(rival, parameters=exact)
    return model


def _noise_found(weighed: Weighed, samples: Samples) -> NoiseFound:
    (R, q), settings = weighed.levels, samples.settings.series
    is_exact = R.max() < settings.solver_error and not weighed.is_driven
    predictable = memory(weighed.filtered.innovations, settings).max() * (not is_exact)
    return NoiseFound(
        tuple((np.sqrt(R) * samples.scale[: samples.measured] * (not is_exact)).tolist()),
        tuple((np.sqrt(q) * samples.scale * weighed.is_random).tolist()),
        float(predictable),
        samples.is_resolved,
    )
