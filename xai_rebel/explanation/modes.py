"""The POD of a network's runs, and how many of its modes to try."""

import numpy as np
import torch

from xai_rebel.core.pod import Basis, pod
from xai_rebel.explanation.probing import Runs
from xai_rebel.explanation.readability import PRICE_OF_A_TERM

USUAL_MODES, MOST_MODES, ENCODER_MODES, MOST_RANKS = 10, 16, 6, 4


def leading_modes(groups: list[Runs], modes: int | None) -> tuple[Basis, list[int]]:
    """The POD in which each group counts equally, and the numbers of modes worth trying."""
    states = np.vstack([runs.states.reshape(-1, runs.states.shape[2]) for runs in groups])
    sizes = [runs.states[..., 0].size for runs in groups]
    weights = np.repeat(
        [1 / (n * runs.variance) for n, runs in zip(sizes, groups, strict=True)], sizes
    )
    width = min((modes or MOST_MODES) + ENCODER_MODES, states.shape[1])
    basis = pod(torch.from_numpy(states), max(width, modes or 0), weights=torch.from_numpy(weights))
    if modes is not None:
        return basis, [modes]
    energies = basis.energies.numpy()[:USUAL_MODES]
    largest = max(int((energies > 1.5 * PRICE_OF_A_TERM).sum()), 1)
    smallest = min(int((energies.cumsum() < 0.88).sum()) + 1, largest)
    ranks = np.linspace(smallest, largest, min(MOST_RANKS, largest - smallest + 1))
    return basis, [round(rank) for rank in ranks]
