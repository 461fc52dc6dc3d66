"""The refined search: regression starts, soft multiple shooting, then a free run if possible."""

import logging
from collections.abc import Iterable

import numpy as np

from xai_rebel.core.progress import report_progress
from xai_rebel.identification.criterion import Criterion
from xai_rebel.identification.front import NEGLIGIBLE, Search
from xai_rebel.identification.least_squares import EXACT, Model, refit
from xai_rebel.identification.samples import Samples
from xai_rebel.identification.shooting import Shooting
from xai_rebel.identification.starts import MOST_DENSE_WEIGHTS, Starts
from xai_rebel.identification.thresholds import ThresholdSearch, Variant
from xai_rebel.identification.weighting import Weighting

log = logging.getLogger(__name__)

LOOSE, FIRM, STIFF, RIGID = 0.3, 3.0, 15.0, 100.0
BUDGET = 6e7
PLAUSIBLE = 20.0
MOST_LOOKAHEAD, LOOKAHEAD_NUMBERS = 200, 8e6


class Stage:
    """A search on one data set: in windows whose joints have a stiffness, or on whole trials."""

    def __init__(
        self, samples: Samples, starts: Starts, weighting: Weighting, stiffness: float | None
    ) -> None:
        self.samples, self.starts, self.weighting = samples, starts, weighting
        self.stiffness, self.free = stiffness, stiffness is None
        self.problem = self.shooting(stiffness)
        count = np.isfinite(samples.values).sum()
        self.search = Search(
            self.problem,
            Criterion(starts.offer, count, count),
            lambda model: Criterion(starts.offer, self.problem.effective_samples(model), count),
        )

        if self.free:
            self.search.rescue = lambda model: self.enter(model, samples.guess, (FIRM, STIFF), 6)

    def shooting(self, stiffness: float | None, coarsest: float = 1e-4) -> Shooting:
        window = None if stiffness is None else self.samples.window
        precision, anchor = self.weighting.precision(self.samples), self.weighting.anchor
        # Under noise, huge terms that cancel fit as well as the true ones, and are stiff.
        noise = np.min(
            (self.weighting.noise, np.mean((self.samples.noise / self.samples.scale) ** 2))
        )
        prior = (noise / self.samples.values.size) ** 0.5 / (PLAUSIBLE * self.starts.typical)
        return Shooting(
            self.samples,
            self.starts.library,
            precision,
            window,
            stiffness or 1.0,
            anchor,
            coarsest,
            prior,
        )

    @property
    def is_exact(self) -> bool:
        return bool(self.search.seen) and self.search.best.loss < 10 * EXACT

    def enter(
        self, model: Model, path: np.ndarray, ladder: Iterable[float], iterations: int = 20
    ) -> Model | None:
        """Fits a model from elsewhere, stiffening the joints of its windows step by step."""
        for stiffness in ladder:
            problem = self.shooting(stiffness)
            if (fitted := refit(problem, problem.through(model, path), 0.01, iterations)) is None:
                return None
            model, path = fitted, problem.path(fitted)
        return self.search.fit(self.problem.through(model, path), iterations)

    def carry(self, source: "Stage", models: Iterable[Model]) -> None:
        """Refits another stage's models here: directly, and gently if that goes badly."""
        for model in models:
            path = self.path_from(source, model)
            direct = self.search.fit(self.problem.through(model, path), 10)
            if self.free and (direct is None or direct.loss > 3 * model.loss + EXACT):
                self.enter(
                    model, path, (STIFF, RIGID) if not source.free else (FIRM, STIFF, RIGID), 10
                )

    def refitted(self, source: "Stage", model: Model) -> Model | None:
        """Another stage's terms with coefficients fitted to these data; the search is untouched."""
        start = self.problem.through(model, self.path_from(source, model))
        return refit(self.problem, start, NEGLIGIBLE / self.search.score.samples, 10)

    def path_from(self, source: "Stage", model: Model) -> np.ndarray:
        path = self.samples.guess.copy()
        _, here, there = np.intersect1d(self.samples.rows, source.samples.rows, True, True)
        path[here] = source.problem.path(model)[there]
        return path

    def explore(self, budget: float, reach: int = 2) -> None:
        """Simple terms first: from a model with exotic ones, no single move may lead back."""
        tiers = self.starts.tiers()
        for tier in tiers[-1:] if self.is_exact else tiers:
            self.search.explore(
                self.lookahead, budget / 2 * max(1.0, len(self.samples.scale) / 3), reach, tier
            )

    def lookahead(self, model: Model, most: int = MOST_LOOKAHEAD) -> np.ndarray:
        count = min(most, int(LOOKAHEAD_NUMBERS / self.samples.values.size))
        return self.starts.shortlist(model.support, count)

    def leaders(self, count: int) -> list[Model]:
        """The best models of the front, those just smaller, and the best of each tier."""
        front, size = self.search.front(), self.search.best.size
        models = sorted(front.values(), key=self.search.score)[:count]
        models += [front[smaller] for smaller in (size - 1, size - 2) if smaller in front]
        simplest = self.search.front(self.starts.tiers()[0])
        models += [simplest[own] for own in (size, size - 1) if own in simplest]
        models += [m for tier in self.starts.tiers() for m in self.search.ranked(tier)[:1]]
        return list({model.support.tobytes(): model for model in models}.values())

    def note(self, what: str) -> None:
        if self.search.seen:
            best, search = self.search.best, self.search
            log.debug(
                "%s: %d terms, loss %.3g, %.0f samples, %d seen, work %.2g",
                *(
                    what,
                    best.size,
                    best.loss,
                    search.score.samples,
                    len(search.seen),
                    self.problem.work,
                ),
            )


def discover(samples: Samples, starts: Starts, variant: Variant, rng: np.random.Generator) -> Stage:
    """Searches from nothing."""
    stage = Stage(samples, starts, Weighting.from_roughness(samples), FIRM)
    tried: set[bytes] = set()

    def start_from(model: Model) -> Model | None:
        if (key := model.support.tobytes()) in tried:
            return None
        tried.add(key)
        return stage.enter(model, samples.guess, [LOOSE], 12)

    start_from(starts.empty())
    for tier in starts.tiers():
        report_progress("Regression", 0.1)
        for model in starts.sparse(tier):
            start_from(model)
        stage.search.prune(stage.search.best, patience=1)
        stage.note("sparse starts")
        if stage.is_exact and stage.search.best.support.sum(1).max() <= 3:
            return stage
    if not stage.is_exact:
        report_progress("Searching thresholds", 0.25)
        allowed = starts.tiers()[0 if len(samples.scale) > 2 else min(1, len(starts.tiers()) - 1)]
        thresholds = ThresholdSearch(samples, starts, allowed, variant).run(rng)
        finalists = [c.model for c in thresholds.finalists(thresholds.candidates.values(), 1)]
        report_progress("Pruning", 0.4)
        for model in [*(m for m in finalists[:2] if m.size <= MOST_DENSE_WEIGHTS), *starts.dense()]:
            if stage.is_exact or stage.problem.work > BUDGET:
                break
            if fitted := start_from(model):
                stage.search.prune(fitted, patience=4)
            stage.note(f"pruned from {model.size}")
    report_progress("Adding and swapping terms", 0.55)
    stage.explore(BUDGET / 2)
    best, end = stage.search.best, stage.problem.work + BUDGET / 6
    for model in () if stage.is_exact else starts.transplants(best):
        if stage.problem.work < end and model.support.tobytes() not in stage.search.seen:
            stage.search.fit(model, 8, stage.search.score(best) + 10)
    stage.explore(BUDGET / 4)
    stage.note("explored")
    return stage


def tighten(source: Stage) -> Stage:
    """Weighs the samples by the noise now seen, and moves to free runs unless they are chaotic."""
    report_progress("Fitting free runs", 0.7)
    samples, best = source.samples, source.search.best
    weighting = Weighting.from_residuals(samples, source.problem.path(best))
    stage = Stage(samples, source.starts, weighting, None)
    stage.carry(source, source.leaders(2))
    stage.note("free")
    if not _is_a_sound_free_run(stage, source):
        stage = Stage(samples, source.starts, weighting, STIFF if weighting.is_noise else FIRM)
        stage.carry(source, source.leaders(2))
    stage.explore(BUDGET / 2 if stage.free else BUDGET / 6)
    stage.note("tightened")
    return stage


def _is_a_sound_free_run(stage: Stage, windowed: Stage) -> bool:
    """Whether a whole run follows the data, and is not so sensitive that no search could."""
    if not stage.search.seen:
        return False
    closest = min(stage.search.seen.values(), key=lambda model: model.loss)
    in_windows = stage.problem.loss_along(stage.path_from(windowed, windowed.search.best))
    standing = stage.problem.loss_along(np.nanmean(stage.samples.values, axis=0))
    misfit = min(0.2 * standing, 1e3 * in_windows) * (not stage.weighting.is_noise)
    predictable = stage.problem.amplification(closest) * closest.loss**0.5 < 100
    return predictable and closest.loss < 2 * in_windows + misfit + EXACT


def extend(source: Stage, samples: Samples) -> Stage:
    """Continues a finished search on more data."""
    report_progress("Refitting on all the data", 0.85)
    for stiffness in (source.stiffness, STIFF if source.weighting.is_noise else FIRM, LOOSE):
        stage = Stage(samples, source.starts, source.weighting, stiffness)
        stage.carry(source, source.leaders(2))
        if _is_a_sound_free_run(stage, source) if stage.free else stage.search.seen:
            break
    stage.enter(source.starts.empty(), samples.guess, [])
    stage.explore(BUDGET / 3, reach=1)
    stage.note("extended")
    return stage
