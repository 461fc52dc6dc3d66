from dataclasses import dataclass

import numpy as np
import pytest
import sympy

from xai_rebel.core.library import Library
from xai_rebel.core.terms import Offer
from xai_rebel.fitting.criterion import ExtendedBIC
from xai_rebel.fitting.front import Front
from xai_rebel.fitting.objective import Linearisation, Objective
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.settings import Settings


@dataclass(frozen=True, eq=False)
class Curve(Objective):
    """‖target − link(design @ weights)‖², where the link is x + bend·x³."""

    library: Library
    design: np.ndarray
    target: np.ndarray
    bend: float = 0.0
    settings: Settings = Settings()  # noqa: RUF009 (it is frozen)
    first_damping = 1e-6

    def residuals(self, parameters):
        inner = self.design @ parameters
        return self.target - inner - self.bend * inner**3

    def losses(self, candidates):
        return np.array([(self.residuals(own) ** 2).sum() for own in candidates.parameters])

    def linearise(self, candidates, damping):
        width = 1 + candidates.support.sum(1).max()
        grams = np.zeros((len(candidates), width, width))
        for model, gram in zip(candidates, grams, strict=True):
            slope = 1 + 3 * self.bend * (self.design @ model.parameters) ** 2
            jacobian = slope[:, None] * self.design[:, model.support]
            table = np.column_stack([self.residuals(model.parameters), jacobian])
            gram[: table.shape[1], : table.shape[1]] = table.T @ table
        return Linearisation(grams[:, 0, 0].copy(), grams, np.empty((len(grams), 0, width)))

    def work(self, columns):
        return 3e5 + 0 * columns

    def models(self, supports, value=0.0):
        supports = np.atleast_2d(supports)
        none = np.empty((len(supports), 0))
        return Candidates(value * supports, supports, none, np.ones(len(supports)))

    def empty_front(self):
        offer = Offer(self.library, np.ones(len(self.library.terms)), np.empty((0, 2)))
        return Front.empty(self, ExtendedBIC(offer, self.settings, *[len(self.target)] * 2))


@pytest.fixture(scope="session")
def curve():
    """Makes an objective over two equations with so many terms, and its true weights."""

    def make(seed, terms=6, size=4, rows=60, noise=0.05, bend=0.0, units=0, **options):
        rng, x = np.random.default_rng(seed), sympy.Symbol("x0")
        library = Library(["x0", "x1"], [], [x**k for k in range(terms)])
        design = rng.normal(size=(rows, 2 * terms)) + 0.5 * rng.normal(size=(rows, 1))
        truth = np.zeros(2 * terms)
        truth[rng.choice(2 * terms, size, replace=False)] = rng.uniform(0.3, 1, size)
        inner, scales = design @ truth, 10.0 ** rng.integers(-units, units + 1, 2 * terms)
        target = inner + bend * inner**3 + noise * rng.normal(size=rows)
        return Curve(library, design * scales, target, bend, **options), truth / scales

    return make
