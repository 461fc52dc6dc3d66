"""The order of the players, as far as the samples resolve it."""

import numpy as np
from scipy.stats import t as student

from xai_rebel.attribution.comparison import is_relevant
from xai_rebel.attribution.game import Values

CONFIDENCE = 0.995
# Players whose importance differs by less than this share of it tie, with any number of samples.
TIE = 0.05
# More samples are of no use once two players' difference is known to this share of the larger.
PRECISE = 0.15


def resolved(values: Values, error: float = 0.0) -> np.ndarray:
    """`(player, player)`: whether the row's is surely more important than the column's.

    `error` is the 1 − R² of the model that the values come from. Spread evenly over the players,
    it moves each one's importance by up to √(error / players) of their joint length.
    """
    return _leads(values) > _doubts(values) + 2 * np.sqrt(error * np.mean(values.importance**2))


def tiers(values: Values, error: float = 0.0) -> list[np.ndarray]:
    """Groups of players, strongest first. Each player is resolved from all of any other group."""
    order = np.argsort(-values.importance, kind="stable")
    is_unresolved = ~resolved(values, error)[np.ix_(order, order)]
    # A tier ends with the first player after whom no earlier one is left in doubt.
    reach = np.where(np.triu(is_unresolved), np.arange(len(order)), 0).max(1)
    ends = np.flatnonzero(np.maximum.accumulate(reach) <= np.arange(len(order)))
    return np.split(order, ends[:-1] + 1)


def is_settled(values: Values) -> bool:
    """Whether every two players, of whom one matters, are either resolved or known to be close."""
    importance, doubts = values.importance, _doubts(values)
    is_resolved = _leads(values) > doubts
    is_close = doubts <= PRECISE * np.maximum.outer(importance, importance)
    return bool((is_resolved | is_resolved.T | is_close)[is_relevant(importance)].all())


def _leads(values: Values) -> np.ndarray:
    """How far each row's importance exceeds each column's, beyond a tie and beyond rounding."""
    importance = values.importance
    return (1 - TIE) * importance[:, None] - importance - 1e-9 * importance.max()


def _doubts(values: Values) -> np.ndarray:
    """Half the confidence interval of each difference."""
    deviations = values.group_deviations
    covariance = deviations.T @ deviations
    variances = np.add.outer(*[covariance.diagonal()] * 2) - 2 * covariance
    return student.ppf(CONFIDENCE, len(deviations) - 1) * np.sqrt(variances.clip(0))
