"""Trajectories laid out for the engine, and the checks that they can be fitted."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from xai_rebel.core.errors import InputError
from xai_rebel.core.inputs import NO_BENDS, bends_of
from xai_rebel.core.kernels import Limits
from xai_rebel.core.system import Kind
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.fitting import smoothing
from xai_rebel.fitting.settings import Settings

MIN_SAMPLES = 12
MAX_SAMPLES = 2_000_000
MAX_VARIABLES = 32


@dataclass(frozen=True)
class Samples:
    """All trials back to back; trial k is rows `bounds[k]` to `bounds[k + 1]`.

    The last `hidden` variables were not measured. Their values are first guesses.
    """

    kind: Kind
    values: np.ndarray  # (sample, state), NaN where missing
    times: np.ndarray
    inputs: np.ndarray
    bounds: np.ndarray
    scale: np.ndarray  # (state,) standard deviations
    rows: np.ndarray  # each sample's place in the whole data set
    settings: Settings
    hidden: int = 0
    bends: np.ndarray = field(default_factory=lambda: NO_BENDS)  # of the inputs that are smooth

    @classmethod
    def of(cls, data: Trajectories, kind: Kind, settings: Settings) -> Samples:
        _check_size(data)
        values, inputs = (
            np.concatenate([t.cpu() for t in ts]) for ts in (data.states, data.inputs)
        )
        times = np.concatenate([data.time_of(k) for k in range(len(data))])
        bounds = np.cumsum([0, *map(len, data.states)])
        _check_channels(data, values, inputs)
        scale, rows = np.nanstd(values, axis=0), np.arange(len(times))
        whole = cls(kind, values, times, inputs, bounds, scale, rows, settings)
        if kind == "map" and not np.allclose(whole.intervals, data.dt, rtol=0.01):
            raise InputError(
                "A map needs evenly spaced times: mark gaps as NaN rows, or fit a flow."
            )
        usable = whole.take(whole.trials)
        if len(usable.values) < MIN_SAMPLES:
            raise InputError(
                f"Fewer than {MIN_SAMPLES} samples lie in trials that have two values of every "
                "variable: give longer or more complete trials."
            )
        return usable

    def without(self, faulty: np.ndarray) -> Samples:
        """With the masked values missing."""
        values = np.where(faulty, np.nan, self.values)
        return replace(self, values=values, scale=np.nanstd(values, axis=0))

    def interpolating(self, is_smooth: np.ndarray) -> Samples:
        """With the masked inputs on splines between their samples, and the others held."""
        if not is_smooth.any():
            return replace(self, bends=NO_BENDS)
        bends = [bends_of(self.times[t], self.inputs[t], is_smooth) for t in self.trials]
        return replace(self, bends=np.concatenate(bends))

    @property
    def is_smooth(self) -> np.ndarray:
        """Masks the inputs that are interpolated."""
        if not len(self.bends):
            return np.zeros(self.inputs.shape[1], bool)
        return np.count_nonzero(self.bends, (0, 2)) > 0

    @property
    def measured(self) -> int:
        return len(self.scale) - self.hidden

    @cached_property
    def observed(self) -> np.ndarray:
        """The values that were measured, and NaN for all others."""
        return np.where(np.arange(len(self.scale)) < self.measured, self.values, np.nan)

    @property
    def trials(self) -> list[slice]:
        return [slice(first, end) for first, end in pairwise(self.bounds)]

    @property
    def intervals(self) -> np.ndarray:
        return np.concatenate([np.diff(self.times[trial]) for trial in self.trials])

    def take(self, pieces: list[slice]) -> Samples:
        """Each piece as a trial, less empty ends and pieces in which a variable is hardly seen."""
        kept, seen = [], ~np.isnan(self.values)
        for piece in pieces:
            if seen[piece].sum(0).min() >= 2:
                filled = np.flatnonzero(seen[piece].any(1))
                kept.append(np.arange(*piece.indices(len(seen)))[filled[0] : filled[-1] + 1])
        rows = np.concatenate([np.empty(0, int), *kept])
        return replace(
            self,
            values=self.values[rows],
            times=self.times[rows],
            inputs=self.inputs[rows],
            rows=self.rows[rows],
            bends=self.bends[rows] if len(self.bends) else self.bends,
            bounds=np.cumsum([0, *map(len, kept)]),
        )

    def limits(self, tolerance: float | np.ndarray) -> Limits:
        """For one relative tolerance, or a `(model, 1)` array of them."""
        budget = self.settings.data.step_budgets[self.is_resolved]
        return Limits(tolerance * self.scale, self._radius, budget)

    @cached_property
    def _radius(self) -> np.ndarray:
        return np.nanmax(np.abs(self.values), axis=0) + self.settings.data.escape * self.scale

    @cached_property
    def roughness(self) -> np.ndarray:
        order = self.settings.data.noise_order
        return np.block(
            [
                [smoothing.roughness(self.times[t], x, order)[:, None] for x in self.values[t].T]
                for t in self.trials
            ]
        )

    @cached_property
    def noise(self) -> np.ndarray:
        """Each variable's white noise, overestimated when the sampling is coarse."""
        return np.array([smoothing.noise_level(rough) for rough in self.roughness.T])

    @property
    def noise_share(self) -> float:
        """Of the variance of a measured variable, on average."""
        return float(np.mean((self.noise / self.scale)[: self.measured] ** 2))

    @cached_property
    def smoothed(self) -> np.ndarray:
        """The values with less noise; gaps stay NaN."""
        curves = self.values.copy()
        for i in np.flatnonzero(self.noise > self.settings.data.noise_to_smooth * self.scale):
            for trial in self.trials:
                curves[trial, i] = smoothing.smooth(
                    self.times[trial], curves[trial, i], self.noise[i]
                )
        return curves

    @cached_property
    def guess(self) -> np.ndarray:
        """The best state at every sample that can be had without a model."""
        return self.filled(self.smoothed if self.is_resolved else self.values)

    @cached_property
    def is_resolved(self) -> bool:
        """Whether the data move little between samples, so that roughness means noise."""
        return self.window > 2

    @cached_property
    def window(self) -> int:
        """Samples in which the fastest variable moves by about one standard deviation."""
        jumps, longest = np.diff(self.filled(self.smoothed), axis=0), np.diff(self.bounds).max()
        speed = np.sqrt(np.mean(np.delete(jumps, self.bounds[1:-1] - 1, axis=0) ** 2, axis=0))
        if (self.noise / self.scale)[: self.measured].min() > self.settings.data.noise_of_rough:
            return 1
        most = max(longest // self.settings.data.fewest_windows, 1)
        return int(np.clip(1 / (speed / self.scale + 1e-9).max(), 1, most))

    @cached_property
    def stays_in_range(self) -> bool:
        """False if each of the last two fifths of the first trial widens a variable's range."""
        first = self.guess[self.trials[0]] / self.scale
        ranges = [np.ptp(first[: max(len(first) * k // 5, 1)], axis=0) for k in (3, 4, 5)]
        before, last = np.diff(ranges, axis=0) / self.settings.data.widening
        # Growth that speeds up may have been slight a fifth earlier.
        return not ((last > 1) & (before > 0)).any()

    def filled(self, values: np.ndarray) -> np.ndarray:
        """`values` with straight lines across their gaps."""
        path = values.copy()
        for trial in self.trials if np.isnan(values).any() else ():
            for x in path[trial].T:
                seen = ~np.isnan(x)
                x[:] = np.interp(self.times[trial], self.times[trial][seen], x[seen])
        return path


def _check_size(data: Trajectories) -> None:
    samples, variables = sum(map(len, data.states)), len(data.names)
    rows = max(map(len, data.states))
    if variables > rows and (variables > MAX_VARIABLES or len(data) == 1):
        raise InputError(
            f"The data have {rows} samples of {variables} variables and look transposed: "
            "pass them as (time, variable), with x.T or --transpose."
        )
    if samples < MIN_SAMPLES:
        raise InputError(f"There are only {samples} samples: give at least {MIN_SAMPLES}.")
    if samples > MAX_SAMPLES:
        raise InputError(f"There are {samples:,} samples: give at most {MAX_SAMPLES:,}.")
    if variables + len(data.input_names) > MAX_VARIABLES:
        raise InputError(
            f"There are {variables + len(data.input_names)} variables and inputs: choose at most "
            f"{MAX_VARIABLES}, or reduce them with POD first."
        )


def _check_channels(data: Trajectories, values: np.ndarray, inputs: np.ndarray) -> None:
    for name, x in zip(data.names + data.input_names, (*values.T, *inputs.T), strict=True):
        seen = x[~np.isnan(x)]
        if len(seen) < min(MIN_SAMPLES, len(x)):
            raise InputError(
                f"{name} has only {len(seen)} values that are not NaN: "
                f"give at least {MIN_SAMPLES}, or drop that column."
            )
        if np.ptp(seen) <= 1e-14 * np.abs(seen).max():
            raise InputError(
                f"{name} is constant, so it says nothing of dynamics: drop that column."
            )
