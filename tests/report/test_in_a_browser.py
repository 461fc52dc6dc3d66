"""The pages as a reader meets them: what is visible, after which clicks, and how large."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sympy
import torch

import xai_rebel as rebel
from xai_rebel import Equations
from xai_rebel.core.names import numbered
from xai_rebel.core.pod import Basis
from xai_rebel.explanation.interventions import Effect
from xai_rebel.explanation.motifs.motif import Motif
from xai_rebel.explanation.result import Reduced
from xai_rebel.networks.plrnn import PLRNN
from xai_rebel.report.page import write_report

# The text width of an A4 sheet with the browser's usual margins, in CSS pixels.
A4 = 718
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("main *:not(math *)")]
  .filter(e => e.checkVisibility() && e.innerText)
  .map(e => parseFloat(getComputedStyle(e).fontSize)))"""
RIGHT_EDGE = "e.getBoundingClientRect().right"


@pytest.fixture(scope="module")
def explanation(saved):
    """With a motif, as if it had been found and kept."""
    result, test = saved("explanation"), Effect("Pushing <x0>", 0.5, 0.4, 0.04)
    vars(result)["motifs"] = (Motif("oscillator", ("x0", "x1"), "x0 and x1 oscillate.", test),)
    return result


@pytest.fixture(scope="module")
def page(explanation, tmp_path_factory):
    return write_report(explanation, tmp_path_factory.mktemp("page"))


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """A table with a real batch's columns, long names and reasons, and a comparison."""
    rows = pd.DataFrame(
        {
            "file": [f"patients/Sparse_PLRNN_m20pat_{k}_init_3.mat" for k in (9, 10, 11, 12)],
            "group": ["rest", "task", "rest", "task"],
            "subject": list("abcd"),
            "status": ["ok", "ok", "ok", "failed"],
            "network_verdict": "fixed point",
            "equations_verdict": "oscillation",
            **dict.fromkeys(("exponent", "equations_exponent"), -0.00094334),
            **dict.fromkeys(("period", "equations_period", "kaplan_yorke"), 35.9123),
            **dict.fromkeys(("fixed_points", "attractors", "modes", "terms"), 3),
            "trust_level": ["trusted", "untrusted", "untrusted", None],
            "r2": [0.953, -0.115, -21209413194.21, np.nan],
            "long_run_r2": 0.91,
            "trust": 3 * ["Take these equations as a sketch only: they reproduce little. " * 2]
            + [None],
            "reason": 3 * [None] + ["The file holds no weights that fit a known network."],
        }
    )
    groups = pd.DataFrame(
        {"feature": ["period"], "rest n": 2, "rest value": 35.9, "task n": 1, "task value": 20.4}
        | {"test": "Kruskal-Wallis", "p": 0.0123, "q": 0.0456}
    )
    out = tmp_path_factory.mktemp("index")
    rebel.Cohort(out, rows, 0, 0.0, groups).write()
    return out / "index.html"


def cells_of(browser, selector):
    return np.array(browser.each(selector, "[...e.querySelectorAll('td')].map(c => +c.innerText)"))


def test_the_page_leads_with_the_mechanism_the_verdict_and_the_outputs(browser, explanation, page):
    browser.open(page)
    [motif] = explanation.motifs
    assert browser.each("article > :first-child p") == [
        motif.text,
        f"Tested on the network: {motif.test}",
    ]
    assert browser.each(".verdict.trusted")[0] == explanation.trust
    first_screen = browser.each(".chart", "e.getBoundingClientRect().bottom < 768 && e.innerText")
    assert first_screen[0].split()[0] in explanation.network.output_names
    assert browser.each(".legend")[0].split() == ["network", "equations"]
    meanings = browser.each(".measures dd.quiet")
    assert len(meanings) == len(browser.each(".measures dt")) > 5


def changed(explanation, **parts):
    """Only the chosen model, with these parts replaced and without the slow stability reports."""
    model = replace(explanation.model, **parts)
    return replace(explanation, front=(model,), chosen=0, network_stability=None)


def test_each_measure_of_a_task_is_shown_and_explained(browser, explanation, tmp_path):
    fidelity = replace(
        explanation.fidelity,
        target="output",
        where="trials",
        choices=0.899,
        scores=(0.95, 0.5),
        error_by_output=dict(zip("abcde", (0.01, 0.5, 0.02, 9.0, 0.03), strict=True)),
        error_by_inputs={"slower": 0.25, "stronger": np.inf, "weaker": np.nan},
    )
    result = changed(explanation, fidelity=fidelity)
    browser.open(write_report(result, tmp_path))
    rows = browser.each(".measures div", "[...e.children].map(part => part.innerText)")
    values = {name: value for name, value, meaning in rows if meaning.endswith(".")}
    assert list(values) == [row[0] for row in rows]
    assert rows[0][0] == "Held-out trials"
    assert values["Choices at the end"] == "89% agree"
    assert values["Your score"] == "0.95 for the network, 0.5 for the equations"
    assert values["By output"] == "d: R² below -1, b: R² 0.50, e: R² 0.970, c: R² 0.980"
    assert values["Changed inputs"] == "slower: R² 0.75, stronger: diverges"
    assert "make only 89% of its choices" in browser.each(".verdict.sketch")[0]


def test_terms_that_are_not_firm_are_named_without_a_click(browser, explanation, tmp_path):
    weights = explanation.system.expansion.weights
    shares = torch.ones_like(weights)
    shares[weights[:, 1].nonzero()[0, 0], 1] = 0.25
    result = changed(explanation, firmness=shares)
    browser.open(write_report(result, tmp_path))
    term = next(iter(result.firmness["x1"]))
    assert browser.each(".firmness .notice")[0].endswith(f": {term} in x1 (25%).")
    browser.click("summary", "How firm each term is")
    assert browser.each(".firmness td[data-name=Firmness]") == ["25%"] + 5 * ["100%"]


def test_no_channel_passes_for_a_coordinate(browser, saved, tmp_path):
    """As after training on a table whose columns are x0, x1 and so on."""
    result = changed(saved("explanation"))
    result.network.output_names = numbered("x", len(result.network.output_names))
    browser.open(write_report(result, tmp_path))
    axes = browser.each("figure:first-of-type .chart p:first-child")[:6]
    labels = axes + browser.each(".heatmap:has(+ details) tbody th")
    assert {label.split()[0] for label in labels} == {"output"}
    assert re.search(r"\n  x0: output x\d+ ", str(result))


def test_the_worst_output_is_drawn_however_little_it_varies(browser, explanation, tmp_path):
    network, run = explanation.network, explanation.runs.states[0]
    quietest = network.output_names[network.observe(run[None])[0].std(0).argmin()]
    errors = dict.fromkeys(network.output_names, 0.01) | {quietest: 0.6}
    result = changed(explanation, fidelity=replace(explanation.fidelity, error_by_output=errors))
    browser.open(write_report(result, tmp_path))
    assert quietest in browser.each(".chart p:first-child")[:6]


def test_a_picked_model_has_the_whole_page(browser, explanation, page, tmp_path):
    """All that shows is on that model's own page too, and none of the default's findings remain."""
    other, parts = explanation.pick(3), "article :is(.equations, dl, figure, pre)"
    browser.open(write_report(other, tmp_path))
    its_own = browser.each(parts, "e.outerHTML")
    browser.open(page)
    default = browser.each(parts, "e.outerHTML")
    browser.click(".picker label", "3")
    shown = browser.each(parts, "e.outerHTML")
    assert len(shown) >= 5
    assert set(shown) <= set(its_own)
    assert not set(shown) & set(default)
    verdict, caveat = browser.each(".verdict.sketch p")
    assert verdict == other.trust
    assert "fixed points were not compared" in caveat
    assert "Attribution" not in browser.each("h2")
    assert browser.each(".mechanism") == []
    browser.click(".front label", "6 (default)")
    assert browser.each(parts, "e.outerHTML") == default


def test_results_of_the_default_model_go_with_it(browser, saved, tmp_path):
    browser.open(write_report(saved("fit"), tmp_path, saved("stability")))
    assert {"Stability", "Runners-up"} <= set(browser.each("h2"))
    browser.click(".picker label", "2")
    assert not {"Stability", "Runners-up"} & set(browser.each("h2"))


def test_the_model_without_terms_speaks_of_itself(browser, saved, tmp_path):
    browser.open(write_report(saved("fit"), tmp_path))
    browser.click(".picker label", "0")
    [verdict] = browser.each(".verdict.untrusted")
    assert "This model holds every variable constant" in verdict
    assert "were found" not in browser.text


def test_no_model_prints_a_senseless_figure(browser, explanation, tmp_path):
    lost = {"error": 2.1e10, "lost_to_equations": 2.1e10, "attractor_distance": 3e12}
    wild = replace(explanation.front[0], fidelity=replace(explanation.fidelity, **lost))
    settings = {"methods": ("shap",), "search": {"network": {"sizes": (1, 2)}}}
    result = replace(explanation, front=(wild, *explanation.front[1:]), settings=settings)
    browser.open(write_report(result, tmp_path), A4, "print")
    browser.value("document.querySelector('.picker input').click()")
    assert "R² below -1" in browser.text
    assert not re.findall(r"-\d{3,}\.|\d{3,}\.\d%|\de\+|\('|\{'|\bnan\b|\binf\b|None", browser.text)


def test_loadings_reflect_how_far_a_coordinate_moves(browser, explanation, tmp_path):
    """A coordinate's scale is arbitrary, so it must not change the picture."""
    basis, factors = explanation.basis, torch.tensor([100.0, 0.01]).double()
    rescaled = replace(
        basis, encoder=basis.encoder * factors, decoder=basis.decoder / factors[:, None]
    )
    tables = []
    for one in (basis, rescaled):
        browser.open(write_report(changed(explanation, basis=one), tmp_path))
        tables.append(cells_of(browser, ".heatmap:has(+ details) tbody tr")[:28])
    np.testing.assert_allclose(*tables, atol=1)
    x = basis.encode(explanation.runs.states[0]).numpy()
    moves = (basis.decoder @ explanation.network.observation.weight.T).numpy().T
    excursions = (np.percentile(x, 95, axis=0) - np.percentile(x, 5, axis=0)) / 2
    np.testing.assert_allclose(tables[0], moves * excursions, atol=0.51)


def test_the_stability_figure_shows_the_plane_of_the_cycle(browser, explanation, tmp_path):
    """x0 and x1 move most, but together, and x3 falls from afar. The cycle needs x2."""
    x = sympy.symbols("x0:4")
    gain = 1.1 - 0.1 * (x[0] ** 2 + 100 * x[2] ** 2)
    across = sympy.expand(gain * (0.8 * x[0] - 6 * x[2]))
    sides = across, 2 * across, sympy.expand(gain * (0.06 * x[0] + 0.8 * x[2])), 0.9 * x[3]
    system = Equations.from_sympy(dict(zip(x, sides, strict=True)), [1, 2, 0, 300], kind="map")
    report, same = rebel.stability(system, starts=4), torch.eye(4).double()
    model = Reduced(
        system, Basis(0 * same[0], same, same, same.sum(0)), explanation.fidelity, report.run
    )
    network = PLRNN(same.sum(0), 0 * same, 0 * same[0])
    parts = {
        "network": network,
        "network_stability": report,
        "runs": rebel.simulate(system, steps=50),
    }
    browser.open(write_report(replace(explanation, front=(model,), chosen=0, **parts), tmp_path))
    cycle = ".square:has(b) .plot path[stroke='#0072b2']"
    boxes = browser.each(cycle, "[e.getBBox().width, e.getBBox().height]")
    assert len(boxes) == 2
    assert np.min(boxes) > 400  # of 1000
    assert all("x2" in chart for chart in browser.each(".square:has(b)"))


def test_the_latex_has_the_pages_own_terms_in_short_lines(browser, saved, tmp_path):
    hare, lynx = sympy.symbols("Hare Lynx")
    terms = [hare**i * lynx**j for i in range(4) for j in range(4)]
    weights = np.random.default_rng(0).normal(size=len(terms)) * np.logspace(-7, 1, len(terms))
    sides = {hare: sum(w * term for w, term in zip(weights, terms, strict=True)), lynx: -lynx / 3}
    fit = saved("fit")
    model = replace(fit.model, system=Equations.from_sympy(sides, [0.01, 0.01], dt=0.1))
    browser.open(write_report(replace(fit, front=(model,), chosen=0), tmp_path))
    browser.click("summary", "As text in full precision, and as LaTeX")
    [latex], [shown] = browser.each(".latex"), browser.each(".equations", "e.textContent")
    for command, sign in {r"\cdot": "·", r"\times": "×", "-": "−"}.items():
        latex = latex.replace(command, sign)
    lines = re.sub(r"\\\w+\{aligned\}|\\[a-z]+|\\.|[{}^& ]", "", latex).split()
    assert "".join(lines) == "".join(shown.split())
    assert max(map(len, lines)) <= 60
    assert "Hare·Lynx" in shown
    assert "HareLynx" not in shown


@pytest.mark.parametrize(("width", "media", "smallest"), [(390, "screen", 12), (A4, "print", 11)])
def test_all_is_legible_on_a_phone_and_on_paper(browser, page, index, width, media, smallest):
    for path in (page, index):
        browser.open(path, width, media)
        assert browser.value(SMALLEST_TEXT) >= smallest
        assert browser.value("document.documentElement.scrollWidth") <= width
        assert max(browser.each("td, th, .plot, .plot span, math, pre", RIGHT_EDGE)) <= width
        assert browser.each("img") == []
    table = pd.read_csv(index.with_name("summary.csv"))
    # Every column but `status`, which shows as a trust of "failed"; the sentences share a cell.
    names = set(browser.each("#table-1 + * td, #table-3 + * td", "e.dataset.name"))
    assert len(names) == len(table.columns) - len(["file", "status", "trust"])


def test_folded_sections_are_printed(browser, page):
    browser.open(page)
    assert browser.each("details pre") == []
    browser.open(page, A4, "print")
    assert any(r"\begin{aligned}" in text for text in browser.each("details pre"))


def test_the_index_shows_what_matters_without_scrolling(browser, index):
    browser.open(index)
    assert max(browser.each("td, th", RIGHT_EDGE)) <= 1366
    assert browser.each("td[data-name='R²']") == ["0.953", "-0.12", "below -1", ""]
    assert browser.each("td.untrusted[data-name='R²']") == ["-0.12", "below -1"]
    assert browser.each("td[data-name=Trust]")[2:] == ["do not trust", "failed"]
    assert browser.each("td[data-name=Reason]")[3].startswith("The file holds no weights")
    assert browser.each("td[data-name=q]") == ["0.0456"]
    assert "leads to its report" not in browser.text


def test_the_index_sorts_by_value_with_gaps_last(browser, index):
    browser.open(index)
    for heading, order in (("R²", "cbad"), ("R²", "abcd"), ("File", "abcd"), ("Trust", "abcd")):
        browser.click("thead button", heading)
        assert "".join(browser.each("td[data-name=Subject]")) == order
    browser.click("thead button", "Trust")
    assert browser.each("td[data-name=Trust]")[0] == "failed"


def test_a_batch_links_to_its_reports_and_back(browser, tmp_path):
    (folder := tmp_path / "nets" / "site #1").mkdir(parents=True)
    np.savez(folder / "a.npz", A=[0.9, 0.5], W=[[0, 0.1], [0.1, 0]], h=[0.1, 0.2])
    linear = rebel.terms.polynomials(1)
    rebel.explain_all(folder.parent, tmp_path / "out", workers=1, modes=1, terms=linear, steps=30)
    browser.open(tmp_path / "out" / "index.html")
    for link, heading in (("site #1/a.npz", "Explanation: a.npz"), ("← All networks", "Batch")):
        browser.click("a", link)
        browser.await_page()
        assert browser.each("h1") == [heading]
