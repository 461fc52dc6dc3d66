"""Chooses among the models that the search found, by runs that it has not seen."""

import numpy as np

from xai_rebel.analysis.verdict import long_run
from xai_rebel.core.equations import Equations
from xai_rebel.core.pod import Basis
from xai_rebel.explanation.fidelity import errors_per_run, predict
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.search import Reduction, reduced
from xai_rebel.explanation.target import Target
from xai_rebel.fitting.front import trade_offs


def choose(
    experiment: Experiment, target: Target, fronts: list[Reduction]
) -> tuple[list[tuple[Equations, Basis]], int]:
    """The front of size against validation error, and the index of its best trade."""
    settings = experiment.settings.network
    groups = (
        experiment.long("validation"),
        experiment.restarts("validation", settings.validation_runs),
    )
    truths = [target.seen(runs) for runs in groups]
    models, errors, scores = [], [], []
    for front in fronts:
        leading = front.ranked()[: settings.chaotic_finalists * experiment.is_chaotic]
        places, own = sorted({*front.by_size().values(), *leading}), np.full(len(front), np.inf)
        for place in places:
            models.append(reduced(front.objective, front.models[place], experiment.own_start))
            long, restarts = (
                errors_per_run(truth, target.view(predict(*models[-1], runs)))
                for runs, truth in zip(groups, truths, strict=True)
            )
            own[place] = _validation_error(experiment, long, restarts)
        errors += own[places].tolist()
        scores += front.scores_at(own, experiment.settings.rebel.alpha)[places].tolist()
    systems = [system for system, _ in models]
    sizes, winner = (
        np.array([system.size for system in systems]),
        _winner(experiment, systems, scores),
    )
    kept = trade_offs(sizes, np.array(errors), winner, settings.front_step)
    evenly = np.linspace(0, len(kept) - 1, settings.front_size - 1).round().astype(int)
    kept = [k for place, k in enumerate(kept) if place in evenly or k == winner]
    return [models[k] for k in kept], kept.index(winner)


def _validation_error(experiment: Experiment, long: np.ndarray, restarts: np.ndarray) -> float:
    """From each run's error.

    Without inputs, a nudge can send a long run of the network on quite another course. Such runs
    favour equations that merely decay, so there the median counts.
    """
    long, restarts = (x.clip(max=experiment.settings.network.worst_run) for x in (long, restarts))
    typical = long.mean() if experiment.is_driven else np.median(long)
    return float(np.dot(experiment.shares, (typical, restarts.mean())))


def _winner(experiment: Experiment, systems: list[Equations], scores: list[float]) -> int:
    """A cloud of states cannot tell chaos from a long cycle that visits the same places."""
    order, verdict = np.argsort(scores, kind="stable").tolist(), experiment.fate.verdict
    if experiment.is_driven or verdict in ("divergent", "undecided"):
        return order[0]
    limit = scores[order[0]] + experiment.settings.network.wrong_fate
    alike = (k for k in order if scores[k] < limit and long_run(systems[k]).verdict == verdict)
    return next(alike, order[0])
