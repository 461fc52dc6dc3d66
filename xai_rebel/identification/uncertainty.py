"""Intervals for coefficients, and how firmly each term is selected."""

import numpy as np
import sympy
from scipy.special import expit, logsumexp, stdtrit

from xai_rebel.core.printing import term_text
from xai_rebel.fitting.moves import Moves
from xai_rebel.fitting.population import Candidates, key_of
from xai_rebel.identification.fit import Term
from xai_rebel.identification.objective import SeriesObjective
from xai_rebel.identification.residuals import memory
from xai_rebel.identification.stages import Stage

# Twice the log-likelihood by which a replacement may fit worse and still count as equal.
INDISTINGUISHABLE = 4.0
RIVAL_TERMS = 64


def describe_terms(objective: SeriesObjective, model: Candidates, stage: Stage) -> tuple[Term, ...]:
    """From the model's neighbours, to first order and with correlated residuals counted once.

    Firmness is the model's posterior probability, exp(−score / 2) normalised, among itself and
    the neighbours that drop or replace the term. No probability allows for misfit, which any term
    may happen to resemble. So if dropping a term adds Δ to the loss, of which M is misfit, its
    firmness is at most Δ / (Δ + M). Nor is it more than the term's weight of evidence beside
    several stand-ins.
    """
    library, criterion, settings = objective.library, stage.criterion, objective.settings.series
    simple = objective.guesses.simple_terms(settings.stand_in_degree)
    stand_ins = objective.promising(model, settings.stand_in_weights, simple)
    moves = Moves.of(objective, model, objective.promising(model, RIVAL_TERMS) | stand_ins)
    if moves is None:
        return ()
    values = map(sympy.Float, model.parameters[library.weight_count :])
    shapes = dict(zip(library.shapes, values, strict=True))

    def text(weight: int) -> str:
        return term_text(library.terms[weight % len(library.terms)].xreplace(shapes))

    freedom = max(criterion.samples - len(moves.variances) - len(library.names), 2.0)
    spreads = stdtrit(freedom, 0.975) * np.sqrt(moves.variances * model.loss / freedom)
    gaps, misfits = _score_gaps(moves, stage), criterion.misfit(moves.losses)
    fits_as_well = misfits < misfits[-1, -1] + INDISTINGUISHABLE
    misfit = memory(objective.residuals(model), settings).max() * model.loss
    rises = (moves.losses[:-1, -1] - moves.losses[-1, -1]).clip(1e-300)
    terms = []
    for row, weight in enumerate(moves.drops[:-1]):
        equation, value = weight // len(library.terms), float(model.parameters[weight])
        name, spread = library.names[equation], float(spreads[row])
        # A costlier term can always mimic a simpler one, as sin(k x) does x: that is no news.
        is_rival = fits_as_well[row] & (gaps[row] < 2 * INDISTINGUISHABLE) & ~fits_as_well[row, -1]
        is_rival &= moves.adds // len(library.terms) == equation
        rivals = tuple(text(moves.adds[k]) for k in np.argsort(gaps[row]) if is_rival[k])
        firmness = float(np.exp(-logsumexp(np.append(-gaps[row], 0.0) / 2)))
        others = equation * len(library.terms) + np.flatnonzero(stand_ins[equation])
        beside_others = _evidence_beside(moves, weight, others, stage)
        firmness = min(firmness, beside_others, float(rises[row] / (rises[row] + misfit)))
        if pinned := float(objective.guesses.pinned[weight]):
            value, spread, firmness, rivals = pinned, 0.0, 1.0, ()
        # A map is fitted as its change, and printed as its next state.
        value += objective.samples.kind == "map" and text(weight) == name
        interval = value - spread, value + spread
        if value:
            terms.append(Term(name, text(weight), value, interval, firmness, rivals))
    return tuple(terms)


def _evidence_beside(moves: Moves, weight: int, others: np.ndarray, stage: Stage) -> float:
    """From 0.5 to 1, by the deviance that the term still gains once the best `others` are in.

    Along one transient or near one fixed point, a few terms together imitate almost any other.
    Each such set loses on price, but there are so many of them that the truth is often among them.
    """
    settings = stage.objective.settings.series
    without, beside = stage.criterion.misfit(moves.replaced(weight, others, settings.stand_ins)).T
    gains = without - beside + settings.stand_in_price * np.arange(settings.stand_ins)
    return float(expit(gains.min() / 2))


def _score_gaps(moves: Moves, stage: Stage) -> np.ndarray:
    """By how much each neighbour is worse. Where a close one was refitted, that outcome counts."""
    scores = moves.scores(stage.criterion)
    gaps, own = scores - scores[-1, -1], stage.scores[stage.places[moves.model.keys[0]]]
    rows, columns = np.nonzero(gaps[:-1] < INDISTINGUISHABLE)
    for row, column, support in zip(rows, columns, moves.supports(rows, columns), strict=True):
        if (place := stage.places.get(key_of(support))) is not None:
            gaps[row, column] = stage.scores[place] - own
    return gaps
