"""Fixed points of a piecewise-linear map, solved exactly within its linear regions."""

from typing import NamedTuple

import numpy as np

from xai_rebel.analysis.dynamics import Dynamics
from xai_rebel.core.compiling import kernel

EXHAUSTIVE_UNITS = 20
MOST_SOLUTIONS = 4096
# Floating-point operations that a guided search may spend on its linear solves.
GUIDED_WORK = 4e10


class ReluMap(NamedTuple):
    """The change per step is `bias − leak @ z + weights @ relu(reads @ z + offsets)`."""

    leak: np.ndarray
    weights: np.ndarray
    reads: np.ndarray
    offsets: np.ndarray
    bias: np.ndarray

    def pattern(self, points: np.ndarray) -> np.ndarray:
        return points @ self.reads.T + self.offsets > 0

    def solve(self, pattern: np.ndarray) -> np.ndarray:
        """The fixed point of one region's linear map, which may lie outside that region."""
        active = self.weights[:, pattern]
        matrix = self.leak - active @ self.reads[pattern]
        target = self.bias + active @ self.offsets[pattern]
        try:
            return np.linalg.solve(matrix, target)
        except np.linalg.LinAlgError:
            return np.linalg.lstsq(matrix, target)[0]


def relu_map(dynamics: Dynamics) -> ReluMap | None:
    """The system as a ReluMap in scaled units, if it offers a `relu_form`."""
    form = None if dynamics.is_flow else dynamics.system.relu_form()
    if form is None:
        return None
    own, scale = {name: part.detach().cpu().numpy() for name, part in form.items()}, dynamics.scale
    return ReluMap(
        np.eye(dynamics.size) - own["A"] * scale / scale[:, None],
        own["W"] / scale[:, None],
        own["V"] * scale,
        own["b"],
        (own["h"] + own["C"] @ dynamics.input) / scale,
    )


def search_every_region(network: ReluMap, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """Candidate fixed points from all 2^units regions, and whether the list is provably complete.

    The units' inputs obey p = q + M relu(p). Switching units on or off one at a time, each
    region shares all but the last elimination with its sibling, so a region costs a few
    operations per unit in place of a linear solve. A singular region holds a continuum of fixed
    points or none, and stops the elimination: then a slightly perturbed network is searched.
    """
    regular = np.linalg.cond(network.leak) < 1e9
    if regular:
        patterns, regular = _consistent_patterns(network)
    if not regular:
        shift = np.diag(rng.uniform(1e-7, 2e-7, len(network.leak)))
        patterns = _consistent_patterns(network._replace(leak=network.leak + shift))[0]
    points = np.reshape([network.solve(pattern) for pattern in patterns], (-1, len(network.leak)))
    return points, bool(regular and len(patterns) < MOST_SOLUTIONS)


def search_from(
    network: ReluMap, seeds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Fixed points found by hopping to the region of each solution, and the regions tried."""
    (size, units), seen, found = network.weights.shape, set[bytes](), []
    budget = min(16 * len(seeds), GUIDED_WORK // (size**2 * (size + units)))
    for pattern in network.pattern(seeds):
        for _ in range(32):
            if pattern.tobytes() in seen:
                pattern = pattern ^ (rng.random(units) < 2 / units)
                continue
            if len(seen) >= budget:
                break
            seen.add(pattern.tobytes())
            point = network.solve(pattern)
            solved, pattern = pattern, network.pattern(point)
            if (pattern == solved).all():
                found.append(point)
                break
    return np.reshape(found, (-1, size)), len(seen)


def _consistent_patterns(network: ReluMap) -> tuple[np.ndarray, bool]:
    units = len(network.offsets)
    tables = np.zeros((units + 1, units + 1, units))
    responses = np.linalg.solve(network.leak, np.column_stack([network.weights, network.bias]))
    tables[0] = (network.reads @ responses).T
    tables[0, units] += network.offsets
    codes = np.zeros(MOST_SOLUTIONS, np.int64)
    slack = 1e-9 * abs(tables[0, units]).max(initial=0.0)
    count, regular = _eliminate(tables, slack, codes)
    return (codes[:count, None] >> np.arange(units)[::-1]) & 1 == 1, regular


@kernel
def _eliminate(tables: np.ndarray, slack: float, codes: np.ndarray) -> tuple[int, bool]:
    """Visits the regions in binary order, writing the codes of those that hold their solution.

    `tables[k, j]` is the response of all inputs to relu unit j once the first k units are
    decided; `tables[k, units]` is the constant part. Switching a unit off changes nothing, so
    each table derives from that of the last unit switched on before it.
    """
    units, count, regular = tables.shape[2], 0, True
    for code in range(1 << units):
        level = 0
        if code:
            # Counting up switches one unit on, and all later ones off.
            unit = units - 1
            while not (code >> (units - 1 - unit)) & 1:
                unit -= 1
            parent = unit
            while parent and not (code >> (units - parent)) & 1:
                parent -= 1
            level, old = unit + 1, tables[parent]
            pivot = 1.0 - old[unit, unit]
            regular = regular and abs(pivot) > 1e-9
            for j in range(level, units + 1):
                factor = old[j, unit] / pivot
                for i in range(units):
                    tables[level, j, i] = old[j, i] + factor * old[unit, i]
        consistent = count < len(codes)
        for i in range(units):
            sign = 1.0 if (code >> (units - 1 - i)) & 1 else -1.0
            if not sign * tables[level, units, i] >= -slack:
                consistent = False
                break
        if consistent:
            codes[count] = code
            count += 1
    return count, regular
