"""Where the searches begin: at the states that runs visit, and from the points already found."""

from numbers import Integral
from typing import Any

import numpy as np
import torch

from xai_rebel.analysis.dynamics import Dynamics, length, thinned
from xai_rebel.core.errors import InputError

EARLY_STEPS = 360
SEED_TIMES = ((1, 4), (4, 24), (24, EARLY_STEPS))
# The runs for the seeds are made in pieces of so many steps.
PIECE = 32
# The fixed or slow points to set out from in one round, and the seeds for each.
MOST_LANDMARKS, SEEDS_PER_LANDMARK = 4, 16
# Starts are spread among the attractors within so many radii of their cloud.
REACH = 10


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
    if is_count(starts):
        width = np.maximum(visited.std(0), 1.0)
        return visited.mean(0) + width * rng.normal(size=(int(starts), dynamics.size))
    return checked_states(dynamics, starts, "starts", "a positive number, or ")


def is_count(starts: Any) -> bool:
    return isinstance(starts, Integral) and int(starts) > 0


def checked_states(dynamics: Dynamics, states: Any, name: str, otherwise: str = "") -> np.ndarray:
    """A user's `(state, variable)` in scaled units."""
    remedy = f"pass {otherwise}finite states as (state, {dynamics.size})"
    try:
        given = torch.as_tensor(states, dtype=torch.float64).detach().cpu().numpy()
    except TypeError, ValueError, RuntimeError:
        raise InputError(f"Cannot read the {name}: {remedy}.") from None
    if given.shape[1:] != (dynamics.size,) or not len(given) or not np.isfinite(given).all():
        shown = f"of shape {given.shape}" if given.ndim else states
        raise InputError(f"Cannot use {name} {shown}: {remedy}.")
    return given / dynamics.scale


def spread_among(
    starts: np.ndarray, attractors: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """The starts, with the mean and the covariance of the attractors' centres added.

    In many dimensions a Gaussian cloud is thin along any one direction, such as the one that
    parts two basins. Left as it is, it would give all its starts to the basin that it lies in.
    None if there is only one attractor within reach.
    """
    centre = starts.mean(0)
    near = attractors[length(attractors - centre) < REACH * length(starts.std(0))]
    if len(near) < 2:
        return None
    mixtures = rng.normal(size=(len(starts), len(near))) / np.sqrt(len(near))
    return starts - centre + near.mean(0) + mixtures @ (near - near.mean(0))


def newton_seeds(dynamics: Dynamics, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each start, and three states along its run: runs linger near saddles and slow points."""
    times = np.column_stack([rng.integers(*span, len(starts)) for span in SEED_TIMES])
    picked = _states_at(dynamics, starts, times).reshape(-1, dynamics.size)
    return np.vstack([starts, picked[length(picked) < 10 * (1 + length(starts).max())]])


def _states_at(dynamics: Dynamics, starts: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The states at `(run, time)`. Each run stops soon after its last."""
    picked, now = np.full((*times.shape, dynamics.size), np.nan), starts.copy()
    for first in range(0, times.max(), PIECE):
        going = np.flatnonzero((times.max(1) > first) & np.isfinite(now[:, 0]))
        if not len(going):
            break
        paths, ahead = dynamics.run(now[going], PIECE + 1, rough=True), times[going] - first
        runs, which = np.nonzero((ahead > 0) & (ahead <= PIECE))
        picked[going[runs], which], now[going] = paths[runs, ahead[runs, which]], paths[:, -1]
    return picked


def among(found: np.ndarray, seeds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Points between and beyond known fixed points: saddles lie between the states they divide."""
    if not len(found):
        return found
    count = len(seeds) // 2
    first, second = (found[rng.integers(len(found), size=count)] for _ in range(2))
    shares = rng.normal(0.5, 0.3, (count, 1))
    reach = np.maximum(seeds.std(0), 1.0) * 10 ** rng.uniform(-1.5, 0.5, (count, 1))
    return first + shares * (second - first) + reach * rng.normal(size=first.shape)


def along_slow_directions(
    dynamics: Dynamics, landmarks: np.ndarray, seeds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Points on both sides of each landmark along its slow directions, and where they lead.

    The neighbours of a fixed point lie on its slow manifold, or at the ends of its unstable one.
    Inverse iteration finds the former from a random vector. Runs follow the latter by themselves.
    """
    if not len(landmarks):
        return landmarks
    landmarks, half = thinned(landmarks, MOST_LANDMARKS), SEEDS_PER_LANDMARK // 2
    jacobians = np.nan_to_num(dynamics.field_jacobian(landmarks), posinf=0, neginf=0)
    # The shift keeps a line of fixed points solvable.
    jacobians += (1e-9 * abs(jacobians).max() + 1e-100) * np.eye(dynamics.size)
    directions = rng.normal(size=(len(landmarks), dynamics.size, half))
    for _ in range(2):
        directions = np.linalg.solve(jacobians, directions)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radius = length(np.maximum(seeds.std(0), 1.0))
    moves = (directions * radius * np.geomspace(0.03, 4, half)).transpose(0, 2, 1)
    starts = (landmarks[:, None] + np.hstack([moves, -moves])).reshape(-1, dynamics.size)
    ends = dynamics.run(starts, EARLY_STEPS // 4, rough=True)[:, -1]
    return np.vstack([starts, ends[length(ends) < 10 * (1 + length(starts).max())]])
