"""The result of `identify`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from xai_rebel.core import printing
from xai_rebel.core.equations import Equations
from xai_rebel.core.front import FAITHFUL, ROUGH, OnAFront, TrustLevel
from xai_rebel.core.plain import plain
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.fitting.confirmation import solver_gap
from xai_rebel.fitting.outliers import Outlier
from xai_rebel.identification.wording import describe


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
    """One model of the front. Errors are 1 − R² of free runs, and variables count equally.

    `run_error` is that of one run through each trial, which stays within a standard deviation of
    the first for `steps_followed`. `training_error` is that of runs which restart at the Fit's
    `horizon`. Rounding the equations to `digits` changes neither R².
    """

    system: Equations
    terms: tuple[Term, ...]
    training_error: float
    held_out_error: float
    is_bounded: bool
    run_error: float | None = None
    steps_followed: int = 0
    digits: int = printing.DIGITS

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

    @property
    def barely_moves(self) -> bool:
        return self.baseline * self.variance < 2 * self.noise + 0.01


@dataclass(frozen=True)
class NoiseFound:
    """Each measurement's standard deviation, and σ in dx = f dt + σ dW or, for a map, per step.

    `misfit` is about the share of the forecast errors that earlier ones predict, which for noise is
    zero. Data are resolved if they move little between samples.
    """

    observation_std: tuple[float, ...]
    diffusion: tuple[float, ...]
    misfit: float
    is_resolved: bool


@dataclass(frozen=True)
class RunnerUp:
    """Other equations, and by how much their score is worse; under about 6 they are rivals."""

    equations: tuple[str, ...]
    score_gap: float


@dataclass(frozen=True, repr=False)
class Fit(OnAFront[Solution]):
    """Equations for a time series, with what is known of how far to trust them.

    Measured runs start from `states`, one `(time, state)` array for each trial. These are the
    samples where the data are clean, and else estimates, as they are for hidden variables.
    """

    held_out: HeldOut
    runners_up: tuple[RunnerUp, ...]
    data: Trajectories
    noise: NoiseFound | None = None
    outliers: tuple[Outlier, ...] = ()
    states: tuple[np.ndarray, ...] = ()
    horizon: int = 0

    @property
    def hidden(self) -> tuple[str, ...]:
        """The variables that were added to the measured ones."""
        return self.system.names[len(self.data.names) :]

    @property
    def held_out_error(self) -> float:
        return self.model.held_out_error

    @property
    def digits(self) -> int:
        return self.model.digits

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.model.terms

    @property
    def dynamics_found(self) -> bool:
        """False if white noise or a random walk accounts for the data."""
        return self.size > 0 or bool(self.noise and self.noise.misfit)

    @property
    def trust_level(self) -> TrustLevel:
        """By the errors of free runs, beyond what noise accounts for."""
        held_out = self.held_out
        # As a share of the whole series' variance, since a quiet end magnifies any error.
        error = max(self.held_out_error * held_out.variance, self.model.training_error)
        # However much is put down to noise, equations that explain nothing have not been tested.
        if not (self.size and error < min(0.5 + held_out.noise, 1.0)):
            return "untrusted"
        is_tested = not held_out.barely_moves and self.held_out_error <= 0.9 * held_out.baseline
        is_close = max(error, self.held_out_error) <= min(FAITHFUL + held_out.noise, ROUGH)
        # Restarts are fair to the right equations under chaos or noise, but would hide misfit.
        is_right = not (self.noise and self.noise.misfit)
        is_sound = is_right or (self.model.run_error or 0.0) <= FAITHFUL + held_out.noise
        return (
            "trusted" if is_close and is_tested and is_sound and self.model.is_bounded else "sketch"
        )

    @cached_property
    def solver_gap(self) -> float | None:
        """How far an independent solver's steps from the data lie from ours. A map has none."""
        states = torch.cat([torch.as_tensor(trial) for trial in self.states or self.data.states])
        return solver_gap(self.system, states, torch.cat(self.data.inputs))

    def to_dict(self) -> dict[str, Any]:
        names = "held_out runners_up solver_gap noise outliers hidden horizon dynamics_found"
        extras = {name: getattr(self, name) for name in (*names.split(), "trust_level")}
        system = {"start": self.system.start, "smooth_inputs": self.system.smooth_inputs}
        return super().to_dict() | plain(extras | system)

    def __str__(self) -> str:
        return describe(self)
