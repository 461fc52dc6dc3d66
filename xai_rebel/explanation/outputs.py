"""The output equation y = g(x', v): sparse, and fitted on the equations' own free runs."""

from itertools import combinations_with_replacement, product

import numpy as np
import sympy
import torch
from torch import Tensor

from xai_rebel.core.distances import spread_out
from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.library import Library, relu
from xai_rebel.core.pod import Basis
from xai_rebel.core.system import System
from xai_rebel.explanation.probing import Experiment, Purpose, Runs
from xai_rebel.explanation.target import observed
from xai_rebel.fitting.starts.regression import Regression
from xai_rebel.networks.network import led_to

MOST_OUTPUTS = 1024
# With more outputs than this, each gets all the linear terms and no search.
MOST_SEARCHED = 64
RESTARTS, MOST_ROWS, MOST_OFFERED, BEAM, SPARE_TERMS = 24, 3000, 120, 2, 6
# A term must lower ln(error + FLOOR) by PRICE, and a curved one by a little more.
FLOOR, PRICE, PRICE_OF_A_CURVE = 0.003, 0.08, 0.03
# Where a run strays this many times beyond the network's range, the true coordinates stand in.
STRAY = 3.0


class OutputFitter:
    """Terms are fitted on training runs, and their number is chosen on validation runs.

    `encoder` takes the network's inputs to those of the equations, if they differ.
    """

    def __init__(self, experiment: Experiment, encoder: Tensor | None) -> None:
        network = experiment.network
        self._reads_input, self._encoder = getattr(network, "reads_input", False), encoder

        def asked(purpose: Purpose) -> list[tuple[Runs, Tensor]]:
            groups = experiment.long(purpose), experiment.restarts(purpose, RESTARTS)
            return [(runs, _outputs(network, runs)) for runs in groups]

        self._groups = asked("training"), asked("validation")

    def fit(self, system: Equations, basis: Basis) -> Expansion:
        (x, v, y), (x_new, v_new, y_new) = (self._rows(system, basis, g) for g in self._groups)
        terms, is_curved = self._offer(system, y.shape[1])
        library = Library(system.names, system.input_names, terms)
        design, new = (library.features(*pair).numpy() for pair in ((x, v), (x_new, v_new)))
        regression, weights = Regression(design, y), np.zeros((len(terms), y.shape[1]))
        largest, everything = int((~is_curved).sum()) + SPARE_TERMS, np.ones(len(terms), bool)
        for k, (truth, variance) in enumerate(zip(y_new.T, y.var(0), strict=True)):
            supports = everything[None]
            if y.shape[1] <= MOST_SEARCHED:
                penalties = PRICE_OF_A_CURVE * is_curved
                supports = regression.best_subsets(k, everything, penalties, largest, BEAM)[0]
            fits = np.array([regression.solve(k, support) for support in supports])
            errors = ((fits @ new.T - truth) ** 2).mean(1) / (variance + 1e-300)
            scores = np.log(errors + FLOOR) + supports @ (PRICE + PRICE_OF_A_CURVE * is_curved)
            weights[:, k] = fits[np.argmin(scores)]
        used = np.flatnonzero(weights.any(1)) if weights.any() else [0]
        kept = Library(system.names, system.input_names, [terms[k] for k in used])
        return Expansion(kept, torch.from_numpy(weights[used]))

    def _rows(
        self, system: Equations, basis: Basis, groups: list[tuple[Runs, Tensor]]
    ) -> tuple[Tensor, Tensor, np.ndarray]:
        """Coordinates, the inputs that led to them, and the network's outputs."""
        parts = []
        for runs, outputs in groups:
            true, inputs = basis.encode(runs.states), torch.from_numpy(runs.inputs)
            inputs = inputs if self._encoder is None else inputs @ self._encoder
            x = system.run(true[:, 0], true.shape[1], inputs)
            is_near = (x.abs() <= STRAY * true.abs().amax((0, 1))).all(2, keepdim=True)
            rows = x.where(is_near, true), led_to(inputs), outputs
            parts.append([values[:, 1:].flatten(0, 1) for values in rows])
        x, v, y = map(torch.cat, zip(*parts, strict=True))
        kept = spread_out(len(x), MOST_ROWS)
        return x[kept], v[kept], y[kept].numpy()

    def _offer(self, system: Equations, outputs: int) -> tuple[list[sympy.Expr], np.ndarray]:
        """Whole families of terms, from the plainest, while they are few enough."""
        x = list(map(sympy.Symbol, system.names))
        v = list(map(sympy.Symbol, system.input_names)) if self._reads_input else []
        terms = [sympy.S.One, *x, *v]
        families = (
            [curve(s) for s in x for curve in (sympy.tanh, relu)] + list(map(sympy.tanh, v)),
            [a * b for a, b in combinations_with_replacement(x + v, 2)],
            [s**3 for s in x + v] + [sympy.tanh(factor * s) for s in x for factor in (0.5, 2)],
            [a * a * b for a, b in product(x + v, repeat=2) if a != b],
        )
        linear = len(terms)
        for family in families if outputs <= MOST_SEARCHED else ():
            terms += family if len(terms) + len(family) <= MOST_OFFERED else []
        return terms, np.arange(len(terms)) >= linear


def _outputs(network: System, runs: Runs) -> Tensor:
    return observed(network, torch.from_numpy(runs.states), led_to(torch.from_numpy(runs.inputs)))
