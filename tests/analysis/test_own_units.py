"""A verdict belongs to the dynamics, not to the sampling interval, the units or the slowness."""

import numpy as np
import pytest
import sympy
import torch

from xai_rebel import Equations
from xai_rebel.analysis.dynamics import Dynamics
from xai_rebel.analysis.stability import stability
from xai_rebel.analysis.sweep import sweep
from xai_rebel.analysis.verdict import follow_in_own_units, long_run

ROSSLER = ("-y - z", "x + 0.2*y", "0.2 + z*(x - 5.7)"), [1.0, 1.0, 0.0]
VAN_DER_POL = ("y", "(1 - x**2)*y - x"), [2.0, 0.0]
ROSSLER_EXPONENT, VAN_DER_POL_PERIOD = 0.0714, 6.6632868593


def hopf(a, b, frequency):
    pull = f"(1 - {a}**2 - {b}**2)"
    return f"{a}*{pull} - {frequency}*{b}", f"{b}*{pull} + {frequency}*{a}"


def euler(sides, dt):
    return [f"{name} + {dt}*({side})" for name, side in zip("xyzw", sides, strict=False)]


@pytest.mark.parametrize(("dt", "kind"), [(1e-6, "flow"), (0.005, "flow"), (0.002, "map")])
def test_finely_sampled_chaos_has_its_exponent(system_of, dt, kind):
    sides, start = ROSSLER
    if kind == "flow":
        run, per_step = long_run(system_of(*sides, start=start, dt=dt)), 1.0
    else:
        run, per_step = long_run(system_of(*euler(sides, dt), start=start, kind="map")), dt
    assert run.verdict == "chaos"
    assert run.exponent / per_step == pytest.approx(ROSSLER_EXPONENT, rel=0.3)


def test_the_report_on_finely_sampled_chaos_agrees_with_its_verdict(system_of):
    report = stability(system_of(*ROSSLER[0], start=ROSSLER[1], dt=1e-4), starts=4)
    assert (report.verdict, report.attractors[0].type) == ("chaos", "chaotic attractor")
    assert report.lyapunov[0] == pytest.approx(ROSSLER_EXPONENT, abs=0.015)
    assert report.lyapunov[0] > 3 * report.lyapunov_error[0]
    assert report.interval > 100 * report.dt


@pytest.mark.parametrize("dt", [1e-12, 1e-3, 1.0, VAN_DER_POL_PERIOD, 1e4])
def test_a_limit_cycle_keeps_its_period_at_any_dt(system_of, dt):
    report = stability(system_of(*VAN_DER_POL[0], start=VAN_DER_POL[1], dt=dt), starts=4)
    assert (report.verdict, report.dt) == ("oscillation", dt)
    assert report.run.period == pytest.approx(VAN_DER_POL_PERIOD, rel=1e-4)
    assert report.cycles[0].period == pytest.approx(VAN_DER_POL_PERIOD, abs=1e-6)


@pytest.mark.parametrize("dt", [1e-4, 2 * np.pi])
def test_a_torus_and_a_pendulum_oscillate_at_any_dt(system_of, dt):
    torus = system_of(*hopf("x", "y", 1), *hopf("z", "w", 2**0.5), start=[0.5, 0, 0.5, 0], dt=dt)
    pendulum = system_of("y", "-sin(x)", start=[2.0, 0.0], dt=dt)
    assert [long_run(system).verdict for system in (torus, pendulum)] == ["oscillation"] * 2


@pytest.mark.parametrize("kind", ["flow", "map"])
@pytest.mark.parametrize("units", [(1e-12, 1e-12), (1e11, 1e11), (1e6, 1e-6)])
def test_the_verdict_needs_no_scale(kind, units):
    (x, y), (a, b) = sympy.symbols("x y"), units
    field = {x: a * y / b, y: (1 - (x / a) ** 2) * y - b * x / a}
    sides = field if kind == "flow" else {v: v + 0.02 * f for v, f in field.items()}
    run = long_run(Equations.from_sympy(sides, [2 * a, 0], kind=kind, dt=0.02))
    assert run.verdict == "oscillation"
    assert run.period == pytest.approx(VAN_DER_POL_PERIOD, rel=0.02)


@pytest.mark.parametrize("leak", [1e-5, 1e-8])
@pytest.mark.parametrize("bias", [1e-2, 1e5])
def test_a_slow_leak_beside_a_fast_one_settles(plrnn_of, leak, bias):
    report = stability(plrnn_of([1 - leak, 0.5], np.zeros((2, 2)), [bias, 1.0]), starts=4)
    assert (report.verdict, report.diverged_share) == ("fixed point", 0)
    assert report.run.exponent == pytest.approx(-leak, rel=1e-4)
    assert report.fixed_points[0].state == pytest.approx([bias / leak, 2.0], rel=1e-6)


@pytest.mark.parametrize(
    ("rate", "capacity", "kind"), [(1e-9, 1e3, "flow"), (1.0, 1e10, "flow"), (1e-4, 1e12, "map")]
)
def test_logistic_growth_settles(system_of, rate, capacity, kind):
    sides = [f"{rate}*x*(1 - x/{capacity})"]
    run = long_run(system_of(*(euler(sides, 1) if kind == "map" else sides), start=[1], kind=kind))
    assert (run.verdict, run.exponent) == ("fixed point", pytest.approx(-rate, rel=1e-3))


@pytest.mark.parametrize(
    "sides",
    [
        ["1e-8*x*(1 - x/1e6)"],  # logistic growth
        ["1e-2 - 1e-11*x"],  # a leak
        ["1e-8*y", "-1e-8*x"],  # a small part of one turn
    ],
)
def test_a_map_too_slow_to_follow_is_undecided(system_of, sides):
    system = system_of(*euler(sides, 1), start=[1.0] * len(sides), kind="map")
    assert long_run(system).verdict == "undecided"


@pytest.mark.parametrize("dt", [1e-5, 30.0])
@pytest.mark.parametrize(
    ("sides", "verdict"),
    [
        (("y - x/1e5", "-x - y/1e5"), "fixed point"),
        (("y + x/1e5", "-x + y/1e5"), "divergent"),
        (("1/1000", "-y"), "divergent"),
        (("x**2", "-y"), "divergent"),
        (("1 - x", "1e6*(x - y)"), "fixed point"),
    ],
)
def test_slow_and_stiff_flows(system_of, sides, verdict, dt):
    assert long_run(system_of(*sides, start=[0.5, 1.0], dt=dt)).verdict == verdict


@pytest.mark.parametrize(
    ("sides", "start", "kind"),
    [
        ((*hopf("x", "y", 1), "x**2/1e4"), [1.0, 0, 0], "flow"),
        (("3.9*x*(1 - x)", "y + x - 0.55"), [0.3, 0], "map"),
        (("1 + sin(x)/2",), [0.0], "flow"),
    ],
)
def test_an_uneven_drift_diverges(system_of, sides, start, kind):
    assert long_run(system_of(*sides, start=start, kind=kind)).verdict == "divergent"


def test_a_pendulum_that_goes_over_the_top_is_not_bounded(system_of):
    # Its angle grows large enough to be rescaled, which must not hide that it keeps growing.
    dynamics = Dynamics(system_of("y", "-sin(x)", start=[0, 2.5]))
    run = follow_in_own_units(dynamics, np.random.default_rng(0), 6000, 6000).run
    assert run.verdict in ("divergent", "undecided")


def test_a_run_beside_an_unstable_point_is_not_called_a_fixed_point(system_of):
    run = long_run(system_of("x + 3e-9*(x - x**3)", start=[0.0], kind="map"))
    assert run.verdict == "undecided"


def test_rounding_to_float32_is_not_chaos(stepped):
    weights = 1.2 * torch.tensor([[1.0, -0.5], [0.5, 1.0]])
    system = stepped(lambda x: 0.7 * x + 0.3 * (x @ weights.T).tanh(), [1.0, 1.0], torch.float32)
    assert long_run(system).verdict == "oscillation"


def test_the_verdicts_of_a_sweep_do_not_depend_on_dt(system_of):
    sides = ("u*x - y - x*(x**2 + y**2)", "u*y + x - y*(x**2 + y**2)")
    result = sweep(system_of(*sides, start=[0.5, 0.0], dt=1e-3), "u", -0.2, 0.3, count=2)
    assert result.verdicts == ("fixed point", "oscillation")


def test_the_system_is_left_as_it_was(system_of):
    system = system_of("1e8 - x", start=[0.0], dt=1e-6)
    before = system.escape_radius()
    assert long_run(system).verdict == "fixed point"
    assert (system.dt, system.scale.item(), system.escape_radius()) == (1e-6, 1.0, before)
