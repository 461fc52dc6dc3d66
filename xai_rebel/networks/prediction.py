"""A network's states according to a smaller system, under inputs as its model takes them."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from xai_rebel.core.errors import InputError
from xai_rebel.core.pod import Basis
from xai_rebel.core.system import System, simulate
from xai_rebel.networks.origin import read_batch
from xai_rebel.networks.replay import check_inputs


def predict_states(
    network: System,
    system: System,
    basis: Basis,
    starts: Any = None,
    steps: int | None = None,
    inputs: Any = None,
    encoder: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """`(trial, time, unit)`, the start first, and the network's inputs in each step after them.

    T inputs give T + 1 states, or the first `steps`. `encoder` takes them to the system's.
    `inputs` is one constant `(input,)`, or whatever `explain` takes. A trial that is shorter than
    the others is NaN after its end.
    """
    ends, driven = None, system if encoder is None else network
    if inputs is not None and not _is_constant(inputs, len(driven.input_names)):
        trials, own_starts = read_batch(network, inputs)
        check_inputs(driven, trials)
        if starts is None and own_starts is not None and (own_starts != network.start.cpu()).any():
            starts = own_starts
        ends = torch.tensor(list(map(len, trials)))
        if steps is not None and steps > ends.max() + 1:
            raise InputError(
                f"{ends.max()} inputs give {ends.max() + 1} states, not {steps}: leave out steps, "
                "or pass longer inputs."
            )
        # `simulate` takes a row of inputs for each state, and leaves the last unused.
        inputs = torch.nn.functional.pad(pad_sequence(list(trials), True), (0, 0, 0, 1))
    if starts is not None:
        starts = basis.encode(torch.as_tensor(starts, dtype=torch.float64))
    own = inputs
    if encoder is not None and inputs is not None:
        own = encoder(inputs := torch.as_tensor(inputs, dtype=torch.float64))
    runs = simulate(system, starts, steps, own)
    states, given = basis.decode(runs.stacked()), torch.stack(runs.inputs)
    if encoder is not None:
        wide = torch.zeros(len(network.input_names)).double() if inputs is None else inputs
        given = (wide[:, : states.shape[1]] if wide.ndim > 1 else wide).expand(
            *states.shape[:2], -1
        )
    if ends is not None:
        is_past = torch.arange(states.shape[1]) > ends[:, None]
        states = states.masked_fill(is_past[..., None].to(states.device), torch.nan)
    return states, given


def _is_constant(inputs: Any, width: int) -> bool:
    values = inputs.tolist() if getattr(inputs, "ndim", 2) < 2 else inputs
    numbers = values if isinstance(values, list | tuple) else [values]
    return len(numbers) == width and all(isinstance(number, Real) for number in numbers)
