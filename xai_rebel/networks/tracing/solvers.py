"""Neural ODEs as maps. Adaptive steps depend on the data, so fixed ones replace them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torchdiffeq import odeint
from torchdiffeq._impl.odeint import SOLVERS
from torchdiffeq._impl.solvers import FixedGridODESolver

from xai_rebel.core.threads import process_wide
from xai_rebel.networks.batches import parameters_of

_wanted: ContextVar[SimpleNamespace | None] = ContextVar("fixed steps", default=None)
TIME_NAMES = "t", "time", "_t", "_"
DEFAULT_DT, SAMPLES = 0.1, 101


class Integrated(nn.Module):
    """A vector field `forward(t, y)` as a model of its solution at the times `t`."""

    def __init__(self, field: nn.Module) -> None:
        super().__init__()
        self.field = field

    def forward(self, y: Tensor, t: Tensor) -> Tensor:
        return odeint(self.field, y, t)


def is_field(model: nn.Module) -> bool:
    names = list(parameters_of(model))
    return len(names) > 1 and names[0] in TIME_NAMES


def starts_and_times(given: Any, dt: float | None) -> tuple[Tensor, Tensor]:
    """From starts, or from a tuple of starts and times in either order."""
    parts = [torch.as_tensor(x) for x in (given if isinstance(given, tuple) else [given])]
    starts, *times = sorted(parts, key=lambda x: (-x.ndim, x.numel()))
    if not times or times[0].numel() < 2:
        times = [(dt or DEFAULT_DT) * torch.arange(SAMPLES, dtype=torch.float64)]
    return torch.atleast_2d(starts).double(), times[0]


def _runge_kutta(field: Callable[..., Tensor], y: Tensor, substeps: int, times: Tensor) -> Tensor:
    """The classical method of fourth order."""
    states = [y]
    for t, end in pairwise(times.to(y.dtype)):
        h = (end - t) / substeps
        for _ in range(substeps):
            k1 = field(t, y)
            k2 = field(t + h / 2, y + h / 2 * k1)
            k3 = field(t + h / 2, y + h / 2 * k2)
            k4 = field(t + h, y + h * k3)
            y, t = y + h / 6 * (k1 + 2 * (k2 + k3) + k4), t + h
        states.append(y)
    return torch.stack(states)


def _replaceable(solver: type) -> type:
    class Replaceable(solver):  # type: ignore[misc]
        def integrate(self, t: Tensor) -> Tensor:
            if (wanted := _wanted.get()) is None:
                return super().integrate(t)
            wanted.is_used = True
            return _runge_kutta(self.func, self.y0, wanted.substeps, t)

    return Replaceable


@process_wide
@contextmanager
def _replaceable_solvers() -> Iterator[None]:
    own = {k: solver for k, solver in SOLVERS.items() if not issubclass(solver, FixedGridODESolver)}
    SOLVERS.update({name: _replaceable(solver) for name, solver in own.items()})
    try:
        yield
    finally:
        SOLVERS.update(own)


@contextmanager
def fixed_steps(substeps: int) -> Iterator[SimpleNamespace]:
    """In this thread, torchdiffeq takes so many steps per sample; `is_used` tells if it did."""
    token = _wanted.set(wanted := SimpleNamespace(substeps=substeps, is_used=False))
    try:
        with _replaceable_solvers():
            yield wanted
    finally:
        _wanted.reset(token)
