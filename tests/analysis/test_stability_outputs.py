import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from xai_rebel import InputError
from xai_rebel.analysis.stability import stability
from xai_rebel.analysis.sweep import sweep
from xai_rebel.cli.stability import stability as command
from xai_rebel.report.stability_figures import bifurcation_diagram, eigenvalue_plot, phase_portrait


def invoke(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, [str(part) for part in arguments], catch_exceptions=False)


def drawn(figure, label):
    return np.vstack(
        [line.get_xydata() for line in figure.axes[0].lines if line.get_label() == label]
    )


def test_the_command_prints_json_and_writes_figures(tmp_path):
    printed = json.loads(invoke("fmri_oscillating", "--json", "--out", tmp_path).stdout)
    assert printed == json.loads((tmp_path / "result.json").read_text())
    assert printed["verdict"] == "oscillation"
    assert {path.stem for path in tmp_path.glob("*.png")} == {"phase_portrait", "eigenvalues"}


def test_the_command_sweeps_a_weight():
    text = invoke("fmri_oscillating", "--sweep", "h[0]", "--between", -0.1, 0, "--count", 2).stdout
    assert "along h[0]" in text
    with pytest.raises(InputError, match="--between"):
        invoke("fmri_oscillating", "--sweep", "h[0]")


def test_figures_put_points_and_multipliers_where_they_are(system_of):
    report = stability(system_of("y", "x - x**3 - y/5", start=[0.5, 0.0]), starts=8)
    wells = drawn(phase_portrait(report), "stable fixed point")
    assert abs(wells) == pytest.approx(np.array([[1, 0], [1, 0]]))
    multipliers = drawn(eigenvalue_plot(report), "stable: fixed point")
    assert np.hypot(*multipliers.T) == pytest.approx(np.exp(-0.1 * report.dt))


@pytest.mark.parametrize("sides", [["2*x"], ["x + 1", "y", "z"]])
def test_a_divergent_report_can_be_drawn(system_of, sides):
    report = stability(system_of(*sides, start=[1.0] * len(sides), kind="map"), starts=4)
    assert phase_portrait(report).axes[0].get_title().startswith("Divergent")
    assert eigenvalue_plot(report).axes[0].get_title() == "Multipliers"


def test_the_diagram_follows_the_branch(system_of):
    result = sweep(system_of("2*u - x", start=[0.0]), "u", 0, 1, count=3)
    values, heights = drawn(bifurcation_diagram(result), "stable fixed point").T
    assert heights == pytest.approx(2 * values)
    with pytest.raises(InputError, match="no variable"):
        bifurcation_diagram(result, "y")
