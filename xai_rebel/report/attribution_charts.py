"""Charts of an Attribution."""

import numpy as np

from xai_rebel.attribution.result import Attribution
from xai_rebel.attribution.wording import LABELS, PLAYERS_SHOWN, strongest
from xai_rebel.core.errors import InputError
from xai_rebel.report.charts import (
    BLUE,
    FAINT,
    GREEN,
    GREY,
    ORANGE,
    PALETTE,
    Chart,
    Heatmap,
    Mark,
    around,
)

COLOURS = {"equations": ORANGE, "shap": BLUE, "integrated_gradients": GREEN, "random": GREY}
MOST_DOTS, MOST_PANELS, MOST_STEPS, MOST_DRIVERS = 4000, 4, 60, 7


def importance_map(result: Attribution) -> Heatmap:
    shown = strongest(result, PLAYERS_SHOWN)
    return Heatmap(
        [result.players[k] for k in shown],
        [LABELS[method] for method in result.values],
        np.column_stack(list(result.importance.values()))[shown],
        len(result.players) - len(shown),
    )


def check_charts(result: Attribution) -> list[Chart]:
    """Local values against the network's, if those are known, and the deletion curves."""
    curves, deletion = [], result.deletion
    for k, (method, curve) in enumerate(deletion.curves.items()):
        label = f"{LABELS[method]}: area {deletion.areas[method]:.2f}"
        # The curves often coincide, so each is drawn thinner than the one beneath.
        curves.append(Mark(deletion.removed, curve, COLOURS[method], max(4 - 1.4 * k, 1.2), label))
    labels = "players deleted, most important first", "move of the network"
    deleted = Chart(curves, *labels, is_square=True, counts_along_x=True)
    return [deleted] if result.reference == "equations" else [_local_values(result), deleted]


def _local_values(result: Attribution) -> Chart:
    theirs, ours = (result.values[m].local.ravel() for m in (result.reference, "equations"))
    picks, ends = np.random.default_rng(0).permutation(len(ours))[:MOST_DOTS], around(theirs)
    marks = [Mark(ends, ends, FAINT, 0.8), Mark(theirs[picks], ours[picks], ORANGE, 2, "", "dots")]
    labels = f"local values: {LABELS[result.reference]}", "local values: equations"
    return Chart(marks, *labels, is_square=True)


def drive_map(result: Attribution, level: str) -> Heatmap:
    """The mean drives between different variables, with a row for each of the strongest sources."""
    graph = result.graphs[level]
    others = np.eye(len(graph.sources), len(graph.targets)) == 0
    strength = graph.strength * others
    rows, columns = (
        np.sort(np.argsort(-strength.max(axis), kind="stable")[:MOST_DRIVERS]) for axis in (1, 0)
    )
    return Heatmap(
        [graph.sources[k] for k in rows],
        [graph.targets[k] for k in columns],
        np.where(others, graph.mean, np.nan)[np.ix_(rows, columns)],
        len(graph.sources) - len(rows),
    )


def term_charts(result: Attribution, trial: int = 0) -> list[Chart]:
    """The largest terms of the first few equations, over the first steps of a trial."""
    if trial not in result.terms.index.unique("trial"):
        raise InputError(f"There is no trial {trial}: pass one from the index of terms.")
    table, charts = result.terms.loc[trial].head(MOST_STEPS), []
    for variable in table.columns.unique("variable")[:MOST_PANELS]:
        terms = table[variable]
        largest = zip(terms.abs().mean().nlargest(len(PALETTE)).index, PALETTE, strict=False)
        marks = [Mark(terms.index, terms.sum(axis=1), FAINT, 3, "all terms")]
        marks += [Mark(terms.index, terms[term], colour, 1.2, term) for term, colour in largest]
        charts.append(Chart(marks, "step", f"change of {variable}", counts_along_x=True))
    return charts
