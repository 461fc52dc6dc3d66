"""The equations' Shapley values against their definition, and against shap."""

from itertools import combinations
from math import factorial, prod

import numpy as np
import pytest
import shap
import torch

from xai_rebel.attribution import from_equations
from xai_rebel.attribution.attribute import attribute
from xai_rebel.attribution.monomials import monomial_values

POLYNOMIAL = [
    "0.5*x0 + 0.4*u0 - 0.2*x1*u1**2",
    "0.3*x1 + 0.2*u0*u1*u2 - 0.1*x0**3 + 0.2*x0*x1 + 0.1",
]
ASSORTED = [
    "0.5*x0 + 0.4*tanh(2*u0 - x1) + 0.1*u1*u2 + 0.1*log(3 + u2)",
    "0.3*relu(x0 + u1) + 0.1*sin(x1)*cos(u2) + 0.1*exp(u0) / (2 + x0**2)",
]
DELAY_LINE = ["u0", "x0", "0.5*x2 + x1 + u1"]
FEW = {"samples": 5, "background": 3}


def by_definition(worth, size):
    """Shapley's sum over all coalitions, with the player on the second axis."""
    values = []
    for player in range(size):
        others, total = [k for k in range(size) if k != player], 0
        for count in range(size):
            weight = factorial(count) * factorial(size - count - 1) / factorial(size)
            for team in combinations(others, count):
                total += weight * (worth([*team, player]) - worth(list(team)))
        values.append(total)
    return np.stack(values, 1)


@pytest.mark.parametrize("seed", range(12))
def test_closed_form_equals_enumeration(seed):
    rng = np.random.default_rng(seed)
    factors = tuple(rng.integers(3, size=1 + seed % 6))
    absent, differences = rng.normal(size=(3, 4, 2)), rng.normal(size=(5, 4, 2))
    moves = rng.normal(size=(5, 3)) * (rng.random((5, 3)) < 0.6)

    def worth(team):
        variables = absent + np.einsum("psb,pv->vsb", differences[team], moves[team])
        return prod(variables[i] for i in factors).mean(1)

    values = monomial_values(factors, absent, differences, moves)
    np.testing.assert_allclose(values, by_definition(worth, 5), atol=1e-9)


@pytest.mark.parametrize("players", ["inputs", "units"])
def test_closed_form_equals_shaps_exact_explainer(planted, players):
    explanation = planted(POLYNOMIAL, 4)
    trials = [torch.rand(7, 4) * 2 - 1]
    # With fewer windows than are asked for, samples and background are both all of them.
    result = attribute(explanation, trials, players=players, target="z2", methods=[])
    network, drives = explanation.network, trials[0].double()
    states = network.run(network.start[None], 7, drives[None])[0]
    for k in (1, 6):
        if players == "inputs":
            table, step = drives, lambda u, k=k: network.step(states[k].expand(len(u), -1), u)
        else:
            table, step = states, lambda z, k=k: network.step(z, drives[k])
        explainer = shap.ExactExplainer(
            lambda rows, step=step: step(torch.from_numpy(rows))[:, 2].numpy(), table.numpy()
        )
        expected, found = explainer(table[k : k + 1].numpy()), result.to_shap()[k]
        np.testing.assert_allclose(found.values, expected.values[0], atol=1e-9)
        np.testing.assert_allclose(found.base_values, expected.base_values[0], atol=1e-9)
        np.testing.assert_allclose(found.data, table[k], atol=1e-12)


@pytest.mark.parametrize("sides", [POLYNOMIAL, ASSORTED, DELAY_LINE], ids=["poly", "any", "delay"])
def test_every_game_of_faithful_equations_has_the_networks_values(planted, sides):
    explanation = planted(sides, 4)
    for players in ("inputs", "time", "coordinates", "units", "channels"):
        for horizon, target in ((1 + (players == "time"), "state"), (4, "output")):
            result = attribute(explanation, players=players, horizon=horizon, target=target, **FEW)
            ours, theirs = result.values["equations"], result.values["shap"]
            assert ours.is_exact
            assert theirs.is_exact
            np.testing.assert_allclose(ours.local, theirs.local, atol=1e-8)
            np.testing.assert_allclose(ours.base, theirs.base, atol=1e-8)
            assert result.completeness_gap["equations"] < 1e-10
            assert result.completeness_gap["integrated_gradients"] < 0.02


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "flow"},
        {"activation": torch.tanh},
        {"response": lambda: torch.tensor([0.2, 0.5, 0.3])},
    ],
    ids=["flow", "nonlinear output", "haemodynamic output"],
)
def test_flows_and_other_outputs(planted, options):
    explanation = planted(["-x0 + u0 + u1", "x0 - x1/2", "x1**2/4 - x2/2 + u2"], 4, **options)
    for horizon in (1, 3):
        result = attribute(explanation, target="output", horizon=horizon, methods=["shap"], **FEW)
        ours, theirs = result.values.values()
        np.testing.assert_allclose(ours.local, theirs.local, atol=1e-8)
        assert not ours.local[:, 3].any()


def test_a_player_in_no_term_gets_exactly_zero(planted):
    explanation = planted(ASSORTED, 4)
    for horizon in (1, 5):
        importance = attribute(explanation, horizon=horizon, methods=[]).importance["equations"]
        assert importance[3] == 0
        assert importance[:3].all()


def test_a_delayed_input_acts_only_at_its_lag(planted):
    explanation = planted(["u0", "x0", "x1"], 1)
    result = attribute(explanation, players="time", horizon=7, blocks=4, methods=[])
    assert result.players == ("lags 7 to 6", "lags 5 to 4", "lags 3 to 2", "lag 1")
    assert (result.importance["equations"] > 1e-12).tolist() == [False, False, True, True]


def test_linear_games_give_every_method_the_same_values(planted):
    result = attribute(planted(DELAY_LINE, 3, units=40), horizon=3, samples=40, background=2)
    for values in result.values.values():
        np.testing.assert_allclose(values.local, result.values["equations"].local, atol=1e-6)


def test_many_interacting_players_are_sampled_and_say_so(planted, monkeypatch):
    explanation, game = planted(ASSORTED, 3, units=11), {"players": "units", "horizon": 2, **FEW}
    exact = attribute(explanation, methods=[], **game).values["equations"]
    monkeypatch.setattr(from_equations, "MOST_ENUMERATED", 10)
    sampled = attribute(explanation, methods=[], **game).values["equations"]
    assert exact.is_exact
    assert not sampled.is_exact
    assert sampled.completeness_gap < 1e-10
    assert np.linalg.norm(sampled.local - exact.local) < 0.02 * np.linalg.norm(exact.local)


def test_shap_keeps_more_than_ten_players_and_repeats(planted):
    explanation, game = planted(POLYNOMIAL, 3, units=14), {"players": "units", **FEW}
    before = np.random.get_state()[1].copy()
    first, second = (attribute(explanation, methods=["shap"], **game) for _ in range(2))
    assert (np.random.get_state()[1] == before).all()
    assert not first.values["shap"].is_exact
    assert first.values["shap"].local.all()
    assert (first.values["shap"].local == second.values["shap"].local).all()
    assert first.agreement["equations"].local_error < 1e-3


@pytest.mark.parametrize("unit", [1e-14, 1e9])
def test_values_scale_with_each_outputs_unit(planted, unit):
    explanation = planted(["0.5*x0 + u0 + 0.5*u1", "0.2*x1 - 0.6*x0 + 0.4*u0*u2"], 3)
    before = attribute(explanation, target="output", horizon=3, samples=8)
    units = np.array([unit, unit, 1, unit])
    explanation.network.observation.weight.mul_(torch.from_numpy(units)[:, None])
    after = attribute(explanation, target="output", horizon=3, samples=8)
    for method, values in after.values.items():
        np.testing.assert_allclose(values.local / units, before.values[method].local, atol=1e-7)
