"""What a model of a series is judged by: its misfit, and the cost of its terms."""

import numpy as np

from xai_rebel.core.terms import Offer
from xai_rebel.identification.least_squares import EXACT, SOLVER_ERROR, Model
from xai_rebel.identification.moves import Moves

SHAPE_COST, EXOTIC_COST = 3.0, 6.0


class Criterion:
    """An extended BIC, n ln(loss) + the cost of the terms, where lower is better.

    n counts independent residuals, so smooth misfit buys few terms and white noise exactly
    those that are significant. A term costs more the more terms are at least as simple.
    """

    def __init__(self, offer: Offer, samples: float, observations: float = np.inf) -> None:
        self._observations = observations
        self.library, self.samples, complexity = offer.library, samples, offer.complexity
        rivals = (np.maximum(complexity, 1)[:, None] >= complexity).sum(1)
        costs = np.log(samples) + 2 * np.log(np.maximum(rivals, 2)) + 0.25 * complexity**2
        # Where residuals are misfit, some exotic term always fits them a little: it pays double.
        misfit_share = 1 - samples / observations if np.isfinite(observations) else 0.0
        self.term_costs = costs + ~offer.simple * (EXOTIC_COST + misfit_share * costs)
        self.shape_cost = float(np.log(samples)) + SHAPE_COST

    def misfit(self, loss: np.ndarray | float) -> np.ndarray:
        return self.samples * np.log(loss + SOLVER_ERROR) + 3 * np.log(loss + EXACT)

    def cost(self, support: np.ndarray) -> float:
        shapes = np.count_nonzero(support.any(0) @ self.library.uses_shape)
        # AICc's correction, which matters only for very short records.
        unknowns = np.count_nonzero(support) + shapes + len(support)
        crowding = 2 * unknowns * (unknowns + 1) / max(self._observations - unknowns - 1, 1)
        return float(support.sum(0) @ self.term_costs + shapes * self.shape_cost + crowding)

    def __call__(self, model: Model) -> float:
        return float(self.misfit(model.loss)) + self.cost(model.support)

    def of_moves(self, moves: Moves) -> np.ndarray:
        """The predicted score of every neighbour."""
        support, uses = moves.model.support, self.library.uses_shape
        users = support.sum(0) @ uses
        saved, paid = (
            np.append((self.term_costs + self.shape_cost * (uses @ own))[flat[:-1] % len(uses)], 0)
            for flat, own in ((moves.drops, users == 1), (moves.adds, users == 0))
        )
        return self.misfit(moves.losses) + self.cost(support) - saved[:, None] + paid
