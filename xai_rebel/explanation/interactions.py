"""Asks a network how its inputs combine, so that only such terms are offered.

Let f(a, b) be where a few steps lead under the input sequences a and b of two channels, and a′, b′
those of another trial. The channels act separately if and only if the mixed difference
f(a′, b′) − f(a′, b) − f(a, b′) + f(a, b) vanishes. Likewise f is affine in a if its value halfway
is the mean of f(a) and f(a′), and the state gates a if f(a′) − f(a) differs from state to state.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from xai_rebel.explanation.modes import Modes
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.runs import Runs


@dataclass(frozen=True)
class Interactions:
    """Indices of the inputs that act along a curve, that are gated, and that multiply."""

    curved: tuple[int, ...]
    gated: tuple[int, ...]
    pairs: tuple[tuple[int, int], ...]

    @classmethod
    def unknown(cls, count: int) -> Interactions:
        every = tuple(range(count))
        return cls(every, every, tuple(combinations(every, 2)))

    @classmethod
    def asked(cls, experiment: Experiment, runs: Runs, modes: Modes) -> Interactions:
        """Curves show in one step and gates in a few, but a slow cue needs a whole trial."""
        settings, width = experiment.settings.output, runs.inputs.shape[2]
        channels, pairs = np.eye(width), list(combinations(range(width), 2))

        def mattering(differences: np.ndarray, effects: np.ndarray) -> np.ndarray:
            squares = (differences**2).sum((1, 2))
            return np.flatnonzero(squares > settings.least_interaction * (effects**2).sum())

        swap = _Swap.of(experiment, modes, runs, 1, settings.asked_states)
        single, halfway = swap.effects(channels), swap.effects(channels / 2)
        curved = mattering((2 * halfway - single) * experiment.is_graded[:, None, None], single)

        swap = _Swap.of(experiment, modes, runs, settings.asked_steps, settings.asked_states)
        single = swap.effects(channels)
        elsewhere = replace(swap, starts=experiment.rng.permutation(swap.starts)).effects(channels)
        gated = mattering(elsewhere - single, single)

        if pairs:
            swap = _Swap.of(experiment, modes, runs, runs.inputs.shape[1], settings.asked_trials)
            effects = swap.effects(np.vstack([channels, channels[pairs, :].sum(1)]))
            single, double = np.split(effects, [width])
            pairs = [pairs[k] for k in mattering(double - single[pairs, :].sum(1), single)]
        return cls(tuple(curved.tolist()), tuple(gated.tolist()), tuple(pairs))


@dataclass(frozen=True)
class _Swap:
    """Stretches of runs, with their `own` inputs and `other` ones, both `(run, time, input)`."""

    experiment: Experiment
    modes: Modes
    starts: np.ndarray
    own: np.ndarray
    other: np.ndarray

    @classmethod
    def of(cls, experiment: Experiment, modes: Modes, runs: Runs, steps: int, count: int) -> _Swap:
        steps = min(steps, runs.inputs.shape[1] - 1)
        run, time = _where_inputs_differ(runs.inputs, steps, 2 * count, experiment.rng)
        inputs = runs.inputs[run[:, None], time[:, None] + np.arange(steps + 1)]
        starts = runs.states[run[:count], time[:count]]
        return cls(experiment, modes, starts, inputs[:count], inputs[count:])

    def effects(self, shares: np.ndarray) -> np.ndarray:
        """`(mixture, sample, mode)`: what changes with each channel's share of the other inputs."""
        shares = np.vstack([0 * shares[:1], shares])
        inputs = np.vstack(self.own + shares[:, None, None] * (self.other - self.own))
        runs = self.experiment.run(np.tile(self.starts, (len(shares), 1)), inputs.shape[1], inputs)
        modes = np.nan_to_num(self.modes.encode(runs.states))
        modes = modes.reshape(len(shares), -1, modes.shape[2])
        return modes[1:] - modes[0]


def _where_inputs_differ(
    inputs: np.ndarray, steps: int, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Runs and first steps of windows, drawn so that brief pulses are not missed."""
    distances = ((inputs - inputs.mean((0, 1))) ** 2 / (inputs.var((0, 1)) + 1e-300)).sum(2)
    chances = np.lib.stride_tricks.sliding_window_view(distances[:, :-1], steps, 1).sum(2) + 1e-12
    picks = rng.choice(chances.size, count, p=chances.ravel() / chances.sum())
    return np.divmod(picks, chances.shape[1])
