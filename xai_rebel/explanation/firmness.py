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
from xai_rebel.fitting.criterion import Criterion
from xai_rebel.fitting.moves import Moves
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.solver import Task, refit

# A group of fewer runs is not halved.
FEWEST_RUNS = 4


@dataclass(frozen=True)
class Votes:
    """`shares`, `(equation, term)`, are those of the resamples that want each weight."""

    front: Reduction
    model: Candidates
    shares: np.ndarray

    @classmethod
    def on(cls, front: Reduction, model: Candidates, rng: np.random.Generator) -> Votes:
        objective, settings = front.objective, front.objective.settings.network
        offered = objective.promising(model, settings.rival_weights)
        halves = [_halved(objective, rng) for _ in range(settings.resamples)]
        prices = settings.price_range ** np.linspace(-1, 1, len(halves))

        def rivals(k: int) -> Candidates:
            moves = Moves.of(halves[k], model, offered)
            if moves is None:
                return model[None][:0]
            supports = _rival_supports(moves, front.criterion, prices[k])
            if not len(supports):
                return model[None][:0]
            return Candidates.joined([model, search.starts_on(moves, supports, halves[k])])

        tasks = [Task(half, front.criterion.gain) for half in halves]
        fits, _ = refit(tasks, in_threads(rivals, range(len(halves))), settings.vote_iterations)
        winners = [
            _cheapest(own, model, front.criterion, p) for own, p in zip(fits, prices, strict=True)
        ]
        return cls(front, model, objective.library.weights(np.array(winners)).mean(0))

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
    return replace(objective, groups=groups, settings=fewer, keeps_scale=True)


def _rival_supports(moves: Moves, criterion: Criterion, price: float) -> np.ndarray:
    """The terms that promise to pay this multiple of their price, and the best swap if it pays."""
    thresholds = np.full((1, len(moves.library.names)), price)
    supports = moves.thresholded(criterion, thresholds, len(moves.columns))
    scores = moves.scores(criterion)
    swaps = scores[:-1, :-1]
    if swaps.size and swaps.min() < scores[-1, -1]:
        best = np.unravel_index([swaps.argmin()], swaps.shape)
        supports = np.vstack([supports, moves.supports(*best)])
    return supports[(supports != moves.model.support).any(1)]


def _cheapest(
    fits: Candidates, model: Candidates, criterion: Criterion, price: float
) -> np.ndarray:
    if not len(fits := fits.finite()):
        return model.support
    return fits.support[
        np.argmin(criterion.misfit(fits.loss) + price * criterion.cost(fits.support))
    ]
