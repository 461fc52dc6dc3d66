"""An explanation in words."""

from typing import TYPE_CHECKING, Any

import numpy as np

from xai_rebel.core import printing
from xai_rebel.core.data_fit import fit_lines
from xai_rebel.core.front import r_squared
from xai_rebel.core.names import numbered
from xai_rebel.explanation.fidelity import Fidelity
from xai_rebel.fitting.confirmation import describe_gap

if TYPE_CHECKING:
    from xai_rebel.explanation.result import Explanation

OUTPUTS_SHOWN, INPUTS_SHOWN = 24, 4
# A term that fewer of the resamples keep is named.
FIRM = 0.75
NEW_RUNS = {"runs": "new starts", "trials": "held-out trials", "starts": "held-out starts"}
FATES = {
    "fixed point": "settles to a fixed point",
    "oscillation": "oscillates",
    "chaos": "is chaotic",
    "divergent": "diverges",
    "undecided": "is undecided",
}


def describe(explanation: Explanation) -> str:
    network, system = explanation.network, explanation.system
    lines = [
        *motif_lines(explanation),
        explanation.trust,
        *fit_lines(network.data_fit),
        *describe_gap(explanation.solver_gap),
        "",
        f"{network.description or type(network).__name__}: "
        f"{_counted(explanation.size, 'term')} in {_counted(len(system.names), 'coordinate')}.",
        "",
        *(f"  {line}" for line in printing.lines(system)),
        *(line and f"  {line}" for line in output_lines(explanation)),
        *direction_lines(explanation),
        *_doubtful_terms(explanation),
        "",
        *_fidelity(explanation.fidelity, bool(system.input_names)),
        "",
        *_fates(explanation),
        *condition_lines(explanation),
    ]
    if channels := explanation.loadings.get("channels"):
        lines += ["", "Strongest loadings on the observed channels:"]
        for coordinate, loadings in channels.items():
            pairs = ((explanation.label_of(name), value) for name, value in loadings.items())
            strongest = sorted(pairs, key=lambda pair: -abs(pair[1]))[:3]
            lines.append(
                f"  {coordinate}: " + ", ".join(f"{name} {value:+.2g}" for name, value in strongest)
            )
    return "\n".join(lines)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def motif_lines(explanation: Explanation) -> list[str]:
    lines = [
        f"{motif.text} (Tested on the network: {r_squared(motif.test.error)}.)"
        for motif in explanation.motifs
    ]
    return [*lines, ""] if lines else []


def output_lines(explanation: Explanation) -> list[str]:
    """The output equations, and the start that they hold from."""
    output, names = explanation.model.output, explanation.system.names
    if output is None:
        return []
    labels = explanation.output_labels or numbered("y", output.weights.shape[1])
    pairs = zip(labels, printing.sums(output, printing.DIGITS), strict=True)
    lines = [f"{label} = {side}" for label, side in pairs]
    more = [f"and {len(lines) - OUTPUTS_SHOWN} more outputs"] * (len(lines) > OUTPUTS_SHOWN)
    start = ", ".join(map("{} = {:.4g}".format, names, explanation.start.tolist(), strict=True))
    return ["", "After each step:", *lines[:OUTPUTS_SHOWN], *more, f"At the start: {start}"]


def direction_lines(explanation: Explanation) -> list[str]:
    if explanation.directions is None:
        return []
    table, labels = explanation.input_encoder.numpy(), explanation.network.input_names
    kind = "channels"
    if explanation.network.token_table() is not None:
        kind, labels = "tokens", numbered("token ", len(table))
    lines = ["", f"The inputs are directions among {len(table)} {kind}, with these extremes:"]
    for name, column in zip(explanation.system.input_names, table.T, strict=True):
        strongest = np.argsort(-np.abs(column), kind="stable")[:INPUTS_SHOWN]
        lines.append(f"  {name}: " + ", ".join(f"{labels[k]} {column[k]:+.2g}" for k in strongest))
    return lines


def condition_lines(explanation: Explanation) -> list[str]:
    network, equations = explanation.conditions, explanation.equations_conditions
    if network is None or equations is None:
        return []
    lines = ["", "With each condition's input held, the states of the trials go to:"]
    for k, one in enumerate(network):
        own, ours = network.summary(k), equations.summary(k)
        found = (
            f"{own} in both" if own == ours else f"in the network, {own}; in the equations, {ours}"
        )
        lines.append(f"  {one.name}: {found}")
    return lines


def _doubtful_terms(explanation: Explanation) -> list[str]:
    doubtful = [
        f"{term} in {name} ({share:.0%})"
        for name, terms in explanation.firmness.items()
        for term, share in terms.items()
        if share < FIRM
    ]
    return ["", f"Kept by few resamples: {', '.join(doubtful)}."] if doubtful else []


def _fidelity(fidelity: Fidelity, is_driven: bool) -> list[str]:
    def each(errors: dict[Any, float], unit: str = "") -> str:
        known = {key: error for key, error in errors.items() if not np.isnan(error)}
        return ", ".join(f"{key}{unit}: {r_squared(error)}" for key, error in known.items())

    split = ""
    if fidelity.error < 1:
        split = (
            f"; {fidelity.lost_to_reduction:.1%} is lost to the reduction and "
            f"{fidelity.lost_to_equations:.1%} to the equations"
        )
    rows = {NEW_RUNS[fidelity.where]: r_squared(fidelity.error) + split}
    if fidelity.choices is not None:
        rows["choices at the end"] = f"{int(100 * fidelity.choices)}% agree"
    if fidelity.scores is not None:
        rows["your score"] = "{:.4g} for the network, {:.4g} for the equations".format(
            *fidelity.scores
        )
    if len(errors := fidelity.error_by_output) > 1:
        worst = max(errors, key=errors.__getitem__)
        rows["worst output"] = each({worst: errors[worst]})
    rows["changed inputs"] = each(fidelity.error_by_inputs)
    rows["by steps ahead"] = each(fidelity.error_by_horizon)
    rows["by distance of start"] = each(fidelity.error_by_nudge, " sd")
    if fidelity.where == "runs":
        label = "held-out inputs" if is_driven else "own run (fitted)"
        rows[label] = f"{r_squared(fidelity.long_run_error)} over {fidelity.long_run_steps} steps"
    rows["attractors"] = (
        f"Wasserstein distance {fidelity.attractor_distance:.2g} of the variance; "
        f"spectra overlap {fidelity.spectrum_overlap:.0%}"
    )
    if fidelity.output_error is not None and fidelity.target == "state":
        rows["network's output"] = r_squared(fidelity.output_error)
    if fidelity.output_equation_error is not None and fidelity.target == "state":
        rows["output equation"] = r_squared(fidelity.output_equation_error)
    return [f"  {label:21} {text}" for label, text in rows.items() if text]


def _fates(explanation: Explanation) -> list[str]:
    network, equations = explanation.network_fate, explanation.model.fate
    lines = [
        f"The network {FATES[network.verdict]}. {network.reason}",
        f"The system of equations {FATES[equations.verdict]}. {equations.reason}",
    ]
    if explanation.input is not None:
        usual = explanation.encode_inputs(explanation.input).numpy()
        held = ", ".join(
            map("{} = {:.3g}".format, explanation.system.input_names, usual, strict=True)
        )
        lines.insert(0, f"At the usual input, {held}:")
    elif network.verdict == "divergent":
        lines.append("The equations explain only the part of its run before it leaves its range.")
    return lines + list(explanation.agreement.sentences[1:] if explanation.agreement else ())
