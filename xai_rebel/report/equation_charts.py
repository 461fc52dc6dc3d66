"""Charts of a Fit or an Explanation."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from xai_rebel.analysis.stability import Stability
from xai_rebel.core.errors import InputError
from xai_rebel.explanation.result import Explanation
from xai_rebel.identification.fit import Fit
from xai_rebel.report import runs
from xai_rebel.report.charts import Chart, Heatmap, around
from xai_rebel.report.stability_charts import evenly, moving_attractors, phase_chart

PANELS, MOST_LOADINGS = 6, 30
# More steps of a network than this could not be told apart on a page.
STEPS_SHOWN = 500


def run_charts(
    result: Fit | Explanation, trial: int = 0, variables: int = PANELS, samples: int | None = None
) -> list[Chart]:
    """The first variables over time and then, if there are several, a plane of two."""
    usual = runs.MOST_SAMPLES if isinstance(result, Fit) else STEPS_SHOWN
    both = runs.of_states(result, trial, samples or usual)
    count = min(variables, both.truth.shape[1])
    return [*map(both.over_time, range(count)), *([both.in_plane(count)] if count > 1 else [])]


def output_charts(explanation: Explanation) -> list[Chart]:
    """The first trials, in the output that is fitted worst and in those that vary most."""
    count = min(len(explanation.network.output_names), PANELS)
    if not count:
        raise InputError("The network has no outputs: draw its states with run_figure.")
    trials = range(min(PANELS // count, len(explanation.runs)))
    each = [runs.of_outputs(explanation, trial, STEPS_SHOWN) for trial in trials]
    spread = np.vstack([one.truth for one in each]).std(0)
    if errors := explanation.fidelity.error_by_output:
        worst = max(errors, key=errors.__getitem__)
        spread[[name == worst for name in explanation.network.output_names]] = np.inf
    shown = np.sort(np.argsort(-spread, kind="stable")[:count])
    charts = []
    for output in shown:
        own = [one.over_time(output) for one in each]
        # One scale for all trials, or a quiet one would magnify its errors.
        ylim = around(*(chart.ylim for chart in own), margin=0.0)
        titles = [f"trial {trial}" * (len(trials) > 1) for trial in trials]
        charts += [replace(c, ylim=ylim, title=t) for c, t in zip(own, titles, strict=True)]
    return charts


def attractor_charts(explanation: Explanation) -> list[Chart]:
    """The phase portraits of the network and of the equations, on the same axes."""
    network, equations = explanation.network_stability, explanation.equations_stability
    if network is None or equations is None:
        raise InputError("This explanation has no stability reports: explain with stability=True.")
    mean, encoder = explanation.basis.mean.numpy(), explanation.basis.encoder.numpy()
    pair = _plane(explanation, network) if encoder.shape[1] > 1 else [0]
    names = tuple(equations.variables[k] for k in pair)
    views = {
        "Network": _seen(network, names, mean, encoder[:, pair]),
        "Equations": _seen(equations, names, 0.0, np.eye(encoder.shape[1])[:, pair]),
    }
    each = zip(*(phase_chart(view).limits for view in views.values()), strict=True)
    xlim, ylim = (around(*limits, margin=0.0) for limits in each)
    charts = {whose: phase_chart(view, (xlim, ylim)) for whose, view in views.items()}
    return [replace(c, title=f"{whose}: {c.title.lower()}") for whose, c in charts.items()]


def _plane(explanation: Explanation, report: Stability) -> list[int]:
    """That of the network's cycles; failing those, that of its attractors, or of its runs."""

    def covariance(states: np.ndarray) -> np.ndarray:
        return np.cov(states @ explanation.basis.encoder.numpy(), rowvar=False)

    total = 1e-8 * covariance(explanation.runs.states[0].numpy())
    if report.attractors:
        total += 1e-4 * covariance(np.vstack([evenly(a.states) for a in report.attractors]))
    total += sum(a.share * covariance(evenly(a.states)) for a in moving_attractors(report))
    return list(runs.widest_plane(total))


def _seen(report: Stability, names: tuple[str, ...], mean: Any, plane: np.ndarray) -> Stability:
    """A report's states projected on a plane, for drawing only."""

    def projected(group: str, field: str) -> Any:
        items = getattr(report, group)
        return tuple(replace(x, **{field: (getattr(x, field) - mean) @ plane}) for x in items)

    return replace(
        report,
        variables=names,
        spread=0.0,
        paths=(report.paths - mean) @ plane,
        attractors=projected("attractors", "states"),
        cycles=projected("cycles", "states"),
        fixed_points=projected("fixed_points", "members"),
        slow_points=projected("slow_points", "members"),
    )


def loadings_map(explanation: Explanation, level: str = "units") -> Heatmap:
    """How far `"units"` or `"channels"` move when each coordinate makes its usual excursion.

    That is half of the range that holds 90% of its values on the test runs. Loadings per unit would
    be largest for the coordinates that hardly move.
    """
    if level not in explanation.loadings:
        raise InputError(f"There are no {level!r}: pass one of {list(explanation.loadings)}.")
    rows = explanation.loadings[level]
    labels = list(next(iter(rows.values())))
    if level == "channels":
        labels = list(map(explanation.label_of, labels))
    x = torch.cat([explanation.basis.encode(states) for states in explanation.runs.states])
    excursions = np.ptp(np.nanquantile(x.numpy(), [0.05, 0.95], axis=0), axis=0) / 2
    table = np.array([list(row.values()) for row in rows.values()]).T
    # Each coordinate's own strongest are kept, however little it moves.
    standing = (abs(table) / abs(table).max(0).clip(1e-300)).max(1)
    shown = np.sort(np.argsort(-standing, kind="stable")[:MOST_LOADINGS])
    values = table[shown] * excursions
    return Heatmap([labels[k] for k in shown], list(rows), values, len(labels) - len(shown))
