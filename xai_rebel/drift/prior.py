"""The Hilbert-space approximation of a Gaussian process (Solin and Särkkä, 2020)."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import sympy

from xai_rebel.core.errors import InputError
from xai_rebel.core.library import Library
from xai_rebel.drift.field_kernels import GRID_AXES, Grid
from xai_rebel.drift.observations import Observations, per_axis

MOST_VARIABLES = GRID_AXES
MOST_COEFFICIENTS = 4096
DEFAULT_SIZE = {1: 32, 2: 12, 3: 7}
# The box over the data's range. Every sine vanishes at the walls, so they must stand well back.
MARGIN = {1: 2.5, 2: 2.0, 3: 1.75}


@dataclass(frozen=True)
class HSGP:
    """The prior f_d = amplitude_d · Φ(x) (√S ⊙ β_d) with β ~ N(0, I).

    Φ are the Laplacian's eigenfunctions on `centre ± box`, `size` of them per axis, and S is the
    spectral density of the Matérn kernel of smoothness `nu` (`math.inf` gives the RBF kernel).
    `length_scale`, `box`, `amplitude` and `centre` take one number, or one per variable. What is
    None comes from the data, except that a given box is centred on zero.
    """

    nu: float = 2.5
    length_scale: Any = None
    box: Any = None
    size: int | None = None
    amplitude: Any = None
    centre: Any = None

    def __post_init__(self) -> None:
        if not self.nu > 0:
            raise InputError(f"nu is {self.nu}: pass a positive number, or inf for the RBF kernel.")
        if self.size is not None and not (self.size >= 1 and self.size % 1 == 0):
            raise InputError(f"size is {self.size}: pass a positive whole number.")

    def completed(self, observed: Observations) -> HSGP:
        """Every setting as one number per variable, with first guesses for the missing ones."""
        count = observed.size
        size = int(self.size or DEFAULT_SIZE[count])
        if count * size**count > MOST_COEFFICIENTS:
            raise InputError(
                f"size={size} gives {count * size**count} coefficients in {count} dimensions: "
                f"lower it until there are at most {MOST_COEFFICIENTS}."
            )

        def setting(name: str, guess: Any, above: float = 0.0) -> np.ndarray:
            given = getattr(self, name)
            return per_axis(guess if given is None else given, count, name, above)

        states, hidden = observed.rough_states(), observed.hidden()
        middle = (states.min(0) + states.max(0)) / 2
        centre = setting("centre", middle if self.box is None else 0.0, -np.inf)
        reach = np.abs(states - centre).max(0)
        reach[hidden] = np.ptp(states, axis=0)[~hidden].mean() / 2
        box = setting("box", MARGIN[count] * reach)
        if (reach >= box)[~hidden].any():
            raise InputError(
                f"The data reach {reach.max():.3g} from the centre, outside the box: "
                "widen it, or leave box unset."
            )
        rate = observed.per_state(observed.jumps()) / observed.interval
        length_scale, amplitude = setting("length_scale", box / 2), setting("amplitude", rate)
        return HSGP(self.nu, length_scale, box, size, amplitude, centre)

    # The methods below need a completed prior.

    def frequencies(self) -> np.ndarray:
        """`(term, variable)`: the square roots of each eigenvalue's parts."""
        orders = np.indices([self.size or 0] * len(self.box)).reshape(len(self.box), -1)[::-1].T
        return (orders + 1) * np.pi / (2 * self.box)

    def weight_std(self) -> np.ndarray:
        """The prior standard deviation of each product of sines, as flat `(equation, term)`."""
        nu, half = self.nu, len(self.box) / 2
        squares = ((self.frequencies() * self.length_scale) ** 2).sum(1)
        if math.isinf(nu):
            log_shape = -squares / 2
        else:
            log_shape = math.lgamma(nu + half) - math.lgamma(nu) - half * math.log(nu)
            log_shape = log_shape - (nu + half) * np.log1p(squares / (2 * nu))
        volume = (2 * np.pi) ** half * np.prod(self.length_scale / self.box)
        # The floor keeps an RBF's far tail from underflowing to zero.
        root_density = np.sqrt(volume) * np.exp(np.maximum(log_shape / 2, -100.0))
        return np.outer(self.amplitude, root_density).ravel()

    def log_scales(self) -> np.ndarray:
        return np.log(np.concatenate([self.amplitude, self.length_scale]))

    def with_log_scales(self, logs: np.ndarray) -> HSGP:
        amplitude, length_scale = np.split(np.exp(logs), 2)
        return replace(self, amplitude=amplitude, length_scale=length_scale)

    def contains(self, points: Any) -> np.ndarray:
        return (np.abs(np.asarray(points) - self.centre) < self.box).all(-1)

    def grid(self) -> Grid:
        counts = np.ones(GRID_AXES, np.int64)
        counts[: len(self.box)] = self.size or 0
        return Grid(counts, self.centre - self.box, np.pi / (2 * self.box))

    def library(self, names: Sequence[str]) -> Library:
        """The products of sines as SymPy terms, in the order of `frequencies`."""
        _, corner, frequency = self.grid()
        return _sines(tuple(names), tuple(corner), tuple(frequency), self.size)


@lru_cache(maxsize=4)
def _sines(
    names: tuple[str, ...], corner: tuple[float, ...], frequency: tuple[float, ...], size: int
) -> Library:
    axes = [
        [sympy.sin(j * base * (x - low), evaluate=False) for j in range(1, size + 1)]
        for x, low, base in zip(map(sympy.Symbol, names), corner, frequency, strict=True)
    ]
    terms = [sympy.Mul(*sines, evaluate=False) for sines in itertools.product(*axes[::-1])]
    return Library(names, (), terms)
