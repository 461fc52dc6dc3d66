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
            misses = (
                errors_per_run(truth, target.view(predict(*models[-1], runs)))
                for runs, truth in zip(groups, truths, strict=True)
            )
            means = [per_run.clip(max=settings.worst_run).mean() for per_run in misses]
            own[place] = np.dot(experiment.shares, means)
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


def _winner(experiment: Experiment, systems: list[Equations], scores: list[float]) -> int:
    """A cloud of states cannot tell chaos from a long cycle that visits the same places."""
    order, verdict = np.argsort(scores, kind="stable").tolist(), experiment.fate.verdict
    if experiment.is_driven or verdict in ("divergent", "undecided"):
        return order[0]
    limit = scores[order[0]] + experiment.settings.network.wrong_fate
    alike = (k for k in order if scores[k] < limit and long_run(systems[k]).verdict == verdict)
    return next(alike, order[0])
