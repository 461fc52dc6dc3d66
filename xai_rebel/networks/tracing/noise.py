"""Sets the noise that a model draws to its mean."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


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
