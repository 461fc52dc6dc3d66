"""The flow in each condition, with trials on top, in a view that separates the attractors."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.spatial.distance import pdist

from xai_rebel.analysis.by_condition import StabilityByCondition
from xai_rebel.analysis.dynamics import Dynamics, length, thinned
from xai_rebel.analysis.landscape import Landscape
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.report.charts import BLACK, FAINT, ORANGE, SKY, Chart, Mark, around

if TYPE_CHECKING:
    from xai_rebel.explanation.result import Explanation

RUNS, TRIALS, MOST_STEPS = 48, 8, 200
# So many planes are tried, within so many of the states' principal directions.
PLANES, DIRECTIONS = 500, 6
# A plane of two variables is easier to read, and is kept if it is this good beside the best.
GOOD_ENOUGH = 0.6
Encoder = Callable[[np.ndarray], np.ndarray]


def explanation_charts(model: Explanation) -> list[Chart]:
    """The equations' flow and attractors, under the network's trials and beside its attractors."""
    if model.conditions is None or model.equations_conditions is None:
        return []

    def encode(states: np.ndarray) -> np.ndarray:
        return model.basis.encode(torch.from_numpy(states)).numpy()

    beside = [[encode(states) for states in _sets(one)] for one in model.conditions]
    return flow_charts(model.system, model.equations_conditions, model.reduced_runs, beside)


def flow_charts(
    system: System,
    report: StabilityByCondition,
    trials: Trajectories,
    beside: list[list[np.ndarray]] | None = None,
) -> list[Chart]:
    """One chart for each condition, all in one view. `beside` holds another system's attractors.

    A system of one variable is drawn against its change in one step.
    """
    others = beside or [[] for _ in report]
    visited = np.vstack([one.starts for one in report])
    paths = [trial[:MOST_STEPS].cpu().numpy() for trial in trials.states[:TRIALS]]
    if len(system.names) == 1:
        pairs = zip(report, others, strict=True)
        return [_line_chart(system, one, other, visited) for one, other in pairs]
    # Attractors of different conditions have different charts, and so may coincide.
    plane, labels = separating_plane([*map(_sets, report), *others], visited, system.names)
    shown = [visited, *paths, *(states for one in report for states in _sets(one))]
    limits = [around(along) for along in (np.vstack(shown) @ plane).T]
    charts = []
    for one, other in zip(report, others, strict=True):
        dynamics = Dynamics(system, one.input)
        starts = thinned(np.vstack([one.starts, visited]), RUNS) / dynamics.scale
        runs = dynamics.run(starts, min(report.horizon, MOST_STEPS), rough=True) * dynamics.scale
        flow, driven = (_joined(lines) @ plane for lines in (list(runs), paths))
        marks = [
            Mark(flow[:, 0], flow[:, 1], FAINT, 0.7, "flow with the input held"),
            Mark(driven[:, 0], driven[:, 1], SKY, 0.8, "trials"),
            *_attractor_marks(_sets(one), other, lambda states: states @ plane),
        ]
        charts.append(Chart(marks, labels[0], labels[1], one.name, limits[0], limits[1], True))
    return charts


def separating_plane(
    groups: list[list[np.ndarray]], visited: np.ndarray, names: tuple[str, ...]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """`(variable, 2)` and its labels: the plane that keeps each group's attractors farthest apart.

    A plane is as good as the least share that it keeps of a distance between two of their states.
    The states' spread counts too, which decides if there are only one or two.
    """
    directions = np.linalg.svd(visited - visited.mean(0), full_matrices=False)[2][:DIRECTIONS].T
    tilts = np.random.default_rng(0).normal(size=(PLANES, directions.shape[1], 2))
    leading = np.sort(np.argsort(-visited.std(0))[:DIRECTIONS])
    pairs = [[i, j] for i in leading for j in leading if i < j]
    planes = [(np.arange(len(names))[:, None] == pair) * 1.0 for pair in pairs]
    if directions.shape[1] > 1:
        planes += [directions[:, :2], *directions @ np.linalg.qr(tilts)[0]]
    anchors = [np.vstack([thinned(states, 8) for states in group]) for group in groups if group]
    apart, spread = list(map(pdist, anchors)), length(visited.std(0)) or 1.0

    def merit(plane: np.ndarray) -> float:
        kept = (pdist(x @ plane)[d > 0] / d[d > 0] for x, d in zip(anchors, apart, strict=True))
        least = min((shares.min(initial=1.0) for shares in kept), default=1.0)
        return least * length((visited @ plane).std(0)) / spread

    merits = np.array(list(map(merit, planes)))
    if merits[best := int(merits[: len(pairs)].argmax())] >= GOOD_ENOUGH * merits.max():
        return planes[best], tuple(names[k] for k in pairs[best])
    plane = planes[merits.argmax()]
    return plane, tuple(_mixture(weights, names) for weights in plane.T)


def _mixture(weights: np.ndarray, names: tuple[str, ...]) -> str:
    if len(names) > DIRECTIONS:
        return f"a mixture of the {len(names)} variables"
    terms = (f"{w:+.2f} {name}" for w, name in zip(weights, names, strict=True) if abs(w) >= 0.005)
    return " ".join(terms).removeprefix("+")


def _line_chart(
    system: System, one: Landscape, others: list[np.ndarray], visited: np.ndarray
) -> Chart:
    dynamics, limits = (
        Dynamics(system, one.input),
        around(visited, *_sets(one), *others, margin=0.1),
    )

    def with_change(states: np.ndarray) -> np.ndarray:
        return np.hstack([states, dynamics.field(states / dynamics.scale) * dynamics.scale])

    flow, seen = with_change(np.linspace(*limits, 200)[:, None]), with_change(one.starts)
    marks = [
        Mark(limits, [0, 0], FAINT, 0.7),
        Mark(flow[:, 0], flow[:, 1], BLACK, 0.8, "flow"),
        Mark(seen[:, 0], seen[:, 1], SKY, 3, "states of trials", "dots"),
        *_attractor_marks(_sets(one), others, lambda states: np.hstack([states, 0 * states])),
    ]
    return Chart(marks, system.names[0], "change in one step", one.name, limits, is_square=True)


def _sets(one: Landscape) -> list[np.ndarray]:
    """The states of each manifold and attractor."""
    sets = [found.states for found in one.manifolds] + [found.states for found in one.attractors]
    return [thinned(states, 300) for states in sets]


def _attractor_marks(own: list[np.ndarray], others: list[np.ndarray], place: Encoder) -> list[Mark]:
    def mark(states: np.ndarray, is_own: bool) -> Mark:
        (x, y), size = place(states).T, 6 if len(states) == 1 else 3
        if is_own:
            return Mark(x, y, BLACK, size, "attractor", "dots")
        return Mark(x, y, ORANGE, 1.8 * size, "attractor of the network", "dots", is_hollow=True)

    return [mark(states, False) for states in others] + [mark(states, True) for states in own]


def _joined(paths: list[np.ndarray]) -> np.ndarray:
    """One line, which NaN interrupts between the paths."""
    return np.vstack([part for path in paths for part in (path, np.full_like(path[:1], np.nan))])
