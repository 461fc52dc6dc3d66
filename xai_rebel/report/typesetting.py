"""Equations as MathML, which browsers set without scripts or downloads."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import sympy
from markupsafe import Markup
from sympy.printing.mathml import MathMLPresentationPrinter

from xai_rebel.core import printing
from xai_rebel.core.equations import Equations

Row = tuple[Markup, list[Markup]]


class _Printer(MathMLPresentationPrinter):
    """Names stay as they are: SymPy would turn `lambda_` into a letter with a subscript."""

    def _leaf(self, tag: str, text: str) -> Any:
        node = self.dom.createElement(tag)
        node.appendChild(self.dom.createTextNode(text))
        return node

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> Any:
        if not re.fullmatch(r"[A-Za-z]\d+", symbol.name):
            return self._leaf("mi", symbol.name)
        node = self.dom.createElement("msub")
        node.appendChild(self._leaf("mi", symbol.name[0]))
        node.appendChild(self._leaf("mn", symbol.name[1:]))
        return node

    def _print_Float(self, number: sympy.Float) -> Any:
        return self._leaf("mn", f"{float(printing.rounded(number)):.12g}".replace("-", "−"))


def typeset(equations: Equations, digits: int = printing.DIGITS) -> list[Row]:
    """Each equation's left side, and the pieces of its right side between which lines may break."""
    is_map, d = equations.kind == "map", "<mtext>d</mtext>"
    left = (
        "<mrow>{}</mrow><mo>′</mo>"
        if is_map
        else f"<mfrac><mrow>{d}{{}}</mrow><mrow>{d}<mi>t</mi></mrow></mfrac>"
    )
    return [
        (Markup(left.format(_mathml(sympy.Symbol(name)))), _pieces(pairs, digits, is_map))
        for name, pairs in zip(equations.names, printing.weighted_terms(equations), strict=True)
    ]


def typeset_definitions(names: Iterable[str], sides: list[printing.Sum]) -> list[Row]:
    """The same for plain sums, such as a network's outputs."""
    return [
        (Markup(_mathml(sympy.Symbol(name))), _pieces(pairs, printing.DIGITS, False))
        for name, pairs in zip(names, sides, strict=True)
    ]


def _pieces(pairs: printing.Sum, digits: int, is_map: bool) -> list[Markup]:
    pieces: list[str] = []
    for weight, term in pairs:
        sign = "−" if weight < 0 else "+" if pieces else ""
        operator = f'<mo form="{"infix" if pieces else "prefix"}">{sign}</mo>' * bool(sign)
        pieces.append(operator + _weighted(weight, term, digits, is_map))
    return [Markup(piece) for piece in pieces or ["<mn>0</mn>"]]


def _weighted(weight: float, term: sympy.Expr, digits: int, is_map: bool) -> str:
    """Without its sign."""
    number = f"{abs(weight):.{printing.digits_for(weight, digits, is_map)}g}"
    mantissa, _, power = number.partition("e")
    text = f"<mn>{mantissa}</mn>"
    if power:
        text += f"<mo>×</mo><msup><mn>10</mn><mn>{str(int(power)).replace('-', '−')}</mn></msup>"
    if term == 1:
        return text
    factor = f"<mrow><mo>(</mo>{_mathml(term)}<mo>)</mo></mrow>" if term.is_Add else _mathml(term)
    return factor if number == "1" else f'{text}<mspace width="0.2em"></mspace>{factor}'


@lru_cache(4096)
def _mathml(term: sympy.Expr) -> str:
    markup = _Printer().doprint(term).replace("<mo>-</mo>", "<mo>−</mo>")
    times = "<mo>·</mo>" if printing.has_long_names(term) else '<mspace width="0.2em"></mspace>'
    return markup.replace("<mo>&InvisibleTimes;</mo>", times)
