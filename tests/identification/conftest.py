import numpy as np
import pytest
import sympy

import xai_rebel as rebel


@pytest.fixture(scope="session")
def series():
    """Samples equations given as text in x0, x1, ..., with noise in standard deviations."""

    def sample(sides, start, dt, steps, noise=0.0, seed=0, kind="flow", inputs=None):
        symbols = dict(zip(sympy.symbols(f"x:{len(sides)}"), sympy.sympify(sides), strict=True))
        drives = () if inputs is None else sympy.symbols(f"u:{inputs.shape[1]}")
        system = rebel.Equations.from_sympy(symbols, start, kind=kind, dt=dt, inputs=drives)
        x = rebel.simulate(system, steps=steps, inputs=inputs).states[0].numpy()
        return x + noise * x.std(0) * np.random.default_rng(seed).normal(size=x.shape)

    return sample


@pytest.fixture(scope="session")
def recovers():
    """Asserts that a fit's exported text has exactly these terms, with close coefficients."""

    def check(fit, sides, rtol=1e-4):
        for found, true in zip(fit.to_dict()["equations"], sides, strict=True):
            ours, theirs = (sympy.expand(side).as_coefficients_dict() for side in (found, true))
            assert set(ours) == set(theirs), fit.equations
            for term, value in theirs.items():
                assert float(ours[term]) == pytest.approx(float(value), rel=rtol), fit.equations

    return check
