"""The search for a series: in soft windows, then as the noise demands, then on all the data.

Under measurement noise the second stage fits free runs, or stiff windows if the system is chaotic.
Under process noise it fits the forecasts of a Kalman filter.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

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
from xai_rebel.identification.filtering import Filtering
from xai_rebel.identification.noise import Weighed, weigh
from xai_rebel.identification.objective import SeriesObjective
from xai_rebel.identification.residuals import is_white
from xai_rebel.identification.shooting import Shooting
from xai_rebel.identification.weighting import Weighting

Stage = Front[SeriesObjective, ExtendedBIC]


class Found(NamedTuple):
    """A stage, and the noise that its best models leave."""

    stage: Stage
    weighed: Weighed


def empty_stage(objective: SeriesObjective, tolerated: float = 0.0) -> Stage:
    count = np.isfinite(objective.samples.observed).sum()
    criterion = ExtendedBIC(objective.guesses.offer, objective.settings, count, count, tolerated)
    return Front.empty(objective, criterion)


def train(samples: Samples, guesses: Guesses, rng: np.random.Generator) -> Found:
    """The whole search on the training samples. Each smooth input is also tried as a held one."""
    if is_white(samples):
        stage = _with_starts(empty_stage(_first_objective(samples, guesses)), guesses.empty()[None])
        return Found(stage, _weighed(stage))
    settings, windowed = samples.settings.series, discover(samples, guesses, rng)
    found = tighten(windowed)
    for column in np.flatnonzero(samples.is_smooth):
        known = found.stage.objective.samples
        held = known.interpolating(known.is_smooth & (np.arange(len(known.is_smooth)) != column))
        starts = _bare(_leaders(windowed), _leaders(found.stage))
        stage = _with_starts(empty_stage(_first_objective(held, guesses)), starts)
        if not len(stage):  # under a held input, every start diverges
            continue
        rival = tighten(_improved(stage, settings.in_windows, not found.weighed.is_misfit))
        if rival.weighed.score + settings.holding_price < found.weighed.score:
            found = rival
    return found


def discover(samples: Samples, guesses: Guesses, rng: np.random.Generator) -> Stage:
    """Searches from nothing, in windows that even a rough model can follow."""
    settings = samples.settings.series
    objective = _first_objective(samples, guesses)
    stage = empty_stage(objective)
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
        stage = _thresholded(stage, objective, rng)
    report_progress("Adding and swapping terms", 0.5)
    # On clean data, the truth may be a few terms of a close model that is too large to lead.
    closest = int(stage.models.loss.argmin())
    if closest and stage.models.loss[closest] < settings.solver_error:
        [stage] = search.shrink([stage], [closest], settings.carry_iterations)
    return _improved(stage, settings.in_windows)


def tighten(windowed: Stage) -> Found:
    """Goes on with the objective that suits what the windows have left."""
    guesses, settings = windowed.objective.guesses, windowed.objective.settings.series
    stage, weighed = windowed, _weighed(windowed, settings.smaller_rivals)
    if not (weighed.is_random or _is_hopeless(Found(stage, weighed))):
        stage = _without_process_noise(windowed, weighed.is_misfit)
        if stage.best.keys != weighed.model.keys:
            weighed = _weighed(stage, settings.smaller_rivals, weighed)
        if not weighed.is_driven or (weighed.is_misfit and stage.objective.is_free):
            return _tolerant(Found(stage, weighed))
    linear = guesses.model(guesses.simple_terms(1))
    starts = _bare(_leaders(stage), _leaders(windowed), guesses.empty(), linear)
    found = _filtered(
        stage.objective, weighed, starts, settings.in_filters, settings.smaller_rivals
    )
    if found.weighed.is_driven:
        return found
    # What passed for process noise was a term that the windows had not found.
    stage = _without_process_noise(_carried(found.stage, windowed.objective), False)
    return Found(stage, _weighed(stage, 0, found.weighed))


def extend(source: Found, samples: Samples) -> Found:
    """Continues a finished search on more data."""
    report_progress("Refitting on all the data", 0.85)
    objective, settings = source.stage.objective, samples.settings.series
    empty, plan = objective.guesses.empty()[None], settings.on_all_data
    starts = _bare(_leaders(source.stage), empty)
    if isinstance(objective, Shooting):
        stage = _on_more_data(source, objective, samples)
        standing = stage.objective.adopt(empty, None)
        [stage], _ = search.fit([stage], [standing], settings.first_iterations)
        # A record that was searched in short pieces may show slow process noise only now.
        is_long = len(samples.values) > settings.most_searched and not source.weighed.is_misfit
        weighed = _weighed(stage) if is_long else None
        is_random = weighed is not None and weighed.is_random
        stage = stage if is_random or is_white(samples) else _improved(stage, plan)
    else:
        wider, best = _first_objective(samples, objective.guesses), source.stage.best[None]
        path = wider.paths_from(objective, best)[0]
        weighed, is_random = weigh(wider, best.with_loss(np.ones(1)), path), True
        stage = empty_stage(wider)
    if weighed and is_random:
        stage, weighed = _filtered(stage.objective, weighed, starts, plan)
    stage = _bounded(stage, not source.weighed.is_misfit)
    if weighed is None or weighed.model.keys != stage.best.keys:
        weighed = _weighed(stage, 0, weighed)
    return Found(stage, replace(weighed, model=stage.best))


def _first_objective(samples: Samples, guesses: Guesses) -> Shooting:
    return Shooting(
        samples, guesses, Weighting.from_roughness(samples), samples.settings.series.firm
    )


def _bare(*groups: Candidates) -> Candidates:
    """The distinct models of several objectives, without what those fitted beside them."""
    parts = [replace(own, nuisance=np.empty((*np.shape(own.loss), 0))) for own in groups]
    return Candidates.joined(parts).distinct()


def _weighed(stage: Stage, rivals: int = 0, known: Weighed | None = None) -> Weighed:
    """The noise of the best model, unless a smaller one or none at all does better with its own."""
    objective = stage.objective
    smaller = [place for size, place in stage.by_size().items() if size < stage.sizes[0]]
    models = stage.models[[0, *smaller[::-1][:rivals]]]
    if rivals:
        empty = objective.adopt(objective.guesses.empty()[None], None)
        models = Candidates.joined([models, empty]).distinct()
    path = objective.paths(models[:1])[0]
    return weigh(objective, models, path, known.filtered if known else None)


def _without_process_noise(source: Stage, is_misfit: bool) -> Stage:
    """Weighs the samples by the noise now seen, and moves to free runs unless they are chaotic."""
    report_progress("Fitting free runs", 0.7)
    samples, guesses = source.objective.samples, source.objective.guesses
    settings = samples.settings.series
    weighting = Weighting.from_residuals(samples, source.objective.paths(source.best[None])[0])
    free = Shooting(samples, guesses, weighting, None)
    if stage := _in_free_runs(source, free, is_misfit):
        return _improved(stage, settings.in_free_runs)
    stiffness = settings.stiff if weighting.is_noise else settings.firm
    stage = _carried(source, replace(free, stiffness=stiffness))
    return stage if is_misfit else _improved(stage, settings.in_stiff_windows)


def _filtered(
    objective: SeriesObjective, weighed: Weighed, starts: Candidates, plan: Plan, rivals: int = 0
) -> Found:
    """Alternates between the terms and the filter's gains, until the terms stay."""
    report_progress("Fitting under process noise", 0.7)
    settings = objective.settings.series
    for _ in range(settings.filter_rounds):
        reference, stage = weighed.model, empty_stage(Filtering.like(objective, weighed))
        [stage], _ = search.fit([stage], [_bare(reference, starts)], settings.carry_iterations)
        stage = _improved(stage, plan, weighed.is_random)
        weighed, starts = _weighed(stage, rivals, weighed), _bare(_leaders(stage), starts[-2:])
        if stage.best.keys == reference.keys == weighed.model.keys or not weighed.is_random:
            break
    return Found(stage, weighed)


def _tolerant(found: Found) -> Found:
    """Where no model is right, a small misfit is not worth the terms that would make it smaller."""
    stage, settings = found.stage, found.stage.objective.settings.series
    if not found.weighed.is_misfit:
        return found
    criterion = replace(stage.criterion, tolerated=settings.tolerated)
    stage = replace(stage, criterion=criterion).including(stage.models)
    if stage.best.loss < settings.tolerated:
        [stage] = search.shrink([stage], [0], settings.carry_iterations)
        stage = _improved(replace(stage, expanded={}), settings.in_free_runs)
    return found._replace(stage=stage)


def _bounded(stage: Stage, leaves_noise: bool) -> Stage:
    """If the best model blows up where the data do not, adds the best bounded ones to be had."""
    objective, settings = stage.objective, stage.objective.settings.series
    if stage.best.loss < settings.solver_error:
        return stage
    if not objective.blows_up(stage.best[None], objective.samples.guess[0])[0]:
        return stage
    [stage] = search.shrink([stage], [0], settings.sketch_iterations)
    wary = replace(objective, must_stay_bounded=True)
    tame = replace(Front.empty(wary, stage.criterion), tried=stage.tried).including(stage.models)
    return stage.including(_improved(tame, settings.in_free_runs, leaves_noise).models)


def _in_free_runs(source: Stage, free: Shooting, is_misfit: bool) -> Stage | None:
    """The source's models as free runs, or None if no such run follows the data."""
    stage, guesses, settings = _carried(source, free), free.guesses, free.settings.series
    if is_misfit and not _is_a_sound_free_run(stage, free, source, is_misfit):
        # Terms that mend a misfit within windows can ruin a whole run, so simpler starts get a try.
        places = list(source.by_size(guesses.tiers()[0]).values())[-settings.carried :]
        dense = [
            key for model in guesses.dense(settings.most_dense_weights)[:2] for key in model.keys
        ]
        places += [source.places[key] for key in dense if key in source.places]
        stage = stage.including(_carried(source, free, source.models[places].distinct()).models)
        if len(stage):
            closest = int(stage.models.loss.argmin())
            [stage] = search.shrink([stage], [closest], settings.carry_iterations)
    return stage if _is_a_sound_free_run(stage, free, source, is_misfit) else None


def _on_more_data(source: Found, objective: Shooting, samples: Samples) -> Stage:
    """With softer joints if it must."""
    settings, wider = samples.settings.series, replace(objective, samples=samples)
    if wider.is_free and (free := _in_free_runs(source.stage, wider, source.weighed.is_misfit)):
        return free
    softer = settings.stiff if objective.weighting.is_noise else settings.firm
    for stiffness in (objective.stiffness or softer, settings.loose):
        if len(stage := _carried(source.stage, replace(wider, stiffness=stiffness))):
            break
    return stage


def _is_hopeless(windowed: Found) -> bool:
    """Whether misfit adds up so fast, early in a trial, that no free run could follow the data."""
    weighed, samples = windowed.weighed, windowed.stage.objective.samples
    settings, longest = samples.settings.series, np.diff(samples.bounds).max()
    if not weighed.is_misfit or longest < settings.hopeless_windows * samples.window:
        return False
    growth = weighed.filtered.growth(settings.windows_per_horizon * samples.window)
    return growth[-1, : samples.measured].mean() > settings.hopeless_misfit


def _is_exact(stage: Stage) -> bool:
    return len(stage) > 0 and bool(stage.best.loss < 10 * stage.objective.settings.solver.exact)


def _untried(stage: Stage, models: Candidates) -> Candidates:
    return models[np.array([key not in stage.tried for key in models.keys], bool)]


def _with_starts(stage: Stage, starts: Candidates) -> Stage:
    iterations = stage.objective.settings.series.first_iterations
    return search.enter([stage], [_untried(stage, starts.distinct())], iterations)[0]


def _improved(stage: Stage, plan: Plan, leaves_noise: bool = False) -> Stage:
    """Simple terms first: from a model with exotic ones, no single move may lead back.

    Once a model `leaves_noise` alone, a tier that has been searched and lags far behind is spared.
    """
    tiers, variables = stage.objective.guesses.tiers(), len(stage.objective.samples.scale)
    plan = replace(plan, budget=plan.budget * max(1.0, variables / 3))
    lag = stage.objective.settings.series.lagging_tier
    for terms in tiers[-1:] if _is_exact(stage) else tiers:
        losses = stage.models.loss[stage.ranked(terms)]
        if not (leaves_noise and len(losses) and losses[0] > lag * stage.best.loss):
            [stage] = search.improve([stage], plan, terms)
    return stage


def _thresholded(stage: Stage, objective: Shooting, rng: np.random.Generator) -> Stage:
    """REBEL's rounds. The parents are the dense model of each degree, and the best sparse one."""
    settings, sparse = objective.settings, stage.best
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


def _carried(source: Stage, objective: SeriesObjective, leaders: Candidates | None = None) -> Stage:
    """The source's leaders, refitted directly and, if a free run goes badly, by stiffer joints."""
    settings, leaders = objective.settings, _leaders(source) if leaders is None else leaders
    iterations = settings.series.carry_iterations
    starts = objective.adopt(leaders, source.objective)
    [stage], [fits] = search.fit(
        [empty_stage(objective, source.criterion.tolerated)], [starts], iterations
    )
    is_astray = fits.loss > settings.search.astray * leaders.loss + settings.solver.exact
    if not (isinstance(objective, Shooting) and objective.is_free and is_astray.any()):
        return stage
    stiffnesses = settings.series.firm, settings.series.stiff, settings.series.rigid
    before = source.objective.stiffness if isinstance(source.objective, Shooting) else None
    ladder = [replace(objective, stiffness=own) for own in stiffnesses if own > (before or 0.0)]
    warm, _ = search.warm_up([objective], [leaders[is_astray]], [ladder], [source.objective])
    return search.fit([stage], warm, iterations)[0][0]


def _is_a_sound_free_run(stage: Stage, free: Shooting, windowed: Stage, is_misfit: bool) -> bool:
    """Whether a whole run follows the data, and is not so sensitive that no search could."""
    if not len(stage):
        return False
    settings = free.settings.series
    in_windows = free.loss_along(free.paths_from(windowed.objective, windowed.best[None])[0])
    standing = free.loss_along(np.nanmean(free.samples.values, axis=0))
    allowed = settings.free_run_loss * in_windows + free.settings.solver.exact
    if is_misfit or not free.weighting.is_noise:
        least, most, multiple = settings.free_run_misfit
        least *= in_windows > settings.solver_error
        allowed += np.clip(multiple * in_windows, least * standing, most * standing)
    # Under misfit, the closest model may owe its fit to an instability that the others lack.
    places = list(stage.by_size().values()) if is_misfit else [stage.models.loss.argmin()]
    return any(
        model.loss < allowed
        and free.amplification(model) * model.loss**0.5 < settings.most_amplification
        for model in stage.models[places]
    )
