"""Figures of a study's findings for one subject."""

import numpy as np
from matplotlib.figure import Figure

from xai_rebel.report.stability_figures import STABLE
from xai_rebel.studies.subject import Subject

MOST_ROWS, MOST_LABELS = 6, 60


def standing_figure(subject: Subject) -> Figure:
    """Each seed and each surrogate as a dot: for the nonlinear gain, and for each input."""
    panels = {"gain from nonlinear terms": lambda one: one.gain}
    for k, name in list(enumerate(subject.inputs))[: MOST_ROWS - 1]:
        panels[f"effect of {name}"] = lambda one, k=k: one.effects[k].size  # type: ignore[misc]
    figure = Figure((8.5, 1.3 * len(panels)), layout="constrained")
    for axes, (label, value) in zip(
        figure.subplots(len(panels), squeeze=False)[:, 0], panels.items(), strict=True
    ):
        for height, side, colour in ((0, subject.surrogates, "0.55"), (1, subject.seeds, STABLE)):
            axes.plot(list(map(value, side)), [height] * len(side), "o", color=colour, alpha=0.6)
        axes.set(yticks=(0, 1), yticklabels=("surrogates", "seeds"), ylim=(-0.6, 1.6))
        axes.set_xlabel(label, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def loadings_figure(subject: Subject) -> Figure | None:
    """The patterns that recur, with their range over seeds; None if there are none."""
    rows = {f"input {name}": found for name, found in subject.inputs.items()}
    if subject.verdict == "multistable":
        rows |= {f"attractor {k}": found for k, found in enumerate(subject.attractors, 1)}
    rows |= {f"mode {k}": found for k, found in enumerate(subject.modes, 1)}
    shown = [(label, found) for label, found in rows.items() if found.recurs][:MOST_ROWS]
    if not shown:
        return None
    figure, places = (
        Figure((8.5, 1.0 + 1.1 * len(shown)), layout="constrained"),
        np.arange(len(subject.regions)),
    )
    panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, (label, found) in zip(panels, shown, strict=True):
        median, low, high = np.array([(s.median, s.low, s.high) for s in found.loadings.values()]).T
        axes.bar(places, median, color=STABLE, alpha=0.7)
        axes.vlines(places, low, high, color="0.15", linewidth=1)
        axes.set_ylabel(label, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    every = -(-len(places) // MOST_LABELS)
    panels[-1].set_xticks(places[::every], subject.regions[::every], rotation=90, parse_math=False)
    return figure
