"""The result of `identify`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from xai_rebel.core import printing
from xai_rebel.core.equations import Equations
from xai_rebel.core.front import FAITHFUL, OnAFront, TrustLevel, r_squared
from xai_rebel.core.plain import plain
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.fitting.confirmation import describe_gap, solver_gap
from xai_rebel.identification.spikes import describe_spikes


@dataclass(frozen=True)
class Term:
    """One coefficient with its 95% interval, given that the terms are the right ones.

    `firmness` is the term's weight of evidence against dropping or replacing it, from 0 to 1.
    `interchangeable` are the terms that fit about as well in its place.
    """

    equation: str
    term: str
    coefficient: float
    interval: tuple[float, float]
    firmness: float
    interchangeable: tuple[str, ...]


@dataclass(frozen=True)
class Solution:
    """One model of the front. Errors are 1 − R² of free runs, and variables count equally."""

    system: Equations
    terms: tuple[Term, ...]
    training_error: float
    held_out_error: float
    is_bounded: bool

    def to_dict(self) -> dict[str, Any]:
        return plain({name: value for name, value in vars(self).items() if name != "system"})


@dataclass(frozen=True)
class HeldOut:
    """The samples that were set aside, and the steps between restarts of a run through them.

    `baseline` is the error of standing still there. Their `variance`, and that of the `noise`,
    are shares of the whole series'.
    """

    samples: int
    horizon: int
    baseline: float
    noise: float
    variance: float = 1.0


@dataclass(frozen=True)
class RunnerUp:
    """Other equations, and by how much their score is worse; under about 6 they are rivals."""

    equations: tuple[str, ...]
    score_gap: float


@dataclass(frozen=True, repr=False)
class Fit(OnAFront[Solution]):
    """Equations for a time series, with what is known of how far to trust them."""

    held_out: HeldOut
    runners_up: tuple[RunnerUp, ...]
    data: Trajectories

    @property
    def held_out_error(self) -> float:
        return self.model.held_out_error

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.model.terms

    @property
    def dynamics_found(self) -> bool:
        return self.size > 0

    @property
    def trust_level(self) -> TrustLevel:
        """By the errors of free runs, beyond what noise accounts for."""
        held_out = self.held_out
        # As a share of the whole series' variance, since a quiet end magnifies any error.
        error = max(self.held_out_error * held_out.variance, self.model.training_error)
        if not (self.dynamics_found and error < 0.5 + held_out.noise):
            return "untrusted"
        is_tested = not self._barely_moves and self.held_out_error <= 0.9 * held_out.baseline
        is_close = max(error, self.held_out_error) <= FAITHFUL + held_out.noise
        return "trusted" if is_close and is_tested and self.model.is_bounded else "sketch"

    @property
    def _barely_moves(self) -> bool:
        return self.held_out.baseline * self.held_out.variance < 2 * self.held_out.noise + 0.01

    @cached_property
    def solver_gap(self) -> float | None:
        """How far an independent solver's steps from the data lie from ours. A map has none."""
        return solver_gap(self.system, torch.cat(self.data.states), torch.cat(self.data.inputs))

    def to_dict(self) -> dict[str, Any]:
        extras = {name: getattr(self, name) for name in ("held_out", "runners_up", "solver_gap")}
        verdicts = {"dynamics_found": self.dynamics_found, "trust_level": self.trust_level}
        return super().to_dict() | plain(extras) | verdicts

    def __str__(self) -> str:
        held_out, error = self.held_out, self.held_out_error
        summary = (
            f"{self.size} terms. Free run on {held_out.samples} held-out samples, "
            f"{held_out.horizon} steps at a time: {r_squared(error)}. "
            f"From the start of the data: {r_squared(self.model.training_error)}."
        )
        equations = [f"  {line}" for line in printing.lines(self.system)]
        return "\n".join([summary, *self._cautions(), "", *equations, *self._table()])

    def _cautions(self) -> list[str]:
        held_out, error = self.held_out, self.held_out_error
        overall, trusted = error * held_out.variance, self.trust_level != "untrusted"
        spikes = [] if trusted else describe_spikes(self.data)
        if not self.dynamics_found:
            return [
                "No dynamics were found: no term explains the data better than a constant.",
                *spikes,
            ]
        barely_moves = self._barely_moves
        cautions = {
            "Do not trust these equations: they miss most of what the data do.": not trusted,
            "The held-out data barely move, so they are a weak test: the error there is "
            f"{100 * overall:.2g}% of the whole series' variance.": barely_moves,
            "There they do no better than standing still.": not barely_moves
            and error > 0.9 * held_out.baseline,
            f"Noise alone limits the fit to about {r_squared(held_out.noise)}.": held_out.noise
            > 0.01,
            "Run far past the data, the equations grow without bound.": not self.model.is_bounded,
        }
        raised = [text for text, applies in cautions.items() if applies]
        return raised + describe_gap(self.solver_gap) + spikes

    def _table(self) -> list[str]:
        rows = [("equation", "term", "coefficient", "firmness", "")]
        for term in self.terms:
            spread = np.ptp(term.interval) / 2
            rivals = ", ".join(term.interchangeable[:3])
            note = f"the data can't tell it from {rivals}" if rivals else ""
            value = f"{term.coefficient:.4g} ± {spread:.2g}"
            rows.append((term.equation, term.term, value, f"{term.firmness:.2f}", note))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return ["", *table] if self.terms else []
