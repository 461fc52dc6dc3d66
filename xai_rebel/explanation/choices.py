"""What a task asks of a network: its choices, and the user's own score."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System
from xai_rebel.explanation.stimuli import tokens_of

Score = Callable[[torch.Tensor, torch.Tensor], Any]
# A lead below this share of the typical one is no choice, since any rounding could reverse it.
CLEAR_LEAD = 0.2


def share_of_choices(truth: np.ndarray, ours: np.ndarray) -> float | None:
    """Of the clear choices in `(trial, output)` answers: the largest output, or a lone one's sign.

    None if the network always chooses alike.
    """
    if truth.shape[1] == 1:
        truth, ours = np.hstack([-truth, truth]), np.hstack([-ours, ours])
    leads = np.diff(np.sort(truth, 1)[:, -2:])[:, 0]
    is_clear, choices = leads > CLEAR_LEAD * np.sqrt(np.mean(leads**2)), truth.argmax(1)
    if len(set(choices[is_clear])) < 2:
        return None
    agrees = (ours.argmax(1) == choices) & np.isfinite(ours).all(1)
    return float(agrees[is_clear].mean())


def scored(score: Score, network: System, outputs: np.ndarray, inputs: np.ndarray) -> float:
    """For runs, whose first output and last input belong to no step."""
    given = torch.from_numpy(inputs[:, :-1])
    if (table := network.token_table()) is not None:
        given = tokens_of(table, given)
    value = score(torch.from_numpy(outputs[:, 1:]), given)
    if np.ndim(value):
        raise InputError("score(outputs, inputs) returned several numbers: return their mean.")
    return float(value)
