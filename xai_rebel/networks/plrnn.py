"""Piecewise-linear recurrent networks, and their smooth relatives."""

import math

import torch
from torch import Tensor

from xai_rebel.core.names import numbered
from xai_rebel.networks import rollouts
from xai_rebel.networks.network import Network


class PLRNN(Network):
    """z' = A z + W relu(V z + b) + h + C u, which covers every variant of the family.

    A is a matrix or its diagonal. By default V is the identity, b is zero and there is no input.
    With a `limit`, each unit of z' is clipped to ± that.
    """

    A: Tensor
    W: Tensor
    V: Tensor
    b: Tensor
    h: Tensor
    C: Tensor

    def __init__(
        self,
        A: Tensor,
        W: Tensor,
        h: Tensor,
        *,
        V: Tensor | None = None,
        b: Tensor | None = None,
        C: Tensor | None = None,
        limit: float = math.inf,
    ) -> None:
        super().__init__(numbered("z", len(h)), 0 if C is None else C.shape[1])
        self.limit = limit
        form = {
            "A": A.diag() if A.ndim == 1 else A,
            "W": W,
            "V": torch.eye(len(h)) if V is None else V,
            "b": torch.zeros(W.shape[1]) if b is None else b,
            "h": h,
            "C": torch.zeros(len(h), 0) if C is None else C,
        }
        for name, values in form.items():
            self.register_buffer(name, values.detach().double())

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        free = state @ self.A.T + torch.relu(state @ self.V.T + self.b) @ self.W.T + self.h
        new = free if input is None else free + input @ self.C.T
        return new.clamp(-self.limit, self.limit) if self.limit < math.inf else new

    def relu_form(self) -> dict[str, Tensor] | None:
        if self.limit < math.inf:
            return None
        return {name: self.get_buffer(name) for name in "AWVbhC"}

    def jacobian(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        active = states @ self.V.T + self.b > 0
        slopes = self.A + (self.W * active[:, None]) @ self.V
        if self.limit < math.inf:
            return slopes * (self.step(states, inputs).abs() < self.limit)[..., None]
        return slopes

    def run(self, starts: Tensor, steps: int, inputs: Tensor | None = None) -> Tensor:
        if not rollouts.suits_kernel(starts, self.A.numel() + self.W.numel()):
            return super().run(starts, steps, inputs)
        weights = (self.A.T, self.W.T, self.V.T, self.b, self.h, self.C.T, float(self.limit))
        loop = rollouts.piecewise_linear_loop
        return rollouts.run_compiled(loop, weights, len(self.b), self, starts, steps, inputs)


class LowRankRNN(Network):
    """z' = z + α (−z + m nᵀ tanh(z + b) / units + C u), with m and n `(unit, rank)`."""

    m: Tensor
    n: Tensor
    C: Tensor
    b: Tensor

    def __init__(
        self, m: Tensor, n: Tensor, C: Tensor, alpha: float, b: Tensor | None = None
    ) -> None:
        super().__init__(numbered("z", len(m)), C.shape[1])
        self.alpha = alpha
        b = m.new_zeros(len(m)) if b is None else b
        for name, values in (("m", m), ("n", n), ("C", C), ("b", b)):
            self.register_buffer(name, values)

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        target = ((state + self.b).tanh() @ self.n / len(self.n)) @ self.m.T
        return state + self.alpha * (
            (target if input is None else target + input @ self.C.T) - state
        )


class LeakyRNN(Network):
    """z' = z + α (−z + W tanh(z) + h + C u)."""

    W: Tensor
    h: Tensor
    C: Tensor

    def __init__(self, W: Tensor, h: Tensor, C: Tensor, alpha: float) -> None:
        super().__init__(numbered("z", len(W)), C.shape[1])
        self.alpha = alpha
        for name, values in (("W", W), ("h", h), ("C", C)):
            self.register_buffer(name, values)

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        drive = self.h if input is None else self.h + input @ self.C.T
        return state + self.alpha * (state.tanh() @ self.W.T + drive - state)
