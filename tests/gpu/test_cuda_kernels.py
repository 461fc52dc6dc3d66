"""Every kernel against the CPU's results, on problems small enough for the simulator."""

import numpy as np
import pytest
import sympy
import torch
from torch import nn

from xai_rebel import Equations, simulate
from xai_rebel.attribution.game import Game
from xai_rebel.attribution.map_game import MapGame
from xai_rebel.attribution.players import InputPlayers, StatePlayers, Windows
from xai_rebel.core import device as devices
from xai_rebel.core import rollout
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.kernels import Limits
from xai_rebel.core.library import TIME, Library, relu
from xai_rebel.core.placement import Placement
from xai_rebel.core.terms import Offer
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.settings import Settings
from xai_rebel.fitting.starts.guesses import Guesses
from xai_rebel.fitting.starts.regression import Regression, WeakForm
from xai_rebel.identification.shooting import Shooting
from xai_rebel.identification.weighting import Weighting
from xai_rebel.networks.adapt import as_network
from xai_rebel.networks.plrnn import PLRNN

pytestmark = pytest.mark.gpu
x, y, u, k = sympy.symbols("x y u k")
TERMS = [sympy.S.One, x * y**2, u * y, sympy.sin(k * x), sympy.cos(TIME), sympy.exp(-(x**2))]
TERMS += [sympy.tanh(y), relu(x - y), x / (k + y**2), sympy.log(2 + x**2), (1 + y**2) ** 0.3]


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng([seed, *shape]).normal(size=shape))


def windows(kind, tolerance, derivatives):
    """Five candidates over windows of unequal length. The third diverges."""
    rng, library = np.random.default_rng(0), Library(["x", "y"], ["u"], TERMS, {k: 0.7})
    parameters = np.c_[0.1 * rng.normal(size=(5, len(TERMS))), np.full(5, 0.7)]
    parameters[2, 0] = 1e4
    return rollout.roll_out(
        library.program(library.columns(np.arange(2 * len(TERMS)).reshape(2, -1) % 2 == 0)),
        parameters,
        rng.normal(size=(5, 2)),
        rollout.spans_of(np.arange(5), np.array([3, 2, 3, 1, 2])),
        np.cumsum(rng.uniform(0.05, 0.2, 6)),
        rng.normal(size=(6, 1)),
        rollout.scheme_for(kind, tolerance),
        Limits(np.full(2, tolerance), np.full(2, 10.0), 100.0),
        derivatives,
    )


@pytest.mark.parametrize(
    "case", [("map", 1e-4, "all"), ("flow", 1e-4, "all"), ("flow", 1e-8, "start")]
)
def test_rollouts_and_their_sensitivities(gpu, on_both, case):
    found, expected = on_both(windows, *case)
    np.testing.assert_allclose(found, expected, atol=1e-10)
    assert np.isnan(found).any((1, 2)).nonzero()[0].tolist() == [6, 7]
    assert len(gpu.launches) == 1


@pytest.mark.parametrize("waived", ["FEWEST_THREADS", "FEWEST_NUMBERS"])
def test_narrow_or_brief_work_stays_on_the_cpu(gpu, monkeypatch, waived):
    monkeypatch.setattr(devices, waived, 1)
    with devices.use_device("cuda"):
        windows("map", 1e-4, "all")
    assert not gpu.launches


@pytest.mark.parametrize(("numbers", "chunks"), [(1, [1] * 5), (13, [2, 2, 1])])
def test_chunks_fit_the_memory_and_do_not_change_the_result(
    gpu, on_both, monkeypatch, numbers, chunks
):
    monkeypatch.setattr(devices, "SURELY_FITS", 0)
    monkeypatch.setattr(devices, "_free_bytes", lambda _: 8 * numbers / devices.MEMORY_SHARE)
    np.testing.assert_allclose(*on_both(windows, "map", 1e-4, "none"), atol=1e-12)
    assert [len(launch.arguments[2]) for launch in gpu.launches] == chunks
    assert {launch.blocks for launch in gpu.launches} == {1}


def test_candidates_run_in_place_and_a_diverging_one_spares_the_others(gpu):
    rates = torch.linspace(-1, 1, 70, dtype=torch.float64).index_fill(0, torch.tensor(3), 1e4)
    expansion = Expansion(Library(["x"], [], [x]), rates[:, None, None])
    system = Equations(expansion.to(gpu.device), "map", 1.0, [1.0])
    starts = torch.ones(70, 1, dtype=torch.float64, device=gpu.device)
    states = system.run(starts, 5)
    exact = (1 + rates[:, None]) ** torch.arange(5)
    exact[3, 3:] = torch.nan
    torch.testing.assert_close(states[..., 0].cpu(), exact, equal_nan=True)
    (launch,) = gpu.launches
    launch.arguments[2].zero_()
    launch.arguments[-1].zero_()
    assert not starts.any()
    assert not states.any()


def test_a_driven_flow_and_its_jacobian_are_exact_and_stay_on_the_device(gpu):
    system = Equations.from_sympy({x: y, y: u - x}, [1.0, 0.0], dt=0.1, inputs=(u,)).to(gpu.device)
    states = simulate(system, steps=3, inputs=[3.0]).states[0]
    times = 0.1 * np.arange(3)
    exact = np.c_[3 - 2 * np.cos(times), 2 * np.sin(times)]
    np.testing.assert_allclose(states.cpu(), exact, atol=1e-9)
    jacobians = system.jacobian(states)
    turn = [[np.cos(0.1), np.sin(0.1)], [-np.sin(0.1), np.cos(0.1)]]
    np.testing.assert_allclose(jacobians.cpu(), [turn] * 3, atol=1e-9)
    assert states.device == jacobians.device == gpu.device


NETWORKS = {
    "PLRNN": lambda: PLRNN(normal(4), normal(4, 7), normal(4), V=normal(7, 4), C=normal(4, 2)),
    "RNN": lambda: as_network(
        nn.RNN(2, 4, 2, nonlinearity="relu").state_dict(), nonlinearity="relu"
    ),
    "GRU": lambda: as_network(nn.GRU(2, 4, 2).state_dict()),
    "LSTM": lambda: as_network(nn.LSTM(2, 4).state_dict()),
    "projected LSTM": lambda: as_network(nn.LSTM(2, 5, 2, proj_size=4).state_dict()),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_runs_of_networks(gpu, on_both, name):
    torch.manual_seed(0)
    network = NETWORKS[name]()
    starts, inputs = normal(3, len(network.names)), normal(3, 4, 2)
    inputs[0, 1, 0] = torch.nan
    found, expected = on_both(lambda: Placement(network).run(starts, 4, inputs))
    torch.testing.assert_close(found, expected, equal_nan=True)
    assert found[:, -1].isnan().all(1).tolist() == [True, False, False]
    assert len(gpu.launches) == 1
    assert network.start.is_cpu


def two_trials():
    values = normal(2, 7, 2).cumsum(1).numpy() / 5
    return Samples.of(as_trajectories(list(values), 0.1), "flow", Settings())


def test_regression(gpu, on_both):
    samples = two_trials()
    library = Library(["x", "y"], [], [sympy.S.One, x, x * y, (y - 9) ** 0.5, sympy.sin(y)])

    def weights():
        form, all_terms = WeakForm(samples, samples.values, 2), np.ones(5, bool)
        regression = Regression(form.design(library, library.blank(), all_terms), form.targets)
        return regression.solve(0, all_terms)

    with np.errstate(all="ignore"):
        np.testing.assert_allclose(*on_both(weights), atol=1e-10)
    assert gpu.kernels() == {"evaluate_terms", "_sum_windows"}


def test_multiple_shooting(gpu, on_both):
    samples, library = two_trials(), Library(["x", "y"], [], [x, y, (y - 9) ** 0.5])
    vars(samples)["window"] = 2
    offer, forms = (
        Offer(library, np.ones(3), np.empty((0, 2))),
        [WeakForm(samples, samples.values, 1)],
    )
    with np.errstate(all="ignore"):
        guesses = Guesses.of(offer, forms, samples.settings)
    problem = Shooting(samples, guesses, Weighting.from_roughness(samples), 1.0)
    # Two models with programs of their own. The first has an undefined term on offer.
    parameters = np.array([[-1.0, 2, 0, -2, 0.5, 0], [0, 1, 0, -1, 0, 0]])
    support = np.array([np.arange(6) < 5, parameters[1] != 0])
    models = problem.adopt(Candidates(parameters, support, np.empty((2, 0)), np.ones(2)), None)

    def summary():
        local = problem.linearise(models, np.zeros(2))
        return np.hstack([np.tile(local.loss[:, None, None], 6), local.gram, local.response])

    with np.errstate(all="ignore"):
        found, expected = on_both(summary)
    np.testing.assert_allclose(found, expected, atol=1e-10)
    assert np.isnan(found[0, 1]).nonzero()[0].tolist() == [3]  # only the undefined term
    assert gpu.kernels() == {"roll_out_jobs", "_accumulate", "_project"}


@pytest.mark.parametrize(
    "players",
    [
        InputPlayers(("early", "late"), torch.tensor([[0], [1], [0]])),
        StatePlayers(("x", "y"), torch.zeros(2), normal(2, 2), normal(2, 2).inverse()),
    ],
)
def test_the_game_of_a_map(gpu, players):
    weights, library = 0.1 * normal(len(TERMS), 2), Library(["x", "y"], ["u"], TERMS, {k: 0.7})
    system = Equations(Expansion(library, weights), "map", 1, [0.0, 0.0])
    both = (Windows(None, normal(count, 2), normal(count, 3, 1)) for count in (4, 2))
    game = Game.between(system, lambda states: states[:, -1], players, *both)
    coalitions = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    found = MapGame(**vars(game) | {"device": gpu.device}).worth(coalitions)
    np.testing.assert_allclose(found, game.worth(coalitions), atol=1e-12)
    assert gpu.kernels() == {"_play"}
