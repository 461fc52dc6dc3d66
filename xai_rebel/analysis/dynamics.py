"""A system at a constant input, in the dimensionless form that every analysis works on."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from scipy.integrate import solve_ivp
from torch import Tensor

from xai_rebel.core.arrays import Array, device_of, on_host, sent_to
from xai_rebel.core.distances import spread_out
from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.placement import Placement
from xai_rebel.core.system import System, check_system

# Growth rates per step below this cannot be told from rounding.
NEUTRAL = 1e-9
# Beyond this many variables, Jacobians are too dear to form at every step or iteration.
LARGE = 48
# A fixed point this close to a kink of a relu, relative to its size, lies on it.
KINK_WIDTH = 1e-9
FLOW_SAMPLES = 720
# Farther out, rounding exceeds the tolerance of the solver.
FLOW_RADIUS = 1e6


class _GuardedFlow(Equations):
    """Gives up on a run early, since an adaptive solver crawls on its way to infinity.

    The solver's allowance of steps grows with the samples asked for, so it gets `piece` at a time.
    """

    def __init__(self, flow: Equations, radius: Tensor, looseness: float, piece: int) -> None:
        super().__init__(flow.expansion, "flow", flow.dt, flow.start, looseness * flow.scale)
        self.radius, self.piece = radius, piece

    def escape_radius(self) -> Tensor:
        return self.radius

    def run(
        self, starts: Tensor, steps: int, inputs: Tensor | None = None, times: Any = None
    ) -> Tensor:
        states = starts.new_full((len(starts), steps, starts.shape[1]), torch.nan)
        states[:, 0] = starts
        for first in range(0, steps - 1, self.piece):
            alive, count = states[:, first, 0].isfinite(), min(self.piece + 1, steps - first)
            if alive.any():
                held = None if inputs is None else inputs[: int(alive.sum()), :count]
                piece = super().run(states[alive, first], count, held)
                states[alive, first : first + count] = piece
        return states


class Dynamics:
    """States are NumPy arrays in units of the system's `scale`, and time is counted in steps.

    That keeps every tolerance independent of the user's units, and is the one place where maps
    and flows differ in how they are evaluated.
    """

    def __init__(self, system: System, input: Any = None, start: Any = None) -> None:
        _check_analysable(system)
        self.system, self.size, self.is_flow = system, len(system.names), system.kind == "flow"
        self.scale = getattr(system, "scale", torch.ones(self.size)).double().cpu().numpy()
        width = len(system.input_names)
        self.input = _vector([0.0] * width if input is None else input, width, "input")
        own = system.start if start is None else start
        self.start = _vector(own, self.size, "start") / self.scale
        # A map whose increment is the field: for equations, that gives a compiled Jacobian.
        self._increments = None if self.is_flow else system
        self._fine = self._rough = system
        self._placed = cache(Placement)
        if self.is_flow and isinstance(system, Equations):
            per_step = Expansion(system.expansion.library, system.expansion.weights * system.dt)
            self._increments = Equations(per_step, "map", 1.0, system.start, system.scale)
            radius = torch.from_numpy(FLOW_RADIUS * self.scale * (1 + abs(self.start)))
            self._fine = _GuardedFlow(system, radius, looseness=1.0, piece=512)
            self._rough = _GuardedFlow(system, radius, looseness=1e4, piece=16)

    def run(self, starts: np.ndarray, steps: int, rough: bool = False) -> np.ndarray:
        """`(trial, time, state)`, the starts first; NaN once diverged.

        A `rough` run of a flow is integrated just well enough to see where it goes.
        """
        system = self._placed(self._rough if rough else self._fine)
        states = system.run(self._states(starts).cpu(), steps, self._inputs(len(starts), steps))
        return np.divide(values := states.numpy(), self.scale, out=values)

    def stepper(self, count: int) -> tuple[torch.device | None, Callable[[Array], Array]]:
        """The device that suits `(count, state)` points, and one step for points that are there."""
        system = self._placed(self._fine).for_work(count)
        scale, held = torch.from_numpy(self.scale).to(system.start), self._inputs(count, 2)
        inputs, device = None if held is None else held.to(system.start), device_of(system.start)

        @torch.no_grad()
        def step(points: Array) -> Array:
            states = torch.as_tensor(points) * scale
            if self.is_flow or isinstance(system, Equations):
                return sent_to(device, system.run(states, 2, inputs)[:, 1] / scale)
            return sent_to(
                device, system.step(states, None if inputs is None else inputs[:, 0]) / scale
            )

        return device, step

    def field(self, points: np.ndarray) -> np.ndarray:
        """The change per step at `(point, state)`."""
        states = self._states(points)
        if isinstance(self._increments, Equations):
            change = self._increments.run(states, 2, self._inputs(len(points), 2))[:, 1] - states
        else:
            change = self._field_per_step(states, self._inputs(len(points)))
        return change.detach().cpu().numpy() / self.scale

    def field_jacobian(self, points: np.ndarray) -> np.ndarray:
        if self._increments is not None:
            return self._jacobian_of(self._increments, points) - np.eye(self.size)
        inputs = self._inputs(len(points))
        axes = (0, None if inputs is None else 0)
        derivative = torch.vmap(torch.func.jacrev(self._field_per_step), axes)
        return self._rescaled(derivative(self._states(points), inputs))

    def quick_field_jacobian(self, points: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """Good to about 1e-7: where only autograd is on offer, finite differences are faster."""
        own = self._increments
        if self.size > LARGE or (own and type(own).jacobian is not System.jacobian):
            return self.field_jacobian(points)
        gaps = 1e-7 * (1 + length(points))[:, None, None]
        shifted = (points[:, None] + gaps * np.eye(self.size)).reshape(-1, self.size)
        changes = self.field(shifted).reshape(len(points), self.size, -1) - fields[:, None]
        return (changes / gaps).transpose(0, 2, 1)

    def step_jacobian(self, points: np.ndarray) -> np.ndarray:
        return self._jacobian_of(self.system, points)

    def transport(self, point: np.ndarray, steps: float) -> tuple[np.ndarray, np.ndarray]:
        """The path over `steps` steps, both ends included, and ∂end/∂point.

        For a flow, `steps` need not be whole and the path has `FLOW_SAMPLES` intervals.
        """
        identity = np.eye(self.size)
        if not self.is_flow:
            path = self.run(point[None], int(steps) + 1)[0]
            factors = self.step_jacobian(np.nan_to_num(path[:-1]))
            return path, reduce(lambda product, factor: factor @ product, factors, identity)
        times = np.linspace(0, steps, FLOW_SAMPLES + 1)
        if isinstance(self._fine, Equations):
            start, inputs = self._states(point[None]), self._inputs(1, len(times))
            out = self._fine.roll_out(start, len(times), inputs, times * self.system.dt, "start")
            return out[0, ..., 0].cpu().numpy() / self.scale, self._rescaled(out[0, -1, :, 1:])

        def variational(_: float, flat: np.ndarray) -> np.ndarray:
            rows = flat.reshape(-1, self.size)
            return np.vstack([self.field(rows[:1]), rows[1:] @ self.field_jacobian(rows[:1])[0].T])

        first, tolerances = np.vstack([point, identity]).ravel(), {"rtol": 1e-10, "atol": 1e-12}
        solution = solve_ivp(
            lambda *a: variational(*a).ravel(), (0, steps), first, "DOP853", times, **tolerances
        )
        rows = solution.y.T.reshape(-1, self.size + 1, self.size)
        return rows[:, 0] * (1.0 if solution.success else np.nan), rows[-1, 1:].T

    def modes(self, points: np.ndarray) -> np.ndarray:
        """Growth rate + i·angular frequency per step, as `(point, mode)`, slowest mode first.

        On a kink no Jacobian decides stability, so there the leading rate is measured.
        """
        slant = np.cos(np.arange(1.0, self.size + 1))
        nudges = KINK_WIDTH * (1 + length(points))[:, None] * slant
        left, right = (np.nan_to_num(self.field_jacobian(points + n)) for n in (nudges, -nudges))
        values = np.linalg.eigvals((left + right) / 2)
        modes = slowest_first(values + 0j if self.is_flow else logarithm(values + 1))
        bends, slopes = (abs(part).max((1, 2)) for part in (left - right, left + right))
        for k in np.flatnonzero(bends > 1e-4 * slopes + 1e-6):
            rate, rates = self._growth_beside(points[k], bends[k] + slopes[k]), modes[k].real
            rates[:] = np.where(rates == rates[0], rate, np.minimum(rates, rate))
        return modes

    def _growth_beside(self, point: np.ndarray, pace: float) -> float:
        """The growth per step of the most lasting of many small nudges."""
        gap, stride = 1e3 * KINK_WIDTH * (1 + length(point)), int(np.clip(4 / pace, 1, 64))
        offsets, gains = np.random.default_rng(0).normal(size=(16, self.size)), []
        for _ in range(256):
            offsets *= (gap / length(offsets).clip(1e-150))[:, None]
            ends = self.run(np.vstack([point, point + offsets]), stride + 1)[:, -1]
            offsets = np.nan_to_num(ends[1:] - ends[0])
            gains.append(np.log(length(offsets).clip(1e-16 * gap) / gap))
        # The window hides the first turning of the nudges, and their swelling within each cycle.
        return float(np.average(gains, 0, np.hanning(len(gains)) ** 2).max() / stride)

    def _field_per_step(self, states: Tensor, inputs: Tensor | None) -> Tensor:
        return self.system.field(states, inputs) * (self.system.dt if self.is_flow else 1.0)

    def _jacobian_of(self, system: System, points: np.ndarray) -> np.ndarray:
        at = self._states(points), self._inputs(len(points))
        return self._rescaled(self._placed(system).jacobian(*at))

    def _rescaled(self, jacobians: Tensor) -> np.ndarray:
        return on_host(jacobians) * (self.scale / self.scale[:, None])

    def _states(self, points: np.ndarray) -> Tensor:
        return torch.from_numpy(points * self.scale).to(self.system.start)

    def _inputs(self, *shape: int) -> Tensor | None:
        if not self.input.any():
            return None
        return torch.from_numpy(self.input).to(self.system.start).expand(*shape, -1)


def length(vectors: np.ndarray) -> np.ndarray:
    """The Euclidean norm along the last axis."""
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def logarithm(multipliers: np.ndarray) -> np.ndarray:
    """The complex logarithm, kept finite: a zero multiplier is rounding of a tiny one."""
    return np.log(np.where(abs(multipliers) < 1e-16, 1e-16, multipliers) + 0j)


def slowest_first(modes: np.ndarray) -> np.ndarray:
    return np.sort(modes)[..., ::-1]


def thinned(states: np.ndarray, count: int) -> np.ndarray:
    return states[spread_out(len(states), count)]


def _check_analysable(system: Any) -> None:
    check_system(system)
    if not getattr(system, "is_autonomous", True):
        raise InputError(
            "The equations contain the time t, so they have no fixed points or attractors: "
            "make the forcing an input, or fit them without t."
        )
    if isinstance(system, Equations) and system.expansion.weights.ndim > 2:
        raise InputError("The equations hold a batch of weights: analyse one model at a time.")


def _vector(values: Any, size: int, what: str) -> np.ndarray:
    remedy = f"pass {size} finite number{'s' * (size != 1)}" if size else "this system takes none"
    try:
        held = values.detach().cpu().numpy() if isinstance(values, Tensor) else values
        vector = np.array(held, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(f"The {what} is not a list of numbers: {remedy}.") from None
    if vector.shape != (size,):
        raise InputError(f"The {what} has shape {vector.shape}: {remedy}.")
    if not np.isfinite(vector).all():
        raise InputError(f"The {what} contains NaN or infinity: {remedy}.")
    return vector
