"""The terms on offer for a network, and the price that keeps them few."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, combinations_with_replacement

import numpy as np
import torch
from sympy import Expr

from xai_rebel.core import terms as families
from xai_rebel.core.library import Library, relu
from xai_rebel.core.terms import Context, Offer, Terms
from xai_rebel.explanation.interactions import Interactions
from xai_rebel.explanation.latent import Latent
from xai_rebel.fitting.criterion import Criterion, by_parameter
from xai_rebel.fitting.front import Front
from xai_rebel.fitting.settings import NetworkSettings

LEADERS, MOST_COUPLED, MOST_KINDS = 3, 7, 256


@dataclass(frozen=True, eq=False)
class Readability(Criterion):
    """A network's runs have no noise, so no test of significance applies: terms have a price."""

    offer: Offer
    settings: NetworkSettings

    @cached_property
    def prices(self) -> np.ndarray:
        offer, settings = self.offer, self.settings
        extra = (
            settings.degree_price * (offer.complexity - 1) + settings.exotic_price * ~offer.simple
        )
        library = offer.library
        is_mixed = depends_on(library, library.names) & depends_on(library, library.input_names)
        extra += settings.mixed_price * (is_mixed & (offer.complexity > 2))
        return by_parameter(offer, settings.price * (1 + extra), settings.price)

    @property
    def gain(self) -> float:
        return self.settings.gain

    def crowding(self, parameters: np.ndarray) -> np.ndarray:
        """Without a price on coordinates, one that never moves would be free."""
        settings, rank = self.settings, len(self.offer.library.names)
        return np.full(np.shape(parameters), settings.price * settings.coordinate_price * rank)

    def misfit(self, loss: np.ndarray) -> np.ndarray:
        # The logarithm lets a term that halves a small error pay as well.
        settings, loss = self.settings, np.maximum(loss, 0.0)
        return settings.price * (loss / settings.term_worth + np.log(loss + settings.least_loss))


Reduction = Front[Latent, Readability]


def depends_on(library: Library, names: Sequence[str]) -> np.ndarray:
    """Masks the terms in which any of these variables occurs."""
    return np.array([any(s.name in names for s in term.free_symbols) for term in library.terms])


def default_terms(interactions: Interactions) -> Terms:
    return Terms((_of_the_coordinates, partial(_with_inputs, interactions)), "default")


def _of_the_coordinates(context: Context) -> Iterator[tuple[Expr, float]]:
    """With many coordinates, only the strongest few multiply the others."""
    own = replace(context, inputs=[])
    x, degree = [v.x for v in own.states], 4 if len(context.variables) <= 3 else 3
    if len(x) <= MOST_COUPLED:
        terms = families.polynomials(degree) + families.tanh() + families.relu()
        yield from chain.from_iterable(family(own) for family in terms.families)
        return
    terms = families.polynomials(1) + families.tanh()
    yield from chain.from_iterable(family(own) for family in terms.families)
    yield from ((a * b, 2) for a in x[:LEADERS] for b in x)
    yield from ((a**2 * b, 3) for a in x[:LEADERS] for b in x[:LEADERS])
    yield from ((term, cost) for a in x for term, cost in ((a**3, 3), (relu(a), 2)))


def _with_inputs(interactions: Interactions, context: Context) -> Iterator[tuple[Expr, float]]:
    """Only the powers and products of inputs that the network was found to form."""
    x, u = ([v.x for v in variables] for variables in (context.states, context.inputs))
    is_small = len(context.variables) <= MOST_COUPLED
    yield from ((a, 1) for a in u)
    for i, j in interactions.pairs:
        yield u[i] * u[j], 2
        if is_small and {i, j} <= set(interactions.gated):
            yield from ((u[i] * u[j] * a, 3) for a in x)
    for i in interactions.gated:
        yield from ((u[i] * a, 2) for a in x)
        if is_small:
            yield from ((u[i] * a * b, 3) for a, b in combinations_with_replacement(x, 2))
    for i in interactions.curved:
        own = replace(context, states=[], inputs=[context.inputs[i]])
        terms = families.polynomials(3) + families.tanh() + families.relu()
        yield from chain.from_iterable(family(own) for family in terms.families)
        if i in interactions.gated:
            yield from ((u[i] ** 2 * a, 3) for a in x[:LEADERS])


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
    on_inputs = depends_on(library, library.input_names)[order]
    kept = np.sort(order[~((repeats | ~units.any(0)) & on_inputs)])
    terms = [library.terms[k] for k in kept]
    smaller = Library(library.names, library.input_names, terms, library.shapes)
    return Offer(smaller, offer.complexity[kept], offer.ranges)
