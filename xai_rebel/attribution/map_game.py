"""The game of a map, compiled so that each instruction works on a block of samples at once.

A game is a great many short runs that differ only in who is absent. Side by side they fill the
processor's vector units, which the general rollout, one run at a time, cannot.
"""

import math

import numba
import numpy as np

from xai_rebel.attribution.game import Game
from xai_rebel.attribution.players import InputPlayers, StatePlayers
from xai_rebel.core import kernels
from xai_rebel.core.arrays import on_host, sent_to, zeros
from xai_rebel.core.compiling import kernel
from xai_rebel.core.equations import Equations
from xai_rebel.core.kernels import Program
from xai_rebel.core.launch import launch
from xai_rebel.core.teams import Workspace, own_jobs, own_share, team
from xai_rebel.core.threads import in_threads

BLOCK, BLOCK_ON_A_GPU = 128, 1024


class MapGame(Game):
    """The target is the last state, and all samples share their coalitions."""

    system: Equations

    def worth(self, coalitions: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        library = self.system.expansion.library
        parameters = self.system.expansion.parameter_vectors()
        columns = library.columns(library.weights(parameters) != 0)
        program, present, rank = library.program(columns), coalitions != 0, len(library.names)
        backgrounds, radius = self.backgrounds.numpy(), self.system.escape_radius().numpy()
        if isinstance(self.players, InputPlayers):
            is_own, moves = present[:, self.players.owners.numpy()], np.empty((0, rank))
        else:
            assert isinstance(self.players, StatePlayers)
            is_own = np.ones((len(present), *backgrounds.shape[2:]), bool)
            moves = self.players.moves.numpy()
        tables = self.samples.starts, self.samples.inputs, self.differences[..., : len(moves)]

        def play(block: np.ndarray) -> np.ndarray:
            own = [np.moveaxis(table.numpy()[block], 0, -1).copy() for table in tables]
            background = backgrounds[self.groups[block[0]]]
            shared = [sent_to(self.device, a) for a in (present, is_own, background, moves)]
            slots = Workspace((len(program.code) + rank, len(block)))
            out = zeros(self.device, len(present), rank, len(block))
            model = program, parameters[columns], float(self.system.dt)
            launch(_play, self.device, len(present), len(block), *model, *shared, *own, slots, out)
            return np.moveaxis(on_host(out), -1, 0) / len(background)

        rows = np.arange(len(self.differences)) if rows is None else rows
        each, size = (map, BLOCK_ON_A_GPU) if self.device else (in_threads, BLOCK)
        # A block has one background.
        members = [rows[self.groups[rows] == group] for group in np.unique(self.groups[rows])]
        blocks = [part for own in members for part in np.split(own, range(size, len(own), size))]
        order = np.argsort(self.groups[rows], kind="stable").argsort()
        worth = np.concatenate(list(each(play, blocks)))[order]
        return np.where(np.abs(worth) < radius, worth, np.nan)


@kernel
def _play(
    program: Program,
    parameters: np.ndarray,
    dt: float,
    present: np.ndarray,  # (coalition, player)
    is_own: np.ndarray,  # (coalition, step, input) whether the value is the sample's
    background: np.ndarray,  # (background, step, input)
    moves: np.ndarray,  # (player, state)
    starts: np.ndarray,  # (state, sample)
    inputs: np.ndarray,  # (step, input, sample)
    differences: np.ndarray,  # (background, player, sample)
    spaces: np.ndarray,  # (team, slot + state, sample) scratch, ending with the next state
    out: np.ndarray,  # (coalition, state, sample) the sum over the background
) -> None:
    """A job is a coalition. Each thread keeps to its own samples, so none has to wait."""
    (code, constants, entries), slots = program, spaces[team()]
    rank, following = len(starts), slots[len(code) :]
    for coalition in own_jobs(len(present)):
        for other in range(len(background)):
            for i in range(rank):
                _copy(following[i], starts[i])
                for player in range(len(moves)):
                    if not present[coalition, player] and moves[player, i] != 0.0:
                        _add(following[i], -moves[player, i], differences[other, player])
            for step in range(len(inputs) - 1):
                for slot in range(len(code)):
                    operation, a, row = code[slot, 0], code[slot, 1], slots[slot]
                    if operation >= kernels.MULTIPLY:
                        _apply(operation, slots[a], slots[code[slot, 2]], constants[slot], row)
                    elif operation == kernels.STATE:
                        _copy(row, following[a])
                    elif operation == kernels.INPUT and is_own[coalition, step, a]:
                        _copy(row, inputs[step, a])
                    elif operation == kernels.INPUT:
                        _fill(row, background[other, step, a])
                    elif operation == kernels.SHAPE:
                        _fill(row, parameters[len(entries) + a])
                    else:
                        _fill(row, step * dt if operation == kernels.TIME else constants[slot])
                for k in range(len(entries)):
                    _add(following[entries[k, 0]], parameters[k], slots[entries[k, 1]])
            for i in range(rank):
                _add(out[coalition, i], 1.0, following[i])


@numba.njit(inline="always")
def _fill(row: np.ndarray, value: float) -> None:
    for j in own_share(len(row)):
        row[j] = value


@numba.njit(inline="always")
def _copy(row: np.ndarray, values: np.ndarray) -> None:
    for j in own_share(len(row)):
        row[j] = values[j]


@numba.njit(inline="always")
def _add(row: np.ndarray, factor: float, values: np.ndarray) -> None:
    for j in own_share(len(row)):
        row[j] += factor * values[j]


@numba.njit(inline="always")
def _apply(operation: int, a: np.ndarray, b: np.ndarray, exponent: float, row: np.ndarray) -> None:
    if operation == kernels.MULTIPLY:
        for j in own_share(len(row)):
            row[j] = a[j] * b[j]
    elif operation == kernels.ADD:
        for j in own_share(len(row)):
            row[j] = a[j] + b[j]
    elif operation == kernels.RELU:
        for j in own_share(len(row)):
            row[j] = a[j] if a[j] > 0.0 else 0.0
    else:
        for j in own_share(len(row)):
            row[j] = _function(operation, a[j], exponent)


@numba.njit(inline="always")
def _function(operation: int, x: float, exponent: float) -> float:
    if operation == kernels.TANH:
        return math.tanh(x)
    if operation == kernels.SIN:
        return math.sin(x)
    if operation == kernels.COS:
        return math.cos(x)
    if operation == kernels.EXP:
        return math.exp(x)
    return math.log(x) if operation == kernels.LOG else x**exponent
