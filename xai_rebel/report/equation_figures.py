"""Figures of a Fit or an Explanation. Each function returns a Matplotlib figure."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from xai_rebel.analysis.stability import Stability
from xai_rebel.core.errors import InputError
from xai_rebel.core.inputs import bends_of, between
from xai_rebel.explanation.result import Explanation
from xai_rebel.identification.fit import Fit
from xai_rebel.report.stability_figures import phase_portrait

TRUTH, MODEL, CHOSEN = "0.45", "#d55e00", "#0072b2"
WIDTH = 9.0
MOST_SAMPLES, MOST_MODES, MOST_LOADINGS = 20_000, 20, 40
# Data with fewer samples than this are drawn as dots; a curve looks smooth with that many.
SPARSE, SMOOTH = 150, 600


@dataclass(frozen=True)
class _Runs:
    """What is to be explained beside the equations' free run, both as `(time, variable)`."""

    source: str
    time: np.ndarray
    truth: np.ndarray
    model_time: np.ndarray
    model: np.ndarray

    @classmethod
    def of(cls, result: Fit | Explanation, trial: int) -> "_Runs":
        data = result.data if isinstance(result, Fit) else result.runs
        if not 0 <= trial < len(data):
            raise InputError(f"There is no trial {trial}: pass 0 to {len(data) - 1}.")
        time, truth = data.time_of(trial)[:MOST_SAMPLES], data.states[trial][:MOST_SAMPLES]
        if isinstance(result, Explanation):
            data = result.reduced_runs
            source, truth = "network", result.basis.encode(truth)
            start = truth[0]
        else:
            # The fit has estimated the starts, which noise and gaps hide.
            known = torch.as_tensor(result.states[trial]) if result.states else truth
            first = known[known.isfinite().int().argmax(0), torch.arange(known.shape[1])]
            source, start = "data", first if trial else result.system.start.cpu()
        # A flow has a course between its samples.
        parts = 1 if result.system.kind == "map" else max(SMOOTH // len(time), 1)
        places = np.arange((len(time) - 1) * parts + 1) / parts
        clock = np.interp(places, np.arange(len(time)), time.numpy())
        rows, inputs = places.astype(int), data.inputs[trial][: len(time)].numpy()
        bends = bends_of(time.numpy(), inputs, result.system.is_smooth)
        drive = torch.from_numpy(between(inputs, bends, rows, clock - time.numpy()[rows]))
        model = result.system.run(start[None], len(clock), drive[None], clock)
        return cls(source, time.numpy(), truth.numpy(), clock, model[0].numpy())

    def draw(self, axes: Axes, across: int | None, up: int) -> None:
        """One variable against another or against time. A run that blows up leaves the view."""
        dots = self.source == "data" and len(self.time) < SPARSE
        style: dict[str, Any] = {"lw": 0, "marker": "o", "ms": 3} if dots else {"lw": 2.0}
        x = self.time if across is None else self.truth[:, across]
        axes.plot(x, self.truth[:, up], color=TRUTH, label=self.source, **style)
        x = self.model_time if across is None else self.model[:, across]
        axes.plot(x, self.model[:, up], color=MODEL, label="equations", lw=1.1)
        axes.set_ylim(self._limits(up))
        axes.set_xlim((self.time[0], self.time[-1]) if across is None else self._limits(across))
        axes.spines[["top", "right"]].set_visible(False)

    def liveliest(self, count: int) -> list[int]:
        """The two of the first variables that lose least motion once the transient is over."""
        values = pd.DataFrame(self.truth[:, :count])
        lasting = (values[len(values) // 2 :].std() / values.std()).fillna(0).clip(upper=0.5)
        return sorted(lasting.nlargest(2).index)

    def _limits(self, variable: int) -> tuple[float, float]:
        truth, model = self.truth[:, variable], self.model[:, variable]
        low, high = np.nanmin(truth), np.nanmax(truth)
        span = high - low or abs(high) or 1.0
        seen = np.clip(np.concatenate([truth, model]), low - span, high + span)
        return np.nanmin(seen) - 0.06 * span, np.nanmax(seen) + 0.06 * span


def run_figure(result: Fit | Explanation, trial: int = 0, variables: int = 6) -> Figure:
    """One uninterrupted free run against the data or the network: over time and in phase space.

    It shows the first `variables`, and the first 20,000 samples of the trial.
    """
    runs, names = _Runs.of(result, trial), result.system.names
    names = names[: min(variables, runs.truth.shape[1])]
    figure = Figure((WIDTH, max(3.2, 0.9 + 0.95 * len(names))), layout="constrained")
    grid = figure.add_gridspec(len(names), 2, width_ratios=(5, 3))
    for k, name in enumerate(names):
        axes = figure.add_subplot(grid[k, 0] if len(names) > 1 else grid[:])
        runs.draw(axes, None, k)
        axes.set_ylabel(name, rotation=0 if len(name) < 4 else 90, ha="center", labelpad=8)
        axes.tick_params(labelbottom=name == names[-1])
    axes.set_xlabel("step" if result.system.kind == "map" and result.system.dt == 1 else "time")
    if len(names) > 1:
        across, up = runs.liveliest(len(names))
        plane = figure.add_subplot(grid[:, 1], xlabel=names[across], ylabel=names[up], box_aspect=1)
        runs.draw(plane, across, up)
    figure.align_ylabels()
    handles, labels = axes.get_legend_handles_labels()
    if (lost := np.isnan(runs.model[:, 0])).any():
        labels[1] += f" (diverge at {runs.model_time[lost.argmax()]:g})"
    figure.legend(handles, labels, loc="outside upper left", ncols=2, frameon=False)
    return figure


def front_figure(result: Fit | Explanation) -> Figure:
    """Size against error. Errors above 10, and runs that diverge, are triangles at the top."""
    sizes = [point.system.size for point in result.front]
    if isinstance(result, Fit):
        errors = np.array([point.held_out_error for point in result.front])
    else:
        errors = np.array([point.fidelity.error for point in result.front])
    is_off = ~(errors < 10)
    heights = np.where(is_off, 10, np.maximum(errors, 1e-12))
    figure = Figure((WIDTH, 2.9), layout="constrained")
    axes = figure.add_subplot(xlabel="terms", ylabel="test error, 1 − R²", yscale="log")
    axes.plot(sizes, heights, color="0.8", zorder=1)
    for k, place in enumerate(zip(sizes, heights, strict=True)):
        colour = CHOSEN if k == result.chosen else TRUTH
        axes.plot(*place, "^" if is_off[k] else "o", color=colour, markersize=9, gid=f"point-{k}")
    place = sizes[result.chosen], heights[result.chosen]
    axes.annotate("chosen", place, (8, 8), textcoords="offset points", color=CHOSEN)
    # Whole decades, so that small differences do not look large.
    axes.set_ylim(0.7 * 10 ** np.floor(np.log10(heights.min())), 1.6 * max(heights.max(), 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set(major_formatter=FuncFormatter("{:g}".format), minor_formatter=NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def attractor_figure(explanation: Explanation) -> Figure:
    """The phase portraits of the network and of the equations, on the same axes."""
    network, equations = explanation.network_stability, explanation.equations_stability
    if network is None or equations is None:
        raise InputError("This explanation has no stability reports: explain with stability=True.")
    mean, encoder = explanation.basis.mean.numpy(), explanation.basis.encoder.numpy()
    motions = (a.share * (a.states @ encoder).var(0) for a in network.attractors)
    lasting = sum(motions, np.zeros(encoder.shape[1]))
    pair = np.sort(np.argsort(-lasting, kind="stable")[:2])
    names = tuple(equations.variables[k] for k in pair)
    views = {
        "Network": _seen(network, names, mean, encoder[:, pair]),
        "Equations": _seen(equations, names, 0.0, np.eye(encoder.shape[1])[:, pair]),
    }
    figure = Figure((WIDTH, 4.8), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (whose, report) in zip(panels, views.items(), strict=True):
        phase_portrait(report, axes)
        axes.set_title(f"{whose}: {axes.get_title().lower()}", fontsize=10)
    return figure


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


def spectrum_figure(explanation: Explanation) -> Figure:
    """Each POD mode's share of the variance, with the modes that the coordinates span in colour."""
    energies, kept = explanation.basis.energies.numpy(), len(explanation.system.names)
    shown = energies[:MOST_MODES].clip(1e-12)
    figure = Figure((WIDTH, 2.5), layout="constrained")
    axes = figure.add_subplot(xlabel="POD mode", ylabel="share of variance", yscale="log")
    modes = np.arange(1, len(shown) + 1)
    share = np.floor(1e3 * energies[:kept].sum()) / 1e3
    axes.bar(modes[:kept], shown[:kept], color=CHOSEN, label=f"kept: {share:.1%}")
    axes.bar(modes[kept:], shown[kept:], color="0.75")
    axes.set(xticks=modes, ylim=(10 ** np.floor(np.log10(shown.min() / 2)), 1.0))
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def loadings_figure(explanation: Explanation, level: str = "units") -> Figure:
    """How far the 40 most affected `"units"` or `"channels"` move per unit of each coordinate."""
    if level not in explanation.loadings:
        raise InputError(f"There are no {level!r}: pass one of {list(explanation.loadings)}.")
    rows = explanation.loadings[level]
    labels, table = list(next(iter(rows.values()))), [list(row.values()) for row in rows.values()]
    shown = np.sort(np.argsort(-np.linalg.norm(table, axis=0))[:MOST_LOADINGS])
    values, names = np.array(table)[:, shown], [labels[k][:24] for k in shown]
    longest = max(map(len, names))
    is_crowded = longest * len(names) > 70
    height = 0.9 + 0.3 * len(rows) + 0.07 * longest * is_crowded
    figure = Figure((WIDTH, height), layout="constrained")
    axes, top = figure.add_subplot(), abs(values).max() or 1.0
    image = axes.imshow(values, cmap="RdBu_r", clim=(-top, top), aspect="auto")
    axes.set_xticks(range(len(shown)), names, rotation=90 * is_crowded, parse_math=False)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_xlabel(level + f" ({len(shown)} of {len(labels)})" * (len(shown) < len(labels)))
    figure.colorbar(image, aspect=8, pad=0.02)
    return figure
