import numpy as np
import pytest
from scipy.io import loadmat

from xai_rebel import InputError
from xai_rebel.analysis.motion import dominant_period
from xai_rebel.analysis.verdict import long_run
from xai_rebel.networks.loading import load_network


@pytest.mark.parametrize("seed", range(5))
def test_dominant_period_of_a_noisy_tone(seed):
    rng = np.random.default_rng(seed)
    period = rng.uniform(2.5, 200)
    tone = np.cos(2 * np.pi * np.arange(4000)[:, None] / period + rng.uniform(0, 6, 3))
    found = dominant_period(5 + tone + 0.1 * rng.normal(size=tone.shape))
    assert found == pytest.approx(period, rel=1e-3)


@pytest.mark.parametrize("damping", [0.1, 1e-3, 1e-6])
def test_a_slow_decay_is_not_an_oscillation(system_of, damping):
    run = long_run(system_of("y", f"-x - {damping}*y", start=[1.0, 0.0]))
    assert (run.verdict, run.period) == ("fixed point", None)
    assert run.exponent == pytest.approx(-damping / 2, rel=1e-6)


def test_an_algebraic_decay_is_undecided(system_of):
    run = long_run(system_of("y", "-x - y**3/1000", start=[1.0, 0.0]))
    assert run.verdict == "undecided"
    assert "shrinks" in run.reason


def test_a_harmonic_oscillator_keeps_its_period_and_amplitude(system_of):
    run = long_run(system_of("2*y", "-2*x", start=[3.0, 0.0]))
    assert run.verdict == "oscillation"
    assert (run.period, run.amplitude) == pytest.approx((np.pi, 3.0), rel=1e-3)


def test_the_logistic_map_at_four_has_exponent_log_two(system_of):
    run = long_run(system_of("4*x*(1 - x)", start=[0.3], kind="map"))
    assert run.verdict == "chaos"
    assert abs(run.exponent - np.log(2)) < max(4 * run.exponent_error, 0.01)


@pytest.mark.parametrize(
    ("side", "step"), [("2*x", 30), ("x + 1", 10_393), ("1.00003*x + 1", 9_036)]
)
def test_fast_and_slow_divergence(system_of, side, step):
    run = long_run(system_of(side, start=[1.0], kind="map"))
    assert run.verdict == "divergent"
    assert run.diverged_at == pytest.approx(step, rel=0.01)


def test_slow_growth_onto_a_cycle_is_not_divergence(system_of):
    growth = "(1 - x**2 - y**2)/300"
    run = long_run(system_of(f"x*{growth} - y", f"y*{growth} + x", start=[1e-6, 0.0]))
    assert run.verdict == "oscillation"
    assert run.amplitude == pytest.approx(1.0, rel=1e-2)


def test_chaos_that_ends_is_called_a_transient(system_of):
    # y lowers the logistic parameter from 3.9 to 2.5 around step 30,000.
    sides = ("(3.9 - 1.4*y)*x*(1 - x)", "y + y*(1 - y)/1000")
    run = long_run(system_of(*sides, start=[0.3, np.exp(-30)], kind="map"))
    assert run.verdict == "fixed point"
    assert "chaotic transient" in run.reason


def test_a_start_balanced_on_an_unstable_point_is_nudged(system_of):
    run = long_run(system_of("y", "(1 - x**2)*y - x", start=[0.0, 0.0]))
    assert run.verdict == "oscillation"
    assert "nudged" in run.reason


def test_the_input_and_start_are_used(system_of):
    system = system_of("u*x*(1 - x)", start=[0.3], kind="map")
    assert [long_run(system, u).verdict for u in (2.5, 3.2)] == ["fixed point", "oscillation"]
    assert long_run(system, 2.5, start=[2.0]).verdict == "divergent"


@pytest.mark.parametrize(
    ("sides", "options", "message"),
    [
        ("-x + sin(t)", {}, "contain the time"),
        ("-x", {"input": [1.0]}, "takes none"),
        ("u - x", {"input": [1.0, 2.0]}, "pass 1 finite number"),
        ("u - x", {"input": "high"}, "not a list of numbers"),
        ("-x", {"start": [np.nan]}, "NaN"),
    ],
)
def test_bad_input_is_refused(system_of, sides, options, message):
    with pytest.raises(InputError, match=message):
        long_run(system_of(sides, start=[1.0]), **options)


def test_fmri_verdicts_agree_with_plain_simulation(data):
    paths = sorted((data / "fmri_plrnn").glob("*.mat"))
    names = ["A", "W", "h", "mu0"]
    files = [loadmat(path, simplify_cells=True, variable_names=names) for path in paths]
    A, W, h, z = (np.array([file[name] for file in files]) for name in names)
    twin, growth, late = z + 1e-8, np.zeros(len(z)), []
    with np.errstate(all="ignore"):
        for t in range(20_000):
            z, twin = (
                np.einsum("kij,kj->ki", A, s) + np.einsum("kij,kj->ki", W, s.clip(0)) + h
                for s in (z, twin)
            )
            gap = np.linalg.norm(twin - z, axis=1, keepdims=True) / 1e-8
            twin, growth = z + (twin - z) / gap, growth + np.log(gap[:, 0]) * (t >= 10_000)
            late += [z] * (t >= 19_000)
        spread = np.std(late, 0).max(1)
    fates = [~(spread < 1e6), spread < 1e-6, growth > 20]
    expected = np.select(fates, ["divergent", "fixed point", "chaos"], "oscillation")
    verdicts = [long_run(load_network(path)).verdict for path in paths]
    # One network's chaos is a transient, and rounding decides whether it ends in time.
    differing = [pair for pair in zip(expected, verdicts, strict=True) if pair[0] != pair[1]]
    assert differing in ([], [("chaos", "divergent")])
    assert verdicts.count("chaos") == 1
