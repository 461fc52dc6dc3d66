"""REBEL on fitted models: BoTorch proposes a family, a threshold for each equation, and α.

A family is a number of modes for a network, and a degree for a series. Its parent is a model that
has been fitted to the runs. Thresholds act on the parent's linearisation, where the paper's act
on a regression of derivatives, and each proposal is refitted before it is scored.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xai_rebel.core.threads import in_threads
from xai_rebel.fitting import proposals
from xai_rebel.fitting.front import Front
from xai_rebel.fitting.moves import Moves
from xai_rebel.fitting.population import Candidates, key_of
from xai_rebel.fitting.search import fit, starts_on
from xai_rebel.fitting.settings import Rounds, Settings


@dataclass(frozen=True, eq=False)
class Family:
    """A front, the parent that thresholds act on, and a mask of the weights that they may add."""

    front: Front
    parent: Candidates
    offered: Callable[[], np.ndarray]

    @cached_property
    def moves(self) -> Moves | None:
        """Only when thresholds are proposed here, which a family that cannot win is spared."""
        return Moves.of(self.front.objective, self.parent, self.offered())


@dataclass(frozen=True)
class Space:
    """What can be proposed. Families are numbered from 0, so that neighbours are alike.

    `begin` fits the parents of some families, which happens when they are first proposed. The first
    round takes the families `first`. Later ones take those that `is_open` masks, given the fronts.
    """

    families: int
    equations: int
    first: Sequence[int]
    begin: Callable[[Sequence[int]], list[Family]]
    is_open: Callable[[Mapping[int, Front]], np.ndarray]


class Proposal(NamedTuple):
    point: np.ndarray  # in the unit cube: the family, each equation's threshold, and α
    family: int
    support: np.ndarray | None  # None if it was not worth fitting


def search_thresholds(
    space: Space, rounds: Rounds, settings: Settings, rng: np.random.Generator
) -> dict[int, Front]:
    """The front of every family that was proposed."""
    families: dict[int, Family] = {}
    fronts: dict[int, Front] = {}
    history: list[Proposal] = []
    for turn in range(rounds.count):
        if turn:
            points = _promising_points(space, fronts, history, rounds, settings, rng)
        else:
            points = _first_points(space, rounds, rng)
        numbers = _family_of(points, space)
        if fresh := sorted(set(numbers.tolist()) - set(families)):
            families |= dict(zip(fresh, space.begin(fresh), strict=True))
            fronts |= {number: families[number].front for number in fresh}
        is_open = space.is_open(fronts)[numbers]
        batch = _decoded(points[is_open], space, families, settings)
        fronts |= _with_fits(fronts, families, batch, rounds)
        history += batch
        history += [Proposal(points[k], numbers[k], None) for k in np.flatnonzero(~is_open)]
    return fronts


def _family_of(points: np.ndarray, space: Space) -> np.ndarray:
    return (points[:, 0] * space.families).astype(int)


def _neutral_points(numbers: Sequence[int] | np.ndarray, space: Space) -> np.ndarray:
    """The middle of the cube, where every threshold is the criterion's own price."""
    points = np.full((len(numbers), space.equations + 2), 0.5)
    points[:, 0] = (np.array(numbers) + 0.5) / space.families
    return points


def _first_points(space: Space, rounds: Rounds, rng: np.random.Generator) -> np.ndarray:
    points = _neutral_points(np.resize(space.first, max(rounds.batch, len(space.first))), space)
    points[len(space.first) :, 1:] = rng.random(points[len(space.first) :, 1:].shape)
    return points


def _promising_points(
    space: Space,
    fronts: Mapping[int, Front],
    history: Sequence[Proposal],
    rounds: Rounds,
    settings: Settings,
    rng: np.random.Generator,
) -> np.ndarray:
    """The best of a pool, of which a few may open a family."""
    rebel, tried = settings.rebel, np.array([proposal.point for proposal in history])
    alphas = proposals.alphas_of(tried, rebel)
    losses = proposals.regrets(
        np.array([_scores(fronts[proposal.family], proposal, alphas) for proposal in history])
    )
    is_guided = rebel.optimiser == "bayes"
    leaders = tried[np.argsort(losses, kind="stable")[: rebel.leaders * is_guided]]
    pool = proposals.draw_pool(leaders, rng, rebel)
    pool[:, 0] = _neutral_points(_family_of(pool, space), space)[:, 0]
    is_open = space.is_open(fronts)
    pool = pool[is_open[_family_of(pool, space)]]
    if is_guided and len(pool):
        thresholds = [rebel.threshold_scale * space.equations**0.5] * space.equations
        scales = np.array([rebel.family_scale, *thresholds, rebel.alpha_scale])
        pool = pool[proposals.rank_by_promise(tried, losses, pool, scales, rebel)]
    numbers = _family_of(pool, space)
    unopened = [number for number in dict.fromkeys(numbers.tolist()) if number not in fronts]
    opened = [k for k in unopened if k in numbers[: rounds.shortlist]][: rounds.new_families]
    known = pool[np.isin(numbers, list(fronts))]
    return np.vstack([_neutral_points(opened, space), known[: rounds.batch - len(opened)]])


def _scores(front: Front, proposal: Proposal, alphas: np.ndarray) -> np.ndarray:
    """Under each α. A point that opens a family, or is not fitted, stands for the family's best."""
    scores = front.scores_at(front.models.loss, alphas[:, None])
    if proposal.support is None or (proposal.point[1:] == 0.5).all():
        return scores.min(1)
    place = front.places.get(key_of(proposal.support))
    return np.full(len(alphas), np.inf) if place is None else scores[:, place]


def _decoded(
    points: np.ndarray, space: Space, families: Mapping[int, Family], settings: Settings
) -> list[Proposal]:
    numbers = _family_of(points, space)

    def of_family(number: int) -> list[Proposal]:
        family, own = families[number], points[numbers == number]
        if (moves := family.moves) is None:
            return [Proposal(point, number, None) for point in own]
        exponents = 2 * own[:, 1 : 1 + len(moves.library.names)] - 1
        thresholds = settings.rebel.threshold_range**exponents
        supports = moves.thresholded(family.front.criterion, thresholds, len(moves.columns))
        return [Proposal(p, number, support) for p, support in zip(own, supports, strict=True)]

    return [one for own in in_threads(of_family, np.unique(numbers).tolist()) for one in own]


def _with_fits(
    fronts: Mapping[int, Front],
    families: Mapping[int, Family],
    batch: Sequence[Proposal],
    rounds: Rounds,
) -> dict[int, Front]:
    """The fronts that the batch adds to. A support is fitted once, however it was proposed."""
    starts: dict[int, Candidates] = {}
    for number, front in fronts.items():
        own = [one.support for one in batch if one.family == number and one.support is not None]
        fresh = {key: support for support in own if (key := key_of(support)) not in front.tried}
        if fresh and (moves := families[number].moves):
            starts[number] = starts_on(moves, np.array(list(fresh.values())), front.objective)
    if not starts:
        return {}
    grown, _ = fit([fronts[k] for k in starts], list(starts.values()), rounds.iterations)
    return dict(zip(starts, grown, strict=True))
