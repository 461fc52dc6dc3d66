"""Figures of a Fit or an Explanation. Each function returns a Matplotlib figure."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from xai_rebel.core.errors import InputError
from xai_rebel.explanation.result import Explanation
from xai_rebel.identification.fit import Fit

TRUTH, MODEL, CHOSEN = "0.45", "#d55e00", "#0072b2"
WIDTH = 9.0
MOST_PANELS, MOST_SAMPLES, MOST_MODES, MOST_LOADINGS = 6, 20_000, 20, 40
# Fewer samples than this are drawn as dots.
SPARSE = 150


@dataclass(frozen=True)
class _Runs:
    """What is to be explained beside the equations' free run, both as `(time, variable)`."""

    source: str
    time: np.ndarray
    truth: np.ndarray
    model: np.ndarray

    @classmethod
    def of(cls, result: Fit | Explanation, trial: int) -> "_Runs":
        data = result.data if isinstance(result, Fit) else result.runs
        if not 0 <= trial < len(data):
            raise InputError(f"There is no trial {trial}: pass 0 to {len(data) - 1}.")
        time, truth = data.time_of(trial)[:MOST_SAMPLES], data.states[trial][:MOST_SAMPLES]
        if isinstance(result, Explanation):
            source, truth = "network", result.basis.encode(truth)
            start = truth[0]
        else:
            # The fit has estimated the first trial's start, which noise and gaps hide.
            first = truth[truth.isfinite().int().argmax(0), torch.arange(truth.shape[1])]
            source, start = "data", first if trial else result.system.start
        model = result.system.run(start[None], len(time), data.inputs[trial][None], time.numpy())
        return cls(source, time.numpy(), truth.numpy(), model[0].numpy())

    def draw(self, axes: Axes, across: int | None, up: int) -> None:
        """One variable against another or against time. A run that blows up leaves the view."""
        dots = self.source == "data" and len(self.time) < SPARSE
        lines = (
            (self.truth, {"color": TRUTH, "lw": 0 if dots else 2.0, "marker": "o" * dots, "ms": 3}),
            (self.model, {"color": MODEL, "lw": 1.1}),
        )
        for (states, style), label in zip(lines, (self.source, "equations"), strict=True):
            x = self.time if across is None else states[:, across]
            axes.plot(x, states[:, up], label=label, **style)
        axes.set_ylim(self._limits(up))
        axes.set_xlim(self.time[[0, -1]] if across is None else self._limits(across))
        axes.spines[["top", "right"]].set_visible(False)

    def _limits(self, variable: int) -> tuple[float, float]:
        truth, model = self.truth[:, variable], self.model[:, variable]
        low, high = np.nanmin(truth), np.nanmax(truth)
        span = high - low or abs(high) or 1.0
        seen = np.clip(np.concatenate([truth, model]), low - span, high + span)
        return np.nanmin(seen) - 0.06 * span, np.nanmax(seen) + 0.06 * span


def run_figure(result: Fit | Explanation, trial: int = 0) -> Figure:
    """One uninterrupted free run against the data or the network: over time and in phase space.

    It shows the first six variables and the first 20,000 samples of the trial.
    """
    runs, names = _Runs.of(result, trial), result.system.names[:MOST_PANELS]
    figure = Figure((WIDTH, max(3.2, 0.9 + 0.95 * len(names))), layout="constrained")
    grid = figure.add_gridspec(len(names), 2, width_ratios=(5, 3))
    for k, name in enumerate(names):
        axes = figure.add_subplot(grid[k, 0] if len(names) > 1 else grid[:])
        runs.draw(axes, None, k)
        axes.set_ylabel(name, rotation=0 if len(name) < 4 else 90, ha="center", labelpad=8)
        axes.tick_params(labelbottom=name == names[-1])
    axes.set_xlabel("step" if result.system.kind == "map" and result.system.dt == 1 else "time")
    if len(names) > 1:
        plane = figure.add_subplot(grid[:, 1], xlabel=names[0], ylabel=names[1], box_aspect=1)
        runs.draw(plane, 0, 1)
    handles, labels = axes.get_legend_handles_labels()
    if (lost := np.isnan(runs.model[:, 0])).any():
        labels[1] += f" (diverge at {runs.time[lost.argmax()]:g})"
    figure.legend(handles, labels, loc="outside upper left", ncols=2, frameon=False)
    return figure


def front_errors(result: Fit | Explanation) -> list[float]:
    """Each model's 1 − R² on runs that it was not fitted to."""
    if isinstance(result, Fit):
        return [point.held_out_error for point in result.front]
    return [point.fidelity.error for point in result.front]


def front_figure(result: Fit | Explanation) -> Figure:
    """Size against error. Errors above 10, and runs that diverge, are triangles at the top."""
    errors, sizes = np.array(front_errors(result)), [p.system.size for p in result.front]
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
    axes.set_xticks(modes)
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
    height = 0.9 + 0.3 * len(rows) + 0.07 * max(map(len, names))
    figure = Figure((WIDTH, height), layout="constrained")
    axes, top = figure.add_subplot(), abs(values).max() or 1.0
    image = axes.imshow(values, cmap="RdBu_r", clim=(-top, top), aspect="auto")
    axes.set_xticks(range(len(shown)), names, rotation=90, parse_math=False)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_xlabel(level + f" ({len(shown)} of {len(labels)})" * (len(shown) < len(labels)))
    figure.colorbar(image, aspect=8, pad=0.02)
    return figure
