"""A Fit in sentences."""

from typing import TYPE_CHECKING

import numpy as np

from xai_rebel.core import printing
from xai_rebel.core.front import r_squared
from xai_rebel.fitting.confirmation import describe_gap
from xai_rebel.fitting.interpolation import describe_inputs
from xai_rebel.fitting.outliers import describe_outliers

if TYPE_CHECKING:
    from xai_rebel.identification.fit import Fit


def describe(fit: Fit) -> str:
    notes = _cautions(fit) if fit.size else [_without_terms(fit)]
    notes += _findings(fit) + describe_inputs(fit.system) + describe_outliers(fit.outliers)
    equations = [f"  {line}" for line in printing.lines(fit.system, fit.model.digits)]
    return "\n".join([*_figures(fit), *notes, "", *equations, *_table(fit)])


def _figures(fit: Fit) -> list[str]:
    model, held_out = fit.model, fit.held_out
    unseen = (
        f"Fitted without {held_out.samples} held-out samples, and run through them "
        f"{held_out.horizon} steps at a time: {r_squared(fit.held_out_error)}."
    )
    if model.run_error is None:  # saved before one whole run was measured
        return [f"{fit.size} terms. {unseen}"]
    pairs = zip(fit.system.names, fit.system.start.tolist(), strict=True)
    start = ", ".join(f"{name} = {value:.{model.digits}g}" for name, value in pairs)
    run = f"One run from {start}" + ", and one through each other trial" * (len(fit.data) > 1)
    # Once a run has lost the data, its R² depends on rounding.
    is_lost = 0.5 <= model.run_error < np.inf and model.steps_followed < len(fit.data.states[0]) - 1
    outcome = f"leaves the data after {model.steps_followed} steps" if is_lost else None
    seen = f"{run}: {outcome or r_squared(model.run_error)}."
    if model.training_error != model.run_error:
        seen += f" Restarted every {fit.horizon} steps: {r_squared(model.training_error)}."
    return [f"{fit.size} terms. {unseen}", seen]


def _without_terms(fit: Fit) -> str:
    if fit.front[-1].system.size:
        return "This model holds every variable constant: it is the baseline for the larger ones."
    if fit.dynamics_found:
        return "No equations were found, but the data are neither white noise nor a random walk."
    if fit.noise and any(fit.noise.diffusion):
        return "No dynamics were found: no term explains the data better than a random walk."
    return "No dynamics were found: no term explains the data better than a constant."


def _cautions(fit: Fit) -> list[str]:
    held_out, error = fit.held_out, fit.held_out_error
    cautions = {
        "Do not trust these equations: they miss most of what the data do.": (
            fit.trust_level == "untrusted"
        ),
        "The held-out data barely move, so they are a weak test: the error there is "
        f"{100 * error * held_out.variance:.2g}% of the whole series' variance.": (
            held_out.barely_moves
        ),
        "There they do no better than standing still.": (
            not held_out.barely_moves and error > 0.9 * held_out.baseline
        ),
        f"Noise alone limits the fit to about {r_squared(held_out.noise)}.": held_out.noise > 0.01,
        "Run far past the data, the equations grow without bound.": not fit.model.is_bounded,
    }
    return [text for text, applies in cautions.items() if applies] + describe_gap(fit.solver_gap)


def _findings(fit: Fit) -> list[str]:
    """The hidden variables, the kinds of noise, and what a misfit points to."""
    findings, noise = [], fit.noise
    if fit.hidden:
        findings.append(f"Added as unmeasured variables: {', '.join(fit.hidden)}.")
    if noise is None:
        return findings
    kinds = {"measurement noise": noise.observation_std, "process noise": noise.diffusion}
    found = [
        f"{kind} ({', '.join(f'{level:.2g}' for level in levels)})"
        for kind, levels in kinds.items()
        if any(levels)
    ]
    if found:
        findings.append(f"Found {' and '.join(found)}.")
    if not noise.misfit:
        return findings
    cause = "a variable or an input was not measured, or the library lacks a term"
    if fit.system.kind == "flow" and not noise.is_resolved:
        cause = f"the sampling is too coarse, or {cause}"
    if fit.trust_level == "trusted":
        return [*findings, "What remains is misfit and not noise, so the terms are approximate."]
    return [*findings, f"Earlier samples predict what the equations miss. Probably {cause}."]


def _table(fit: Fit) -> list[str]:
    rows = [("equation", "term", "coefficient", "firmness", "")]
    for term in fit.terms:
        spread = np.ptp(term.interval) / 2
        rivals = ", ".join(term.interchangeable[:3])
        note = f"the data can't tell it from {rivals}" if rivals else ""
        value = f"{term.coefficient:.4g} ± {spread:.2g}"
        rows.append((term.equation, term.term, value, f"{term.firmness:.2f}", note))
    return ["", *printing.aligned(rows)] if fit.terms else []
