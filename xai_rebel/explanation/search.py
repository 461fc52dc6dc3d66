"""Finds coordinates and equations together, for several numbers of modes."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from sympy import Symbol

from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.library import relu
from xai_rebel.core.names import identifiers, numbered
from xai_rebel.core.pod import Basis
from xai_rebel.core.system import Kind
from xai_rebel.core.terms import Terms
from xai_rebel.explanation import coordinates
from xai_rebel.explanation.fate import Fate
from xai_rebel.explanation.latent import Group, Latent, Subspace
from xai_rebel.explanation.modes import USUAL_MODES
from xai_rebel.explanation.probing import Experiment, Runs
from xai_rebel.explanation.readability import (
    FAITHFUL_LOSS,
    Readability,
    default_terms,
    distinct_under,
)
from xai_rebel.identification.front import Search
from xai_rebel.identification.least_squares import Model, refit
from xai_rebel.identification.regression import WeakForm
from xai_rebel.identification.samples import Samples
from xai_rebel.identification.starts import Starts
from xai_rebel.identification.thresholds import ThresholdSearch, Variant

log = logging.getLogger(__name__)

SHARES = 0.75, 0.25
SHORT_HORIZONS = 6, 24, 80
LOOKAHEAD, SCAN_WIDTH, USES_OF_A_SCAN = 48, 96, 4
MOST_POLYNOMIAL_MODES, MOST_WEIGHTS = 6, 90
WRONG_FATE = 1000.0
REFORM_BUDGET = 2e8
LEAKS = 0.0, 0.01, 0.03, 0.1


@dataclass(frozen=True)
class Options:
    kind: Kind
    terms: Terms | None
    free_frame: bool
    seed: int


class Reduction:
    """The search at one number of modes."""

    def __init__(
        self,
        experiment: Experiment,
        groups: list[Runs],
        challenges: Runs,
        subspace: Subspace,
        options: Options,
    ) -> None:
        self.experiment, self.subspace, self.options = experiment, subspace, options
        self.dt, rank = experiment.network.dt, subspace.rank
        input_names = experiment.network.input_names if experiment.is_driven else ()
        names = identifiers(numbered("x", rank), input_names)
        # Coordinates are scaled to unit size; inputs keep their own units, and their zero.
        size = np.concatenate([np.full(rank, 3.0), np.abs(groups[0].inputs).max((0, 1)) + 1e-12])
        terms = options.terms or default_terms(rank + len(input_names))
        self.offer = terms.offer(names, input_names, np.stack([-size, size]), 1.0)
        if input_names:
            inputs = np.vstack([runs.inputs.reshape(-1, len(input_names)) for runs in groups])
            self.offer = distinct_under(inputs, self.offer)
        self._fate = Fate(experiment, challenges, subspace)
        self._uses_left = 0
        self._use(groups)

    def _use(self, groups: list[Runs]) -> None:
        projected = [
            Group(runs, self.subspace, share, self.dt)
            for runs, share in zip(groups, SHARES, strict=True)
        ]
        self.problem = Latent(
            self.offer.library,
            self.options.kind,
            self.dt,
            self.subspace,
            projected,
            self.experiment.settling,
            self.options.free_frame,
        )
        self.search = self._gated()

    def _gated(self) -> Search:
        return Search(
            self.problem,
            Readability(self.offer),
            admits=lambda model: self._fate.is_shared(self.problem, model),
        )

    @property
    def score(self) -> float:
        return self.search.score(self.search.best) + WRONG_FATE * (self.search.admits is None)

    def misses(self, loss: float) -> bool:
        return self.search.best.loss > loss or self.search.admits is None

    def begin(self) -> None:
        """Fits the linear modal model or, if the network keeps moving, its normal forms."""
        linear = coordinates.linear_model(self.problem, self.offer.library.blank(), self.dt)
        self.linear = self._settle(linear, SHORT_HORIZONS[:2])
        if not len(late := self.experiment.late):
            self._enter(self.linear, SHORT_HORIZONS[2:])
        for saturating in (True, False) if len(late) and self.options.free_frame else ():
            for pairs in () if self.search.seen else (1, 2):
                if cycle := coordinates.with_limit_cycles(
                    self.problem, self.linear, late, self.dt, pairs, saturating
                ):
                    self._enter(cycle, SHORT_HORIZONS[1:])
        if not self.search.seen:
            self.search.admits = None
            self.search.fit(self._tamed(self.linear), 8)
        if not self.search.seen:  # standing still cannot diverge
            self.search.fit(
                replace(
                    linear, parameters=self.offer.library.blank(), support=linear.support & False
                )
            )
        self.note("began")

    def regress(self) -> None:
        """Tries nonlinear starts from one-step regression, in several frames."""
        ungated = self.search
        self.search = self._gated() if ungated.admits is None else ungated
        for frame, model in self._regressions():
            if fitted := self._enter(replace(model, nuisance=frame.ravel()), SHORT_HORIZONS, 4):
                self.note(f"regression {fitted.size} {fitted.loss:.3f}")
        if self.search.seen:
            # Pruning will remove most of a large model's cost, so its terms count for less.
            score = self.search.score
            start = min(
                self.search.seen.values(), key=lambda m: score(m) - 0.6 * score.cost(m.support)
            )
            self.search.prune(start, patience=2, iterations=2)
        self._reform()
        self.search = self.search if self.search.seen else ungated
        self.note("regressed")

    def _reform(self) -> None:
        """A start may have the wrong fate only because it is rough: improves it regardless."""
        gated, start = self.search, self.search.turned_down
        if start is None or (gated.seen and gated.score(start) > 0.9 * gated.score(gated.best)):
            return
        self.search = nursery = Search(self.problem, gated.score)
        nursery.fit(start, 8)
        self.improve(REFORM_BUDGET)
        self.search = gated
        for model in nursery.seen.values():
            if self._fate.is_shared(self.problem, model):
                gated.keep(model)

    def _regressions(self) -> Iterator[tuple[np.ndarray, Model]]:
        rank, network = self.subspace.rank, self.experiment.network
        if self.options.free_frame and (form := getattr(network, "relu_form", lambda: None)()):
            frame, kinks = coordinates.kink_frame(self.problem, form)
            starts, library = self._starts(frame)[1], self.offer.library
            rectified = np.isin(
                library.terms, [relu(Symbol(name)) for name in library.names[:kinks]]
            )
            yield frame, starts.model(np.tile(starts.simple_terms(1) | rectified, (rank, 1)))
        frames = [self.linear.nuisance.reshape(-1, rank)]
        if rank > MOST_POLYNOMIAL_MODES and self.options.free_frame:
            if self.experiment.is_driven:
                yield frames[0], self._with_bent_inputs(self._starts(frames[0])[1])
            return
        if self.options.free_frame and rank > 1:
            frames.append(coordinates.independent_frame(self.problem, self.options.seed))
        for frame in frames:
            samples, starts = self._starts(frame)
            found = list(starts.sparse(starts.tiers()[-1]))[1:]
            if frame is frames[0]:  # the span of all monomials is the same in every frame
                found += [starts.model(np.tile(starts.simple_terms(n), (rank, 1))) for n in (2, 3)]
            if frame is frames[-1]:
                variant, rng = Variant(rounds=1, batch=24), np.random.default_rng(self.options.seed)
                search = ThresholdSearch(samples, starts, starts.tiers()[0], variant).run(rng)
                found.append(search.finalists(search.candidates.values(), 1)[0].model)
            for model in {
                m.support.tobytes(): m for m in found if 0 < m.size <= MOST_WEIGHTS
            }.values():
                yield frame, model

    def _with_bent_inputs(self, starts: Starts) -> Model:
        """The linear model with the terms of the inputs alone that pay. These cannot blow up."""
        library = self.offer.library
        on_inputs = [
            all(s.name not in library.names for s in term.free_symbols) for term in library.terms
        ]
        *_, found = starts.sparse(self.offer.simple & (on_inputs | (self.offer.complexity <= 1)))
        return starts.model(self.linear.support | (found.support & on_inputs))

    def _starts(self, frame: np.ndarray) -> tuple[Samples, Starts]:
        group = self.problem.groups[-1]
        values = self.subspace.encode(frame, group.projected).reshape(len(group.times), -1)
        bounds, rows = np.arange(0, len(values) + 1, group.steps), np.arange(len(values))
        samples = Samples(
            self.options.kind,
            values,
            group.times,
            group.inputs,
            bounds,
            values.std(0) + 1e-12,
            rows,
        )
        return samples, Starts(self.offer, [WeakForm(samples, values, 1)], tune=False)

    def _settle(self, model: Model, horizons: tuple[int, ...]) -> Model:
        """Short runs first: over long ones, a wrong frequency looks no better than rest."""
        for horizon in (h for h in horizons if h < self.problem.groups[0].steps):
            self.problem.horizon = horizon
            model = refit(self.problem, model, 0.02, 6) or model
        self.problem.horizon = np.inf
        return model

    def _enter(self, model: Model, horizons: tuple[int, ...], iterations: int = 25) -> Model | None:
        return self.search.fit(self._tamed(self._settle(model, horizons)), iterations)

    def _tamed(self, model: Model) -> Model:
        """With the least leak that keeps it finite: short runs cannot see slow growth."""
        for leak in LEAKS:
            leaky = coordinates.with_leak(self.problem, model, leak, self.dt)
            if self.problem.stays_finite(leaky):
                return leaky
        return model

    def _allowed(self, model: Model) -> np.ndarray:
        """The most promising weights, from a scan of all that is repeated now and then."""
        if self._uses_left <= 0:
            scores, self._uses_left = np.full(model.support.shape, np.inf), USES_OF_A_SCAN
            for part in np.array_split(np.arange(scores.size), -(-scores.size // SCAN_WIDTH)):
                if moves := self.search.moves(
                    model, np.isin(np.arange(scores.size), part).reshape(scores.shape)
                ):
                    scores.flat[moves.adds[:-1]] = self.search.score.of_moves(moves)[-1, :-1]
            self._promising = scores <= np.sort(scores, axis=None)[min(LOOKAHEAD, scores.size) - 1]
        self._uses_left -= 1
        return self._promising

    def improve(self, budget: float) -> None:
        search = self.search
        search.prune(search.best, patience=1, iterations=4)
        # A scan of all terms grows with the cube of the modes, so past the usual it needs cause.
        if self.subspace.rank > USUAL_MODES and not self.misses(2 * FAITHFUL_LOSS):
            return
        search.grow(search.best, self._allowed, budget, patience=3)
        search.prune(search.best, patience=2, iterations=4)
        search.explore(self._allowed, budget / 5, reach=0)
        self.note("explored")

    def learn_from(self, groups: list[Runs]) -> None:
        """Refits the leading models on more runs, and the smallest, which `max_terms` may need."""
        before, front = (self.problem, self.search), self.search.front()
        leaders = sorted(front.values(), key=self.search.score)[:4]
        self._use(groups)
        self.search.admits = before[1].admits
        if not [model for model in leaders if self.search.fit(model, 6)]:
            self.problem, self.search = before
        elif min(front) < min(model.size for model in leaders):
            self.search.fit(front[min(front)], 6)

    def reduced(self, model: Model) -> tuple[Equations, Basis]:
        basis = self.subspace.basis(model.nuisance)
        expansion = Expansion.from_parameters(self.offer.library, model.parameters)
        start, scale = (
            basis.encode(torch.from_numpy(self.experiment.start)),
            self.problem.spread / basis.decoder.norm(dim=1).clamp(min=1e-300),
        )
        return Equations(expansion, self.options.kind, self.dt, start, scale), basis

    def note(self, what: str) -> None:
        best, lost = self.search.best, self.problem.lost
        log.debug(
            "%d modes %s: %d terms, loss %.3f (%.3f to POD), score %.0f, work %.2g",
            self.subspace.rank,
            what,
            best.size,
            best.loss,
            lost,
            self.score,
            self.problem.work,
        )
