"""Networks with more fixed points than their own run, or a cloud around it, would show."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import fsolve
from scipy.spatial.distance import cdist

from xai_rebel import InputError, explain
from xai_rebel.analysis.comparison import compare
from xai_rebel.analysis.stability import stability, unlisted_fixed_points
from xai_rebel.explanation.result import visited_by
from xai_rebel.networks.loading import load_network

UNITS = 64


def low_rank(seed, rank):
    """m, n and a bias, with which κ = nᵀ tanh(m κ + b) / units has several solutions."""
    rng = np.random.default_rng(seed)
    m = rng.normal(size=(UNITS, rank))
    return m, 2 * m + 0.5 * rng.normal(size=m.shape), 0.15 * rng.normal(size=UNITS)


def overlaps(m, n, b):
    """All those solutions, by SciPy from a grid."""

    def miss(kappa):
        return np.tanh(m @ kappa + b) @ n / UNITS - kappa

    grid = np.stack(np.meshgrid(*[np.linspace(-2.5, 2.5, 11)] * m.shape[1]), -1)
    ends = [fsolve(miss, k, xtol=1e-13, full_output=True)[0] for k in grid.reshape(-1, m.shape[1])]
    roots = np.array([k for k in ends if abs(miss(k)).max() < 1e-10])
    return roots[~np.tril(cdist(roots, roots) < 1e-6, -1).any(1)]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("form", ["voltage", "rate"])
@pytest.mark.parametrize("rank", [1, 2])
def test_a_low_rank_step_is_solved_in_its_own_dimensions(stepped, form, rank, dtype):
    m, n, b = low_rank(rank, rank)
    coupling, bias = (torch.tensor(x, dtype=dtype) for x in (m @ n.T / UNITS, b))
    targets = {
        "voltage": lambda z: z.tanh() @ coupling.T + bias,
        "rate": lambda z: (z @ coupling.T + bias).tanh(),
    }
    system = stepped(lambda z: z + 0.2 * (targets[form](z) - z), [0.0] * UNITS, dtype)
    report = stability(system, starts=8)
    voltages = overlaps(m, n, b) @ m.T + b
    expected = voltages if form == "voltage" else np.tanh(voltages)
    assert (report.search.method, report.search.rank) == ("low rank", rank)
    assert len(report.fixed_points) == len(expected) >= 3
    gaps = cdist(expected, [point.state for point in report.fixed_points]).min(1)
    assert gaps.max() < (1e-8 if dtype == torch.float64 else 1e-2)


@pytest.fixture(scope="module")
def nearly_rank_one(stepped):
    """A bistable network whose random part leaves it no low rank, and its three fixed points."""
    m, n, b = low_rank(0, 1)
    noise = np.random.default_rng(1).normal(size=(UNITS, UNITS))
    weights = m @ n.T / UNITS + 0.3 * noise / UNITS**0.5
    starts = np.outer([-1.5, 0, 1.5], m)
    points = np.array([fsolve(lambda z: weights @ np.tanh(z) + b - z, z) for z in starts])
    coupling, bias = torch.tensor(weights), torch.tensor(b)
    return stepped(lambda z: z + 0.2 * (z.tanh() @ coupling.T + bias - z), points[0]), points


@pytest.mark.parametrize("seed", range(3))
def test_the_other_basin_is_found_and_gets_its_share(nearly_rank_one, seed):
    system, points = nearly_rank_one
    report = stability(system, seed=seed)
    assert (report.search.method, len(report.fixed_points)) == ("newton", 3)
    assert cdist(points, [point.state for point in report.fixed_points]).min(1).max() < 1e-6
    assert [attractor.share for attractor in report.attractors] == pytest.approx([0.5] * 2, abs=0.2)
    assert "spread among them" in str(report)


def test_shares_refer_to_the_states_of_real_trials(nearly_rank_one):
    system, points = nearly_rank_one
    report = stability(system, visited=0.8 * points[[0, 2, 2, 2]])
    shares = {attractor.reached_from_start: attractor.share for attractor in report.attractors}
    assert shares == {True: 0.25, False: 0.75}
    assert "4 starts from the states of real trials" in str(report)
    with pytest.raises(InputError, match="visited states of shape"):
        stability(system, visited=points[:, :3])


def test_a_guess_leads_to_a_point_that_no_start_would(system_of):
    system = system_of("-x + 2*relu(x - 500)", start=[0.5])
    for guesses, expected in ((None, [0]), ([[900.0]], [0, 1000])):
        report = stability(system, starts=4, guesses=guesses)
        assert [point.state[0] for point in report.fixed_points] == pytest.approx(expected)


def test_the_equations_are_not_blamed_for_points_that_the_search_missed(nearly_rank_one):
    system, points = nearly_rank_one
    whole = stability(system, starts=8)
    partial = replace(whole, fixed_points=whole.fixed_points[:1])
    text = str(compare(partial, whole, lambda x: x))
    assert "2 more (1 stable) that were not found" in text
    assert "their own" not in text
    assert len(unlisted_fixed_points(partial, system, points + 0.01)) == 2
    assert len(unlisted_fixed_points(whole, system, points + 0.01)) == 0


def test_an_explanation_recovers_the_networks_points_from_the_equations():
    layer = torch.nn.RNN(1, 2, batch_first=True, bias=False)
    layer.weight_hh_l0.data = torch.tensor([[1.3, 0.0], [0.3, 0.2]])
    layer.weight_ih_l0.data = torch.tensor([[0.1], [0.0]])
    inputs = torch.randn(10, 40, 1, generator=torch.Generator().manual_seed(0))
    explanation = explain(layer, inputs, modes=1)
    report = explanation.network_stability
    assert (report.starts_from, explanation.equations_stability.starts_from) == ("trials",) * 2
    assert "reproduce 3 of 3" in str(explanation.agreement)
    partial = replace(report, fixed_points=report.fixed_points[:1])
    mended = replace(explanation, network_stability=partial)
    assert len(mended.cross_checked(visited_by(mended.runs)).network_stability.fixed_points) == 3


def test_a_trained_decision_network_is_bistable(data):
    network = load_network(data / "networks/bistable_rank1.pt", alpha=0.2)
    report = stability(network, input=[-0.0053, -0.0053, 0, 0])
    assert [point.stable for point in report.fixed_points] == [True, True, False]
    assert min(attractor.share for attractor in report.attractors) > 0.25
