"""Figures of an Attribution. Each function returns a Matplotlib figure."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from xai_rebel.attribution.result import Attribution
from xai_rebel.attribution.wording import LABELS, PLAYERS_SHOWN, question, strongest
from xai_rebel.core.errors import InputError
from xai_rebel.report.attribution_charts import COLOURS, check_charts, term_charts
from xai_rebel.report.canvas import draw
from xai_rebel.report.charts import BLUE, GREY, ORANGE

RAISES, LOWERS, VARIES = ORANGE, BLUE, GREY
MOST_EDGES = 24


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
    panels[0].spines[["top", "right"]].set_visible(False)
    for chart, axes in zip(check_charts(result), panels[1:], strict=True):
        draw(chart, axes)
    panels[-1].legend(frameon=False, fontsize=8, loc="lower right")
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
    charts = term_charts(result, trial)
    figure = _captioned(result, 9, 1.4 + 1.5 * len(charts), "What each term contributes")
    panels = figure.subplots(max(len(charts), 1), squeeze=False)[:, 0]
    for chart, axes in zip(charts, panels, strict=False):
        draw(chart, axes)
        axes.label_outer()
        labels = [mark.label for mark in chart.marks]
        axes.legend(axes.lines, labels, loc=(1.01, 0), frameon=False, fontsize=8)
    return figure


def _captioned(result: Attribution, width: float, height: float, title: str) -> Figure:
    """A figure travels without its text, so it carries the verdict with it."""
    figure = Figure(figsize=(width, height), dpi=130, layout="constrained")
    verdict = textwrap.fill(result.trust, int(13 * width))
    figure.suptitle(f"{title}\n{verdict}", fontsize=9, parse_math=False)
    return figure
