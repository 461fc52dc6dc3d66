"""Shapley values of monomials, in closed form.

Let each player join independently with probability t. A player's Shapley value is the slope of the
expected worth by that player's own probability, integrated over t from 0 to 1. The
variables are linear in who joins, so a monomial's expectation is a sum, over the partitions of
its factors, of products of cumulants. That is a polynomial in t, which is integrated exactly.
"""

from collections import Counter
from functools import cache
from math import prod

import numpy as np
import sympy
from numpy.polynomial import Polynomial
from sympy.utilities.iterables import multiset_partitions

Block = tuple[int, ...]
# The number of partitions grows faster than exponentially.
HIGHEST_DEGREE = 6


def factors_of(term: sympy.Expr, names: tuple[str, ...]) -> Block | None:
    """The variable of each factor, as (0, 0, 2) for x0²·x2; None if the term is no monomial."""
    factors: list[int] = []
    for base, power in ({} if term == 1 else term.as_powers_dict()).items():
        if not (base.is_Symbol and base.name in names and power == int(power) > 0):
            return None
        factors += [names.index(base.name)] * int(power)
    return tuple(factors) if len(factors) <= HIGHEST_DEGREE else None


def monomial_values(
    factors: Block, absent: np.ndarray, differences: np.ndarray, moves: np.ndarray
) -> np.ndarray:
    """`(sample, player)` values, averaged over the background.

    `absent` is `(variable, sample, background)`, the variables when nobody has joined. A player
    who joins adds its `differences` `(player, sample, background)` times its row of `moves`.
    """
    values = np.zeros(differences.shape[:2])
    involved = np.flatnonzero(moves[:, factors].any(1))
    if not len(involved):
        return values.T
    own = differences[involved]
    shifts = {i: own * moves[involved, i, None, None] for i in factors}

    @cache
    def joint(block: Block) -> np.ndarray:
        return shifts[block[0]] * joint(block[1:]) if block[1:] else shifts[block[0]]

    nodes, weights = np.polynomial.legendre.leggauss((len(factors) + 1) // 2)
    times = (nodes + 1) / 2

    @cache
    def cumulant(block: Block) -> np.ndarray:
        """`(node, sample, background)`."""
        random_part = _coin_cumulant(len(block))(times)[:, None, None] * joint(block).sum(0)
        return random_part if block[1:] else random_part + absent[block[0]]

    for block, others, count in _product_rule(factors):
        slope = count * weights / 2 * _coin_cumulant(len(block)).deriv()(times)
        rest = prod(map(cumulant, others), start=slope[:, None, None]).sum(0)
        values[involved] += np.einsum("p...b,...b->p...", joint(block), rest)
    return values.T / differences.shape[2]


@cache
def _coin_cumulant(order: int) -> Polynomial:
    """Of a variable that is 1 with probability t, and otherwise 0."""
    t = Polynomial([0.0, 1.0])
    return t if order == 1 else t * (1 - t) * _coin_cumulant(order - 1).deriv()


@cache
def _product_rule(factors: Block) -> list[tuple[Block, tuple[Block, ...], int]]:
    """Each block of each partition with the partition's other blocks, and how often it occurs."""
    found: Counter[tuple[Block, tuple[Block, ...]]] = Counter()
    for partition in multiset_partitions(len(factors)):
        blocks = sorted(tuple(factors[k] for k in block) for block in partition)
        found.update((block, (*blocks[:k], *blocks[k + 1 :])) for k, block in enumerate(blocks))
    return [(*pair, count) for pair, count in found.items()]
