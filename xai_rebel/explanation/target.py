"""What the equations are to reproduce: the network's state, or its output."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.distances import spread_out
from xai_rebel.core.errors import InputError
from xai_rebel.core.pod import pod
from xai_rebel.core.system import System
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.runs import Runs
from xai_rebel.networks.network import led_to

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
    components: np.ndarray | None = None  # (output, component) what a fit sees of the outputs

    @classmethod
    def of(cls, name: TargetName, experiment: Experiment, runs: Runs) -> Target:
        network = experiment.network
        if name == "state":
            return cls(network)
        inputs = led_to(torch.from_numpy(runs.inputs))
        by_run = observed(network, torch.from_numpy(runs.states), inputs)
        outputs = by_run[:, 1:].flatten(0, 1).numpy()
        scales = outputs.std(0)
        varies = scales > 1e-12 * np.abs(outputs).max(0, initial=0.0)
        if not varies.any():
            raise InputError(
                "The network has no output that varies: explain it with target='state'."
            )
        scales[~varies] = np.inf
        metric = _output_metric(experiment, runs, scales)
        components, most = np.eye(len(scales))[:, varies], experiment.settings.output.components
        if varies.sum() > most:
            components = pod(outputs / scales, most).encoder.numpy()
        return cls(network, scales, metric, components)

    @property
    def name(self) -> TargetName:
        return "state" if self.scales is None else "output"

    def view(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """What is compared of `(run, time, unit)` states, under the inputs of their runs."""
        if self.scales is None:
            return states
        given = torch.from_numpy(states), led_to(torch.from_numpy(inputs))
        outputs = observed(self.network, *given).numpy() / self.scales
        return np.where(np.isfinite(states).all(2, keepdims=True), outputs, np.nan)


def observed(network: System, states: Tensor, inputs: Tensor | None = None) -> Tensor:
    """The output channels, if any, for `(run, time, unit)` states and the inputs that led there."""
    with torch.no_grad():
        return read_out(network, states.to(network.start), inputs).cpu()


def read_out(network: System, states: Tensor, inputs: Tensor | None) -> Tensor:
    if inputs is not None and inputs.shape[-1] and network.reads_input:
        return network.observe(states, inputs.to(states))
    return network.observe(states)


def _output_metric(experiment: Experiment, runs: Runs, scales: np.ndarray) -> np.ndarray:
    """With random signs s, the gradient g of Σ s·y has E[g gᵀ] = Σ JᵀJ: one backward pass does."""
    network, (count, length, units) = experiment.network, runs.states.shape
    steps = min(experiment.settings.output.effect_steps, length // 2)
    picks = np.resize(spread_out(count * (length - steps), GRADIENTS), GRADIENTS)
    run, time = np.divmod(picks, length - steps)
    inputs = torch.from_numpy(runs.inputs[run[:, None], time[:, None] + np.arange(steps)])
    with torch.enable_grad():
        states = [torch.from_numpy(runs.states[run, time]).to(network.start).requires_grad_()]
        for held in inputs.to(network.start).unbind(1):
            states.append(network.step(states[-1], held if experiment.is_driven else None))
        first = torch.from_numpy(runs.inputs[run, (time - 1).clip(0)])[:, None]
        outputs = read_out(network, torch.stack(states, 1), torch.cat([first, inputs], 1))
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
