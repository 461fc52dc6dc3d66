"""Chooses among the models that the search found, by runs that it has not seen."""

from dataclasses import replace

import numpy as np
import torch

from xai_rebel.analysis.verdict import long_run
from xai_rebel.explanation.firmness import Votes
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.projection import Projection
from xai_rebel.explanation.readability import Reduction
from xai_rebel.explanation.search import Found
from xai_rebel.fitting import search
from xai_rebel.fitting.front import trade_offs

# A coordinate remembers if resting runs keep this share of their spread in it.
KEPT = 0.5


class _Judge:
    """Holds the validation runs, which no fit has seen."""

    def __init__(self, experiment: Experiment, project: Projection) -> None:
        self.experiment, self.groups = experiment, tuple(map(project, experiment.validation()))
        self.held = None if experiment.held is None else project.encode_inputs(experiment.held)

    def shares_the_fate(self, found: Found) -> bool:
        """Whether the long run gets the network's verdict, and no memory of it fades."""
        verdict = self.experiment.fate.verdict
        return self._keeps_memories(found) and long_run(found.system, self.held).verdict == verdict

    def _keeps_memories(self, found: Found) -> bool:
        resting, steps = self.experiment.resting, self.experiment.settings.network.settling_steps
        if resting is None or self.held is None:
            return True
        firsts, ends = (found.basis.encode(resting.states[:, step]) for step in (0, -1))
        inputs = torch.from_numpy(self.held).expand(len(ends), steps, -1)
        before, after = ends.std(0), found.system.run(ends, steps, inputs)[:, -1].std(0)
        is_memory = before > KEPT * firsts.std(0)
        return bool((after > KEPT * before)[is_memory].all())

    def __call__(self, front: Reduction, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The errors and the scores of the models at these places."""
        objective, models, losses = (
            front.objective,
            front.models[places],
            np.full(len(front), np.inf),
        )
        # A few dozen trials choose erratically, and a few dozen weights cannot overfit hundreds.
        seen = objective.groups if self.experiment.where == "trials" else ()
        per_run, prices = objective.errors_per_run(models, self.groups + seen)
        per_run = [np.hstack(per_run[k :: len(self.groups)]) for k in range(len(self.groups))]
        errors = _validation_errors(self.experiment, *per_run)
        losses[places] = errors + prices
        return errors, front.scores_at(losses, objective.settings.rebel.alpha)[places]


def choose(
    experiment: Experiment, project: Projection, fronts: list[Reduction]
) -> tuple[list[Found], int]:
    """The front of size against validation error, and the index of its best trade."""
    settings, judge = experiment.settings.network, _Judge(experiment, project)
    found, errors, scores = [], [], []
    for front in fronts:
        has_subtle_fate = experiment.is_chaotic or experiment.resting is not None
        leading = front.ranked()[: settings.finalists * has_subtle_fate]
        places = np.array(sorted({*front.by_size().values(), *leading}))
        own_errors, own_scores = judge(front, places)
        found += [Found(front, place, experiment.own_start) for place in places]
        errors += own_errors.tolist()
        scores += own_scores.tolist()
    winner = _winner(judge, found, scores)
    found[winner], errors[winner] = _firmest(found[winner], errors[winner], scores[winner], judge)
    sizes = np.array([one.front.sizes[one.place] for one in found])
    kept = trade_offs(sizes, np.array(errors), winner, settings.front_step)
    kept = [k for k in kept if sizes[k] <= settings.front_reach * (sizes[winner] + 1)]
    evenly = np.linspace(0, len(kept) - 1, settings.front_size - 1).round().astype(int)
    kept = [k for place, k in enumerate(kept) if place in evenly or k == winner]
    return [found[k] for k in kept], kept.index(winner)


def _firmest(winner: Found, error: float, score: float, judge: _Judge) -> tuple[Found, float]:
    """The structure that recurs over resamples, unless it does clearly worse. Also its error."""
    experiment, front = judge.experiment, winner.front
    settings = experiment.settings.network
    votes = Votes.on(front, front.models[winner.place], experiment.rng)
    winner = replace(winner, votes=votes.shares)
    if (start := votes.recurring()) is None:
        return winner, error
    empty = front.empty(front.objective, front.criterion)
    [refitted], _ = search.fit([empty], [start], settings.moves.iterations)
    if not len(refitted):
        return winner, error
    rival, ([rival_error], [rival_score]) = (
        replace(winner, front=refitted, place=0),
        judge(refitted, np.array([0])),
    )
    is_as_good = rival_score < score + settings.recurring_bonus
    if is_as_good and _winner(judge, [rival, winner], [0.0, 1.0]) == 0:
        return rival, rival_error
    return winner, error


def _validation_errors(experiment: Experiment, long: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """From the `(candidate, run)` errors.

    A nudge can send a network's own long run on quite another course. Such runs favour equations
    that merely decay, so there the median counts.
    """
    typical = long.mean(1) if experiment.has_held_out else np.median(long, 1)
    return np.dot(experiment.shares, [typical, *(own.mean(1) for own in others)])


def _winner(judge: _Judge, found: list[Found], scores: list[float]) -> int:
    """The best model that shares the network's fate, unless it is far behind.

    A cloud of states cannot tell chaos from a long cycle that visits the same places, and short
    trials cannot tell a memory from slow growth.
    """
    experiment, order = judge.experiment, np.argsort(scores, kind="stable").tolist()
    verdict, settings = experiment.fate.verdict, experiment.settings.network
    if verdict in ("divergent", "undecided"):
        return order[0]
    limit = scores[order[0]] + (
        settings.wrong_fate_driven if experiment.is_driven else settings.wrong_fate
    )
    near = (k for k in order if scores[k] < limit)
    return next((k for k in near if judge.shares_the_fate(found[k])), order[0])
