"""REBEL as published (Kroll and Kamps, arXiv:2501.01476).

Thresholded least squares proposes models, a free run scores them by the BIC of
α·L2 + (1 − α)·Wasserstein, and Bayesian optimisation searches the thresholds and α.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args, get_type_hints

import numpy as np

from xai_rebel.core.distances import sinkhorn, wasserstein
from xai_rebel.core.errors import InputError
from xai_rebel.fitting import proposals
from xai_rebel.fitting.population import Candidates, first_of_each
from xai_rebel.fitting.settings import Settings
from xai_rebel.fitting.starts.regression import ThresholdPath
from xai_rebel.identification.shooting import Shooting

ErrorName = Literal["derivative", "trajectory", "wasserstein", "mixed"]
LEADERS_PER_ALPHA = 2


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
            choices = get_args(get_type_hints(Variant)[name])
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}: choose one of {choices}.")
        if self.rounds < 0 or self.batch < 2:
            raise InputError(
                "The search is empty: give rounds of 0 or more, and batch of 2 or more."
            )

    def applied_to(self, settings: Settings) -> Settings:
        """For the refined search, which takes the optimiser and the extent of its rounds."""
        rounds = replace(settings.series.rounds, count=self.rounds + 1, batch=self.batch)
        return replace(
            settings,
            rebel=replace(settings.rebel, optimiser=self.optimiser),
            series=replace(settings.series, rounds=rounds),
        )


@dataclass(frozen=True, eq=False)
class Scored:
    """Thresholded models, with errors relative to those of a constant. Their loss is along time."""

    models: Candidates
    derivative: np.ndarray  # (candidate,)
    transport: np.ndarray  # (candidate,)

    def __add__(self, other: Scored) -> Scored:
        return Scored(
            Candidates.joined([self.models, other.models]),
            np.append(self.derivative, other.derivative),
            np.append(self.transport, other.transport),
        )

    def __getitem__(self, places: np.ndarray | slice) -> Scored:
        return Scored(self.models[places], self.derivative[places], self.transport[places])


@dataclass(frozen=True, eq=False)
class ThresholdSearch:
    """Among the masked `terms`, by the free runs of `objective`.

    Each equation has finitely many supports along its threshold, so a point of the search stands
    for a place on each equation's path.
    """

    objective: Shooting
    terms: np.ndarray
    variant: Variant

    def run(self, rng: np.random.Generator) -> Scored:
        """A random batch, then one batch per round."""
        settings, variant = self.objective.settings.rebel, self.variant
        axes = len(self._paths) if variant.thresholds == "per_equation" else 1
        scale = settings.published_threshold_scale * axes**0.5
        length_scales = np.array([scale] * axes + [settings.alpha_scale])
        points = self._fresh(proposals.draw_pool(np.empty((0, axes + 1)), rng, settings), [])
        points = points[: variant.batch]
        scored = self._scored(points)
        for _ in range(variant.rounds):
            is_guided = variant.optimiser == "bayes"
            leaders = np.argsort(self.bic(scored, 0.5))[: settings.leaders * is_guided]
            pool = self._fresh(proposals.draw_pool(points[leaders], rng, settings), points)
            if not len(pool):
                break
            if is_guided and len(pool) > variant.batch:
                alphas = proposals.alphas_of(points, settings)
                losses = proposals.regrets(self.bic(scored, alphas[:, None]).T)
                pool = pool[
                    proposals.rank_by_promise(points, losses, pool, length_scales, settings)
                ]
            points = np.vstack([points, pool[: variant.batch]])
            scored += self._scored(pool[: variant.batch])
        return scored

    def bic(self, scored: Scored, alpha: float | np.ndarray) -> np.ndarray:
        """`(candidate,)` for one α, and `(α, candidate)` for a column of them."""
        mixed = alpha * scored.models.loss + (1 - alpha) * scored.transport
        error = {
            "derivative": scored.derivative,
            "trajectory": scored.models.loss,
            "wasserstein": scored.transport,
            "mixed": mixed,
        }[self.variant.error]
        count, sizes = len(self._truth), self.sizes(scored)
        bic = count * np.log(error + self.objective.settings.solver.exact) + sizes * np.log(count)
        return np.broadcast_to(bic, mixed.shape)

    def sizes(self, scored: Scored) -> np.ndarray:
        return scored.models.support[:, : self.objective.weight_count].sum(1)

    def finalists(self, scored: Scored) -> Scored:
        """The leaders under several α, best first by Sinkhorn and a fixed, even mix."""
        alphas = np.linspace(*self.objective.settings.rebel.alpha_range, 3)
        places = np.argsort(self.bic(scored, alphas[:, None]), kind="stable")[:, :LEADERS_PER_ALPHA]
        leaders = scored[places.ravel()]
        leaders = leaders[first_of_each(leaders.models.keys)]
        if self.variant.error in ("wasserstein", "mixed"):
            transport = sinkhorn(self._truth, self._runs(leaders.models)) / len(self._paths)
            leaders = replace(leaders, transport=transport)
        return leaders[np.argsort(self.bic(leaders, 0.5), kind="stable")]

    @cached_property
    def _paths(self) -> list[ThresholdPath]:
        regression, equations = self.objective.guesses.regressions[0], self.objective.library.names
        return [regression.threshold_path(i, self.terms) for i in range(len(equations))]

    @cached_property
    def _truth(self) -> np.ndarray:
        samples = self.objective.samples
        return samples.filled(samples.values) / samples.scale

    def _places(self, points: np.ndarray) -> np.ndarray:
        """`(point, equation)`. Coordinates count supports, as thresholds span many decades."""
        if self.variant.thresholds == "per_equation":
            return (points[:, :-1] * [len(path.thresholds) for path in self._paths]).astype(int)
        shared = np.unique(np.concatenate([path.thresholds for path in self._paths]))
        thresholds = shared[(points[:, 0] * len(shared)).astype(int)]
        places = [np.searchsorted(path.thresholds, thresholds, "right") for path in self._paths]
        return np.transpose(places) - 1

    def _fresh(self, pool: np.ndarray, tried: np.ndarray | list) -> np.ndarray:
        """One point of the pool for each model that has not been tried."""
        places = self._places(np.vstack([*tried, *pool]))
        firsts = first_of_each([own.tobytes() for own in places]) - len(tried)
        return pool[firsts[firsts >= 0]]

    def _runs(self, models: Candidates) -> np.ndarray:
        rough = self.objective.adopt(models.with_loss(np.ones(len(models))), None)
        return self.objective.paths(rough) / self.objective.samples.scale

    def _scored(self, points: np.ndarray) -> Scored:
        library, pairs = (
            self.objective.library,
            list(zip(self._paths, self._places(points).T, strict=True)),
        )
        weights = np.stack([path.weights[places] for path, places in pairs], 1)
        parameters = np.tile(self.objective.guesses.blank, (len(points), 1))
        library.weights(parameters)[:] = weights
        unscored = np.empty((len(points), 0)), np.ones(len(points))
        models = Candidates(parameters, library.support(weights != 0), *unscored)
        runs = self._runs(models)
        return Scored(
            models.with_loss(np.mean((runs - self._truth) ** 2, (1, 2))),
            np.mean([path.misfits[places] for path, places in pairs], 0),
            np.array([wasserstein(self._truth, run) for run in runs]) / len(self._paths),
        )
