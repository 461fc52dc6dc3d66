"""Proper orthogonal decomposition, and the coordinates that it gives."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from xai_rebel.core.arrays import device_of
from xai_rebel.core.device import PRODUCTS_PER_NUMBER, device_for
from xai_rebel.core.errors import InputError


@dataclass(frozen=True)
class Basis:
    """x = (z − mean) @ encoder and z ≈ mean + x @ decoder, with decoder @ encoder = I.

    The decoder spans the leading POD modes. `energies` is every mode's share of the variance.
    """

    mean: Tensor
    encoder: Tensor
    decoder: Tensor
    energies: Tensor

    def encode(self, states: Any) -> Tensor:
        return (torch.as_tensor(states).to(self.mean) - self.mean) @ self.encoder

    def decode(self, coordinates: Any) -> Tensor:
        return self.mean + torch.as_tensor(coordinates).to(self.mean) @ self.decoder

    def to_dict(self) -> dict[str, Any]:
        return {name: value.tolist() for name, value in vars(self).items()}


def pod(
    states: Any, modes: int | None = None, energy: float = 0.95, weights: Tensor | None = None
) -> Basis:
    """The POD of `(sample, unit)` states: `modes` modes, or the fewest that hold `energy`.

    Works on the covariance, so time and memory are linear in the number of samples. The basis
    is on the device of the states.
    """
    states = torch.as_tensor(getattr(states, "to_numpy", lambda: states)()).double()
    if states.ndim != 2 or not states.sum().isfinite():
        raise InputError(
            f"The states have shape {tuple(states.shape)} or are not all finite: "
            "pass (sample, unit), without NaN."
        )
    if modes is not None and not 1 <= modes <= states.shape[1]:
        raise InputError(f"Cannot take {modes} modes: ask for 1 to {states.shape[1]}.")
    shares = states.new_ones(len(states)) if weights is None else weights.to(states)
    mean = shares @ states / shares.sum()
    device = device_of(states) or device_for(
        numbers=states.numel() * len(mean) / PRODUCTS_PER_NUMBER
    )
    covariance = states.new_zeros(len(mean), len(mean), device=device)
    for rows, row_shares in zip(states.split(8192), shares.split(8192), strict=True):
        centred = (rows.to(device) - mean.to(device)) * row_shares.to(device).sqrt()[:, None]
        covariance += centred.T @ centred
    variances, directions = (part.flip(-1).to(mean) for part in torch.linalg.eigh(covariance))
    energies = variances.clamp(min=0) / variances.sum().clamp(min=1e-300)
    count = modes or min(int((energies.cumsum(0) < energy).sum()) + 1, len(mean))
    # An eigenvector's sign is arbitrary; fixing it makes results repeat across machines.
    largest = directions.gather(0, directions.abs().argmax(0, keepdim=True))
    encoder = (directions * largest.sign())[:, :count].contiguous()
    return Basis(mean, encoder, encoder.T.contiguous(), energies)
