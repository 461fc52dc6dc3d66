"""Experiments that stay where a network works: on its trials, or near the states of its data."""

from dataclasses import replace

import numpy as np

from xai_rebel.core.distances import spread_out
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.explanation.probing import Experiment, Place
from xai_rebel.explanation.runs import Purpose, Runs
from xai_rebel.fitting.settings import Settings


def design_for(
    target: str, is_driven: bool, starts: np.ndarray | None, settings: Settings
) -> type[Experiment]:
    if starts is not None and len(starts) >= settings.network.many_starts:
        return Forecasts
    return Trials if target == "output" and is_driven else Experiment


class Trials(Experiment):
    """The given trials as they are, and pushed, slower, stronger and weaker versions of them.

    A network's answers mean nothing from states or under inputs that its task never gives it.
    """

    where: Place = "trials"

    @property
    def shares(self) -> tuple[float, ...]:
        pushed, varied = self.settings.output.pushed_share, self.settings.output.varied_share
        return 1 - pushed - varied, pushed, varied

    @property
    def budget(self) -> int:
        return self.settings.output.fitted_samples

    @property
    def fate_weight(self) -> float:
        return self.settings.output.fate_weight

    def training(self) -> list[Runs]:
        return self._groups("training", self.settings.output.varied_runs)

    def validation(self) -> list[Runs]:
        return self._groups("validation", self.settings.output.varied_runs)

    def _groups(self, purpose: Purpose, count: int) -> list[Runs]:
        trials = self.long(purpose)
        return [trials, self._pushed(trials, count), self.others(purpose, count)]

    def _pushed(self, trials: Runs, count: int) -> Runs:
        """The second halves of some trials, from states nearer to or further from their start.

        Trials alone keep to an attractor, and cannot tell it from a region where nothing moves.
        """
        trials, half = trials[spread_out(len(trials.states), count)], trials.states.shape[1] // 2
        factors = np.resize(
            [1 - self.settings.output.push, 1 + self.settings.output.push], len(trials.states)
        )
        first, states = trials.states[:, 0], trials.states[:, half]
        inputs = trials.inputs[:, half:]
        runs = self.run(first + factors[:, None] * (states - first), inputs.shape[1], inputs)
        is_finite = np.isfinite(runs.states[:, -1]).all(1)
        return runs[is_finite] if is_finite.any() else trials

    def tests(self, count: int, nudge: float) -> Runs:
        return self.long("test")

    def others(self, purpose: Purpose, count: int) -> Runs:
        """Slower trials, of which a third are stronger too, and a third weaker."""
        settings, trials = self.settings.output, self.long(purpose)
        count = min(count, max(int(self.budget / settings.slower / trials.states.shape[1]), 3))
        trials = trials[np.resize(self.rng.permutation(len(trials.states)), count)]
        gains = np.resize([1.0, settings.stronger, 1 / settings.stronger], count)
        if purpose != "test":
            trials = replace(trials, inputs=self._moved_apart(trials.inputs))
        return self.varied(trials, settings.slower, gains)

    @property
    def _may_move(self) -> np.ndarray:
        """Cues that exclude each other must go on doing so."""
        return self.is_graded


class Forecasts(Experiment):
    """Short runs from each of many starts, which are split between the purposes.

    Long runs would soon leave the states that were asked about, and all end alike.
    """

    where: Place = "starts"

    @staticmethod
    def usual_steps(settings: Settings) -> int:
        return settings.network.forecast_steps

    @property
    def budget(self) -> int:
        return self.settings.output.fitted_samples

    def training(self) -> list[Runs]:
        return [self.long("training"), self.others("training", self._settings.nudged_starts)]

    def long(self, purpose: Purpose) -> Runs:
        return self._pieces(purpose)

    def restarts(self, purpose: Purpose, count: int, nudge: float | None = None) -> Runs:
        starts = np.array([trial.states[0, 0] for trial in self._trials[purpose]])
        picks = np.resize(self.rng.permutation(len(starts)), count)
        picked = starts[picks]
        inputs = self._spliced_inputs(purpose, count, self.steps)
        nudges = (nudge or self._settings.start_nudge) * starts.std(0)
        return self._nudged(picked, nudges, self.steps, inputs)

    def _first_trials(self, recorded: Trajectories | None, steps: int) -> list[Runs]:
        """Each start gets the inputs at its own place in the recording, as inferred states do."""
        assert self._given_starts is not None
        places = spread_out(len(self._given_starts), self._settings.most_starts)
        inputs = None
        if recorded is not None and self.is_driven:
            rows = np.vstack([trial.cpu().numpy() for trial in recorded.inputs])
            firsts = places * len(rows) // len(self._given_starts)
            inputs = rows[(firsts[:, None] + np.arange(steps)) % len(rows)]
        runs = self.run(self._given_starts[places], steps, inputs)
        return [runs[k : k + 1] for k in range(len(places))]
