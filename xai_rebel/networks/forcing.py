"""A PLRNN in training: its parameters, and its run under generalised teacher forcing."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ForcedPLRNN(nn.Module):
    """A plain PLRNN, or with `hidden` units a clipped shallow one, observed as B z + bias.

    It works on standardised data. |A| stays below 1, which bounds every run of the clipped form.
    """

    def __init__(
        self, samples: Tensor, inputs: int, units: int, hidden: int, random: torch.Generator
    ) -> None:
        super().__init__()
        self.is_shallow = hidden > 0

        def drawn(scale: float, *shape: int) -> nn.Parameter:
            return nn.Parameter(scale * torch.randn(shape, generator=random))

        self.decay = nn.Parameter(torch.full((units,), 0.9).atanh())
        self.W = drawn(0.1 / (hidden or units) ** 0.5, units, hidden or units)
        self.V, self.b = drawn(units**-0.5, hidden, units), drawn(1.0, hidden)
        self.h, self.C = drawn(0.0, units), drawn(0.0, units, inputs)
        self.B, self.bias = drawn(0.01, samples.shape[1], units), drawn(0.0, samples.shape[1])
        # The units begin as the leading principal components, each of unit variance.
        variances, axes = torch.linalg.eigh(samples.T @ samples / len(samples))
        loadings = (axes * variances.clamp(min=1e-2).sqrt()).flip(1)[:, :units]
        self.B.data[:, : loadings.shape[1]] = loadings

    def coupling(self) -> Tensor:
        return self.W if self.is_shallow else self.W - self.W.diag().diag()

    def inverse(self) -> Tensor:
        return torch.linalg.pinv(self.B.detach())

    def forward(self, x: Tensor, u: Tensor, forcing: Sequence[float]) -> Tensor:
        """Predicts `x[1:]` of `(time, window, channel)` data, in which NaN is missing.

        Before step t, the state moves `forcing[t]` of the way to the one that `x[t]` implies.
        """
        A, W, inverse = self.decay.tanh(), self.coupling().T, self.inverse().T
        seen, targets = ~x.isnan(), x.nan_to_num() - self.bias
        z, states = x.new_zeros(x.shape[1], len(A)), []
        drives = u @ self.C.T + self.h
        for share, target, mask, drive in zip(forcing, targets, seen, drives, strict=False):
            if share:
                miss = torch.addmm(target, z, self.B.T, alpha=-1) * mask
                z = torch.addmm(z, miss, inverse, alpha=share)
            if self.is_shallow:
                currents = z @ self.V.T
                rates = (currents + self.b).relu() - currents.relu()
            else:
                rates = z.relu()
            z = torch.addmm(torch.addcmul(drive, A, z), rates, W)
            states.append(z)
        return torch.stack(states) @ self.B.T + self.bias

    def weights(self, first: Tensor, mean: Tensor, scale: Tensor) -> dict[str, Tensor]:
        """The state dict in the data's units, starting from the standardised sample `first`.

        `mean` and `scale` are those of the channels followed by those of the inputs.
        """
        n = len(self.B)
        C = self.C / scale[n:]
        h = self.h - C @ mean[n:]
        shallow = {"W1": self.W, "W2": self.V, "h1": h, "h2": self.b}
        weights = {
            "A": self.decay.tanh(),
            **(shallow if self.is_shallow else {"W": self.coupling(), "h": h}),
            **({"C": C} if C.numel() else {}),
            "B": self.B * scale[:n, None],
            "B_bias": mean[:n] + scale[:n] * self.bias,
            "z0": self.inverse() @ (first - self.bias).nan_to_num(),
        }
        return {name: values.detach() for name, values in weights.items()}
