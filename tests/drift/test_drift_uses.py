"""Stability over the posterior, the second opinion, the figures and the command."""

import io
import json

import numpy as np
import pytest
import sympy
import torch
import typer
from scipy.optimize import brentq
from typer.testing import CliRunner

from xai_rebel import Equations, InputError, simulate
from xai_rebel.cli.drift import drift
from xai_rebel.drift.inference import infer_drift
from xai_rebel.drift.prior import HSGP
from xai_rebel.drift.sde import simulate_sde
from xai_rebel.explanation.drift_stability import drift_stability
from xai_rebel.explanation.second_opinion import second_opinion
from xai_rebel.report import drift_figures


def test_two_wells_and_the_ridge_between_them(wells):
    found = drift_stability(infer_drift(wells[1], 0.1, holdout=0), draws=10)
    np.testing.assert_allclose([p.state[0] for p in found.fixed_points], [-1, 0, 1], atol=0.2)
    assert [p.stable_probability for p in found.fixed_points] == [1, 0, 1]
    assert min(p.probability for p in found.fixed_points) >= 0.9
    assert found.verdicts == {"fixed point": 1.0}


def test_the_neuron_probably_oscillates(posterior, path):
    found = drift_stability(posterior, draws=8)
    assert found.verdicts["oscillation"] > 0.5
    crossings = 0.1 * np.flatnonzero(path[1:, 0] * path[:-1, 0] < 0)
    assert found.period[1] == pytest.approx(np.mean(crossings[2:] - crossings[:-2]), rel=0.05)


def leaky_map(bend):
    """Five driven variables, of which only the first may have a nonlinear term."""
    x, u = sympy.symbols("x0:5"), sympy.Symbol("u0")
    sides = {x[k]: 0.5 * x[k] + (x[k - 1] / 2 if k else u) for k in range(5)}
    sides[x[0]] -= bend * x[0] ** 2
    return Equations.from_sympy(sides, 0.0, kind="map", inputs=(u,))


def test_the_second_opinion_finds_a_missing_term():
    runs = simulate(leaky_map(0.15), inputs=np.random.default_rng(0).uniform(-1, 1, (150, 1)))
    right, wrong = (second_opinion(runs, leaky_map(bend)) for bend in (0.15, 0.0))
    assert not right.excess.any()
    first, *others = wrong.to_dict()["departures"]
    assert first["share_outside"] > 0.3
    assert abs(first["worst_state"][0]) == pytest.approx(float(runs.states[0][:-1, 0].abs().max()))
    assert not any(row["share_outside"] for row in others)
    assert wrong.process_error < wrong.equations_error / 10


def test_the_second_opinion_of_a_posterior(posterior, neuron):
    v, w = sympy.symbols("x0:2")
    straight = Equations.from_sympy({v: 0.5 - w, w: 0.08 * (v + 0.7 - 0.8 * w)}, 0.0)
    right, wrong = ((second_opinion(posterior, e).excess > 0).mean(0) for e in (neuron, straight))
    assert right.max() < 0.25
    assert wrong[0] > 0.75
    with pytest.raises(InputError, match="same kind"):
        second_opinion(posterior, leaky_map(0.0))


def test_the_drift_figure_shows_the_error_against_the_truth(posterior, neuron):
    axes = drift_figures.drift_figure(posterior, neuron).axes
    true, learned, error = (ax.collections[0].get_array() for ax in axes[:3])
    np.testing.assert_allclose(abs(true - learned), error)


def test_figures_of_three_variables(lorenz):
    y = simulate_sde(lorenz, 1.0, 80).states[0]
    found = infer_drift(y, 0.01, prior=HSGP(size=3), observation_std=0.1, holdout=0)
    opinion = drift_figures.second_opinion_figure(second_opinion(found, lorenz))
    for figure in (drift_figures.drift_figure(found), drift_figures.state_figure(found), opinion):
        figure.savefig(picture := io.BytesIO(), dpi=30)
        assert picture.getvalue().startswith(b"\x89PNG")


def test_the_command(wells, tmp_path):
    table = np.column_stack([0.1 * np.arange(600), wells[1][:600]])
    np.savetxt(tmp_path / "y.csv", table, delimiter=",", header="t,place", comments="")
    app = typer.Typer()
    app.command()(drift)
    flags = ["--observation-std", "0.1", "--sparse", "--json", "--out", str(tmp_path)]
    result = CliRunner().invoke(app, [str(tmp_path / "y.csv"), *flags], catch_exceptions=False)
    printed = json.loads(result.stdout)
    assert (printed["variables"], printed["observation_std"]) == (["place"], [0.1])
    assert "place**3" in printed["sparse"]["equations"][0]
    assert printed == json.loads((tmp_path / "result.json").read_text())
    assert len(list(tmp_path.glob("*.png"))) == 6


def test_the_draws_solved_at_once_have_the_zeros_of_each(wells):
    posterior = infer_drift(wells[1], 0.1, holdout=0)
    found, drawn = drift_stability(posterior, draws=5), posterior.sample(5)

    def field(x, draw):
        return float(drawn.field(torch.full((5, 1), x, dtype=torch.float64))[draw, 0])

    zeros = [brentq(field, 0.5, 1.5, (draw,)) for draw in range(5)]
    assert found.fixed_points[-1].std[0] == pytest.approx(np.std(zeros), rel=1e-6)
