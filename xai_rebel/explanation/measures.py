"""The measures of fidelity, each with its value as text and with what it means."""

from typing import NamedTuple

import numpy as np

from xai_rebel.core.grading import r_squared
from xai_rebel.explanation.fidelity import Fidelity


class Measure(NamedTuple):
    name: str
    value: str
    meaning: str


def measures(fidelity: Fidelity, is_driven: bool) -> list[Measure]:
    return [
        *_on_test_runs(fidelity),
        *_in_the_long_run(fidelity, is_driven),
        *_of_the_output(fidelity),
    ]


def _on_test_runs(fidelity: Fidelity) -> list[Measure]:
    what = "outputs, each on its own scale" if fidelity.target == "output" else "state"
    horizons = (f"{h}: {r_squared(e)}" for h, e in fidelity.error_by_horizon.items())
    nudges = (
        f"{n:g} sd: {r_squared(e)}" for n, e in fidelity.error_by_nudge.items() if not np.isnan(e)
    )
    return [
        Measure(
            "test runs",
            f"{r_squared(fidelity.error)} over {fidelity.steps} steps",
            f"The equations get the start and the inputs of runs that the fit never saw, and run "
            f"uncorrected. R² is the share that they reproduce of the variance of the network's "
            f"{what}. 1 is perfect, and 0 is no better than a constant.",
        ),
        Measure(
            "coordinates alone",
            r_squared(fidelity.lost_to_reduction),
            "The same for the network's own states, projected on the coordinates. If this is low, "
            "more coordinates are needed, and not more terms.",
        ),
        Measure(
            "by steps ahead",
            ", ".join(horizons),
            "R² over only the first steps of the test runs. Under chaos it falls even for the "
            "right equations.",
        ),
        Measure(
            "by distance of start",
            ", ".join(nudges),
            "R² from starts moved off the network's usual states by so many standard deviations.",
        ),
    ]


def _in_the_long_run(fidelity: Fidelity, is_driven: bool) -> list[Measure]:
    run = f"{r_squared(fidelity.long_run_error)} over {fidelity.long_run_steps} steps"
    distance = fidelity.attractor_distance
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
            f"{fidelity.spectrum_overlap:.0%}",
            "The power that both have at the same frequencies. 100% is perfect.",
        ),
    ]


def _of_the_output(fidelity: Fidelity) -> list[Measure]:
    found = []
    if fidelity.output_error is not None and fidelity.target == "state":
        meaning = "The network's own readout, applied to the states that the equations predict."
        found.append(Measure("network's output", r_squared(fidelity.output_error), meaning))
    if fidelity.output_equation_error is not None:
        meaning = "The printed output equations on the test runs, with all outputs pooled."
        found.append(Measure("output equation", r_squared(fidelity.output_equation_error), meaning))
    return found
