"""The measures of fidelity, each with its value as text and with what it means."""

from typing import Any, NamedTuple

import numpy as np

from xai_rebel.core.grading import r_squared
from xai_rebel.explanation.fidelity import Fidelity
from xai_rebel.explanation.wording import NEW_RUNS

# What the equations are given in the test, by `Fidelity.where`.
TESTS = {
    "trials": "the inputs of given trials that were kept out of the fit",
    "starts": "given or inferred states that were kept out of the fit",
    "runs": "new starts near the network's own runs",
}
WORST_OUTPUTS = 4


class Measure(NamedTuple):
    """A measure that was not taken has an empty value."""

    name: str
    value: str
    meaning: str


def measures(fidelity: Fidelity, is_driven: bool) -> list[Measure]:
    every = [
        _headline(fidelity),
        *_on_the_task(fidelity),
        *_of_the_outputs(fidelity),
        *_where_the_error_arises(fidelity),
        *_in_the_long_run(fidelity, is_driven),
    ]
    return [measure for measure in every if measure.value]


def _headline(fidelity: Fidelity) -> Measure:
    what = "outputs, each on its own scale" if fidelity.target == "output" else "state"
    return Measure(
        NEW_RUNS[fidelity.where],
        f"{r_squared(fidelity.error)} over {fidelity.steps} steps",
        f"The equations get {TESTS[fidelity.where]}, and run uncorrected. R² is the share that "
        f"they reproduce of the variance of the network's {what}. 1 is perfect, and 0 is no "
        "better than a constant.",
    )


def _on_the_task(fidelity: Fidelity) -> list[Measure]:
    choices, scores = fidelity.choices, fidelity.scores
    return [
        Measure(
            "choices at the end",
            "" if choices is None else f"{int(100 * choices)}% agree",
            "The share of held-out trials that end with the same largest output in both, or with "
            "the same sign if there is one output. Trials on which the network is nearly "
            "undecided are left out. This matters only if your task is read that way.",
        ),
        Measure(
            "your score",
            "{:.4g} for the network, {:.4g} for the equations".format(*scores) if scores else "",
            "The function that you passed as score, on held-out trials. Higher is better.",
        ),
    ]


def _of_the_outputs(fidelity: Fidelity) -> list[Measure]:
    errors = fidelity.error_by_output
    worst = sorted(errors, key=lambda name: -errors[name])[:WORST_OUTPUTS]
    which = f"the {len(worst)} worst of {len(errors)}" if len(errors) > len(worst) else "all"
    found = [
        Measure(
            "by output",
            _listed({name: errors[name] for name in worst}) if len(errors) > 1 else "",
            f"Each output alone, since a good total can hide a bad one. These are {which} "
            "outputs that vary, the worst first.",
        )
    ]
    if fidelity.target == "state" and fidelity.output_error is not None:
        meaning = "The network's own readout, applied to the states that the equations predict."
        found.append(Measure("network's output", r_squared(fidelity.output_error), meaning))
    if fidelity.target == "state" and fidelity.output_equation_error is not None:
        meaning = "The printed output equations on the test runs, with all outputs pooled."
        found.append(Measure("output equation", r_squared(fidelity.output_equation_error), meaning))
    return found


def _where_the_error_arises(fidelity: Fidelity) -> list[Measure]:
    return [
        Measure(
            "changed inputs",
            _listed(fidelity.error_by_inputs),
            "Held-out trials, stretched in time or with their graded inputs scaled up or down, "
            "and given to both. A low figure means that the equations hold only at the given "
            "pace or strength.",
        ),
        Measure(
            "coordinates alone",
            r_squared(fidelity.lost_to_reduction),
            "The network's own states, projected on the coordinates, in place of the equations' "
            "run. If this is low, more coordinates are needed, and not more terms.",
        ),
        Measure(
            "by steps ahead",
            _listed(fidelity.error_by_horizon),
            "R² over only the first steps of the test runs. Under chaos it falls even for the "
            "right equations.",
        ),
        Measure(
            "by distance of start",
            _listed({f"{nudge:g} sd": error for nudge, error in fidelity.error_by_nudge.items()}),
            "R² from starts moved off the network's usual states by so many standard deviations.",
        ),
    ]


def _in_the_long_run(fidelity: Fidelity, is_driven: bool) -> list[Measure]:
    # On trials or from given starts, the long runs are those of the headline.
    run = f"{r_squared(fidelity.long_run_error)} over {fidelity.long_run_steps} steps"
    run, distance = run if fidelity.where == "runs" else "", fidelity.attractor_distance
    return [
        Measure("held-out inputs", run, "Whole runs under inputs that were set aside.")
        if is_driven
        else Measure("own run (fitted)", run, "The run from the network's start. The fit saw it."),
        Measure(
            "distance of attractors",
            f"{distance:.2g}" if distance <= 1 else "over 1",
            "How far apart the states lie that both visit in the long run, whatever their order: "
            "the squared Wasserstein distance as a share of the variance. 0 is perfect.",
        ),
        Measure(
            "overlap of spectra",
            f"{int(100 * fidelity.spectrum_overlap)}%",
            "The power that both have at the same frequencies. 100% is perfect.",
        ),
    ]


def _listed(errors: dict[Any, float]) -> str:
    """NaN stands for runs that the network itself could not make."""
    return ", ".join(f"{key}: {r_squared(e)}" for key, e in errors.items() if not np.isnan(e))
