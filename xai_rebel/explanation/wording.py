"""An explanation in words."""

from typing import TYPE_CHECKING

import numpy as np

from xai_rebel.analysis.verdict import LongRun
from xai_rebel.core import printing
from xai_rebel.core.front import r_squared
from xai_rebel.explanation.fidelity import Fidelity
from xai_rebel.fitting.confirmation import describe_gap

if TYPE_CHECKING:
    from xai_rebel.explanation.result import Explanation

FAITHFUL, ROUGH = 0.1, 0.35
FATES = {
    "fixed point": "settles to a fixed point",
    "oscillation": "oscillates",
    "chaos": "is chaotic",
    "divergent": "diverges",
    "undecided": "is undecided",
}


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
    if not error <= ROUGH:
        return f"Do not trust these equations: {finding}"
    if flaws or error > FAITHFUL or not output_error <= ROUGH:
        return f"Take these equations as a sketch only: {finding}"
    return f"These equations can be trusted near the network's runs: {finding}"


def _share(error: float) -> str:
    return f"{int(100 * np.clip(np.nan_to_num(1 - error), 0, 0.99))}%"


def describe(explanation: "Explanation") -> str:
    network, system = explanation.network, explanation.system
    lines = [
        explanation.trust,
        *describe_gap(explanation.solver_gap),
        "",
        f"{getattr(network, 'description', type(network).__name__)}: "
        f"{explanation.size} terms in {len(system.names)} coordinates.",
        "",
        *(f"  {line}" for line in printing.lines(system)),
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
    if fidelity.output_error is not None:
        rows["network's output"] = r_squared(fidelity.output_error)
    return [f"  {label:21} {text}" for label, text in rows.items()]


def _fates(explanation: "Explanation") -> list[str]:
    network, equations = explanation.network_fate, explanation.model.fate
    lines = [
        f"The network {FATES[network.verdict]}. {network.reason}",
        f"The system of equations {FATES[equations.verdict]}. {equations.reason}",
    ]
    if explanation.input is not None:
        lines.insert(0, f"At the usual input, {np.round(explanation.input.numpy(), 4).tolist()}:")
    elif explanation.network.input_names:
        lines.insert(0, "No inputs were given, so the network's inputs were held at zero.")
    elif network.verdict == "divergent":
        lines.append("The equations explain only the part of its run before it leaves its range.")
    return lines + list(explanation.agreement.sentences[1:] if explanation.agreement else ())
