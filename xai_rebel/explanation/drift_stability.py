"""Stability of a Gaussian-process drift, as probabilities over its posterior."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from xai_rebel.analysis.dynamics import Dynamics, length, thinned
from xai_rebel.analysis.newton import descend, is_still
from xai_rebel.analysis.verdict import follow
from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.progress import report_progress
from xai_rebel.drift.posterior import DriftPosterior

LEAVES = "leaves the data"
STEPS, MOST_STEPS = 4000, 32_000
NEWTON_STARTS = 64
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
    best, drawn = posterior.system, posterior.sample(draws, seed)
    dynamics, rng = Dynamics(best), np.random.default_rng(seed)
    visited = np.concatenate(posterior.states().means)
    low, high = (corner / dynamics.scale for corner in posterior.data_range(PADDING))

    def inside(points: np.ndarray) -> np.ndarray:
        return ((low < points) & (points < high)).all(-1)

    def zeros_from(own: Dynamics, starts: np.ndarray) -> np.ndarray:
        points, speeds = descend(own, starts)
        return points[is_still(points, speeds) & inside(points)]

    scattered = rng.uniform(low, high, (NEWTON_STARTS, len(low)))
    found = zeros_from(dynamics, np.vstack([thinned(visited, 16) / dynamics.scale, scattered]))
    anchors = found[np.unique(found.round(4), axis=0, return_index=True)[1]]
    verdicts, periods = [], []
    matches: list[list[tuple[np.ndarray, bool]]] = [[] for _ in anchors]
    for done, weights in enumerate(drawn.expansion.weights):
        report_progress("Running posterior draws", done / draws)
        expansion = Expansion(best.expansion.library, weights)
        own = Dynamics(Equations(expansion, best.kind, best.dt, best.start, best.scale))
        run, late = follow(own, own.start, rng, STEPS, MOST_STEPS)
        verdicts.append(run.verdict if len(late) and inside(late).all() else LEAVES)
        periods += [run.period] * (verdicts[-1] == "oscillation")
        zeros = zeros_from(own, np.vstack([anchors, scattered[:16]]))
        distances = length(zeros - anchors[:, None])
        for index in range(len(anchors) if len(zeros) else 0):
            nearest = distances[index].argmin()
            if distances[index, nearest] <= min(NEARBY, distances[:, nearest].min()):
                matches[index].append((zeros[nearest], _is_stable(own, zeros[nearest])))
    return DriftStability(
        {verdict: count / draws for verdict, count in Counter(verdicts).most_common()},
        np.quantile(np.array(periods, float), [0.05, 0.5, 0.95]) if periods else None,
        tuple(_summarised(dynamics, *pair, draws) for pair in zip(anchors, matches, strict=True)),
        posterior.method,
        draws,
        seed,
    )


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
