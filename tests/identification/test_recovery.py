"""`identify` with no settings finds known equations."""

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp

import xai_rebel as rebel

LORENZ = ["10*x1 - 10*x0", "28*x0 - x1 - x0*x2", "x0*x1 - 8*x2/3"]
VAN_DER_POL = ["x1", "5*x1 - 5*x0**2*x1 - x0"]
PREDATORS = ["x0 - 0.5*x0*x1", "0.3*x0*x1 - 0.8*x1"]


def supports(fit):
    return (fit.system.expansion.weights != 0).tolist(), fit.system.expansion.library.terms


def test_chaos_under_noise(series, recovers):
    recovers(rebel.identify(series(LORENZ, [-5, 2, 20], 0.01, 800, 0.1, seed=3), 0.01), LORENZ, 0.2)


def test_stiff_oscillator_sampled_coarsely(series, recovers):
    recovers(rebel.identify(series(VAN_DER_POL, [1, 1], 0.35, 140), 0.35), VAN_DER_POL)


@pytest.mark.parametrize(
    ("sides", "start"),
    [
        (["x1", "-2*sin(x0) - 0.1*x1"], [2.5, 0]),
        (["0.4*x0 - 0.1*x0**3"], [0.1]),
    ],
)
def test_the_library_widens_when_the_data_pay(series, recovers, sides, start):
    recovers(rebel.identify(series(sides, start, 0.05, 300), 0.05), sides)


def test_a_saturation_constant_is_fitted(series):
    fit = rebel.identify(series(["0.2 - 1.5*x0/(2.5 + x0)"], [10], 0.05, 400), 0.05)
    x = np.linspace(0.5, 30, 9)[:, None]
    assert fit.size == 2
    np.testing.assert_allclose(fit.to_numpy()(x), 0.2 - 1.5 * x / (2.5 + x), rtol=1e-4)


def test_chaotic_map(series, recovers):
    henon = ["1 - 1.4*x0**2 + x1", "0.3*x0"]
    recovers(rebel.identify(series(henon, [0.1, 0.1], 1, 200, kind="map"), kind="map"), henon)


def test_a_slow_map_is_not_the_identity(series, recovers):
    slow = ["x0 + 0.002*x1", "0.999*x1 - 0.002*x0"]
    recovers(rebel.identify(series(slow, [1, 0], 1, 1500, kind="map"), kind="map"), slow, 1e-5)


@pytest.mark.parametrize("kind", ["flow", "map"])
def test_inputs_are_held_until_the_next_sample(series, recovers, kind):
    sides = ["0.8*u0 - 0.5*x0 + 0.2*u1*x0"]
    inputs = np.random.default_rng(0).normal(size=(200, 2))
    x = series(sides, [0.5], 0.1, 200, kind=kind, inputs=inputs)
    recovers(rebel.identify(x, 0.1, inputs=inputs, kind=kind), sides)


def test_unequal_trials_with_missing_samples(series, recovers):
    rng = np.random.default_rng(1)
    trials = [
        series(PREDATORS, start, 0.1, n) for start, n in (([1, 1], 150), ([4, 1], 60), ([2, 3], 9))
    ]
    for x in trials[:2]:
        x[rng.random(x.shape) < 0.1] = np.nan
    trials[0][40:50] = np.nan
    recovers(rebel.identify(trials, 0.1), PREDATORS)


def test_uneven_times(recovers):
    times = np.sort(np.random.default_rng(2).uniform(0, 20, 200))
    field = sympy.lambdify([sympy.Symbol("t"), sympy.symbols("x:2")], sympy.sympify(PREDATORS))
    x = solve_ivp(field, times[[0, -1]], [1, 1], t_eval=times, rtol=1e-11, atol=1e-11).y.T
    recovers(rebel.identify(x, times=times), PREDATORS)


@pytest.mark.parametrize(("units", "clock"), [((1e4, 1), 1), ((1e-4, 1e4), 1e-4), ((1, 1e-4), 1e4)])
def test_terms_do_not_depend_on_units(series, units, clock):
    x = series(PREDATORS, [1, 1], 0.1, 200, 0.03)
    assert supports(rebel.identify(x * units, 0.1 * clock)) == supports(rebel.identify(x, 0.1))


def test_a_variable_far_from_zero(series):
    x = series(["x1", "-x0 - 0.2*x1"], [1, 0], 0.1, 200) + np.array([1e6, 0])
    fit = rebel.identify(x, 0.1)
    assert fit.size <= 4
    assert fit.held_out_error < 1e-8


def test_custom_terms_with_time_and_a_fitted_constant(series):
    x0, k, t = sympy.symbols("x0 k t")
    terms = rebel.terms.polynomials(1) + rebel.terms.custom(sympy.cos(k * t), x0 * abs(x0), k=2.0)
    fit = rebel.identify(series(["cos(1.7*t) - x0*Abs(x0)"], [1], 0.05, 300), 0.05, terms=terms)
    assert fit.size == 2
    assert fit.to_numpy()([-2.0], t=3.0) == pytest.approx(np.cos(5.1) + 4, rel=1e-4)


def test_forcing_frequency_is_found(series):
    terms = rebel.terms.polynomials(1) + rebel.terms.time(0, periodic=True)
    fit = rebel.identify(series(["sin(2.3*t) - 0.4*x0"], [1], 0.05, 400), 0.05, terms=terms)
    assert fit.to_numpy()([1.0], t=30.0) == pytest.approx(np.sin(69) - 0.4, abs=1e-3)


def test_the_same_seed_gives_the_same_answer(series):
    x = series(PREDATORS, [1, 1], 0.1, 120, 0.1)
    assert rebel.identify(x, 0.1, seed=5).to_dict() == rebel.identify(x, 0.1, seed=5).to_dict()


def test_lynx_and_hare_follow_lotka_and_volterra(data):
    fit = rebel.identify(rebel.read_series(data / "series/lynx_hare.csv"))
    signs = {(term.equation, term.term): np.sign(term.coefficient) for term in fit.terms}
    assert signs == {
        ("Lynx", "Lynx"): -1,
        ("Lynx", "Hare*Lynx"): 1,
        ("Hare", "Hare"): 1,
        ("Hare", "Hare*Lynx"): -1,
    }


def test_a_dropped_ball_accelerates_at_g(data):
    fit = rebel.identify(rebel.read_series(data / "series/ball_drop.csv"))
    assert fit.hidden == ("x0_dot",)
    assert fit.to_numpy()(fit.system.start)[1] == pytest.approx(-9.81, rel=0.1)
