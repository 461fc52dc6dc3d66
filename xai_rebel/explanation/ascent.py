"""The search on a network's trials: one coordinate more at a time, until the answers are right.

A task's mechanism is nonlinear from the outset, so no linear model leads to it term by term. Dense
models fit it easily, and are then made sparse gradually.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy

from xai_rebel.core.library import relu
from xai_rebel.explanation import coordinates
from xai_rebel.explanation.latent import Latent
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.readability import Readability, Reduction
from xai_rebel.fitting import search
from xai_rebel.fitting.front import Front
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.shrinkage import shrunk

T = [0]


def log(what, front):
    if os.environ.get("L"):
        o = front.objective
        print(
            f"   r={o.subspace.rank} {what:10} {time.process_time() - T[0]:.2f}s",
            *(
                [
                    f"size {front.sizes[0]} loss {front.best.loss:.4f} score {front.scores[0]:.1f} lowest {front.models.loss.min():.4f}"
                ]
                if len(front)
                else []
            ),
        )
        T[0] = time.process_time()


def ascend(
    objective_of: Callable[[int], Latent], ranks: Sequence[int], experiment: Experiment, seed: int
) -> list[Reduction]:
    """A front for each number of coordinates that was tried."""
    settings, fronts, failures = experiment.settings.output, [], 0
    T[0] = time.process_time()
    for rank in ranks:
        front = _searched(objective_of(rank), fronts[-1:], experiment, seed)
        has_gained = all(front.scores[0] < earlier.scores[0] for earlier in fronts)
        fronts.append(front)
        failures = 0 if has_gained else failures + 1
        best = min(fronts, key=lambda front: front.scores[0])
        error = best.best.loss - best.objective.output_prices(best.models[:1])[0]
        if error < settings.enough or failures >= (1 if error < settings.fair else 2):
            break
    return fronts


def _searched(
    objective: Latent, smaller: list[Reduction], experiment: Experiment, seed: int
) -> Reduction:
    settings = objective.settings.output
    front = Front.empty(objective, Readability(objective.offer, objective.settings.network))
    linear = coordinates.linear_model(objective)
    still = coordinates.standing_still(objective, objective.subspace.frames(linear.nuisance))
    plain = [linear, still, *(extended(own, objective, linear) for own in smaller)]
    [front], [fits] = search.fit(
        [front], [objective.adopt(Candidates.joined(plain), None)], settings.first_iterations
    )
    if os.environ.get("L"):
        print("      plain", fits.loss.round(3))
    log("plain", front)
    dense = objective.adopt(
        Candidates.joined(list(_dense(objective, linear, experiment, seed))), None
    )
    [front], [fits] = search.fit([front], [dense], settings.dense_iterations)
    if os.environ.get("L"):
        print("      dense", fits.loss.round(3), fits.support.sum(1))
    log("dense", front)
    fits = fits.finite()
    fits = fits[np.argsort(fits.loss)[: settings.shrunk_starts]]
    if len(fits):
        fixed = replace(objective, keeps_scale=True)
        paths, _ = shrunk([fixed] * len(fits), list(fits), settings.shrinkage)
        log("shrunk", front)
        [front], [fits] = search.fit(
            [front], [Candidates.joined([p[-settings.kept_stages :] for p in paths]).distinct()], 3
        )
        if os.environ.get("L"):
            print("      path", fits.loss.round(3), fits.support.sum(1))
        log("path", front)
    [front] = search.improve([front], settings.moves)
    log("improved", front)
    return front


def extended(smaller: Reduction, objective: Latent, linear: Candidates) -> Candidates:
    """The best model of fewer coordinates, with the next mode as a leaky filter beside it."""
    old, new, model = smaller.objective, objective.library, smaller.best
    rank, before = old.subspace.rank, old.subspace.frames(model.nuisance)
    frame = objective.subspace.plain_frame()
    if objective.has_free_frame:
        frame[:rank, :rank], frame[rank + 1, :rank] = before[:rank], before[rank]
        frame[rank, rank] = objective.groups[0].coefficients[..., rank].std() + 1e-12
    guesses = objective.guesses(frame)
    weights = np.zeros((rank + 1, len(new.terms)), bool)
    weights[rank] = guesses.simple_terms(1) | _on_inputs(objective)
    parameters = guesses.model(weights).parameters
    places = {_form(term, new): k for k, term in enumerate(new.terms)}
    for k in np.flatnonzero(old.library.weights(model.support).any(0)):
        if (place := places.get(_form(old.library.terms[k], old.library))) is not None:
            new.weights(parameters)[:rank, place] = old.library.weights(model.parameters)[:, k]
            shapes = model.parameters[old.weight_count :][old.library.uses_shape[k]]
            parameters[new.weight_count :][new.uses_shape[place]] = shapes
    return Candidates(
        parameters, new.support(new.weights(parameters) != 0), frame.ravel(), model.loss
    )


def _form(term, library):
    return term.xreplace(dict.fromkeys(library.shapes, sympy.Symbol("shape")))


def _on_inputs(objective: Latent) -> np.ndarray:
    library = objective.library
    return objective.offer.simple & [
        all(s.name not in library.names for s in t.free_symbols) for t in library.terms
    ]


def _dense(
    objective: Latent, linear: Candidates, experiment: Experiment, seed: int
) -> Iterator[Candidates]:
    library, rank, settings = objective.library, objective.subspace.rank, objective.settings.output
    modal = objective.subspace.frames(linear.nuisance)
    guesses = objective.guesses(modal)
    affine = guesses.simple_terms(1) | _on_inputs(objective)
    x = set(map(sympy.Symbol, library.names))
    saturating = np.array(
        [t.func == sympy.tanh and bool(t.free_symbols & x) for t in library.terms]
    )
    cubic = next(
        m
        for m in (guesses.simple_terms(3), guesses.simple_terms(2), affine)
        if m is affine or rank * m.sum() <= settings.most_dense_weights
    )
    starts = [(modal, cubic)]
    if objective.has_free_frame and rank > 1:
        starts.append((coordinates.independent_frame(objective, seed), affine | saturating))
    else:
        starts.append((modal, affine | saturating))
    if objective.has_free_frame and (form := experiment.network.relu_form()):
        frame, kinks = coordinates.kink_frame(objective, form)
        starts.append(
            (
                frame,
                affine
                | np.isin(library.terms, [relu(sympy.Symbol(x)) for x in library.names[:kinks]]),
            )
        )
    for frame, terms in starts:
        yield replace(objective.guesses(frame).model(terms), nuisance=frame.ravel())
