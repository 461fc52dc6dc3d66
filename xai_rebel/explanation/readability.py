"""The terms on offer for a network, and the price that keeps them few."""

from collections.abc import Iterator

import numpy as np
import torch
from sympy import Expr

from xai_rebel.core import terms as families
from xai_rebel.core.library import Library, relu
from xai_rebel.core.terms import Offer, Terms
from xai_rebel.identification.criterion import Criterion

# A term is worth its place if it explains this share of the network's variance.
PRICE_OF_A_TERM = 0.003
# Just above this loss errors count double: there, terms decide whether one can trust the result.
FAITHFUL_LOSS = 0.05
TERM_COST = 10.0
LEADERS, MOST_KINDS = 3, 256


class Readability(Criterion):
    """A network's runs have no noise, so no test of significance applies: terms have a price."""

    def __init__(self, offer: Offer) -> None:
        super().__init__(offer, 15.0)
        self.term_costs = TERM_COST * (0.95 + 0.05 * offer.complexity + 0.2 * ~offer.simple)
        self.shape_cost = TERM_COST

    def misfit(self, loss: np.ndarray | float) -> np.ndarray:
        # The logarithm lets a term that halves a small error pay as well.
        unfaithful = np.clip(loss - FAITHFUL_LOSS, 0, 2 * FAITHFUL_LOSS)
        return TERM_COST * ((loss + unfaithful) / PRICE_OF_A_TERM + np.log(loss + 1e-4))


def default_terms(width: int) -> Terms:
    if width > 7:
        return (
            families.polynomials(1)
            + Terms((_around_the_leaders,), "leading products")
            + families.tanh()
        )
    return families.polynomials(4 if width <= 3 else 3) + families.tanh() + families.relu()


def _around_the_leaders(context: families.Context) -> Iterator[tuple[Expr, float]]:
    """With many coordinates, only the strongest few and the inputs multiply the others."""
    x, u = ([v.x for v in variables] for variables in (context.states, context.inputs))
    yield from ((a * b, 2) for a in x[:LEADERS] + u for b in x + u)
    yield from ((a**2 * b, 3) for a in x[:LEADERS] for b in x[:LEADERS])
    yield from ((a**2 * b, 3) for a in u for b in x[:LEADERS])
    yield from ((term, cost) for a in x for term, cost in ((a**3, 3), (relu(a), 2)))


def distinct_under(inputs: np.ndarray, offer: Offer) -> Offer:
    """Without terms that vanish under these inputs or repeat a simpler one, as u² does for bits."""
    library, kinds = offer.library, np.unique(inputs, axis=0)
    if len(kinds) > MOST_KINDS:
        return offer
    drive = torch.from_numpy(np.repeat(kinds, 8, axis=0))
    states = torch.from_numpy(
        np.random.default_rng(0).uniform(-3, 3, (8 * len(kinds), len(library.names)))
    )
    values = np.nan_to_num(library.features(states, drive, states.sum(1)).numpy())
    order = np.argsort(offer.complexity, kind="stable")
    units = (values / np.linalg.norm(values, axis=0).clip(1e-150))[:, order]
    repeats = (np.tril(abs(units.T @ units), -1) > 1 - 1e-12).any(1)
    on_inputs = [
        any(s.name in library.input_names for s in library.terms[k].free_symbols) for k in order
    ]
    kept = np.sort(order[~((repeats | ~units.any(0)) & on_inputs)])
    terms = [library.terms[k] for k in kept]
    smaller = Library(library.names, library.input_names, terms, library.shapes)
    return Offer(smaller, offer.complexity[kept], offer.ranges)
