from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.spatial.distance import cdist

from xai_rebel.analysis import regions
from xai_rebel.analysis.dynamics import Dynamics
from xai_rebel.analysis.stability import stability
from xai_rebel.networks.loading import load_network


def random_weights(seed, size):
    rng = np.random.default_rng(seed)
    W = rng.normal(size=(size, size)) * (1 - np.eye(size)) * 1.5 / np.sqrt(size)
    return rng.uniform(0.3, 0.9, size), W, rng.normal(size=size) * 0.3


def brute_force(a, W, h):
    found = []
    for pattern in product([False, True], repeat=len(a)):
        z = np.linalg.solve(np.diag(1 - a) - W * pattern, h)
        found += [z] * bool(((z > 0) == pattern).all())
    return np.reshape(found, (-1, len(a)))


def same_points(found, expected):
    return len(found) == len(expected) and (
        not len(found) or cdist(expected, found).min(1).max() < 1e-7
    )


@pytest.mark.parametrize("seed", range(12))
def test_elimination_equals_one_solve_per_region(plrnn_of, seed):
    weights = random_weights(seed, 4 + seed % 7)
    network = regions.relu_map(Dynamics(plrnn_of(*weights)))
    points, complete = regions.search_every_region(network, np.random.default_rng(0))
    assert complete
    assert same_points(points, brute_force(*weights))


def test_beyond_twenty_units_the_search_is_guided(plrnn_of):
    # Three winner-take-all pairs with 3 fixed points each, among 18 units that only decay.
    W = np.zeros((24, 24))
    W[:6, :6] = np.kron(np.eye(3), [[0, -1], [-1, 0]])
    report = stability(plrnn_of(np.full(24, 0.5), W, np.full(24, 0.5)))
    pair = [(1, -1), (-1, 1), (1 / 3, 1 / 3)]
    expected = [[*np.ravel(pairs), *[1] * 18] for pairs in product(pair, repeat=3)]
    assert same_points([point.state for point in report.fixed_points], expected)
    assert (report.search.method, report.search.complete) == ("guided", False)
    assert "guided search" in str(report)


def test_a_line_in_a_singular_region_is_one_entry(plrnn_of):
    report = stability(plrnn_of([0.5, 0.5], [[0, -0.5], [-0.5, 0]], [1.0, 1.0]))
    (line,) = report.fixed_points
    assert (line.dimension, line.type) == (1, "stable line of fixed points")
    assert line.members.sum(1) == pytest.approx(2.0)
    assert not report.search.complete
    assert report.attractors[0].share == 1


def test_a_ring_is_one_entry_beside_its_centre(system_of):
    report = stability(system_of("x*(1 - x**2 - y**2)", "y*(1 - x**2 - y**2)", start=[0.1, 0.2]))
    ring, centre = report.fixed_points
    assert (ring.dimension, ring.stable, centre.type) == (1, True, "unstable node")
    assert np.hypot(*ring.members.T) == pytest.approx(1.0)


def test_a_row_of_isolated_points_is_not_a_line(system_of):
    report = stability(system_of("sin(x)", start=[1.0]))
    turns = np.array([point.state[0] for point in report.fixed_points]) / np.pi
    assert len(turns) > 2
    assert turns == pytest.approx(turns.round(), abs=1e-9)
    assert [point.stable for point in report.fixed_points] == list(turns.round() % 2 == 1)


def test_types_time_constants_and_shares_of_a_double_well(system_of):
    system = system_of("y", "x - x**3 - y/5", start=[0.5, 0.0])
    starts = np.random.default_rng(0).normal(size=(20, 2))
    report = stability(system, starts=np.vstack([starts, -starts]))
    assert [p.type for p in report.fixed_points] == ["stable focus", "stable focus", "saddle"]
    well = report.fixed_points[0]
    assert well.time_constants == pytest.approx(10.0)
    assert well.frequencies == pytest.approx(np.sqrt(2 - 0.01) / (2 * np.pi))
    assert [attractor.share for attractor in report.attractors] == [0.5, 0.5]


def test_a_ghost_is_a_slow_point_and_failure_is_not_absence(system_of):
    report = stability(system_of("1/10000 + x**2", start=[-1.0]), starts=16)
    (ghost,) = report.slow_points
    assert (ghost.state[0], ghost.speed) == pytest.approx((0.0, 1e-4), abs=1e-5)
    assert (report.verdict, report.fixed_points, report.diverged_share) == ("divergent", (), 1)
    assert "did not converge" in str(report)


def test_only_an_exhaustive_search_says_that_there_are_none(plrnn_of):
    report = stability(plrnn_of([0.5, 0.5], [[0, 1], [1, 0]], [1.0, 1.0]))
    assert "there are none" in str(report)


def test_a_large_rank_one_network_has_its_three_points():
    size, gain = 80, 2.0
    weights = torch.nn.RNN(1, size, bias=False).double().state_dict()
    weights["weight_hh_l0"] = torch.full((size, size), gain / size, dtype=torch.float64)
    report = stability(load_network(weights, nonlinearity="tanh"), starts=8)
    level = brentq(lambda z: np.tanh(gain * z) - z, 0.1, 1, xtol=1e-14)
    expected = np.outer([-level, 0, level], np.ones(size))
    assert same_points([point.state for point in report.fixed_points], expected)
    assert report.lyapunov[0] == pytest.approx(np.log(gain * (1 - level**2)))


@pytest.mark.parametrize("seed", range(3))
def test_the_flip_flop_network_has_a_cube_of_27(data, seed):
    network = load_network(data / "networks/flip_flop_rnn.pt", nonlinearity="tanh")
    report = stability(network, seed=seed)
    assert Counter(p.unstable_directions for p in report.fixed_points) == {0: 8, 1: 12, 2: 6, 3: 1}


def test_the_lorenz_plrnn_hides_a_stable_point_beside_its_chaos(data):
    report = stability(load_network(data / "networks/koppe_lorenz.mat"))
    assert [point.stable for point in report.fixed_points] == [True, False, False, False]
    reached = {attractor.type: attractor.reached_from_start for attractor in report.attractors}
    assert (reached["chaotic attractor"], reached["fixed point"]) == (True, False)
    assert report.lyapunov[:3] == pytest.approx([0.0227, -0.0076, -0.0685], abs=0.002)


@pytest.mark.parametrize("bend", [-0.3, -0.05, 0.4])
def test_a_point_on_a_kink_is_judged_by_both_its_sides(system_of, bend):
    """Each half-turn of this spiral scales it by exp(π a / √(1 − a²)), with a half the trace."""
    system = system_of(f"y + 0.1*x + {bend}*relu(x)", "-x", start=[1.0, 0.0], dt=0.5)
    halves = np.array([0.05, 0.05 + bend / 2])
    times = np.pi / np.sqrt(1 - halves**2)
    [point] = stability(system, starts=4).fixed_points
    assert point.eigenvalues[0].real == pytest.approx(halves @ times / times.sum(), abs=1e-3)
    assert point.stable == (bend == -0.3)
