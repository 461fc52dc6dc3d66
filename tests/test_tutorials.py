"""The tutorials' code runs as it stands, and gives what their text says."""

import re
import shutil
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs a tutorial in an empty folder, and returns its variables."""

    def follow(name):
        monkeypatch.chdir(tmp_path)
        text, variables = (DOCS / name).read_text(encoding="utf-8"), {}
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), variables)
        figures = set(re.findall(r"!\[.*\]\((.+)\)", text))
        assert figures == {path.name for path in tmp_path.glob("*.png")}
        assert (tmp_path / "results" / "report.html").exists()
        return variables

    return follow


def test_a_measured_time_series(follow, data, tmp_path):
    shutil.copy(data / "series" / "lynx_hare.csv", tmp_path)
    found = follow("tutorial_series.md")
    fit, hares = found["fit"], found["runs"][..., 1]
    assert [term.term for term in fit.terms] == ["Lynx", "Hare*Lynx", "Hare", "Hare*Lynx"]
    assert fit.trust_level == "sketch"
    assert hares[1, -12:].max() < 0.8 * hares[0, -12:].max()


def test_your_own_task_network(follow, tmp_path):
    found = follow("tutorial_network.md")
    explanation = found["explanation"]
    assert (explanation.trust_level, len(explanation.system.names)) == ("trusted", 1)
    assert "store*value" in explanation.equations[0]
    assert explanation.trust.endswith("but keep for ever what it slowly forgets.")
    assert "store is a gate" in (tmp_path / "results" / "report.html").read_text(encoding="utf-8")
    assert found["attribution"].relevant["equations"] == ("value", "store")
    assert found["network_output"][0, -1] < 0.5 * found["equations_output"][0, -1]


def test_an_fmri_study(follow, capsys):
    found = follow("tutorial_fmri.md")
    subject, printed = found["subject"], capsys.readouterr().out
    assert (subject.verdict, subject.beats_baselines) == ("oscillation", True)
    [cycle] = subject.attractors
    assert cycle.period.median == pytest.approx(36, rel=0.1)
    task, sham = subject.inputs.values()
    assert (task.recurs, task.standing.p) == (True, 0.05)
    moved = {region for region, loading in task.loadings.items() if loading.low > 0.5}
    assert moved == {"parietal", "dlPFC", "visual"}
    assert sham.standing.seeds.high < 0.1 * task.standing.seeds.low
    assert "The effect of sham does not stand out" in printed
    assert found["explanation"].to_dict()["beats_baselines"]
