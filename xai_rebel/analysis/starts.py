"""Where the searches begin: around the states that the system's own run visits."""

from numbers import Integral
from typing import Any

import numpy as np
import torch

from xai_rebel.analysis.dynamics import Dynamics, length, thinned
from xai_rebel.core.errors import InputError

EARLY_STEPS = 360
SEED_TIMES = ((1, 4), (4, 24), (24, EARLY_STEPS))


def visited_states(dynamics: Dynamics, late: np.ndarray) -> np.ndarray:
    """The beginning of the own run, and as many of its late states if it keeps moving."""
    early = dynamics.run(dynamics.start[None], EARLY_STEPS)[0]
    if not len(late):
        # What a divergent run visits on its way out says nothing about where to look.
        early = early[length(early - dynamics.start) < 10 * (1 + length(dynamics.start))]
    return np.vstack([dynamics.start, early[1:], thinned(late, EARLY_STEPS)])


def checked_starts(
    dynamics: Dynamics, starts: Any, visited: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The states given, or that many from a Gaussian as wide as the run and at least the scale."""
    remedy = f"pass a positive number, or finite states as (start, {dynamics.size})"
    if isinstance(starts, Integral) and int(starts) > 0:
        width = np.maximum(visited.std(0), 1.0)
        return visited.mean(0) + width * rng.normal(size=(int(starts), dynamics.size))
    try:
        given = torch.as_tensor(starts, dtype=torch.float64).detach().cpu().numpy()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"Cannot read the starts: {remedy}.") from None
    if given.shape[1:] != (dynamics.size,) or not len(given) or not np.isfinite(given).all():
        shown = f"of shape {given.shape}" if given.ndim else starts
        raise InputError(f"Cannot use starts {shown}: {remedy}.")
    return given / dynamics.scale


def newton_seeds(dynamics: Dynamics, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each start, and three states along its run: runs linger near saddles and slow points."""
    paths = dynamics.run(starts, SEED_TIMES[-1][1], rough=True)
    times = np.column_stack([rng.integers(*span, len(starts)) for span in SEED_TIMES])
    picked = paths[np.arange(len(starts))[:, None], times].reshape(-1, dynamics.size)
    return np.vstack([starts, picked[length(picked) < 10 * (1 + length(starts).max())]])
