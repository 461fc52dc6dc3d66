"""Charts of stability reports and sweeps."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from xai_rebel.analysis.records import Attractor, FixedPoint
from xai_rebel.analysis.stability import Stability
from xai_rebel.analysis.sweep import Branch, Sweep
from xai_rebel.core.errors import InputError
from xai_rebel.core.pod import pod
from xai_rebel.report.charts import (
    BLACK,
    BLUE,
    DARK,
    FAINT,
    GREEN,
    GREY,
    ORANGE,
    PALETTE,
    PINK,
    Chart,
    Limits,
    Mark,
    around,
)

STABLE, UNSTABLE = BLUE, ORANGE
# Around an attractor that moves, the view extends by this share of its size.
SURROUNDINGS = 0.35
Projection = Callable[[np.ndarray], np.ndarray]


def phase_chart(report: Stability, limits: tuple[Limits, Limits] | None = None) -> Chart:
    """Runs, attractors, cycles and fixed points, in the two directions that vary most.

    A system of one variable is drawn against its change in one step.
    """
    reached = [evenly(a.states) for a in report.attractors if a.share]
    core = np.vstack(reached or [report.paths[0, :1]])
    # Runs on their way to infinity would otherwise set the scale.
    anchors = np.vstack([core, report.paths[:, 0]])
    reach = 3 * max(report.spread, np.linalg.norm(anchors - core.mean(0), axis=1).max())

    def is_near(states: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.linalg.norm(states - core.mean(0), axis=-1) <= reach

    paths = np.where(is_near(report.paths)[..., None], report.paths.astype(float), np.nan)
    moving = moving_attractors(report)
    # Beside an oscillation, the plunge from a distant start must choose neither plane nor scale.
    paths = paths[:, paths.shape[1] // 20 :] if moving else paths
    visited = np.vstack([core, *paths])
    visited = visited[~np.isnan(visited[:, 0])]
    lasting = np.vstack([evenly(a.states - a.states.mean(0)) for a in moving] or [visited])
    project, xlabel, ylabel = _projection(report.variables, lasting, visited)

    marks = [_trace(project(path), FAINT, 0.6, "other runs") for path in paths[1:]]
    marks.append(_trace(project(paths[0]), GREY, 0.8, "own run"))
    is_flow = report.kind == "flow"
    others = (a for a in report.attractors if "fixed" not in a.type)
    for attractor, colour in zip(others, PALETTE, strict=False):
        label = f"{attractor.type}, {attractor.share:.0%} of starts"
        marks.append(_trace(project(attractor.states), colour, 1.0, label, is_flow))
    for cycle in [cycle for cycle in report.cycles if not cycle.stable][:2]:
        marks.append(_trace(project(cycle.states), UNSTABLE, 1.2, "unstable cycle", is_flow))

    points = (*report.slow_points, *sorted(report.fixed_points, key=lambda point: point.stable))
    places = {p: np.vstack([project(state[None]) for state in p.members]) for p in points}
    seen = [np.column_stack([mark.x, mark.y]) for mark in marks]
    everything = np.vstack(seen + [places[p][is_near(p.members)] for p in points])
    focus = np.vstack([project(a.states) for a in report.attractors if a.share] or [everything])
    xlim, ylim = limits or (_view(focus[:, k], everything[:, k], bool(moving)) for k in range(2))
    low, high = np.array([xlim, ylim]).T
    shown = [p for p in points if ((low <= places[p]) & (places[p] <= high)).all(1).any()]
    marks += [_point(places[p], p, p in report.slow_points) for p in shown]
    outside = len(set(report.fixed_points) - set(shown))
    title = report.verdict.capitalize() + f" (fixed points out of view: {outside})" * bool(outside)
    return Chart(marks, xlabel, ylabel, title, xlim, ylim, is_square=True)


def moving_attractors(report: Stability) -> list[Attractor]:
    return [a for a in report.attractors if a.share and a.amplitude and "fixed" not in a.type]


def evenly(states: np.ndarray) -> np.ndarray:
    """The same number of samples from each attractor, so that each weighs the same."""
    return states[np.linspace(0, len(states) - 1, 500).astype(int)]


def _view(attractors: np.ndarray, everything: np.ndarray, moves: bool) -> Limits:
    whole, close = around(everything), around(attractors, margin=SURROUNDINGS)
    has_extent = np.nanmax(attractors) - np.nanmin(attractors) > 1e-6 * (whole[1] - whole[0])
    return (max(whole[0], close[0]), min(whole[1], close[1])) if moves and has_extent else whole


def _projection(
    names: tuple[str, ...], lasting: np.ndarray, visited: np.ndarray
) -> tuple[Projection, str, str]:
    if len(names) == 1:

        def with_change(x: np.ndarray) -> np.ndarray:
            # Short lists of states are cycles, which close on themselves.
            return np.hstack([x, np.diff(x, axis=0, append=x[:1] if len(x) < 100 else np.nan)])

        return with_change, names[0], "change in one step"
    if len(names) == 2:
        return lambda x: x, names[0], names[1]
    # The runs count a little, to give a second direction to an attractor that has only one.
    centred = [lasting - lasting.mean(0), 1e-4 * evenly(visited - visited.mean(0))]
    basis = pod(torch.from_numpy(np.vstack(centred)), 2)
    first, second = (f"mode {k + 1} ({basis.energies[k]:.0%} of variance)" for k in range(2))
    return lambda x: (x - visited.mean(0)) @ basis.encoder.numpy(), first, second


def _trace(points: np.ndarray, colour: str, width: float, label: str, joined: bool = True) -> Mark:
    """A line if the samples are close enough to suggest one, and dots otherwise."""
    kept, (x, y) = points[~np.isnan(points).any(1)], points.T
    hops = np.linalg.norm(np.diff(kept, axis=0), axis=1)
    if joined and len(hops) and np.median(hops) < 0.2 * np.linalg.norm(np.ptp(kept, axis=0)):
        return Mark(x, y, colour, width, label)
    return Mark(x, y, colour, 3.5 if len(points) < 100 else 1.5, label, "dots")


def _point(places: np.ndarray, point: FixedPoint, is_slow: bool) -> Mark:
    x, y = places.T
    if is_slow:
        return Mark(x, y, DARK, 4, point.type if point.dimension else "slow point", "squares", True)
    name = point.type if point.dimension else f"{'un' * (not point.stable)}stable fixed point"
    colour, size = BLACK if point.stable else UNSTABLE, 3 if point.dimension else 7
    return Mark(x, y, colour, size, name, "dots", not point.stable)


def multiplier_chart(report: Stability) -> Chart:
    """Multipliers against the unit circle: per step for fixed points, per period for cycles.

    A flow's eigenvalues λ appear as exp(λ dt). Those beyond a size of 2 are drawn at that size.
    """

    def mark(values: np.ndarray, is_stable: bool, of: str) -> Mark:
        z, label = (
            values / np.maximum(abs(values) / 2, 1),
            f"{'not ' * (not is_stable)}stable: {of}",
        )
        colour = STABLE if is_stable else UNSTABLE
        return Mark(
            z.real, z.imag, colour, 4, label, "squares" if of == "cycle" else "dots", not is_stable
        )

    def multipliers(point: FixedPoint) -> np.ndarray:
        return np.exp(point.eigenvalues * report.dt) if report.kind == "flow" else point.eigenvalues

    circle = np.exp(2j * np.pi * np.linspace(0, 1, 361))
    marks = [mark(multipliers(p), p.stable, "fixed point") for p in report.fixed_points]
    marks += [mark(cycle.multipliers, cycle.stable, "cycle") for cycle in report.cycles]
    marks = [Mark(circle.real, circle.imag, DARK, 0.8), *sorted(marks, key=lambda m: -m.is_hollow)]
    chart = Chart(marks, "real part", "imaginary part", "Multipliers", is_square=True)
    reach = float(np.abs(chart.limits).max())
    return replace(chart, xlim=(-reach, reach), ylim=(-reach, reach))


def bifurcation_chart(sweep: Sweep, variable: str | None = None) -> Chart:
    """One variable along the sweep, by default the one that varies most on the attractors."""
    if variable is not None and variable not in sweep.variables:
        raise InputError(f"There is no variable {variable!r}: name one of {sweep.variables[:8]}.")
    shown = [branch for branch in sweep.branches if branch.stable] or sweep.branches
    states = np.vstack([branch.states for branch in shown] or [np.zeros(len(sweep.variables))])
    column = sweep.variables.index(variable) if variable else int(states.std(0).argmax())
    return Chart(
        [_branch(branch, column) for branch in sweep.branches],
        sweep.parameter,
        sweep.variables[column],
        xlim=around(sweep.values),
        ylim=around(np.quantile(states[:, column], [0.002, 0.998]), margin=0.15),
        events=tuple(
            (e.value, e.name * (not e.name.startswith("lost"))) for e in sweep.bifurcations
        ),
    )


def _branch(branch: Branch, column: int) -> Mark:
    y, at_rest = branch.states[:, column], "fixed" in branch.type
    y = np.array([y.min(), y.max()]) if branch.type == "limit cycle" else y
    x = np.full(len(y), branch.value)
    if not at_rest and "cycle" not in branch.type:
        return Mark(x, y, DARK if "chaotic" in branch.type else PINK, 1.2, branch.type, "dots")
    colour = (STABLE if at_rest else GREEN) if branch.stable else UNSTABLE
    label = f"{'un' * (not branch.stable)}stable {'fixed point' if at_rest else 'cycle'}"
    return Mark(x, y, colour, 3, label, "dots" if at_rest else "squares", not branch.stable)
