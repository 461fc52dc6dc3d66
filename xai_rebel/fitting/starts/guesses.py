"""First guesses from regression, for the simulation to judge and improve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xai_rebel.core.library import Library
from xai_rebel.core.terms import Offer
from xai_rebel.fitting.criterion import ExtendedBIC
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.settings import Settings
from xai_rebel.fitting.starts.regression import Regression, WeakForm
from xai_rebel.fitting.starts.shapes import tuned_shapes


def weak_forms(samples: Samples) -> list[WeakForm]:
    """Wide windows on smoothed data if they are noisy; single intervals if they may be clean."""
    is_noisy = (samples.noise / samples.scale).max() > samples.settings.data.noise_to_average
    forms = []
    if not (is_noisy and samples.is_resolved):
        forms.append(WeakForm(samples, samples.values, 1))
    if is_noisy:
        forms.append(WeakForm(samples, samples.smoothed, 2 * samples.window + 1))
    return forms


@dataclass(frozen=True, eq=False)
class Subsets:
    """One regression's best subsets: for each equation, `(size, term)` masks and their misfits."""

    regression: Regression
    supports: list[np.ndarray]
    misfits: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class Guesses:
    """Regressions of one data set on one library. `blank` has no weights, and tuned shapes.

    `pinned` parameters are zero, except in the equations that define hidden variables. Those
    equations are the same in every model.
    """

    offer: Offer
    settings: Settings
    blank: np.ndarray
    regressions: list[Regression]
    pinned: np.ndarray

    @classmethod
    def of(
        cls,
        offer: Offer,
        forms: list[WeakForm],
        settings: Settings,
        blank: np.ndarray | None = None,
    ) -> Guesses:
        blank = tuned_shapes(forms[0], offer, settings.data) if blank is None else blank
        everything = np.ones(len(offer.complexity), bool)
        designs = (form.design(offer.library, blank, everything) for form in forms)
        regressions = [Regression(x, form.targets) for x, form in zip(designs, forms, strict=True)]
        return cls(offer, settings, blank, regressions, np.zeros_like(blank))

    @property
    def library(self) -> Library:
        return self.offer.library

    @property
    def is_defined(self) -> np.ndarray:
        """Masks the pinned equations."""
        return np.count_nonzero(self.library.weights(self.pinned), 1) > 0

    @cached_property
    def identity(self) -> np.ndarray:
        """Masks the weight of each variable in its own equation."""
        library, own = self.library, np.zeros(len(self.blank), bool)
        library.weights(own)[:] = [[str(t) == x for t in library.terms] for x in library.names]
        return own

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
        return _distinct([self.simple_terms(2), self.simple_terms(3), self.offer.complexity >= 0])

    def model(self, weights: np.ndarray, regression: Regression | None = None) -> Candidates:
        """Least squares on an `(equation, term)` mask, or on the same terms in every equation."""
        library, regression = self.library, regression or self.regressions[0]
        weights = np.broadcast_to(weights, (len(library.names), len(library.terms)))
        parameters = self.blank.copy()
        library.weights(parameters)[:] = [regression.solve(*row) for row in enumerate(weights)]
        pinned = library.weights(self.pinned)
        library.weights(parameters)[self.is_defined] = pinned[self.is_defined]
        weights = np.where(self.is_defined[:, None], pinned != 0, weights)
        loss = np.array(self.settings.data.first_loss)
        return Candidates(parameters, library.support(weights), np.empty(0), loss)

    def empty(self) -> Candidates:
        return self.model(np.array(False))

    def dense(self, most_weights: int) -> list[Candidates]:
        """Every simple term up to each degree, for data on which regression picks wrong ones."""
        masks = _distinct([self.simple_terms(degree) for degree in (1, 2, 3)])
        return [self.model(m) for m in masks if m.sum() * len(self.library.names) <= most_weights]

    def subsets(self, terms: np.ndarray) -> list[Subsets]:
        """Among the masked terms."""
        settings, equations = self.settings.data, range(len(self.library.names))
        beam = settings.beams[int(terms.sum() * len(equations) >= settings.large_library)]
        penalties, found = self._prices / np.median(settings.independent_rows), []
        for regression in self.regressions:
            largest = min(settings.largest_equation, regression.rows // 3 + 1)
            paths = [regression.best_subsets(i, terms, penalties, largest, beam) for i in equations]
            supports, misfits = map(list, zip(*paths, strict=True))
            found.append(Subsets(regression, supports, misfits))
        return found

    def sparse(self, found: list[Subsets]) -> Candidates:
        """Each equation's best subset, cut off where more terms stop paying."""
        models = []
        for own in found:
            for rows in self.settings.data.independent_rows:
                weights = [
                    supports[np.argmin(rows * np.log(misfits + 1e-16) + supports @ self._prices)]
                    for supports, misfits in zip(own.supports, own.misfits, strict=True)
                ]
                models.append(self.model(np.array(weights), own.regression))
        return Candidates.joined(models).distinct()

    def shortlist(self, weights: np.ndarray, count: int, terms: np.ndarray | None) -> np.ndarray:
        """`(equation, term)` mask of the `count` weights of these terms most worth simulating."""
        is_open = np.broadcast_to(~self.is_defined[:, None], weights.shape)
        is_open = is_open if terms is None else is_open & terms
        if is_open.sum() <= count:
            return is_open.copy()
        gains = np.array([self.regressions[0].gains(*row) for row in enumerate(weights)])
        merits = np.log(gains + self.settings.data.least_gain) - self.offer.complexity
        return highest(np.where(is_open, merits, -np.inf), count)

    @cached_property
    def _prices(self) -> np.ndarray:
        """Of each term with its shapes."""
        rows = float(np.median(self.settings.data.independent_rows))
        prices, library = ExtendedBIC(self.offer, self.settings, rows).prices, self.library
        shape_price = prices[library.weight_count :].max(initial=0.0)
        return prices[: len(library.terms)] + shape_price * library.uses_shape.any(1)


def highest(values: np.ndarray, count: int) -> np.ndarray:
    """Masks the `count` highest values; among equals, the first."""
    mask = np.zeros(values.shape, bool)
    mask.flat[np.argsort(-values, axis=None, kind="stable")[:count]] = True
    return mask


def _distinct(masks: list[np.ndarray]) -> list[np.ndarray]:
    return list({mask.tobytes(): mask for mask in masks if mask.any()}.values())
