import json

import numpy as np
import pytest
import torch

from xai_rebel import Equations, InputError, System
from xai_rebel.analysis.comparison import compare
from xai_rebel.analysis.cycles import close_orbit
from xai_rebel.analysis.dynamics import Dynamics
from xai_rebel.analysis.lyapunov import kaplan_yorke
from xai_rebel.analysis.spectrum import spectrum
from xai_rebel.analysis.stability import stability
from xai_rebel.networks.loading import load_network

VAN_DER_POL_PERIOD = 6.6632868593


@pytest.fixture(scope="module")
def van_der_pol(system_of):
    return stability(system_of("y", "(1 - x**2)*y - x", start=[2.0, 0.0]), starts=16)


def test_lorenz_spectrum_dimension_and_shortest_cycle(lorenz):
    report = stability(lorenz, starts=8)
    assert report.verdict == "chaos"
    assert (abs(report.lyapunov - [0.906, 0, -14.572]) < 3 * report.lyapunov_error).all()
    assert report.lyapunov_error.max() < 0.04
    assert report.lyapunov.sum() == pytest.approx(-41 / 3, abs=1e-5)
    assert report.kaplan_yorke == pytest.approx(2.062, abs=0.005)
    assert min(cycle.period for cycle in report.cycles) == pytest.approx(1.558652, abs=1e-5)
    assert sorted(p.state[0] for p in report.fixed_points) == pytest.approx(
        [-(72**0.5), 0, 72**0.5]
    )


def test_henon_spectrum_and_two_cycle(system_of):
    a, b = 1.4, 0.3
    report = stability(system_of(f"1 - {a}*x**2 + y", f"{b}*x", start=[0.0, 0.0], kind="map"))
    assert report.lyapunov == pytest.approx([0.419, -1.623], abs=0.012)
    assert report.kaplan_yorke == pytest.approx(1.258, abs=0.01)
    (pair,) = (cycle for cycle in report.cycles if cycle.period == 2)
    roots = np.roots([a**2, -a * (1 - b), (1 - b) ** 2 - a])
    assert sorted(pair.states[:, 0]) == pytest.approx(sorted(roots))
    assert (pair.stable, pair.multipliers.prod()) == (False, pytest.approx(b**2))
    assert report.attractors[0].share + report.diverged_share == 1


def test_chaos_that_runs_fall_off_is_called_a_transient(data):
    report = stability(load_network(data / "fmri_plrnn/mmPLRNN_m20pat_17_init_3.mat"))
    assert (report.verdict, report.attractors[0].type) == ("divergent", "chaotic transient")


def test_van_der_pol_period_and_floquet_multiplier(van_der_pol):
    (cycle,) = van_der_pol.cycles
    assert cycle.period == pytest.approx(VAN_DER_POL_PERIOD, abs=1e-7)
    # Liouville's formula: the multiplier is the exponential of the divergence over one period.
    contraction = np.mean(1 - cycle.states[:, 0] ** 2)
    assert cycle.multipliers == pytest.approx([np.exp(contraction * cycle.period)], rel=1e-5)
    assert van_der_pol.lyapunov == pytest.approx([0, contraction], abs=1e-6)
    assert [(a.type, a.share) for a in van_der_pol.attractors] == [("limit cycle", 1)]


def test_a_flow_written_in_torch_is_shot_as_well():
    class Hopf(System):
        kind, dt, names, start = "flow", 0.5, ("x", "y"), torch.ones(2, dtype=torch.float64)
        step = None

        def field(self, state, input=None):
            turned = torch.stack([-state[..., 1], state[..., 0]], -1)
            return 0.1 * state * (1 - (state**2).sum(-1, keepdim=True)) + turned

    orbit = close_orbit(Dynamics(Hopf()), np.array([1.001, 0.0]), 12.56)
    assert (orbit.period * 0.5, orbit.modes[0]) == pytest.approx((2 * np.pi, -0.4 * np.pi))


def test_the_logistic_two_cycle_has_its_known_multiplier(system_of):
    r = 3.3
    (cycle,) = stability(system_of(f"{r}*x*(1 - x)", start=[0.3], kind="map")).cycles
    assert (cycle.type, cycle.stable) == ("2-cycle", True)
    assert cycle.multipliers == pytest.approx([4 + 2 * r - r**2])


def rotation(a, b, angle):
    """A map that turns by an angle and pulls towards the unit circle."""
    pull, c, s = f"(1.2 - 0.2*({a}**2 + {b}**2))", np.cos(angle), np.sin(angle)
    return f"{pull}*({c}*{a} - {s}*{b})", f"{pull}*({s}*{a} + {c}*{b})"


def test_an_invariant_circle_and_a_torus(system_of):
    circle = stability(system_of(*rotation("x", "y", 0.3), start=[0.5, 0], kind="map"), starts=8)
    assert circle.attractors[0].type == "invariant circle"
    assert circle.attractors[0].period == pytest.approx(2 * np.pi / 0.3, rel=1e-5)
    assert circle.lyapunov == pytest.approx([0, np.log(0.6)], abs=1e-6)
    sides = (*rotation("x", "y", 0.3), *rotation("z", "w", 0.3 * 2**0.5))
    torus = stability(system_of(*sides, start=[0.5, 0, 0.5, 0], kind="map"), starts=8)
    assert (torus.attractors[0].type, torus.kaplan_yorke) == ("torus", pytest.approx(2))


@pytest.mark.parametrize("size", [5, 60])
def test_spectrum_of_a_linear_map_by_jacobians_and_by_differences(plrnn_of, size):
    rates, rng = np.linspace(0.95, 0.0, size), np.random.default_rng(0)
    dynamics = Dynamics(plrnn_of(rates, np.zeros((size, size)), np.zeros(size)))
    exponents = spectrum(dynamics, rng.normal(size=(4000, size)), rng, 5)[0]
    assert np.exp(exponents) == pytest.approx(rates[:5], abs=1e-4)


def test_kaplan_yorke_needs_enough_exponents():
    assert kaplan_yorke(np.array([1.0, 0.5, -2.0]), np.zeros(3), 9) == 2.75
    assert kaplan_yorke(np.array([1.0, 0.5]), np.zeros(2), 9) is None


def test_results_do_not_depend_on_units(system_of, van_der_pol):
    # The same oscillator with x in millionths, y in thousands and time in thousandths.
    scaled = system_of("1e6*y", "((1 - x**2/1e12)*y - x/1e9)/1e3", start=[2e6, 0.0], dt=100.0)
    scale = [1e6, 1e-3]
    report = stability(Equations(scaled.expansion, "flow", 100.0, scaled.start, scale), starts=16)
    assert report.cycles[0].period == pytest.approx(1e3 * van_der_pol.cycles[0].period)
    assert 1e3 * report.lyapunov == pytest.approx(van_der_pol.lyapunov, abs=1e-6)
    assert [point.type for point in report.fixed_points] == ["unstable focus"]


def test_the_report_is_strict_json_and_repeats_with_its_seed():
    network = load_network("fmri_oscillating")
    first, second = (stability(network, seed=3, starts=8).to_dict() for _ in range(2))
    assert json.loads(json.dumps(first, allow_nan=False)) == second
    assert (first["format"], first["verdict"], first["seed"]) == (1, "oscillation", 3)
    for point in first["fixed_points"]:
        state = torch.tensor(point["state"], dtype=torch.float64)
        assert network.step(state) == pytest.approx(state)


@pytest.mark.parametrize("starts", [0, 2.5, [[1.0]], [[np.inf, 0, 0]], "many"])
def test_bad_starts_are_refused(lorenz, starts):
    with pytest.raises(InputError, match="pass a positive number"):
        stability(lorenz, starts=starts)


def test_compare_matches_through_the_decoder(system_of, van_der_pol):
    shifted = system_of("y", "(1 - (x - 5)**2)*y - (x - 5)", start=[7.0, 0.0])
    report = stability(shifted, starts=8)
    agreement = compare(van_der_pol, report, lambda x: x - torch.tensor([5.0, 0.0]))
    assert (agreement.verdict, agreement.period, agreement.exponent) == (True, True, True)
    assert agreement.fixed_points[0].distance == pytest.approx(0, abs=1e-9)
    assert "stable limit cycle" in str(agreement)
    assert "reproduce 0 of 1" in str(compare(van_der_pol, report, lambda x: x))


def test_compare_says_where_they_differ(system_of, van_der_pol):
    damped = stability(system_of("y", "-y - x", start=[2.0, 0.0]), starts=8)
    agreement = compare(van_der_pol, damped, lambda x: x)
    assert (agreement.verdict, agreement.period, agreement.exponent) == (False, None, False)
    assert "1 with the opposite stability" in str(agreement)
    faster = stability(system_of("2*y", "2*(1 - x**2)*y - 2*x", start=[2.0, 0.0]), starts=8)
    assert compare(van_der_pol, faster, lambda x: x).to_dict()["period"] is False
