"""Runs a network under recorded inputs, which gives the states that hooks cannot see."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from xai_rebel.core.errors import InputError
from xai_rebel.core.placement import Placement
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.networks.batches import stacks
from xai_rebel.networks.capture import Pass, agree
from xai_rebel.networks.network import Network

# Starts `(trial, state)`, inputs `(trial, time, input)`, and each trial's number of inputs.
Group = tuple[Tensor, Tensor, list[int]]


def check(network: Network, passes: list[Pass], visible: Callable[[Tensor], Tensor]) -> None:
    """Compares the first steps of every pass with what the layer really returned."""
    for part in passes:
        steps = part.outputs.shape[1]
        states = network.run(part.start.double(), steps + 1, part.inputs[:, :steps].double())
        is_real = torch.arange(steps) < torch.tensor(part.lengths)[:, None]
        if not agree(visible(states[:, 1:])[is_real], part.outputs[is_real]):
            raise InputError(
                "Replaying the layer step by step does not give its real output, so it has "
                "noise, hooks or state of its own: pass a step function instead."
            )


def drive(system: System, trials: Sequence[Tensor], starts: Tensor | None = None) -> Trajectories:
    """Runs under each `(time, input)` trial, by default from the system's own start."""
    check_inputs(system, trials)
    batches = list(stacks(trials))
    firsts = system.start.expand(len(trials), -1) if starts is None else starts
    parts = zip(firsts.split(list(map(len, batches))), batches, strict=True)
    return _run(system, ((z, x, [x.shape[1]] * len(x)) for z, x in parts))


def check_inputs(system: System, trials: Sequence[Tensor]) -> None:
    width = len(system.input_names)
    if trials[0].shape[1] != width:
        raise InputError(
            f"The inputs have shape {tuple(trials[0].shape)} and the network takes {width}: "
            + (f"pass each trial as (time, {width})." if width else "leave them out.")
        )
    if any(trial.isnan().any() for trial in trials):
        raise InputError("The inputs contain NaN: fill in every input value.")


def free_runs(network: Network, driven: Trajectories) -> Trajectories:
    """Free runs of a closed loop from where driven ones ended; the first becomes its start."""
    network.set_start(driven.states[0][-1])
    return _run(network, ((z[-1:], z[None, 1:, :0], [len(z) - 1]) for z in driven.states))


def _run(system: System, groups: Iterable[Group]) -> Trajectories:
    states: list[Tensor] = []
    inputs: list[Tensor] = []
    placement = Placement(system)
    for starts, batch, lengths in groups:
        drives = batch.to("cpu", torch.float64)[:, : max(lengths)]
        drives = nn.functional.pad(drives, (0, 0, 0, 1))
        runs = placement.run(starts.to(drives), drives.shape[1], drives)
        for run, drive, length in zip(runs, drives, lengths, strict=True):
            drive[length:] = 0
            states.append(run[: length + 1])
            inputs.append(drive[: length + 1])
    diverged = tuple(bool(run[-1].isnan().any()) for run in states)
    names = system.names, system.input_names
    return Trajectories(tuple(states), tuple(inputs), system.dt, *names, diverged)
