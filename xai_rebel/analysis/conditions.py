"""The inputs that a task holds constant for a while, such as cues, delays and rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from xai_rebel.analysis.dynamics import length, thinned
from xai_rebel.core.distances import spread_out
from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories

MOST_CONDITIONS, MOST_LEVELS = 6, 4
# Noisy levels lie this many standard deviations apart. Parts of a uniform range lie 3.5 apart.
SEPARATION = 6.0
# A condition fills the first share of all steps and lasts so many at a time, or fills the second.
HELD_SHARE, HELD_STEPS, COMMON_SHARE = 0.05, 3.0, 0.15
SAMPLED_STEPS, TRIED_TOKENS, TRIED_STATES = 4096, 64, 16
# Conditions are sought in whole trials of about so many steps in all.
MOST_STEPS = 50_000


@dataclass(frozen=True, eq=False)
class Condition:
    """A constant `input`. `steps` masks the steps of the trials, end to end, that it stands for.

    That is all of them if it was not found in the trials' own inputs.
    """

    name: str
    input: np.ndarray
    steps: np.ndarray
    time_share: float | None = None


def steps_of(system: System, trials: Any) -> tuple[list[np.ndarray], np.ndarray]:
    """The state that each step led to and its input, end to end. The states are not copied."""
    sizes = len(system.names), len(system.input_names)
    if (
        not isinstance(trials, Trajectories)
        or (len(trials.names), len(trials.input_names)) != sizes
    ):
        raise InputError(
            f"The trials must be Trajectories with this system's {sizes[0]} variables and "
            f"{sizes[1]} inputs: pass record(model, inputs) or simulate(system, inputs=inputs)."
        )
    total = sum(map(len, trials.states))
    states: list[np.ndarray] = []
    inputs = []
    for k in spread_out(len(trials), -(-MOST_STEPS * len(trials) // total)):
        own = trials.states[k][1:].cpu().numpy()
        steps = np.flatnonzero(np.isfinite(own.sum(1)))
        states += [own[step] for step in steps]
        inputs.append(trials.inputs[k].cpu().numpy()[steps])
    if not states:
        raise InputError("The trials hold no step with a finite state: pass trials that run.")
    return states, np.vstack(inputs)


def find_conditions(
    system: System, states: Sequence[np.ndarray], inputs: np.ndarray
) -> list[Condition]:
    """The conditions of `(step, input)`, commonest first. `states` are those they led to.

    A channel that switches between a few levels is a cue, and each lasting combination of levels is
    a condition. Any other channel is evidence or noise, and is held at its middle.
    """
    if not inputs.shape[1]:
        return [Condition("no input", inputs[0], np.ones(len(inputs), bool))]
    if (table := system.token_table()) is not None:
        return [_neutral_token(system, table.cpu().numpy(), states, inputs)]
    levels = [_levels(channel) for channel in thinned(inputs, SAMPLED_STEPS).T]
    cues = {k: own for k, own in enumerate(levels) if len(own) > 1}
    codes = np.zeros((len(inputs), len(cues) + 1), np.int8)
    for column, (k, own) in enumerate(cues.items()):
        codes[:, column] = np.searchsorted((own[1:] + own[:-1]) / 2, inputs[:, k])
    rows = codes.view(f"V{codes.shape[1]}")[:, 0]  # np.unique is slow along an axis
    _, kinds, counts = np.unique(rows, return_inverse=True, return_counts=True)
    onsets = np.bincount(kinds[np.diff(kinds, prepend=-1) != 0])
    shares = counts / len(inputs)
    counted = (shares >= COMMON_SHARE) | ((shares >= HELD_SHARE) & (counts >= HELD_STEPS * onsets))
    order = np.argsort(-counts, kind="stable")
    kept = order[counted[order]][:MOST_CONDITIONS] if counted.any() else order[:1]
    return [_condition(system, inputs, kinds == kind, cues) for kind in kept]


def given_conditions(system: System, conditions: Any, steps: int) -> list[Condition]:
    """A user's `{name: input}`, or a list of inputs, which are then named after their values."""
    if not isinstance(conditions, Mapping):
        is_listed = isinstance(conditions, list | tuple) or getattr(conditions, "ndim", 0) > 0
        inputs = [_input_of(system, one) for one in conditions] if is_listed else []
        conditions = {_name(system, one, np.flatnonzero(one)): one for one in inputs}
    if not conditions:
        raise InputError("There are no conditions: pass them as {name: input}, or leave them out.")
    everywhere = np.ones(steps, bool)
    return [Condition(str(k), _input_of(system, v), everywhere) for k, v in conditions.items()]


def _input_of(system: System, value: Any) -> np.ndarray:
    """From a value for each input, from values by name with zero for the rest, or from a token."""
    names, table = system.input_names, system.token_table()
    if isinstance(value, Mapping):
        if unknown := [name for name in value if name not in names]:
            raise InputError(f"There is no input {unknown[0]!r}: name some of {list(names[:16])}.")
        value = [value.get(name, 0.0) for name in names]
    if table is not None and isinstance(value, int | np.integer) and 0 <= value < len(table):
        value = table[value]
    try:
        input = torch.as_tensor(value, dtype=torch.float64).detach().cpu().numpy().reshape(-1)
    except TypeError, ValueError, RuntimeError:
        input = np.array([np.nan])
    if len(input) != len(names) or not np.isfinite(input).all():
        token = "" if table is None else f"a token below {len(table)}, "
        raise InputError(
            f"Cannot hold the input at {value}: pass {token}a finite number for each of the "
            f"{len(names)} inputs, or {{input's name: number}}."
        )
    return input


def _levels(values: np.ndarray) -> np.ndarray:
    """The few values that a channel switches between, apart from noise; none if it is graded."""
    if len(distinct := np.unique(values)) <= MOST_LEVELS:
        return distinct
    values = np.sort(values)
    for count in range(MOST_LEVELS, 1, -1):
        centres = np.linspace(values[0], values[-1], count)
        for _ in range(5):  # Lloyd's algorithm
            groups = np.split(values, np.searchsorted(values, (centres[1:] + centres[:-1]) / 2))
            if min(map(len, groups)) < 2:
                break
            centres = np.array([group.mean() for group in groups])
        else:
            if np.diff(centres).min() > SEPARATION * max(group.std() for group in groups):
                return centres
    return values[:0]


def _condition(
    system: System, inputs: np.ndarray, steps: np.ndarray, cues: dict[int, np.ndarray]
) -> Condition:
    low, input, high = np.quantile(thinned(inputs[steps], SAMPLED_STEPS), [0.25, 0.5, 0.75], axis=0)
    # A sample's median would tilt an integrator that the task itself leaves level.
    input[(low <= 0) & (high >= 0)] = 0.0
    return Condition(
        _name(system, input, [k for k in cues if input[k]]), input, steps, steps.mean()
    )


def _name(system: System, input: np.ndarray, shown: Any) -> str:
    named = [f"{system.input_names[k]} = {input[k]:.3g}" for k in shown]
    return ", ".join(named) or ("usual input" if input.any() else "rest")


def _neutral_token(
    system: System, table: np.ndarray, states: Sequence[np.ndarray], inputs: np.ndarray
) -> Condition:
    """No token is held for long, so rest is the common one that moves the state least."""
    rows, counts = np.unique(thinned(inputs, SAMPLED_STEPS), axis=0, return_counts=True)
    common = rows[np.argsort(-counts, kind="stable")[:TRIED_TOKENS]]
    some = np.array([states[k] for k in spread_out(len(states), TRIED_STATES)])
    pairs = np.tile(some, (len(common), 1)), common.repeat(len(some), 0)
    with torch.no_grad():
        starts, held = (torch.from_numpy(part).to(system.start) for part in pairs)
        # The first steps only replace the echo of the token before.
        path = system.run(starts, 9, held[:, None].expand(-1, 9, -1)).cpu().numpy()
    moves = np.nan_to_num(length(path[:, 8] - path[:, 4]), nan=np.inf)
    input = common[moves.reshape(len(common), -1).mean(1).argmin()]
    name = f"token {length(table - input).argmin()}"
    return Condition(name, input, np.ones(len(inputs), bool))
