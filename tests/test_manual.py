"""The examples and the README's code run as they stand."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import xai_rebel
from xai_rebel.cli.main import app

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
# What each example must print, and how many figures it draws at least.
EXAMPLES = {
    "attribution": ("signal", 1),
    "cylinder_wake": ("mixed, per_equation", 3),
    "fitzhugh_nagumo_drift": ("From v alone", 3),
    "fmri_networks": ("The system of equations oscillates", 4),
    "oscillation_stability": ("limit cycle", 0),
    "van_der_pol_sampling": ("refined (the default), dt = 0.4: 4 terms", 1),
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, request, tmp_path, monkeypatch, capsys):
    arguments = [path, tmp_path]
    if path.stem == "cylinder_wake":
        arguments.insert(1, request.getfixturevalue("data") / "series" / "cylinder_pod.npy")
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    runpy.run_path(str(path), run_name="__main__")
    phrase, figures = EXAMPLES[path.stem]
    assert phrase in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) >= figures


def test_the_readmes_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", README, re.S)), namespace)
    assert namespace["explanation"].fidelity.error < 0.1
    assert namespace["fit"].size == 7


def test_the_readmes_first_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = re.search(r"^xai-rebel (.*)", README, re.M)[1]
    output = CliRunner().invoke(app, shlex.split(command, comments=True)).stdout
    shown = re.search(r"```text\n(.*?):", README, re.S)[1]
    assert " ".join(shown.split()) in " ".join(output.split())


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose)
    targets = [(page.parent / (file or page.name), section) for file, section in links]
    assert [path.name for path, _ in targets if not path.exists()] == []
    assert [(path.name, part) for path, part in targets if part and part not in anchors(path)] == []


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in xai_rebel.__all__ if f"`{name}" not in reference] == []
