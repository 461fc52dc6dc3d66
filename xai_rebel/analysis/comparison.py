"""Where the stability reports of a network and of its equations agree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor

from xai_rebel.analysis.stability import Stability
from xai_rebel.analysis.wording import time_unit, with_error
from xai_rebel.core.plain import plain

# Fixed points match within this share of the spread of the network's run.
NEAR = 0.5
PERIOD_TOLERANCE, EXPONENT_TOLERANCE = 0.05, 0.25


@dataclass(frozen=True)
class Match:
    """Indices into the two reports' fixed points, and their distance in spreads of the run."""

    network: int
    equations: int
    distance: float
    same_stability: bool


@dataclass(frozen=True)
class Agreement:
    """Each flag is None where there is nothing to compare. `sentences` say it all in words."""

    verdict: bool | None
    period: bool | None
    exponent: bool | None
    fixed_points: tuple[Match, ...]
    sentences: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return plain(self)

    def __str__(self) -> str:
        return "\n".join(self.sentences)


def compare(
    network: Stability, equations: Stability, decode: Callable[[Tensor], Tensor]
) -> Agreement:
    """Compares two reports. `decode` takes the equations' `(point, variable)` to network states.

    One step of the equations is taken to be one step of the network.
    """
    matches = _matches(network, equations, decode)
    flags, sentences = zip(
        *(check(network, equations) for check in (_verdicts, _periods, _exponents)), strict=True
    )
    words = (*sentences, _fixed_points(network, equations, matches), _floquet(equations))
    return Agreement(flags[0], flags[1], flags[2], matches, tuple(filter(None, words)))


def _verdicts(network: Stability, equations: Stability) -> tuple[bool | None, str]:
    both = f"{network.verdict} for the network, {equations.verdict} for the equations."
    if "undecided" in (network.verdict, equations.verdict):
        return None, f"The verdicts cannot be compared: {both}"
    if network.verdict == equations.verdict:
        return True, f"The network and the equations agree on the verdict: {network.verdict}."
    return False, f"The verdicts differ: {both}"


def _periods(network: Stability, equations: Stability) -> tuple[bool | None, str]:
    if network.run.period is None or equations.run.period is None:
        return None, ""
    true, fitted = network.run.period, equations.run.period * network.dt / equations.dt
    agree = abs(fitted / true - 1) <= PERIOD_TOLERANCE
    return agree, (
        f"The main periods {'agree' if agree else 'differ'}: {true:.4g} {time_unit(network)}s "
        f"for the network, {fitted:.4g} for the equations."
    )


def _exponents(network: Stability, equations: Stability) -> tuple[bool | None, str]:
    if not len(network.lyapunov) or not len(equations.lyapunov):
        return None, ""
    true, true_error = network.lyapunov[0], network.lyapunov_error[0]
    fitted, error = (
        values[0] * equations.dt / network.dt
        for values in (equations.lyapunov, equations.lyapunov_error)
    )
    slack = EXPONENT_TOLERANCE * abs(true) + 3 * np.hypot(true_error, error)
    agree = bool(abs(fitted - true) <= slack + 1e-9 / network.dt)
    locked = [
        f" Locking onto a {attractor.type} makes that of the {name} negative."
        for name, report in (("network", network), ("equations", equations))
        for attractor in report.attractors
        if attractor.reached_from_start and attractor.type.endswith("-cycle") and not agree
    ]
    return agree, (
        f"The leading exponents {'agree' if agree else 'differ'}: {with_error(true, true_error)} "
        f"per {time_unit(network)} for the network, {with_error(fitted, error)} for the equations."
        + "".join(locked)
    )


def _matches(
    network: Stability, equations: Stability, decode: Callable[[Tensor], Tensor]
) -> tuple[Match, ...]:
    own, fitted = network.fixed_points, equations.fixed_points
    if not own or not fitted:
        return ()
    decoded = [decode(torch.from_numpy(point.members)).detach().cpu().numpy() for point in fitted]
    gaps = np.array([[cdist(point.members, other).min() for other in decoded] for point in own])
    # A run that starts at rest has no spread, and then only coinciding points match.
    gaps /= max(network.spread, 1e-6 * (1 + float(abs(own[0].state).max())))
    pairs = zip(*linear_sum_assignment(np.minimum(gaps, NEAR)), strict=True)
    return tuple(
        Match(int(i), int(j), float(gaps[i, j]), own[i].stable == fitted[j].stable)
        for i, j in pairs
        if gaps[i, j] < NEAR
    )


def _fixed_points(network: Stability, equations: Stability, matches: tuple[Match, ...]) -> str:
    if not network.fixed_points and not equations.fixed_points:
        return "No fixed point was found for either."
    stable = [point.stable for point in network.fixed_points]
    kept = [match for match in matches if match.same_stability]
    text = f"Of the network's fixed points, the equations reproduce {len(kept)} of {len(stable)}"
    if any(stable):
        text += f" ({sum(stable[match.network] for match in kept)} of {sum(stable)} stable)"
    if changed := len(matches) - len(kept):
        text += f", and have {changed} with the opposite stability"
    matched = {match.equations for match in matches}
    if extra := [p.stable for j, p in enumerate(equations.fixed_points) if j not in matched]:
        if network.search.complete:
            text += f"; they add {len(extra)} of their own ({sum(extra)} stable)"
        else:  # the network may have them too
            text += f"; they have {len(extra)} more ({sum(extra)} stable) that were not found in it"
    return text + "."


def _floquet(equations: Stability) -> str:
    own = [a for a in equations.attractors if a.reached_from_start and a.type == "limit cycle"]
    for cycle in equations.cycles:
        if own and cycle.stable and cycle.period == own[0].period:
            return (
                "The equations' oscillation is a stable limit cycle: a small disturbance ends up "
                f"shrinking by a factor of {abs(cycle.multipliers[0]):.3g} with each period."
            )
    return ""
