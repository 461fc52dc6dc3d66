"""Trials of states over time, with their inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import identifiers, numbered
from xai_rebel.core.times import in_seconds


@dataclass(frozen=True)
class Trajectories:
    """Trials of `(time, state)` in float64, possibly of unequal length.

    Input row k acts from sample k until sample k + 1, so each trial has as many input rows
    as states. NaN marks a missing sample. A trial that diverged is NaN
    from there on, and marked in `diverged`. `times` is set only when the data came with times.
    """

    states: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...]
    dt: float
    names: tuple[str, ...]
    input_names: tuple[str, ...] = ()
    diverged: tuple[bool, ...] = ()
    times: tuple[Tensor, ...] | None = None

    def __len__(self) -> int:
        return len(self.states)

    def stacked(self) -> Tensor:
        """All trials as `(trial, time, state)`; they must be equally long."""
        return torch.stack(self.states)

    def time_of(self, trial: int) -> Tensor:
        if self.times is not None:
            return self.times[trial]
        return self.dt * torch.arange(len(self.states[trial]), dtype=torch.float64)


def as_trajectories(
    x: Any,
    dt: float | None = None,
    *,
    default_dt: float | None = None,
    times: Any = None,
    inputs: Any = None,
    names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
) -> Trajectories:
    """Checks a `(time, variable)` array, tensor or DataFrame, or a list of them, one per trial.

    A DataFrame's columns have the roles that `read_series` gives them, unless `names` names all.
    """
    if isinstance(x, Trajectories):
        return x
    frames = list(x) if isinstance(x, list | tuple) and x else [x]
    is_tabular = all(hasattr(frame, "columns") and hasattr(frame, "index") for frame in frames)
    if is_tabular and (names is None or len(names) != frames[0].shape[1]):
        from xai_rebel.core.frames import split_frames  # Whoever passes arrays needs no pandas.

        x, times, inputs = split_frames(frames, dt, times, inputs)
    states, labels = as_trials(x, "the data")
    if inputs is None:
        drives, input_labels = tuple(s[:, :0] for s in states), None
    else:
        drives, input_labels = as_trials(inputs, "the inputs")
        _check_rows(drives, states, "inputs")
        if any(u.isnan().any() for u in drives):
            raise InputError("The inputs contain NaN: fill in every input value.")
    clocks = None if times is None else _checked_times(times, states)
    if clocks is not None:
        dt = float(torch.cat([t.diff() for t in clocks]).median())
    dt = default_dt if dt is None else dt
    if dt is None or not 0 < dt < np.inf:
        raise InputError(f"The sampling interval is {dt}: pass a positive dt, or the sample times.")
    variables = _named(names or labels, "x", states[0].shape[1], ())
    channels = _named(input_names or input_labels, "u", drives[0].shape[1], variables)
    return Trajectories(
        states, drives, float(dt), variables, channels, (False,) * len(states), clocks
    )


def as_trials(x: Any, what: str) -> tuple[tuple[Tensor, ...], list[str] | None]:
    """Float64 `(time, channel)` trials, and their column labels if they have any."""
    several = isinstance(x, list | tuple) and any(hasattr(t, "shape") and t.ndim for t in x)
    parts = list(x) if several or getattr(x, "ndim", 0) == 3 else [x]
    if not parts:
        raise InputError(f"There are no trials in {what}: pass at least one.")
    columns = getattr(parts[0], "columns", ())
    labels = list(columns) if any(isinstance(c, str) for c in columns) else None
    if labels and len(parts) > 1:
        if any(set(getattr(part, "columns", ())) != set(labels) for part in parts):
            raise InputError(f"The trials of {what} have different columns: give all the same.")
        parts = [part[labels] for part in parts]
    trials = tuple(_as_table(part, what) for part in parts)
    if len({trial.shape[1] for trial in trials}) > 1:
        raise InputError(
            f"The trials of {what} have shapes {[tuple(t.shape) for t in trials[:4]]}: "
            "give each as (time, variable), with the same variables."
        )
    return trials, labels


def _as_table(x: Any, what: str) -> Tensor:
    values = x.detach().cpu() if isinstance(x, Tensor) else x
    try:
        if np.asarray(values).dtype.kind in "Mm":
            raise TypeError("they are dates or durations")
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        table = torch.from_numpy(np.asarray(values, dtype=np.float64).copy())
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot read {what} ({error}): pass real numbers only.") from None
    if table.ndim not in (1, 2) or not table.numel():
        raise InputError(f"The shape of {what} is {tuple(table.shape)}: pass (time, variable).")
    if table.isinf().any():
        raise InputError(f"There are infinite values in {what}: remove them or mark them as NaN.")
    return table.reshape(len(table), -1)


def _check_rows(given: Sequence[Tensor], states: Sequence[Tensor], what: str) -> None:
    rows, needed = [len(trial) for trial in given], [len(trial) for trial in states]
    if rows != needed:
        raise InputError(
            f"The {what} have {rows[:4]} rows per trial and the data {needed[:4]}: "
            "give one row for each sample."
        )


def _checked_times(times: Any, states: Sequence[Tensor]) -> tuple[Tensor, ...]:
    times = list(map(in_seconds, times)) if isinstance(times, list | tuple) else in_seconds(times)
    clocks = tuple(t.flatten() for t in as_trials(times, "the times")[0])
    clocks *= len(states) if len(clocks) == 1 else 1
    _check_rows(clocks, states, "times")
    if not all((t.diff() > 0).all() for t in clocks):
        raise InputError(
            "The times do not increase from each sample to the next: sort them, "
            "and pass separate trials as a list."
        )
    return clocks


def _named(
    labels: Sequence[str] | None, prefix: str, count: int, taken: Sequence[str]
) -> tuple[str, ...]:
    if labels is not None and len(labels) != count:
        raise InputError(f"There are {len(labels)} names for {count} columns: give one for each.")
    return identifiers(labels or numbered(prefix, count), taken)
