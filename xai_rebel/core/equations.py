"""Differential or difference equations as a System."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import sympy
import torch
from torch import Tensor
from torchdiffeq import odeint

from xai_rebel.core import rollout
from xai_rebel.core.errors import InputError
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.inputs import NO_BENDS, bends_of
from xai_rebel.core.kernels import Limits
from xai_rebel.core.library import Library
from xai_rebel.core.system import ESCAPE_RADIUS, Kind, System, TermWeight

TOLERANCE = 1e-10
STEPS_PER_SAMPLE = 2000.0


class Equations(System):
    """An Expansion as dx/dt (a flow) or as the change over one step (a map).

    `scale` is each variable's typical size; it makes tolerances independent of units. `step`
    is differentiable torch, while `run` and `jacobian` are compiled, for the CPU or for
    CUDA according to where the states are. A run interpolates the `smooth_inputs` between their
    samples, and holds the others.
    """

    scale: Tensor

    def __init__(
        self,
        expansion: Expansion,
        kind: Kind,
        dt: float,
        start: Any,
        scale: Any = 1.0,
        smooth_inputs: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.expansion, self.kind, self.dt = expansion, kind, dt
        self.smooth_inputs = tuple(smooth_inputs)
        self.names, self.input_names = expansion.library.names, expansion.library.input_names
        for name, value in (("start", start), ("scale", scale)):
            values = torch.as_tensor(value, dtype=torch.float64, device=expansion.weights.device)
            self.register_buffer(name, values.expand(len(self.names)).clone())

    @classmethod
    def from_sympy(
        cls,
        sides: dict[sympy.Symbol, Any],
        start: Any,
        *,
        kind: Kind = "flow",
        dt: float = 1.0,
        inputs: tuple[sympy.Symbol, ...] = (),
    ) -> Equations:
        """From each variable's dx/dt, or for a map its next value, as SymPy expressions."""
        changes = [
            sympy.expand_mul(
                sympy.S.Zero + side - (x if kind == "map" else 0)
            ).as_coefficients_dict()
            for x, side in sides.items()
        ]
        terms = list(dict.fromkeys(term for change in changes for term in change))
        weights = [[float(change.get(term, 0)) for change in changes] for term in terms]
        library = Library([x.name for x in sides], [u.name for u in inputs], terms)
        return cls(Expansion(library, torch.tensor(weights, dtype=torch.float64)), kind, dt, start)

    @property
    def size(self) -> int:
        """The number of terms; a map's lone x is not one."""
        return int(self.expansion.weights.count_nonzero())

    @property
    def is_smooth(self) -> np.ndarray:
        """Masks the inputs that are interpolated."""
        return np.isin(self.input_names, self.smooth_inputs)

    @property
    def is_autonomous(self) -> bool:
        return not self.expansion.library.is_timed.any()

    @property
    def is_ensemble(self) -> bool:
        return self.expansion.weights.ndim > 2

    @property
    def has_fast_jacobian(self) -> bool:
        return True

    def field(
        self, state: Tensor, input: Tensor | None = None, time: Tensor | float = 0.0
    ) -> Tensor:
        return self.expansion(state, input, time)

    def step(self, state: Tensor, input: Tensor | None = None, time: float = 0.0) -> Tensor:
        if self.kind == "map":
            return state + self.field(state, input, time)
        return (
            self.scale
            * odeint(
                lambda now, x: (
                    self.field(x * self.scale, input, time + now * self.dt) * (self.dt / self.scale)
                ),
                state / self.scale,
                state.new_tensor([0.0, 1.0]),
                rtol=TOLERANCE,
                atol=TOLERANCE,
            )[1]
        )

    def escape_radius(self) -> Tensor:
        if self._radius is not None:
            return super().escape_radius()
        return ESCAPE_RADIUS * self.scale + self.start.abs()

    def typical_sizes(self) -> Tensor:
        return self.scale

    def with_limits(self, sizes: Tensor, radius: Tensor) -> Self:
        view = super().with_limits(sizes, radius)
        view.scale = sizes.to(self.scale)
        return view

    def resampled(self, dt: float) -> Self | None:
        if self.kind == "map":
            return None
        view = self.with_limits(self.scale, self.escape_radius())
        view.dt = dt
        return view

    def term_weights(self) -> dict[tuple[str, str], TermWeight]:
        # A map stores increments, while its printed equations give the next state.
        return {
            (name, str(term)): TermWeight(
                self.expansion.weights, (row, i), float(self.kind == "map" and str(term) == name)
            )
            for i, name in enumerate(self.names)
            for row, term in enumerate(self.expansion.library.terms)
        }

    def run(
        self, starts: Tensor, steps: int, inputs: Tensor | None = None, times: Any = None
    ) -> Tensor:
        """As `System.run`, optionally sampled at `times`. Batched weights give one per trial."""
        return self.roll_out(starts, steps, inputs, times)[..., 0]

    def jacobian(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        return self.roll_out(states, 2, _held(inputs, 2), derivatives="start")[:, 1, :, 1:]

    def change_per_step(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        return self.roll_out(states, 2, _held(inputs, 2), euler=True)[:, 1, :, 0] - states

    def change_jacobian(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        out = self.roll_out(states, 2, _held(inputs, 2), derivatives="start", euler=True)
        return out[:, 1, :, 1:] - out[:, 0, :, 1:]

    def flow_with_jacobian(
        self, start: Tensor, times: np.ndarray, input: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        held = None if input is None else _held(input[None], len(times))
        out = self.roll_out(start[None], len(times), held, times, "start")[0]
        return out[..., 0], out[-1, :, 1:]

    def roll_out(
        self,
        starts: Tensor,
        steps: int,
        inputs: Tensor | None = None,
        times: Any = None,
        derivatives: Literal["none", "start"] = "none",
        euler: bool = False,
    ) -> Tensor:
        """`(trial, time, state, column)`: the state, then its derivatives by the start.

        With `euler`, a flow takes one Euler step per sample, which is how its field is compiled.
        """
        library, starts = self.expansion.library, starts.detach().double()
        weights = torch.atleast_2d(self.expansion.weights.detach().double().mT.flatten(-2))
        if weights.ndim > 2 or len(weights) not in (1, len(starts)):
            raise InputError(
                f"There are {len(starts)} starts for weights of shape "
                f"{tuple(self.expansion.weights.shape)}: pass one start for each model."
            )
        if euler and self.kind == "flow":
            weights = weights * self.dt
        columns = library.columns(library.weights(weights.any(0).cpu().numpy()))
        if shapes := list(library.shapes.values()):
            weights = torch.cat([weights, weights.new_tensor(shapes).expand(len(weights), -1)], 1)
        clock = self.dt * np.arange(float(steps)) if times is None else np.array(times, float)
        bends = NO_BENDS
        if inputs is not None and self.smooth_inputs and steps > 2:
            trials = inputs[:, :steps].detach().double().cpu().numpy()
            bends = np.concatenate([bends_of(clock, own, self.is_smooth) for own in trials])
        if inputs is None:
            firsts = np.zeros(len(starts), int)
            drive = starts.new_zeros(steps, len(self.input_names))
        else:
            firsts, clock = steps * np.arange(len(starts)), np.tile(clock, len(starts))
            drive = inputs[:, :steps].detach().double().flatten(0, 1)
        scale, radius = self.scale.cpu().numpy(), self.escape_radius().cpu().numpy()
        out = rollout.roll_out(
            library.program(columns),
            weights.index_select(1, torch.as_tensor(columns, device=weights.device)),
            starts,
            rollout.spans_of(firsts, steps),
            clock,
            drive,
            rollout.scheme_for("map" if euler else self.kind, TOLERANCE),
            Limits(TOLERANCE * scale, radius, STEPS_PER_SAMPLE),
            derivatives,
            bends=bends,
        )
        return torch.as_tensor(out).view(len(starts), steps, *out.shape[1:])


def _held(inputs: Tensor | None, steps: int) -> Tensor | None:
    """`(trial, input)` as constant `(trial, time, input)`."""
    return None if inputs is None else inputs[:, None].expand(-1, steps, -1)
