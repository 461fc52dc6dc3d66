"""Figures of stability reports and sweeps. Each draws on the axes given, or on a new figure."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xai_rebel.analysis.stability import Stability
from xai_rebel.analysis.sweep import Sweep
from xai_rebel.report import stability_charts
from xai_rebel.report.canvas import figure_of

STABLE, UNSTABLE = stability_charts.STABLE, stability_charts.UNSTABLE


def stability_figures(result: Stability | Sweep) -> dict[str, Figure]:
    """Every figure of a report or a sweep, by name."""
    if isinstance(result, Sweep):
        return {"bifurcations": bifurcation_diagram(result)}
    return {"phase_portrait": phase_portrait(result), "eigenvalues": eigenvalue_plot(result)}


def phase_portrait(report: Stability, axes: Axes | None = None) -> Figure:
    """Runs, attractors, cycles and fixed points, in the two directions that vary most."""
    return figure_of(stability_charts.phase_chart(report), axes)


def eigenvalue_plot(report: Stability, axes: Axes | None = None) -> Figure:
    """Multipliers against the unit circle: per step for fixed points, per period for cycles."""
    return figure_of(stability_charts.multiplier_chart(report), axes)


def bifurcation_diagram(
    sweep: Sweep, variable: str | None = None, axes: Axes | None = None
) -> Figure:
    """One variable along the sweep, by default the one that varies most on the attractors."""
    return figure_of(stability_charts.bifurcation_chart(sweep, variable), axes)
