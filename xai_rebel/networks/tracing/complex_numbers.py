"""Complex arithmetic, and Fourier transforms along units, in terms of real numbers."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_rebel.networks.tracing.lowering import REAL


def _parts(z: Any) -> tuple[Any, Any]:
    if isinstance(z, Tensor) and not z.is_complex():
        return z, torch.zeros_like(z)
    return z.real, z.imag


def _product(times: Callable[[Any, Any], Tensor], z: Any, w: Any) -> Tensor:
    (a, b), (c, d) = _parts(z), _parts(w)
    return torch.complex(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _sum(z: Any, w: Any, alpha: Any = 1) -> Tensor:
    (a, b), (c, d) = _parts(z), _parts(w if alpha == 1 else alpha * w)
    return torch.complex(a + c, b + d)


def _squared_modulus(z: Any) -> Any:
    a, b = _parts(z)
    return a * a + b * b


def _quotient(z: Any, w: Any) -> Tensor:
    (c, d), size = _parts(w), _squared_modulus(w)
    inverse = torch.complex(c / size, -d / size) if isinstance(w, Tensor) else 1 / w
    return z * inverse


def _power(z: Any, exponent: Any) -> Any:
    if not isinstance(exponent, int | float) or exponent < 1 or exponent % 1:
        return NotImplemented
    return reduce(torch.mul, [z] * int(exponent))


def _tanh(z: Tensor) -> Tensor:
    a, b = 2 * z.real, 2 * z.imag
    return torch.complex(a.tanh(), b.sin() / a.cosh()) / (1 + b.cos() / a.cosh())


COMPLEX: dict[str, Callable[..., Any]] = {
    "add": _sum,
    "sub": lambda z, w, alpha=1: _sum(z, w, -alpha),
    "rsub": lambda z, w, alpha=1: -alpha * z + w,
    "neg": lambda z: torch.complex(-z.real, -z.imag),
    "mul": partial(_product, torch.mul),
    "div": _quotient,
    "mm": partial(_product, torch.mm),
    "bmm": partial(_product, torch.bmm),
    "sum": lambda z, *args, **_: torch.complex(z.real.sum(*args), z.imag.sum(*args)),
    "abs": lambda z: _squared_modulus(z).sqrt(),
    "angle": lambda z: torch.atan2(z.imag, z.real),
    "exp": lambda z: torch.polar(z.real.exp(), z.imag),
    "reciprocal": lambda z: torch.ones_like(z.real) / z,
    "sgn": lambda z: z / z.abs().clamp(min=torch.finfo(z.real.dtype).tiny ** 0.5),
    "pow": _power,
    "tanh": _tanh,
    "_conj_physical": lambda z: torch.complex(z.real, -z.imag),
    **{name: REAL[name] for name in ("addmm", "mv", "dot", "mean", "cumsum", "cumprod")},
}

# The power of the length that a transform divides by, for each of torch's normalisations.
POWERS = 0.0, 0.5, 1.0


def _waves(like: Tensor, length: int, frequencies: int, normalisation: int) -> Tensor:
    """Cosines and minus sines as `(2, sample, frequency)`."""
    angles = 2 * np.pi / length * np.outer(np.arange(length), np.arange(frequencies))
    waves = np.stack([np.cos(angles), -np.sin(angles)]) / length ** POWERS[normalisation]
    return torch.from_numpy(waves).to(like)


def _to_spectrum(x: Tensor, axes: list[int], normalisation: int, is_one_sided: bool) -> Tensor:
    length = x.shape[axes[0]]
    waves = _waves(x, length, length // 2 + 1 if is_one_sided else length, normalisation)
    return torch.complex(*(x.movedim(axes[0], -1) @ own for own in waves)).movedim(-1, axes[0])


def _from_spectrum(z: Tensor, axes: list[int], normalisation: int, length: int) -> Tensor:
    z = z.movedim(axes[0], -1)
    # Every frequency but zero and Nyquist's also stands for its mirror image.
    counts = z.real.new_tensor([2 - (2 * k % length == 0) for k in range(z.shape[-1])])
    cosines, sines = _waves(z.real, length, z.shape[-1], normalisation) * counts
    return (z.real @ cosines.T + z.imag @ sines.T).movedim(-1, axes[0])


# For transforms along one axis of units.
FOURIER: dict[str, Callable[..., Tensor]] = {"_fft_r2c": _to_spectrum, "_fft_c2r": _from_spectrum}
