"""The engine's parts against dense linear algebra, finite differences and other libraries."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import least_squares

import xai_rebel as rebel
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.fitting import attractors, confirmation, proposals
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.solver import Task, refit
from xai_rebel.fitting.starts.guesses import Guesses, weak_forms
from xai_rebel.fitting.starts.regression import Regression
from xai_rebel.identification.shooting import Shooting
from xai_rebel.identification.weighting import Weighting

PLRNNS = Path(__file__).parents[1] / "plrnns"

OSCILLATOR = ["x1", "x1 - x0 - x0**2*x1"]


def shooting(x, dt, degree, stiffness, window):
    """With equal weights and no prior."""
    samples = Samples.of(as_trajectories(x, dt), "flow", rebel.Settings())
    vars(samples)["window"] = window
    offer = rebel.terms.polynomials(degree).offer(("x0", "x1"), (), x, 1.0)
    guesses = Guesses.of(offer, weak_forms(samples), samples.settings)
    weighting = Weighting(np.ones(2), np.zeros(2), np.ones(2), True, 0.0)
    return Shooting(samples, guesses, weighting, stiffness, is_accurate=True)


def lstsq(design, target):
    weights = np.linalg.lstsq(design, target)[0]
    return weights, ((target - design @ weights) ** 2).sum()


def test_multiple_shooting_reaches_scipys_minimum(series):
    x = series(["x1", "-x0 - 0.2*x1"], [1, 0], 0.2, 13, 0.1)
    problem = shooting(x, 0.2, 1, stiffness=2.0, window=4)
    support, precision = np.array([0, 0, 1, 0, 1, 1], bool), problem.precision[0, 0]
    start = Candidates(np.array([0, 0, 1, 0, -1, 0.0]), support, x[:-1:4].ravel(), np.array(1e-2))

    def residuals(unknowns):
        step, nodes = (
            expm(0.2 * np.array([[0, unknowns[0]], unknowns[1:3]])),
            unknowns[3:].reshape(3, 2),
        )
        runs = np.array(
            [[np.linalg.matrix_power(step, k) @ node for k in range(5)] for node in nodes]
        )
        path = np.vstack([*runs[:, :4], runs[-1, 4]])
        return precision * np.append(x - path, 4 * (runs[:-1, 4] - nodes[1:]))

    expected = least_squares(residuals, np.r_[1, -1, 0, start.nuisance], xtol=1e-14, ftol=1e-14)
    fitted = refit([Task(problem, 1e-12)], [start[None]], 25)[0][0][0]
    assert fitted.loss == pytest.approx(2 * expected.cost, rel=1e-7)
    np.testing.assert_allclose(fitted.parameters[support], expected.x[:3], rtol=1e-4)


@pytest.mark.parametrize("stiffness", [None, 3.0])
def test_candidates_of_different_terms_are_linearised_together_as_alone(series, stiffness):
    problem = shooting(series(OSCILLATOR, [1, 0], 0.1, 40, 0.02), 0.1, 3, stiffness, window=5)
    guesses = problem.guesses
    models = [guesses.empty(), *(guesses.model(guesses.simple_terms(n)) for n in (3, 1))]
    models = problem.adopt(Candidates.joined(models), None)
    together = problem.linearise(models, np.zeros(3))
    np.testing.assert_allclose(together.loss, problem.losses(models))
    for k, model in enumerate(models):
        alone, width = problem.linearise(model[None], np.zeros(1)), 1 + model.support.sum()
        np.testing.assert_allclose(together.gram[k, :width, :width], alone.gram[0], atol=1e-12)
        np.testing.assert_allclose(together.response[k, :, :width], alone.response[0], atol=1e-12)
        assert not together.gram[k, width:].any()


@pytest.mark.parametrize("seed", range(3))
def test_threshold_path_holds_every_thresholded_fit(seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(50, 6)) + rng.normal(size=(50, 1))
    design, target = design / np.linalg.norm(design, axis=0), design @ 3.0 ** -np.arange(6)
    target /= np.linalg.norm(target)
    path = Regression(design, target[:, None]).threshold_path(0, np.ones(6, bool))
    for threshold, expected in zip(path.thresholds, path.weights != 0, strict=True):
        support = np.ones(6, bool)
        for _ in range(6):
            support[support] = np.abs(lstsq(design[:, support], target)[0]) > threshold * (1 + 1e-9)
        assert (support == expected).all()
    assert path.weights[0].all()
    assert not path.weights[-1].any()


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_the_best_subsets(seed):
    rng = np.random.default_rng(seed)
    design, target = rng.normal(size=(12, 7)) + 3 * rng.normal(size=(12, 1)), rng.normal(size=12)
    found, misfits = Regression(design, target[:, None]).best_subsets(
        0, np.ones(7, bool), np.zeros(7), 3, 40
    )
    for size, support in enumerate(found[1:], 1):
        assert misfits[size] == pytest.approx(
            lstsq(design[:, support], target)[1] / (target @ target)
        )
        subsets = itertools.combinations(range(7), size)
        assert tuple(np.flatnonzero(support)) == min(
            subsets, key=lambda s: lstsq(design[:, s], target)[1]
        )


@pytest.mark.parametrize("error", ["derivative", "trajectory", "wasserstein", "mixed"])
@pytest.mark.parametrize("thresholds", ["per_equation", "shared"])
def test_each_published_variant_follows_a_clean_oscillator(series, error, thresholds):
    x, variant = series(OSCILLATOR, [0.5, 0], 0.05, 400), rebel.Variant(error, thresholds, rounds=1)
    fit = rebel.identify(x, 0.05, refine=False, variant=variant)
    assert fit.held_out_error < 1e-4
    assert fit.settings["variant"]["error"] == error


def test_the_default_path_uses_botorch_sinkhorn_and_torchdiffeq(series, monkeypatch):
    used = set()
    for home, name in (
        (proposals, "rank_by_promise"),
        (attractors, "sinkhorn"),
        (confirmation, "odeint"),
    ):
        original = getattr(home, name)
        monkeypatch.setattr(
            home, name, lambda *a, f=original, n=name, **k: used.add(n) or f(*a, **k)
        )
    lorenz = ["10*x1 - 10*x0", "28*x0 - x1 - x0*x2", "x0*x1 - 8*x2/3"]
    x = series(lorenz, [-8, 8, 27], 0.02, 500, 0.05)
    assert rebel.identify(x, 0.02).to_dict()["solver_gap"] < 1e-6
    assert used == {"rank_by_promise", "sinkhorn", "odeint"}
    used.clear()
    result = rebel.explain(
        PLRNNS / "oscillating.safetensors", kind="flow", steps=100, stability=False
    ).to_dict()
    assert result["solver_gap"] < 1e-6
    assert used == {"rank_by_promise", "sinkhorn", "odeint"}
