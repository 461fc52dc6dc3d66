"""Terms as nested lists, so that no saved text is ever parsed as an expression."""

from typing import Any

import sympy

from xai_rebel.core.library import relu

_FUNCTIONS = "sin", "cos", "tan", "cot", "sinh", "cosh", "tanh", "exp", "log", "Abs"
_HEADS = {name: getattr(sympy, name) for name in ("Add", "Mul", "Pow", *_FUNCTIONS)}
_HEADS["relu"] = relu


def to_lists(term: sympy.Expr) -> Any:
    """A name, a float, or a list of an operation and its arguments."""
    if term.is_Symbol:
        return term.name
    if term.is_Rational:
        return ["Rational", term.p, term.q]
    if term.is_Float:
        return float(term)
    if term in (sympy.pi, sympy.E):
        return [str(term)]
    return [term.func.__name__, *map(to_lists, term.args)]


def from_lists(node: Any) -> sympy.Expr:
    """SymPy would evaluate a bare string, so each argument is made an expression first."""
    match node:
        case str() if node.isidentifier():
            return sympy.Symbol(node)
        case float():
            return sympy.Float(node)
        case ["Rational", int(top), int(bottom)]:
            return sympy.Rational(top, bottom)
        case ["pi" | "E" as constant]:
            return getattr(sympy, constant)
        case [str(head), *arguments] if head in _HEADS:
            return _HEADS[head](*map(from_lists, arguments), evaluate=False)
    raise ValueError("a term holds something other than names, numbers and known functions")
