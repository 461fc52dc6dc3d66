"""What the equations are to reproduce: the network's state, or its output."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.distances import spread_out
from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System
from xai_rebel.explanation.probing import Experiment, Runs

TargetName = Literal["state", "output"]
GRADIENTS = 512
# Gradients are cut to this quantile of their lengths, since near a separatrix they have no bound.
LONGEST_GRADIENT = 0.9


@dataclass(frozen=True, eq=False)
class Target:
    """For the state there are no `scales` and no `metric`.

    Each output counts on its own scale. A miss δz of the state then costs ‖δz @ metric‖²: half for
    what it does to the output at once, and half for what it does to later outputs. The POD in that
    metric is the balanced POD of Otto, Padovan and Rowley 2023.
    """

    network: System
    scales: np.ndarray | None = None  # (output,)
    metric: np.ndarray | None = None  # (unit, direction)

    @classmethod
    def of(cls, name: TargetName, experiment: Experiment, runs: Runs) -> "Target":
        network = experiment.network
        if name == "state":
            return cls(network)
        outputs = observed(network, torch.from_numpy(runs.states)).flatten(0, 1).numpy()
        scales = outputs.std(0)
        varies = scales > 1e-12 * np.abs(outputs).max(0, initial=0.0)
        if not varies.any():
            raise InputError(
                "The network has no output that varies: explain it with target='state'."
            )
        scales[~varies] = np.inf
        return cls(network, scales, _output_metric(experiment, runs, scales))

    @property
    def name(self) -> TargetName:
        return "state" if self.scales is None else "output"

    def view(self, states: np.ndarray) -> np.ndarray:
        """What is compared of `(run, time, unit)` states."""
        if self.scales is None:
            return states
        outputs = observed(self.network, torch.from_numpy(states)).numpy() / self.scales
        return np.where(np.isfinite(states).all(2, keepdims=True), outputs, np.nan)

    def seen(self, runs: Runs) -> Runs:
        return runs if self.scales is None else Runs(self.view(runs.states), runs.inputs)


def observed(network: System, states: Tensor) -> Tensor:
    """The network's output channels for `(run, time, unit)` states; it may have none."""
    observe = getattr(network, "observe", lambda z: z[..., :0])
    with torch.no_grad():
        return observe(states.to(network.start)).cpu()


def _output_metric(experiment: Experiment, runs: Runs, scales: np.ndarray) -> np.ndarray:
    """With random signs s, the gradient g of Σ s·y has E[g gᵀ] = Σ JᵀJ: one backward pass does."""
    network, (count, length, units) = experiment.network, runs.states.shape
    steps = min(experiment.settings.network.effect_steps, length // 2)
    picks = np.resize(spread_out(count * (length - steps), GRADIENTS), GRADIENTS)
    run, time = np.divmod(picks, length - steps)
    inputs = torch.from_numpy(runs.inputs[run[:, None], time[:, None] + np.arange(steps)])
    with torch.enable_grad():
        states = [torch.from_numpy(runs.states[run, time]).to(network.start).requires_grad_()]
        for held in inputs.to(network.start).unbind(1):
            states.append(network.step(states[-1], held if experiment.is_driven else None))
        outputs = network.observe(torch.stack(states, 1))  # type: ignore[operator]
        signs = experiment.rng.choice([-1.0, 1.0], outputs.shape) / scales
        signed = outputs * torch.from_numpy(signs).to(outputs)
        gradients = [
            torch.autograd.grad(part.sum(), states[0], retain_graph=True)[0].cpu().numpy()
            for part in (signed[:, :1], signed[:, 1:])
        ]
    centred, halves = runs.states[run, time] - runs.states.mean((0, 1)), []
    for rows in map(np.nan_to_num, gradients):
        lengths = np.linalg.norm(rows, axis=1)
        if lengths.any():
            longest = np.quantile(lengths[lengths > 0], LONGEST_GRADIENT)
            rows = rows * (longest / np.maximum(lengths, longest))[:, None]
            halves.append(rows / np.linalg.norm(centred @ rows.T))
    if not halves:
        raise InputError("The network's output has no gradient: explain it with target='state'.")
    _, sizes, directions = np.linalg.svd(np.vstack(halves), full_matrices=False)
    return (directions.T * sizes / sizes[0])[:, sizes > 1e-9 * sizes[0]].reshape(units, -1)
