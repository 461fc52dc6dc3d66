"""Finds coordinates and equations together. Each number of modes is one problem of the search."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.names import identifiers, numbered
from xai_rebel.core.pod import Basis
from xai_rebel.core.progress import report_progress
from xai_rebel.core.system import Kind
from xai_rebel.core.terms import Offer, Terms
from xai_rebel.core.threads import in_threads
from xai_rebel.explanation import coordinates
from xai_rebel.explanation.ascent import ascend
from xai_rebel.explanation.designs import Forecasts, Trials
from xai_rebel.explanation.fate import Fate
from xai_rebel.explanation.interactions import Interactions
from xai_rebel.explanation.latent import Latent
from xai_rebel.explanation.modes import Modes, Projected, Subspace
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.projection import Projection
from xai_rebel.explanation.readability import Readability, Reduction, default_terms, distinct_under
from xai_rebel.explanation.readout import Readout
from xai_rebel.explanation.runs import Runs
from xai_rebel.fitting import search
from xai_rebel.fitting.front import Front
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.rebel import Family, Space, search_thresholds

# Coordinates are scaled to about unit size, so terms are offered for this range of them.
COORDINATE_RANGE = 3.0


@dataclass(frozen=True)
class Options:
    kind: Kind
    terms: Terms | None
    modes: int | None
    has_free_frame: bool
    seed: int


@dataclass(frozen=True, eq=False)
class Found:
    """The model at one place of a front, as equations that run from the network's `start`.

    `votes`, `(equation, term)`, are the shares of resamples that keep each weight, if known.
    """

    front: Reduction
    place: int
    start: np.ndarray
    votes: np.ndarray | None = None

    @property
    def firmness(self) -> np.ndarray | None:
        """Laid out as the weights of `system`."""
        weights = self.front.objective.library.weights(self.front.models.parameters[self.place])
        return None if self.votes is None else self.votes[:, weights.any(0)].T

    @cached_property
    def basis(self) -> Basis:
        subspace = self.front.objective.subspace
        return subspace.basis(subspace.frames(self.front.models.nuisance[self.place]))

    @cached_property
    def system(self) -> Equations:
        objective, model = self.front.objective, self.front.models[self.place]
        readout = objective.subspace.frames(model.nuisance)[: objective.subspace.rank]
        scale = objective.spread / np.linalg.norm(readout, axis=1).clip(1e-300)
        expansion = Expansion.from_parameters(objective.library, model.parameters)
        first = self.basis.encode(torch.from_numpy(self.start))
        return Equations(expansion, objective.kind, objective.dt, first, scale)


def search_fronts(
    experiment: Experiment, groups: list[Runs], project: Projection, options: Options
) -> list[Reduction]:
    """A front for each number of modes that was tried, fitted to the training `groups`."""
    settings, modes = experiment.settings.network, project.modes
    reserve = project(experiment.others("training", settings.reserve_runs))
    projected = tuple(map(project, groups))
    fate = Fate.of(experiment, project, reserve, projected[0].variance)
    input_names = experiment.network.input_names if experiment.is_driven else ()
    interactions = Interactions.unknown(projected[0].inputs.shape[2])
    if project.directions is not None:
        input_names = project.directions.names
    elif experiment.is_driven and options.terms is None:
        interactions = Interactions.asked(experiment, groups[0], modes)

    def objective(rank: int) -> Latent:
        terms = options.terms or default_terms(interactions)
        offer, readout = _offer(terms, rank, input_names, projected), None
        width = rank + settings.encoder_modes
        if (outputs := projected[0].outputs) is not None:
            own, reads_input = experiment.settings.output, experiment.network.reads_input
            readout = Readout.of(offer.library, reads_input, outputs.shape[2], own)
            width = max(width, own.encoder_width * isinstance(experiment, Forecasts))
        return Latent(
            offer,
            options.kind,
            experiment.dt,
            Subspace(modes, rank, min(width, len(modes.basis.decoder))),
            projected,
            experiment.shares,
            fate,
            options.has_free_frame,
            experiment.settings,
            readout,
        )

    def begun(ranks: Sequence[int]) -> list[Reduction]:
        return _begun(list(map(objective, ranks)), experiment, options.seed)

    report_progress("Searching modes and thresholds", 0.1)
    if isinstance(experiment, Trials):
        ranks = (
            [options.modes]
            if options.modes
            else range(modes.least_rank, modes.largest_rank(settings) + 1)
        )
        return _with_smaller(ascend(objective, ranks, experiment.network, options.seed))
    ranks, first = _ranks(modes, experiment, options)
    space = Space(
        len(ranks),
        ranks[-1],
        [ranks.index(rank) for rank in first],
        lambda numbers: list(map(_family, begun([ranks[k] for k in numbers]))),
        lambda fronts: _may_win(fronts, ranks, modes),
    )
    rounds = settings.rounds
    fronts = list(search_thresholds(space, rounds, experiment.settings, experiment.rng).values())
    fronts = sorted(fronts or begun(first), key=lambda front: front.scores[0])
    report_progress("Adding and pruning terms", 0.45)
    fronts[:1] = search.improve(fronts[:1], settings.moves)
    report_progress("Refitting where the network disagrees", 0.7)
    fronts[0] = _with_counterexamples(fronts[0], reserve)
    if options.modes is None and ranks[0] > settings.small_rank >= modes.least_rank:
        fronts += begun([settings.small_rank])
    return _with_smaller(fronts)


def _with_smaller(fronts: list[Reduction]) -> list[Reduction]:
    """With models below the smallest, which `max_terms` and `pick` may ask for."""
    first, *others = sorted(fronts, key=lambda front: front.objective.subspace.rank)
    iterations = first.objective.settings.network.regression_iterations
    return search.shrink([first], [int(first.sizes.argmin())], iterations) + others


def _ranks(modes: Modes, experiment: Experiment, options: Options) -> tuple[list[int], list[int]]:
    """The numbers of modes that may be proposed, and those that the first round tries."""
    if options.modes is not None:
        return [options.modes], [options.modes]
    settings = experiment.settings.network
    usual = modes.usual_ranks(settings)
    largest = max(usual[-1], modes.largest_rank(settings))
    first = np.linspace(usual[-1], usual[0], settings.first_ranks).round().astype(int)
    return list(range(usual[0], largest + 1)), sorted(set(first.tolist()))


def _may_win(fronts: Mapping[int, Reduction], ranks: list[int], modes: Modes) -> np.ndarray:
    """Masks the ranks that are near the lead, and the untried ones that could take it.

    Those would lead if their equations missed far less than the leader's. What POD loses is known
    beforehand, and terms are taken to grow in proportion to the modes.
    """
    number = min(fronts, key=lambda number: fronts[number].scores[0])
    leader, criterion = fronts[number], fronts[number].criterion
    objective, settings = leader.objective, leader.objective.settings
    lost = (1 - modes.basis.energies.numpy().cumsum())[np.array(ranks) - 1].clip(0)
    if objective.readout is not None:  # any of the output's error may be for want of a mode
        lost *= leader.best.loss * settings.output.lost_to_modes / max(lost[number], 1e-300)
    elif lost[number] > 0:
        lost *= objective.sampled.lost / lost[number]
    alpha = settings.rebel.alpha
    error = leader.best.loss + (1 - alpha) / alpha * leader.distances[0] - lost[number]
    cost = criterion.cost(leader.best.support) * np.array(ranks) / ranks[number]
    is_open = criterion.misfit(lost + settings.network.optimism * error) + cost < leader.scores[0]
    for known, front in fronts.items():
        is_open[known] = front.scores[0] <= leader.scores[0] + settings.network.contending
    return is_open


def _offer(
    terms: Terms, rank: int, input_names: tuple[str, ...], groups: Sequence[Projected]
) -> Offer:
    names = identifiers(numbered("x", rank), input_names)
    # Inputs keep their own units, and their zero.
    size = np.append(np.full(rank, COORDINATE_RANGE), np.abs(groups[0].inputs).max((0, 1)) + 1e-12)
    offer = terms.offer(names, input_names, np.stack([-size, size]), 1.0)
    if not input_names:
        return offer
    rows = [runs.inputs[:, :-1].reshape(-1, len(input_names)) for runs in groups]
    return distinct_under(np.vstack(rows), offer)


def _begun(objectives: list[Latent], experiment: Experiment, seed: int) -> list[Reduction]:
    """Fits the linear model in modal coordinates, and what else the network's fate calls for."""
    settings = experiment.settings.network
    fronts = [Front.empty(own, Readability(own.offer, settings)) for own in objectives]
    linear = [coordinates.linear_model(own)[None] for own in objectives]
    # A limit cycle joins the linear model after the first warm-up, and else it takes all but one.
    early = 1 if len(experiment.late) else len(settings.horizons) - 1
    short = [own.warm_ups()[:early] for own in objectives]
    linear, _ = search.warm_up(objectives, linear, short, is_final=False)
    late = objectives[0].subspace.modes.encode(experiment.late)
    waves = [
        _normal_forms(own, model[0], late) for own, model in zip(objectives, linear, strict=True)
    ]
    while waiting := {
        k: start
        for k, wave in enumerate(waves)
        if not _shares_the_fate(fronts[k]) and (start := next(wave, None)) is not None
    }:
        own = [fronts[k] for k in waiting]
        ladders = [front.objective.warm_ups()[early:] for front in own]
        entered = search.enter(own, list(waiting.values()), settings.first_iterations, ladders)
        for k, front in zip(waiting, entered, strict=True):
            fronts[k] = front
    # From hundreds of starts, a dense model of many modes costs far more than its chaos gains.
    is_small = max(own.subspace.rank for own in objectives) <= settings.most_polynomial_modes
    seeks_chaos = experiment.is_chaotic and (experiment.where != "starts" or is_small)
    has_regressions = experiment.is_driven or seeks_chaos or not objectives[0].has_free_frame
    if has_regressions:
        starts = in_threads(
            lambda k: coordinates.regressions(
                objectives[k], linear[k][0], experiment.network, seed
            ),
            range(len(fronts)),
        )
        fronts = search.enter(fronts, starts, settings.regression_iterations)
    # Standing still cannot diverge.
    still = [
        coordinates.standing_still(own, own.subspace.plain_frame())[None][: 0 if len(front) else 1]
        for own, front in zip(objectives, fronts, strict=True)
    ]
    fronts = search.fit(fronts, still, settings.first_iterations)[0]
    return (
        search.prune(fronts, list(map(_best_once_pruned, fronts)), settings.pruning)
        if has_regressions
        else fronts
    )


def _best_once_pruned(front: Reduction) -> int:
    """Pruning will remove most of a dense model's cost, so here terms count for less."""
    discount = 1 - front.objective.settings.network.price_before_pruning
    return int(np.argmin(front.scores - discount * front.criterion.cost(front.models.support)))


def _normal_forms(objective: Latent, linear: Candidates, late: np.ndarray) -> Iterator[Candidates]:
    """Starts to try in turn: limit cycles if the network keeps moving, and the linear model."""
    if len(late) and objective.has_free_frame:
        for is_saturating in (True, False):
            for pairs in (1, 2):
                cycle = coordinates.with_limit_cycles(objective, linear, late, pairs, is_saturating)
                if cycle is not None:
                    yield cycle[None]
    yield linear[None]


def _shares_the_fate(front: Reduction) -> bool:
    return bool((front.distances < front.objective.settings.network.near_attractor).any())


def _family(front: Reduction) -> Family:
    count = front.objective.settings.network.parent_lookahead
    return Family(front, front.best, lambda: front.objective.promising(front.best, count))


def _with_counterexamples(front: Reduction, reserve: Projected) -> Reduction:
    """Adds runs on which the best model fails, if it fails on a few and not on most."""
    objective, settings = front.objective, front.objective.settings.network
    [[misses]], _ = objective.errors_per_run(front.models[:1], [reserve])
    long, others = objective.groups
    least_mean, most_median = settings.counterexample_errors
    is_alike = reserve.inputs.shape[1] == others.inputs.shape[1]
    if not (is_alike and misses.mean() > least_mean and np.median(misses) < most_median):
        return front
    # The very worst are often starts on which the network itself is unpredictable.
    worst = np.argsort(-misses)[: 2 * settings.counterexamples : 2]
    wider = Front.empty(replace(objective, groups=(long, others + reserve[worst])), front.criterion)
    by_size = front.by_size()
    places = [*sorted(by_size.values())[: settings.refitted_models], by_size[min(by_size)]]
    [wider], _ = search.fit([wider], [front.models[places].distinct()], settings.moves.iterations)
    if not len(wider):
        return front
    return search.improve([wider], replace(settings.moves, budget=settings.counterexample_budget))[
        0
    ]
