"""Figures of an Attribution. Each function returns a Matplotlib figure."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MaxNLocator

from xai_rebel.attribution.result import Attribution
from xai_rebel.attribution.wording import LABELS, PLAYERS_SHOWN, question, strongest
from xai_rebel.core.errors import InputError

COLOURS = {
    "equations": "#d55e00",
    "shap": "#0072b2",
    "integrated_gradients": "#009e73",
    "random": "0.6",
}
RAISES, LOWERS, VARIES = "#d55e00", "#0072b2", "0.55"
MOST_DOTS, MOST_EDGES, MOST_PANELS, MOST_TERMS, MOST_STEPS = 4000, 24, 4, 5, 60


def attribution_figures(result: Attribution) -> dict[str, Figure]:
    """Every figure, by name."""
    graphs = {f"graph_of_{level}": drive_graph(result, level) for level in result.graphs}
    return {"attributions": side_by_side(result), **graphs, "terms": terms_over_time(result)}


def side_by_side(result: Attribution) -> Figure:
    """Importance by each method, local values against the network's, and the deletion curves."""
    figure = _captioned(result, 11, 4.4, question(result))
    is_compared = result.reference != "equations"
    panels = figure.subplots(1, 2 + is_compared)
    _importance(result, panels[0])
    if is_compared:
        _local_values(result, panels[1])
    for method, curve in result.deletion.curves.items():
        label = f"{LABELS[method]}: area {result.deletion.areas[method]:.2f}"
        # The curves often coincide, so each is drawn thinner than the one beneath.
        width = max(4 - 1.4 * len(panels[-1].lines), 1.2)
        panels[-1].plot(result.deletion.removed, curve, c=COLOURS[method], lw=width, label=label)
    panels[-1].set(xlabel="players deleted, most important first", ylabel="move of the network")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[-1].legend(frameon=False, fontsize=8, loc="lower right")
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _importance(result: Attribution, axes: Axes) -> None:
    shown, height = strongest(result, PLAYERS_SHOWN), 0.8 / len(result.values)
    for k, (method, importance) in enumerate(result.importance.items()):
        places = np.arange(len(shown)) - 0.4 + (k + 0.5) * height
        errors = result.values[method].standard_error[shown]
        axes.barh(places, importance[shown], height, color=COLOURS[method], label=LABELS[method])
        axes.errorbar(importance[shown], places, xerr=errors, fmt="none", c="0.2", linewidth=0.7)
    axes.set_yticks(range(len(shown)), [result.players[k] for k in shown], parse_math=False)
    hidden = len(result.players) - len(shown)
    axes.set_xlabel("importance" + f" ({hidden} weaker players not shown)" * bool(hidden))
    axes.invert_yaxis()
    axes.legend(frameon=False, fontsize=8)


def _local_values(result: Attribution, axes: Axes) -> None:
    theirs, ours = (result.values[m].local.ravel() for m in (result.reference, "equations"))
    picks = np.random.default_rng(0).permutation(len(ours))[:MOST_DOTS]
    axes.axline((0, 0), slope=1, color="0.7", linewidth=0.8)
    axes.plot(theirs[picks], ours[picks], ".", c=COLOURS["equations"], ms=4, mew=0, alpha=0.5)
    axes.set(xlabel=f"local values: {LABELS[result.reference]}", ylabel="local values: equations")


def drive_graph(result: Attribution, level: str = "coordinates") -> Figure:
    """The strongest drives between different variables; `level` may also be `"channels"`."""
    if level not in result.graphs:
        raise InputError(f"There is no graph of {level!r}: pass one of {list(result.graphs)}.")
    graph = result.graphs[level]
    edges = graph.edges().query("source != target")
    shown = edges.head(MOST_EDGES)
    title = f"Drives in the network: {len(shown)} strongest of {len(edges)}"
    figure = _captioned(result, 6.5, 7, title)
    axes = figure.subplots()
    names = [name for name in graph.sources if name in {*shown.source, *shown.target}]
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / max(len(names), 1)
    places = dict(zip(names, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))
    for name, (x, y) in places.items():
        axes.plot(x, y, "o" if name in graph.targets else "s", color="0.25", markersize=9)
        side = "center" if abs(x) < 0.1 else "left" if x > 0 else "right"
        axes.text(1.08 * x, 1.1 * y, name, ha=side, va="center", fontsize=9, parse_math=False)
    for source, target, mean, strength in shown[::-1].itertuples(index=False):
        arrow = FancyArrowPatch(
            places[source],
            places[target],
            arrowstyle="-|>",
            connectionstyle="arc3,rad=0.12",
            color=VARIES if abs(mean) < strength / 2 else RAISES if mean > 0 else LOWERS,
            linewidth=0.5 + 3.5 * strength / shown.strength.max(),
            mutation_scale=13,
            shrinkA=8,
            shrinkB=9,
        )
        axes.add_patch(arrow)
    kinds = {"raises": RAISES, "lowers": LOWERS, "sign depends on the state": VARIES}
    key = [Line2D([], [], color=colour, lw=2, label=text) for text, colour in kinds.items()]
    if set(names) - set(graph.targets):
        key.append(Line2D([], [], color="0.25", marker="s", linestyle="", label="input"))
    figure.legend(handles=key, loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    axes.set(xlim=(-1.4, 1.4), ylim=(-1.2, 1.2), aspect="equal")
    axes.set_axis_off()
    return figure


def terms_over_time(result: Attribution, trial: int = 0) -> Figure:
    """The largest terms of the first few equations, over the first steps of a trial."""
    if trial not in result.terms.index.unique("trial"):
        raise InputError(f"There is no trial {trial}: pass one from the index of terms.")
    table = result.terms.loc[trial].head(MOST_STEPS)
    variables = table.columns.unique("variable")[:MOST_PANELS]
    figure = _captioned(result, 9, 1.4 + 1.5 * len(variables), "What each term contributes")
    panels = figure.subplots(max(len(variables), 1), sharex=True, squeeze=False)[:, 0]
    for variable, axes in zip(variables, panels, strict=False):
        terms = table[variable]
        axes.plot(terms.sum(axis=1), color="0.8", linewidth=3, label="all terms")
        for term in terms.abs().mean().nlargest(MOST_TERMS).index:
            axes.plot(terms[term], linewidth=1, label=term)
        labels = [str(line.get_label()) for line in axes.lines]
        axes.legend(axes.lines, labels, loc=(1.01, 0), frameon=False, fontsize=8)
        axes.set_ylabel(f"change of {variable}")
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("step")
    return figure


def _captioned(result: Attribution, width: float, height: float, title: str) -> Figure:
    """A figure travels without its text, so it carries the verdict with it."""
    figure = Figure(figsize=(width, height), dpi=130, layout="constrained")
    verdict = textwrap.fill(result.trust, int(13 * width))
    figure.suptitle(f"{title}\n{verdict}", fontsize=9, parse_math=False)
    return figure
