"""Shapley values of the equations: in closed form, or over the coalitions that can matter."""

from collections import defaultdict
from dataclasses import replace
from itertools import product
from math import comb

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from xai_rebel.attribution.game import Game, Values
from xai_rebel.attribution.map_game import MapGame
from xai_rebel.attribution.monomials import factors_of, monomial_values
from xai_rebel.attribution.players import InputPlayers, StatePlayers
from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion

# Larger groups of interacting players are sampled, at the cost of a group of this size over a
# horizon of so many steps, but along at least so many orders.
MOST_ENUMERATED, SHORT_HORIZON, FEWEST_ORDERS = 12, 10, 8
WORTHS_IN_MEMORY = 8_000_000


def equation_values(game: Game, system: Equations, rng: np.random.Generator) -> Values:
    """Shapley values of a game that `system` plays."""
    if game.reads_input or game.encoder is not None:  # so that any players may interact
        local, is_exact = _of_groups(game, [np.arange(game.size)], game.ends[0].shape[1], rng)
        return Values(local, *game.ends, is_exact)
    slopes, offset = _linear_reading(game, system)
    if slopes is None:
        local, is_exact = _by_rollouts(game, system, None, rng)
        return Values(local, *game.ends, is_exact)
    # Shapley values are linear in the target, so the few coordinates can stand in for it.
    game = replace(game, read=lambda states: states[:, -1])
    if system.kind == "map":
        game = MapGame(**vars(game))
    if system.kind == "map" and game.horizon == 1:
        local, is_exact = _one_step(game, system, slopes, rng)
    else:
        local, is_exact = _by_rollouts(game, system, slopes, rng)
    base, prediction = (worth @ slopes + offset for worth in game.ends)
    return Values(local @ slopes, base, prediction, is_exact)


def _linear_reading(game: Game, system: Equations) -> tuple[np.ndarray | None, np.ndarray]:
    """Slopes `(coordinate, target)` and offset, if the target is affine in the last state."""
    rank, random = len(system.names), torch.Generator().manual_seed(0)
    size = game.samples.starts.abs().amax(0).clamp(min=1e-12)
    probes = 3 * size * torch.randn(64, game.horizon + 1, rank, generator=random).double()
    corners = (size * torch.eye(rank + 1, rank))[:, None].expand(-1, game.horizon + 1, -1)
    with torch.no_grad():
        at_corners, at_probes = game.read(corners), game.read(probes)
    offset, slopes = at_corners[-1], (at_corners[:-1] - at_corners[-1]) / size[:, None]
    miss = (probes[:, -1] @ slopes + offset - at_probes).abs()
    is_affine = (miss <= 1e-9 * at_probes.abs().amax(0)).all()
    return slopes.numpy() if is_affine else None, offset.numpy()


def _one_step(
    game: Game, system: Equations, slopes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Monomials in closed form, and any other terms by rollouts."""
    library, weights = system.expansion.library, system.expansion.weights
    rank, players = len(system.names), game.players
    moves = np.zeros((game.size, rank + len(system.input_names)))
    if isinstance(players, InputPlayers):
        moves[:, rank:] = players.cells()[:, 0]
    elif isinstance(players, StatePlayers):
        moves[:, :rank] = players.moves
    differences = game.differences.permute(2, 0, 1).contiguous().numpy()
    present = torch.cat([game.samples.starts, game.samples.inputs[:, 0]], 1).numpy()
    absent = present.T[..., None] - np.tensordot(moves, differences, (0, 0))
    factors = [factors_of(term, system.names + system.input_names) for term in library.terms]
    others = weights * torch.tensor([f is None for f in factors], dtype=torch.bool)[:, None]
    if others.any():  # their rollout includes each map's lone x
        rest = Equations(Expansion(library, others), "map", system.dt, system.start, system.scale)
        local, is_exact = _by_rollouts(replace(game, system=rest), rest, slopes, rng)
    else:
        local, is_exact = differences.mean(2).T[..., None] * moves[:, :rank], True
    for monomial, row in zip(factors, weights.numpy(), strict=True):
        if monomial and row.any():
            values = monomial_values(monomial, absent, differences, moves)
            for equation in np.flatnonzero(row):
                local[..., equation] += row[equation] * values
    return local, is_exact


def _by_rollouts(
    game: Game, system: Equations, slopes: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """The game is a sum of one game per group, so each group's coalitions are run on their own."""
    width = game.ends[0].shape[1] if slopes is None else len(slopes)
    return _of_groups(game, _interacting_groups(game, system, slopes), width, rng)


def _of_groups(
    game: Game, groups: list[np.ndarray], width: int, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    # For each coalition, the weight of its worth in each player's value.
    table: dict[bytes, np.ndarray] = defaultdict(lambda: np.zeros(game.size))
    table[bytes(game.size)] = np.zeros(game.size)
    for group in groups:
        size = len(group)
        is_small = size <= MOST_ENUMERATED
        members, weights = _enumerated(size) if is_small else _sampled(size, game.horizon, rng)
        for present, weight in zip(members, weights, strict=True):
            coalition = np.zeros(game.size, bool)
            coalition[group] = present
            table[coalition.tobytes()][group] += weight
    coalitions = np.array([np.frombuffer(key, bool) for key in table])
    weights, rows = np.array(list(table.values())).T, np.arange(len(game.samples.starts))
    pieces = -(-len(coalitions) * len(rows) * width // WORTHS_IN_MEMORY)
    batches = np.array_split(rows, min(pieces, len(rows)))
    local = np.concatenate([weights @ game.worth(coalitions, batch) for batch in batches])
    return local, all(len(group) <= MOST_ENUMERATED for group in groups)


def _interacting_groups(
    game: Game, system: Equations, slopes: np.ndarray | None
) -> list[np.ndarray]:
    """The players that reach the target, grouped by whether they ever meet in a nonlinear term."""
    names, rank = system.names + system.input_names, len(system.names)
    terms, feeds = system.expansion.library.terms, system.expansion.weights.numpy() != 0
    contents = [{symbol.name for symbol in term.free_symbols} for term in terms]
    uses = np.array([[name in own for name in names] for own in contents], bool)
    uses = uses.reshape(len(terms), len(names))
    is_nonlinear = feeds.any(1) & np.array([not term.is_Symbol for term in terms], bool)
    reaches, met = np.zeros((len(names), game.size), bool), np.zeros((len(terms), game.size), bool)
    if isinstance(game.players, StatePlayers):
        reaches[:rank] = game.players.moves.numpy().T != 0
    for step in range(game.horizon):
        if isinstance(game.players, InputPlayers):
            reaches[rank:] = game.players.owners[step].numpy()[:, None] == np.arange(game.size)
        # Within one step of a flow, an effect passes along every chain of terms.
        for _ in range(1 if system.kind == "map" else rank + 1):
            inside = uses @ reaches
            met |= inside & is_nonlinear[:, None]
            reaches[:rank] |= feeds.T @ inside
    if slopes is None:
        return [np.flatnonzero(reaches[:rank].any(0))]
    felt = np.flatnonzero(reaches[:rank][slopes.any(1)].any(0))
    count, labels = connected_components(met[:, felt].T @ met[:, felt], directed=False)
    return [felt[labels == k] for k in range(count)]


def _enumerated(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Every coalition, and Shapley's weights, both `(coalition, player)`."""
    members = np.array(list(product((False, True), repeat=size)), bool)
    chances = np.array([1 / (size * comb(size - 1, others)) for others in range(size)])
    return members, np.where(members, 1, -1) * chances[members.sum(1, keepdims=True) - members]


def _sampled(size: int, horizon: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The same along random orders and their reverses, which is exact for pairwise effects."""
    orders = 2**MOST_ENUMERATED // size
    orders = max(orders * SHORT_HORIZON // max(horizon, SHORT_HORIZON), min(orders, FEWEST_ORDERS))
    turns = [rng.permutation(size) for _ in range(orders // 2)]
    places = np.array(turns + [size - 1 - turn for turn in turns])[:, None]
    joined = np.arange(size + 1)[:, None]
    weights = ((places == joined - 1) * 1.0 - (places == joined)) / len(places)
    return (places < joined).reshape(-1, size), weights.reshape(-1, size)
