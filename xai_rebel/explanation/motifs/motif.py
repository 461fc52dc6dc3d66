"""One claim about a mechanism."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from xai_rebel.core.names import listed
from xai_rebel.explanation.interventions import Effect

MotifKind = Literal["integrator", "filter", "memory", "oscillator", "gate", "ring"]


@dataclass(frozen=True)
class Motif:
    """`variables` are the coordinates that play the part, and `test` the intervention on it.

    `details` holds what applies of `inputs`, `time_constant`, `period`, `states`, `condition`,
    `drift_speed`, `gate` and `ratio`. Times are in units of `dt`.
    """

    kind: MotifKind
    variables: tuple[str, ...]
    text: str
    test: Effect
    details: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        parts = {"kind": self.kind, "variables": self.variables, "text": self.text}
        return parts | self.details | {"test": self.test}

    def __str__(self) -> str:
        return self.text


def subject(names: Sequence[str], verb: str) -> str:
    """As in "x0 holds" and "x0 and x1 hold"."""
    return f"{listed(names)} {verb}{'s' * (len(names) == 1)}"
