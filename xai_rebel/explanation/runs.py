"""Runs of a network as arrays, and how recorded trials are cut and shared out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from xai_rebel.core.distances import spread_out
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.fitting.holdout import FOLDS, portion

Purpose = Literal["training", "validation", "test"]
PORTIONS: dict[Purpose, tuple[float, float]] = {
    "training": (0.0, 0.6),
    "validation": (0.6, 0.8),
    "test": (0.8, 1.0),
}
FEWEST_STEPS = 12
# Limits on what is kept in memory: numbers and trials of a recording.
MOST_NUMBERS, FEWEST_TRIALS = 25_000_000, 10


@dataclass(frozen=True)
class Runs:
    """Equally long runs: states `(run, time, unit)` and inputs `(run, time, input)`."""

    states: np.ndarray
    inputs: np.ndarray

    @cached_property
    def variance(self) -> float:
        return float(self.states.reshape(-1, self.states.shape[2]).var(0).sum()) or 1.0

    def __getitem__(self, index: slice | np.ndarray | tuple[slice, slice]) -> Runs:
        return Runs(self.states[index], self.inputs[index])

    def __add__(self, other: Runs) -> Runs:
        return Runs(np.vstack([self.states, other.states]), np.vstack([self.inputs, other.inputs]))


def affordable(recorded: Trajectories) -> Trajectories:
    """Copies of some trials if all take much memory; a fit uses a few thousand steps anyway."""
    count = int(len(recorded) * MOST_NUMBERS / sum(z.numel() for z in recorded.states))
    if len(recorded) <= max(count, FEWEST_TRIALS):
        return recorded
    kept = spread_out(len(recorded), max(count, FEWEST_TRIALS))
    states, inputs = (
        tuple(own[k].clone() for k in kept) for own in (recorded.states, recorded.inputs)
    )
    return Trajectories(states, inputs, recorded.dt, recorded.names, recorded.input_names)


def late_size(states: np.ndarray) -> np.ndarray:
    """The amplitude of each `(run, time, variable)` run over its last third."""
    return np.sqrt(states[:, -states.shape[1] // 3 :].var(1).sum(1))


def stacked(parts: list[Runs]) -> Runs:
    return Runs(np.vstack([r.states for r in parts]), np.vstack([r.inputs for r in parts]))


def thinned(trials: list[Runs]) -> tuple[np.ndarray, np.ndarray]:
    """A few thousand states of the trials in order, and the speed at each."""
    states, speeds = [], []
    for k in spread_out(len(trials), 400):
        own = trials[k].states[0]
        rows = spread_out(len(own) - 1, max(4000 // len(trials), 10))
        states.append(own[rows])
        speeds.append(np.linalg.norm(own[rows + 1] - own[rows], axis=1))
    return np.vstack(states), np.concatenate(speeds)


def finite_part(trial: Runs, escapes: bool) -> Runs:
    """Up to where the run stops being finite or, if it `escapes`, leaves its range for good."""
    states = trial.states[0]
    end = int(np.cumprod(np.isfinite(states.sum(1))).sum())
    if escapes:
        reach = np.maximum.accumulate(np.linalg.norm(states[:end] - states[0], axis=1))
        runaway = np.flatnonzero(reach > 2.5 * reach[np.arange(end) * 3 // 4])
        end = int(np.min(runaway[runaway >= FEWEST_STEPS], initial=end))
    return trial[:, :end]


def split(trials: list[Runs]) -> dict[Purpose, list[Runs]]:
    """Whole trials if there are enough, else parts of each."""
    trials = [trial for trial in trials if trial.states.shape[1] > 1] or trials
    lengths, is_whole = [trial.states.shape[1] for trial in trials], len(trials) >= FOLDS
    parts = {}
    for purpose, shares in PORTIONS.items():
        pairs = zip(trials, portion(lengths, *shares, [is_whole] * len(trials)), strict=True)
        parts[purpose] = [trial[:, part] for trial, part in pairs if part.stop or not is_whole]
    return parts
