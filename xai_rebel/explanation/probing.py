"""Asks the network: runs to fit, to choose by and to test on, from varied starts and inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch

from xai_rebel.analysis.verdict import LongRun
from xai_rebel.core.distances import spread_out
from xai_rebel.core.errors import InputError
from xai_rebel.core.placement import Placement
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories

Purpose = Literal["training", "validation", "test"]
RESTART_STEPS, FEWEST_STEPS = 100, 12
# Starts are moved by up to this share of each unit's standard deviation.
NUDGE = 0.2
CORRELATED = 0.5
TWINS = 8
LONG_SAMPLES = 2400
MOST_NUMBERS, FEWEST_TRIALS = 25_000_000, 10
SETTLING_STEPS, FORGETTING_STEPS = 1500, 300


@dataclass(frozen=True)
class Runs:
    """Equally long runs: states `(run, time, unit)` and inputs `(run, time, input)`."""

    states: np.ndarray
    inputs: np.ndarray

    @cached_property
    def variance(self) -> float:
        return float(self.states.reshape(-1, self.states.shape[2]).var(0).sum()) or 1.0

    def __getitem__(self, index: slice | np.ndarray | tuple[slice, slice]) -> "Runs":
        return Runs(self.states[index], self.inputs[index])

    def __add__(self, other: "Runs") -> "Runs":
        return Runs(np.vstack([self.states, other.states]), np.vstack([self.inputs, other.inputs]))


class Experiment:
    """The runs that the network came with, or its own from its start, and variations on them.

    Recorded inputs are split between the purposes, so that tests see inputs that no fit saw.
    """

    def __init__(
        self,
        network: System,
        recorded: Trajectories | None,
        fate: LongRun,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.network, self.fate, self._rng = network, fate, rng
        self._placement, self.held = Placement(network), usual_input(recorded)
        self.is_driven = self.held is not None
        self.is_chaotic = fate.verdict == "chaos" and not self.is_driven
        if recorded is None:
            trials = [self._own_run(max(steps, 4 * SETTLING_STEPS * self.is_chaotic))]
        else:
            trials = [
                Runs(z.cpu().numpy()[None], u.cpu().numpy()[None])
                for z, u in zip(recorded.states, recorded.inputs, strict=True)
            ]
        trials = [
            _finite_part(trial, fate.verdict == "divergent" and not self.is_driven)
            for trial in trials
        ]
        self.start = trials[0].states[0, 0]
        self._longest = max(trial.states.shape[1] for trial in trials)
        self._trials = (
            _split(trials)
            if self.is_driven
            else dict.fromkeys(("training", "validation", "test"), trials)
        )
        shortest = min(max(trial.states.shape[1] for trial in own) for own in self._trials.values())
        if shortest < (4 if self.is_driven else FEWEST_STEPS):
            raise InputError(
                f"Only {sum(t.states.shape[1] for t in trials)} steps of the network's run are "
                "finite and usable: give longer inputs, or a start from which it lasts longer."
            )
        # Chaos limits how far ahead any equations can follow the network.
        reach = max(int(0.8 / (fate.exponent * network.dt)), 16) if self.is_chaotic else steps
        self.steps, self.restart_steps = min(steps, reach), min(RESTART_STEPS, reach)
        self.late = self._late_states()
        seen = _thinned(self._trials["training"])[0]
        self._spread, self._centre = seen.std(0), seen.mean(0)
        self._reach = 10 * np.linalg.norm(seen - self._centre, axis=1).max()
        if not self._spread.any():
            raise InputError(
                "The network's state never changes: give inputs or a start that move it."
            )

    def run(self, starts: np.ndarray, steps: int, inputs: np.ndarray | None = None) -> Runs:
        """Without inputs, the equations get none either."""
        drive = None if inputs is None else torch.from_numpy(inputs)
        states = self._placement.run(torch.from_numpy(starts), steps, drive).numpy()
        return Runs(states, states[..., :0] if inputs is None else inputs)

    def trajectories(self, runs: Runs) -> Trajectories:
        network, states, inputs = self.network, *map(torch.from_numpy, (runs.states, runs.inputs))
        input_names = network.input_names if self.is_driven else ()
        return Trajectories(tuple(states), tuple(inputs), network.dt, network.names, input_names)

    def long(self, purpose: Purpose) -> Runs:
        """The network's own run, or stretches of the recorded ones."""
        trials = self._trials[purpose]
        steps = min(
            self.steps, int(np.percentile([t.states.shape[1] for t in trials], 50, method="higher"))
        )
        pieces = [
            trial[:, first : first + steps]
            for trial in trials
            for first in range(0, trial.states.shape[1] - steps + 1, steps)
        ]
        chosen = [pieces[k] for k in spread_out(len(pieces), LONG_SAMPLES // steps or 1)]
        runs = sum(chosen[1:], chosen[0])
        spare = 2 * LONG_SAMPLES // self.steps
        if self.is_driven and purpose != "test" and len(chosen) * steps < LONG_SAMPLES // 2:
            # Too few inputs were given to fit on, but the network can be asked about others.
            starts = np.resize(runs.states[:, 0], (spare or 1, len(self.start)))
            steps = min(self.steps, max(2 * steps, self._longest))
            made = self.run(starts, steps, self._spliced_inputs(purpose, len(starts), steps))
            return made if np.isfinite(made.states).all() else runs
        return runs

    def restarts(self, purpose: Purpose, count: int, nudge: float = NUDGE) -> Runs:
        """Runs from nudged states of the long ones and, if driven, under spliced inputs."""
        rng, (states, speeds) = self._rng, _thinned(self._trials[purpose])
        # A transient is brief but holds most of the variance, so some picks follow the speed.
        chances = 0.7 / len(states) + 0.3 * (speeds + 1e-300) / (speeds + 1e-300).sum()
        picks = np.searchsorted(chances.cumsum(), (np.arange(count) + rng.random(count)) / count)
        starts = states[picks.clip(max=len(states) - 1)]
        starts[0] = states[0]
        if len(self.late):
            later = np.arange(1, count, 5)
            starts[later] = self.late[rng.integers(len(self.late), size=len(later))]
        starts += nudge * rng.random((count, 1)) * self._spread * rng.normal(size=starts.shape)
        inputs = self._spliced_inputs(purpose, count, self.restart_steps)
        runs = self.run(starts, self.restart_steps, inputs)
        stays = np.linalg.norm(runs.states - self._centre, axis=2) < self._reach
        steps = max(int(np.median(np.cumprod(stays, axis=1).sum(1))), 2)
        return runs[:, :steps][stays[:, :steps].all(1)]

    @cached_property
    def resting(self) -> Runs | None:
        """Runs under the held usual input, if small nudges to most of them die away."""
        if self.held is None:
            return None
        starts = self.restarts("training", TWINS).states[:, -1]
        nudges = 0.01 * self._spread * self._rng.normal(size=starts.shape)
        steps, count = max(FORGETTING_STEPS, self.steps), len(starts)
        runs = self.run(
            np.vstack([starts, starts + nudges]), steps, np.tile(self.held, (2 * count, steps, 1))
        )
        ends = runs.states[:, FORGETTING_STEPS - 1]
        gaps = np.linalg.norm(ends[:count] - ends[count:], axis=1) / np.linalg.norm(nudges, axis=1)
        return runs[np.flatnonzero(np.isfinite(gaps))] if np.median(gaps) < 1e-3 else None

    @cached_property
    def settling(self) -> Runs | None:
        """Runs that show what size of motion lasts: from the start, and from inside the motion."""
        if self.is_driven or self.fate.verdict == "divergent":
            return None
        inside = (self.late[-1:] + self.late.mean(0)) / 2 if len(self.late) else self.late
        runs = self.run(np.vstack([self.start, inside]), SETTLING_STEPS)
        sizes = late_size(runs.states)
        return runs[np.abs(sizes - sizes[0]) <= 0.3 * sizes[0]]

    def _own_run(self, steps: int) -> Runs:
        start = self.network.start.cpu().numpy()[None]
        run = self.run(start, steps)
        size = max(np.abs(start).max(), 1.0)
        if np.nanmax(np.abs(run.states - start)) < 1e-9 * size:  # it starts at rest
            return self.run(start + 0.1 * size * self._rng.normal(size=start.shape), steps)
        return run

    def _late_states(self) -> np.ndarray:
        """A sample of the attractor, if the undriven network keeps moving."""
        if self.is_driven or self.fate.verdict in ("fixed point", "divergent"):
            return np.empty((0, len(self.start)))
        states = self.run(self.start[None], 4 * SETTLING_STEPS).states[0]
        return states[2 * SETTLING_STEPS :] if np.isfinite(states).all() else states[:0]

    def _spliced_inputs(self, purpose: Purpose, count: int, steps: int) -> np.ndarray | None:
        """New input sequences, joined from random stretches of the given ones."""
        if not self.is_driven:
            return None
        drives = [trial.inputs[0, :-1] for trial in self._trials[purpose]]
        lengths = np.array(list(map(len, drives)))
        stretch = int(np.clip(lengths.sum() // 8, 1, min(lengths.max(), steps)))
        places = (lengths - stretch + 1).clip(0)
        trials = self._rng.choice(
            len(drives), count * -(-steps // stretch), p=places / places.sum()
        )
        firsts = self._rng.integers(places[trials])
        pieces = [
            drives[k][first : first + stretch] for k, first in zip(trials, firsts, strict=True)
        ]
        spliced = np.reshape(pieces, (count, -1, drives[0].shape[1]))[:, :steps].copy()
        if purpose != "test" and not _is_one_hot(spliced):
            # Only by moving correlated inputs apart can one learn which of them acts.
            alike = (
                np.abs(np.atleast_2d(np.corrcoef(spliced.reshape(count * steps, -1).T)))
                > CORRELATED
            )
            for channel in np.flatnonzero(np.tril(alike, -1).any(1)):
                spliced[count // 4 :, :, channel] = self._rng.permutation(spliced[..., channel])[
                    count // 4 :
                ]
        return spliced


def usual_input(recorded: Trajectories | None) -> np.ndarray | None:
    """The median input, or the commonest if they are categories and the median is none of them."""
    if recorded is None or not recorded.input_names:
        return None
    rows = torch.cat([trial[: max(len(trial) - 1, 1)] for trial in recorded.inputs]).cpu().numpy()
    median = np.percentile(rows, 50, axis=0, method="lower")
    if not _is_one_hot(rows) or (rows == median).all(1).any():
        return median
    kinds, counts = np.unique(rows, axis=0, return_counts=True)
    return kinds[counts.argmax()]


def _is_one_hot(inputs: np.ndarray) -> bool:
    return bool(np.count_nonzero(inputs, axis=-1).max() <= 1)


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


def _thinned(trials: list[Runs]) -> tuple[np.ndarray, np.ndarray]:
    """A few thousand states of the trials in order, and the speed at each."""
    states, speeds = [], []
    for k in spread_out(len(trials), 400):
        own = trials[k].states[0]
        rows = spread_out(len(own) - 1, max(4000 // len(trials), 10))
        states.append(own[rows])
        speeds.append(np.linalg.norm(own[rows + 1] - own[rows], axis=1))
    return np.vstack(states), np.concatenate(speeds)


def _finite_part(trial: Runs, escapes: bool) -> Runs:
    """Up to where the run stops being finite or, if it `escapes`, leaves its range for good."""
    states = trial.states[0]
    end = int(np.cumprod(np.isfinite(states.sum(1))).sum())
    if escapes:
        reach = np.maximum.accumulate(np.linalg.norm(states[:end] - states[0], axis=1))
        runaway = np.flatnonzero(reach > 2.5 * reach[np.arange(end) * 3 // 4])
        end = int(np.min(runaway[runaway >= FEWEST_STEPS], initial=end))
    return trial[:, :end]


def _split(trials: list[Runs]) -> dict[str, list[Runs]]:
    """Three fifths for training: whole trials if there are enough, else parts of each."""
    trials = [trial for trial in trials if trial.states.shape[1] > 1] or trials
    if len(trials) >= 5:
        training = [trial for k, trial in enumerate(trials) if k % 5 < 3]
        return {"training": training, "validation": trials[3::5], "test": trials[4::5]}
    parts = {"training": (0, 3), "validation": (3, 4), "test": (4, 5)}
    return {
        purpose: [t[:, t.states.shape[1] * a // 5 : t.states.shape[1] * b // 5] for t in trials]
        for purpose, (a, b) in parts.items()
    }
