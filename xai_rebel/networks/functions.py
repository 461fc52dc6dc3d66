"""Any other architecture, given as a step function."""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from xai_rebel.core.arrays import device_of
from xai_rebel.core.copying import private_copy
from xai_rebel.core.errors import InputError
from xai_rebel.core.names import numbered
from xai_rebel.networks.capture import full_precision, summary
from xai_rebel.networks.network import Network


class StepNetwork(Network):
    """`step(state)` or `step(state, input)` in torch, for one state or for a batch of them."""

    def __init__(self, step: Callable[..., Tensor], start: Any, input_size: int) -> None:
        size = torch.as_tensor(start).numel()
        super().__init__(numbered("z", size), input_size)
        self.set_start(start)
        # A plain function cannot be moved, so if its start is on a GPU it is called there.
        self.home = None if isinstance(step, nn.Module) else device_of(start)
        self.description = f"step function of {size} state variables"
        # A count unlike any other size, so that a step for single states cannot pass as batched.
        states, failures = self.start.expand(size + input_size + 1, -1), []
        for self.dtype, self.is_batched in product((torch.float64, torch.float32), (True, False)):
            self.function = private_copy(step)
            if isinstance(self.function, nn.Module):
                self.function.to("cpu", self.dtype)
            try:
                first, again = self.step(states), self.step(states)
            except Exception as error:  # The user's step can raise anything.
                failures.append(error)
                continue
            if not torch.allclose(first, again, equal_nan=True):
                raise InputError("The step is random or keeps a state of its own: switch that off.")
            if torch.allclose(first[:1], self.step(states[:1]), 1e-4, 1e-6, equal_nan=True):
                return
            failures.append(ValueError("the states of a batch affect each other"))
        raise InputError(
            f"The step failed on {size} state variables and {input_size} inputs "
            f"({summary(failures[0])}): write it in torch as step(state) or step(state, input), "
            "returning the next state, and pass its inputs or input_size."
        ) from failures[0]

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        rows = [state.reshape(-1, len(self.names))]
        if width := len(self.input_names):
            drive = state.new_zeros(width) if input is None else input
            rows.append(drive.expand(*state.shape[:-1], -1).reshape(-1, width))
        function = self.function if self.is_batched else torch.vmap(self.function)
        rows = [x.to(self.home, self.dtype, copy=True) for x in rows]
        with full_precision(rows[0]):
            return function(*rows).to(state.device, torch.float64).reshape(state.shape)

    def jacobian(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        # Plain autograd, since vmap refuses torch's own recurrent layers.
        rows = torch.autograd.functional.jacobian(lambda x: self.step(x, inputs).sum(0), states)
        return rows.transpose(0, 1)
