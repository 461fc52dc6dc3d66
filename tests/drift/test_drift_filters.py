"""The filters against exact Gaussian conditioning, and their gradient against autograd."""

import numpy as np
import pytest
import sympy
import torch
from scipy.linalg import expm
from scipy.stats import multivariate_normal

from xai_rebel import Equations, InputError
from xai_rebel.core.library import TIME, Library
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.drift import likelihood as likelihood_module
from xai_rebel.drift.filters import filter_states
from xai_rebel.drift.likelihood import NO_GRID, Likelihood
from xai_rebel.drift.observations import Noise, observe
from xai_rebel.drift.prior import HSGP
from xai_rebel.drift.sde import simulate_sde

A = np.array([[-0.5, 1.0], [-0.8, -0.2]])
H = np.array([[1.0, 0.3], [0.0, -1.0], [0.5, 0.5]])
SIGMA, STD = np.array([0.3, 0.2]), np.array([0.2, 0.1, 0.3])
MODEL = {"diffusion": SIGMA, "observation_std": STD, "readout": H}


def linear(kind):
    x = sympy.symbols("x0:2")
    return Equations.from_sympy(dict(zip(x, A @ x, strict=True)), [1.0, 0.0], kind=kind, dt=0.2)


def transition(kind, gap):
    """The exact step and its noise; for a flow, by Van Loan's exponential."""
    if kind == "map":
        return A, np.diag(SIGMA**2)
    block = expm(gap * np.block([[-A, np.diag(SIGMA**2)], [0 * A, A.T]]))
    return block[2:, 2:].T, block[2:, 2:].T @ block[:2, 2:]


def conditioned(kind, times, y):
    """The log-likelihood, and the states given all samples, from the joint Gaussian."""
    n, joint = len(times), np.eye(2)
    for gap in np.diff(times):
        step, added = transition(kind, gap)
        link = step @ joint[-2:]
        joint = np.block([[joint, link.T], [link, link[:, -2:] @ step.T + added]])
    seen = ~np.isnan(y.ravel())
    reads = np.kron(np.eye(n), H)[seen]
    spread = reads @ joint @ reads.T + np.diag(np.tile(STD**2, n)[seen])
    gain = joint @ reads.T @ np.linalg.inv(spread)
    covariances = np.einsum("titj->tij", (joint - gain @ reads @ joint).reshape(n, 2, n, 2))
    total = multivariate_normal(cov=spread).logpdf(y.ravel()[seen])
    return total, (gain @ y.ravel()[seen]).reshape(n, 2), covariances


def gappy(kind, seed):
    rng = np.random.default_rng(seed)
    states = simulate_sde(linear(kind), SIGMA, 40, seed=seed).states[0].numpy()
    kept = np.sort(rng.choice(40, 20, replace=False)) if kind == "flow" else np.arange(20)
    y = states[kept] @ H.T + STD * rng.normal(size=(20, 3))
    y[rng.random(y.shape) < 0.3] = np.nan
    return 0.2 * kept, y


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("kind", "tolerance"), [("map", 1e-10), ("flow", 1e-4)])
def test_filter_and_smoother_are_exact_on_a_linear_system(kind, tolerance, seed):
    times, y = gappy(kind, seed)
    options = {"times": times, "substeps": 64, **MODEL}
    smoothed = filter_states(linear(kind), y, method="smoother", **options)
    total, means, covariances = conditioned(kind, times, y)
    assert smoothed.log_likelihood == pytest.approx(total, abs=tolerance)
    np.testing.assert_allclose(smoothed.means[0], means, atol=tolerance)
    np.testing.assert_allclose(smoothed.covariances[0], covariances, atol=tolerance)
    filtered = filter_states(linear(kind), y, **options)
    _, means, covariances = conditioned(kind, times[:9], y[:9])
    np.testing.assert_allclose(filtered.means[0][8], means[8], atol=tolerance)
    np.testing.assert_allclose(filtered.covariances[0][8], covariances[8], atol=tolerance)


@pytest.mark.parametrize("kind", ["map", "flow"])
def test_a_large_ensemble_agrees_with_the_exact_filter(kind):
    times, y = gappy(kind, 0)
    found = filter_states(linear(kind), y, method="ensemble", times=times, members=4000, **MODEL)
    total, means, covariances = conditioned(kind, times, y)
    assert found.log_likelihood == pytest.approx(total, abs=0.4)
    np.testing.assert_allclose(found.means[0][-1], means[-1], atol=0.02)
    np.testing.assert_allclose(found.covariances[0][-1], covariances[-1], atol=0.005)


def test_trials_are_independent():
    trials = [gappy("map", 0)[1], gappy("map", 1)[1][:1], gappy("map", 2)[1][:7]]
    together = filter_states(linear("map"), trials, method="smoother", **MODEL)
    apart = [filter_states(linear("map"), y, method="smoother", **MODEL) for y in trials]
    assert together.log_likelihood == pytest.approx(sum(one.log_likelihood for one in apart))
    np.testing.assert_allclose(together.means[2], apart[2].means[0])


def test_the_sde_has_the_exact_mean_and_covariance():
    ends = simulate_sde(linear("flow"), SIGMA, 11, starts=[[1.0, 0.0]] * 4000).stacked()[:, -1]
    step, added = transition("flow", 2.0)
    np.testing.assert_allclose(ends.mean(0), step[:, 0], atol=0.015)
    np.testing.assert_allclose(ends.T.cov(), added, atol=0.005)


def test_an_overflow_is_reported_and_not_raised():
    x = sympy.Symbol("x0")
    explosive, y = Equations.from_sympy({x: x**3}, [1.0]), np.array([5.0, np.nan, np.nan, 1.0])
    found = filter_states(explosive, y, diffusion=0.1, observation_std=0.1)
    assert found.log_likelihood == -np.inf
    assert np.isnan(found.means[0]).all()


def test_equations_must_match_the_data(neuron):
    with pytest.raises(InputError, match="2 variables"):
        filter_states(neuron, np.ones((5, 3)), diffusion=0.1, observation_std=0.1)


def filter_in_torch(library, weights, levels, observed):
    """The same filter in matrix form, with Jacobians by autograd."""
    data, size, readout = observed.data, observed.size, torch.from_numpy(observed.readout)
    added, total = torch.diag(levels[:size] ** 2) * data.dt / 2, 0.0
    mean, covariance = torch.zeros(size).double(), torch.eye(size).double()
    for y, held, time in zip(data.states[0], data.inputs[0], data.time_of(0), strict=True):
        seen = ~y.isnan()
        reads = readout[seen]
        spread = reads @ covariance @ reads.T + torch.diag(levels[size:][seen] ** 2)
        miss, gain = y[seen] - reads @ mean, covariance @ reads.T @ spread.inverse()
        total = total - (torch.logdet(2 * np.pi * spread) + miss @ spread.inverse() @ miss) / 2
        mean, covariance = mean + gain @ miss, covariance - gain @ reads @ covariance
        slope, end = 0.0, mean
        mean.requires_grad_()
        for reach, share in ((0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1, 1 / 6)):
            point, now = mean + reach * data.dt * slope, time + reach * data.dt
            slope = weights.view(size, -1) @ library.features(point, held, now)
            end = end + share * data.dt * slope
        flow = torch.stack([torch.autograd.grad(e, mean, create_graph=True)[0] for e in end])
        mean, covariance = end, flow @ (covariance + added) @ flow.T + added
    return total


def random_problem(size):
    """A grid of sines in `size` variables; for size 0, driven terms of many kinds."""
    rng, drive = np.random.default_rng(size), None if size else np.linspace(-1, 1, 6)
    y = 0.5 * rng.normal(size=(6, 2))
    y[2, 0] = np.nan
    data = as_trajectories(y, 0.2, inputs=drive)
    observed = observe(data, "flow", rng.normal(size=(2, size or 2)))
    if size:
        prior = HSGP(box=np.arange(size) + 9.0, size=3, centre=0.3).completed(observed)
        library, grid = prior.library(observed.names()), prior.grid()
    else:
        a, b, u = sympy.symbols("x0 x1 u0")
        terms = [a * b**2, sympy.tanh(a - b), u * a, sympy.sin(TIME) * b, 1 / (2 + a**2)]
        library, grid = Library(("x0", "x1"), ("u0",), terms), NO_GRID
    weights = rng.normal(size=library.weight_count)
    noise = Noise(rng.uniform(0.2, 0.5, observed.size), rng.uniform(0.2, 0.5, 2))
    likelihood = Likelihood(library.program(np.arange(len(weights))), observed, grid)
    return library, likelihood, weights, noise


@pytest.mark.parametrize("size", range(4))
def test_the_gradient_matches_autograd(size):
    library, likelihood, weights, noise = random_problem(size)
    leaves = [torch.tensor(a, requires_grad=True) for a in (weights, np.log(noise.flat()))]
    total = filter_in_torch(library, leaves[0], leaves[1].exp(), likelihood.observed)
    expected = (total.detach(), *torch.autograd.grad(total, leaves))
    for found, wanted in zip(likelihood.slope(weights, noise), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-8)


def test_gauss_newton_is_exact_for_weights_of_inputs(monkeypatch):
    """Such weights shift the means linearly and leave the gains alone."""
    monkeypatch.setattr(likelihood_module, "NODES_PER_BLOCK", 7)
    rng, (x, z, u) = np.random.default_rng(0), sympy.symbols("x0 x1 u0")
    y, drive = (list(rng.normal(size=(2, 15, width))) for width in (3, 1))
    observed = observe(as_trajectories(y, 0.2, inputs=drive), "flow", H)
    library = Library(("x0", "x1"), ("u0",), [x, z, u, sympy.S.One])
    likelihood = Likelihood(library.program(np.arange(8)), observed, substeps=2)
    weights, noise = np.hstack([A, rng.normal(size=(2, 2))]).ravel(), Noise(SIGMA, STD)
    score, information = likelihood.quadratic(weights, noise)
    move = np.tile([0, 0, 1, 1], 2) * rng.normal(size=8)
    gain = likelihood.value(weights + move, noise) - likelihood.value(weights, noise)
    assert gain == pytest.approx(score @ move - move @ information @ move / 2)
