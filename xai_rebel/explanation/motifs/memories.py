"""Memories and rings, from the attractors that the equations have in each condition."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch

from xai_rebel.analysis.manifolds import SlowManifold
from xai_rebel.core.distances import spread_out
from xai_rebel.core.names import listed
from xai_rebel.explanation.interventions import Bench
from xai_rebel.explanation.motifs.motif import Motif, subject

if TYPE_CHECKING:
    from xai_rebel.explanation.result import Explanation

# A coordinate takes part if the states differ in it by this share of its standard deviation.
TAKES_PART = 0.3
RING_POINTS = 12


def memories(explanation: Explanation, bench: Bench) -> Iterator[Motif]:
    """Each is tested by putting the network into its states, and waiting."""
    names, spreads = np.array(explanation.system.names), bench.spreads
    for name, input, points, rings in _attractors(explanation):
        when = f" while {name}" if "=" in name else ""
        for ring in rings:
            own = names[ring.states.std(0) > TAKES_PART * spreads].tolist()
            points_on_it = torch.from_numpy(ring.states[spread_out(len(ring.states), RING_POINTS)])
            changes = bench.placed(points_on_it, input, bench.steps)
            test = bench.effect(f"Placing it around the ring for {bench.steps} steps", changes)
            text = f"{subject(own, 'hold')} an angle on a ring attractor{when}."
            details = {"condition": name, "drift_speed": ring.drift_speed}
            yield Motif("ring", tuple(own), text, test, details)
        if len(points) > 1 and (is_own := points.std(0) > TAKES_PART * spreads).any():
            own, changes = (
                names[is_own].tolist(),
                bench.placed(torch.from_numpy(points), input, bench.steps),
            )
            test = bench.effect(f"Placing it in each state for {bench.steps} steps", changes)
            text = f"{subject(own, 'hold')} one of {len(points)} memories{when}"
            if len(own) == 1:
                text += ", at " + listed([f"{x:.2g}" for x in np.sort(points[:, is_own][:, 0])])
            details = {"condition": name, "states": points.tolist()}
            yield Motif("memory", tuple(own), f"{text}.", test, details)


def _attractors(
    explanation: Explanation,
) -> Iterator[tuple[str, torch.Tensor, np.ndarray, list[SlowManifold]]]:
    """Each condition's name and the network's input, with the equations' points and rings."""
    network, equations = explanation.conditions, explanation.equations_conditions
    if network is not None and equations is not None:
        for theirs, ours in zip(network, equations, strict=True):
            rings = [one for one in ours.manifolds if one.type == "ring attractor"]
            yield ours.name, torch.from_numpy(theirs.input), ours.fixed_points, rings
    elif explanation.input is None and (report := explanation.equations_stability):
        points = [one.states[0] for one in report.attractors if one.type == "fixed point"]
        yield "no input", torch.empty(0).double(), np.array(points), []
