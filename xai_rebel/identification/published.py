"""`refine=False`: the threshold search on its own, measured like any other fit."""

from typing import Any

import numpy as np

from xai_rebel.core import printing
from xai_rebel.core.progress import report_progress
from xai_rebel.core.terms import Offer, Terms, polynomials
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.identification import holdout
from xai_rebel.identification.assessment import Judge
from xai_rebel.identification.engine import Stage
from xai_rebel.identification.fit import Fit, RunnerUp, Solution
from xai_rebel.identification.regression import WeakForm
from xai_rebel.identification.samples import Samples
from xai_rebel.identification.starts import Starts
from xai_rebel.identification.thresholds import ThresholdSearch, Variant
from xai_rebel.identification.weighting import Weighting


def published_terms(variables: int) -> Terms:
    return polynomials(3 if variables <= 4 else 2)


def fit_as_published(
    samples: Samples,
    data: Trajectories,
    offer: Offer,
    widen: bool,
    variant: Variant,
    settings: dict[str, Any],
    seed: int,
) -> Fit:
    """Searches on the training part alone, so that the held-out error is of these very models.

    `widen` searches degree 2 as well as the whole library.
    """
    report_progress("Searching thresholds", 0.1)
    training, stretches = holdout.split(samples)
    training = holdout.thinned(training)
    starts = Starts(offer, [WeakForm(training, training.guess, 1)])
    rng, tiers = np.random.default_rng(seed), starts.tiers()
    searches = [
        ThresholdSearch(training, starts, tier, variant).run(rng)
        for tier in (tiers if widen else tiers[-1:])
    ]
    search, candidates = searches[0], [c for each in searches for c in each.candidates.values()]
    finalists = search.finalists(candidates)
    judge = Judge.of(
        Stage(samples, starts, Weighting.from_roughness(samples), None), data, stretches
    )
    models = [candidate.model for candidate in finalists]
    winner = next(filter(judge.solvers_agree, models), models[0])
    front = {winner.size: winner}
    lowest = np.inf
    for candidate in sorted(candidates, key=lambda c: (c.model.size, search.bic(c, 0.5))):
        if candidate.model.loss < lowest:
            lowest = candidate.model.loss
            front.setdefault(candidate.model.size, candidate.model)
    solutions = tuple(
        Solution(
            judge.system(model),
            (),
            judge.error(model, samples.trials),
            judge.error(model, stretches),
            judge.is_bounded(model),
        )
        for _, model in sorted(front.items())
    )
    runners_up = tuple(
        RunnerUp(
            tuple(printing.sides(judge.system(c.model), printing.DIGITS)),
            search.bic(c, 0.5) - search.bic(finalists[0], 0.5),
        )
        for c in finalists
        if c.model is not winner
    )
    return Fit(
        solutions,
        sorted(front).index(winner.size),
        settings,
        seed,
        judge.held_out(winner),
        runners_up,
        data,
    )
