"""What every result with equations shares: a front of size against error, and a choice on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, Self

import numpy as np
import sympy

from xai_rebel.core import latex, printing
from xai_rebel.core.display import Displayed
from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.grading import r_squared
from xai_rebel.core.plain import FORMAT

TrustLevel = Literal["trusted", "sketch", "untrusted"]
# The largest errors, as 1 − R², at which a result is trusted and is still a sketch.
FAITHFUL, ROUGH = 0.1, 0.35


class Point(Protocol):
    @property
    def system(self) -> Equations: ...

    @property
    def held_out_error(self) -> float: ...

    def to_dict(self) -> dict[str, Any]: ...


class Front[P: Point](tuple[P, ...]):
    """A tuple of models that prints as a table."""

    chosen: int | None = None

    def __repr__(self) -> str:
        lines = ["terms  variables  on unseen data"]
        for k, point in enumerate(self):
            system, mark = point.system, "  (chosen)" * (k == self.chosen)
            score = r_squared(point.held_out_error)
            lines.append(f"{system.size:5}  {len(system.names):9}  {score}{mark}")
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class OnAFront[P: Point](Displayed):
    """`front` holds models of growing size, and `chosen` indexes the one that is the result."""

    front: tuple[P, ...]
    chosen: int
    settings: dict[str, Any]
    seed: int

    def __post_init__(self) -> None:
        front = Front(self.front)
        front.chosen = self.chosen
        object.__setattr__(self, "front", front)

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
    def digits(self) -> int:
        """How many significant digits the equations are shown with."""
        return printing.DIGITS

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
        return latex.to_latex(self.system, self.digits)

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
