"""The network in training, on standardised data, with any leading batch axes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# With every mode of A decaying and the clipped units bounded, no run can diverge.
LARGEST_RADIUS = 0.9999


class Model(NamedTuple):
    """z' = A z + W φ(z) + h + C u, seen as B z + bias, with φ(z) = relu(V z + b) − relu(V z).

    That is the clipped shallow PLRNN of Hess et al. 2023. A plain PLRNN has φ(z) = relu(z).
    """

    A: Tensor
    W: Tensor
    V: Tensor
    b: Tensor
    h: Tensor
    C: Tensor
    B: Tensor
    bias: Tensor

    def rates(self, z: Tensor, is_plain: bool = False) -> Tensor:
        if is_plain:
            return z.relu()
        currents = z @ self.V.mT
        return (currents + self.b[..., None, :]).relu() - currents.relu()

    def forecast(self, z: Tensor, inputs: Tensor, is_plain: bool = False) -> Tensor:
        """Free runs from `(..., origin, unit)`, as `(..., step, origin, channel)`.

        Inputs are `(..., step, origin, input)`.
        """
        samples = []
        for u in inputs.unbind(-3):
            drive = self.h[..., None, :] + u @ self.C.mT if u.shape[-1] else self.h[..., None, :]
            z = z @ self.A.mT + self.rates(z, is_plain) @ self.W.mT + drive
            samples.append(z @ self.B.mT)
        return torch.stack(samples, -3) + self.bias[..., None, None, :]

    def padded(self, units: int, hidden: int) -> Model:
        """With idle units and hidden units added, or the last ones cut off."""
        n, m, width, channels = units, hidden, self.C.shape[1], len(self.B)
        shapes = (n, n), (n, m), (m, n), (m,), (n,), (n, width), (channels, n), (channels,)
        return Model(*map(resized, self, shapes, strict=True))


def stacked(models: Sequence[Model]) -> Model:
    return Model(*map(torch.stack, zip(*models, strict=True)))


def resized(values: Tensor, shape: Sequence[int]) -> Tensor:
    """Cut, or padded with zeros, at the end of each axis."""
    result = values.new_zeros(tuple(shape))
    common = tuple(slice(min(sizes)) for sizes in zip(values.shape, shape, strict=True))
    result[common] = values[common]
    return result


def stabilised(A: Tensor) -> Tensor:
    radius = torch.linalg.eigvals(A.cpu()).abs().amax(-1).to(A)
    return A * (LARGEST_RADIUS / radius).clamp(max=1)[..., None, None]
