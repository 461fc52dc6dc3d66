"""What an Attribution says, its figures, and its command."""

import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
import shap
import torch
import typer
from matplotlib.text import Text
from scipy.stats import spearmanr
from typer.testing import CliRunner

from xai_rebel import InputError
from xai_rebel.attribution.attribute import attribute
from xai_rebel.cli.attribute import attribute as command
from xai_rebel.report.attribution_figures import attribution_figures

SIDES = ["0.5*x0 + u0 + 0.5*u1", "0.2*x1 - 0.6*x0 + 0.4*u0*u2"]


@pytest.fixture(scope="module")
def explanation(planted):
    return planted(SIDES, 4)


@pytest.fixture(scope="module")
def result(explanation):
    return attribute(explanation, target="output", horizon=3, samples=40)


def test_faithful_equations_are_trusted(result):
    data = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert data["format"] == 1
    assert data["players"] == ["u0", "u1", "u2", "u3"]
    for method in ("equations", "shap", "integrated_gradients"):
        assert data["relevant"][method] == ["u0", "u1", "u2"]
        assert data["importance"][method][3] < 1e-9
        assert data["completeness_gap"][method] < 1e-6
        assert data["deletion"]["areas"][method] > data["deletion"]["areas"]["random"]
    assert data["agreement"]["equations"]["disputed"] == []
    assert data["agreement"]["equations"]["sign_agreement"] == pytest.approx(1)
    assert str(result).startswith("The attributions from these equations can be trusted")


def test_wrong_equations_say_so_first(planted):
    wrong = planted(SIDES, 4, claimed=["0.5*x0 + u3 - 0.5*u1", SIDES[1]])
    result = attribute(wrong, samples=30, methods=["shap"])
    agreement = result.agreement["equations"]
    assert str(result).startswith("Do not trust")
    assert set(agreement.disputed) == {"u0", "u1", "u3"}
    assert agreement.rank_correlation == pytest.approx(spearmanr(*result.importance.values())[0])
    assert agreement.sign_agreement < 0.7
    assert result.deletion.areas["shap"] > result.deletion.areas["equations"]


def test_good_runs_do_not_vouch_for_a_correlated_stand_in(planted):
    explanation = planted(["0.5*x0 + u0"], 2, claimed=["0.5*x0 + u1"])
    flawless = planted(["0.5*x0 + u0"], 2).fidelity
    object.__setattr__(explanation.model, "fidelity", flawless)
    result = attribute(explanation, [torch.rand(50, 1).repeat(1, 2)], methods=[])
    assert result.run_error < 1e-9
    assert result.trust.startswith("Do not trust")


def test_diverging_samples_are_counted(planted):
    # Each input alone is harmless, but their sum can leave the logarithm's domain.
    safe, unsafe = ["0.5*x0 + u0 + u1"], ["0.5*x0 + log(1 + u0 + u1)"]
    calm = [torch.linspace(-0.7, 0.7, 40)[:, None] * torch.tensor([1, -0.8])]
    for sides in (safe, unsafe):
        explanation = planted(safe, 2, claimed=unsafe if sides is safe else safe)
        explanation.network.equations = planted(safe, 2, claimed=sides).system
        result = attribute(explanation, calm, background=3)
        assert 0 < result.diverged_share < 1
        missing = 40 - len(result.places) + result.values["equations"].diverged.sum()
        assert missing == round(40 * result.diverged_share)
        assert (len(result.places) == 40) == (sides is safe)
        assert np.isfinite(list(result.importance.values())).all()
        assert "diverged" in result.trust


def test_equations_that_always_diverge_leave_the_networks_values(planted):
    result = attribute(planted(SIDES, 4, claimed=["x0**2 + 9 + u0", "x0"]), horizon=9, samples=5)
    assert result.diverged_share == 1
    assert str(result).startswith("Do not trust")
    assert result.to_frame()["equations"].isna().all()
    assert result.to_dict()["completeness_gap"]["equations"] is None
    assert result.importance["shap"][:3].all()


def test_a_rare_pulse_in_the_background_does_not_inflate_its_input(planted):
    explanation, random = planted(["u0 + u1 + u2"], 3), np.random.default_rng(0)
    pulses = [random.choice([-1.0, 0.0, 1.0], (3000, 3), p=[0.02, 0.96, 0.02])]
    expected = np.abs(pulses[0]).mean(0) * explanation.basis.decoder.norm().item()
    for seed in range(4):
        result = attribute(explanation, pulses, samples=1000, methods=[], seed=seed)
        values = result.values["equations"]
        assert (np.abs(values.importance - expected) < 4 * values.standard_error).all()
        assert (values.standard_error < expected / 4).all()


def test_gradients_that_miss_a_jump_are_flagged(planted):
    result = attribute(planted(["tanh(1000*u0) + u1/9"], 2), samples=10)
    assert result.completeness_gap["shap"] < 1e-9
    assert "Do not rely on integrated gradients" in str(result)


def test_the_graph_of_a_linear_map_is_its_matrix(planted):
    explanation = planted(["0.5*x0 + u0", "0.2*x1 - 0.6*x0"], 2)
    result = attribute(explanation, methods=[])
    x = explanation.basis.encode(explanation.runs.stacked()[:, :-1]).flatten(0, 1)
    u = torch.stack(explanation.runs.inputs)[:, :-1].flatten(0, 1)
    change = torch.tensor([[-0.5, -0.6], [0, -0.8], [1, 0], [0, 0]], dtype=torch.float64)
    loadings = explanation.basis.decoder @ explanation.network.observation.weight.T
    for level, onto in (("coordinates", torch.eye(2).double()), ("channels", loadings)):
        slopes = torch.cat([onto.pinverse() @ change[:2], change[2:]]) @ onto
        expected = slopes * torch.cat([x @ onto, u], 1).std(0)[:, None] / (x @ onto).std(0)
        np.testing.assert_allclose(result.graphs[level].mean, expected, atol=1e-9)
        np.testing.assert_allclose(result.graphs[level].strength, expected.abs(), atol=1e-7)
    assert len(result.graphs["coordinates"].edges()) == 4


def test_terms_add_up_to_each_change(explanation, result):
    x = explanation.basis.encode(explanation.runs.states[2])
    totals = result.terms.loc[2].T.groupby("variable").sum().T
    np.testing.assert_allclose(totals, x.diff(dim=0), atol=1e-10)
    np.testing.assert_allclose(
        result.terms.loc[2]["x0", "u1"], explanation.runs.inputs[2][:-1, 1] / 2
    )


def test_tables_hold_the_networks_own_predictions(explanation, result):
    trial, step = result.places[7]
    output = explanation.network.observe(explanation.runs.states[trial])[step + 3]
    converted = result.to_shap("shap", "y1")[7]
    assert converted.base_values + converted.values.sum() == pytest.approx(output[1].item())
    column = result.to_frame()["shap"]
    assert column[trial, step, "u2", "y1"] == converted.values[2]


@pytest.mark.filterwarnings("ignore")
def test_shaps_own_plots_work(result):
    import matplotlib.pyplot as plt

    converted = result.to_shap()
    for plot, data in ((shap.plots.beeswarm, converted), (shap.plots.waterfall, converted[0])):
        axes = plot(data, show=False)
        assert any("u0" in label.get_text() for label in axes.figure.axes[0].get_yticklabels())
        plt.close("all")


def test_figures_keep_names_as_text_and_carry_the_verdict(planted):
    explanation = planted(["0.9*x0 - 0.3*x1", "0.3*x0 + 0.9*x1"])
    explanation.network.output_names = r"$\left$", "b", "c", "d"
    result = attribute(explanation, players="channels", samples=10, methods=["shap"])
    figures = attribution_figures(result)
    for figure in figures.values():
        figure.savefig(io.BytesIO(), dpi=30)
        assert "can be trusted" in figure.get_suptitle()
    for name in ("attributions", "graph_of_channels"):
        assert r"$\left$" in [text.get_text() for text in figures[name].findobj(Text)]
    assert attribute(explanation, methods=[]).players == ("x0", "x1")


def test_empty_equations_attribute_nothing(planted):
    result = attribute(planted(SIDES, 4, claimed=["x0", "x1"]), samples=5)
    assert not result.importance["equations"].any()
    assert str(result).startswith("Do not trust")
    assert result.to_dict()["agreement"]["equations"]["rank_correlation"] is None
    assert len(attribution_figures(result)) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"players": "regions"}, "players is 'regions'"),
        ({"players": "time"}, "One step"),
        ({"target": "nowhere"}, "no 'nowhere'"),
        ({"horizon": 30}, "too few for a horizon of 30"),
        ({"samples": 0}, "samples is 0"),
        ({"background": 2.5}, "background is 2.5"),
        ({"methods": ["deeplift"]}, "no method 'deeplift'"),
        ({"inputs": [torch.zeros(9, 2)]}, "takes 4"),
        ({"inputs": [torch.zeros(9, 4)]}, "do not move"),
    ],
)
def test_bad_options_are_refused(explanation, options, cause):
    with pytest.raises(InputError, match=cause):
        attribute(explanation, **options)


def test_a_missing_library_names_its_remedy(explanation, monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(InputError, match=r'pip install "\.\[attribution\]"'):
        attribute(explanation)
    assert list(attribute(explanation, methods=[]).importance) == ["equations"]


def test_the_command_finds_the_input_that_a_network_ignores(tmp_path):
    weights = {"A": [0.6, 0.3], "W": np.zeros((2, 2)), "h": [0.0, 0.0], "C": [[1, 0, 0], [0, 0, 1]]}
    np.savez(tmp_path / "network.npz", **weights)
    np.save(tmp_path / "inputs.npy", np.random.default_rng(0).normal(size=(400, 3)))
    app = typer.Typer()
    app.command()(command)
    files = [
        tmp_path / "network.npz",
        "--inputs",
        tmp_path / "inputs.npy",
        "--out",
        tmp_path / "out",
    ]
    run = CliRunner().invoke(
        app, [*map(str, files), "--samples", "10", "--json"], catch_exceptions=False
    )
    data = json.loads(run.stdout)
    assert data["importance"]["equations"][1] == 0
    assert data["relevant"]["equations"] == data["relevant"]["shap"] == ["u0", "u2"]
    assert len(pd.read_csv(tmp_path / "out" / "attributions.csv")) == 10 * 3 * 2
    same_folder = [str(tmp_path / "out" / "result.rebel"), "--out", str(tmp_path / "out")]
    assert "would replace" in str(CliRunner().invoke(app, same_folder).exception)
