"""The interface that networks, fitted equations and drifts share, and their simulation."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from xai_rebel.core.data_fit import DataFit
from xai_rebel.core.errors import InputError
from xai_rebel.core.trajectories import Trajectories

Kind = Literal["map", "flow"]
ESCAPE_RADIUS = 1e9


class TermWeight(NamedTuple):
    """Where a printed coefficient is stored: it equals `weights[position] + offset`."""

    weights: Tensor
    position: tuple[int, ...]
    offset: float = 0.0


class System(nn.Module, ABC):
    """Anything with a pure, batched, differentiable `step`, in float64.

    `dt` is the time that one step covers, and `start` the state `(state,)` that the system's
    own run begins from. An omitted input is zero. `output_names` is empty if nothing is read out.

    Only `step` is required. The other methods are all that analyses ask of a system, and a
    subclass overrides those that it can answer faster or more exactly.
    """

    kind: Kind = "map"
    dt: float = 1.0
    names: tuple[str, ...]
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    start: Tensor
    # What was detected in the file or the model that it was made from.
    description: str = ""
    # Its output is its model's, and not just the state of a recurrent layer.
    has_own_output: bool = False
    # How well it forecasts the data that it was trained on, if that is known.
    data_fit: DataFit | None = None
    _radius: Tensor | None = None

    @abstractmethod
    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        """The state one `dt` later: `(..., state)` and `(..., input)` give `(..., state)`."""

    def field(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        """dx/dt of a flow; for a map, the change over one step. Zero at a fixed point."""
        return self.step(state, input) - state

    def forward(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        return self.step(state, input)

    def observe(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        """`(..., time, state)` to `(..., time, output)`, where `inputs` have just led to them."""
        return states[..., :0]

    @property
    def reads_input(self) -> bool:
        """Whether the input has a direct share in the output."""
        return False

    def check_output(self) -> None:
        """Raises whatever the system's file left open about its output."""

    def token_table(self) -> Tensor | None:
        """`(token, input)`, if the system's model takes tokens."""
        return None

    def jacobian(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        """∂step/∂state as `(batch, next state, state)`."""
        return _derivatives(self.step, states, inputs)

    def escape_radius(self) -> Tensor:
        """A run has diverged once a variable exceeds its entry in size."""
        if self._radius is not None:
            return self._radius.to(self.start)
        return ESCAPE_RADIUS * self.start.abs().clamp(min=1.0)

    def run(self, starts: Tensor, steps: int, inputs: Tensor | None = None) -> Tensor:
        """`steps` samples, the starts first, as `(trial, time, state)`; NaN once diverged.

        Inputs are `(trial, time, input)`. Subclasses override this with compiled loops.
        """
        states = starts.new_empty(len(starts), steps, starts.shape[1])
        states[:, 0] = state = starts.detach()
        with torch.no_grad():
            for k in range(1, steps):
                state = self.step(state, None if inputs is None else inputs[:, k - 1])
                states[:, k] = state
        escaped = ~(states.abs() < self.escape_radius()).all(-1)
        return states.masked_fill_(escaped.cummax(1).values[..., None], torch.nan)

    @property
    def is_autonomous(self) -> bool:
        """Whether the step is the same at all times."""
        return True

    @property
    def is_ensemble(self) -> bool:
        """Whether it holds several models, one for each trial."""
        return False

    @property
    def has_fast_run(self) -> bool:
        """Whether `run` beats a Python loop over `step`."""
        return type(self).run is not System.run

    @property
    def has_fast_jacobian(self) -> bool:
        """Whether `change_jacobian` beats finite differences."""
        return self.kind == "map" and type(self).jacobian is not System.jacobian

    def typical_sizes(self) -> Tensor:
        """Each variable's order of magnitude, to which tolerances refer."""
        return torch.ones_like(self.start)

    def with_limits(self, sizes: Tensor, radius: Tensor) -> Self:
        """A view of the same weights, with this escape radius and any solver set to these sizes."""
        view = copy.copy(self)
        view._buffers, view._radius = dict(self._buffers), radius
        return view

    def resampled(self, dt: float) -> Self | None:
        """The same dynamics with another `dt`, or None if its steps are fixed."""
        return None

    def change_per_step(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        """The field at `(batch, state)` with time counted in steps; it need not carry gradients."""
        return self.field(states, inputs) * (self.dt if self.kind == "flow" else 1.0)

    def change_jacobian(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        """∂change_per_step/∂state as `(batch, change, state)`."""
        if self.kind == "map":
            return self.jacobian(states, inputs) - torch.eye(len(self.names)).to(states)
        return self.dt * _derivatives(self.field, states, inputs)

    def flow_with_jacobian(
        self, start: Tensor, times: np.ndarray, input: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """A flow's states at `times`, NaN if the solver fails, and ∂last state/∂start."""
        from scipy.integrate import solve_ivp  # slow to import, and maps do without

        size, held = len(start), None if input is None else input[None]

        def variational(_: float, flat: np.ndarray) -> np.ndarray:
            """x' = f(x), and v' = J(x) v for each direction v."""
            state, directions = torch.tensor(flat).to(start).view(-1, size).split([1, size])
            turned = directions @ self.change_jacobian(state, held)[0].T
            rates = torch.cat([self.change_per_step(state, held), turned]) / self.dt
            return rates.detach().cpu().numpy().ravel()

        first = np.vstack([start.cpu().numpy(), np.eye(size)]).ravel()
        solution = solve_ivp(
            variational, (times[0], times[-1]), first, "DOP853", times, rtol=1e-10, atol=1e-12
        )
        rows = torch.from_numpy(solution.y.T.reshape(-1, size + 1, size)).to(start)
        return rows[:, 0] * (1.0 if solution.success else torch.nan), rows[-1, 1:].T

    def relu_form(self) -> dict[str, Tensor] | None:
        """A, W, V, b, h, C with z' = A z + W relu(V z + b) + h + C u, if there is such a form."""
        return None

    def term_weights(self) -> dict[tuple[str, str], TermWeight]:
        """The coefficients by variable and term, if the system is a sum of named terms."""
        return {}


def simulate(
    system: System, starts: Any = None, steps: int | None = None, inputs: Any = None
) -> Trajectories:
    """Runs a system freely for `steps` samples, the first of which is the start.

    `starts` is `(state,)` or `(trial, state)`, by default the system's own. `inputs` is one
    constant `(input,)`, or `(time, input)`, or `(trial, time, input)`; their length is the
    default for `steps`.
    """
    check_system(system)
    size, width = len(system.names), len(system.input_names)
    first = torch.atleast_2d(_like(system, system.start if starts is None else starts))
    if first.ndim != 2 or first.shape[1] != size:
        raise InputError(f"The starts have shape {tuple(first.shape)}: pass (trial, {size}).")
    drive = torch.atleast_1d(_like(system, [0.0] * width if inputs is None else inputs))
    if width == 1 and drive.ndim == 1 and len(drive) > 1:
        drive = drive[:, None]  # a lone input over time
    if steps is None and drive.ndim > 1:
        steps = drive.shape[-2]
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise InputError("Cannot tell how long to simulate: pass a positive whole number as steps.")
    if drive.ndim == 1:
        drive = drive.expand(steps, -1)
    drive = drive[None] if drive.ndim == 2 else drive
    trials = max(len(first), len(drive))
    fits = drive.ndim == 3 and drive.shape[1] >= steps and drive.shape[2] == width
    if not fits or {len(first), len(drive)} - {1, trials}:
        raise InputError(
            f"The inputs have shape {tuple(drive.shape)}: pass ({len(first)}, {steps}, {width}) "
            "as (trial, time, input)."
        )
    drive = drive[:, :steps].expand(trials, -1, -1)
    states = system.run(first.expand(trials, -1), steps, None if inputs is None else drive)
    diverged = tuple(states[:, -1].isnan().any(-1).tolist())
    return Trajectories(
        tuple(states), tuple(drive), system.dt, system.names, system.input_names, diverged
    )


def check_system(system: Any) -> None:
    if not isinstance(system, System):
        raise InputError(
            f"Cannot run a {type(system).__name__}: pass a System, such as "
            "load_network(...), fit.system or explanation.system."
        )


@torch.enable_grad()
def _derivatives(function: Callable[..., Tensor], states: Tensor, inputs: Tensor | None) -> Tensor:
    """By plain autograd, since `torch.func.jacrev` takes seconds to import torch's compiler."""
    states, size = states.detach().clone().requires_grad_(), states.shape[1]
    # Each row depends on its own state alone, so one sum serves the whole batch.
    totals = (function(states, inputs) + 0 * states).sum(0)

    def rows(weights: Tensor) -> Tensor:
        return torch.autograd.grad(totals, states, weights, retain_graph=True)[0]

    return torch.vmap(rows, out_dims=1)(torch.eye(size).to(totals))


def _like(system: System, values: Any) -> Tensor:
    return torch.as_tensor(values, dtype=system.start.dtype, device=system.start.device)
