"""The attractors of any System in each condition of its task."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_rebel.analysis.conditions import find_conditions, given_conditions, steps_of
from xai_rebel.analysis.landscape import Landscape, landscape
from xai_rebel.analysis.manifolds import SlowManifold
from xai_rebel.core.data_fit import DataFit, fit_entries, fit_lines
from xai_rebel.core.distances import spread_out
from xai_rebel.core.errors import InputError
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.system import System, check_system
from xai_rebel.core.trajectories import Trajectories

# The conditions share this cost in starts × size², and each has a number of starts in this range.
STEP_WORK, FEWEST_STARTS, MOST_STARTS = 1e7, 12, 128
SHORTEST_HORIZON, LONGEST_HORIZON = 12, 1000
# The name, input, share of the time and starts of a condition.
Setup = tuple[str, np.ndarray, float | None, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class StabilityByCondition:
    """A `Landscape` for each condition, commonest first. Index it by position or by name.

    A slow manifold counts as a line or ring attractor if it holds its states for `horizon` steps.
    """

    landscapes: tuple[Landscape, ...]
    horizon: int
    dt: float
    seed: int
    data_fit: DataFit | None = None

    def __iter__(self) -> Iterator[Landscape]:
        return iter(self.landscapes)

    def __len__(self) -> int:
        return len(self.landscapes)

    def __getitem__(self, key: int | str) -> Landscape:
        return (
            {one.name: one for one in self}[key] if isinstance(key, str) else self.landscapes[key]
        )

    def repeated_on(
        self,
        system: System,
        encode_states: Callable[[Tensor], Tensor],
        encode_inputs: Callable[[Tensor], Tensor],
    ) -> StabilityByCondition:
        """The same conditions and starts for a reduced model of the system."""
        setups = [
            (
                one.name,
                encode_inputs(torch.from_numpy(one.input)).numpy(),
                one.time_share,
                encode_states(torch.from_numpy(one.starts)).numpy(),
            )
            for one in self
        ]
        return _report(system, setups, self.horizon, self.seed)

    def summary(self, key: int | str) -> str:
        """One condition's attractors in a few words."""
        one = self[key]
        counts = Counter(attractor.type for attractor in one.attractors)
        parts = [self._manifold(manifold) for manifold in one.manifolds]
        parts += [f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items()]
        rest = {"diverge": one.diverged_share, "have not arrived": one.unresolved_share}
        parts += [f"{share:.0%} of the starts {fate}" for fate, share in rest.items() if share]
        return "; ".join(parts)

    def _manifold(self, manifold: SlowManifold) -> str:
        drift = manifold.drift_speed * self.dt * self.horizon
        amounts = {
            "ring attractor": f"{360 * drift:.2g}°",
            "line attractor": f"{100 * drift:.2g}% of its length",
            "slow region": f"{100 * drift:.2g}% of its width",
        }
        return f"a {manifold.type} that drifts by {amounts[manifold.type]} in {self.horizon} steps"

    def to_dict(self) -> dict[str, Any]:
        """Leaves out the starts, and keeps at most 32 samples of each attractor and manifold."""

        def shortened(found: Any) -> dict[str, Any]:
            parts, every = vars(found), -(-len(found.states) // 32)
            return parts | {key: parts[key][::every] for key in ("states", "drift") if key in parts}

        conditions = [
            {key: value for key, value in vars(one).items() if key != "starts"}
            | {
                "summary": self.summary(k),
                "attractors": list(map(shortened, one.attractors)),
                "manifolds": [shortened(m) | {"drift_speed": m.drift_speed} for m in one.manifolds],
            }
            for k, one in enumerate(self)
        ]
        parts = {"horizon": self.horizon, "dt": self.dt, "seed": self.seed}
        fit = fit_entries(self.data_fit)
        return plain({"format": FORMAT, "conditions": conditions, **parts, **fit})

    def __str__(self) -> str:
        lines = ["Attractors by condition, from the states that the trials visit in each"]
        for k, one in enumerate(self):
            share = "" if one.time_share is None else f" ({one.time_share:.0%} of the time)"
            lines.append(f"  {one.name}{share}: {self.summary(k)}")
        return "\n".join([*lines, *fit_lines(self.data_fit)])

    __repr__ = __str__


def stability_by_condition(
    system: System,
    trials: Trajectories,
    conditions: Any = None,
    *,
    horizon: int | None = None,
    seed: int = 0,
) -> StabilityByCondition:
    """Holds each of a task's inputs, and finds where the states of its `trials` go.

    `trials` come from `record` or `simulate`. `conditions` is `{name: input}` or a list of inputs;
    by default they are the cues, delays and rest that the trials' inputs hold. An input is a value
    for each channel, `{channel's name: value}` or a token. `horizon` is the number of steps for
    which a line or ring attractor must hold its states, by default the length of a trial.
    """
    check_system(system)
    states, inputs = steps_of(system, trials)
    if horizon is None:
        usual = np.median([len(trial) - 1 for trial in trials.states])
        horizon = int(np.clip(usual, SHORTEST_HORIZON, LONGEST_HORIZON))
    elif not isinstance(horizon, Integral) or horizon < 1:
        raise InputError(f"horizon is {horizon!r}: pass a positive whole number of steps.")
    if conditions is None:
        chosen = find_conditions(system, states, inputs)
    else:
        chosen = given_conditions(system, conditions, len(inputs))
    setups: list[Setup] = []
    for condition in chosen:
        steps = np.flatnonzero(condition.steps)
        affordable = STEP_WORK * (condition.time_share or 1 / len(chosen)) / len(states[0]) ** 2
        count = int(np.clip(affordable, FEWEST_STARTS, MOST_STARTS))
        starts = np.array([states[k] for k in steps[spread_out(len(steps), count)]])
        setups.append((condition.name, condition.input, condition.time_share, starts))
    return _report(system, setups, horizon, seed)


def _report(
    system: System, setups: Sequence[Setup], horizon: int, seed: int
) -> StabilityByCondition:
    visited, rng = np.vstack([starts for *_, starts in setups]), np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        found = tuple(landscape(system, *setup, visited, horizon, rng) for setup in setups)
    return StabilityByCondition(found, horizon, system.dt, seed, system.data_fit)
