"""The engine's parts against dense linear algebra, finite differences and other libraries."""

import itertools

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import least_squares
from xai_rebel.identification.least_squares import Linearisation, Model, refit
from xai_rebel.identification.moves import Moves
from xai_rebel.identification.regression import Regression
from xai_rebel.identification.samples import Samples

import xai_rebel as rebel
from xai_rebel.core import distances
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.identification import assessment, bayes, thresholds
from xai_rebel.identification.shooting import Shooting

OSCILLATOR = ["x1", "x1 - x0 - x0**2*x1"]


def library_of(x, degree):
    return rebel.terms.polynomials(degree).offer(("x0", "x1"), (), x, 1.0).library


def lstsq(design, target):
    weights = np.linalg.lstsq(design, target)[0]
    return weights, ((target - design @ weights) ** 2).sum()


@pytest.mark.parametrize("seed", range(3))
def test_moves_predict_least_squares_exactly(seed):
    rng = np.random.default_rng(seed)
    design, target = (
        rng.normal(size=(40, 12)) * 10.0 ** rng.integers(-3, 3, 12),
        rng.normal(size=40),
    )
    support = np.isin(np.arange(12), rng.choice(12, 4, replace=False))
    model = Model(rng.normal(size=12) * support, support.reshape(2, 6), np.empty(0), 1.0)
    local = Linearisation(
        1.0, target - design @ model.parameters, design, np.empty(0), np.empty((0, 13))
    )
    moves = Moves(library_of(design[:, :2], 2), model, np.arange(12), local)
    neighbours = [moves.apply(*cell) for cell in np.ndindex(moves.losses.shape)]
    for moved in [*neighbours, moves.drop_many(2, lambda *_: True, ())]:
        weights, loss = lstsq(design[:, moved.support.ravel()], target)
        assert moved.loss == pytest.approx(loss)
        np.testing.assert_allclose(moved.parameters[moved.support.ravel()], weights, rtol=1e-5)


def test_multiple_shooting_reaches_scipys_minimum(series):
    x = series(["x1", "-x0 - 0.2*x1"], [1, 0], 0.2, 13, 0.1)
    samples, library = Samples.of(as_trajectories(x, 0.2), "flow"), library_of(x, 1)
    problem = Shooting(samples, library, np.ones_like(x), 4, stiffness=2.0, coarsest=1e-10)
    support, precision = np.array([[0, 0, 1], [0, 1, 1]], bool), problem.precision[0, 0]
    start = Model(np.array([0, 0, 1, 0, -1, 0.0]), support, x[:-1:4].ravel(), 1e-2)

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
    fitted = refit(problem, start, 1e-12)
    assert fitted.loss == pytest.approx(2 * expected.cost, rel=1e-7)
    np.testing.assert_allclose(fitted.parameters[support.ravel()], expected.x[:3], rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_threshold_path_holds_every_thresholded_fit(seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(50, 6)) + rng.normal(size=(50, 1))
    design, target = design / np.linalg.norm(design, axis=0), design @ 3.0 ** -np.arange(6)
    target /= np.linalg.norm(target)
    path = Regression(design, target[:, None]).threshold_path(0, np.ones(6, bool))
    for threshold, expected in path:
        support = np.ones(6, bool)
        for _ in range(6):
            support[support] = np.abs(lstsq(design[:, support], target)[0]) > threshold * (1 + 1e-9)
        assert (support == expected).all()
    assert path[0][1].all()
    assert not path[-1][1].any()


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_the_best_subsets(seed):
    rng = np.random.default_rng(seed)
    design, target = rng.normal(size=(12, 7)) + 3 * rng.normal(size=(12, 1)), rng.normal(size=12)
    found = Regression(design, target[:, None]).best_subsets(
        0, np.ones(7, bool), np.zeros(7), 3, 40
    )
    for size, support in enumerate(found, 1):
        subsets = itertools.combinations(range(7), size)
        assert tuple(np.flatnonzero(support)) == min(
            subsets, key=lambda s: lstsq(design[:, s], target)[1]
        )


def test_sinkhorn_is_close_to_the_exact_distance():
    rng = np.random.default_rng(0)
    a, b = 1e3 * rng.normal(size=(90, 3)), 1e3 * (1 + 2 * rng.normal(size=(90, 3)))
    assert distances.sinkhorn(a, [b])[0] == pytest.approx(distances.wasserstein(a, b), rel=0.08)
    assert distances.wasserstein(a, a[::-1] + 5) == pytest.approx(75)
    assert distances.sinkhorn(a, [b * np.nan])[0] == np.inf


def test_bayesian_ranking_favours_the_optimum_despite_failures():
    rng = np.random.default_rng(0)
    tried, pool = rng.random((80, 3)), rng.random((300, 3))
    losses = np.where(tried[:, 0] > 0.8, np.inf, ((tried[:, :2] - 0.3) ** 2).sum(1))
    assert np.abs(pool[bayes.rank_by_promise(tried, losses, pool)[:5], :2] - 0.3).max() < 0.2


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
        (thresholds, "rank_by_promise"),
        (thresholds, "sinkhorn"),
        (assessment.Equations, "step"),
    ):
        original = getattr(home, name)
        monkeypatch.setattr(home, name, lambda *a, f=original, n=name: used.add(n) or f(*a))
    rebel.identify(
        series(["-x1 - x2", "x0 + x1/5", "0.2 + x0*x2 - 3*x2"], [3, 0, 0], 0.1, 200, 0.05), 0.1
    )
    assert used == {"rank_by_promise", "sinkhorn", "step"}
