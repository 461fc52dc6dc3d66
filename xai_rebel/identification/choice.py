"""The final choice among the models of a search: by score, unless their free runs object."""

from dataclasses import replace

import numpy as np

from xai_rebel.core.front import ROUGH
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.solver import Task, refit
from xai_rebel.identification.judge import Judge
from xai_rebel.identification.shooting import Shooting
from xai_rebel.identification.stages import Stage


def ranked(trained: Stage, final: Stage, judge: Judge) -> np.ndarray:
    """The places in `final` of the winner and its closest rivals, best first.

    A score cannot see what happens outside the runs that it measures. So the best score loses to
    a model that forecasts far better, and to a bounded one that is nearly as close.
    """
    settings, finalists = final.objective.settings.series, _finalists(final, judge)
    if not judge.has_terms(final.models[finalists[0]]):
        return finalists
    [error], [is_wild] = _measured(trained, final, judge, finalists[:1])
    share, margin = settings.outrun
    if final.models.loss[finalists[0]] < settings.solver_error or (
        share * error < margin and not is_wild
    ):
        return finalists
    places = np.array(list(dict.fromkeys([*finalists, *sorted(final.by_size().values())])))
    errors, are_wild = _measured(trained, final, judge, places)
    tame = errors[~are_wild].min(initial=np.inf)
    is_out = are_wild & (tame < errors + settings.bounded_margin)
    if (lowest := errors[~is_out].min()) < ROUGH:
        is_out |= lowest < share * errors - margin
    winner = places[is_out.argmin()]
    return np.append(winner, finalists[finalists != winner])


def refitted(trained: Stage, final: Stage, models: Candidates) -> Candidates:
    """Models of the final stage, with coefficients that have not seen the held-out samples."""
    objective = trained.objective
    starts, task = objective.adopt(models, final.objective), Task(objective, trained.criterion.gain)
    return refit([task], [starts], objective.settings.series.carry_iterations)[0][0]


def _measured(
    trained: Stage, final: Stage, judge: Judge, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The worse of the errors on all samples and on unseen ones, and who blows up unlike the data.

    Errors are shares of the whole series' variance, less what noise accounts for.
    """
    models = final.models[places]
    seen = judge.runs.errors(models, judge.samples.trials, judge.horizon)
    unseen = judge.runs.errors(refitted(trained, final, models), judge.stretches, judge.horizon)
    errors = (np.maximum(seen, unseen) - judge.noise).clip(0)
    # Noise can throw even the true equations off their attractor, which misfit does not excuse.
    return errors, judge.blows_up(models) | (np.isinf(seen) & judge.is_misfit)


def _finalists(final: Stage, judge: Judge) -> np.ndarray:
    """The places of the models that could win, best first once their faults are counted."""
    objective, settings = final.objective, final.objective.settings.series
    simple = final.ranked(objective.guesses.tiers()[0])
    simple = simple[final.sizes[simple] <= final.sizes[0]][: settings.simple_finalists]
    places = np.union1d(final.ranked()[: settings.finalists], simple)
    places = places[final.scores[places] < final.scores[0] + 2 * settings.forfeit]
    models = final.models[places]
    faults, is_skilful = judge.blows_up(models) * 1.0, np.ones(len(places), bool)
    if isinstance(objective, Shooting):
        faults, is_skilful = faults + _unseen_faults(objective, models), judge.has_skill(models)
    order = np.argsort(final.scores[places] + settings.forfeit * faults, kind="stable")
    skilful = places[order][is_skilful[order]]
    return skilful if len(skilful) else np.array([final.by_size().get(0, places[order[0]])])


def _unseen_faults(objective: Shooting, models: Candidates) -> np.ndarray:
    """Up to 1: in windows for a wrong attractor, and in a free run for needing an exact start."""
    if objective.is_free:
        return np.array([_start_miss(objective, model) for model in models])
    return np.minimum(replace(objective, sees_attractor=True).distances(models), 1.0)


def _start_miss(objective: Shooting, model: Candidates) -> float:
    """How far the first run strays if it starts on the data, or one deviation of noise off."""
    samples, count = objective.samples, objective.samples.measured
    noise = (objective.weighting.precision(samples)[0] ** -1 / objective.weighting.anchor)[:count]
    to_the_data = samples.guess[0, :count] - model.nuisance[:count]
    nudges = np.vstack([0 * noise, to_the_data, np.diag(noise), -np.diag(noise)])
    nudged = Candidates.joined([model] * len(nudges))
    nudged.nuisance[:, :count] += nudges
    paths = objective.paths(nudged)[:, samples.trials[0]] / samples.scale
    misses = np.sqrt(np.fmin(np.mean((paths[1:] - paths[0]) ** 2, (1, 2)), 1.0))
    return float(max(misses[0], misses[1:].mean()))
