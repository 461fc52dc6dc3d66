"""The search over supports: prune, add and swap terms, and keep the best model of each size."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from xai_rebel.identification.criterion import Criterion
from xai_rebel.identification.least_squares import EXACT, SOLVER_ERROR, Model, Problem, refit
from xai_rebel.identification.moves import Moves

# A refit has converged when a step would gain less score than this.
NEGLIGIBLE = 0.05
RUNNER_UP = 4.0
MANY_TERMS, MOST_FAILURES = 12, 6


class Search:
    """Remembers every support that it has fitted on one Problem.

    `rescore` gives a new criterion whenever a model fits more closely than any before. Models
    that `admits` turns down count as failed fits; the best of them is `turned_down`. A promising
    move whose fit goes astray gets a second chance from `rescue`.
    """

    def __init__(
        self,
        problem: Problem,
        score: Criterion,
        rescore: Callable[[Model], Criterion] | None = None,
        admits: Callable[[Model], bool] | None = None,
    ) -> None:
        self.score, self._rescore, self.admits = score, rescore, admits
        self.problem, self.library = problem, problem.library
        self.seen: dict[bytes, Model] = {}
        self._tried: set[bytes] = set()
        self._scores: dict[bytes, float] = {}
        self._expanded: dict[bytes, dict[bytes, float]] = {}
        self._lowest = np.inf
        self.turned_down: Model | None = None
        self.rescue: Callable[[Model], Model | None] | None = None

    def ranked(self, within: np.ndarray | None = None) -> list[Model]:
        """Best first; with a mask of terms, only the models that use no others."""
        models = (self.seen[key] for key in sorted(self._scores, key=self._scores.__getitem__))
        return [m for m in models if within is None or not m.support[:, ~within].any()]

    def front(self, within: np.ndarray | None = None) -> dict[int, Model]:
        """The best model of each size, smallest first."""
        return dict(sorted({model.size: model for model in reversed(self.ranked(within))}.items()))

    @property
    def best(self) -> Model:
        return self.seen[min(self._scores, key=self._scores.__getitem__)]

    def fit(
        self,
        start: Model,
        iterations: int = 25,
        to_beat: float = np.inf,
        fallback: Model | None = None,
    ) -> Model | None:
        """Refits a start, and keeps it if it is the best so far on its support.

        Gives up early if the score `to_beat` is out of reach.
        """
        self._tried.add(start.support.tobytes())
        allowance, gain = to_beat - self.score.cost(start.support), NEGLIGIBLE / self.score.samples
        model = refit(
            self.problem,
            start,
            gain,
            iterations,
            lambda loss: bool(self.score.misfit(loss) > allowance),
            fallback,
        )
        if model is None:
            return None
        if self.admits and not self.admits(model):
            self.turned_down = min(self.turned_down or model, model, key=self.score)
            return None
        self.keep(model)
        return model

    def keep(self, model: Model) -> None:
        key = model.support.tobytes()
        if key in self.seen and self.seen[key].loss <= model.loss:
            return
        self.seen[key], self._scores[key] = model, self.score(model)
        if self._rescore and model.loss < 0.97 * self._lowest:
            # The closest fit shows best what is noise.
            self._lowest, self.score = model.loss, self._rescore(model)
            self._scores = {key: self.score(model) for key, model in self.seen.items()}

    def moves(self, model: Model, allowed: np.ndarray | None = None) -> Moves | None:
        support = model.support if allowed is None else model.support | allowed
        own = self.library.columns(model.support)
        columns = self.library.columns(support)
        local = self.problem.linearise(model.parameters, columns, model.nuisance, model.loss)
        return (
            None
            if local is None or not len(own) + len(columns)
            else Moves(self.library, model, columns, local)
        )

    def prune(self, model: Model, patience: float = np.inf, iterations: int = 6) -> None:
        """Drops terms down to one, or until `patience` drops in a row have not paid.

        Large models shrink in strides, which halve whenever one fails. With endless patience the
        aim is a sketch of the front, so the strides go on even when they no longer pay.
        """
        lowest, misses, stride = model, 0, model.size
        essential: set[int] = set()
        while model.size > 1 and misses < patience and (moves := self.moves(model)):
            hurry, smaller = patience == np.inf and misses > 1, None
            most = min(stride, model.size // 4) * (model.size > MANY_TERMS)
            start = moves.drop_many(most, partial(self._is_idle, hurry), essential)
            if (dropped := model.size - start.size) > 1:
                smaller = self._fit_move(model, start, iterations)
                if not (smaller and (hurry or self.score(smaller) < self.score(model))):
                    stride, smaller = dropped // 2, None
            if not (smaller := smaller or self._one_smaller(moves, essential, iterations)):
                return
            model, paid = smaller, self.score(smaller) < self.score(lowest)
            lowest, misses = (model, 0) if paid else (lowest, misses + 1)

    def _is_idle(self, hurry: bool, before: float, after: float) -> bool:
        rise = self.score.misfit(after) - self.score.misfit(before)
        return hurry or bool(rise < 0.7 * self.score.term_costs.min())

    def _one_smaller(self, moves: Moves, essential: set[int], iterations: int) -> Model | None:
        """Terms whose loss wrecks the fit are noted as essential."""
        model, score = moves.model, self.score
        drops = [
            k for k in np.argsort(score.of_moves(moves)[:-1, -1]) if moves.drops[k] not in essential
        ]
        for drop in drops[:MOST_FAILURES]:
            start = moves.apply(drop, -1)
            if smaller := self.seen.get(start.support.tobytes()) or self._fit_move(
                model, start, iterations
            ):
                return smaller
            essential.add(moves.drops[drop])
        return None

    def grow(
        self,
        model: Model,
        allowed: Callable[[Model], np.ndarray],
        budget: float,
        patience: int = 2,
    ) -> None:
        """Adds terms one at a time, until `patience` additions in a row have not paid."""
        lowest, misses = model, 0
        end = self.problem.work + budget
        while misses < patience and self.problem.work < end:
            if (moves := self.moves(model, allowed(model))) is None:
                return
            adds = np.argsort(self.score.of_moves(moves)[-1, :-1])[:3]
            larger = (self._fit_move(model, moves.apply(-1, add), 8) for add in adds)
            if (found := next(filter(None, larger), None)) is None:
                return
            model, paid = found, self.score(found) < self.score(lowest)
            lowest, misses = (model, 0) if paid else (lowest, misses + 1)

    def explore(
        self,
        allowed: Callable[[Model], np.ndarray],
        budget: float,
        reach: int = 2,
        within: np.ndarray | None = None,
    ) -> None:
        """Tries the promising neighbours of the front within `reach` sizes of its best model."""
        expanded = self._expanded.setdefault(b"" if within is None else within.tobytes(), {})
        end = self.problem.work + budget
        while self.problem.work < end and (ranked := self.ranked(within)):
            front = self.front(within)
            near = 0 if ranked[0].loss < EXACT else reach
            waiting = (
                model
                for rank, model in enumerate(ranked)
                if model.loss < 0.9 * expanded.get(model.support.tobytes(), np.inf)
                and -near <= model.size - ranked[0].size <= near
                and (front[model.size] is model or rank <= near)
            )
            if (model := next(waiting, None)) is None:
                return
            expanded[model.support.tobytes()] = model.loss
            options = allowed(model) if within is None else allowed(model) & within
            if (moves := self.moves(model, options)) is not None:
                self._try_neighbours(moves, within)

    def _try_neighbours(self, moves: Moves, within: np.ndarray | None) -> None:
        scores, size = self.score.of_moves(moves), moves.model.size
        cells = np.arange(scores.size).reshape(scores.shape)
        swaps, costs = cells[:-1, :-1], scores - self.score.misfit(moves.losses)
        # Simpler rivals of the best model are worth knowing even if they fit somewhat worse.
        simpler = (
            swaps[costs[:-1, :-1] < costs[-1, -1] - 1] if moves.model is self.best else swaps[:0]
        )
        kinds = (
            (cells[:-1, -1], size - 1, 2, RUNNER_UP),
            (swaps, size, 3, RUNNER_UP),
            (simpler, size, 1, 4 * RUNNER_UP),
            (cells[-1, :-1], size + 1, 2, RUNNER_UP),
        )
        for own, new_size, tries, slack in kinds:
            for cell in own.ravel()[np.argsort(scores.flat[own.ravel()])][: 2 * tries]:
                start, rival = (
                    moves.apply(*divmod(cell, scores.shape[1])),
                    self.front(within).get(new_size),
                )
                if start.support.tobytes() in self._tried:
                    continue
                to_beat = np.inf if rival is None else self.score(rival) + slack
                # A new shape constant may gain far more than its first value promises.
                reshaped = (
                    len(self.library.columns(start.support)) - new_size
                    > len(moves.variances) - size
                )
                if not tries or (scores.flat[cell] > to_beat and not reshaped):
                    break
                self._fit_move(moves.model, start, 12, to_beat)
                tries -= 1

    def _fit_move(
        self, origin: Model, start: Model, iterations: int, to_beat: float = np.inf
    ) -> Model | None:
        """A predicted start can overshoot; then the other parameters begin where they were."""
        plain = origin.parameters.copy()
        plain[: start.support.size] *= start.support.ravel()
        fallback = replace(origin, parameters=plain, support=start.support)
        model = self.fit(start, iterations, to_beat, fallback)
        went_astray = model is None or model.loss > 3 * start.loss + SOLVER_ERROR
        if (
            self.rescue
            and went_astray
            and self.score(start) < self.score(self.best) + 4 * RUNNER_UP
        ):
            return self.rescue(start) or model
        return model
