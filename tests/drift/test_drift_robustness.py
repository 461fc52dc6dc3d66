"""The drift at coarse sampling, with outliers and with smooth inputs."""

import numpy as np
import pytest
import sympy
import torch

import xai_rebel as rebel
from xai_rebel.core.library import Library
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.drift.likelihood import NO_GRID, Likelihood
from xai_rebel.drift.observations import Noise, observe

x, y, u = sympy.symbols("x0 x1 u0")


def blurred(is_grid):
    rng = np.random.default_rng(0)
    observed = observe(as_trajectories(0.5 * rng.normal(size=(6, 2)), 0.2), "flow")
    library, grid = Library(("x0", "x1"), (), [x, x**3, x * y**2, y**2]), NO_GRID
    if is_grid:
        prior = rebel.HSGP(box=4.0, size=4).completed(observed)
        library, grid = prior.library(observed.names()), prior.grid()
    likelihood = Likelihood(library.program(np.arange(library.weight_count)), observed, grid)
    likelihood.nodes.blurs[:] = [0.3, 0.1]
    return library, likelihood, rng.normal(size=library.weight_count)


@pytest.mark.parametrize("is_grid", [False, True])
def test_a_blurred_drift_is_its_gaussian_average_and_has_an_exact_gradient(is_grid):
    library, likelihood, weights = blurred(is_grid)
    noise = Noise(np.full(2, 0.4), np.full(2, 0.3))
    slope = likelihood.slope(weights, noise)
    nodes, masses = np.polynomial.hermite_e.hermegauss(20)
    offsets = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2) * np.sqrt([0.3, 0.1])
    terms = library.features(torch.from_numpy(likelihood.tape.means[2] + offsets), None).numpy()
    average = np.outer(masses, masses).ravel() / (2 * np.pi) @ terms @ library.weights(weights).T
    np.testing.assert_allclose(likelihood.tape.jets[2, 0, 0, :, 0], average, rtol=1e-9)
    move = 1e-6 * np.random.default_rng(1).normal(size=len(weights))
    rise = likelihood.value(weights + move, noise) - likelihood.value(weights - move, noise)
    assert slope.by_weights @ move == pytest.approx(rise / 2, rel=1e-5)


@pytest.fixture(scope="module")
def coarse_wells():
    system = rebel.Equations.from_sympy({x: x - x**3}, [1.0], dt=0.5)
    return rebel.simulate_sde(system, 0.6, 1000, substeps=50, seed=2).states[0].numpy()


def test_bands_cover_the_drift_at_coarse_sampling(coarse_wells):
    posterior = rebel.infer_drift(coarse_wells, 0.5, holdout=0)
    misses = posterior.mean(coarse_wells) - coarse_wells + coarse_wells**3
    assert np.mean(np.abs(misses) < 1.645 * posterior.std(coarse_wells)) > 0.8
    assert posterior.noise.diffusion == pytest.approx(0.6, rel=0.15)


def test_sparse_coefficients_are_unbiased_at_coarse_sampling(coarse_wells):
    found = rebel.sparse_drift(coarse_wells, 0.5, holdout=0)
    terms = sympy.sympify(found.to_dict()["equations"][0]).as_coefficients_dict()
    assert {term: float(c) for term, c in terms.items()} == pytest.approx({x: 1, x**3: -1}, rel=0.3)


@pytest.mark.parametrize("fit", [rebel.infer_drift, rebel.sparse_drift])
def test_outliers_are_named_and_leave_the_diffusion_alone(fit):
    system = rebel.Equations.from_sympy({x: y, y: -x - y / 10}, [2.0, 0.0], dt=0.1)
    series = rebel.simulate_sde(system, 0.03, 300).states[0].numpy()
    series += 0.02 * np.random.default_rng(1).normal(size=series.shape)
    series[[100, 200], [0, 1]] += 20, 0.25
    options = {"degree": 1} if fit is rebel.sparse_drift else {"prior": rebel.HSGP(size=6)}
    result = fit(series, 0.1, holdout=0, **options)
    assert [(o.sample, o.variable) for o in result.outliers] == [(100, "x0"), (200, "x1")]
    assert result.noise.diffusion.max() < 0.06
    assert "x0 at sample 100" in str(result)


@pytest.mark.parametrize("smooth_inputs", [(), ("u0",)])
def test_a_sparse_drift_finds_out_whether_its_input_is_held(smooth_inputs):
    system = rebel.Equations.from_sympy({x: 2 * u - x}, [0.0], dt=0.3, inputs=(u,))
    system.smooth_inputs, times = smooth_inputs, 0.3 * np.arange(200)
    force = np.sin(1.3 * times) + np.sin(0.47 * times)
    series = rebel.simulate_sde(system, 0.02, 200, inputs=force).states[0].numpy()
    found = rebel.sparse_drift(series, 0.3, inputs=force, degree=1, holdout=0)
    assert found.system.smooth_inputs == smooth_inputs
    np.testing.assert_allclose(found.system.expansion.weights.ravel(), [-1, 2], rtol=0.03)
