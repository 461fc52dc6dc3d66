"""The order of the players, the default game of a task, and the drives."""

import numpy as np
import pytest

from xai_rebel import attribute
from xai_rebel.attribution import ranking
from xai_rebel.attribution.game import Values


def values_of(sizes, groups=None):
    total = sizes.sum(1, keepdims=True)
    return Values(sizes[..., None], 0 * total, total, True, groups=groups)


def test_equal_players_are_seldom_split_although_groups_share_their_noise():
    rng, groups = np.random.default_rng(0), np.arange(200) % 10
    splits, errors, means = 0, [], []
    for _ in range(200):
        sizes = rng.exponential(size=(200, 4)) * rng.uniform(0.3, 1.7, (10, 4))[groups]
        values = values_of(sizes, groups)
        splits += len(ranking.tiers(values)) > 1
        errors.append(values.standard_error[0])
        means.append(values.importance[0])
    assert splits <= 2
    assert np.mean(errors) == pytest.approx(np.std(means), rel=0.15)


def test_tiers_part_only_where_all_are_resolved():
    values = values_of(np.tile([1.0, 4.0, 0.0, 3.9, 0.0, 2.0], (20, 1)))
    assert [t.tolist() for t in ranking.tiers(values)] == [[1, 3], [5], [0], [2, 4]]
    assert [t.tolist() for t in ranking.tiers(values, error=0.1)] == [[1, 3], [5, 0, 2, 4]]
    assert ranking.resolved(values, error=0.1)[5].tolist() == [0, 0, 1, 0, 1, 0]
    assert len(ranking.tiers(values.of(np.arange(1)))) == 1


def test_rare_pulses_are_sampled_until_they_tie_or_part(planted):
    explanation = planted(["u0 + u1 + 4*u2"], 4)
    pulses = [np.random.default_rng(0).choice([-1.0, 0, 1], (8000, 4), p=[0.02, 0.96, 0.02])]
    for seed in range(3):
        result = attribute(explanation, pulses, methods=[], seed=seed)
        assert [set(tier) for tier in result.ranking] == [{"u2"}, {"u0", "u1"}, {"u3"}]
        assert len(result.places) > 200
    assert result.headline.startswith("What matters: u2, then u")
    assert result.headline.endswith("(tied); hardly u3. SHAP was not run to confirm it.")


def test_the_headline_is_the_networks_where_the_equations_are_wrong(planted):
    right, wrong = (planted(["4*u0 + u1"], 2, claimed=[side]) for side in ("4*u0 + u1", "u1"))
    said = [attribute(one, samples=60, methods=["shap"]).headline for one in (right, wrong)]
    assert said[0] == "What matters: u0, then u1. The equations and SHAP on the network agree."
    assert said[1].startswith("What matters: u0, then u1.")
    assert said[1].endswith("the equations differ on u0.")


def early_evidence(lengths):
    rng = np.random.default_rng(0)
    trials = [rng.normal(size=(length, 2)) * [0, 0.05] for length in lengths]
    for trial in trials:
        trial[:3, 0] = rng.normal()
    return trials


def test_inputs_act_on_the_answer_over_the_whole_trial(planted):
    explanation = planted(["x0 + u0 + u1"], 2)
    trials = early_evidence([20] * 40)
    result = attribute(explanation, trials, target="y0", methods=[], background=40)
    assert (result.settings["horizon"], result.ranking) == (20, (("u0",), ("u1",)))
    assert "20 steps up to each trial's answer" in str(result)
    sums, gain = np.sum(trials, 1), explanation.loadings["channels"]["x0"]["y0"]
    expected = gain * (sums - sums.mean(0))
    np.testing.assert_allclose(result.values["equations"].local[..., 0], expected, atol=1e-9)


def test_where_the_answer_is_read(planted):
    def span(side, lengths):
        result = attribute(planted([side], 2), early_evidence(lengths), target="output", methods=[])
        return result.settings["horizon"], set(result.places[:, 1].tolist())

    assert span("0.7*x0 + u0", [20] * 20) == (3, {0})  # it has faded by the end
    assert span("x0 + u0 + u1", [10, 20, 24] * 8) == (20, {0, 4})
    assert span("x0 + u0 + u1", [500])[0] == 50  # an ongoing stream


def test_drives_are_the_networks_own_slopes(planted):
    sides = ["0.5*x0 + u0", "0.2*x1 - 0.6*x0"]
    truth = attribute(planted(sides, 1), methods=[])
    result = attribute(planted(sides, 1, claimed=[sides[0], "0.2*x1 + 0.3*x0"]), methods=[])
    for level in ("coordinates", "channels"):
        expected = truth.graphs[level].in_equations
        np.testing.assert_allclose(result.graphs[level].mean, expected, atol=1e-9)
    slope = truth.graphs["coordinates"].mean[0, 1]
    [line] = [line for line in str(result).splitlines() if "x0 -> x1" in line]
    assert line.startswith(f"  x0 -> x1: {slope:+.3f},")
    assert line.endswith(f"in the equations {-slope / 2:+.3f}")


def test_a_drive_without_a_sign_is_not_printed(planted):
    result = attribute(planted(["u0", "x0**2"], 1), methods=[])
    assert result.graphs["coordinates"].strength[0, 1] > 1
    assert "x0 -> x1" not in str(result)
