"""An explanation in words."""

from typing import TYPE_CHECKING

import numpy as np

from xai_rebel.analysis.verdict import LongRun
from xai_rebel.core import printing
from xai_rebel.core.data_fit import fit_lines
from xai_rebel.core.front import FAITHFUL, ROUGH, TrustLevel, r_squared
from xai_rebel.core.names import numbered
from xai_rebel.explanation.fidelity import Fidelity
from xai_rebel.fitting.confirmation import describe_gap

if TYPE_CHECKING:
    from xai_rebel.explanation.result import Explanation

OUTPUTS_SHOWN, INPUTS_SHOWN = 24, 4
FATES = {
    "fixed point": "settles to a fixed point",
    "oscillation": "oscillates",
    "chaos": "is chaotic",
    "divergent": "diverges",
    "undecided": "is undecided",
}


OPENINGS = {
    "trusted": "These equations can be trusted near the network's runs",
    "sketch": "Take these equations as a sketch only",
    "untrusted": "Do not trust these equations",
}


def trust_level(fidelity: Fidelity, network: LongRun, equations: LongRun) -> TrustLevel:
    error = max(fidelity.error, fidelity.long_run_error)
    if not error <= ROUGH:
        return "untrusted"
    is_flawed = fidelity.diverged_share or network.verdict != equations.verdict
    misses_output = not (fidelity.output_error or 0.0) <= ROUGH
    return "sketch" if is_flawed or misses_output or error > FAITHFUL else "trusted"


def trust(fidelity: Fidelity, network: LongRun, equations: LongRun) -> str:
    error = max(fidelity.error, fidelity.long_run_error)
    if fidelity.target == "output":
        output_error, whose = 0.0, "the variance of the network's outputs"
    else:
        output_error, whose = fidelity.output_error or 0.0, "the network's variance"
    finding = f"they reproduce {_share(error)} of {whose}"
    if not output_error <= max(error, FAITHFUL):
        finding += f" ({_share(output_error)} of its output's)"
    steps = fidelity.steps if error == fidelity.error else fidelity.long_run_steps
    finding += f" on runs of {steps} steps"
    flaws = []
    if fidelity.diverged_share:
        flaws.append(f"blow up on {fidelity.diverged_share:.0%} of the test runs")
    if network.verdict != equations.verdict:
        flaws.append("are not shown to share its long-run fate")
    finding += f", and {' and '.join(flaws) or 'share its long-run fate'}."
    return f"{OPENINGS[trust_level(fidelity, network, equations)]}: {finding}"


def _share(error: float) -> str:
    return f"{int(100 * np.clip(np.nan_to_num(1 - error), 0, 0.99))}%"


def describe(explanation: "Explanation") -> str:
    network, system = explanation.network, explanation.system
    lines = [
        explanation.trust,
        *fit_lines(network.data_fit),
        *describe_gap(explanation.solver_gap),
        "",
        f"{network.description or type(network).__name__}: "
        f"{explanation.size} terms in {len(system.names)} coordinates.",
        "",
        *(f"  {line}" for line in printing.lines(system)),
        *(line and f"  {line}" for line in output_lines(explanation)),
        *direction_lines(explanation),
        "",
        *_fidelity(explanation.fidelity, bool(system.input_names)),
        "",
        *_fates(explanation),
    ]
    if channels := explanation.loadings.get("channels"):
        lines += ["", "Strongest loadings on the observed channels:"]
        for coordinate, loadings in channels.items():
            strongest = sorted(loadings.items(), key=lambda pair: -abs(pair[1]))[:3]
            lines.append(
                f"  {coordinate}: " + ", ".join(f"{name} {value:+.2g}" for name, value in strongest)
            )
    return "\n".join(lines)


def output_lines(explanation: "Explanation") -> list[str]:
    """The output equations, and the start that they hold from."""
    output, names = explanation.model.output, explanation.system.names
    if output is None:
        return []
    labels = getattr(explanation.network, "output_names", ()) or numbered(
        "y", output.weights.shape[1]
    )
    pairs = zip(labels, printing.sums(output, printing.DIGITS), strict=True)
    lines = [f"{label} = {side}" for label, side in pairs]
    more = [f"and {len(lines) - OUTPUTS_SHOWN} more outputs"] * (len(lines) > OUTPUTS_SHOWN)
    start = ", ".join(map("{} = {:.4g}".format, names, explanation.start.tolist()))
    return ["", "After each step:", *lines[:OUTPUTS_SHOWN], *more, f"At the start: {start}"]


def direction_lines(explanation: "Explanation") -> list[str]:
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


def _fidelity(fidelity: Fidelity, is_driven: bool) -> list[str]:
    horizons = ", ".join(f"{h}: {r_squared(e)}" for h, e in fidelity.error_by_horizon.items())
    nudges = ", ".join(
        f"{n:g} sd: {r_squared(e)}" for n, e in fidelity.error_by_nudge.items() if not np.isnan(e)
    )
    long_run = "held-out inputs" if is_driven else "own run (fitted)"
    rows = {
        "new starts": f"{r_squared(fidelity.error)}; {fidelity.lost_to_reduction:.1%} is lost to "
        f"the reduction and {fidelity.lost_to_equations:.1%} to the equations",
        "by steps ahead": horizons,
        "by distance of start": nudges,
        long_run: f"{r_squared(fidelity.long_run_error)} over {fidelity.long_run_steps} steps",
        "attractors": f"Wasserstein distance {fidelity.attractor_distance:.2g} of the variance; "
        f"spectra overlap {fidelity.spectrum_overlap:.0%}",
    }
    if fidelity.output_error is not None and fidelity.target == "state":
        rows["network's output"] = r_squared(fidelity.output_error)
    if fidelity.output_equation_error is not None:
        rows["output equation"] = r_squared(fidelity.output_equation_error)
    return [f"  {label:21} {text}" for label, text in rows.items()]


def _fates(explanation: "Explanation") -> list[str]:
    network, equations = explanation.network_fate, explanation.model.fate
    lines = [
        f"The network {FATES[network.verdict]}. {network.reason}",
        f"The system of equations {FATES[equations.verdict]}. {equations.reason}",
    ]
    if explanation.input is not None:
        usual = explanation.encode_inputs(explanation.input).numpy()
        lines.insert(0, f"At the usual input, {np.round(usual, 4).tolist()}:")
    elif explanation.network.input_names:
        lines.insert(0, "No inputs were given, so the network's inputs were held at zero.")
    elif network.verdict == "divergent":
        lines.append("The equations explain only the part of its run before it leaves its range.")
    return lines + list(explanation.agreement.sentences[1:] if explanation.agreement else ())
