"""The search for a series: in soft windows, then in free runs if possible, then on all the data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from xai_rebel.core.progress import report_progress
from xai_rebel.fitting import search
from xai_rebel.fitting.criterion import ExtendedBIC
from xai_rebel.fitting.front import Front
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.rebel import Family, Space, search_thresholds
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.settings import Plan
from xai_rebel.fitting.starts.guesses import Guesses
from xai_rebel.identification.shooting import Shooting
from xai_rebel.identification.weighting import Weighting

Stage = Front[Shooting, ExtendedBIC]


def empty_stage(objective: Shooting) -> Stage:
    count = np.isfinite(objective.samples.values).sum()
    criterion = ExtendedBIC(objective.guesses.offer, objective.settings, count, count)
    return Front.empty(objective, criterion)


def discover(samples: Samples, guesses: Guesses, rng: np.random.Generator) -> Stage:
    """Searches from nothing, in windows that even a rough model can follow."""
    settings = samples.settings.series
    stage = empty_stage(
        Shooting(samples, guesses, Weighting.from_roughness(samples), settings.firm)
    )
    report_progress("Regression", 0.1)
    for terms in guesses.tiers():
        found = guesses.subsets(terms)
        stage = _with_starts(stage, Candidates.joined([guesses.empty(), guesses.sparse(found)]))
        if _is_exact(stage):
            stage = _improved(stage, settings.in_windows)
            if guesses.library.weights(stage.best.support).sum(1).max() <= settings.plainly_sparse:
                return stage
    if not _is_exact(stage):
        report_progress("Searching thresholds", 0.25)
        stage = _thresholded(stage, rng)
    report_progress("Adding and swapping terms", 0.5)
    return _improved(stage, settings.in_windows)


def tighten(source: Stage) -> Stage:
    """Weighs the samples by the noise now seen, and moves to free runs unless they are chaotic."""
    report_progress("Fitting free runs", 0.7)
    windowed, settings = source.objective, source.objective.settings.series
    weighting = Weighting.from_residuals(windowed.samples, windowed.paths(source.best[None])[0])
    stage = _carried(source, replace(windowed, weighting=weighting, stiffness=None))
    if _is_a_sound_free_run(stage, source):
        return _improved(stage, settings.in_free_runs)
    stiffness = settings.stiff if weighting.is_noise else settings.firm
    stage = _carried(source, replace(windowed, weighting=weighting, stiffness=stiffness))
    return _improved(stage, settings.in_stiff_windows)


def extend(source: Stage, samples: Samples) -> Stage:
    """Continues a finished search on more data, with softer joints if it must."""
    report_progress("Refitting on all the data", 0.85)
    objective, settings = source.objective, samples.settings.series
    softer = settings.stiff if objective.weighting.is_noise else settings.firm
    for stiffness in (objective.stiffness, softer, settings.loose):
        stage = _carried(source, replace(objective, samples=samples, stiffness=stiffness))
        if _is_a_sound_free_run(stage, source) if stiffness is None else len(stage):
            break
    standing = stage.objective.adopt(objective.guesses.empty()[None], None)
    [stage], _ = search.fit([stage], [standing], settings.first_iterations)
    return _improved(stage, settings.on_all_data)


def _is_exact(stage: Stage) -> bool:
    return len(stage) > 0 and bool(stage.best.loss < 10 * stage.objective.settings.solver.exact)


def _untried(stage: Stage, models: Candidates) -> Candidates:
    return models[np.array([key not in stage.tried for key in models.keys], bool)]


def _with_starts(stage: Stage, starts: Candidates) -> Stage:
    iterations = stage.objective.settings.series.first_iterations
    return search.enter([stage], [_untried(stage, starts.distinct())], iterations)[0]


def _improved(stage: Stage, plan: Plan) -> Stage:
    """Simple terms first: from a model with exotic ones, no single move may lead back."""
    tiers, variables = stage.objective.guesses.tiers(), len(stage.objective.samples.scale)
    plan = replace(plan, budget=plan.budget * max(1.0, variables / 3))
    for terms in tiers[-1:] if _is_exact(stage) else tiers:
        [stage] = search.improve([stage], plan, terms)
    return stage


def _thresholded(stage: Stage, rng: np.random.Generator) -> Stage:
    """REBEL's rounds. The parents are the dense model of each degree, and the best sparse one."""
    objective, settings = stage.objective, stage.objective.settings
    sparse = stage.best
    dense = objective.guesses.dense(settings.series.most_dense_weights)
    if dense:
        stage = _with_starts(stage, Candidates.joined(dense))
    places = [
        stage.places[key] for model in (sparse, *dense) for key in model.keys if key in stage.places
    ]
    watching = replace(objective, sees_attractor=True)
    root = replace(stage, objective=watching, distances=watching.distances(stage.models))

    def offered(number: int) -> np.ndarray:
        """Only the sparse parent has terms to gain: the most promising up to degree three."""
        promising = objective.promising(sparse, settings.series.most_dense_weights)
        return promising & objective.guesses.simple_terms(3) & (number == 0)

    def begin(numbers: Sequence[int]) -> list[Family]:
        return [Family(root, stage.models[places[k]], partial(offered, k)) for k in numbers]

    every, equations = np.ones(len(places), bool), len(objective.samples.scale)
    space = Space(len(places), equations, range(len(places)), begin, lambda _: every)
    fronts = search_thresholds(space, settings.series.rounds, settings, rng).values()
    return stage.including(Candidates.joined([stage.models, *(front.models for front in fronts)]))


def _leaders(stage: Stage) -> Candidates:
    """The best models of the front, those just smaller, and the best of each tier."""
    tiers, size = stage.objective.guesses.tiers(), stage.sizes[0]
    front, simplest = stage.by_size(), stage.by_size(tiers[0])
    places = sorted(front.values())[: stage.objective.settings.series.carried]
    places += [front[smaller] for smaller in (size - 1, size - 2) if smaller in front]
    places += [simplest[own] for own in (size, size - 1) if own in simplest]
    places += [place for terms in tiers for place in stage.ranked(terms)[:1]]
    return stage.models[places].distinct()


def _carried(source: Stage, objective: Shooting) -> Stage:
    """The source's leaders, refitted directly and, if a free run goes badly, by stiffer joints."""
    settings, leaders = objective.settings, _leaders(source)
    iterations = settings.series.carry_iterations
    starts = objective.adopt(leaders, source.objective)
    [stage], [fits] = search.fit([empty_stage(objective)], [starts], iterations)
    is_astray = fits.loss > settings.search.astray * leaders.loss + settings.solver.exact
    if not (objective.is_free and is_astray.any()):
        return stage
    stiffnesses = settings.series.firm, settings.series.stiff, settings.series.rigid
    ladder = [
        replace(objective, stiffness=stiffness)
        for stiffness in stiffnesses
        if stiffness > (source.objective.stiffness or 0.0)
    ]
    warm, _ = search.warm_up([objective], [leaders[is_astray]], [ladder], [source.objective])
    return search.fit([stage], warm, iterations)[0][0]


def _is_a_sound_free_run(stage: Stage, windowed: Stage) -> bool:
    """Whether a whole run follows the data, and is not so sensitive that no search could."""
    if not len(stage):
        return False
    free, settings = stage.objective, stage.objective.settings.series
    closest = stage.models[stage.models.loss.argmin()]
    in_windows = free.loss_along(free.paths_from(windowed.objective, windowed.best[None])[0])
    standing = free.loss_along(np.nanmean(free.samples.values, axis=0))
    allowed = settings.free_run_loss * in_windows + free.settings.solver.exact
    if not free.weighting.is_noise:
        allowed += np.min(np.multiply(settings.free_run_misfit, (standing, in_windows)))
    is_predictable = free.amplification(closest) * closest.loss**0.5 < settings.most_amplification
    return bool(is_predictable and closest.loss < allowed)
