"""The search over supports: fit a population, keep the best of each size, move, and fit again.

Every function takes the fronts of several problems and returns new ones. Their fits advance in
lockstep, and no problem's result depends on the others.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from xai_rebel.core.threads import in_threads
from xai_rebel.fitting.front import Front
from xai_rebel.fitting.moves import Moves
from xai_rebel.fitting.objective import Objective
from xai_rebel.fitting.population import Candidates, first_of_each, key_of
from xai_rebel.fitting.settings import Plan
from xai_rebel.fitting.solver import Task, refit


class Offspring(NamedTuple):
    """Starts to be fitted, and the score that each must beat to be of interest."""

    starts: Candidates
    to_beat: np.ndarray


def fit(
    fronts: Sequence[Front],
    starts: Sequence[Candidates],
    iterations: int,
    to_beat: Sequence[np.ndarray] | None = None,
) -> tuple[list[Front], list[Candidates]]:
    """Fits each front's starts. Returns the new fronts, and the fits in the starts' order."""

    def task(problem: int) -> Task:
        criterion = fronts[problem].criterion
        if to_beat is None:
            return Task(fronts[problem].objective, criterion.gain)
        allowance = to_beat[problem] - criterion.cost(starts[problem].support)
        return Task(
            fronts[problem].objective,
            criterion.gain,
            lambda members, losses: criterion.misfit(losses) > allowance[members],
        )

    population, work = refit(list(map(task, range(len(fronts)))), starts, iterations)
    fits = list(population)
    return in_threads(lambda k: fronts[k].including(fits[k], work[k]), range(len(fronts))), fits


def warm_up(
    objectives: Sequence[Objective],
    starts: Sequence[Candidates],
    ladders: Sequence[Sequence[Objective]] | None = None,
    sources: Sequence[Objective] | None = None,
    is_final: bool = True,
) -> tuple[list[Candidates], np.ndarray]:
    """Leads rough starts through easier objectives, by default their own, to the real ones.

    Returns starts for those, and the work. `sources` are the objectives that the starts come from.
    """
    ladders = [objective.warm_ups() for objective in objectives] if ladders is None else ladders
    latest: list[Objective | None] = [*sources] if sources else [None] * len(objectives)
    models, work, settings = list(starts), np.zeros(len(starts)), objectives[0].settings.search
    for rung in range(max(map(len, ladders))):
        climbing = [k for k, ladder in enumerate(ladders) if rung < len(ladder) and len(models[k])]
        if not climbing:
            break
        for k in climbing:
            models[k], latest[k] = ladders[k][rung].adopt(models[k], latest[k]), ladders[k][rung]
        tasks = [Task(ladders[k][rung], settings.warm_up_gain) for k in climbing]
        fits, spent = refit(tasks, [models[k] for k in climbing], settings.warm_up_iterations)
        work[climbing] += spent
        for k, own in zip(climbing, fits, strict=True):
            models[k] = own
    if not is_final:
        return models, work
    adopted = [
        objective.adopt(own, source) if len(own) else own
        for objective, own, source in zip(objectives, models, latest, strict=True)
    ]
    return adopted, work


def enter(
    fronts: Sequence[Front],
    starts: Sequence[Candidates],
    iterations: int,
    ladders: Sequence[Sequence[Objective]] | None = None,
) -> list[Front]:
    """Fits starts that no simulation has seen yet."""
    warm, work = warm_up([front.objective for front in fronts], starts, ladders)
    fronts = [replace(front, work=front.work + w) for front, w in zip(fronts, work, strict=True)]
    warm = [own if len(own) else front.models[:0] for front, own in zip(fronts, warm, strict=True)]
    return fit(fronts, warm, iterations)[0]


def improve(fronts: Sequence[Front], plan: Plan, terms: np.ndarray | None = None) -> list[Front]:
    """Tries the promising neighbours of the best models, until none is left or the budget is spent.

    With a mask of `terms`, only the models that use no others take part.
    """
    fronts, ends = list(fronts), [front.work + plan.budget for front in fronts]
    while True:
        parents = [
            (problem, place)
            for problem, front in enumerate(fronts)
            for place in (_parents(front, plan, terms) if front.work < ends[problem] else ())
        ]
        if not parents:
            return fronts
        found = in_threads(lambda pair: _children(fronts[pair[0]], pair[1], plan, terms), parents)
        broods: dict[int, list[Offspring]] = {}
        for (problem, place), (children, work) in zip(parents, found, strict=True):
            fronts[problem] = _expanded(fronts[problem], place, terms, work)
            broods.setdefault(problem, []).append(children)
        starts, to_beat = zip(*map(_merged, broods.values()), strict=True)
        grown, _ = fit([fronts[problem] for problem in broods], starts, plan.iterations, to_beat)
        for problem, front in zip(broods, grown, strict=True):
            fronts[problem] = front


def prune(fronts: Sequence[Front], places: Sequence[int], plan: Plan) -> list[Front]:
    """Follows one large model of each front, dropping the terms that do not pay in strides.

    A stride that fails is halved, and the walk ends where it would be a single move.
    """
    fronts, models = (
        list(fronts),
        [front.models[k] for front, k in zip(fronts, places, strict=True)],
    )
    strides = [plan.stride] * len(fronts)
    while True:
        walks = zip(fronts, models, strides, strict=True)
        starts = in_threads(lambda walk: _stride(*walk), walks)
        if not any(map(len, starts)):
            return fronts
        fronts, fits = fit(fronts, starts, plan.iterations)
        for k, (front, own) in enumerate(zip(fronts, fits, strict=True)):
            score = front.criterion.score
            if len(own) and score(own[0]) < score(models[k]):
                models[k] = own[0]
            else:
                strides[k] = strides[k] / 2 if len(own) else 0.0


def shrink(fronts: Sequence[Front], places: Sequence[int], iterations: int) -> list[Front]:
    """Sketches each front below one of its models, dropping the least needed terms in strides."""
    fronts, models = (
        list(fronts),
        [front.models[k] for front, k in zip(fronts, places, strict=True)],
    )
    while True:
        starts = in_threads(lambda pair: _smaller(*pair), zip(fronts, models, strict=True))
        if not any(map(len, starts)):
            return fronts
        fronts, fits = fit(fronts, starts, iterations)
        for k, own in enumerate(fits):
            fitted = own.finite()
            models[k] = fitted[fitted.support.sum(1).argmin()] if len(fitted) else own[:0]


def starts_on(moves: Moves, supports: np.ndarray, objective: Objective) -> Candidates:
    """Neighbours to be fitted, with their foreseen losses.

    A foreseen start can overshoot. Then the other parameters begin where the parent has them.
    """
    foreseen, library = moves.neighbours(supports), moves.library
    parameters = np.tile(moves.model.parameters, (len(supports), 1))
    library.weights(parameters)[:] *= library.weights(supports)
    nuisance = np.tile(moves.model.nuisance, (len(supports), 1))
    plain = Candidates(parameters, supports, nuisance, foreseen.loss)
    losses = objective.losses(foreseen)
    doubtful = np.flatnonzero(~(losses <= np.maximum(foreseen.loss, moves.model.loss)))
    if not len(doubtful):
        return foreseen
    rivals = objective.losses(plain[doubtful])
    worse = doubtful[np.isfinite(rivals) & ~(losses[doubtful] <= rivals)]
    return foreseen.updated(worse, plain[worse])


def _tier_key(terms: np.ndarray | None) -> bytes:
    return b"" if terms is None or terms.all() else terms.tobytes()


def _parents(front: Front, plan: Plan, terms: np.ndarray | None) -> list[int]:
    """Models near the best in size that lead their size or the ranking, and have new neighbours."""
    ranked, settings = front.ranked(terms), front.objective.settings
    if not len(ranked):
        return []
    reach = 0 if front.models.loss[ranked[0]] < settings.solver.exact else plan.reach
    leaders = {*front.by_size(terms).values(), *ranked[: reach + 1].tolist()}
    keys, tier = list(front.places), _tier_key(terms)
    is_near = np.abs(front.sizes[ranked] - front.sizes[ranked[0]]) <= reach
    is_near &= front.scores[ranked] <= front.scores[ranked[0]] + plan.margin
    waiting = [
        place
        for place in ranked[is_near].tolist()
        if place in leaders and _has_moved(front, place, (tier, keys[place]))
    ]
    # While the best model is still changing, the neighbours of the others would be wasted.
    return waiting[:1] if waiting[:1] == [ranked[0]] else waiting[: plan.parents]


def _has_moved(front: Front, place: int, key: tuple[bytes, bytes]) -> bool:
    """Since its neighbours were last tried, if ever they were."""
    if (before := front.expanded.get(key)) is None:
        return True
    return before - front.models.loss[place] > front.objective.settings.search.expand_again * abs(
        before
    )


def _expanded(front: Front, place: int, terms: np.ndarray | None, work: float) -> Front:
    model = front.models[place]
    expanded = {**front.expanded, (_tier_key(terms), model.keys[0]): float(model.loss)}
    return replace(front, expanded=expanded, work=front.work + work)


def _children(
    front: Front, place: int, plan: Plan, terms: np.ndarray | None
) -> tuple[Offspring, float]:
    """The neighbours of one model that may beat the best of their size, and the work of asking."""
    objective, model = front.objective, front.models[place]
    offered = objective.promising(model, plan.lookahead)
    moves = Moves.of(objective, model, offered if terms is None else offered & terms)
    if moves is None:
        return Offspring(front.models[:0], np.empty(0)), 0.0
    rivals = {size: front.scores[k] for size, k in front.by_size(terms).items()}
    choices = _single_moves(front, place, moves, plan, rivals)
    if place == front.ranked(terms)[0]:
        choices += _compound_move(front, moves, plan, rivals)
    work = float(objective.work(np.array(len(moves.columns))))
    if not choices:
        return Offspring(front.models[:0], np.empty(0)), work
    supports, to_beat = map(np.array, zip(*choices, strict=True))
    return Offspring(starts_on(moves, supports, objective), to_beat), work


def _single_moves(
    front: Front, place: int, moves: Moves, plan: Plan, rivals: dict[int, float]
) -> list[tuple[np.ndarray, float]]:
    """Supports one drop, swap or addition away, each with the score that it has to beat."""
    settings, size = front.objective.settings.search, front.sizes[place]
    scores = moves.scores(front.criterion)
    costs = scores - front.criterion.misfit(moves.losses)
    cells = np.arange(scores.size).reshape(scores.shape)
    swaps = cells[:-1, :-1]
    # Simpler rivals of the best model are worth knowing even if they fit somewhat worse.
    simpler = swaps[costs[:-1, :-1] < costs[-1, -1] - settings.simpler_by]
    kinds = (
        (cells[:-1, -1], size - 1, plan.drops, plan.slack),
        (swaps.ravel(), size, plan.swaps, plan.slack),
        (simpler, size, plan.simpler_swaps * (place == 0), settings.simpler_slack),
        (cells[-1, :-1], size + 1, plan.adds, plan.slack),
    )
    shapes = slice(front.objective.weight_count, None)
    choices = []
    for own, new_size, tries, slack in kinds:
        own = own[np.argsort(scores.flat[own], kind="stable")[: 2 * tries]]
        supports = moves.supports(*np.divmod(own, scores.shape[1]))
        to_beat = rivals.get(new_size, np.inf) + slack
        # A new shape constant may gain far more than its first value promises.
        has_new_shape = (supports[:, shapes] & ~moves.model.support[shapes]).any(1)
        is_promising = (scores.flat[own] <= to_beat) | has_new_shape
        fresh = filter(partial(_is_new, front), supports[is_promising])
        choices += [(support, to_beat) for support in list(fresh)[:tries]]
    return choices


def _compound_move(
    front: Front, moves: Moves, plan: Plan, rivals: dict[int, float]
) -> list[tuple[np.ndarray, float]]:
    """Several changes that each pay, at once: the quick way to shrink or grow a large model."""
    most = int(plan.stride * len(moves.drops))
    if most < 2:
        return []
    [support] = moves.thresholded(front.criterion, np.ones((1, len(moves.library.names))), most)
    to_beat = rivals.get(int(moves.library.weights(support).sum()), np.inf) + plan.slack
    return [(support, to_beat)] if _is_new(front, support) else []


def _is_new(front: Front, support: np.ndarray) -> bool:
    return key_of(support) not in front.tried


def _merged(brood: Sequence[Offspring]) -> Offspring:
    starts = Candidates.joined([children.starts for children in brood])
    distinct = first_of_each(starts.keys)
    return Offspring(starts[distinct], np.concatenate([own.to_beat for own in brood])[distinct])


def _stride(front: Front, model: Candidates, share: float) -> Candidates:
    objective, most = front.objective, int(share * model.support.sum())
    moves = Moves.of(objective, model, np.array(False)) if most > 1 else None
    if moves is None:
        return front.models[:0]
    supports = moves.thresholded(front.criterion, np.ones((1, len(moves.library.names))), most)
    is_new = _is_new(front, supports[0])
    return starts_on(moves, supports, objective) if is_new else front.models[:0]


def _smaller(front: Front, model: Candidates) -> Candidates:
    """The next few models on the path of backward elimination, down to a share of the size."""
    library = front.objective.library
    size = int(model.support[..., : library.weight_count].sum())
    moves = Moves.of(front.objective, model, np.array(False)) if size > 1 else None
    if moves is None:
        return front.models[:0]
    settings = front.objective.settings.search
    most = max(int(settings.shrink_stride * size), 1)
    counts = np.unique(np.linspace(1, most, settings.shrink_sizes).round().astype(int))
    return starts_on(moves, moves.eliminated(counts), front.objective)
