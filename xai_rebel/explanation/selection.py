"""Spends the search effort across numbers of modes, and chooses among what it finds."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from xai_rebel.analysis.verdict import long_run
from xai_rebel.core.equations import Equations
from xai_rebel.core.pod import Basis
from xai_rebel.core.progress import report_progress
from xai_rebel.explanation.fidelity import errors_per_run, predict
from xai_rebel.explanation.latent import Subspace
from xai_rebel.explanation.modes import MOST_MODES, leading_modes
from xai_rebel.explanation.probing import Experiment, Runs
from xai_rebel.explanation.readability import FAITHFUL_LOSS, TERM_COST
from xai_rebel.explanation.search import SHARES, WRONG_FATE, Options, Reduction

TRAINING_RUNS, CHALLENGES, LESSONS, VALIDATION_RUNS = 32, 96, 12, 48
BUDGET = 4e8
# One wild run, which may be the network's doing, must not decide between models.
WORST_RUN = 5.0
GOOD_ENOUGH, ROOM = 0.04, 0.03
FINALISTS, FRONT_SIZE, SMALL_RANK = 24, 9, 2


@dataclass(frozen=True, eq=False)
class Contender:
    system: Equations
    basis: Basis
    error: float
    score: float


def search_fronts(experiment: Experiment, modes: int | None, options: Options) -> list[Reduction]:
    groups = [experiment.long("training"), experiment.restarts("training", TRAINING_RUNS)]
    if resting := experiment.resting:  # the given inputs may never let the network come to rest
        count, steps, _ = groups[0].states.shape
        groups[0] += resting[: max(count // 2, 1), :steps]
    challenges = experiment.restarts("training", CHALLENGES)
    basis, ranks = leading_modes(groups, modes)
    if modes is None and experiment.is_driven and 1 < ranks[-1] == len(experiment.start) - 1:
        ranks[-1] += 1  # one mode short saves little, and loses the network's own closed form
    reductions: list[Reduction] = []

    def begin(rank: int) -> None:
        report_progress("Choosing coordinates", 0.1 + 0.02 * rank)
        reductions.append(Reduction(experiment, groups, challenges, Subspace(basis, rank), options))
        reductions[-1].begin()

    def best() -> Reduction:
        return min(reductions, key=lambda reduction: reduction.score)

    for rank in ranks:
        begin(rank)
    if experiment.is_driven or experiment.is_chaotic or not options.free_frame:
        for reduction in reductions:
            # More modes are worth a search only while the best equations miss more than they would.
            if best().misses(reduction.problem.lost + ROOM):
                reduction.regress()
    elif modes is None:
        # A further decaying mode costs few terms, cannot blow up, and stands in for what the
        # nonlinearity does to a transient.
        for rank in range(
            ranks[-1] + 2, min(MOST_MODES, int((basis.energies > 1e-5).sum())) + 1, 2
        ):
            if best().misses(FAITHFUL_LOSS + ROOM):
                begin(rank)
    report_progress("Adding and pruning terms", 0.45)
    leader = best()
    effort = np.interp(
        leader.search.best.loss, (GOOD_ENOUGH, 0.1, 0.15, 0.3, 0.4), (0.2, 1, 5, 5, 1)
    )
    leader.improve(BUDGET * effort)  # most where it can lift a sketch to a faithful account
    report_progress("Refitting where the network disagrees", 0.7)
    misses = errors_per_run(challenges, predict(*leader.reduced(leader.search.best), challenges))
    if (
        misses.mean() > GOOD_ENOUGH
        and np.median(misses) < 3 * FAITHFUL_LOSS
        and challenges.states.shape[1] == groups[1].states.shape[1]
    ):
        # The very worst are often starts on which the network itself is unpredictable.
        worst = np.argsort(-misses)[: 2 * LESSONS : 2]
        leader.learn_from([groups[0], groups[1] + challenges[worst]])
        leader.improve(BUDGET / 3)
    if modes is None and ranks[0] > SMALL_RANK:
        begin(SMALL_RANK)
    smallest = min(reductions, key=lambda reduction: reduction.subspace.rank)
    smallest.search.prune(
        min(smallest.search.seen.values(), key=lambda m: m.size), patience=4, iterations=3
    )
    return reductions


def choose(
    experiment: Experiment, reductions: list[Reduction], input: Tensor | None
) -> tuple[list[Contender], int]:
    """The front of size against validation error, and the index of its best trade."""
    groups: list[Runs] = [
        experiment.long("validation"),
        experiment.restarts("validation", VALIDATION_RUNS),
    ]
    contenders = []
    for reduction in reductions:
        criterion = reduction.search.score
        # Under chaos, neighbours in score may differ in exponent, so more of them compete.
        models = [
            *reduction.search.front().values(),
            *reduction.search.ranked()[: 12 * experiment.is_chaotic],
        ]
        for model in {id(model): model for model in models}.values():
            system, basis = reduction.reduced(model)
            error = float(
                np.dot(
                    SHARES,
                    [
                        errors_per_run(g, predict(system, basis, g)).clip(max=WORST_RUN).mean()
                        for g in groups
                    ],
                )
            )
            score = float(criterion.misfit(error)) + criterion.cost(model.support)
            contenders.append(
                Contender(
                    system, basis, error, score + WRONG_FATE * (reduction.search.admits is None)
                )
            )
    contenders.sort(key=lambda contender: contender.score)
    winner = min(
        contenders[:FINALISTS], key=lambda c: c.score + _chaos_gap(experiment, c.system, input)
    )
    front: list[Contender] = []
    for contender in sorted(contenders, key=lambda c: (c.system.size, c is not winner, c.error)):
        grows = not front or contender.system.size > front[-1].system.size
        if contender is winner or (
            grows and (not front or contender.error < 0.95 * front[-1].error)
        ):
            front.append(contender)
    kept = {
        front.index(winner),
        *np.linspace(0, len(front) - 1, FRONT_SIZE - 1).round().astype(int),
    }
    front = [front[k] for k in sorted(kept)]
    return front, [contender is winner for contender in front].index(True)


def _chaos_gap(experiment: Experiment, system: Equations, input: Tensor | None) -> float:
    """Score for missing the network's chaos, which errors over short runs cannot see."""
    if not experiment.is_chaotic:
        return 0.0
    fate = long_run(system, input)
    gap = abs(fate.exponent / experiment.fate.exponent - 1) if fate.verdict == "chaos" else 1.0
    return 20 * TERM_COST * min(max(gap - 0.15, 0.0), 1.0)
