"""Runs a system on the chosen GPU, while the user's own copy stays where it is."""

import warnings
from functools import cached_property
from math import inf

import torch
from torch import Tensor

from xai_rebel.core.copying import private_copy
from xai_rebel.core.device import PRODUCTS_PER_NUMBER, device_for, fitting
from xai_rebel.core.errors import InputError
from xai_rebel.core.rollout import slices
from xai_rebel.core.system import System


class Placement:
    """A system, and a copy of it on the GPU that is made when work first is large enough.

    A system whose step fails there stays on the CPU, as does one whose output does if it `is_read`.
    """

    def __init__(self, system: System, is_read: bool = False) -> None:
        self.system, self._is_read = system, is_read

    def for_work(self, states: float = inf, steps: float = inf) -> System:
        """The copy that suits so many steps from so many states."""
        size = len(self.system.names)
        # A step takes a row of products for each variable.
        device = device_for(states * size, states * steps * size * (1 + size / PRODUCTS_PER_NUMBER))
        return self._on_device if device and self.system.start.is_cpu else self.system

    def run(self, starts: Tensor, steps: int, inputs: Tensor | None = None) -> Tensor:
        """`System.run` from and to the host, in as many trials at a time as the device holds."""
        system = self.for_work(len(starts), steps)
        if system.start.is_cpu:
            return system.run(starts, steps, inputs)
        states = starts.new_empty(len(starts), steps, starts.shape[1])
        numbers = steps * (starts.shape[1] + len(system.input_names))
        for trials in slices(len(starts), fitting(system.start.device, len(starts), numbers)):
            drive = None if inputs is None else inputs[trials].to(system.start)
            states[trials].copy_(system.run(starts[trials].to(system.start), steps, drive))
        return states

    def jacobian(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        """`System.jacobian` on the device that suits the work, where the result stays."""
        system = self.for_work(*states.shape)
        drive = None if inputs is None else inputs.to(system.start)
        return system.jacobian(states.to(system.start), drive).detach()

    @cached_property
    def _on_device(self) -> System:
        try:
            moved = private_copy(self.system).to(device_for())
            states = moved.start.expand(2, -1)
            moved.field(states, states.new_zeros(2, len(moved.input_names)))
            if self._is_read:
                moved.observe(states[None])  # type: ignore[operator]
        except InputError, torch.OutOfMemoryError:
            raise
        except Exception as error:  # The user's code can raise anything.
            warnings.warn(
                f"The network runs on the CPU, since it fails on the GPU ({error}): keep its "
                "tensors as parameters or buffers of an nn.Module, and make new ones on the "
                "state's device.",
                stacklevel=1,
            )
            return self.system
        return moved
