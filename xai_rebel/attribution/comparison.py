"""How far two methods agree, and how each fares when put to the test on the network."""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import trapezoid
from scipy.stats import rankdata

from xai_rebel.attribution.game import Game, Values, relative_error

# A player counts as relevant from this share of the largest importance.
RELEVANT = 0.05
# Two methods dispute a player whose values differ by this share of the largest importance.
DISPUTED = 0.15
DELETION_POINTS, TESTED_COALITIONS = 11, 6


@dataclass(frozen=True)
class Comparison:
    """A method against a reference.

    `rank_correlation` is Spearman's, of importance; it is NaN if either ranks all players alike.
    `sign_agreement` is the share of the reference's absolute local values whose sign the method
    shares, and `local_error` the squared difference as a share of their square. `disputed` are
    the players whose values differ much, or that only one of the two finds relevant.
    """

    rank_correlation: float
    sign_agreement: float
    local_error: float
    disputed: tuple[str, ...]


def is_relevant(importance: np.ndarray) -> np.ndarray:
    return importance > RELEVANT * importance.max()


def compare(values: Values, reference: Values, players: tuple[str, ...]) -> Comparison:
    ours, theirs, sizes = values.importance, reference.importance, np.abs(reference.counted)
    ranks = rankdata([ours, theirs], axis=1)
    apart = np.linalg.norm(values.counted - reference.counted, axis=2).mean(0)
    is_disputed = (apart > DISPUTED * theirs.max()) | (is_relevant(ours) != is_relevant(theirs))
    return Comparison(
        float(np.corrcoef(ranks)[0, 1]) if np.ptp(ranks, axis=1).all() else np.nan,
        float(sizes[values.counted * reference.counted > 0].sum() / sizes.sum()),
        relative_error(reference.counted, values.counted),
        tuple(players[k] for k in np.argsort(-apart) if is_disputed[k]),
    )


@dataclass(frozen=True)
class Deletion:
    """How far the network's target moves as each sample loses its most important players first.

    Each curve is the root-mean-square move after `removed` players, as a share of the move when
    all are gone. A better ranking rises sooner, and so has the larger area.
    """

    removed: np.ndarray
    curves: dict[str, np.ndarray]

    @property
    def areas(self) -> dict[str, float]:
        return {
            method: float(trapezoid(curve, self.removed) / self.removed[-1])
            for method, curve in self.curves.items()
        }


def plays_of_tests(players: int, methods: int) -> int:
    """The coalitions that `deletion` and `effect_error` play on each sample."""
    return min(players + 1, DELETION_POINTS) * (methods + 1) + TESTED_COALITIONS


def deletion(
    game: Game, rows: np.ndarray, methods: dict[str, Values], rng: np.random.Generator
) -> Deletion:
    """Curves for the methods' values on these rows of the network's game, and for chance."""
    removed = np.unique(np.linspace(0, game.size, DELETION_POINTS).round().astype(int))
    sizes = {method: values.sizes for method, values in methods.items()}
    sizes["random"] = rng.random((len(rows), game.size))
    curves = {}
    for method, size in sizes.items():
        turns = np.lexsort((sizes["random"], -size)).argsort(1)
        worth = game.worth(turns[:, None] >= removed[:, None], rows)
        moves = np.sqrt(np.nanmean(((worth - worth[:, :1]) ** 2).sum(2), 0))
        curves[method] = moves / moves[-1]
    return Deletion(removed, curves)


def effect_error(
    network: Game, equations: Game, rows: np.ndarray, rng: np.random.Generator
) -> float:
    """1 − R² of the equations for the effect of everybody and of random coalitions.

    Coalitions mix windows in ways that the runs may never do, so the explanation's own fidelity
    does not vouch for them.
    """
    coalitions = rng.random((len(rows), TESTED_COALITIONS, network.size)) < 0.5
    coalitions[:, 0], coalitions[:, 1] = False, True
    truth, estimate = (game.worth(coalitions, rows) for game in (network, equations))
    return relative_error(
        truth[:, 1:] - truth[:, :1], np.nan_to_num(estimate[:, 1:] - estimate[:, :1])
    )
