"""Terms as nested lists, so that no saved text is ever parsed as an expression."""

from math import log2
from typing import Any

import sympy

from xai_rebel.core.errors import InputError
from xai_rebel.core.library import relu, value_of

_FUNCTIONS = "sin", "cos", "tan", "cot", "sinh", "cosh", "tanh", "exp", "log", "Abs"
_HEADS = {name: getattr(sympy, name) for name in ("Add", "Mul", "Pow", *_FUNCTIONS)}
_HEADS["relu"] = relu
# SymPy's time grows exponentially with the depth of a term, and with the digits of an exponent.
MOST_DEPTH, MOST_BITS = 16, 100_000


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
    """The term, unless SymPy would take for ever to evaluate or print it."""
    term = _built(node, MOST_DEPTH)
    _exact_bits(term)
    constants = [part for part in sympy.preorder_traversal(term) if part.is_number]
    try:
        for constant in constants:
            value_of(constant)
    except InputError:
        raise ValueError("a term holds a constant that is too large, or not real") from None
    return term


def _built(node: Any, depth: int) -> sympy.Expr:
    """SymPy would evaluate a bare string, so each argument is made an expression first."""
    if depth < 0:
        raise ValueError(f"a term is nested more than {MOST_DEPTH} deep")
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
            return _HEADS[head](*(_built(part, depth - 1) for part in arguments), evaluate=False)
    raise ValueError("a term holds something other than names, numbers and known functions")


def _exact_bits(term: sympy.Expr) -> float:
    """A bound on the length of the whole numbers that come of multiplying the term out."""
    if term.is_Rational:
        bits = log2(max(abs(term.p), term.q))
    else:
        parts = list(map(_exact_bits, term.args))
        bits = sum(parts) + (log2(len(parts)) if term.is_Add else 0)
        if term.is_Pow:
            bits = parts[0] * 2 ** min(parts[1], 64)
        elif term.func is sympy.exp:  # To SymPy, exp(n log b) is the power of b.
            bases = [_exact_bits(log.args[0]) for log in term.atoms(sympy.log)]
            bits = max(bits, max(bases, default=0) * 2 ** min(bits, 64))
    if bits > MOST_BITS:
        raise ValueError("a term holds a number or a power that is too large to work out")
    return bits
