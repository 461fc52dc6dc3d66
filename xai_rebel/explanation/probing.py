"""Asks the network: runs to fit, to choose by and to test on, from varied starts and inputs."""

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
from xai_rebel.explanation import stimuli
from xai_rebel.explanation.runs import (
    FEWEST_STEPS,
    MOST_NUMBERS,
    PORTIONS,
    Purpose,
    Runs,
    finite_part,
    late_size,
    split,
    stacked,
    thinned,
)
from xai_rebel.fitting.settings import Settings

# Where equations are to hold: near the network's own runs, on its trials, or from many starts.
Place = Literal["runs", "trials", "starts"]


class Experiment:
    """The runs that the network came with, or its own from its starts, and variations on them.

    Recorded inputs are split between the purposes, so that tests see inputs that no fit saw.
    `starts`, `(start, unit)`, take the place of the network's own start and the recorded ones.
    """

    where: Place = "runs"

    def __init__(
        self,
        network: System,
        recorded: Trajectories | None,
        fate: LongRun,
        steps: int,
        rng: np.random.Generator,
        starts: np.ndarray | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.network, self.fate, self.rng, self.dt = network, fate, rng, network.dt
        self.settings = settings or Settings()
        self._placement, self.held = Placement(network), stimuli.usual_input(recorded)
        self._settings, self._given_starts = self.settings.network, starts
        self.is_driven = self.held is not None
        self.is_chaotic = fate.verdict == "chaos" and not self.is_driven
        escapes = fate.verdict == "divergent" and not self.is_driven
        trials = [finite_part(trial, escapes) for trial in self._first_trials(recorded, steps)]
        # The first state of the runs to reproduce, and the one from which the fate is judged.
        self.start = trials[0].states[0, 0]
        self.own_start = self.start if starts is None else self._own_start()
        self._longest = max(trial.states.shape[1] for trial in trials)
        self.has_held_out = self.is_driven or len(trials) >= self._settings.many_starts
        self._trials = split(trials) if self.has_held_out else dict.fromkeys(PORTIONS, trials)
        shortest = min(max(trial.states.shape[1] for trial in own) for own in self._trials.values())
        if shortest < (4 if self.is_driven else FEWEST_STEPS):
            raise InputError(
                f"Only {sum(t.states.shape[1] for t in trials)} steps of the network's run are "
                "finite and usable: give longer inputs, or a start from which it lasts longer."
            )
        reach = steps
        if self.is_chaotic:  # which limits how far ahead any equations can follow the network
            horizon = self._settings.lyapunov_times / (fate.exponent * network.dt)
            reach = max(int(horizon), self._settings.fewest_chaotic_steps)
        self.steps, self.restart_steps = min(steps, reach), min(self._settings.restart_steps, reach)
        self.lasting = self._lasting_states()
        # A sample of the attractor, if the network keeps moving.
        self.late = self.lasting[:0] if fate.verdict == "fixed point" else self.lasting
        seen = thinned(self._trials["training"])[0]
        self._spread, self._centre = seen.std(0), seen.mean(0)
        self._reach = 10 * np.linalg.norm(seen - self._centre, axis=1).max()
        if not self._spread.any():
            raise InputError(
                "The network's state never changes: give inputs or a start that move it."
            )

    @staticmethod
    def usual_steps(settings: Settings) -> int:
        return settings.network.steps

    @property
    def shares(self) -> tuple[float, ...]:
        """Of the long runs and the others in a loss."""
        return self._settings.long_share, 1 - self._settings.long_share

    @property
    def budget(self) -> int:
        """The steps of all long runs for one purpose."""
        return self._settings.long_samples

    @property
    def fate_weight(self) -> float:
        """Of the distance between attractors, beside the error of the runs."""
        return 1.0

    @cached_property
    def is_graded(self) -> np.ndarray:
        inputs = np.hstack([trial.inputs[:, :-1] for trial in self._trials["training"]])
        return stimuli.graded(self.network, inputs, self.settings.output.most_levels)

    def training(self) -> list[Runs]:
        """The long runs and the others to fit."""
        long, others = self.long("training"), self.others("training", self._settings.training_runs)
        if resting := self.resting:  # the given inputs may never let the network come to rest
            long += resting[: max(len(long.states) // 2, 1), : long.states.shape[1]]
        return [long, others]

    def validation(self) -> list[Runs]:
        """Runs like those, to choose by."""
        return [self.long("validation"), self.others("validation", self._settings.validation_runs)]

    def others(self, purpose: Purpose, count: int) -> Runs:
        """Runs beside the long ones, which keep equations from fitting those alone."""
        return self.restarts(purpose, count)

    def tests(self, count: int, nudge: float) -> Runs:
        """The runs on which the headline error is measured."""
        return self.restarts("test", count, nudge)

    def variations(self, count: int) -> dict[str, Runs]:
        """Test trials under changed inputs, by the name of the change."""
        if not self.is_driven:
            return {}
        settings, trials = self.settings.output, self.long("test")[:count]
        variations = {"slower": self.varied(trials, settings.slower, 1.0)}
        if self.is_graded.any():
            variations["stronger"] = self.varied(trials, 1.0, settings.stronger)
            variations["weaker"] = self.varied(trials, 1.0, 1 / settings.stronger)
        return {name: runs for name, runs in variations.items() if runs is not trials}

    def whole(self, purpose: Purpose) -> Runs:
        """The uncut trials of the commonest length."""
        trials = self._trials[purpose]
        usual = np.bincount([trial.states.shape[1] for trial in trials]).argmax()
        return stacked([trial for trial in trials if trial.states.shape[1] == usual])

    def varied(self, trials: Runs, slower: float, gains: np.ndarray | float) -> Runs:
        """The trials again, slower and with their graded inputs multiplied, unless they diverge."""
        strengths = np.where(self.is_graded, np.reshape(gains, (-1, 1, 1)), 1.0)
        inputs = stimuli.slowed(trials.inputs, slower) * strengths
        runs = self.run(trials.states[:, 0], inputs.shape[1], inputs)
        is_finite = np.isfinite(runs.states[:, -1]).all(1)
        return runs[is_finite] if is_finite.any() else trials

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
        """The network's own runs, or stretches of the recorded ones.

        Without inputs there are none to hold out, so validation runs leave from nudged starts.
        """
        runs = self._pieces(purpose)
        count, steps, _ = runs.states.shape
        if purpose == "validation" and not self.has_held_out:
            count = max(self._settings.validation_long_runs, count)
            starts = np.resize(runs.states[:, 0], (count, len(self.start)))
            return self._nudged(starts, self._settings.validation_nudge * self._spread, steps, None)
        spare = 2 * self._settings.long_samples // self.steps
        # Splicing spoils the course of a trial, so it comes sooner for one long stream of inputs.
        wanted = self.budget if self._longest > self.steps + 1 else self._settings.long_samples
        if self.is_driven and purpose == "training" and count * steps < wanted // 2:
            # Too few inputs were given to fit on, but the network can be asked about others.
            starts = np.resize(runs.states[:, 0], (spare or 1, len(self.start)))
            steps = min(self.steps, max(2 * steps, self._longest))
            made = self.run(starts, steps, self._spliced_inputs(purpose, len(starts), steps))
            return made if np.isfinite(made.states).all() else runs
        return runs

    def restarts(self, purpose: Purpose, count: int, nudge: float | None = None) -> Runs:
        """Runs from nudged states of the long ones and, if driven, under spliced inputs."""
        settings, rng, (states, speeds) = self._settings, self.rng, thinned(self._trials[purpose])
        by_speed = (speeds + 1e-300) / (speeds + 1e-300).sum()
        chances = (1 - settings.by_speed) / len(states) + settings.by_speed * by_speed
        picks = np.searchsorted(chances.cumsum(), (np.arange(count) + rng.random(count)) / count)
        starts = states[picks.clip(max=len(states) - 1)]
        starts[0] = states[0]
        starts = self._with_late_states(starts)
        inputs = self._spliced_inputs(purpose, count, self.restart_steps)
        nudges = (nudge or settings.nudge) * self._spread
        return self._nudged(starts, nudges, self.restart_steps, inputs)

    @cached_property
    def resting(self) -> Runs | None:
        """Runs under the held usual input, if small nudges to most of them die away."""
        if self.held is None:
            return None
        settings = self._settings
        starts = self.restarts("training", settings.twins).states[:, -1]
        nudges = 0.01 * self._spread * self.rng.normal(size=starts.shape)
        steps, count = max(settings.forgetting_steps, self.steps), len(starts)
        runs = self.run(
            np.vstack([starts, starts + nudges]), steps, np.tile(self.held, (2 * count, steps, 1))
        )
        ends = runs.states[:, settings.forgetting_steps - 1]
        gaps = np.linalg.norm(ends[:count] - ends[count:], axis=1) / np.linalg.norm(nudges, axis=1)
        is_forgotten = np.median(gaps) < settings.forgotten
        return runs[np.flatnonzero(np.isfinite(gaps))] if is_forgotten else None

    @cached_property
    def settling(self) -> Runs:
        """Runs that show what size of motion lasts: from the start, and from inside the motion."""
        inside = (self.late[-1:] + self.late.mean(0)) / 2 if len(self.late) else self.late
        runs = self.run(np.vstack([self.own_start, inside]), self._settings.settling_steps)
        sizes = late_size(runs.states)
        return runs[np.abs(sizes - sizes[0]) <= self._settings.same_size * sizes[0]]

    def _pieces(self, purpose: Purpose) -> Runs:
        """Equally long stretches of the trials, as many as the budget allows."""
        trials = self._trials[purpose]
        usual = int(np.percentile([t.states.shape[1] for t in trials], 50, method="higher"))
        steps = min(self.steps, usual)
        pieces = [
            trial[:, first : first + steps]
            for trial in trials
            for first in range(0, trial.states.shape[1] - steps + 1, steps)
        ]
        return stacked([pieces[k] for k in spread_out(len(pieces), self.budget // steps or 1)])

    def _with_late_states(self, starts: np.ndarray) -> np.ndarray:
        """Some of the starts move to the attractor, if the network keeps moving."""
        starts, later = starts.copy(), np.arange(1, len(starts), self._settings.late_every)
        if len(self.late):
            starts[later] = self.late[self.rng.integers(len(self.late), size=len(later))]
        return starts

    def _nudged(
        self, starts: np.ndarray, nudges: np.ndarray, steps: int, inputs: np.ndarray | None
    ) -> Runs:
        """By up to each unit's nudge. Runs last while most stay near the network's; the rest go."""
        sizes = self.rng.random((len(starts), 1)) * nudges
        runs = self.run(starts + sizes * self.rng.normal(size=starts.shape), steps, inputs)
        stays = np.linalg.norm(runs.states - self._centre, axis=2) < self._reach
        steps = max(int(np.median(np.cumprod(stays, axis=1).sum(1))), 2)
        return runs[:, :steps][stays[:, :steps].all(1)]

    def _first_trials(self, recorded: Trajectories | None, steps: int) -> list[Runs]:
        starts = self._given_starts
        if recorded is not None and (starts is None or self.is_driven):
            pairs = zip(recorded.states, recorded.inputs, strict=True)
            trials = [Runs(z.cpu().numpy()[None], u.cpu().numpy()[None]) for z, u in pairs]
            if starts is None:
                return trials
            starts = np.resize(
                starts[spread_out(len(starts), len(trials))], (len(trials), 1, starts.shape[1])
            )
            return [
                self.run(start, trial.inputs.shape[1], trial.inputs)
                for start, trial in zip(starts, trials, strict=True)
            ]
        starts = self._own_start()[None] if starts is None else starts
        # Chaotic runs are fitted in short pieces, which should cover the attractor.
        steps = max(steps, 4 * self._settings.settling_steps * self.is_chaotic // len(starts))
        runs = self.run(starts, steps)
        if self._is_at_rest(runs):
            runs = self.run(self._off(starts), steps)
        return [runs[k : k + 1] for k in range(len(starts))]

    def _own_start(self) -> np.ndarray:
        """The network's own, moved a little if nothing would ever move it."""
        start = self.network.start.cpu().numpy()[None]
        is_stuck = not self.is_driven and self._is_at_rest(self.run(start, FEWEST_STEPS))
        return self._off(start)[0] if is_stuck else start[0]

    def _is_at_rest(self, runs: Runs) -> bool:
        starts = runs.states[:, :1]
        return bool(np.nanmax(np.abs(runs.states - starts)) < 1e-9 * max(np.abs(starts).max(), 1.0))

    def _off(self, starts: np.ndarray) -> np.ndarray:
        return starts + 0.1 * max(np.abs(starts).max(), 1.0) * self.rng.normal(size=starts.shape)

    def _lasting_states(self) -> np.ndarray:
        """The states before step `lasting_steps` of the undriven network, unless it is at rest."""
        count, fate = 2 * self._settings.settling_steps, self.fate
        decay = np.exp(min(fate.exponent * self.dt * (self.lasting_steps - count), 0.0))
        has_stopped = fate.verdict == "fixed point" and not decay > self.settings.rebel.still**2
        if self.is_driven or has_stopped or fate.verdict == "divergent":
            return np.empty((0, len(self.start)))
        states = self.run(self.own_start[None], self.lasting_steps).states[0]
        return states[-count:] if np.isfinite(states).all() else states[:0]

    @property
    def lasting_steps(self) -> int:
        """As far as the equations will be run, unless the network is large or slow."""
        far = self._settings.far_steps
        is_cheap = self.network.has_fast_run and len(self.start) * far < MOST_NUMBERS / 10
        return far if is_cheap else 4 * self._settings.settling_steps

    def _spliced_inputs(self, purpose: Purpose, count: int, steps: int) -> np.ndarray | None:
        if not self.is_driven:
            return None
        drives = [trial.inputs[0, :-1] for trial in self._trials[purpose]]
        inputs = stimuli.spliced(drives, count, steps, self.rng)
        return inputs if purpose == "test" else self._moved_apart(inputs)

    @property
    def _may_move(self) -> np.ndarray:
        return np.ones_like(self.is_graded)

    def _moved_apart(self, inputs: np.ndarray) -> np.ndarray:
        if stimuli.is_one_hot(inputs) or self.network.token_table() is not None:
            return inputs
        return stimuli.decorrelated(inputs, self._may_move, self._settings.correlated, self.rng)
