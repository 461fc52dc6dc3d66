"""The search on a network's trials: one coordinate more at a time, until the answers are right.

A task's mechanism is nonlinear from the outset, so no linear model leads to it term by term. Dense
models fit it easily, and are then made sparse gradually.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from xai_rebel.core.progress import report_progress
from xai_rebel.core.system import System
from xai_rebel.explanation import coordinates, dense
from xai_rebel.explanation.latent import Latent
from xai_rebel.explanation.readability import Readability, Reduction
from xai_rebel.fitting import search
from xai_rebel.fitting.front import Front
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.settings import Shrinkage
from xai_rebel.fitting.shrinkage import shrunk


def ascend(
    objective_of: Callable[[int], Latent], ranks: Sequence[int], network: System, seed: int
) -> list[Reduction]:
    """A front for each number of coordinates that was tried."""
    fronts: list[Reduction] = []
    errors, scores = [], []
    for rank in ranks:
        report_progress(f"Fitting {rank} coordinates", 0.7 * rank / (rank + 2))
        fronts.append(_searched(objective_of(rank), fronts, network, seed))
        error, score = _judged(fronts[-1])
        errors.append(error)
        scores.append(score)
        best, settings = int(np.argmin(scores)), fronts[0].objective.settings.output
        # A rotation or a gate may need two more coordinates before it gains anything.
        patience = 1 if errors[best] < settings.fair else 2
        if min(errors) < settings.enough or len(fronts) - 1 - best >= patience:
            break
    report_progress("Adding and pruning terms", 0.7)
    limit = scores[best] + settings.contending
    return [
        _polished(front) if score < limit else front
        for front, score in zip(fronts, scores, strict=True)
    ]


def _polished(front: Reduction) -> Reduction:
    settings = front.objective.settings.output
    if len(turned := dense.turned(front.objective, front.best)):
        front = _with_sparse_versions(front, turned, np.inf)
    front = _with_shrunk(front, front.models[:1], settings.last_shrinkage)
    return search.improve([front], settings.moves)[0]


def _judged(front: Reduction) -> tuple[float, float]:
    """The best model's error on the outputs, with every trial counting in full, and its score."""
    objective, criterion = front.objective, front.criterion
    per_run, [price] = objective.errors_per_run(front.models[:1], objective.groups)
    error = np.dot(objective.shares, [errors.mean() for errors in per_run])
    return error, float(criterion.misfit(error + price) + criterion.cost(front.best.support))


def _searched(objective: Latent, smaller: list[Reduction], network: System, seed: int) -> Reduction:
    settings = objective.settings.output
    front = Front.empty(objective, Readability(objective.offer, objective.settings.network))
    linear = coordinates.linear_model(objective)
    plain = [linear, *(dense.extended(own.objective, own.best, objective) for own in smaller[-1:])]
    starts = objective.adopt(Candidates.joined(plain), None)
    [front], _ = search.fit([front], [starts], settings.first_iterations)
    if not len(front):  # standing still cannot diverge
        still = coordinates.standing_still(objective, objective.subspace.plain_frame())
        [front], _ = search.fit([front], [still[None]], 1)
    if front.best.loss > settings.enough:
        to_beat = min((float(own.best.loss) for own in smaller), default=np.inf)
        front = _with_sparse_versions(
            front, dense.starts(objective, linear, network, seed), to_beat
        )
    if front.best.loss < settings.hopeless:
        [front] = search.improve([front], settings.first_moves)
    return front


def _with_sparse_versions(front: Reduction, starts: Candidates, to_beat: float) -> Reduction:
    """Fits dense starts, and shrinks those that come close to the best and beat this loss."""
    objective, settings = front.objective, front.objective.settings.output
    [front], [fits] = search.fit(
        [front], [objective.adopt(starts, None)], settings.dense_iterations
    )
    fits = fits[fits.loss < min(to_beat, settings.near_dense * fits.loss.min())]
    if not len(fits):
        return front
    fits = fits[np.argsort(fits.loss)[: settings.shrunk_starts]]
    return _with_shrunk(front, fits, settings.shrinkage)


def _with_shrunk(front: Reduction, models: Candidates, plan: Shrinkage) -> Reduction:
    objective, settings = front.objective, front.objective.settings.output
    paths, _ = shrunk([replace(objective, keeps_scale=True)] * len(models), models, plan)
    ends = Candidates.joined([path[-settings.kept_stages :] for path in paths]).distinct()
    return search.fit([front], [ends], settings.moves.iterations)[0][0]
