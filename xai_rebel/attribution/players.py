"""Windows of a network's runs, and their division into players."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.explanation.result import HELD_STEPS, Explanation
from xai_rebel.explanation.target import read_out

PlayerKind = Literal["inputs", "tokens", "time", "coordinates", "units", "channels"]
MOST_PLAYERS, MOST_TOKENS, LINEARISED_STATES, BACKGROUND_DRAWS = 1024, 64, 32, 200
# Channels that barely differ would otherwise imply huge moves of the state.
FAINTEST_DIRECTION = 1e-3


@dataclass(frozen=True)
class Windows:
    """A state, and the inputs from there to the horizon; the last row of inputs is unused."""

    places: np.ndarray  # (window, 2) the trial and the time step of the start
    starts: Tensor  # (window, state)
    inputs: Tensor  # (window, horizon + 1, input)


@dataclass(frozen=True)
class InputPlayers:
    """Players that own input values: `owners` is `(horizon + 1, input)`."""

    names: tuple[str, ...]
    owners: Tensor

    def cells(self) -> Tensor:
        """`(player, horizon, input)`: whether the player owns the value."""
        return self.owners[:-1] == torch.arange(len(self.names))[:, None, None]

    def values(self, windows: Windows) -> Tensor:
        """Each player's mean input."""
        cells = self.cells().flatten(1).double()
        return windows.inputs[:, :-1].flatten(1) @ cells.T / cells.sum(1)


@dataclass(frozen=True)
class TokenPlayers:
    """Each owns the steps at which its token occurs, and a last one those of any other token."""

    names: tuple[str, ...]
    rows: Tensor  # (token, input) what the network takes for each

    def owners(self, inputs: Tensor) -> Tensor:
        """`(window, step)` for `(window, step, input)`."""
        return tokens_of(inputs, self.rows)

    def values(self, windows: Windows) -> Tensor:
        """How often each occurs."""
        owners = self.owners(windows.inputs[:, :-1])
        return (owners[..., None] == torch.arange(len(self.names))).sum(1).double()


def tokens_of(inputs: Tensor, table: Tensor) -> Tensor:
    """The row of the table that each `(..., input)` is, or else the number of rows."""
    numbers = {row.tobytes(): k for k, row in reversed(list(enumerate(table.numpy())))}
    found = [numbers.get(row.tobytes(), len(table)) for row in inputs.flatten(0, -2).numpy()]
    return torch.tensor(found).view(inputs.shape[:-1])


@dataclass(frozen=True)
class StatePlayers:
    """Players that are linear readings of the start. Raising one moves the start along its row."""

    names: tuple[str, ...]
    origin: Tensor  # (state,)
    readings: Tensor  # (state, player)
    moves: Tensor  # (player, state)

    def values(self, windows: Windows) -> Tensor:
        return (windows.starts - self.origin) @ self.readings


Players = InputPlayers | TokenPlayers | StatePlayers


def typical_windows(
    pool: Windows, players: Players, count: int, sets: int, rng: np.random.Generator
) -> list[Windows]:
    """Each set is the one of many random draws in which the players' moments are most typical.

    One rare pulse in a small background would otherwise inflate its player in every sample.
    """
    first = _standardised(players.values(pool).numpy())
    moments = np.hstack([first, _standardised(first**2)])
    chosen = []
    for _ in range(sets):
        draws = rng.random((BACKGROUND_DRAWS, len(moments))).argsort(1)[:, :count]
        best = draws[(moments[draws].mean(1) ** 2).sum(1).argmin()]
        chosen.append(Windows(pool.places[best], pool.starts[best], pool.inputs[best]))
    return chosen


def _standardised(table: np.ndarray) -> np.ndarray:
    return (table - table.mean(0)) / (table.std(0) + 1e-9 * np.abs(table).max(0) + 1e-300)


def choose_players(explanation: Explanation, kind: str, samples: Windows, blocks: int) -> Players:
    network, basis, system = explanation.network, explanation.basis, explanation.system
    rows, width = samples.inputs.shape[1:]
    if kind in ("inputs", "tokens", "time") and not system.input_names:
        raise InputError(
            "The explanation has no inputs: choose coordinates, units or channels as players, "
            "or give the inputs to explain."
        )
    table = network.token_table()
    if kind == "tokens" and table is None:
        raise InputError("The network takes no tokens: choose its inputs as players.")
    if kind in ("inputs", "tokens") and table is not None:
        return _commonest_tokens(table, samples)
    if kind == "inputs":
        return InputPlayers(network.input_names, torch.arange(width).expand(rows, -1))
    if kind == "time":
        return _time_blocks(rows - 1, blocks, width)
    if kind == "coordinates":
        return StatePlayers(system.names, basis.mean, basis.encoder, basis.decoder)
    if kind not in ("units", "channels"):
        raise InputError(
            f"players is {kind!r}: choose 'inputs', 'tokens', 'time', 'coordinates', 'units' or "
            "'channels'."
        )
    names = network.names if kind == "units" else network.output_names
    if not 0 < len(names) <= MOST_PLAYERS:
        raise InputError(
            f"The network has {len(names)} {kind}, and a game takes 1 to {MOST_PLAYERS} players: "
            "choose the coordinates instead."
        )
    if kind == "units":
        identity = torch.eye(len(names), dtype=torch.float64)
        return StatePlayers(names, 0 * basis.mean, identity, identity)
    readings = channel_slopes(explanation, samples.starts)
    return StatePlayers(names, basis.mean, readings, readings.pinverse(FAINTEST_DIRECTION))


def _commonest_tokens(table: Tensor, samples: Windows) -> TokenPlayers:
    counts = torch.bincount(tokens_of(samples.inputs[:, :-1], table).flatten())[: len(table)]
    seen = counts.argsort(descending=True, stable=True)[: int(counts.count_nonzero())]
    kept = seen[: MOST_TOKENS - 1].sort().values
    names = [f"token {k}" for k in kept.tolist()] + ["other tokens"] * (len(kept) < len(table))
    return TokenPlayers(tuple(names), table[kept])


def _time_blocks(horizon: int, blocks: int, width: int) -> InputPlayers:
    if horizon < 2:
        raise InputError("One step cannot be divided into blocks of time: pass a longer horizon.")
    lags = np.array_split(np.arange(horizon, 0, -1), min(blocks, horizon))
    names = tuple(f"lag {b[0]}" if len(b) == 1 else f"lags {b[0]} to {b[-1]}" for b in lags)
    owners = [k for k, block in enumerate(lags) for _ in block] + [0]
    return InputPlayers(names, torch.tensor(owners)[:, None].expand(-1, width))


def channel_slopes(explanation: Explanation, states: Tensor) -> Tensor:
    """`(state, channel)`: the mean slope of the network's own output for a held state."""
    network: Any = explanation.network
    some = states[:: -(-len(states) // LINEARISED_STATES)].to(network.start)

    def mean_output(shift: Tensor) -> Tensor:
        held = (some + shift)[:, None].expand(-1, HELD_STEPS, -1)
        return read_out(network, held, explanation.input)[:, -1].mean(0)

    return torch.autograd.functional.jacobian(mean_output, 0 * network.start).T.cpu()
