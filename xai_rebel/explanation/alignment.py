"""One order, sign and scale for coordinates, which a fit leaves open.

Coordinates are sorted by how much they move the target, and any that an output's equations have no
use for is left out. Each takes the units of the first thing that it can be identified with:

1. an axis that the user gave;
2. an output that reads this coordinate alone, and linearly;
3. an input of which it is a running average, x' = x + a·m·(u − x), where m is 1 or a gate;
4. a unit of a tiny network that moves with it.

Any other gets a standard deviation of one, and the sign that makes its largest loading positive.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import sympy
import torch

from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.library import Library, relu
from xai_rebel.core.names import identifiers, numbered
from xai_rebel.core.pod import Basis

TINY_NETWORK, SAME_AS_A_UNIT = 8, 0.99


@dataclass(frozen=True)
class Alignment:
    """New coordinate k is called `names[k]`, and is old coordinate `order[k]` times its factor."""

    names: tuple[str, ...]
    order: np.ndarray
    factors: np.ndarray  # by old coordinate

    @classmethod
    def of(
        cls,
        system: Equations,
        basis: Basis,
        output: Expansion | None,
        states: np.ndarray,
        metric: np.ndarray | None,
        axes: Mapping[str, np.ndarray],
    ) -> Alignment:
        """For `(sample, unit)` states. The first coordinates are multiples of the `axes`."""
        x, decoder = basis.encode(states).numpy(), basis.decoder.numpy()
        spreads = x.std(0) + 1e-300
        effects = spreads * np.linalg.norm(decoder if metric is None else decoder @ metric, axis=1)
        effects[: len(axes)] = np.inf
        order = np.argsort(-effects, kind="stable")
        if metric is not None and output is not None:
            order = order[_is_in_use(system, output, len(axes))[order]]
        factors = []
        for k, axis in enumerate([*axes.values(), *[None] * (len(spreads) - len(axes))]):
            factors.append(
                _of_an_axis(basis, k, axis)
                or _of_an_output(output, k)
                or _of_an_input(system, k)
                or _of_a_unit(x[:, k], states)
                or _positive(_loadings(output, decoder, k)) / spreads[k]
            )
        own = identifiers(numbered("x", len(order) - len(axes)), (*system.input_names, *axes))
        return cls((*axes, *own), order, np.array(factors))

    def of_equations(self, system: Equations) -> Equations:
        factors, order = torch.from_numpy(self.factors), torch.from_numpy(self.order)
        inner = self.of_terms(system.expansion)
        expansion = Expansion(inner.library, (inner.weights * factors)[:, order])
        start, scale = (system.start * factors)[order], (system.scale * factors.abs())[order]
        return Equations(expansion, system.kind, system.dt, start, scale)

    def of_basis(self, basis: Basis) -> Basis:
        factors, order = torch.from_numpy(self.factors), torch.from_numpy(self.order)
        encoder, decoder = basis.encoder * factors, basis.decoder / factors[:, None]
        return Basis(basis.mean, encoder[:, order], decoder[order], basis.energies)

    def of_terms(self, expansion: Expansion) -> Expansion:
        """The same functions of the new coordinates, with the terms in the same order."""
        library = expansion.library
        change = {
            sympy.Symbol(library.names[k]): sympy.Symbol(name) / self.factors[k]
            for name, k in zip(self.names, self.order, strict=True)
        }
        pairs = [_with_its_factor(term.xreplace(change)) for term in library.terms]
        numbers = torch.tensor([number for number, _ in pairs], dtype=torch.float64)
        renamed = Library(self.names, library.input_names, [term for _, term in pairs])
        return Expansion(renamed, expansion.weights * numbers[:, None])


def _with_its_factor(term: sympy.Expr) -> tuple[float, sympy.Expr]:
    """Takes the numbers out of a product, and out of relu(a x + b) = |a| relu(±x + b/|a|)."""
    if term.func == relu and len(term.free_symbols) == 1:
        [x], argument = term.free_symbols, term.args[0]
        if (slope := argument.diff(x)).is_number:
            size = abs(float(slope))
            return size, relu(sympy.sign(slope) * x + argument.subs(x, 0) / size)
    number, rest = term.as_coeff_Mul()
    return float(number), rest


def _is_in_use(system: Equations, output: Expansion, axes: int) -> np.ndarray:
    """Masks the coordinates that move or that some term reads, and the axes or else the first."""
    terms = (*system.expansion.library.terms, *output.library.terms)
    read = {symbol.name for term in terms for symbol in term.free_symbols}
    is_used = system.expansion.weights.any(0).numpy() | np.isin(system.names, list(read))
    is_used[: max(axes, not is_used.any())] = True
    return is_used


def _of_an_axis(basis: Basis, k: int, axis: np.ndarray | None) -> float:
    return 0.0 if axis is None else float(axis @ axis / (basis.encoder[:, k].numpy() @ axis))


def _of_an_output(output: Expansion | None, k: int) -> float:
    if output is None:
        return 0.0
    x = list(map(sympy.Symbol, output.library.names))
    for weights in _by_term(output):
        if [term for term in weights if term.has(*x)] == [x[k]]:
            return weights[x[k]]
    return 0.0


def _of_an_input(system: Equations, k: int) -> float:
    """If the only input comes as b·m·u beside −a·m·x, then (a/b) x approaches u."""
    weights, x = _by_term(system.expansion)[k], list(map(sympy.Symbol, system.names))
    drives = [term for term in weights if term.free_symbols and not term.has(*x)]
    for drive in drives:
        averaged = [u for u in drive.free_symbols if weights.get(drive / u * x[k], 0.0) < 0]
        if len(averaged) == 1 and all(term.has(averaged[0]) for term in drives):
            return -weights[drive / averaged[0] * x[k]] / weights[drive]
    return 0.0


def _of_a_unit(coordinate: np.ndarray, states: np.ndarray) -> float:
    if states.shape[1] > TINY_NETWORK:
        return 0.0
    covariances = (coordinate - coordinate.mean()) @ states / len(states)
    correlations = np.abs(covariances) / (coordinate.std() * states.std(0) + 1e-300)
    is_same = correlations.max() > SAME_AS_A_UNIT
    return float(covariances[correlations.argmax()] / coordinate.var()) if is_same else 0.0


def _loadings(output: Expansion | None, decoder: np.ndarray, k: int) -> Sequence[float]:
    """The weights with which outputs read the coordinate, or else its loadings on the units."""
    if output is not None:
        x = sympy.Symbol(output.library.names[k])
        own = [term.free_symbols == {x} for term in output.library.terms]
        if (weights := output.weights[torch.tensor(own)].sum(0)).any():
            return weights.tolist()
    return decoder[k].tolist()


def _positive(loadings: Sequence[float]) -> float:
    return -1.0 if max(loadings, key=abs) < 0 else 1.0


def _by_term(expansion: Expansion) -> list[dict[sympy.Expr, float]]:
    return [
        {term: weight for term, weight in zip(expansion.library.terms, row, strict=True) if weight}
        for row in expansion.weights.T.tolist()
    ]
