import json
import math
import pickle
import sys

import numpy as np
import pytest
import sympy
import torch
from gpytorch.kernels import MaternKernel, RBFKernel

from xai_rebel import Equations, InputError, simulate
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.drift.filters import filter_states
from xai_rebel.drift.inference import infer_drift
from xai_rebel.drift.observations import observe
from xai_rebel.drift.prior import HSGP
from xai_rebel.drift.sde import simulate_sde
from xai_rebel.drift.sparse import sparse_drift
from xai_rebel.fitting.settings import DriftSettings, Settings

SQUARE = np.stack(np.meshgrid(*[np.linspace(-2, 2, 20)] * 2), -1).reshape(-1, 2)


def field(system, points):
    return system.field(torch.from_numpy(points)).numpy()


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize(
    ("nu", "size", "variables"), [(1.5, 200, 1), (2.5, 32, 2), (math.inf, 11, 3)]
)
def test_the_basis_gives_gpytorchs_kernel(nu, size, variables):
    points = np.random.default_rng(0).uniform(-0.7, 0.7, (12, variables))
    lengths = np.linspace(1.0, 1.3, variables)
    observed = observe(as_trajectories(points, 1.0), "flow")
    prior = HSGP(nu, lengths, 4.0, size, amplitude=2.0).completed(observed)
    sines = prior.library(observed.names()).features(torch.from_numpy(points), None).numpy()
    features = sines * prior.weight_std()[: size**variables]
    shape = {"ard_num_dims": variables}
    kernel = (RBFKernel(**shape) if math.isinf(nu) else MaternKernel(nu, **shape)).double()
    kernel.lengthscale = torch.from_numpy(lengths)
    expected = 4 * kernel(torch.from_numpy(points)).to_dense().detach()
    np.testing.assert_allclose(features @ features.T, expected, atol=0.01)


def test_the_drift_is_found_and_covered(posterior, neuron, path):
    miss = posterior.mean(path) - field(neuron, path)
    assert rms(miss) < 0.05
    assert np.mean(abs(miss) < 1.645 * posterior.std(path)) > 0.8
    assert posterior.std([0.0, 0.5])[0] > 5 * np.median(posterior.std(path)[:, 0])
    assert posterior.held_out.one_step < 0.7 * posterior.held_out.persistence


def test_the_system_is_the_drift_that_was_fitted(posterior, samples, path):
    np.testing.assert_allclose(field(posterior.system, path), posterior.mean(path), atol=1e-10)
    scored = filter_states(posterior.system, samples, diffusion=0.01, observation_std=0.1)
    assert scored.log_likelihood == pytest.approx(posterior.log_likelihood)
    assert rms(posterior.states().means[0] - path) < rms(scored.means[0] - path) < 0.04


def test_draws_are_a_batch_with_the_posteriors_spread(posterior):
    drawn, point = posterior.sample(2000), np.array([0.5, 0.5])
    np.testing.assert_allclose(field(drawn, point).std(0), posterior.std(point), rtol=0.06)
    assert simulate(posterior.sample(3), [[1.0, 1.0]] * 3, 20).stacked()[:, -1].std(0).min() > 0


def test_the_result_is_plain_data_and_pickles(posterior):
    data = json.loads(json.dumps(posterior.to_dict(), allow_nan=False))
    assert (data["format"], data["method"], data["estimated"]) == (1, "map", [])
    assert str(pickle.loads(pickle.dumps(posterior))) == str(posterior)


def test_defaults_find_the_noise_and_do_not_depend_on_units(wells):
    system, y = wells
    found, other = infer_drift(y, 0.1), infer_drift(500 * y + 1e4, 1e-3)
    np.testing.assert_allclose(found.noise.flat(), [0.6, 0.1], rtol=0.12)
    points = np.linspace(-1.3, 1.3, 9)[:, None]
    assert (abs(found.mean(points) - field(system, points)) < 3.5 * found.std(points)).all()
    np.testing.assert_allclose(other.mean(500 * points + 1e4) / 5e4, found.mean(points), atol=0.01)


def test_held_out_samples_do_not_reach_the_model_that_is_scored(samples, known):
    frozen = samples.copy()
    frozen[720:] = frozen[720]
    assert infer_drift(frozen, 0.1, **known).held_out.free_run > 1.0


def test_uneven_times_missing_values_and_trials(samples, path, neuron, known):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(samples.shape) < 0.2, np.nan, samples)
    kept = np.split(np.flatnonzero(rng.random(len(y)) < 0.6), [200])
    found = infer_drift([y[k] for k in kept], times=[0.1 * k for k in kept], holdout=0, **known)
    assert rms(found.mean(path) - field(neuron, path)) < 0.08


def test_an_unobserved_variable_is_recovered_up_to_its_coordinate(samples, path, known):
    found = infer_drift(samples[:, 0], 0.1, readout=[[1.0, 0.0]], **known)
    assert abs(np.corrcoef(found.states().means[0][:, 1], path[:, 1])[0, 1]) > 0.9
    assert found.held_out.one_step < found.held_out.persistence


def test_a_map():
    x = sympy.Symbol("x0")
    logistic = Equations.from_sympy({x: 3.7 * x * (1 - x)}, [0.4], kind="map")
    states = simulate_sde(logistic, 0.003, 400).states[0].numpy()
    found = infer_drift(states + np.random.default_rng(0).normal(0, 0.01, (400, 1)), 1, kind="map")
    assert rms(found.mean(states) - field(logistic, states)) < 0.005


def test_nuts_agrees_with_laplace_where_the_posterior_is_nearly_gaussian(wells):
    pytest.importorskip("nutpie")
    prior = HSGP(length_scale=1.5, box=4.0, size=8, amplitude=2.0)
    options = {"prior": prior, "diffusion": 0.6, "observation_std": 0.1, "holdout": 0}
    y, points = wells[1][:500], np.array([[-1.0], [0.0], [1.0]])
    laplace = infer_drift(y, 0.1, **options)
    full = infer_drift(y, 0.1, method="nuts", chains=2, draws=400, warmup=150, **options)
    assert full.chains.converged
    assert (abs(full.mean(points) - laplace.mean(points)) < 0.3 * laplace.std(points)).all()
    np.testing.assert_allclose(full.std(points), laplace.std(points), rtol=0.15)
    assert full.to_arviz().posterior["beta"].shape == (2, 400, 1, 8)
    short, again = (
        infer_drift(y, 0.1, method="nuts", chains=2, draws=10, warmup=20, **options) for _ in "ab"
    )
    np.testing.assert_array_equal(short.draws, again.draws)
    assert str(short).startswith("NOT CONVERGED")
    assert json.loads(json.dumps(short.to_dict()))["sampling"]["converged"] is False


def test_a_missing_sampler_names_the_extra(samples, monkeypatch):
    monkeypatch.setitem(sys.modules, "nutpie", None)
    with pytest.raises(InputError, match=r'pip install "\.\[bayes\]"'):
        infer_drift(samples, 0.1, method="nuts")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.ones((50, 4))}, "at most 3 variables"),
        ({"y": np.arange(5.0)}, "at least 10"),
        ({"y": np.ones(50)}, "never changes"),
        ({"prior": HSGP(box=1.0)}, "outside the box"),
        ({"prior": HSGP(size=100)}, "coefficients"),
        ({"prior": HSGP(amplitude=(1, 2, 3))}, "amplitude"),
        ({"observation_std": 0.0}, "positive"),
        ({"diffusion": -1.0}, "non-negative"),
        ({"readout": [[1.0, 0.0]]}, "readout"),
        ({"method": "svi"}, "Unknown method"),
        ({"holdout": 1.0}, "holdout"),
        ({"times": np.append(np.arange(899), 1e9)}, "split the samples"),
    ],
)
def test_bad_input_is_refused(samples, change, message):
    with pytest.raises(InputError, match=message):
        infer_drift(**{"y": samples, "dt": 0.1, **change})


def test_the_drift_is_not_extended_beyond_the_box(posterior):
    with pytest.raises(InputError, match="outside the box"):
        posterior.mean([5.0, 0.0])


def test_sparse_equations_have_the_true_terms(samples, neuron):
    found = sparse_drift(samples[:500], 0.1, holdout=0)
    assert set(found.system.expansion.library.terms) == set(neuron.expansion.library.terms)
    assert np.count_nonzero(found.standard_errors) == 7
    printed = sympy.lambdify(sympy.symbols("x0:2"), sympy.sympify(found.to_dict()["equations"]))
    assert rms(np.transpose(printed(*SQUARE.T)) - field(neuron, SQUARE)) < 0.1


def test_given_equations_are_refined_with_their_inputs():
    x, u = sympy.symbols("x0 u0")
    truth, guess = (
        Equations.from_sympy({x: a * sympy.tanh(x) + b * u + c * x**2}, [0.0], dt=0.1, inputs=(u,))
        for a, b, c in ((-2.0, 1.5, 0.0), (-1.0, 0.5, 0.1))
    )
    rng = np.random.default_rng(0)
    drive = rng.uniform(-1, 1, (60, 1)).repeat(10, 0)
    y = simulate_sde(truth, 0.1, 600, inputs=drive).states[0].numpy() + rng.normal(
        0, 0.05, (600, 1)
    )
    found = sparse_drift(y, 0.1, equations=guess, inputs=drive)
    expected = [{sympy.tanh(x): -2.0, u: 1.5}[t] for t in found.system.expansion.library.terms]
    miss = found.system.expansion.weights.numpy()[:, 0] - expected
    assert (abs(miss) < 3 * found.standard_errors[:, 0]).all()
    assert found.standard_errors.max() < 0.1


def test_the_tutorials_data(data, known):
    table = np.loadtxt(data / "series/fitzhugh_nagumo.csv", delimiter=",", skiprows=1)
    assert infer_drift(table[:, 1:3], 0.1, **known).log_likelihood > 835


def test_a_long_record_corrects_the_terms_of_its_beginning(samples, neuron):
    settings = Settings(drift=DriftSettings(searched_samples=240))
    found = sparse_drift(samples[:500], 0.1, holdout=0, settings=settings)
    assert found.solver_gap < 1e-6
    assert rms(field(found.system, SQUARE) - field(neuron, SQUARE)) < 0.1
