"""How much a model's terms depend on the runs that it happened to be fitted to.

This is stability selection (Meinshausen and Bühlmann 2010): the terms are chosen again on random
halves of the runs, each with a random price for a term. A term's firmness is the share of the
halves that keep it.
"""

from dataclasses import dataclass, replace

import numpy as np

from xai_rebel.core.threads import in_threads
from xai_rebel.explanation.latent import Latent
from xai_rebel.explanation.readability import Reduction
from xai_rebel.fitting import search
from xai_rebel.fitting.moves import Moves
from xai_rebel.fitting.population import Candidates

# A group of fewer runs is not halved.
FEWEST_RUNS = 4


@dataclass(frozen=True)
class Votes:
    """`shares`, `(equation, term)`, are those of the resamples that want each weight."""

    front: Reduction
    model: Candidates
    offered: np.ndarray
    shares: np.ndarray

    @classmethod
    def on(cls, front: Reduction, model: Candidates, rng: np.random.Generator) -> "Votes":
        objective, settings = front.objective, front.objective.settings.network
        offered = objective.promising(model, settings.rival_weights)
        halves = [_halved(objective, rng) for _ in range(settings.resamples)]
        prices = settings.price_range ** np.linspace(-1, 1, len(halves))

        def vote(k: int) -> np.ndarray:
            moves = Moves.of(halves[k], model, offered)
            return np.zeros_like(offered) if moves is None else _wanted(moves, front, prices[k])

        return cls(front, model, offered, np.mean(in_threads(vote, range(len(halves))), 0))

    def recurring(self) -> Candidates | None:
        """A start with the terms that most resamples want, if they are not the model's own."""
        objective, library = self.front.objective, self.front.objective.library
        is_used = library.weights(self.model.support)
        weights = np.where(is_used, self.shares >= 0.5, self.shares > 0.5)
        if (weights == is_used).all() or not (moves := Moves.of(objective, self.model, weights)):
            return None
        return search.starts_on(moves, library.support(weights)[None], objective)


def _halved(objective: Latent, rng: np.random.Generator) -> Latent:
    groups = tuple(
        runs[rng.permutation(len(runs))[: len(runs) // 2]] if len(runs) >= FEWEST_RUNS else runs
        for runs in objective.groups
    )
    own = objective.settings.network
    fewer = replace(
        objective.settings, network=replace(own, sampled_numbers=own.sampled_numbers // 2)
    )
    return replace(objective, groups=groups, settings=fewer)


def _wanted(moves: Moves, front: Reduction, price: float) -> np.ndarray:
    """The weights that pay this multiple of their price, after the best swap if one pays."""
    library, equations = moves.library, len(moves.library.names)
    [support] = moves.thresholded(
        front.criterion, np.full((1, equations), price), len(moves.columns)
    )
    scores = moves.scores(front.criterion)
    swaps = scores[:-1, :-1] - scores[-1, -1]
    if swaps.size and swaps.min() < 0:
        drop, add = np.unravel_index(swaps.argmin(), swaps.shape)
        if support[moves.drops[drop]]:
            support[moves.drops[drop]], support[moves.adds[add]] = False, True
    return library.weights(support)
