"""Charts as Matplotlib figures."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from xai_rebel.report.charts import FAINT, Chart, Mark

MARKERS = {"dots": "o", "squares": "s"}
# Names of events closer than this share of the axis would overlap.
CROWDED = 0.03


def draw(chart: Chart, axes: Axes) -> None:
    for mark in chart.marks:
        axes.plot(mark.x, mark.y, color=mark.colour, label=mark.label, **_style(mark))
    xlim, ylim = chart.limits
    axes.set(xlim=xlim, ylim=ylim, box_aspect=1 if chart.is_square else None)
    axes.set_xlabel(chart.xlabel, parse_math=False)
    axes.set_ylabel(chart.ylabel, parse_math=False)
    axes.set_title(chart.title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    if chart.counts_along_x:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    labelled = -float("inf")
    for place, name in chart.events:
        axes.axvline(place, color=FAINT, linewidth=0.8, zorder=0)
        if name and place - labelled > CROWDED * (xlim[1] - xlim[0]):
            labelled = place
            axes.text(place, 1.01, name, transform=axes.get_xaxis_transform(), rotation=60, size=7)


def figure_of(chart: Chart, axes: Axes | None = None) -> Figure:
    """The chart above its legend, on the axes given or on a new figure."""
    axes = axes or Figure(figsize=(6, 5), dpi=130, layout="constrained").subplots()
    draw(chart, axes)
    handles, labels = axes.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.13), "ncols": 2}
        legend = axes.legend(entries.values(), entries.keys(), frameon=False, fontsize=8, **place)
        for line in legend.get_lines():
            line.set_markersize(6)
    return axes.figure.figure


def _style(mark: Mark) -> dict[str, Any]:
    if mark.style == "line":
        return {"linewidth": mark.size}
    return {
        "linestyle": "none",
        "marker": MARKERS[mark.style],
        "markersize": mark.size,
        "markeredgewidth": mark.size / 5 * mark.is_hollow,
        "markerfacecolor": "white" if mark.is_hollow else mark.colour,
    }
