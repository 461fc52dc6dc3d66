"""Noisy, possibly partial samples of a hidden state, and the noise levels that explain them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from xai_rebel.core.errors import InputError
from xai_rebel.core.inputs import NO_BENDS, bends_of
from xai_rebel.core.names import identifiers, numbered
from xai_rebel.core.system import Kind
from xai_rebel.core.trajectories import Trajectories

FEWEST_SAMPLES = 10


class Noise(NamedTuple):
    """Standard deviations: σ in dx = f dt + σ dW per variable, and the noise of each channel."""

    diffusion: np.ndarray
    observation_std: np.ndarray

    def flat(self) -> np.ndarray:
        return np.concatenate(self)

    def with_flat(self, levels: np.ndarray) -> Noise:
        return Noise(*np.split(levels, [len(self.diffusion)]))


@dataclass(frozen=True)
class Observations:
    """y = readout @ x + noise, with each trial starting from N(start_mean, start_std²)."""

    data: Trajectories
    kind: Kind
    readout: np.ndarray
    start_mean: np.ndarray
    start_std: np.ndarray
    smooth_inputs: tuple[int, ...] = ()  # the columns that are interpolated between samples

    def bends(self) -> np.ndarray:
        if not self.smooth_inputs:
            return NO_BENDS
        data = self.data
        is_smooth = np.isin(np.arange(len(data.input_names)), self.smooth_inputs)
        trials = ((data.time_of(k).numpy(), u.numpy()) for k, u in enumerate(data.inputs))
        return np.concatenate([bends_of(*trial, is_smooth) for trial in trials])

    @property
    def size(self) -> int:
        return self.readout.shape[1]

    @property
    def interval(self) -> float:
        """The typical time between samples; a map counts in steps."""
        return 1.0 if self.kind == "map" else self.data.dt

    def values(self) -> np.ndarray:
        """All trials end to end, as `(sample, channel)`."""
        return torch.cat(self.data.states).numpy()

    def names(self) -> tuple[str, ...]:
        """A variable that a channel reads directly takes that channel's name."""
        units, labels = np.eye(self.size), list(numbered("x", self.size))
        for name, row in zip(self.data.names, self.readout, strict=True):
            if (row == units[row.argmax()]).all():
                labels[row.argmax()] = name
        return identifiers(labels)

    def rough_states(self) -> np.ndarray:
        """Least-squares states of the samples, with a missing value at its channel's mean."""
        values = self.values()
        filled = np.where(np.isnan(values), np.nanmean(values, 0), values)
        return filled @ np.linalg.pinv(self.readout).T

    def hidden(self) -> np.ndarray:
        """Which variables no channel reads."""
        return np.abs(self.readout).sum(0) == 0

    def per_state(self, by_channel: np.ndarray) -> np.ndarray:
        """Sizes carried from the channels to the variables; hidden ones get the others' mean."""
        sizes = np.sqrt(np.linalg.pinv(self.readout) ** 2 @ by_channel**2)
        return np.where(self.hidden(), sizes[~self.hidden()].mean(), sizes)

    def spread(self) -> np.ndarray:
        return self.per_state(np.nanstd(self.values(), 0))

    def jumps(self) -> np.ndarray:
        """Each channel's root mean square change from one present value to its next."""
        by_channel = zip(*(trial.numpy().T for trial in self.data.states), strict=True)
        changes = (np.concatenate([np.diff(y[~np.isnan(y)]) for y in ys]) for ys in by_channel)
        return np.array([np.sqrt((change**2).sum() / max(len(change), 1)) for change in changes])

    def require_enough(self) -> None:
        counts = (~np.isnan(self.values())).sum(0)
        for name, count, jump in zip(self.data.names, counts, self.jumps(), strict=True):
            if count < FEWEST_SAMPLES:
                raise InputError(
                    f"The column {name} has {count} samples: pass at least {FEWEST_SAMPLES}, "
                    "as (time, variable)."
                )
            if jump == 0:
                raise InputError(f"The column {name} never changes within a trial: leave it out.")

    def beginnings(self, samples: int) -> Observations:
        """About so many samples in all, from the start of every trial."""
        data, share = self.data, samples / len(self.values())

        def cut(trials: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
            return tuple(
                trial[: max(round(share * len(trial)), FEWEST_SAMPLES)] for trial in trials
            )

        times = data.times and cut(data.times)
        return replace(
            self, data=replace(data, states=cut(data.states), inputs=cut(data.inputs), times=times)
        )

    def without(self, faulty: np.ndarray) -> Observations:
        """With the masked `(sample, channel)` values missing."""
        return self.with_values(np.where(faulty, np.nan, self.values()))

    def with_values(self, values: np.ndarray) -> Observations:
        trials = torch.from_numpy(values).split([len(trial) for trial in self.data.states])
        return replace(self, data=replace(self.data, states=trials))


def observe(
    data: Trajectories,
    kind: Kind,
    readout: Any = None,
    start_mean: Any = None,
    start_std: Any = None,
) -> Observations:
    """Checks the observation model. By default every variable is seen, and starts as N(0, 1)."""
    channels = len(data.names)
    if kind not in ("flow", "map"):
        raise InputError(f"Unknown kind {kind!r}: choose 'flow' or 'map'.")
    matrix = np.eye(channels) if readout is None else np.array(readout, float, ndmin=2, order="C")
    if matrix.ndim != 2 or len(matrix) != channels or not 0 < np.abs(matrix).sum() < np.inf:
        raise InputError(
            f"The readout has shape {matrix.shape} or no usable entry: pass a finite, non-zero "
            f"matrix with one row for each of the {channels} observed columns."
        )
    size = matrix.shape[1]
    mean = per_axis(0.0 if start_mean is None else start_mean, size, "start_mean", -np.inf)
    std = per_axis(1.0 if start_std is None else start_std, size, "start_std")
    return Observations(data, kind, matrix, mean, std)


def checked_noise(observed: Observations, diffusion: Any, observation_std: Any) -> Noise:
    """A level that is None becomes NaN, which asks for an estimate."""
    return Noise(
        per_axis(diffusion, observed.size, "diffusion", may_equal=True),
        per_axis(observation_std, len(observed.readout), "observation_std"),
    )


def per_axis(
    value: Any, count: int, name: str, above: float = 0.0, may_equal: bool = False
) -> np.ndarray:
    """One finite number per axis, from one or from `count` of them; NaN for None."""
    if value is None:
        return np.full(count, np.nan)
    values = np.asarray(value, float).ravel()
    allowed = np.isfinite(values) & (values >= above if may_equal else values > above)
    if len(values) not in (1, count) or not allowed.all():
        wanted = "finite" if above < 0 else "non-negative" if may_equal else "positive"
        raise InputError(f"{name} is {value}: pass one {wanted} number, or {count} of them.")
    return np.resize(values, count)
