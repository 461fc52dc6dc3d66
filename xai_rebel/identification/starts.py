"""First guesses from regression, for the simulation to judge and improve."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from xai_rebel.core.terms import Offer
from xai_rebel.identification.criterion import Criterion
from xai_rebel.identification.least_squares import Model
from xai_rebel.identification.regression import Regression, WeakForm
from xai_rebel.identification.samples import Samples

LARGEST_EQUATION = 12
BEAM = 24
# Weak-form residuals are correlated to an unknown degree, so several sample counts are tried.
INDEPENDENT_ROWS = 8.0, 25.0, 100.0
# A dense model is a robust start only while it is cheap to simulate.
MOST_DENSE_WEIGHTS = 64


def weak_forms(samples: Samples) -> list[WeakForm]:
    """Wide windows on smoothed data if they are noisy; single intervals if they may be clean."""
    forms, noisy = [], (samples.noise / samples.scale).max() > 1e-3
    if not (noisy and samples.is_resolved):
        forms.append(WeakForm(samples, samples.values, 1))
    if noisy:
        forms.append(WeakForm(samples, samples.smoothed, 2 * samples.window + 1))
    return forms


class Starts:
    """Regressions of one data set on one library."""

    def __init__(self, offer: Offer, forms: list[WeakForm], tune: bool = True) -> None:
        self.offer, self.library = offer, offer.library
        self.blank = forms[0].tuned_shapes(offer) if tune else self.library.blank()
        everything = np.ones(len(offer.complexity), bool)
        self.regressions = [
            Regression(form.design(self.library, self.blank, everything), form.targets)
            for form in forms
        ]
        self._subsets: dict[tuple[int, bytes], tuple[np.ndarray, Regression]] = {}
        self._equations = range(len(self.library.names))

    @cached_property
    def typical(self) -> np.ndarray:
        """Per parameter, the weight at which a term alone is as large as its whole equation."""
        shapes = np.full(len(self.library.shapes), np.inf)
        return np.append(self.regressions[0].typical_weights(), shapes)

    def simple_terms(self, degree: int) -> np.ndarray:
        """Monomials up to a degree, and the user's own terms."""
        return self.offer.simple & (self.offer.complexity <= degree)

    def tiers(self) -> list[np.ndarray]:
        """Nested parts of the library, so that a wide one cannot crowd out a simple answer."""
        masks = [self.simple_terms(2), self.simple_terms(3), self.offer.complexity >= 0]
        return list({mask.tobytes(): mask for mask in masks if mask.any()}.values())

    def model(self, support: np.ndarray, regression: Regression | None = None) -> Model:
        parameters, regression = self.blank.copy(), regression or self.regressions[0]
        self.library.weights(parameters)[:] = [regression.solve(*row) for row in enumerate(support)]
        return Model(parameters, support, np.empty(0), 1e-3)

    def empty(self) -> Model:
        return self.model(self.library.weights(self.blank) != 0)

    def sparse(self, allowed: np.ndarray) -> Iterator[Model]:
        """Each equation's best subsets, cut off where more terms stop paying."""
        criterion = Criterion(self.offer, INDEPENDENT_ROWS[1])
        costs = criterion.term_costs + criterion.shape_cost * self.library.uses_shape.any(1)
        beam = BEAM if allowed.sum() * len(self._equations) < 1000 else 4
        for regression in self.regressions:
            largest, options = min(LARGEST_EQUATION, regression.rows // 3 + 1), []
            for i in self._equations:
                found = regression.best_subsets(
                    i, allowed, costs / criterion.samples, largest, beam
                )
                supports = np.array([np.zeros_like(allowed), *found])
                misfits = np.log([regression.misfit(i, support) + 1e-16 for support in supports])
                options.append((supports, misfits))
                self._subsets |= {(i, own.tobytes()): (own, regression) for own in supports[1:]}
            for rows in INDEPENDENT_ROWS:
                support = [own[np.argmin(rows * misfits + own @ costs)] for own, misfits in options]
                yield self.model(np.array(support), regression)

    def transplants(self, model: Model) -> Iterator[Model]:
        """The model with one equation replaced by a best subset that is shorter, or as short."""
        for (i, _), (own, regression) in self._subsets.items():
            if 0 <= model.support[i].sum() - own.sum() <= 2:
                parameters, support = model.parameters.copy(), model.support.copy()
                self.library.weights(parameters)[i], support[i] = regression.solve(i, own), own
                yield replace(model, parameters=parameters, support=support)

    def dense(self) -> Iterator[Model]:
        """Every simple term at once, for data on which regression picks the wrong ones."""
        masks = {mask.tobytes(): mask for mask in map(self.simple_terms, (1, 2, 3))}
        for mask in masks.values():
            if 0 < mask.sum() * len(self._equations) <= MOST_DENSE_WEIGHTS:
                yield self.model(np.tile(mask, (len(self._equations), 1)))

    def shortlist(self, support: np.ndarray, count: int) -> np.ndarray:
        """`(equation, term)` mask of the `count` further weights most worth simulating."""
        if support.size <= count:
            return np.ones_like(support)
        gains = np.array([self.regressions[0].gains(*row) for row in enumerate(support)])
        promise = (
            np.log(gains + 0.02)
            - self.offer.complexity
            - 1e-9 * np.arange(gains.size).reshape(gains.shape)
        )
        return promise > np.sort(promise, axis=None)[-count - 1]
