"""Equations as text, SymPy and NumPy, all from the same terms."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy
from sympy.printing.str import StrPrinter

from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.library import TIME

DIGITS = 4
ROUNDING = 1e-12
Sum = list[tuple[float, sympy.Expr]]


class _Printer(StrPrinter):
    """Weights to `digits` significant digits, or to the last bit."""

    def __init__(self, digits: int | None) -> None:
        super().__init__()
        self._digits = digits

    def number(self, value: float) -> str:
        return repr(value) if self._digits is None else f"{value:.{self._digits}g}"

    def _print_Float(self, value: sympy.Float) -> str:
        return self.number(float(value))

    def _print_Add(self, sum_: sympy.Add, order: Any = None) -> str:
        # Rounding the origin of a shifted variable would move it by many standard deviations.
        constant, rest = sum_.as_coeff_Add()
        if constant.is_Float and rest.is_Symbol and len(short := f"{abs(constant):.15g}") <= 12:
            return f"{rest} {'-' if constant < 0 else '+'} {short}"
        return super()._print_Add(sum_, order)


def weighted_terms(equations: Equations) -> list[Sum]:
    """Each right-hand side's (weight, term) pairs. A map's own variable comes first."""
    terms, table = equations.expansion.library.terms, equations.expansion.weights.T.tolist()
    rows = [dict(zip(terms, row, strict=True)) for row in table]
    if equations.kind == "map":
        for k, x in enumerate(map(sympy.Symbol, equations.names)):
            kept = 1 + rows[k].pop(x, 0.0)
            rows[k] = {x: kept if abs(kept) > ROUNDING else 0.0} | rows[k]
    return [[(weight, term) for term, weight in row.items() if weight] for row in rows]


def weighted_columns(expansion: Expansion) -> list[Sum]:
    """The same for each column of an expansion."""
    terms, table = expansion.library.terms, expansion.weights.T.tolist()
    return [[pair for pair in zip(row, terms, strict=True) if pair[0]] for row in table]


@lru_cache(4096)  # The models of a front share most of their terms, and SymPy prints slowly.
def term_text(term: sympy.Expr, digits: int | None = DIGITS) -> str:
    return _Printer(digits).doprint(term)


def has_long_names(term: sympy.Expr) -> bool:
    """Side by side, such names would read as one, so their products need a sign."""
    return any(not re.fullmatch(r"[A-Za-z]\d*", symbol.name) for symbol in term.free_symbols)


def digits_for(weight: float, digits: int, is_map: bool) -> int:
    """In a map, a weight near 1 has the dynamics in its last digits."""
    return digits + (int(-np.log10(abs(weight - 1))) if is_map and 0 < abs(weight - 1) < 1 else 0)


def sides(equations: Equations, digits: int | None = None) -> list[str]:
    """dx/dt of a flow or the next state of a map, as text that SymPy reads."""
    return [_sum(pairs, digits, equations.kind == "map") for pairs in weighted_terms(equations)]


def sums(expansion: Expansion, digits: int | None = None) -> list[str]:
    """Each column of an expansion, as text that SymPy reads."""
    return [_sum(pairs, digits, False) for pairs in weighted_columns(expansion)]


def _sum(pairs: Sum, digits: int | None, is_map: bool) -> str:
    text = ""
    for weight, term in pairs:
        places = digits and digits_for(weight, digits, is_map)
        number, factor = _Printer(places).number(abs(weight)), term_text(term, digits)
        product = f"{number}*({factor})" if term.is_Add else f"{number}*{factor}"
        product = re.sub(r"^1(\.0)?\*", "", re.sub(r"^([^*]+)\*1(/|$)", r"\1\2", product))
        text += f" {'-' if weight < 0 else '+'} {product}"
    return re.sub(r"^ \+ |^ (-) ", r"\1", text) or "0"


def lines(equations: Equations, digits: int = DIGITS) -> list[str]:
    """For reading: rounded, with left-hand sides."""
    left = "{}'" if equations.kind == "map" else "d{}/dt"
    width = max(len(left.format(name)) for name in equations.names)
    pairs = zip(equations.names, sides(equations, digits), strict=True)
    return [f"{left.format(name):{width}} = {side}" for name, side in pairs]


def to_sympy(equations: Equations) -> dict[sympy.Symbol, sympy.Expr]:
    """Each variable's dx/dt, or for a map its next value."""
    return {
        sympy.Symbol(name): sympy.Add(*(sympy.Float(weight) * term for weight, term in pairs))
        for name, pairs in zip(equations.names, weighted_terms(equations), strict=True)
    }


def rounded(number: sympy.Float) -> sympy.Expr:
    """A number within a term. A short one may be the origin of a shifted variable, and is kept."""
    value = float(number)
    digits = 15 if len(f"{abs(value):.15g}") <= 12 else DIGITS
    short = float(f"{value:.{digits}g}")
    return sympy.Integer(short) if abs(short) == 1 else sympy.Float(short)


def to_numpy(equations: Equations) -> Callable[..., np.ndarray]:
    """`f(state, input=None, t=0)` on `(..., state)` arrays: dx/dt, or a map's next state."""
    symbols = [*map(sympy.Symbol, equations.names + equations.input_names), TIME]
    modules = [{"relu": lambda x: np.maximum(x, 0)}, "numpy"]
    call = sympy.lambdify(symbols, list(to_sympy(equations).values()), modules, dummify=True)

    def function(state: Any, input: Any = None, t: Any = 0.0) -> np.ndarray:
        drive = np.zeros(len(equations.input_names)) if input is None else input
        x, u = (np.moveaxis(np.asarray(a, float), -1, 0) for a in (state, drive))
        return np.stack(np.broadcast_arrays(x[0], *call(*x, *u, t))[1:], -1)

    return function


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of an indented table."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
