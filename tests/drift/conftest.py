import numpy as np
import pytest
import sympy

from xai_rebel import Equations
from xai_rebel.drift.inference import infer_drift
from xai_rebel.drift.prior import HSGP
from xai_rebel.drift.sde import simulate_sde


@pytest.fixture(scope="session")
def neuron():
    v, w = sympy.symbols("x0:2")
    sides = {v: v - v**3 / 3 - w + 0.5, w: 0.08 * (v + 0.7 - 0.8 * w)}
    return Equations.from_sympy(sides, [1.0, 1.0], dt=0.1)


@pytest.fixture(scope="session")
def path(neuron):
    return simulate_sde(neuron, 0.01, 900, seed=3).states[0].numpy()


@pytest.fixture(scope="session")
def samples(path):
    return path + np.random.default_rng(4).normal(0.0, 0.1, path.shape)


@pytest.fixture(scope="session")
def known():
    prior = HSGP(nu=1.5, length_scale=1.0, box=4.0, size=10, amplitude=(2.0, 0.2))
    return {"observation_std": 0.1, "diffusion": 0.01, "prior": prior}


@pytest.fixture(scope="session")
def posterior(samples, known):
    return infer_drift(samples, 0.1, **known)


@pytest.fixture(scope="session")
def wells():
    """A particle hopping between stable points at ±1, and noisy samples of it."""
    x = sympy.Symbol("x0")
    system = Equations.from_sympy({x: x - x**3}, [1.0], dt=0.1)
    states = simulate_sde(system, 0.6, 3000, seed=1).states[0].numpy()
    return system, states + np.random.default_rng(2).normal(0.0, 0.1, states.shape)
