"""Stability of a Gaussian-process drift, as probabilities over its posterior."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from xai_rebel.analysis.dynamics import DOUBLE, Dynamics, length, thinned
from xai_rebel.analysis.newton import descend
from xai_rebel.analysis.own_units import with_coarser_samples
from xai_rebel.analysis.verdict import follow_in_own_units
from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.progress import report_progress
from xai_rebel.drift.posterior import DriftPosterior

LEAVES = "leaves the data"
SAMPLES, MOST_SAMPLES = 1000, 16_000
# The solver may err by 1e-4 of the data's spread in a step. Draws differ by far more than that.
LOOSENESS = 1e6
NEWTON_STARTS, STARTS_PER_DRAW = 64, 16
# The data's range is widened by this share on each side. Further out the prior decides, and the
# walls of the box, where every sine vanishes, are lines of false fixed points.
PADDING = 0.2
# Fixed points of two draws are the same one within this many standard deviations of the data.
NEARBY = 0.75


@dataclass(frozen=True)
class LikelyPoint:
    """A fixed point of the most probable drift, and what the posterior draws make of it."""

    state: np.ndarray
    stable: bool
    probability: float  # that there is a fixed point nearby
    stable_probability: float  # that it is stable, given that it exists
    std: np.ndarray  # of its position


@dataclass(frozen=True)
class DriftStability:
    """`verdicts` divides the draws by what their run from the first sample comes to."""

    verdicts: dict[str, float]
    period: np.ndarray | None  # 5, 50 and 95% quantiles among the draws that oscillate
    fixed_points: tuple[LikelyPoint, ...]
    method: str
    draws: int
    seed: int

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **plain(self)}

    def __str__(self) -> str:
        shares = ", ".join(f"{verdict} {share:.0%}" for verdict, share in self.verdicts.items())
        source = "NUTS draws" if self.method == "nuts" else "Laplace draws (NUTS is more exact)"
        lines = [f"Long run in {self.draws} {source}: {shares}."]
        if self.period is not None:
            lines.append(
                "Period {1:.4g}, with 90% between {0:.4g} and {2:.4g}.".format(*self.period)
            )
        for point in self.fixed_points:
            place = ", ".join(f"{x:.3g}" for x in point.state)
            found = f"Fixed point near ({place}): in {point.probability:.0%} of the draws"
            stable = f", stable in {point.stable_probability:.0%} of those"
            lines.append(found + stable * (point.probability > 0) + ".")
        return "\n".join(lines)


def drift_stability(posterior: DriftPosterior, draws: int = 40, seed: int = 0) -> DriftStability:
    """Runs each draw to its end and follows the fixed points into it, within the data's range."""
    dynamics, drawn = Dynamics(posterior.system), posterior.sample(draws, seed)
    rng, visited = np.random.default_rng(seed), np.concatenate(posterior.states().means)
    low, high = (corner / dynamics.scale for corner in posterior.data_range(PADDING))

    def inside(points: np.ndarray) -> np.ndarray:
        return ((low < points) & (points < high)).all(-1)

    scattered = rng.uniform(low, high, (NEWTON_STARTS, len(low)))
    starts = np.vstack([thinned(visited, 16) / dynamics.scale, scattered])
    points, speeds = descend(dynamics, starts)
    found = points[dynamics.is_still(points, speeds) & inside(points)]
    anchors = found[np.unique(found.round(4), axis=0, return_index=True)[1]]
    zeros = _AllDraws(drawn).zeros_from(np.vstack([anchors, scattered[:STARTS_PER_DRAW]]))
    # The most probable drift shows how far apart the samples of a run can be.
    best = Dynamics(posterior.system, looseness=LOOSENESS)
    _, late, paced = follow_in_own_units(best, rng, 4 * SAMPLES, MOST_SAMPLES)
    if len(late) > 1 and paced.can_resample:
        paced = with_coarser_samples(paced, late, is_stuck=True) or paced
    verdicts, periods = [], []
    matches: list[list[tuple[np.ndarray, bool]]] = [[] for _ in anchors]
    for draw in range(draws):
        report_progress("Running posterior draws", draw / draws)
        own = Dynamics(_picked(drawn, draw), looseness=LOOSENESS).in_units(interval=paced.interval)
        run, late, suited = follow_in_own_units(own, rng, SAMPLES, MOST_SAMPLES)
        stays = len(late) and inside(late * suited.scale / own.scale).all()
        verdicts.append(run.verdict if stays else LEAVES)
        periods += [run.period] * (verdicts[-1] == "oscillation")
        for index, zero in _matched(anchors, zeros[draw][inside(zeros[draw])]):
            matches[index].append((zero, _is_stable(own, zero)))
    return DriftStability(
        {verdict: count / draws for verdict, count in Counter(verdicts).most_common()},
        np.quantile(np.array(periods, float), [0.05, 0.5, 0.95]) if periods else None,
        tuple(_summarised(dynamics, *pair, draws) for pair in zip(anchors, matches, strict=True)),
        posterior.method,
        draws,
        seed,
    )


class _AllDraws:
    """All draws as one field for Newton's method, in scaled units.

    The number of the draw is a last variable, which has no change and so never moves.
    """

    precision = DOUBLE

    def __init__(self, drawn: Equations) -> None:
        self.drawn, self.size, self.scale = drawn, len(drawn.names) + 1, drawn.scale.numpy()

    def zeros_from(self, starts: np.ndarray) -> np.ndarray:
        """`(draw, start, variable)`, with NaN where none was reached."""
        draws = len(self.drawn.expansion.weights)
        numbers = np.repeat(np.arange(draws), len(starts))
        points, speeds = descend(self, np.column_stack([np.tile(starts, (draws, 1)), numbers]))
        zeros = points[:, :-1]
        zeros[speeds > self.precision.still * (1 + length(points))] = np.nan
        return zeros.reshape(draws, *starts.shape)

    def field(self, points: np.ndarray) -> np.ndarray:
        system, states = self._at(points)
        return np.pad(system.change_per_step(states).numpy() / self.scale, ((0, 0), (0, 1)))

    def quick_field_jacobian(self, points: np.ndarray, fields: np.ndarray) -> np.ndarray:
        system, states = self._at(points)
        jacobians = system.change_jacobian(states).numpy() * self.scale / self.scale[:, None]
        return np.pad(jacobians, ((0, 0), (0, 1), (0, 1)))

    def _at(self, points: np.ndarray) -> tuple[Equations, torch.Tensor]:
        system = _picked(self.drawn, points[:, -1].astype(int))
        return system, torch.from_numpy(points[:, :-1] * self.scale)


def _picked(drawn: Equations, index: int | np.ndarray) -> Equations:
    expansion = Expansion(drawn.expansion.library, drawn.expansion.weights[index])
    return Equations(expansion, drawn.kind, drawn.dt, drawn.start, drawn.scale)


def _matched(anchors: np.ndarray, zeros: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each anchor's index and its nearest zero, if that is nearby and no other anchor is nearer."""
    distances = length(zeros - anchors[:, None])
    for index in range(len(anchors) if len(zeros) else 0):
        nearest = distances[index].argmin()
        if distances[index, nearest] <= min(NEARBY, distances[:, nearest].min()):
            yield index, zeros[nearest]


def _is_stable(dynamics: Dynamics, point: np.ndarray) -> bool:
    return bool(dynamics.modes(point[None])[0, 0].real < 0)


def _summarised(
    dynamics: Dynamics, anchor: np.ndarray, matches: list[tuple[np.ndarray, bool]], draws: int
) -> LikelyPoint:
    places, stable = zip(*(matches or [(anchor * np.nan, False)]), strict=True)
    return LikelyPoint(
        anchor * dynamics.scale,
        _is_stable(dynamics, anchor),
        len(matches) / draws,
        float(np.mean(stable)) if matches else np.nan,
        np.std(places, 0) * dynamics.scale,
    )
