"""Finds lone samples far from all others, of which one can spoil a least-squares fit.

They are named and not removed, because a coarsely sampled spike of the system looks the same.
"""

import numpy as np

from xai_rebel.core.trajectories import Trajectories

# In units of the range that holds nine tenths of a variable's samples.
FAR, MOST_NAMED = 1.5, 3


def describe_spikes(data: Trajectories) -> list[str]:
    """One sentence on the largest, or nothing."""
    spans = np.ptp(np.nanpercentile(np.concatenate(data.states), (5, 95), axis=0), axis=0)
    found = []
    for trial, states in enumerate(data.states):
        jumps = np.diff(states.numpy(), axis=0) / spans.clip(1e-300)
        heights = np.minimum(abs(jumps[:-1]), abs(jumps[1:])) * (jumps[:-1] * jumps[1:] < 0)
        where = f" of trial {trial}" * (len(data) > 1)
        found += [
            (heights[row, i], f"{data.names[i]} at sample {row + 1}{where}")
            for row, i in np.argwhere(heights > FAR)
        ]
    if not found:
        return []
    places = ", ".join(place for _, place in sorted(found, reverse=True)[:MOST_NAMED])
    return [f"Lone samples stand far out ({places}, counting from 0): if faulty, make them NaN."]
