"""Families of candidate terms. Add them together, and pass the sum as `terms=`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations, combinations_with_replacement, permutations
from math import comb

import numpy as np
import sympy
from sympy import Expr, Symbol

from xai_rebel.core.errors import InputError
from xai_rebel.core.library import TIME, Library
from xai_rebel.core.library import relu as _relu

MAX_TERMS = 1000
# Powers of a variable this many standard deviations from zero are numerically the same term.
FAR_FROM_ZERO = 100.0
# Products across variables grow quadratically, so only small systems get them.
MAX_COUPLED = 4


@dataclass(frozen=True)
class Variable:
    """What a family needs to know of a variable: its expression, and its range in the data."""

    x: Expr
    low: float
    high: float

    @property
    def size(self) -> float:
        return max(abs(self.low), abs(self.high)) or 1.0

    @property
    def span(self) -> float:
        return self.high - self.low or 1.0


@dataclass
class Context:
    """The variables on offer, and the shape constants that families have asked for."""

    states: list[Variable]
    inputs: list[Variable]
    duration: float
    ranges: dict[Symbol, tuple[float, float]] = field(default_factory=dict)

    @property
    def variables(self) -> list[Variable]:
        return self.states + self.inputs

    def shape(self, low: float, high: float) -> Symbol:
        """A positive constant to be fitted, looked for first between `low` and `high`."""
        symbol = Symbol(f"shape {len(self.ranges)}")  # no variable's name has a space
        self.ranges[symbol] = low, high
        return symbol

    def partners(self, variable: Variable) -> list[Expr]:
        few = len(self.variables) <= MAX_COUPLED
        return [other.x for other in self.variables if few and other is not variable]


# A family yields terms with their complexity, on a scale where a monomial's is its degree.
# Fixed terms that are harder to read than monomials get a fraction.
Family = Callable[[Context], Iterable[tuple[Expr, float]]]


@dataclass(frozen=True)
class Offer:
    """A library made for one data set."""

    library: Library
    complexity: np.ndarray  # (term,)
    ranges: np.ndarray  # (shape, 2)

    @property
    def simple(self) -> np.ndarray:
        """Masks the monomials, and the user's own terms without fitted constants."""
        return ~self.library.uses_shape.any(1) & (self.complexity % 1 == 0)


@dataclass(frozen=True)
class Terms:
    """A sum of families, such as `polynomials(2) + trigonometric()`."""

    families: tuple[Family, ...]
    label: str

    def __add__(self, other: Terms) -> Terms:
        return Terms(self.families + other.families, f"{self.label} + {other.label}")

    def __repr__(self) -> str:
        return self.label

    def offer(
        self,
        names: tuple[str, ...],
        input_names: tuple[str, ...],
        values: np.ndarray,
        duration: float,
    ) -> Offer:
        """The terms for data whose `values` are `(sample, state and input)`."""
        variables = list(map(_variable, names + input_names, values.T, strict=True))
        context = Context(variables[: len(names)], variables[len(names) :], duration)
        found: dict[Expr, float] = {}
        for family in self.families:
            for term, complexity in family(context):
                found.setdefault(term, complexity)
                if len(found) > MAX_TERMS:
                    raise InputError(
                        f"The library has more than {MAX_TERMS} terms: "
                        "lower the degree, or use fewer variables or families."
                    )
        if not found:
            raise InputError(f"{self.label} has no terms for these data: add another family.")
        shapes = {k: (low * high) ** 0.5 for k, (low, high) in context.ranges.items()}
        ranges = np.array(list(context.ranges.values())).reshape(-1, 2)
        library = Library(names, input_names, list(found), shapes)
        return Offer(library, np.array(list(found.values()), float), ranges)


def _variable(name: str, values: np.ndarray) -> Variable:
    mean, spread = np.nanmean(values), np.nanstd(values)
    origin = 0.0
    if abs(mean) > FAR_FROM_ZERO * spread > 0:
        origin = round(float(mean), -int(np.floor(np.log10(spread))))
    x = Symbol(name) - origin if origin else Symbol(name)
    return Variable(x, np.nanmin(values) - origin, np.nanmax(values) - origin)


def _monomials(variables: list[Variable], degree: int) -> Iterator[tuple[Expr, float]]:
    for order in range(degree + 1):
        for factors in combinations_with_replacement(variables, order):
            yield sympy.Mul(*(factor.x for factor in factors)), order


def polynomials(degree: int = 2, inputs: bool = True) -> Terms:
    """Every monomial up to `degree` in the variables and, unless told otherwise, the inputs."""
    return Terms(
        (lambda c: _monomials(c.variables if inputs else c.states, degree),),
        f"polynomials({degree}{'' if inputs else ', inputs=False'})",
    )


def inputs() -> Terms:
    """Each input on its own."""
    return Terms((lambda c: ((u.x, 1) for u in c.inputs),), "inputs()")


def time(degree: int = 1, periodic: bool = False) -> Terms:
    """Powers of the time `t`, and if `periodic` a sine and cosine of fitted frequency."""

    def family(context: Context) -> Iterator[tuple[Expr, float]]:
        yield from ((TIME**power, power) for power in range(1, degree + 1))
        if periodic:
            rate = context.shape(3 / context.duration, 200 / context.duration)
            yield from ((wave(rate * TIME), 2) for wave in (sympy.sin, sympy.cos))

    return Terms((family,), f"time({degree}, periodic={periodic})")


def trigonometric() -> Terms:
    """Sines and cosines of fitted frequency; for variables that may be radians, products too."""

    def family(context: Context) -> Iterator[tuple[Expr, float]]:
        waves = sympy.sin, sympy.cos
        angles = [v for v in context.states if 0.3 < v.span < 100 and v.x.is_Symbol]
        phases = [(v, v.x) for v in angles]
        phases += [(v, context.shape(0.5 / v.span, 30 / v.span) * v.x) for v in context.states]
        for v, phase in phases:
            yield from ((wave(phase), 2.5) for wave in waves)
            yield sympy.sin(phase) * sympy.cos(phase), 3.5
            yield from ((y * wave(phase), 3.5) for y in context.partners(v) for wave in waves)
        if len(context.states) <= MAX_COUPLED:
            for a, b in permutations([v.x for v in angles], 2):
                yield sympy.sin(a) * sympy.cos(b), 3.5
            for a, b in combinations([v.x for v in angles], 2):
                yield sympy.sin(a - b), 3.5
                yield from ((wave(a) * wave(b), 3.5) for wave in waves)

    return Terms((family,), "trigonometric()")


def exponential() -> Terms:
    """exp(±k x) with a fitted rate, and x log(k x) for positive variables."""

    def family(context: Context) -> Iterator[tuple[Expr, float]]:
        for v in context.variables:
            for sign in (-1, 1):
                yield sympy.exp(sign * context.shape(0.3 / v.size, 10 / v.size) * v.x), 3
            if v.low > 0:
                yield v.x * sympy.log(context.shape(0.1 / v.size, 10 / v.size) * v.x), 3

    return Terms((family,), "exponential()")


def tanh() -> Terms:
    """tanh(k x) with a fitted gain."""

    def family(context: Context) -> Iterator[tuple[Expr, float]]:
        for v in context.variables:
            yield sympy.tanh(context.shape(0.5 / v.size, 20 / v.size) * v.x), 3

    return Terms((family,), "tanh()")


def relu() -> Terms:
    """relu(x), and a second kink at a fitted position."""

    def family(context: Context) -> Iterator[tuple[Expr, float]]:
        for v in context.variables:
            if v.low < 0 < v.high:
                yield _relu(v.x), 2
            yield _relu(v.x - v.low - context.shape(0.1 * v.span, 0.9 * v.span)), 3

    return Terms((family,), "relu()")


def rational() -> Terms:
    """Saturating terms without poles in the data: x/(K + x) if x ≥ 0, and xⁿ/(K + x²)."""

    def family(context: Context) -> Iterator[tuple[Expr, float]]:
        for v in context.variables:
            shared = [v.x / (hill := context.shape(1e-3 * v.size**2, 30 * v.size**2) + v.x**2)]
            yield from ((top / hill, 3) for top in (1, v.x**2))
            if v.low >= 0:
                shared.append(v.x / (context.shape(0.01 * v.size, 10 * v.size) + v.x))
            for term in shared:
                yield term, 3
                yield from ((y * term, 3.5) for y in context.partners(v))

    return Terms((family,), "rational()")


def custom(*expressions: Expr, **constants: float) -> Terms:
    """Your own SymPy expressions in the variables, the inputs and `t`.

    Keywords name positive constants to be fitted, with first guesses: `custom(x / (K + x), K=2)`.
    """
    if not all(isinstance(expression, Expr) for expression in expressions):
        raise InputError("Custom terms must be SymPy expressions: text is never evaluated.")
    if not all(guess > 0 for guess in constants.values()):
        raise InputError("Fitted constants are positive: put the sign into the expression.")

    def family(context: Context) -> Iterator[tuple[Expr, float]]:
        shapes = {name: context.shape(guess / 3, guess * 3) for name, guess in constants.items()}
        for expression in expressions:
            # Matching by name ignores assumptions such as `real=True`.
            plain = {s: shapes.get(s.name, Symbol(s.name)) for s in expression.free_symbols}
            yield expression.xreplace(plain), 2

    return Terms((family,), f"custom({', '.join(map(str, expressions))})")


def default(variables: int) -> Terms:
    """As much as can be searched quickly for this many variables and inputs."""
    room = {5: 21, 4: 35, 3: 120, 2: 231, 1: np.inf}
    degree = next(n for n, most in room.items() if comb(variables + n, n) <= most)
    if variables > 2 * MAX_COUPLED:
        return polynomials(degree)
    return polynomials(degree) + trigonometric() + rational() + exponential() + tanh()
