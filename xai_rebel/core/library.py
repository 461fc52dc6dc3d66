"""A library of SymPy terms, and its translation into the kernels' instructions."""

import cmath
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import sympy
import torch
from torch import Tensor

from xai_rebel.core import kernels
from xai_rebel.core.errors import InputError
from xai_rebel.core.kernels import Program

TIME = sympy.Symbol("t")
relu = sympy.Function("relu")
REMEMBERED_PROGRAMS = 256

_FUNCTIONS = {
    sympy.sin: kernels.SIN,
    sympy.cos: kernels.COS,
    sympy.exp: kernels.EXP,
    sympy.log: kernels.LOG,
    sympy.tanh: kernels.TANH,
    relu: kernels.RELU,
}
_IDENTITIES: dict[Any, Callable[[Any], Any]] = {
    sympy.Abs: lambda x: relu(x) + relu(-x),
    sympy.tan: lambda x: sympy.Mul(sympy.sin(x), 1 / sympy.cos(x), evaluate=False),
    sympy.cot: lambda x: sympy.Mul(sympy.cos(x), 1 / sympy.sin(x), evaluate=False),
    sympy.sinh: lambda x: (sympy.exp(x) - sympy.exp(-x)) / 2,
    sympy.cosh: lambda x: (sympy.exp(x) + sympy.exp(-x)) / 2,
}
_IN_TORCH: dict[int, Callable[..., Tensor]] = {
    kernels.MULTIPLY: operator.mul,
    kernels.ADD: operator.add,
    kernels.SIN: torch.sin,
    kernels.COS: torch.cos,
    kernels.EXP: torch.exp,
    kernels.LOG: torch.log,
    kernels.TANH: torch.tanh,
    kernels.RELU: torch.relu,
}


def value_of(constant: sympy.Expr) -> float:
    """Worked out from the inside in doubles. SymPy itself would never finish 10^10^10^10."""
    arguments = [sympy.Float(value_of(argument)) for argument in constant.args]
    try:
        value = complex(constant.func(*arguments) if arguments else constant)
    except TypeError, ArithmeticError:
        value = cmath.nan
    if value.imag or not cmath.isfinite(value):
        raise InputError(
            "A term holds a constant that is not a real number below 1e308: correct that term."
        )
    return value.real


class Library:
    """Terms in the variables, the inputs, time `t`, and *shape* constants such as K in x/(K + x).

    A model over a library is one flat vector of parameters: the weights as `(equation, term)`,
    then the shapes. `columns` always means sorted indices into that vector.
    """

    def __init__(
        self,
        names: Sequence[str],
        input_names: Sequence[str],
        terms: Sequence[sympy.Expr],
        shapes: Mapping[sympy.Symbol, float] | None = None,
    ) -> None:
        self.names, self.input_names = tuple(names), tuple(input_names)
        self.terms, self.shapes = tuple(terms), dict(shapes or {})
        self.weight_count = len(self.names) * len(self.terms)
        leaves = (
            (kernels.STATE, [sympy.Symbol(name) for name in names]),
            (kernels.SHAPE, list(self.shapes)),
            (kernels.INPUT, [sympy.Symbol(name) for name in input_names]),
            (kernels.TIME, [TIME]),
        )
        self._instructions: dict[tuple[int, int, int, float], int] = {}
        self._slot_of = {
            symbol: self._emit(operation, index, 0)
            for operation, symbols in leaves
            for index, symbol in enumerate(symbols)
        }
        self._term_slots = np.array([self._compile(term) for term in self.terms], dtype=np.int64)
        self._code = np.array([key[:3] for key in self._instructions], dtype=np.int64)
        self._constants = np.array([key[3] for key in self._instructions])
        self._needs = self._dependencies()
        # (term, shape): whether the term contains the constant
        self.uses_shape = self._needs[:, len(names) : len(names) + len(self.shapes)]
        self.is_timed = self._needs[:, self._slot_of[TIME]]
        self._programs: dict[bytes, Program] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Library:
        """Its terms never change, and SymPy's are slow to copy."""
        return self

    def blank(self) -> np.ndarray:
        """Parameters with no weights, and the shapes at their first values."""
        return np.concatenate([np.zeros(self.weight_count), list(self.shapes.values())])

    def weights(self, parameters: np.ndarray) -> np.ndarray:
        """A view of the weights in `(..., parameter)`, as `(..., equation, term)`."""
        shape = *parameters.shape[:-1], len(self.names), len(self.terms)
        return parameters[..., : self.weight_count].reshape(shape)

    def support(self, weights: np.ndarray) -> np.ndarray:
        """From an `(..., equation, term)` mask, one of those weights and their shapes."""
        flat = weights.reshape(*weights.shape[:-2], self.weight_count)
        return np.concatenate([flat, weights.any(-2) @ self.uses_shape], -1)

    def columns(self, weights: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self.support(weights))

    def program(self, columns: np.ndarray) -> Program:
        """Only the instructions that these columns need; it takes `parameters[columns]`."""
        key = columns.tobytes()
        if (program := self._programs.get(key)) is None:  # a fit asks for the same many times
            if len(self._programs) >= REMEMBERED_PROGRAMS:
                self._programs = {}
            program = self._programs[key] = self._pruned(columns)
        return program

    def _pruned(self, columns: np.ndarray) -> Program:
        equations, terms = np.divmod(columns[columns < self.weight_count], max(len(self.terms), 1))
        kept = np.logical_or.reduce(self._needs[terms])
        kept[: len(self.names)] = True
        new_slot = np.cumsum(kept) - 1
        code = self._code[kept]
        inner, is_shape = code[:, 0] >= kernels.MULTIPLY, code[:, 0] == kernels.SHAPE
        code[inner, 1:] = new_slot[code[inner, 1:]]
        code[is_shape, 1] = np.arange(is_shape.sum())
        entries = np.column_stack([equations, new_slot[self._term_slots[terms]]])
        return Program(code, self._constants[kept], entries)

    def features(self, state: Tensor, input: Tensor | None, time: Tensor | float = 0.0) -> Tensor:
        """The terms as `(..., term)` in torch, differentiably."""
        zero = torch.zeros_like(state[..., 0])
        shapes, values = list(self.shapes.values()), list(state.unbind(-1))
        for operation, a, b, constant in list(self._instructions)[len(values) :]:
            if operation == kernels.INPUT:
                value = zero if input is None else zero + input[..., a]
            elif operation == kernels.TIME:
                value = zero + time
            elif operation < kernels.MULTIPLY:
                value = zero + (shapes[a] if operation == kernels.SHAPE else constant)
            elif operation == kernels.POWER:
                value = values[a] ** constant
            elif operation in (kernels.MULTIPLY, kernels.ADD):
                value = _IN_TORCH[operation](values[a], values[b])
            else:
                value = _IN_TORCH[operation](values[a])
            values.append(value)
        terms = torch.broadcast_tensors(zero, *(values[slot] for slot in self._term_slots))
        return torch.stack(terms, -1)[..., 1:]

    def _emit(self, operation: int, a: int, b: int, constant: float = 0.0) -> int:
        return self._instructions.setdefault((operation, a, b, constant), len(self._instructions))

    def _compile(self, term: sympy.Expr) -> int:
        if term not in self._slot_of:
            self._slot_of[term] = self._translate(term)
        return self._slot_of[term]

    def _translate(self, term: sympy.Expr) -> int:
        if term.is_number:
            return self._emit(kernels.CONSTANT, 0, 0, value_of(term))
        if term.is_Symbol:
            known = ", ".join((*self.names, *self.input_names, "t"))
            raise InputError(f"A term contains the unknown symbol {term}: use only {known}.")
        if term.is_Add or term.is_Mul:
            operation = kernels.ADD if term.is_Add else kernels.MULTIPLY
            return reduce(lambda a, b: self._emit(operation, a, b), map(self._compile, term.args))
        if term.is_Pow and term.exp.is_number:
            return self._power(self._compile(term.base), value_of(term.exp))
        if term.is_Pow:
            base, exponent = map(self._stand_in, term.args)
            return self._compile(sympy.exp(exponent * sympy.log(base), evaluate=False))
        if term.func in _IDENTITIES:
            return self._compile(_IDENTITIES[term.func](self._stand_in(term.args[0])))
        if term.func in _FUNCTIONS:
            argument = self._compile(term.args[0])
            return self._emit(_FUNCTIONS[term.func], argument, argument)
        known = ", ".join(str(function) for function in (*_FUNCTIONS, *_IDENTITIES))
        raise InputError(f"The term {term} cannot be compiled: use arithmetic, powers, {known}.")

    def _stand_in(self, term: sympy.Expr) -> sympy.Dummy:
        """A symbol for the term's value, so that SymPy has nothing to simplify or work out."""
        symbol = sympy.Dummy()
        self._slot_of[symbol] = self._compile(term)
        return symbol

    def _power(self, base: int, exponent: float) -> int:
        if exponent == 1:
            return base
        if exponent.is_integer() and 1 < exponent <= 12:
            return self._emit(kernels.MULTIPLY, self._power(base, exponent - 1), base)
        return self._emit(kernels.POWER, base, base, exponent)

    def _dependencies(self) -> np.ndarray:
        """(term, slot): whether evaluating the term reads the slot."""
        needs = np.zeros((len(self._code), len(self.terms)), dtype=bool)
        needs[self._term_slots, np.arange(len(self.terms))] = True
        for slot in np.flatnonzero(self._code[:, 0] >= kernels.MULTIPLY)[::-1]:
            needs[self._code[slot, 1:]] |= needs[slot]
        return np.ascontiguousarray(needs.T)
