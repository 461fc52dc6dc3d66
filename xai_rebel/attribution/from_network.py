"""The network's own attributions, from shap and Captum."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_rebel.attribution.game import Game, Values
from xai_rebel.core.errors import InputError
from xai_rebel.core.progress import report_progress

LIBRARIES = {"shap": "shap", "integrated_gradients": "captum.attr"}
# KernelExplainer's own default is this many coalitions, and two for each player.
KERNEL_COALITIONS = 2048
PATH_POINTS = 24
# Both libraries work through the targets one by one.
MOST_TARGETS = 32


def library_for(method: str) -> Any:
    """Imports a library of the `attribution` extra."""
    try:
        return import_module(LIBRARIES[method])
    except ImportError:
        raise InputError(
            f"The method {method} needs {LIBRARIES[method].split('.')[0]}: "
            'install it with pip install ".[attribution]".'
        ) from None


def plays_of(method: str, players: int, targets: int) -> int:
    """What a method costs on one sample, in coalitions. A gradient costs as much as three."""
    if method == "shap":
        return min(2**players, KERNEL_COALITIONS + 2 * players)
    return 3 * PATH_POINTS * min(targets, MOST_TARGETS)


def kernel_shap(game: Game, seed: int) -> Values:
    """shap's KernelExplainer, which visits every coalition of up to 11 players."""
    shap, (narrow, directions) = library_for("shap"), _with_few_targets(game)
    count, budget = len(game.samples.starts), KERNEL_COALITIONS + 2 * game.size
    local = np.empty((count, game.size, len(directions)))
    # shap sets values below 1e-10 to zero, so it is given each target in units of its effects.
    units = _typical_sizes(narrow.ends[1] - narrow.ends[0])

    def worth(row: int, coalitions: np.ndarray) -> np.ndarray:
        return narrow.worth(coalitions, np.array([row]))[0] / units

    # An explainer per sample, since what no player owns differs from sample to sample.
    with _seeded_numpy(seed):
        for row in range(count):
            report_progress("SHAP on the network", row / count)
            explainer = shap.KernelExplainer(partial(worth, row), np.zeros((1, game.size)))
            # By default it would keep only ten players.
            values = explainer.shap_values(np.ones(game.size), nsamples=budget, l1_reg=False)
            local[row] = values.reshape(game.size, -1) * units
    return Values(local @ directions, *game.ends, 2**game.size - 2 <= budget)


def integrated_gradients(game: Game) -> Values:
    """Captum's integrated gradients along the straight line from each background window."""
    captum, (narrow, directions) = library_for("integrated_gradients"), _with_few_targets(game)

    def worth(masks: Tensor, rows: Tensor) -> Tensor:
        return narrow.play(masks[:, None], rows)[:, 0]

    method, count = captum.IntegratedGradients(worth), len(game.samples.starts)
    local = np.empty((count, game.size, len(directions)))
    for rows in torch.arange(count).split(game.plays_per_batch // PATH_POINTS + 1):
        report_progress("Integrated gradients of the network", int(rows[0]) / count)
        everybody = torch.ones(len(rows), game.size, dtype=torch.float64)
        for target in range(len(directions)):
            values = method.attribute(
                everybody, target=target, additional_forward_args=rows, n_steps=PATH_POINTS
            )
            local[rows.numpy(), :, target] = values.detach().numpy()
    return Values(local @ directions, *game.ends, False)


def _typical_sizes(effects: np.ndarray) -> np.ndarray:
    """Each target's median effect over the samples in which it has one; otherwise 1."""
    sizes = np.ma.masked_equal(np.ma.masked_invalid(np.abs(effects)), 0)
    return np.ma.median(sizes, axis=0).filled(1.0)


def _with_few_targets(game: Game) -> tuple[Game, np.ndarray]:
    """The game along the directions in which the target moves most, and those directions.

    What lies outside them shows in the completeness gap.
    """
    effects = np.nan_to_num(game.ends[1] - game.ends[0])
    if effects.shape[1] <= MOST_TARGETS:
        return game, np.eye(effects.shape[1])
    directions = np.linalg.svd(effects, full_matrices=False)[2][:MOST_TARGETS]
    onto = torch.from_numpy(directions.T).to(game.system.start)
    return replace(game, read=lambda *run: game.read(*run) @ onto), directions


@contextmanager
def _seeded_numpy(seed: int) -> Iterator[None]:
    """shap draws from NumPy's global generator."""
    state = np.random.get_state()
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        np.random.set_state(state)
