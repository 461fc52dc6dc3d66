"""Intervals for coefficients, and how firmly each term is selected."""

import numpy as np
import sympy
from scipy.special import logsumexp
from scipy.stats import t as student

from xai_rebel.core.printing import term_text
from xai_rebel.identification.fit import Term
from xai_rebel.identification.front import Search
from xai_rebel.identification.moves import Moves

# Twice the log-likelihood by which a replacement may fit worse and still count as equal.
INDISTINGUISHABLE = 4.0
MOST_CHECKED = 40


def describe_terms(moves: Moves, search: Search) -> tuple[Term, ...]:
    """From the model's neighbours, to first order and with correlated residuals counted once."""
    library, criterion, model = search.library, search.score, moves.model
    shapes = dict(
        zip(library.shapes, map(sympy.Float, model.parameters[library.weight_count :]), strict=True)
    )

    def text(flat: int) -> str:
        return term_text(library.terms[flat % len(library.terms)].xreplace(shapes))

    freedom = max(criterion.samples - len(moves.variances) - len(library.names), 2.0)
    spreads = student.ppf(0.975, freedom) * np.sqrt(moves.variances * model.loss / freedom)
    scores, misfits = criterion.of_moves(moves), criterion.misfit(moves.losses)
    for row, column in np.argwhere(scores[:-1] < scores[-1, -1] + INDISTINGUISHABLE)[:MOST_CHECKED]:
        # Where the search has refitted a close neighbour, its outcome beats the prediction.
        if known := search.seen.get(moves.apply(row, column).support.tobytes()):
            scores[row, column] = (
                scores[-1, -1] + criterion(known) - criterion(search.seen[model.support.tobytes()])
            )
    terms = []
    for row, flat in enumerate(moves.drops[:-1]):
        equation, value = flat // len(library.terms), float(model.parameters[flat])
        alike = misfits[row, :-1] < misfits[-1, -1] + INDISTINGUISHABLE
        # A costlier term can always mimic a simpler one, as sin(k x) does x: that is no news.
        alike &= scores[row, :-1] < scores[-1, -1] + 2 * INDISTINGUISHABLE
        needed = misfits[row, -1] >= misfits[-1, -1] + INDISTINGUISHABLE
        rivals = [k for k in np.argsort(scores[row, :-1]) if alike[k] and needed]
        against = logsumexp(np.append(scores[-1, -1] - scores[row], 0.0) / 2)
        terms.append(
            Term(
                library.names[equation],
                text(flat),
                value,
                (value - float(spreads[row]), value + float(spreads[row])),
                float(np.exp(-against)),
                tuple(
                    text(moves.adds[k])
                    for k in rivals
                    if moves.adds[k] // len(library.terms) == equation
                ),
            )
        )
    return tuple(terms)
