"""What every result with equations shares: a front of size against error, and a choice on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

import numpy as np
import sympy

from xai_rebel.core import printing
from xai_rebel.core.display import Displayed
from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.plain import FORMAT

TrustLevel = Literal["trusted", "sketch", "untrusted"]
# The largest errors, as 1 − R², at which a result is trusted and is still a sketch.
FAITHFUL, ROUGH = 0.1, 0.35


class Point(Protocol):
    @property
    def system(self) -> Equations: ...

    def to_dict(self) -> dict[str, Any]: ...


P = TypeVar("P", bound=Point)


@dataclass(frozen=True, repr=False)
class OnAFront(Displayed, Generic[P]):
    """`front` holds models of growing size, and `chosen` indexes the one that is the result."""

    front: tuple[P, ...]
    chosen: int
    settings: dict[str, Any]
    seed: int

    @property
    def model(self) -> P:
        return self.front[self.chosen]

    @property
    def system(self) -> Equations:
        """The equations as an `nn.Module`."""
        return self.model.system

    @property
    def size(self) -> int:
        return self.system.size

    @property
    def equations(self) -> list[str]:
        return printing.sides(self.system)

    def pick(self, max_terms: int) -> Self:
        """The result with the front's closest model of at most `max_terms` terms."""
        fitting = [k for k, point in enumerate(self.front) if point.system.size <= max_terms]
        if not fitting:
            raise InputError(
                f"No model has {max_terms} terms or fewer: "
                f"allow at least {self.front[0].system.size}."
            )
        return replace(self, chosen=fitting[-1])

    def capped(self, max_terms: int | None) -> Self:
        return self if max_terms is None or self.size <= max_terms else self.pick(max_terms)

    def to_sympy(self) -> dict[sympy.Symbol, sympy.Expr]:
        return printing.to_sympy(self.system)

    def to_latex(self) -> str:
        return printing.to_latex(self.system)

    def to_numpy(self) -> Callable[..., np.ndarray]:
        return printing.to_numpy(self.system)

    def to_dict(self) -> dict[str, Any]:
        front = [
            {
                "size": point.system.size,
                "equations": printing.sides(point.system),
                **point.to_dict(),
            }
            for point in self.front
        ]
        return {
            "format": FORMAT,
            "kind": self.system.kind,
            "dt": self.system.dt,
            "variables": list(self.system.names),
            "inputs": list(self.system.input_names),
            **front[self.chosen],
            "front": front,
            "chosen": self.chosen,
            "settings": self.settings,
            "seed": self.seed,
        }

    def __repr__(self) -> str:
        return str(self)


def r_squared(error: float) -> str:
    """1 − error for reading, rounded down so that it never flatters."""
    if not np.isfinite(error):
        return "diverges"
    digits = int(np.clip(np.ceil(-np.log10(max(error, 1e-9))) + 1, 2, 6))
    return f"R² {np.floor((1 - max(error, 1e-9)) * 10**digits) / 10**digits:.{digits}f}"
