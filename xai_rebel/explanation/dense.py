"""Starts with every term of some kind, from regressions of single steps in several frames."""

from dataclasses import replace

import numpy as np
import sympy

from xai_rebel.core.library import Library, relu
from xai_rebel.core.system import System
from xai_rebel.explanation import coordinates
from xai_rebel.explanation.latent import Latent
from xai_rebel.explanation.readability import depends_on
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.solver import Task, refit

# Eigenvectors that are closer to parallel than this condition number make no frame.
MOST_SKEWED = 30.0


def starts(objective: Latent, linear: Candidates, network: System, seed: int) -> Candidates:
    """One of monomials, one that saturates and so cannot blow up, and one of relus."""
    library, affine = objective.library, _affine(objective)
    modal = other = objective.subspace.frames(linear.nuisance)
    if objective.has_free_frame and objective.subspace.rank > 1:
        other = coordinates.independent_frame(objective, seed)
    if objective.has_free_frame:  # a task is most often symmetric about where its trials begin
        modal, rank = modal.copy(), objective.subspace.rank
        modal[rank] = objective.groups[0].coefficients[:, 0, :rank].mean(0)
    is_tanh = np.array([term.func == sympy.tanh for term in library.terms])
    kinds = [
        (modal, _monomials(objective)),
        (other, affine | is_tanh & depends_on(library, library.names)),
    ]
    if objective.has_free_frame and (form := network.relu_form()):
        frame, count = coordinates.kink_frame(objective, form)
        kinks = [relu(sympy.Symbol(name)) for name in library.names[:count]]
        kinds.append((frame, affine | np.isin(library.terms, kinks)))
    monomials, saturating, *kinked = (_regressed(objective, *kind) for kind in kinds)
    return Candidates.joined([monomials, _fitted_to_the_state(objective, saturating), *kinked])


def _fitted_to_the_state(objective: Latent, start: Candidates) -> Candidates:
    """Fitted to the output at once, a coordinate can stray unseen behind its saturation."""
    settings, of_the_state = objective.settings, replace(objective, readout=None)
    task = Task(of_the_state, settings.search.warm_up_gain)
    adopted = of_the_state.adopt(start[None], None)
    return refit([task], [adopted], settings.output.first_iterations)[0][0]


def turned(objective: Latent, model: Candidates) -> Candidates:
    """Starts in the frames in which an input gates each coordinate separately.

    If an input u adds u·x B to the change of x, then in B's eigenvectors that is one term u·xᵢ per
    equation. No small step from another frame gains a term, so the search would not find this one.
    """
    library, rank = objective.library, objective.subspace.rank
    frame, weights = objective.subspace.frames(model.nuisance), library.weights(model.parameters)
    degree = objective.offer.complexity[weights.any(0)].max(initial=1.0)
    terms = objective.offer.simple & (objective.offer.complexity <= degree) & _monomials(objective)
    by_term, found = dict(zip(library.terms, weights.T, strict=True)), [model[None][:0]]
    for u in map(sympy.Symbol, library.input_names if objective.has_free_frame else ()):
        gate = np.array([by_term.get(u * sympy.Symbol(x), np.zeros(rank)) for x in library.names])
        rates, vectors = np.linalg.eig(gate.T)
        is_mixed = np.count_nonzero(gate) > np.count_nonzero(gate.diagonal())
        if is_mixed and np.isreal(rates).all() and np.linalg.cond(vectors) < MOST_SKEWED:
            new = np.vstack([vectors.real.T @ frame[:rank], frame[rank:]])
            found.append(_regressed(objective, new, terms))
    return Candidates.joined(found)


def extended(smaller: Latent, model: Candidates, objective: Latent) -> Candidates:
    """A model of one coordinate fewer, with the next mode as a filter beside it."""
    old, new, rank = smaller.library, objective.library, smaller.subspace.rank
    before, frame = smaller.subspace.frames(model.nuisance), objective.subspace.plain_frame()
    if objective.has_free_frame:
        frame[:rank, :rank], frame[rank + 1, :rank] = before[:rank], before[rank]
        frame[rank, rank] = objective.groups[0].coefficients[..., rank].std() + 1e-12
    is_last = np.arange(rank + 1)[:, None] == rank
    parameters = _regressed(objective, frame, is_last & _affine(objective)).parameters
    places = {_form(term, new): place for place, term in enumerate(new.terms)}
    for k in np.flatnonzero(old.weights(model.support).any(0)):
        if (place := places.get(_form(old.terms[k], old))) is not None:
            new.weights(parameters)[:rank, place] = old.weights(model.parameters)[:, k]
            shapes = model.parameters[old.weight_count :][old.uses_shape[k]]
            parameters[new.weight_count :][new.uses_shape[place]] = shapes
    support = new.support(new.weights(parameters) != 0)
    return Candidates(parameters, support, frame.ravel(), model.loss)


def _regressed(objective: Latent, frame: np.ndarray, terms: np.ndarray) -> Candidates:
    return replace(objective.guesses(frame).model(terms), nuisance=frame.ravel())


def _form(term: sympy.Expr, library: Library) -> sympy.Expr:
    """The term, whatever its library calls its shapes."""
    return term.xreplace(dict.fromkeys(library.shapes, sympy.Symbol("some shape")))


def _affine(objective: Latent) -> np.ndarray:
    """Masks the monomials that are affine in the coordinates, and do not gate them."""
    offer = objective.offer
    return offer.simple & (
        (offer.complexity <= 1) | ~depends_on(offer.library, offer.library.names)
    )


def _monomials(objective: Latent) -> np.ndarray:
    """Up to the third degree, or to the second, if they are few enough."""
    offer, most = objective.offer, objective.settings.output.most_dense_weights
    for degree in (3, 2):
        terms = offer.simple & (offer.complexity <= degree)
        if objective.subspace.rank * terms.sum() <= most:
            return terms
    return _affine(objective)
