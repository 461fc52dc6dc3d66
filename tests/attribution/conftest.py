import numpy as np
import pytest
import sympy
import torch

from xai_rebel import Basis, Equations, Explanation, Network, simulate
from xai_rebel.analysis.verdict import long_run
from xai_rebel.explanation import fidelity
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.result import Reduced
from xai_rebel.networks.observations import Observation

UNITS, CHANNELS = 5, 4


class Embedded(Network):
    """Known equations, hidden in more units than they have variables."""

    def __init__(self, equations, basis):
        super().__init__(tuple(f"z{k}" for k in range(len(basis.mean))), len(equations.input_names))
        self.equations, self.basis, self.start = equations, basis, basis.decode(equations.start)

    def step(self, state, input=None):
        return self.basis.decode(self.equations.step(self.basis.encode(state), input))

    def run(self, starts, steps, inputs=None):
        return self.basis.decode(self.equations.run(self.basis.encode(starts), steps, inputs))


def equations_of(sides, inputs, kind):
    x, u = sympy.symbols(f"x:{len(sides)}"), sympy.symbols(f"u:{inputs}") if inputs else ()
    parsed = dict(zip(x, sympy.sympify(sides), strict=True))
    return Equations.from_sympy(parsed, 0.3, kind=kind, dt=1.0 if kind == "map" else 0.3, inputs=u)


@pytest.fixture(scope="session")
def planted():
    """Makes an explanation by the `claimed` equations of a network that obeys `sides`."""

    def make(sides, inputs=0, claimed=None, kind="map", units=UNITS, seed=0, **observation):
        torch.manual_seed(seed)
        decoder = torch.randn(len(sides), units, dtype=torch.float64)
        basis = Basis(torch.randn(units).double(), decoder.pinverse(), decoder, torch.ones(units))
        network = Embedded(equations_of(sides, inputs, kind), basis)
        network.set_observation(Observation(torch.randn(CHANNELS, units).double(), **observation))
        system = equations_of(claimed or sides, inputs, kind)
        runs = simulate(
            network, steps=30, inputs=torch.rand(5, 30, inputs) * 2 - 1 if inputs else None
        )
        fate = long_run(equations_of(["x0 / 2"], 0, "map"))
        test = fidelity.Test(Experiment(network, runs, fate, 30, np.random.default_rng(seed)))
        model = Reduced(system, basis, test.measure(system, basis), fate)
        return Explanation((model,), 0, {}, seed, network, fate, None, None, runs)

    return make
