"""The output equation y = g(x', v). It is linear in its weights, so it is solved for.

Each output takes the terms that pay their price, by stepwise regression (Efroymson 1960). A fit of
the dynamics then sees only what the best output equation leaves (Golub and Pereyra 1973).
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
import sympy
import torch

from xai_rebel.core import rollout
from xai_rebel.core.arrays import Array, device_of, sent_to
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.library import Library, relu
from xai_rebel.fitting.settings import OutputSettings
from xai_rebel.fitting.sweeps import stepwise


class Solved(NamedTuple):
    """The best output equations of several candidates."""

    weights: np.ndarray  # (candidate, term, output)
    inverses: np.ndarray  # (candidate, output, term, term) of the Gram matrix of the terms in use
    price: np.ndarray  # (candidate,) of the terms in use


@dataclass(frozen=True, eq=False)
class Readout:
    """The terms on offer, and each one's price as a share of an output's variance."""

    library: Library
    prices: np.ndarray
    is_linear: np.ndarray

    @classmethod
    def of(
        cls, dynamics: Library, reads_input: bool, outputs: int, settings: OutputSettings
    ) -> Readout:
        """Whole families of terms, from the plainest, while they are few enough."""
        x = list(map(sympy.Symbol, dynamics.names))
        v = list(map(sympy.Symbol, dynamics.input_names)) if reads_input else []
        terms = [sympy.S.One, *x, *v]
        linear = len(terms)
        families = (
            [relu(s) for s in x],
            [sympy.tanh(s) for s in x + v],
            [a * b for a, b in product(x, v)],
            [a * b for a, b in combinations_with_replacement(v, 2)],
        )
        for family in families:
            if len(terms) + len(family) <= settings.most_readout_terms:
                terms += family
        is_linear = np.arange(len(terms)) < linear
        # The weights of many outputs are read as a table of loadings, where zeros gain little.
        price = settings.readout_worth * min(settings.few_outputs / outputs, 1.0) ** 2
        prices = price * np.where(is_linear, 1.0, settings.curve_price)
        return cls(Library(dynamics.names, dynamics.input_names, terms), prices, is_linear)

    def terms(self, states: Array, inputs: np.ndarray, has_slopes: bool = False) -> Array:
        """`(candidate, row, term, column)`: values, and then derivatives by the coordinates.

        `states` are `(candidate, row, coordinate)`, and `inputs` are those that led to each row.
        """
        count, rows, rank = states.shape
        program = self.library.program(np.arange(len(self.prices)))
        inputs = sent_to(device_of(states), np.tile(inputs, (count, 1)))
        points = states.reshape(count * rows, rank), np.zeros(count * rows), inputs
        terms = rollout.evaluate_terms(program, np.empty(0), *points, has_slopes)
        return terms.reshape(count, rows, len(self.prices), -1)

    def solve(self, values: np.ndarray, outputs: np.ndarray) -> Solved:
        """For `(candidate, row, term)` values and `(..., row, output)` outputs, both weighted."""
        products, grams = values.swapaxes(1, 2) @ outputs, values.swapaxes(1, 2) @ values
        squares = np.einsum("...ro,...ro->...o", outputs, outputs)
        variances = squares - products[:, 0] ** 2 / grams[:, :1, 0]
        count, terms, width = products.shape
        swept, is_used = (
            np.empty((count, width, terms + 1, terms + 1)),
            np.tile(self.is_linear, (count, width, 1)),
        )
        swept[..., 1:, 1:], swept[..., 0, 0] = grams[:, None], squares
        swept[..., 0, 1:] = swept[..., 1:, 0] = products.swapaxes(1, 2)
        prices = variances[..., None] * self.prices
        norms = np.einsum("cii->ci", grams).copy()
        stepwise(swept, is_used, prices, norms)
        return Solved(
            (swept[..., 0, 1:] * is_used).swapaxes(1, 2),
            -swept[..., 1:, 1:] * is_used[..., None] * is_used[..., None, :],
            (prices * is_used).sum((1, 2)),
        )

    def fitted(
        self, states: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, roots: np.ndarray
    ) -> Expansion:
        """From arrays with a row for each sample. `roots` are the square roots of their weights."""
        values = self.terms(states[None], inputs)[..., 0]
        weights = self.solve(values * roots, outputs * roots).weights[0]
        used = np.flatnonzero(weights.any(1)) if weights.any() else [0]
        library = self.library
        kept = Library(library.names, library.input_names, [library.terms[k] for k in used])
        return Expansion(kept, torch.from_numpy(weights[used]))
