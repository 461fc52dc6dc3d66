"""REBEL as published (Kroll and Kamps, arXiv:2501.01476).

Thresholded least squares proposes models, a free run scores them by the BIC of
α·L2 + (1 − α)·Wasserstein, and Bayesian optimisation searches the thresholds and α.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np

from xai_rebel.core import rollout
from xai_rebel.core.distances import sinkhorn, wasserstein
from xai_rebel.core.errors import InputError
from xai_rebel.identification.bayes import rank_by_promise
from xai_rebel.identification.least_squares import EXACT, Model
from xai_rebel.identification.samples import Samples
from xai_rebel.identification.starts import Starts

ErrorName = Literal["derivative", "trajectory", "wasserstein", "mixed"]
ALPHA_RANGE = 0.1, 0.9
POOL, LEADERS = 512, 4


@dataclass(frozen=True)
class Variant:
    """One cell of the paper's ablation, and how the thresholds are searched."""

    error: ErrorName = "mixed"
    thresholds: Literal["per_equation", "shared"] = "per_equation"
    optimiser: Literal["bayes", "random"] = "bayes"
    rounds: int = 6
    batch: int = 48

    def __post_init__(self) -> None:
        for name in ("error", "thresholds", "optimiser"):
            choices = get_args(self.__annotations__[name])
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}: choose one of {choices}.")
        if self.rounds < 0 or self.batch < 2:
            raise InputError(
                "The search is empty: give rounds of 0 or more, and batch of 2 or more."
            )


@dataclass(frozen=True)
class Candidate:
    """A thresholded model. Its errors are relative to those of a constant."""

    model: Model  # its loss is the error along time
    derivative: float
    transport: float
    run: np.ndarray  # standardised states


class ThresholdSearch:
    """Each equation has finitely many supports along its threshold, so scores are cached."""

    def __init__(
        self,
        samples: Samples,
        starts: Starts,
        allowed: np.ndarray,
        variant: Variant,
    ) -> None:
        self.samples, self.library, self.variant = samples, starts.library, variant
        self._blank, self._regression = starts.blank, starts.regressions[0]
        self._paths = [
            self._regression.threshold_path(i, allowed) for i in range(len(samples.scale))
        ]
        self._shared = np.unique([threshold for path in self._paths for threshold, _ in path])
        self._solved: dict[tuple[int, int], tuple[np.ndarray, float]] = {}
        self._starts = samples.guess[samples.bounds[:-1]]
        self._truth = samples.filled(samples.values) / samples.scale
        self.candidates: dict[tuple[int, ...], Candidate] = {}

    def run(self, rng: np.random.Generator) -> Self:
        """A random batch, then one batch per round; α is a point's last coordinate."""
        width = 1 + (len(self._paths) if self.variant.thresholds == "per_equation" else 1)
        points = np.empty((0, width))  # one for each candidate, in their order
        for turn in range(self.variant.rounds + 1):
            tried = list(self.candidates.values())
            pool, is_guided = rng.random((POOL, width)), turn and self.variant.optimiser == "bayes"
            if is_guided:
                # Half of the pool varies the leaders in a few coordinates, as good points cluster.
                best = np.argsort([self.bic(candidate, 0.5) for candidate in tried])[:LEADERS]
                leaders = points[rng.choice(best, POOL // 2)]
                kept = rng.random(leaders.shape) > 1.5 / width
                pool[: POOL // 2][kept] = leaders[kept]
            fresh = {
                key: point for point in pool if (key := self._key(point)) not in self.candidates
            }
            keys, pool = list(fresh), np.array(list(fresh.values()))
            if not keys:
                break
            order = np.arange(len(keys))
            if is_guided and len(keys) > self.variant.batch:
                order = rank_by_promise(points, self._regrets(tried, points[:, -1]), pool)
            chosen = order[: self.variant.batch]
            self._evaluate([keys[k] for k in chosen])
            points = np.vstack([points, pool[chosen]])
        return self

    def _regrets(self, tried: list[Candidate], shares: np.ndarray) -> np.ndarray:
        """Each one's score less the best under its own α, so that no α is better as such."""
        alphas = np.interp(shares, (0, 1), ALPHA_RANGE)
        scores = np.array([np.broadcast_to(self.bic(c, alphas), len(alphas)) for c in tried])
        scores = scores.clip(max=1e300)
        return scores.diagonal() - scores.min(0)

    def bic(self, candidate: Candidate, alpha: Any, transport: float | None = None) -> Any:
        """For one α or an array of them."""
        transport = candidate.transport if transport is None else transport
        error = {
            "derivative": candidate.derivative,
            "trajectory": candidate.model.loss,
            "wasserstein": transport,
            "mixed": alpha * candidate.model.loss + (1 - alpha) * transport,
        }[self.variant.error]
        count = len(self._truth)
        return count * np.log(error + EXACT) + candidate.model.size * np.log(count)

    def finalists(self, candidates: Collection[Candidate], per_alpha: int = 2) -> list[Candidate]:
        """The leaders under several α, best first by Sinkhorn and a fixed, even mix.

        Wasserstein never exceeds L2, so an α that graded itself would slide to its lower bound.
        """
        leaders = {
            leader.model.support.tobytes(): leader
            for alpha in np.linspace(*ALPHA_RANGE, 3)
            for leader in sorted(candidates, key=lambda c: self.bic(c, alpha))[:per_alpha]
        }
        if self.variant.error in ("derivative", "trajectory"):
            return sorted(leaders.values(), key=lambda candidate: self.bic(candidate, 0.5))
        transports = sinkhorn(self._truth, (c.run for c in leaders.values())) / len(self._paths)
        pairs = zip(leaders.values(), transports, strict=True)
        return [c for c, _ in sorted(pairs, key=lambda pair: self.bic(pair[0], 0.5, pair[1]))]

    def _key(self, point: np.ndarray) -> tuple[int, ...]:
        """Coordinates count supports rather than thresholds, which span many decades."""
        if self.variant.thresholds == "per_equation":
            return tuple(int(u * len(path)) for u, path in zip(point, self._paths, strict=False))
        threshold = self._shared[int(point[0] * len(self._shared))]
        return tuple(sum(low <= threshold for low, _ in path) - 1 for path in self._paths)

    def _solution(self, equation: int, place: int) -> tuple[np.ndarray, float]:
        if (equation, place) not in self._solved:
            problem = equation, self._paths[equation][place][1]
            self._solved[equation, place] = (
                self._regression.solve(*problem),
                self._regression.misfit(*problem),
            )
        return self._solved[equation, place]

    def _evaluate(self, keys: list[tuple[int, ...]]) -> None:
        samples, size = self.samples, len(self._paths)
        solutions = [[self._solution(*pair) for pair in enumerate(key)] for key in keys]
        weights = np.array([[weights for weights, _ in own] for own in solutions])
        parameters = np.tile(self._blank, (len(keys), 1))
        parameters[:, : self.library.weight_count] = weights.reshape(len(keys), -1)
        columns = self.library.columns(np.count_nonzero(weights, axis=0) > 0)
        runs = rollout.roll_out(
            self.library.program(columns),
            np.repeat(parameters[:, columns], len(self._starts), axis=0),
            np.tile(self._starts, (len(keys), 1)),
            rollout.spans_of(*np.tile([samples.bounds[:-1], np.diff(samples.bounds)], len(keys))),
            samples.times,
            samples.inputs,
            rollout.scheme_for(samples.kind, 1e-4),
            samples.limits(1e-4),
        )
        for k, run in enumerate(runs.reshape(len(keys), -1, size) / samples.scale):
            along = np.nan_to_num(np.mean((run - self._truth) ** 2), nan=np.inf, posinf=np.inf)
            transport = wasserstein(self._truth, run) / size
            derivative = float(np.mean([misfit for _, misfit in solutions[k]]))
            self.candidates[keys[k]] = Candidate(
                Model(parameters[k], weights[k] != 0, np.empty(0), float(along)),
                derivative,
                transport,
                run,
            )
