"""A network's states according to a smaller system, under inputs as its model takes them."""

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
) -> Tensor:
    """`(trial, time, unit)`, the start first: T inputs give T + 1 states, or the first `steps`.

    `inputs` is one constant `(input,)`, or whatever `explain` takes. A trial that is shorter than
    the others is NaN after its end.
    """
    ends = None
    if inputs is not None and not _is_constant(inputs, len(system.input_names)):
        trials, own_starts = read_batch(network, inputs)
        check_inputs(system, trials)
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
    states = basis.decode(simulate(system, starts, steps, inputs).stacked())
    if ends is None:
        return states
    is_past = torch.arange(states.shape[1]) > ends[:, None]
    return states.masked_fill(is_past[..., None].to(states.device), torch.nan)


def _is_constant(inputs: Any, width: int) -> bool:
    values = inputs.tolist() if getattr(inputs, "ndim", 2) < 2 else inputs
    numbers = values if isinstance(values, list | tuple) else [values]
    return len(numbers) == width and all(isinstance(number, Real) for number in numbers)
