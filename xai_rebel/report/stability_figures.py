"""Figures of stability reports and sweeps. Each draws on the axes given, or on a new figure."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xai_rebel.analysis.records import FixedPoint
from xai_rebel.analysis.stability import Stability
from xai_rebel.analysis.sweep import Branch, Sweep
from xai_rebel.core.errors import InputError
from xai_rebel.core.pod import pod

STABLE, UNSTABLE, FAINT = "#0072b2", "#d55e00", "0.78"
PALETTE = ("#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
Projection = Callable[[np.ndarray], np.ndarray]


def stability_figures(result: Stability | Sweep) -> dict[str, Figure]:
    """Every figure of a report or a sweep, by name."""
    if isinstance(result, Sweep):
        return {"bifurcations": bifurcation_diagram(result)}
    return {"phase_portrait": phase_portrait(result), "eigenvalues": eigenvalue_plot(result)}


def phase_portrait(report: Stability, axes: Axes | None = None) -> Figure:
    """Runs, attractors, cycles and fixed points, in the two directions that vary most.

    A system of one variable is drawn against its change in one step.
    """
    figure, axes = _canvas(axes)
    core = np.vstack(
        [_evenly(a.states) for a in report.attractors if a.share] or [report.paths[0, :1]]
    )
    # Runs on their way to infinity would otherwise set the scale.
    reach = 3 * max(report.spread, np.linalg.norm(report.paths[:, 0] - core.mean(0), axis=1).max())
    paths = report.paths.copy()
    with np.errstate(over="ignore"):
        paths[~(np.linalg.norm(paths - core.mean(0), axis=2) <= reach)] = np.nan
    if any(attractor.share and attractor.amplitude for attractor in report.attractors):
        # Beside an oscillation, the first plunge from a distant start is only a distraction.
        paths = paths[:, paths.shape[1] // 20 :]
    visited = np.vstack([core, *paths])
    project = _projection(report, visited[~np.isnan(visited[:, 0])], axes)
    for path in paths[1:]:
        _trace(axes, project(path), color=FAINT, linewidth=0.6, label="other runs")
    _trace(axes, project(paths[0]), color="0.4", linewidth=0.8, label="own run")
    moving = [a for a in report.attractors if "fixed" not in a.type]
    for attractor, colour in zip(moving, PALETTE, strict=False):
        label = f"{attractor.type}, {attractor.share:.0%} of starts"
        joined = report.kind == "flow"
        _trace(axes, project(attractor.states), joined, color=colour, linewidth=1.0, label=label)
    for cycle in [cycle for cycle in report.cycles if not cycle.stable][:2]:
        states, joined = project(cycle.states), report.kind == "flow"
        _trace(axes, states, joined, color=UNSTABLE, linewidth=1.2, label="unstable cycle")
    outside = 0
    for point in (*report.fixed_points, *report.slow_points):
        near = point.members[np.linalg.norm(point.members - core.mean(0), axis=1) <= reach]
        outside += not len(near) and point in report.fixed_points
        if len(near):
            _mark(
                axes,
                np.vstack([project(state[None]) for state in near]),
                point,
                point in report.slow_points,
            )
    axes.set_title(
        report.verdict.capitalize() + f" (fixed points out of view: {outside})" * bool(outside)
    )
    _legend(axes)
    return figure


def eigenvalue_plot(report: Stability, axes: Axes | None = None) -> Figure:
    """Multipliers against the unit circle: per step for fixed points, per period for cycles.

    A flow's eigenvalues λ appear as exp(λ dt). Those beyond a size of 2 are drawn at that size.
    """
    figure, axes = _canvas(axes)
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 361))
    axes.plot(circle.real, circle.imag, color="0.3", linewidth=0.8)
    groups = [
        (
            np.exp(p.eigenvalues * report.dt) if report.kind == "flow" else p.eigenvalues,
            p.stable,
            "o",
        )
        for p in report.fixed_points
    ] + [(cycle.multipliers, cycle.stable, "s") for cycle in report.cycles]
    for values, stable, marker in sorted(groups, key=lambda group: group[1]):
        shown = values / np.maximum(abs(values) / 2, 1)
        label = (
            f"{'stable' if stable else 'not stable'}: {'fixed point' if marker == 'o' else 'cycle'}"
        )
        colour, fill = (STABLE, "full") if stable else (UNSTABLE, "none")
        axes.plot(
            shown.real, shown.imag, marker, markersize=4, label=label, color=colour, fillstyle=fill
        )
    axes.set(xlabel="real part", ylabel="imaginary part", title="Multipliers", aspect="equal")
    _legend(axes)
    return figure


def bifurcation_diagram(
    sweep: Sweep, variable: str | None = None, axes: Axes | None = None
) -> Figure:
    """One variable along the sweep, by default the one that varies most on the attractors."""
    if variable is not None and variable not in sweep.variables:
        raise InputError(f"There is no variable {variable!r}: name one of {sweep.variables[:8]}.")
    figure, axes = _canvas(axes)
    shown = [branch for branch in sweep.branches if branch.stable] or sweep.branches
    states = np.vstack([branch.states for branch in shown] or [np.zeros(len(sweep.variables))])
    column = sweep.variables.index(variable) if variable else int(states.std(0).argmax())
    for branch in sweep.branches:
        heights = branch.states[:, column]
        if branch.type == "limit cycle":
            heights = np.array([heights.min(), heights.max()])
        axes.plot(np.full(len(heights), branch.value), heights, ls="none", **_branch_style(branch))
    low, high = np.quantile(states[:, column], [0.002, 0.998])
    margin = 0.15 * (high - low) or 1.0
    axes.set(
        xlabel=sweep.parameter, ylabel=sweep.variables[column], ylim=(low - margin, high + margin)
    )
    labelled, crowded = -np.inf, 0.03 * np.ptp(sweep.values)
    for event in sweep.bifurcations:
        axes.axvline(event.value, color=FAINT, linewidth=0.8, zorder=0)
        if event.value - labelled > crowded and not event.name.startswith("lost"):
            labelled, frame = event.value, axes.get_xaxis_transform()
            axes.text(labelled, 1.01, event.name, transform=frame, rotation=60, size=7)
    _legend(axes)
    return figure


def _branch_style(branch: Branch) -> dict[str, Any]:
    at_rest = "fixed" in branch.type
    if not at_rest and "cycle" not in branch.type:
        colour = "0.3" if "chaotic" in branch.type else PALETTE[2]
        return {"marker": ".", "markersize": 1.5, "color": colour, "label": branch.type}
    return {
        "marker": "o" if at_rest else "s",
        "markersize": 2.5,
        "markeredgewidth": 0.6,
        "color": (STABLE if at_rest else PALETTE[1]) if branch.stable else UNSTABLE,
        "fillstyle": "full" if branch.stable else "none",
        "label": f"{'un' * (not branch.stable)}stable {'fixed point' if at_rest else 'cycle'}",
    }


def _canvas(axes: Axes | None) -> tuple[Figure, Axes]:
    axes = axes or Figure(figsize=(6, 5), dpi=130, layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes.figure.figure, axes


def _evenly(states: np.ndarray) -> np.ndarray:
    """The same number of samples from each attractor, so that each weighs the same."""
    return states[np.linspace(0, len(states) - 1, 500).astype(int)]


def _projection(report: Stability, visited: np.ndarray, axes: Axes) -> Projection:
    names = report.variables
    if len(names) == 1:
        axes.set(xlabel=names[0], ylabel="change in one step")
        # Short lists of states are cycles, which close on themselves.
        return lambda x: np.hstack(
            [x, np.diff(x, axis=0, append=x[:1] if len(x) < 100 else np.nan)]
        )
    if len(names) == 2:
        axes.set(xlabel=names[0], ylabel=names[1])
        return lambda x: x
    basis = pod(torch.from_numpy(visited), 2)
    first, second = (f"mode {k + 1} ({basis.energies[k]:.0%} of variance)" for k in range(2))
    axes.set(xlabel=first, ylabel=second)
    return lambda x: basis.encode(torch.from_numpy(x)).numpy()


def _trace(axes: Axes, points: np.ndarray, joined: bool = True, **style: Any) -> None:
    """A line if the samples are close enough to suggest one, and dots otherwise."""
    kept = points[~np.isnan(points).any(1)]
    hops = np.linalg.norm(np.diff(kept, axis=0), axis=1)
    if joined and len(hops) and np.median(hops) < 0.2 * np.linalg.norm(np.ptp(kept, axis=0)):
        axes.plot(*points.T, **style)
    else:
        size = 5.0 if len(points) < 100 else 2.0
        axes.plot(*points.T, ".", markersize=size, markeredgewidth=0, **style)


def _mark(axes: Axes, places: np.ndarray, point: FixedPoint, slow: bool) -> None:
    name = "slow point" if slow else f"{'stable' if point.stable else 'unstable'} fixed point"
    filled = point.stable and not slow
    axes.plot(
        *places.T,
        "D" if slow else "o",
        color="0.3" if slow else "black" if filled else UNSTABLE,
        markerfacecolor="black" if filled else "white",
        markersize=3 if point.dimension else 4 if slow else 6,
        zorder=4 + filled,
        label=point.type if point.dimension else name,
    )


def _legend(axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.13), "ncols": 2}
        legend = axes.legend(entries.values(), entries.keys(), frameon=False, fontsize=8, **place)
        for line in legend.get_lines():
            line.set_markersize(6)
