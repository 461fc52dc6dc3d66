"""Equations as LaTeX, with the terms, order and digits of the printed ones."""

import re
from collections.abc import Iterable
from functools import lru_cache

import sympy
from sympy.printing.latex import LatexPrinter

from xai_rebel.core import printing
from xai_rebel.core.equations import Equations

# A line ends at about this many printed characters, which fit the text of an A4 or letter page.
LINE = 60


class _Printer(LatexPrinter):
    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        return _name(symbol.name)

    def _print_Float(self, number: sympy.Float) -> str:
        return _number(f"{float(printing.rounded(number)):.12g}")


def to_latex(equations: Equations, digits: int = printing.DIGITS) -> str:
    """An `aligned` environment. Names are set as text, never read as commands."""
    is_map = equations.kind == "map"
    left = "{{{}}}'" if is_map else r"\frac{{\mathrm{{d}}{}}}{{\mathrm{{d}}t}}"
    lefts = [left.format(_name(name)) for name in equations.names]
    return aligned(lefts, printing.weighted_terms(equations), digits, is_map)


def definitions(names: Iterable[str], sides: list[printing.Sum]) -> str:
    """The same for plain sums, such as a network's outputs."""
    return aligned(list(map(_name, names)), sides, printing.DIGITS, False)


def aligned(lefts: list[str], sides: list[printing.Sum], digits: int, is_map: bool) -> str:
    room, rows = LINE - max(map(_width, lefts)), []
    for left, pairs in zip(lefts, sides, strict=True):
        lines = [""]
        for k, (weight, term) in enumerate(pairs):
            sign = "- " if weight < 0 else "+ " if k else ""
            piece = sign + _weighted(weight, term, digits, is_map)
            if lines[-1] and _width(lines[-1] + piece) > room:
                lines.append("")
            lines[-1] += " " + piece
        rows += [f"{left} &={lines[0] or ' 0'}", *(rf"&\quad {{}}{line}" for line in lines[1:])]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _weighted(weight: float, term: sympy.Expr, digits: int, is_map: bool) -> str:
    """Without its sign."""
    number = _number(f"{abs(weight):.{printing.digits_for(weight, digits, is_map)}g}")
    if term == 1:
        return number
    return _factor(term) if number == "1" else rf"{number}\,{_factor(term)}"


@lru_cache(4096)
def _factor(term: sympy.Expr) -> str:
    text = _Printer({"mul_symbol": "dot" if printing.has_long_names(term) else r"\,"}).doprint(term)
    return rf"\left({text}\right)" if term.is_Add else text


def _number(text: str) -> str:
    digits, _, power = text.partition("e")
    return rf"{digits} \times 10^{{{int(power)}}}" if power else digits


def _name(name: str) -> str:
    if re.fullmatch(r"[A-Za-z]\d*", name):
        return re.sub(r"(\d+)", r"_{\1}", name)
    # An output's label may hold any character, and all but these could be markup.
    return r"\mathit{" + re.sub(r"[^\w.]+", "_", name).replace("_", r"\_") + "}"


def _width(source: str) -> int:
    """About how many characters wide it is when set: spaces count, and markup does not."""
    return len(
        re.sub(r"\\(?:mathit|mathrm|operatorname|left|right|frac|cdot|,)|[\\{}^_]", "", source)
    )
