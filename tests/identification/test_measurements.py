"""`identify` under the faults of real measurements."""

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

import xai_rebel as rebel
from xai_rebel.core.distances import unexplained

DAMPED = ["x1", "-x0 - 0.2*x1"]
CUBIC = rebel.terms.polynomials(3)


def solved(sides, start, times, variables="x:2"):
    """By SciPy, from right-hand sides as text."""
    field = sympy.lambdify([sympy.Symbol("t"), sympy.symbols(variables)], sympy.sympify(sides))
    return solve_ivp(field, times[[0, -1]], start, "DOP853", times, rtol=1e-10, atol=1e-10).y.T


@pytest.mark.parametrize("diffusion", [0.0, 0.1])
def test_both_kinds_of_noise_are_weighed(recovers, diffusion):
    sides = dict(zip(sympy.symbols("x:2"), sympy.sympify(DAMPED), strict=True))
    system = rebel.Equations.from_sympy(sides, [4.0, 0.0], dt=0.1)
    x = rebel.simulate_sde(system, diffusion, 500).states[0].numpy()
    fit = rebel.identify(x + 0.03 * np.random.default_rng(1).normal(size=x.shape), 0.1)
    recovers(fit, DAMPED, 0.3)
    assert fit.noise.observation_std == pytest.approx((0.03, 0.03), rel=0.25)
    assert fit.noise.diffusion == pytest.approx((diffusion, diffusion), rel=0.25)
    assert ("process noise" in str(fit)) == (diffusion > 0)
    assert not fit.noise.misfit
    assert not fit.outliers


def test_a_long_record_gives_the_terms_of_a_short_one(series, recovers):
    circle = ["x1", "-x0"]
    x = series(circle, [0, 1], 0.05, 12_000, 0.03)
    recovers(rebel.identify(x, 0.05, terms=CUBIC), circle, 2e-3)


@pytest.mark.parametrize("smooth_inputs", [(), ("u0",)])
def test_a_gradual_input_is_interpolated_unless_it_was_held(series, recovers, smooth_inputs):
    sides, times = ["x1", "u0 - 4*x0 - 0.3*x1"], 0.1 * np.arange(200)
    force = np.sin(1.3 * times)[:, None]
    x = series(sides, [1, 0], 0.1, 200, inputs=force)
    if smooth_inputs:
        x = solved([side.replace("u0", "sin(1.3*t)") for side in sides], [1, 0], times)
    fit = rebel.identify(x, 0.1, inputs=force, terms=rebel.terms.polynomials(2))
    recovers(fit, sides, 1e-3)
    assert fit.system.smooth_inputs == smooth_inputs
    run = rebel.simulate(fit.system, inputs=force).states[0][: len(x)]
    np.testing.assert_allclose(run, x, atol=1e-4)


def test_outliers_are_named_and_buy_no_terms(series, recovers):
    x = series(DAMPED, [2, 0], 0.1, 300, 0.02)
    x[[40, 41, 150, 280], [0, 0, 1, 0]] += 3, -2, 0.2, 50
    fit = rebel.identify(x, 0.1, terms=CUBIC)
    recovers(fit, DAMPED, 0.03)
    places = [(outlier.sample, outlier.variable) for outlier in fit.outliers]
    assert places == [(40, "x0"), (41, "x0"), (150, "x1"), (280, "x0")]
    assert not any(fit.noise.diffusion)


def test_saturating_terms_are_found_on_a_short_transient():
    sides = ["2/(1 + x1) - x0", "1.5/(1 + x0) - 0.4*x1"]
    fit = rebel.identify(solved(sides, [12, 9], 0.01 * np.arange(500)), 0.01)
    times = 0.1 * np.arange(50)
    assert unexplained(*(solved(own, [1, 4], times) for own in (sides, fit.equations))) < 1e-4


def test_an_angle_alone_gives_a_second_order_equation(series):
    x = series(["x1", "-3*sin(x0) - 0.15*x1"], [2.4, 0], 0.05, 400, 0.01)[:, 0]
    fit = rebel.identify(x, 0.05)
    assert fit.hidden == ("x0_dot",)
    assert {(term.equation, term.term): term.coefficient for term in fit.terms} == pytest.approx(
        {("x0", "x0_dot"): 1, ("x0_dot", "sin(x0)"): -3, ("x0_dot", "x0_dot"): -0.15}, rel=0.02
    )
    run = rebel.simulate(fit.system, steps=400).states[0][:, :1].numpy()
    assert unexplained(x[:, None], run) == pytest.approx(fit.model.run_error, rel=0.05)
    assert rebel.identify(x, 0.05, terms=CUBIC, hidden=0).trust_level == "untrusted"


def test_a_first_order_system_gets_no_hidden_variable(series):
    """Its second-order form, with a cubic in the velocity, is exact and shorter."""
    fit = rebel.identify(series(["1/(1 + exp(0.4 - x0)) - 0.5"], [1.0], 0.04, 250), 0.04)
    assert fit.hidden == ()
    assert fit.model.run_error < 1e-8


def test_a_map_gets_its_earlier_value(series):
    x = series(["1 - 1.4*x0**2 + x1", "0.3*x0"], [0.1, 0.1], 1, 200, kind="map")[:, 0]
    fit = rebel.identify(x, kind="map", terms=rebel.terms.polynomials(2))
    assert fit.hidden == ("x0_lag",)
    np.testing.assert_allclose(fit.to_numpy()([0.5, 2.0]), [1 - 1.4 * 0.25 + 0.6, 0.5], rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_walk_has_no_dynamics(seed):
    fit = rebel.identify(np.random.default_rng(seed).normal(size=300).cumsum(), 0.1, terms=CUBIC)
    assert not fit.dynamics_found
    assert "random walk" in str(fit)


def test_a_predictable_series_is_not_called_noise():
    x = lfilter([1], [1, -1.5, 0.8], np.random.default_rng(0).normal(size=500))
    assert rebel.identify(x, kind="map", terms=rebel.terms.polynomials(1), hidden=0).dynamics_found


def test_misfit_is_called_misfit_and_makes_no_small_term_firm(series):
    x = series(["x1", "-3*sin(x0) - 0.15*x1"], [2.4, 0], 0.05, 400)
    fit = rebel.identify(x, 0.05, terms=rebel.terms.polynomials(2), hidden=0)
    assert fit.noise.misfit
    firm = {(term.equation, term.term) for term in fit.terms if term.firmness > 0.95}
    assert firm <= {("x0", "x1"), ("x1", "x0"), ("x1", "x1")}


def test_terms_that_several_others_can_imitate_are_not_firm():
    """Near one fixed point, the data show little but the Jacobian."""
    x, y = sympy.symbols("x:2")
    sides = {x: 2 * y - 0.3 * x - 0.5 * x * y**2 - 0.4 * x**2, y: 4 - x - 0.2 * y - x * y}
    system = rebel.Equations.from_sympy(sides, [1.6, 1.3], dt=0.1)
    fit = rebel.identify(rebel.simulate_sde(system, 0.03, 400).states[0], 0.1, terms=CUBIC)
    assert fit.size
    assert max(term.firmness for term in fit.terms) < 0.95


def test_the_wake_is_short_bounded_and_as_good_as_printed(data):
    x = np.load(data / "series/cylinder_pod.npy").T
    fit = rebel.identify(x, 0.01)
    run = solved(fit.equations, x[0], 0.01 * np.arange(3 * len(x)), f"x:{x.shape[1]}")
    assert fit.size <= 15
    assert fit.held_out_error < 0.05
    assert np.abs(run).max() < 2 * np.abs(x).max()
    printed = unexplained(x / x.std(0), run[: len(x)] / x.std(0))
    assert fit.model.training_error == pytest.approx(printed, rel=0.1)
    assert printed < 0.02
