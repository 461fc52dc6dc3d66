"""Equations as text, SymPy, LaTeX and NumPy, all from the same terms."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
from sympy.printing.str import StrPrinter

from xai_rebel.core.equations import Equations
from xai_rebel.core.library import TIME

DIGITS = 4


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


def weighted_terms(equations: Equations) -> list[list[tuple[float, sympy.Expr]]]:
    """Each equation's (weight, term) pairs; for a map, those of its increment."""
    terms, table = equations.expansion.library.terms, equations.expansion.weights.T.tolist()
    return [[(w, term) for w, term in zip(row, terms, strict=True) if w] for row in table]


def term_text(term: sympy.Expr, digits: int | None = DIGITS) -> str:
    return _Printer(digits).doprint(term)


def sides(equations: Equations, digits: int | None = None) -> list[str]:
    """dx/dt of a flow or the next state of a map, as text that SymPy reads."""
    printer, texts = _Printer(digits), []
    for name, pairs in zip(equations.names, weighted_terms(equations), strict=True):
        text = f" + {name}" if equations.kind == "map" else ""
        for weight, term in pairs:
            factor = f"*({printer.doprint(term)})" if term.is_Add else f"*{printer.doprint(term)}"
            factor = factor[2:] if factor.startswith("*1/") else "" if term == 1 else factor
            text += f" {'-' if weight < 0 else '+'} {printer.number(abs(weight))}{factor}"
        texts.append(re.sub(r"^ \+ |^ (-) ", r"\1", text) or "0")
    return texts


def lines(equations: Equations) -> list[str]:
    """For reading: rounded, with left-hand sides."""
    left = "{}'" if equations.kind == "map" else "d{}/dt"
    width = max(len(left.format(name)) for name in equations.names)
    pairs = zip(equations.names, sides(equations, DIGITS), strict=True)
    return [f"{left.format(name):{width}} = {side}" for name, side in pairs]


def to_sympy(equations: Equations) -> dict[sympy.Symbol, sympy.Expr]:
    """Each variable's dx/dt, or for a map its next value."""
    is_map, symbols = equations.kind == "map", map(sympy.Symbol, equations.names)
    return {
        x: sympy.Add(x if is_map else 0, *(sympy.Float(w) * term for w, term in pairs))
        for x, pairs in zip(symbols, weighted_terms(equations), strict=True)
    }


def to_latex(equations: Equations) -> str:
    """An `aligned` environment. Names are set as text, never read as commands."""
    names = {
        sympy.Symbol(name): re.sub(r"(\d+)", r"_{\1}", name)
        if re.fullmatch(r"[A-Za-z]\d*", name)
        else r"\mathit{%s}" % name.replace("_", r"\_")  # noqa: UP031
        for name in equations.names + equations.input_names
    }
    left, rows = ("{{{}}}'" if equations.kind == "map" else r"\dot{{{}}}"), []
    for x, side in to_sympy(equations).items():
        # A map keeps its lone x apart: a weight near 1 has the dynamics in its last digits.
        change = side - x if equations.kind == "map" else side
        rounded = change.xreplace({n: _rounded(n) for n in change.atoms(sympy.Float)})
        right = sympy.latex(rounded, symbol_names=names)
        if equations.kind == "map":
            right = f"{names[x]} {'' if right.startswith('-') else '+ '}{right}"
        rows.append(f"{left.format(names[x])} &= {right}")
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _rounded(number: sympy.Float) -> sympy.Float:
    is_short = len(f"{abs(number):.15g}") <= 12
    return number if is_short else sympy.Float(f"{float(number):.{DIGITS}g}")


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
