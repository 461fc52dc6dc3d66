"""Which windows of a network's runs are attributed, and how many of them."""

from dataclasses import dataclass

import numpy as np
import torch

from xai_rebel.attribution.players import Windows
from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.explanation.target import observed
from xai_rebel.networks.network import led_to

# Fewer or longer runs are an ongoing stream, from which windows of so many steps are taken.
FEWEST_TRIALS, LONGEST_TRIAL, STREAM_HORIZON = 16, 400, 50
# The samples fall into at most so many groups, each with a background of its own.
GROUPS = 32
# Windows that lie within so many steps, or within two horizons, are not taken as independent.
STRETCH = 10
FEWEST_SAMPLES, FIRST_SAMPLES, MOST_SAMPLES = 32, 200, 3200
BACKGROUND, SMALL_BACKGROUND = 10, 4
# In multiply-adds, about ten seconds of one core: what the defaults may spend.
WORK = 6e10
# The same for one step of the equations, and the most coalitions that they usually play.
EQUATIONS_STEP, EQUATIONS_PLAYS = 1500, 1000


@dataclass(frozen=True)
class Span:
    """The `places`, as `(window, 2)` trial and first step, at which windows may be taken."""

    runs: Trajectories
    horizon: int
    places: np.ndarray
    ends_at_answer: bool = False

    @classmethod
    def anywhere(cls, runs: Trajectories, horizon: int) -> Span:
        steps = _finite_steps(runs)
        room = np.maximum(steps + 1 - horizon, 0)
        if room.sum() < 2:
            raise InputError(
                f"The longest run has {steps.max()} steps, too few for a horizon of {horizon}: "
                "shorten the horizon, or use longer runs."
            )
        firsts = np.concatenate([np.arange(count) for count in room])
        return cls(runs, horizon, np.column_stack([np.arange(len(room)).repeat(room), firsts]))

    @classmethod
    def up_to_the_answer(cls, runs: Trajectories, network: System) -> Span:
        """Whole trials. If their lengths differ, the last steps of the longer half of them."""
        steps = _finite_steps(runs)
        horizon = int(np.median(steps))
        if len(steps) < FEWEST_TRIALS or not 0 < horizon <= LONGEST_TRIAL:
            return cls.anywhere(runs, int(np.clip(horizon // 2, 1, STREAM_HORIZON)))
        trials = np.flatnonzero(steps >= horizon)
        places = np.column_stack([trials, steps[trials] - horizon])
        if not places[:, 1].any():
            horizon = _answering_step(runs, trials[:FIRST_SAMPLES], network)
        return cls(runs, horizon, places, ends_at_answer=True)

    def draw(self, count: int, rng: np.random.Generator) -> Windows:
        """`count` different windows at random, in order of time; all if there are fewer."""
        picks = np.sort(rng.choice(len(self.places), min(count, len(self.places)), replace=False))
        places, runs = self.places[picks], self.runs
        return Windows(
            places,
            torch.stack([runs.states[k][t] for k, t in places]).cpu(),
            torch.stack([runs.inputs[k][t : t + self.horizon + 1] for k, t in places]).cpu(),
        )

    def grouped(self, windows: Windows, rng: np.random.Generator) -> np.ndarray:
        """A group for each window, such that the groups are independent of each other."""
        keys = windows.places // [1, max(STRETCH, 2 * self.horizon)]
        stretches = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        return rng.permutation(stretches.max() + 1)[stretches] % GROUPS


def affordable(
    network: System, horizon: int, background: int, plays: float, players: int = 0
) -> int:
    """How many samples the budget allows, if the network plays so many coalitions on each.

    With `players`, it also pays for the equations' values.
    """
    size = len(network.names)
    step = size**2 + 100 * size + 1000  # its weights, its nonlinearities and its calls
    work = plays * step + EQUATIONS_STEP * min(2**players, EQUATIONS_PLAYS)
    return int(WORK / (work * background * horizon))


def _finite_steps(runs: Trajectories) -> np.ndarray:
    return np.array([int(states.isfinite().all(1).sum()) - 1 for states in runs.states])


def _answering_step(runs: Trajectories, trials: np.ndarray, network: System) -> int:
    """The last step, unless the trials' outputs differ much more at an earlier one."""
    states, inputs = (torch.stack([part[k] for k in trials]) for part in (runs.states, runs.inputs))
    spreads = observed(network, states, led_to(inputs))[:, 1:].std(0).norm(dim=1)
    return len(spreads) if spreads[-1] >= spreads.max() / 2 else int(spreads.argmax()) + 1
