"""Figures of a drift posterior. Each function returns a Matplotlib figure and writes nothing."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from scipy.stats import chi2, norm

from xai_rebel.core.equations import Equations
from xai_rebel.drift.filters import Filter, estimate_states
from xai_rebel.drift.posterior import DriftPosterior
from xai_rebel.explanation.second_opinion import BAND, SecondOpinion

GRID = 60
ELLIPSES = 25
MARGINALS = 4
COLOURS: dict[Filter, str] = {"extended": "C0", "ensemble": "C1"}


def posterior_figures(
    posterior: DriftPosterior, truth: Equations | None = None
) -> dict[str, Figure]:
    """Every figure of a posterior, by a name fit for a file."""
    return {
        "data": data_figure(posterior),
        "loss": loss_figure(posterior),
        "drift": drift_figure(posterior, truth),
        "likelihoods": likelihood_figure(posterior, truth),
        "coefficients": coefficient_figure(posterior),
        "states": state_figure(posterior),
    }


def data_figure(posterior: DriftPosterior) -> Figure:
    data = posterior.observed.data
    figure, axes = _panels(len(data.names), 1, 8.0, 2.0, "Samples")
    for channel, ax in enumerate(axes[:, 0]):
        for trial, values in enumerate(data.states):
            ax.plot(data.time_of(trial), values[:, channel], ".", markersize=3)
        ax.set(ylabel=data.names[channel])
    axes[-1, 0].set(xlabel="time")
    return figure


def loss_figure(posterior: DriftPosterior) -> Figure:
    figure, [[ax]] = _panels(1, 1, 5.5, 3.5, "Loss while the diffusion is lowered")
    ax.plot(posterior.losses, "o-")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="round", ylabel="−log posterior density")
    return figure


def drift_figure(posterior: DriftPosterior, truth: Equations | None = None) -> Figure:
    """The learned drift and its uncertainty; given the `truth`, also that and the error.

    With three variables it shows the slice through the third one's median.
    """
    names, path = posterior.system.names, np.concatenate(posterior.states().means)
    low, high = posterior.data_range(0.1)
    ticks = [*np.linspace(low, high, GRID).T[:2], *np.median(path[:, 2:], 0)[:, None]]
    points = np.stack(np.meshgrid(*ticks), -1).squeeze(tuple(range(2, len(names))))
    mean, std = posterior.mean(points), posterior.std(points)
    true = None if truth is None else truth.field(torch.from_numpy(points)).numpy()
    label = "d{}/dt" if posterior.system.kind == "flow" else "change of {}"
    if len(names) == 1:
        figure, [[ax]] = _panels(1, 1, 6.0, 4.0, "Drift with its 90% band")
        _band(ax, points[:, 0], mean[:, 0], std[:, 0], "learned")
        if true is not None:
            ax.plot(points, true, "k--", label="true")
        ax.set(xlabel=names[0], ylabel=label.format(names[0]))
        ax.legend()
        return figure
    maps = {"learned": mean, "standard deviation": std}
    if true is not None:
        maps = {"true": true, "learned": mean, "|error|": abs(mean - true), **maps}
    cut = f" at {names[2]} = {ticks[2][0]:.3g}" if len(names) > 2 else ""
    figure, axes = _panels(len(names), len(maps), 3.7, 3.0, f"Drift{cut}, and the path (black)")
    for i, row in enumerate(axes):
        top = abs(mean if true is None else true)[..., i].max()
        doubt = max(values[..., i].max() for values in maps.values() if values.min() >= 0)
        for ax, (title, values) in zip(row, maps.items(), strict=True):
            signed = title in ("true", "learned")
            colours, limits = ("RdBu_r", (-top, top)) if signed else ("YlOrBr", (0, doubt))
            mesh = ax.pcolormesh(*ticks[:2], values[..., i], cmap=colours, clim=limits)
            ax.plot(*path.T[:2], "k.", markersize=1)
            ax.set(title=f"{label.format(names[i])}: {title}", xlabel=names[0], ylabel=names[1])
            figure.colorbar(mesh)
    return figure


def likelihood_figure(posterior: DriftPosterior, truth: Equations | None = None) -> Figure:
    """The log-likelihood of the learned drift, and of the true one, under both filters."""
    systems = {"learned": posterior.system} | ({} if truth is None else {"true": truth})
    figure, [[ax]] = _panels(1, 1, 6.0, 1.2 + len(systems), "Marginal log-likelihood")
    for name, system in systems.items():
        for method, colour in COLOURS.items():
            model = (system, posterior.observed, posterior.noise)
            value = estimate_states(*model, method, seed=posterior.seed).log_likelihood
            row = f"{name} drift, {method} filter"
            ax.plot(value, row, "o", color=colour)
            ax.annotate(f"{value:.1f}", (value, row), (7, -3), textcoords="offset points")
    ax.margins(0.25)
    ax.invert_yaxis()
    return figure


def coefficient_figure(posterior: DriftPosterior) -> Figure:
    """Per equation: the weights' decay with frequency, and the best-known coefficients."""
    names, prior = posterior.system.names, posterior.prior
    moments = (posterior.coefficient_mean, posterior.coefficient_std, prior.weight_std())
    mean, std, scale = (values.reshape(len(names), -1) for values in moments)
    frequency = np.linalg.norm(prior.frequencies() * prior.length_scale, axis=1)
    order, beta = np.argsort(frequency), np.linspace(-4, 4, 1601)
    figure, axes = _panels(len(names), 2, 5.0, 3.0, "Coefficients")
    for i, (decay, marginals) in enumerate(axes):
        decay.semilogy(frequency[order], scale[i, order], "k", label="prior standard deviation")
        decay.plot(frequency, scale[i] * std[i], ".", label="posterior standard deviation")
        decay.plot(frequency, scale[i] * abs(mean[i]), "x", markersize=4, label="|posterior mean|")
        decay.set(xlabel="frequency × length scale", ylabel=f"weight in {names[i]}")
        marginals.plot(beta, norm.pdf(beta), "k--", label="prior")
        for term in np.argsort(std[i])[:MARGINALS]:
            if posterior.chains is None:
                marginals.plot(beta, norm.pdf(beta, mean[i, term], std[i, term]), label=f"β{term}")
            else:
                draws = posterior.draws[..., i * len(order) + term].ravel()
                marginals.hist(draws, 30, density=True, histtype="step", label=f"β{term}")
        marginals.set(xlabel="coefficient", ylabel="density")
        marginals.legend(fontsize="small")
    axes[0, 0].legend(fontsize="small")
    return figure


def state_figure(
    posterior: DriftPosterior, trial: int = 0, truth: np.ndarray | None = None
) -> Figure:
    """Filtered states with 90% bands and ellipses. `truth` is the trial's `(time, state)`."""
    observed, names, states = (
        posterior.observed,
        posterior.system.names,
        posterior.states("extended"),
    )
    means, covariances = states.means[trial], states.covariances[trial]
    time, samples = observed.data.time_of(trial), observed.data.states[trial].numpy()
    figure = Figure((11.0, 2.0 * len(names) + 0.8), layout="constrained")
    figure.suptitle("Filtered states, with 90% bands" + " and ellipses" * (len(names) > 1))
    axes = figure.subplot_mosaic([[n, n, "the plane" if len(names) > 1 else n] for n in names])
    for i, name in enumerate(names):
        for channel in np.flatnonzero((observed.readout == np.eye(len(names))[i]).all(1)):
            axes[name].plot(
                time, samples[:, channel], ".", markersize=2.5, color="0.55", label="samples"
            )
        _band(axes[name], time.numpy(), means[:, i], np.sqrt(covariances[:, i, i]), "filtered")
        if truth is not None:
            axes[name].plot(time, truth[:, i], "k--", linewidth=1, label="true")
        axes[name].set(ylabel=name, xlabel="time" * (name == names[-1]))
    axes[names[0]].legend(fontsize="small")
    if plane := axes.get("the plane"):
        plane.plot(*means.T[:2], linewidth=1)
        for k in np.linspace(0, len(means) - 1, ELLIPSES).astype(int):
            variances, vectors = np.linalg.eigh(covariances[k, :2, :2])
            width, height = 2 * np.sqrt(chi2.ppf(0.9, 2) * variances.clip(0))
            angle = np.degrees(np.arctan2(vectors[1, 0], vectors[0, 0]))
            plane.add_patch(
                Ellipse(tuple(means[k, :2]), width, height, angle=angle, alpha=0.4, color="C1")
            )
        plane.set(xlabel=names[0], ylabel=names[1])
    return figure


def second_opinion_figure(opinion: SecondOpinion) -> Figure:
    """Per equation: its gap to the Gaussian process, and where it lies outside the band."""
    names, states = opinion.variables, opinion.states
    figure, axes = _panels(len(names), 2, 4.8, 2.6, "Where the equations leave the 90% band")
    for i, (gaps, places) in enumerate(axes):
        outside, gap = opinion.excess[:, i] > 0, (opinion.equations - opinion.mean)[:, i]
        gaps.vlines(opinion.mean[:, i], *np.outer([-BAND, BAND], opinion.std[:, i]), alpha=0.15)
        across = (i + 1) % len(names)
        for chosen, colour, label in ((~outside, "0.4", "inside"), (outside, "C3", "outside")):
            gaps.scatter(opinion.mean[chosen, i], gap[chosen], 4, colour, label=label)
            places.scatter(states[chosen, i], states[chosen, across], 4, colour)
        gaps.set(xlabel=f"change of {names[i]} by the Gaussian process", ylabel="equations' gap")
        places.set(xlabel=names[i], ylabel=names[across])
    axes[0, 0].legend(fontsize="small")
    return figure


def _panels(
    rows: int, columns: int, width: float, height: float, title: str
) -> tuple[Figure, np.ndarray]:
    figure = Figure((columns * width, rows * height + 0.4), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(rows, columns, squeeze=False)


def _band(ax: Axes, x: np.ndarray, mean: np.ndarray, std: np.ndarray, label: str) -> None:
    ax.plot(x, mean, label=label)
    ax.fill_between(x, mean - BAND * std, mean + BAND * std, alpha=0.3)
