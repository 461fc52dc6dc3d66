"""A Fit never looks better than it is, and its exports are the model."""

import json

import numpy as np
import pandas as pd
import pytest
import sympy
import torch
from scipy.integrate import solve_ivp
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import xai_rebel as rebel

DAMPED = ["x1", "-2*x0 - 0.3*x1"]
LINEAR = rebel.terms.polynomials(1)


@pytest.fixture(scope="module")
def fit(series):
    x = series(["x1", "x1 - x0 - x0**2*x1"], [0.5, 0], 0.1, 250, 0.02)
    return rebel.identify(pd.DataFrame(x, columns=["Left Amygdala", "lambda"]), 0.1)


@pytest.mark.parametrize("kind", ["flow", "map"])
@pytest.mark.parametrize("seed", range(2))
def test_white_noise_has_no_dynamics(kind, seed):
    fit = rebel.identify(np.random.default_rng(seed).normal(size=(200, 2)), 0.1, kind=kind)
    assert not fit.dynamics_found
    assert "No dynamics were found" in str(fit)


def test_a_change_in_the_held_out_data_shows(series):
    x = series(["x1", "-x0"], [1, 0], 0.1, 200)
    x = np.vstack([x[:-1], series(["3*x1", "-3*x0"], x[-1], 0.1, 50)])
    fit = rebel.identify(x, 0.1, terms=LINEAR)
    assert fit.held_out_error > 0.5
    assert "Do not trust" in str(fit)


def test_a_flat_held_out_stretch_is_called_a_weak_test(series):
    assert "weak test" in str(rebel.identify(series(["-x0"], [1], 0.1, 200), 0.1))


def test_intervals_cover_the_truth_about_as_often_as_they_claim(series):
    truth, inside = [1, -2, -0.3], []
    for seed in range(30):
        fit = rebel.identify(series(DAMPED, [1, 0], 0.1, 150, 0.1, seed), 0.1, terms=LINEAR)
        if fit.size == 3:
            inside += [
                t.interval[0] < c < t.interval[1] for t, c in zip(fit.terms, truth, strict=True)
            ]
    assert len(inside) >= 81
    assert 0.87 <= np.mean(inside) < 1


def test_terms_tied_by_a_conservation_law_are_named(series):
    x = series(["-x0*x1", "x0*x1"], [0.9, 0.1], 0.05, 150)
    fit = rebel.identify(np.column_stack([x, 2 * x[:, 0]]), 0.05, terms=rebel.terms.polynomials(2))
    assert all(term.interchangeable and term.firmness < 0.51 for term in fit.terms)


@pytest.mark.parametrize("factor", [2.0, 0.37, 1e3])
@pytest.mark.parametrize("copies", [1, 2])
def test_exactly_interchangeable_terms_share_the_evidence(series, factor, copies):
    push = np.random.default_rng(0).normal(size=(150, 1))
    x = series(["u0 - 0.5*x0"], [1], 0.1, 150, inputs=push)
    fit = rebel.identify(x, 0.1, inputs=push * factor ** np.arange(1 + copies), terms=LINEAR)
    own, driven = sorted(fit.terms, key=lambda term: term.term != "x0")
    assert own.firmness > 0.99
    assert driven.firmness == pytest.approx(1 / (1 + copies), abs=0.01)
    assert len(driven.interchangeable) == copies


def test_the_front_needs_no_new_search(fit):
    sizes = [solution.system.size for solution in fit.front]
    assert sizes == sorted(set(sizes))
    assert fit.size == 4
    assert fit.pick(3).size <= 3
    assert fit.pick(3).held_out_error > 2 * fit.held_out_error
    assert fit.capped(10) is fit
    assert all(runner.equations != tuple(fit.equations) for runner in fit.runners_up)


def test_every_export_is_the_simulated_model(fit):
    result = json.loads(json.dumps(fit.to_dict(), allow_nan=False))
    assert result["variables"] == ["Left_Amygdala", "lambda_"]
    symbols = sympy.symbols(result["variables"])
    printed = sympy.lambdify([sympy.Symbol("t"), symbols], sympy.sympify(result["equations"]))
    run = solve_ivp(printed, (0, 5), [1, 1], t_eval=np.arange(51) / 10, rtol=1e-11, atol=1e-11).y.T
    np.testing.assert_allclose(rebel.simulate(fit.system, [1, 1], 51).states[0], run, atol=1e-7)
    np.testing.assert_allclose(fit.to_numpy()(run), fit.system.field(torch.tensor(run)), atol=1e-12)
    in_sympy = [side.subs(dict.fromkeys(symbols, 1)) for side in fit.to_sympy().values()]
    np.testing.assert_allclose(np.array(in_sympy, float), printed(0, [1, 1]))
    assert r"\mathit{Left\_Amygdala}}{\mathrm{d}t} &=" in fit.to_latex()


def test_estimator_in_a_pipeline_and_a_grid_search(series):
    x = series(DAMPED, [1, 0], 0.1, 150, 0.01)
    pipeline = make_pipeline(MaxAbsScaler(), rebel.EquationRegressor(dt=0.1, terms=LINEAR))
    grid = {"equationregressor__max_terms": [1, 3]}
    search = GridSearchCV(clone(pipeline), grid, cv=TimeSeriesSplit(2)).fit(x)
    assert search.best_params_ == {"equationregressor__max_terms": 3}
    assert search.score(x) > 0.99
    stepwise = rebel.EquationRegressor(dt=0.1, terms=LINEAR, horizon=7).fit(x)
    np.testing.assert_allclose(stepwise.predict(x), x, atol=0.05)


RAMP = np.cumsum(np.random.default_rng(0).normal(size=(50, 2)), axis=0)


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (RAMP.T, {}, "transposed"),
        (RAMP[:5], {}, "only 5 samples"),
        (RAMP * [1, 0], {}, "x1 is constant"),
        (RAMP * [1, np.nan], {}, "x1 has only 0 values"),
        (RAMP * [1, np.inf], {}, "infinite"),
        (RAMP * 1j, {}, "complex"),
        ([RAMP, RAMP[:, :1]], {}, "same variables"),
        (np.ones((100, 40)), {}, "at most 32"),
        (RAMP, {"dt": None}, "positive dt"),
        (RAMP, {"times": np.ones(50)}, "do not increase"),
        (RAMP, {"inputs": np.ones(49)}, "one row for each"),
        (RAMP, {"inputs": np.full(50, np.nan)}, "inputs contain NaN"),
        (RAMP, {"kind": "ode"}, "'flow' or 'map'"),
        (RAMP, {"terms": "x0**2"}, "not a library"),
        (RAMP, {"terms": rebel.terms.polynomials(60)}, "more than 1000 terms"),
        (RAMP, {"kind": "map", "times": np.arange(50) ** 2}, "evenly spaced"),
    ],
)
def test_bad_input_gets_its_cause(x, options, cause):
    with pytest.raises(rebel.InputError, match=cause):
        rebel.identify(x, **{"dt": 0.1} | options)


def test_a_quiet_end_does_not_flatter():
    fading = np.random.default_rng(0).normal(size=400) * np.exp(-np.arange(400) / 100)
    assert rebel.identify(fading, 0.05, terms=LINEAR).held_out_error > 0.9


def test_a_faulty_sample_that_spoils_the_fit_is_named(series):
    x = series(DAMPED, [2, 0], 0.05, 400, noise=0.01)
    x[100, 0] = 100
    assert "x0 at sample 100" in str(rebel.identify(x, 0.05, terms=LINEAR))


def test_a_maps_table_has_the_printed_coefficients(series):
    x = series(["3.9*x0 - 3.9*x0**2"], [0.3], 1.0, 100, kind="map")
    fit = rebel.identify(x, kind="map", terms=rebel.terms.polynomials(2))
    assert [term.coefficient for term in fit.terms] == pytest.approx([3.9, -3.9])
    assert fit.terms[0].interval == pytest.approx((3.9, 3.9))


@pytest.mark.parametrize("as_column", [False, True])
@pytest.mark.parametrize(
    "times",
    [
        np.arange(100) / 20,
        pd.date_range("2020", periods=100, freq="50ms", tz="Europe/Berlin"),
        pd.to_timedelta(np.arange(100) * 50, unit="ms"),
    ],
)
def test_times_of_any_kind_are_in_seconds(series, recovers, times, as_column):
    table = pd.DataFrame(series(DAMPED, [2, 0], 0.05, 100), columns=["x0", "x1"])
    if as_column:
        recovers(rebel.identify(table.assign(Time=times), terms=LINEAR), DAMPED)
        with pytest.raises(rebel.InputError, match="taken for time"):
            rebel.identify(table.assign(Time=times), 1.0)
    else:
        recovers(rebel.identify(table, times=times, terms=LINEAR), DAMPED)
