"""Figures of a Fit or an Explanation. Each function returns a Matplotlib figure."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from xai_rebel.explanation.result import Explanation
from xai_rebel.identification.fit import Fit
from xai_rebel.report import equation_charts
from xai_rebel.report.canvas import draw, figure_of
from xai_rebel.report.charts import BLUE, GREY
from xai_rebel.report.runs import MOST_SAMPLES

WIDTH, MOST_MODES = 9.0, 20


def run_figure(result: Fit | Explanation, trial: int = 0, variables: int = 6) -> Figure:
    """One uninterrupted free run against the data or the network: over time and in phase space.

    It shows the first `variables`, and the first 20,000 samples of the trial.
    """
    charts = equation_charts.run_charts(result, trial, variables, MOST_SAMPLES)
    courses = [chart for chart in charts if not chart.is_square]
    figure = Figure((WIDTH, max(3.2, 0.9 + 0.95 * len(courses))), layout="constrained")
    grid = figure.add_gridspec(len(courses), 2, width_ratios=(5, 3))
    for k, chart in enumerate(courses):
        axes = figure.add_subplot(grid[k, 0] if len(courses) > 1 else grid[:])
        draw(chart, axes)
        axes.label_outer()
    if len(courses) > 1:
        draw(charts[-1], figure.add_subplot(grid[:, 1]))
    return _with_legend(figure, axes)


def output_figure(explanation: Explanation) -> Figure:
    """The network's outputs and the equations', on the first test runs."""
    charts = equation_charts.output_charts(explanation)
    columns = min(len(charts), 2)
    rows = -(-len(charts) // columns)
    figure = Figure((WIDTH, 0.6 + 1.7 * rows), layout="constrained")
    for k, chart in enumerate(charts, 1):
        draw(chart, axes := figure.add_subplot(rows, columns, k))
    return _with_legend(figure, axes)


def _with_legend(figure: Figure, axes: Axes) -> Figure:
    figure.align_ylabels()
    entries = axes.get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper left", ncols=2, frameon=False)
    return figure


def front_figure(result: Fit | Explanation) -> Figure:
    """Size against error. Errors above 10, and runs that diverge, are triangles at the top."""
    sizes = [point.system.size for point in result.front]
    errors = np.array([point.held_out_error for point in result.front])
    is_off = ~(errors < 10)
    heights = np.where(is_off, 10, np.maximum(errors, 1e-12))
    figure = Figure((WIDTH, 2.9), layout="constrained")
    axes = figure.add_subplot(xlabel="terms", ylabel="test error, 1 − R²", yscale="log")
    axes.plot(sizes, heights, color="0.8", zorder=1)
    for k, place in enumerate(zip(sizes, heights, strict=True)):
        colour = BLUE if k == result.chosen else GREY
        axes.plot(*place, "^" if is_off[k] else "o", color=colour, markersize=9)
    place = sizes[result.chosen], heights[result.chosen]
    axes.annotate("chosen", place, (8, 8), textcoords="offset points", color=BLUE)
    # Whole decades, so that small differences do not look large.
    axes.set_ylim(0.7 * 10 ** np.floor(np.log10(heights.min())), 1.6 * max(heights.max(), 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set(major_formatter=FuncFormatter("{:g}".format), minor_formatter=NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def attractor_figure(explanation: Explanation) -> Figure:
    """The phase portraits of the network and of the equations, on the same axes."""
    figure = Figure((WIDTH, 5.2), layout="constrained")
    charts = equation_charts.attractor_charts(explanation)
    for chart, axes in zip(charts, figure.subplots(1, 2), strict=True):
        figure_of(chart, axes)
    return figure


def spectrum_figure(explanation: Explanation) -> Figure:
    """Each POD mode's share of the variance, with the modes that the coordinates span in colour."""
    energies, kept = explanation.basis.energies.numpy(), len(explanation.system.names)
    shown = energies[:MOST_MODES].clip(1e-12)
    figure = Figure((WIDTH, 2.5), layout="constrained")
    axes = figure.add_subplot(xlabel="POD mode", ylabel="share of variance", yscale="log")
    modes = np.arange(1, len(shown) + 1)
    share = np.floor(1e3 * energies[:kept].sum()) / 1e3
    axes.bar(modes[:kept], shown[:kept], color=BLUE, label=f"kept: {share:.1%}")
    axes.bar(modes[kept:], shown[kept:], color="0.75")
    axes.set(xticks=modes, ylim=(10 ** np.floor(np.log10(shown.min() / 2)), 1.0))
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def loadings_figure(explanation: Explanation, level: str = "units") -> Figure:
    """How far the `"units"` or `"channels"` move when each coordinate makes its usual excursion."""
    table = equation_charts.loadings_map(explanation, level)
    names = [label[:24] for label in table.rows]
    longest = max(map(len, names))
    is_crowded = longest * len(names) > 70
    height = 0.9 + 0.3 * len(table.columns) + 0.07 * longest * is_crowded
    figure = Figure((WIDTH, height), layout="constrained")
    axes = figure.add_subplot()
    image = axes.imshow(table.values.T, cmap="RdBu_r", clim=(-table.top, table.top), aspect="auto")
    axes.set_xticks(range(len(names)), names, rotation=90 * is_crowded, parse_math=False)
    axes.set_yticks(range(len(table.columns)), table.columns)
    total = len(names) + table.rows_left_out
    axes.set_xlabel(level + f" ({len(names)} of {total})" * bool(table.rows_left_out))
    figure.colorbar(image, aspect=8, pad=0.02)
    return figure
