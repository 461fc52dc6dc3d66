"""Chooses among the models that the search found, by runs that it has not seen."""

import numpy as np

from xai_rebel.analysis.verdict import long_run
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.projection import Projection
from xai_rebel.explanation.search import Found, Reduction
from xai_rebel.fitting.front import trade_offs


def choose(
    experiment: Experiment, project: Projection, fronts: list[Reduction]
) -> tuple[list[Found], int]:
    """The front of size against validation error, and the index of its best trade."""
    settings = experiment.settings.network
    long = project(experiment.long("validation"))
    others = project(experiment.others("validation", settings.validation_runs))
    found, errors, scores = [], [], []
    for front in fronts:
        leading = front.ranked()[: settings.chaotic_finalists * experiment.is_chaotic]
        places = np.array(sorted({*front.by_size().values(), *leading}))
        objective, models, own = front.objective, front.models[places], np.full(len(front), np.inf)
        own[places] = _validation_errors(
            experiment, *(objective.errors_per_run(models, runs) for runs in (long, others))
        )
        found += [Found(front, place, experiment.own_start) for place in places]
        errors += own[places].tolist()
        own[places] += objective.output_prices(models)
        scores += front.scores_at(own, experiment.settings.rebel.alpha)[places].tolist()
    sizes = np.array([one.front.sizes[one.place] for one in found])
    winner = _winner(experiment, found, scores)
    kept = trade_offs(sizes, np.array(errors), winner, settings.front_step)
    evenly = np.linspace(0, len(kept) - 1, settings.front_size - 1).round().astype(int)
    kept = [k for place, k in enumerate(kept) if place in evenly or k == winner]
    return [found[k] for k in kept], kept.index(winner)


def _validation_errors(experiment: Experiment, long: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From the `(candidate, run)` errors.

    A nudge can send a network's own long run on quite another course. Such runs favour equations
    that merely decay, so there the median counts.
    """
    typical = long.mean(1) if experiment.has_held_out else np.median(long, 1)
    return np.dot(experiment.shares, (typical, others.mean(1)))


def _winner(experiment: Experiment, found: list[Found], scores: list[float]) -> int:
    """A cloud of states cannot tell chaos from a long cycle that visits the same places."""
    order, verdict = np.argsort(scores, kind="stable").tolist(), experiment.fate.verdict
    if experiment.is_driven or verdict in ("divergent", "undecided"):
        return order[0]
    limit = scores[order[0]] + experiment.settings.network.wrong_fate
    alike = (k for k in order if scores[k] < limit and long_run(found[k].system).verdict == verdict)
    return next(alike, order[0])
