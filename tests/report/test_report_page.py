import json
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
import sympy
from typer.testing import CliRunner

import xai_rebel as rebel
from xai_rebel import Equations, InputError
from xai_rebel.cli.main import app
from xai_rebel.core import printing
from xai_rebel.core.latex import to_latex
from xai_rebel.files.saving import load
from xai_rebel.report.equation_figures import front_figure, run_figure
from xai_rebel.report.index import write_index
from xai_rebel.report.page import write_report
from xai_rebel.report.typesetting import typeset

HOSTILE = '<img src=x onerror="document.title=1"></script>{{ 7 * 7 }}$\\nope{$'


def text_of(markup):
    return unescape(re.sub(r"<[^>]*>", "", markup))


@pytest.fixture(scope="module")
def explanation(saved):
    """With the kind of names that a stranger's file might hold."""
    result = saved("explanation")
    names = result.network.output_names
    result.network.output_names = tuple(f"$\\nope{{$<b>{k}" for k in range(len(names)))
    result.network.description = HOSTILE
    return replace(result)


@pytest.fixture(scope="module")
def page(explanation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    return write_report(explanation, folder, title=HOSTILE).read_text(encoding="utf-8")


def test_the_page_opens_with_the_verdict_and_needs_nothing_else(explanation, page):
    text = text_of(page.partition("<body>")[2])
    assert text.index(explanation.trust) < text.index("The equations\n")
    assert text.count(HOSTILE) == 2
    assert "$<b>" not in page
    assert "<img src=x" not in page
    assert not re.search(r' (src|\S*href)="', page)


@pytest.mark.parametrize("kind", ["stability", "sweep", "attribution", "drift"])
def test_every_kind_of_result_has_a_page_with_all_its_words(saved, kind, tmp_path):
    result = saved(kind)
    page = write_report(result, tmp_path).read_text(encoding="utf-8")
    assert all(line.strip() in text_of(page) for line in str(result).splitlines())
    assert "<figure" in page


def test_a_notebook_shows_the_opening(saved):
    fit = saved("fit")
    markup = fit._repr_html_()
    assert str(fit).splitlines()[0] in text_of(markup)
    assert (markup.count("<figure"), markup.count("<script"), markup.count("<html")) == (1, 0, 0)


def test_typeset_equations_show_every_term():
    x, y = sympy.symbols("lambda_ x1")
    system = Equations.from_sympy({x: 1.23456e-7 * x * y - 2, y: 0}, [1, 1])
    (left, pieces), (_, nothing) = typeset(system)
    assert text_of(left) == "dlambda_dt"
    assert text_of("".join(pieces)) == "−2+1.235×10−7lambda_·x1"
    assert text_of("".join(nothing)) == "0"


def test_a_map_has_the_same_digits_as_text_on_the_page_and_in_latex():
    x, y = sympy.symbols("x y")
    system = Equations.from_sympy({x: 0.987654 * x - 0.983567 * y, y: x}, [1, 1], kind="map")
    texts = printing.lines(system)[0], text_of("".join(typeset(system)[0][1])), to_latex(system)
    assert [re.findall(r"0\.\d+", text) for text in texts] == 3 * [["0.98765", "0.9836"]]


def test_figures_show_the_data_and_admit_a_divergence(saved):
    fit, (x, y) = saved("fit"), sympy.symbols("x0 x1")
    truth, model = run_figure(fit).axes[1].lines
    np.testing.assert_array_equal(truth.get_ydata(), fit.data.states[0][:, 1])
    assert abs(np.interp(truth.get_xdata(), *model.get_data()) - truth.get_ydata()).max() < 0.05
    wild = Equations.from_sympy({x: x**2, y: y}, [1, 1], dt=0.2)
    broken = replace(fit.model, system=wild, held_out_error=np.inf)
    fit = replace(fit, front=(broken,), chosen=0)
    figure = run_figure(fit)
    assert "diverge at" in figure.legends[0].texts[1].get_text()
    assert max(figure.axes[0].get_ylim()) < 10
    assert front_figure(fit).axes[0].lines[1].get_marker() == "^"


def test_the_index_links_pages_and_keeps_names_as_text(tmp_path):
    rows = [
        {"file": HOSTILE, "status": "ok", "error": 0.123456, "page": "javascript:a#b/report.html"},
        {"file": "b.mat", "status": "failed", "error": np.nan, "page": None, "reason": HOSTILE},
    ]
    page = write_index(rows, tmp_path).read_text(encoding="utf-8")
    assert set(re.findall('href="([^#"][^"]*)', page)) == {"./javascript%3Aa%23b/report.html"}
    assert (text_of(page).count(HOSTILE), page.count("<img")) == (3, 0)
    assert "0.1235" in page
    assert "nan" not in text_of(page.partition("<body>")[2].partition("<script")[0])


def test_out_writes_three_files_and_spares_all_others(tmp_path):
    decay = np.exp(-np.arange(60) / 20)
    pd.DataFrame({"t": np.arange(60), HOSTILE: decay}).to_csv(tmp_path / "x.csv")
    command = ["identify", str(tmp_path / "x.csv"), "--degree", "1", "--json", "--out", tmp_path]
    for _ in range(2):
        printed = json.loads(CliRunner().invoke(app, list(map(str, command))).stdout)
    written = {path.name for path in tmp_path.iterdir()}
    assert written == {"x.csv", "result.json", "result.rebel", "report.html"}
    assert json.loads((tmp_path / "result.json").read_text()) == printed
    assert load(tmp_path / "result.rebel").to_dict() == printed
    assert printed["variables"][0].isidentifier()
    for name in written - {"x.csv"}:
        ours = (tmp_path / name).read_bytes()
        (tmp_path / name).write_text('{"format": "mine"}')
        refusal = CliRunner().invoke(app, list(map(str, command)))
        assert isinstance(refusal.exception, InputError)
        assert (refusal.stdout, (tmp_path / name).read_text()) == ("", '{"format": "mine"}')
        (tmp_path / name).write_bytes(ours)


def test_a_driven_network_without_stability_reports_has_a_page(tmp_path):
    network = rebel.load_network("flip_flop_gru")
    inputs = network.own_inputs[0][:300]
    linear = rebel.terms.polynomials(1)
    found = rebel.explain(network, inputs, modes=1, terms=linear, steps=30, stability=False)
    page = write_report(found, tmp_path).read_text(encoding="utf-8")
    assert 'class="verdict untrusted"' in page
    assert "Held-out trials" in page
    assert found.network_fate.reason in text_of(page)
