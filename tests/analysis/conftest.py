import numpy as np
import pytest
import sympy
import torch

from xai_rebel import Equations, System
from xai_rebel.core.library import relu
from xai_rebel.networks.loading import load_network


@pytest.fixture(scope="session")
def system_of():
    """Builds equations in x, y, z and the input u from their right-hand sides as text."""

    def build(*sides, start, kind="flow", dt=None):
        parsed = [sympy.expand(sympy.sympify(side, locals={"relu": relu})) for side in sides]
        inputs = tuple({s for side in parsed for s in side.free_symbols if s.name == "u"})
        equations = dict(zip(sympy.symbols("x y z w"), parsed, strict=False))
        dt = dt or (0.1 if kind == "flow" else 1.0)
        return Equations.from_sympy(equations, start, kind=kind, dt=dt, inputs=inputs)

    return build


@pytest.fixture(scope="session")
def plrnn_of():
    """Builds z' = diag(a) z + W relu(z) + h."""

    def build(a, W, h):
        weights = {"A": np.diag(a), "W": np.array(W, float), "h": np.array(h, float)}
        return load_network({k: torch.from_numpy(v) for k, v in weights.items()})

    return build


@pytest.fixture(scope="session")
def stepped():
    """Builds a System that offers nothing but its step, worked out in the given precision."""

    class Stepped(System):
        def __init__(self, function, start, dtype=torch.float64):
            super().__init__()
            self.function, self.dtype = function, dtype
            self.names = tuple(f"z{k}" for k in range(len(start)))
            self.start = torch.tensor(start, dtype=torch.float64)

        def step(self, state, input=None):
            return self.function(state.to(self.dtype)).double()

    return Stepped
