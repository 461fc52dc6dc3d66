"""Sets the noise that a model draws to its mean."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from xai_rebel.core.threads import process_wide


def _normal(mean: Any, std: Any, *_: Any, **__: Any) -> Any:
    return mean + 0 * std


# The mean from a draw's arguments, by the name of torch's operation.
MEANS: dict[str, Callable[..., Any]] = {
    "randn": lambda *_, **__: 0.0,
    "randn_like": lambda *_, **__: 0.0,
    "rand": lambda *_, **__: 0.5,
    "rand_like": lambda *_, **__: 0.5,
    "normal": _normal,
    "normal_": lambda x, mean=0.0, *_, **__: mean,
    "uniform_": lambda x, low=0.0, high=1.0, **_: (low + high) / 2,
    "exponential_": lambda x, rate=1.0, **_: 1 / rate,
    "bernoulli": lambda x, chance=None, **_: x if chance is None else chance,
    "bernoulli_": lambda x, chance=0.5, **_: chance,
    "poisson": lambda rate, *_, **__: rate,
}
# The same for `np.random`, by its own arguments.
NUMPY_MEANS: dict[str, Any] = {
    "randn": lambda *size: np.zeros(size),
    "rand": lambda *size: np.full(size, 0.5),
    "standard_normal": lambda size=(): np.zeros(size),
    "normal": lambda loc=0.0, scale=1.0, size=(): loc + scale * np.zeros(size),
    "uniform": lambda low=0.0, high=1.0, size=(): (low + high) * np.full(size, 0.5),
}
_quiet: ContextVar[WithoutNoise | None] = ContextVar("without noise", default=None)


class Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first call imports torch's compiler, which takes seconds."""
        return False


class WithoutNoise(Mode):
    """`is_noisy` tells afterwards whether anything was drawn."""

    is_noisy = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if name == "native_dropout":
            self.is_noisy = True
            return args[0].clone(), torch.ones_like(args[0], dtype=torch.bool)
        if name not in MEANS:
            return func(*args, **kwargs)
        self.is_noisy, mean = True, MEANS[name](*args, **kwargs)
        draw = args[0] if name.endswith("_") else func(*args, **kwargs)
        return draw.copy_(mean) if isinstance(mean, Tensor) else draw.fill_(mean)


@contextmanager
def without_noise() -> Iterator[WithoutNoise]:
    """In this thread, the draws of torch and of `np.random` are their means."""
    token = _quiet.set(mode := WithoutNoise())
    try:
        with _replaceable_draws(), mode:
            yield mode
    finally:
        _quiet.reset(token)


@process_wide
@contextmanager
def _replaceable_draws() -> Iterator[None]:
    own = {name: getattr(np.random, name) for name in NUMPY_MEANS}

    def draw(name: str, *args: Any, **kwargs: Any) -> Any:
        if (mode := _quiet.get()) is None:
            return own[name](*args, **kwargs)
        mode.is_noisy = True
        return NUMPY_MEANS[name](*args, **kwargs)

    vars(np.random).update({name: partial(draw, name) for name in own})
    try:
        yield
    finally:
        vars(np.random).update(own)
