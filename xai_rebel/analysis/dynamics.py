"""A system at a constant input, in the dimensionless form that every analysis works on."""

import copy
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xai_rebel.analysis.eigenvalues import eigenvalues
from xai_rebel.core.arrays import Array, device_of, on_host, sent_to
from xai_rebel.core.distances import spread_out
from xai_rebel.core.errors import InputError
from xai_rebel.core.placement import Placement
from xai_rebel.core.system import ESCAPE_RADIUS, System, check_system

# Growth rates per step below this cannot be told from rounding.
NEUTRAL = 1e-9
# Beyond this many variables, Jacobians are too dear to form at every step or iteration.
LARGE = 48
# A fixed point this close to a kink of a relu, relative to its size, lies on it.
KINK_WIDTH, KINK_STRIDES = 1e-9, 256
FLOW_SAMPLES = 720
# Farther out, rounding exceeds the tolerance of the solver.
FLOW_RADIUS = 1e6
# A rough run's tolerance, as a multiple of the usual one.
ROUGH = 1e4
NUMBERS_AT_ONCE = 2_000_000


class Precision(NamedTuple):
    """What rounding allows, each relative to the size of a state."""

    still: float  # the speed of a fixed point
    rest: float  # the motion of a run at rest
    gap: float  # the distance for finite differences
    same: float  # the distance between two finds of one fixed point


DOUBLE, SINGLE = Precision(1e-12, 1e-11, 1e-7, 1e-6), Precision(5e-7, 3e-6, 3e-4, 2e-3)


class Dynamics:
    """States are NumPy arrays in units of `scale`, and time is counted in steps of `dt`.

    That keeps every tolerance independent of the user's units. Both begin as the system's own,
    and `in_units` changes them. A system whose steps cannot be lengthened keeps its `dt`, and its
    runs hold only `every` so-manieth step. `looseness` multiplies the tolerance of a flow's solver.
    """

    def __init__(
        self, system: System, input: Any = None, start: Any = None, looseness: float = 1.0
    ) -> None:
        _check_analysable(system)
        self.given, self.size, self.is_flow = system, len(system.names), system.kind == "flow"
        self.given_scale = on_host(system.typical_sizes().double())
        width = len(system.input_names)
        self.input = _vector([0.0] * width if input is None else input, width, "input")
        self._given_start = _vector(system.start if start is None else start, self.size, "start")
        self.can_resample = system.resampled(system.dt) is not None
        self._looseness, self._placed = looseness, cache(Placement)
        self._set_units(self.given_scale, system.dt)
        self.precision = SINGLE if self._rounds_to_single() else DOUBLE
        if self.can_resample:
            # An adaptive solver keeps a run at rest trembling by about its tolerance.
            self.precision = self.precision._replace(rest=1e-9 * looseness)

    @property
    def interval(self) -> float:
        """The time between two samples of a run."""
        return self.every * self.dt

    def in_units(self, scale: np.ndarray | None = None, interval: float = 0.0) -> Dynamics:
        """The same dynamics with another scale, or with another time between samples."""
        other = copy.copy(self)
        other._set_units(self.scale if scale is None else scale, interval or self.interval)
        return other

    def _set_units(self, scale: np.ndarray, interval: float) -> None:
        system = self.given.resampled(interval) or self.given
        self.scale, self.start = scale, self._given_start / scale
        self._latest_modes = np.empty(0), np.empty(0)
        self.dt, self.every = system.dt, max(round(interval / system.dt), 1)
        # A run has escaped once it is this many times as large as its scale and start.
        self.radius = FLOW_RADIUS if self.can_resample else ESCAPE_RADIUS
        sizes, reach = torch.from_numpy(scale), torch.from_numpy(scale + abs(self._given_start))
        if scale is not self.given_scale:
            system = system.with_limits(sizes, ESCAPE_RADIUS * reach)
        self.system = self._fine = self._rough = system
        if self.can_resample:
            self._fine = system.with_limits(self._looseness * sizes, self.radius * reach)
            self._rough = system.with_limits(ROUGH * sizes, self.radius * reach)

    def _rounds_to_single(self) -> bool:
        """Whether the step is worked out in float32, as a user's own function may be."""
        if self.is_flow or self.system.has_fast_run:
            return False
        points = self._states(self.start + np.cos(np.arange(4.0 * self.size)).reshape(4, -1) / 3)
        with torch.no_grad():
            ends = self.system.step(points, self._inputs(4))
        return torch.equal(ends, ends.float().to(ends)) and not torch.equal(ends, ends.half())

    def run(self, starts: np.ndarray, samples: int, rough: bool = False) -> np.ndarray:
        """`(trial, time, state)`, the starts first; NaN once diverged.

        A `rough` run of a flow is integrated just well enough to see where it goes.
        """
        if self.can_resample:
            # An adaptive solver crawls on its way to infinity, and its allowance of steps grows
            # with the samples asked for. Short pieces make it give up early.
            piece = 16 if rough else 512
        elif self.every > 1:
            piece = max(NUMBERS_AT_ONCE // (self.every * starts.size), 1)
        else:
            return self._run_steps(starts, samples, rough)
        states = np.full((len(starts), samples, self.size), np.nan)
        states[:, 0] = starts
        for first in range(0, samples - 1, piece):
            alive, count = np.isfinite(states[:, first, 0]), min(piece, samples - 1 - first)
            if alive.any():
                path = self._run_steps(states[alive, first], count * self.every + 1, rough)
                states[alive, first : first + count + 1] = path[:, :: self.every]
        return states

    def advance(self, starts: np.ndarray, samples: int) -> np.ndarray:
        """Eight samples from the end of each rough run, the last one final."""
        pieces = -(-samples * starts.size // NUMBERS_AT_ONCE)
        for _ in range(pieces):
            path = self.run(starts, -(-samples // pieces) + 1, rough=True)
            starts = path[:, -1]
        return path[:, np.linspace(0.75 * (path.shape[1] - 1), path.shape[1] - 1, 8).astype(int)]

    def _run_steps(self, starts: np.ndarray, steps: int, rough: bool = False) -> np.ndarray:
        system = self._placed(self._rough if rough else self._fine)
        states = system.run(self._states(starts).cpu(), steps, self._inputs(len(starts), steps))
        values = states.numpy()
        return values if (self.scale == 1).all() else np.divide(values, self.scale, out=values)

    def steps_along(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        """Every state of a run, in pieces, given its consecutive samples."""
        if self.every == 1:
            yield samples
            return
        pieces = -(-samples.size * self.size * self.every // NUMBERS_AT_ONCE)
        for piece in np.array_split(samples, min(pieces, len(samples))):
            yield self._run_steps(piece, self.every).reshape(-1, self.size)

    def stepper(self, count: int) -> tuple[torch.device | None, Callable[[Array], Array]]:
        """The device that suits `(count, state)` points, and one step for points that are there."""
        system = self._placed(self._fine).for_work(count)
        scale, held = torch.from_numpy(self.scale).to(system.start), self._inputs(count, 2)
        inputs, device = None if held is None else held.to(system.start), device_of(system.start)

        @torch.no_grad()
        def step(points: Array) -> Array:
            states = torch.as_tensor(points) * scale
            if self.is_flow:
                return sent_to(device, system.run(states, 2, inputs)[:, 1] / scale)
            change = system.change_per_step(states, None if inputs is None else inputs[:, 0])
            return sent_to(device, (states + change) / scale)

        return device, step

    @torch.no_grad()
    def field(self, points: np.ndarray) -> np.ndarray:
        """The change per step at `(point, state)`."""
        change = self.system.change_per_step(self._states(points), self._inputs(len(points)))
        return on_host(change) / self.scale

    def is_still(self, points: np.ndarray, speeds: np.ndarray) -> np.ndarray:
        return speeds <= self.precision.still * (1 + length(points))

    def field_jacobian(self, points: np.ndarray) -> np.ndarray:
        system = self._placed(self.system).for_work(*points.shape)
        inputs = self._inputs(len(points))
        held = None if inputs is None else inputs.to(system.start)
        return self._rescaled(system.change_jacobian(self._states(points).to(system.start), held))

    def quick_field_jacobian(self, points: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """Good to about 1e-7: where only autograd is on offer, finite differences are faster."""
        if self.size > LARGE or self.system.has_fast_jacobian:
            return self.field_jacobian(points)
        return differences(self.field, points, fields, self.precision.gap)

    def field_gradients(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """wᵀJ for each point and its row w of `weights`, without forming the Jacobians J."""
        with torch.enable_grad():
            states = self._states(points).requires_grad_()
            change = self.system.field(states, self._inputs(len(points)))
            if not change.requires_grad:
                return np.zeros_like(points)
            total = (change * torch.from_numpy(weights / self.scale).to(change)).sum()
            return on_host(torch.autograd.grad(total, states)[0]) * self.scale

    def step_jacobian(self, points: np.ndarray) -> np.ndarray:
        at = self._states(points), self._inputs(len(points))
        return self._rescaled(self._placed(self.system).jacobian(*at))

    def transport(self, point: np.ndarray, steps: float) -> tuple[np.ndarray, np.ndarray]:
        """The path over `steps` steps, both ends included, and ∂end/∂point.

        For a flow, `steps` need not be whole and the path has `FLOW_SAMPLES` intervals.
        """
        if self.is_flow:
            times = np.linspace(0, steps * self.dt, FLOW_SAMPLES + 1)
            ends = self._fine.flow_with_jacobian(self._states(point), times, self._inputs())
            return on_host(ends[0]) / self.scale, self._rescaled(ends[1])
        path = self._run_steps(point[None], int(steps) + 1)[0]
        factors = self.step_jacobian(np.nan_to_num(path[:-1]))
        return path, reduce(lambda product, factor: factor @ product, factors, np.eye(self.size))

    def modes(self, points: np.ndarray) -> np.ndarray:
        """Growth rate + i·angular frequency per step, as `(point, mode)`, slowest mode first.

        On a kink no Jacobian decides stability, so there the leading rate is measured.
        """
        # A report asks several times about the point that its run ends on.
        known, modes = self._latest_modes
        if known.shape != points.shape or not np.allclose(known, points, 0, KINK_WIDTH / 100):
            modes = self._worked_out_modes(points)
            self._latest_modes = points.copy(), modes
        return modes.copy()

    def _worked_out_modes(self, points: np.ndarray) -> np.ndarray:
        slant = np.cos(np.arange(1.0, self.size + 1))
        nudges = KINK_WIDTH * (1 + length(points))[:, None] * slant
        left, right = (np.nan_to_num(self.field_jacobian(points + n)) for n in (nudges, -nudges))
        values = eigenvalues((left + right) / 2)
        modes = slowest_first(values + 0j if self.is_flow else logarithm(values + 1))
        bends, slopes = (abs(part).max((1, 2)) for part in (left - right, left + right))
        for k in np.flatnonzero(bends > 1e-4 * slopes + 1e-6):
            rate, rates = self._growth_beside(points[k], bends[k] + slopes[k]), modes[k].real
            rates[:] = np.where(rates == rates[0], rate, np.minimum(rates, rate))
        return modes

    def _growth_beside(self, point: np.ndarray, pace: float) -> float:
        """The growth per step of the most lasting of many small nudges."""
        gap, stride = 10 * self.precision.gap * (1 + length(point)), int(np.clip(4 / pace, 1, 64))
        offsets, gains = np.random.default_rng(0).normal(size=(16, self.size)), list[np.ndarray]()
        while len(gains) < KINK_STRIDES:
            # As many strides at once as keep the nudges within a few e-folds of their size.
            recent = abs(np.mean(gains[-8:], 0)).max() if len(gains) >= 8 else np.inf
            count = int(np.clip(3 / (recent + 1e-9), 1, 16))
            offsets *= (gap / length(offsets).clip(1e-150))[:, None]
            paths = self._run_steps(np.vstack([point, point + offsets]), count * stride + 1)
            apart = np.nan_to_num(paths[1:, ::stride] - paths[0, ::stride])
            gains.extend(np.diff(np.log(length(apart).clip(1e-16 * gap))).T)
            offsets = apart[:, -1]
        # The window hides the first turning of the nudges, and their swelling within each cycle.
        return float((smooth_window(len(gains)) @ gains).max() / stride)

    def _rescaled(self, jacobians: Tensor) -> np.ndarray:
        return on_host(jacobians) * (self.scale / self.scale[:, None])

    def _states(self, points: np.ndarray) -> Tensor:
        return torch.from_numpy(points * self.scale).to(self.system.start)

    def _inputs(self, *shape: int) -> Tensor | None:
        if not self.input.any():
            return None
        return torch.from_numpy(self.input).to(self.system.start).expand(*shape, -1)


def differences(
    field: Callable[[np.ndarray], np.ndarray], points: np.ndarray, fields: np.ndarray, gap: float
) -> np.ndarray:
    """The Jacobians at `(point, variable)` by forward differences, given the `fields` there."""
    size, gaps = points.shape[1], gap * (1 + length(points))[:, None, None]
    shifted = (points[:, None] + gaps * np.eye(size)).reshape(-1, size)
    changes = field(shifted).reshape(len(points), size, -1) - fields[:, None]
    return (changes / gaps).transpose(0, 2, 1)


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


@lru_cache(maxsize=16)
def smooth_window(samples: int) -> np.ndarray:
    """Weights for a mean that hardly depends on where a cycle is cut: a squared Hann window."""
    weights = np.hanning(samples + 2)[1:-1] ** 2
    return weights / weights.sum()


def _check_analysable(system: Any) -> None:
    check_system(system)
    if not system.is_autonomous:
        raise InputError(
            "The equations contain the time t, so they have no fixed points or attractors: "
            "make the forcing an input, or fit them without t."
        )
    if system.is_ensemble:
        raise InputError("The equations hold a batch of weights: analyse one model at a time.")


def _vector(values: Any, size: int, what: str) -> np.ndarray:
    remedy = f"pass {size} finite number{'s' * (size != 1)}" if size else "this system takes none"
    try:
        held = values.detach().cpu().numpy() if isinstance(values, Tensor) else values
        vector = np.array(held, dtype=float, ndmin=1)
    except TypeError, ValueError:
        raise InputError(f"The {what} is not a list of numbers: {remedy}.") from None
    if vector.shape != (size,):
        raise InputError(f"The {what} has shape {vector.shape}: {remedy}.")
    if not np.isfinite(vector).all():
        raise InputError(f"The {what} contains NaN or infinity: {remedy}.")
    return vector
