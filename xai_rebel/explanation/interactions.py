"""Asks a network how its inputs combine, so that only such terms are offered.

Let f(a, b) be where a few steps lead under the input sequences a and b of two channels, and a′, b′
those of another trial. The channels act separately if and only if the mixed difference
f(a′, b′) − f(a′, b) − f(a, b′) + f(a, b) vanishes. Likewise f is affine in a if its value halfway is
the mean of f(a) and f(a′), and the state gates a if f(a′) − f(a) differs from state to state.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from xai_rebel.explanation.modes import Modes
from xai_rebel.explanation.probing import Experiment, Runs


@dataclass(frozen=True)
class Interactions:
    """Indices of the inputs that act along a curve, that are gated, and that multiply."""

    curved: tuple[int, ...]
    gated: tuple[int, ...]
    pairs: tuple[tuple[int, int], ...]

    @classmethod
    def unknown(cls, count: int) -> "Interactions":
        every = tuple(range(count))
        return cls(every, every, tuple(combinations(every, 2)))

    @classmethod
    def asked(cls, experiment: Experiment, runs: Runs, modes: Modes) -> "Interactions":
        settings, rng, (count, length, width) = (
            experiment.settings.output,
            experiment.rng,
            runs.inputs.shape,
        )
        steps = min(settings.asked_steps, length - 1)
        run, time = _where_inputs_differ(runs.inputs, steps, settings.asked_states, rng)
        window = time[:, None] + np.arange(steps + 1)
        own = runs.inputs[run[:, None], window]
        other = runs.inputs[rng.integers(count, size=len(run))[:, None], rng.permutation(window)]
        starts, channel = runs.states[run, time], np.eye(width)

        def led(shares: np.ndarray, starts: np.ndarray = starts) -> np.ndarray:
            """`(mixture, start, mode)`, for each channel's share of the other inputs."""
            inputs = (own + shares[:, None, None] * (other - own)).reshape(-1, steps + 1, width)
            ends = experiment.run(np.tile(starts, (len(shares), 1)), steps + 1, inputs).states
            return np.nan_to_num(modes.encode(ends[:, -1])).reshape(len(shares), len(starts), -1)

        pairs = list(combinations(range(width), 2))
        both = np.array([channel[i] + channel[j] for i, j in pairs]).reshape(-1, width)
        here = led(np.vstack([np.zeros(width), channel, channel / 2, both]))
        single, halfway, double = np.split(here[1:] - here[0], [width, 2 * width])
        elsewhere = led(np.vstack([np.zeros(width), channel]), rng.permutation(starts))
        effects = (single**2).sum((1, 2))

        def matters(differences: np.ndarray) -> np.ndarray:
            return (differences**2).sum((-2, -1)) > settings.least_interaction * effects.sum()

        is_curved = matters(2 * halfway - single) & experiment.is_graded
        is_gated = matters(elsewhere[1:] - elsewhere[0] - single)
        mixed = {(i, j): d - single[i] - single[j] for (i, j), d in zip(pairs, double, strict=True)}
        return cls(
            tuple(np.flatnonzero(is_curved).tolist()),
            tuple(np.flatnonzero(is_gated).tolist()),
            tuple(pair for pair in pairs if matters(mixed[pair])),
        )


def _where_inputs_differ(
    inputs: np.ndarray, steps: int, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Runs and first steps of windows, drawn so that brief pulses are not missed."""
    distances = ((inputs - inputs.mean((0, 1))) ** 2 / (inputs.var((0, 1)) + 1e-300)).sum(2)
    chances = np.lib.stride_tricks.sliding_window_view(distances[:, :-1], steps, 1).sum(2) + 1e-12
    picks = rng.choice(chances.size, count, p=chances.ravel() / chances.sum())
    return np.divmod(picks, chances.shape[1])
