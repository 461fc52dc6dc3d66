"""`refine=False`: the threshold search on its own, measured like any other fit."""

from typing import Any

import numpy as np

from xai_rebel.core.progress import report_progress
from xai_rebel.core.terms import Offer, Terms, polynomials
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.fitting.front import trade_offs
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.starts.guesses import Guesses
from xai_rebel.fitting.starts.regression import WeakForm
from xai_rebel.identification import holdout
from xai_rebel.identification.fit import Fit
from xai_rebel.identification.judge import Judge
from xai_rebel.identification.shooting import Shooting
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
    options: dict[str, Any],
    seed: int,
) -> Fit:
    """Searches on the training part alone, so that the held-out error is of these very models.

    `widen` searches degree 2 as well as the whole library.
    """
    report_progress("Searching thresholds", 0.1)
    training = holdout.thinned(holdout.split(samples)[0])
    guesses = Guesses.of(offer, [WeakForm(training, training.guess, 1)], samples.settings)
    fitted, whole = (
        Shooting(own, guesses, Weighting.from_roughness(own), None) for own in (training, samples)
    )
    rng, tiers = np.random.default_rng(seed), guesses.tiers()
    search, *others = (
        ThresholdSearch(fitted, terms, variant) for terms in (tiers if widen else tiers[-1:])
    )
    scored = sum((other.run(rng) for other in others), search.run(rng))
    finalists, longest = search.finalists(scored), int(np.diff(samples.bounds).max()) - 1
    noise = min(samples.noise_share, float(finalists.models.loss[0])) * samples.is_resolved
    judge = Judge(whole, data, samples.guess, longest, noise)
    scored = finalists[:1] + scored
    kept = trade_offs(search.sizes(scored), scored.models.loss, 0, 1.0)
    models = scored.models[kept]
    solutions = tuple(judge.solution(model, (), 0.0) for model in models)
    scores = search.bic(finalists, 0.5)
    runners_up = judge.runners_up(finalists.models[1:], scores[1:] - scores[0])
    return Fit(
        solutions,
        kept.index(0),
        options,
        seed,
        judge.held_out(),
        runners_up,
        data,
        states=judge.states_by_trial(),
        horizon=longest,
    )
