"""Equations as MathML, which browsers set without scripts or downloads."""

import re
from typing import Any

import sympy
from markupsafe import Markup
from sympy.printing.mathml import MathMLPresentationPrinter

from xai_rebel.core import printing
from xai_rebel.core.equations import Equations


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


def typeset(equations: Equations) -> list[tuple[Markup, list[Markup]]]:
    """Each equation's left side, and the pieces of its right side between which lines may break."""
    rows = []
    for name, pairs in zip(equations.names, printing.weighted_terms(equations), strict=True):
        x, is_map = _mathml(sympy.Symbol(name)), equations.kind == "map"
        pieces: list[str] = []
        for weight, term in pairs:
            sign = "−" if weight < 0 else "+" if pieces else ""
            operator = f'<mo form="{"infix" if pieces else "prefix"}">{sign}</mo>' * bool(sign)
            pieces.append(operator + _weighted(abs(weight), term, is_map))
        left = (
            f"<mrow>{x}</mrow><mo>′</mo>"
            if is_map
            else f"<mfrac><mrow><mtext>d</mtext>{x}</mrow><mrow><mtext>d</mtext><mi>t</mi></mrow>"
            "</mfrac>"
        )
        rows.append((Markup(left), [Markup(piece) for piece in pieces or ["<mn>0</mn>"]]))
    return rows


def _weighted(weight: float, term: sympy.Expr, is_map: bool) -> str:
    places = printing.digits_for(weight, printing.DIGITS, is_map)
    digits, _, power = f"{weight:.{places}g}".partition("e")
    text = f"<mn>{digits}</mn>"
    if power:
        text += f"<mo>×</mo><msup><mn>10</mn><mn>{str(int(power)).replace('-', '−')}</mn></msup>"
    if term == 1:
        return text
    factor = f"<mrow><mo>(</mo>{_mathml(term)}<mo>)</mo></mrow>" if term.is_Add else _mathml(term)
    return factor if weight == 1 else f'{text}<mspace width="0.2em"></mspace>{factor}'


def _mathml(term: sympy.Expr) -> str:
    markup = _Printer().doprint(term).replace("<mo>-</mo>", "<mo>−</mo>")
    # Without a gap, the product of two long names would read as one name.
    return markup.replace("<mo>&InvisibleTimes;</mo>", '<mspace width="0.2em"></mspace>')
