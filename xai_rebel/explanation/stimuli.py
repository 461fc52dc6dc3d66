"""Inputs to try a network on, made from those that it came with."""

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories


def usual_input(recorded: Trajectories | None) -> np.ndarray | None:
    """The median input, or the commonest if they are categories and the median is none of them."""
    if recorded is None or not recorded.input_names:
        return None
    rows = torch.cat([trial[: max(len(trial) - 1, 1)] for trial in recorded.inputs]).cpu().numpy()
    median = np.percentile(rows, 50, axis=0, method="lower")
    if not is_one_hot(rows) or (rows == median).all(1).any():
        return median
    kinds, counts = np.unique(rows, axis=0, return_counts=True)
    return kinds[counts.argmax()]


def is_one_hot(inputs: np.ndarray) -> bool:
    return bool(np.count_nonzero(inputs, axis=-1).max() <= 1)


def tokens_of(embeddings: Tensor, inputs: Tensor) -> Tensor:
    """The rows that `(..., input)` came from. Their places along one direction tell them apart."""
    arbitrary = torch.arange(1, embeddings.shape[1] + 1).to(inputs).sin()
    places, order = (embeddings.to(inputs) @ arbitrary).sort()
    return order[torch.searchsorted((places[1:] + places[:-1]) / 2, inputs @ arbitrary)]


def graded(network: System, inputs: np.ndarray, most_levels: int) -> np.ndarray:
    """Masks the channels that come in many strengths, unlike a cue, a choice or a token."""
    if network.token_table() is not None:
        return np.zeros(inputs.shape[-1], bool)
    rows = np.sort(inputs.reshape(-1, inputs.shape[-1]), 0)
    return (rows[1:] != rows[:-1]).sum(0) >= most_levels


def spliced(
    drives: list[np.ndarray], count: int, steps: int, rng: np.random.Generator
) -> np.ndarray:
    """`(count, steps, input)`, joined from random stretches of `(time, input)` drives."""
    lengths = np.array(list(map(len, drives)))
    stretch = int(np.clip(lengths.sum() // 8, 1, min(lengths.max(), steps)))
    places = (lengths - stretch + 1).clip(0)
    trials = rng.choice(len(drives), count * -(-steps // stretch), p=places / places.sum())
    firsts = rng.integers(places[trials])
    pieces = [drives[k][first : first + stretch] for k, first in zip(trials, firsts, strict=True)]
    return np.reshape(pieces, (count, -1, drives[0].shape[1]))[:, :steps].copy()


def decorrelated(
    inputs: np.ndarray, may_move: np.ndarray, limit: float, rng: np.random.Generator
) -> np.ndarray:
    """Only by moving correlated inputs apart can one learn which of them acts.

    A quarter of the `(run, time, input)` runs stay as they are.
    """
    inputs, kept = inputs.copy(), len(inputs) // 4
    correlations = np.atleast_2d(np.corrcoef(inputs.reshape(-1, inputs.shape[2]).T))
    for channel in np.flatnonzero(np.tril(np.abs(correlations) > limit, -1).any(1) & may_move):
        inputs[kept:, :, channel] = rng.permutation(inputs[..., channel])[kept:]
    return inputs


def slowed(inputs: np.ndarray, factor: float) -> np.ndarray:
    """`(run, time, input)` with steps repeated. As in every run, the last row drives nothing."""
    steps = inputs.shape[1] - 1
    return inputs[:, np.append(np.arange(int(factor * steps)) // factor, steps).astype(int)]
