"""Checks fitted flows with a solver that shares no code with the search."""

import numpy as np
import torch
from torch import Tensor
from torchdiffeq import odeint

from xai_rebel.core.copying import private_copy
from xai_rebel.core.distances import spread_out
from xai_rebel.core.equations import Equations

CHECKED_STATES, MOST_STEPS, TOLERANCE = 32, 200, 1e-8
# In standard deviations after one sampling interval.
LARGEST_GAP = 1e-5


def solver_gap(system: Equations, states: Tensor, inputs: Tensor) -> float | None:
    """How far torchdiffeq's step from `(sample, state)` lies from the compiled one, at the most.

    The gap is in units of the system's scale, and infinite if either solver fails. A map has none.
    """
    if system.kind == "map":
        return None
    system = private_copy(system).cpu()
    rows = torch.nonzero(states.isfinite().all(1))[:, 0]
    rows = rows[spread_out(len(rows), CHECKED_STATES)]
    states, inputs, scale = states[rows].cpu(), inputs[rows].cpu(), system.scale
    compiled = system.run(states, 2, inputs[:, None].expand(-1, 2, -1))[:, 1]
    if not compiled.isfinite().all():
        return np.inf

    def rate(time: Tensor, change: Tensor) -> Tensor:
        return system.field(states + change * scale, inputs, time * system.dt) * system.dt / scale

    try:
        change = odeint(
            rate,
            torch.zeros_like(states),
            states.new_tensor([0.0, 1.0]),
            rtol=TOLERANCE,
            atol=TOLERANCE,
            options={"max_num_steps": MOST_STEPS},
        )[1]
    except AssertionError:  # how torchdiffeq reports that its steps have collapsed
        return np.inf
    return float(((compiled - states) / scale - change).abs().max().nan_to_num(np.inf))


def describe_gap(gap: float | None) -> list[str]:
    """One sentence if the solvers disagree, or nothing."""
    if gap is None or gap <= LARGEST_GAP:
        return []
    finding = (
        f"its step differs from ours by up to {gap:.2g} standard deviations"
        if np.isfinite(gap)
        else "one of the two solvers fails on a step from the data"
    )
    return [f"An independent solver does not confirm this flow, which may be stiff: {finding}."]
