"""Which equations there are to find: with which variables, on which samples, under which inputs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xai_rebel.core import terms as families
from xai_rebel.core.front import FAITHFUL
from xai_rebel.core.progress import report_progress
from xai_rebel.core.terms import Offer, Terms
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.fitting import outliers
from xai_rebel.fitting.interpolation import look_smooth
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.starts.guesses import Guesses, weak_forms
from xai_rebel.identification import holdout, stages
from xai_rebel.identification.hidden import Extension, extensions, periodic_force
from xai_rebel.identification.stages import Found


class Attempt(NamedTuple):
    """One search on the training samples."""

    extension: Extension
    terms: Terms
    found: Found


class Outcome(NamedTuple):
    """A search, its continuation on all the data, and the `(sample, variable)` outliers."""

    attempt: Attempt
    final: Found
    faulty: np.ndarray


@dataclass(frozen=True)
class Question:
    """What `identify` was asked. Without `terms` or `hidden`, it decides them."""

    data: Trajectories
    terms: Terms | None
    hidden: int | None
    seed: int

    def answered(self, samples: Samples) -> Outcome:
        reading = samples.settings.data
        if samples.kind == "flow":
            trials = [samples.inputs[trial] for trial in samples.trials]
            samples = samples.interpolating(look_smooth(trials, reading))
        unseen = outliers.suspects(samples.values, samples.times, samples.trials, reading)
        outcome = self._continued(self._best_attempt(samples.without(unseen)), samples, unseen)
        if (outcome.faulty == unseen).all():
            return outcome
        surprises = outcome.final.weighed.filtered.surprises[:, : samples.measured] ** 2
        spoiling = np.nansum(surprises[outcome.faulty & ~unseen]) / np.nansum(surprises)
        attempt = outcome.attempt
        if spoiling > samples.settings.series.spoiling_share:
            attempt = self._best_attempt(samples.without(outcome.faulty))
        return self._continued(attempt, samples, outcome.faulty)

    def offer(self, samples: Samples, terms: Terms, extension: Extension) -> Offer:
        data, values = self.data, np.hstack([samples.values, samples.inputs])
        names = extension.names(data.names, data.input_names, samples.kind)
        offered = terms + extension.defining_terms()
        return offered.offer(names, data.input_names, values, float(np.ptp(samples.times)))

    def _continued(self, attempt: Attempt, samples: Samples, unseen: np.ndarray) -> Outcome:
        trained = attempt.found.stage.objective.samples
        whole = samples.without(unseen).interpolating(trained.is_smooth)
        final = stages.extend(attempt.found, attempt.extension.applied_to(whole))
        faulty = final.weighed.faulty(samples.values, final.stage.objective)
        # Equations that miss part of the signal cannot accuse a sample on their own.
        return Outcome(attempt, final, faulty & unseen if final.weighed.is_misfit else faulty)

    def _attempt(self, samples: Samples, extension: Extension) -> Attempt:
        report_progress("Adding hidden variables" if extension.sources else "Regression", 0.0)
        samples = extension.applied_to(samples)
        training = holdout.thinned(holdout.split(samples)[0])
        terms = self.terms or families.default(len(samples.scale) + samples.inputs.shape[1])
        if extension.is_forced:
            terms += periodic_force(training)
        offer = self.offer(samples, terms, extension)
        guesses = Guesses.of(offer, weak_forms(training), samples.settings)
        guesses = replace(guesses, pinned=extension.pinned(offer.library, samples.kind))
        found = stages.train(training, guesses, np.random.default_rng(self.seed))
        return Attempt(extension, terms, found)

    def _best_attempt(self, samples: Samples) -> Attempt:
        """Hidden variables are added only while something is left to explain, and if they pay."""
        best = self._attempt(samples, Extension())
        if self.hidden == 0 or (self.hidden is None and not _is_wanting(best.found)):
            return best
        may_be_forced = samples.kind == "flow" and not self.terms and not samples.inputs.size
        horizon = samples.settings.series.windows_per_horizon * samples.window
        for extension in extensions(_unexplained_rates(best.found), may_be_forced):
            if self.hidden not in (None, len(extension.sources)):
                continue
            rival, is_due = self._attempt(samples, extension), bool(self.hidden)
            if (is_due and not best.extension.sources) or _pays(rival.found, best.found, horizon):
                best = rival
            if not (best.found.weighed.is_misfit and rival.found.weighed.is_misfit):
                break
        return best


def _unexplained(found: Found, horizon: int) -> float:
    """The error of runs through the training samples, beyond the noise of the measurements."""
    objective, best = found.stage.objective, found.stage.best[None]
    samples, path = objective.samples, objective.paths(best)[0]
    states = np.hstack([samples.guess[:, : samples.measured], path[:, samples.measured :]])
    [error] = holdout.Runs(samples, objective.library, states).errors(best, samples.trials, horizon)
    return float(error - found.weighed.levels[0].mean())


def _unexplained_rates(found: Found) -> np.ndarray:
    """For each variable, the share of its rate of change that is no cubic function of the state."""
    guesses = found.stage.objective.guesses
    regression, terms = guesses.regressions[-1], guesses.simple_terms(3)
    return np.array([regression.misfit(k, terms) for k in range(len(guesses.library.names))])


def _is_wanting(found: Found) -> bool:
    """Whether the measured variables may not be the whole state.

    A flow in one variable can imitate any stretch on which that is monotone, given enough terms.
    So a lone variable has to be explained down to the noise, and briefly.
    """
    (stage, weighed), samples = found, found.stage.objective.samples
    settings = samples.settings.series
    if samples.measured == 1:
        return weighed.is_driven or stage.sizes[0] >= settings.plainly_sparse
    return (
        samples.measured <= settings.most_measured
        and weighed.is_misfit
        and _unexplained_rates(found).max() > settings.unexplained_rate
        and _unexplained(found, settings.windows_per_horizon * samples.window) > FAITHFUL
    )


def _pays(rival: Found, best: Found, horizon: int) -> bool:
    """Any smooth misfit shrinks in the deviance when a derivative is added, so runs must agree."""
    objective = rival.stage.objective
    settings = objective.settings.series
    has_terms = rival.weighed.model.support.sum() > np.count_nonzero(objective.guesses.pinned)
    if not has_terms or rival.weighed.score + settings.hidden_price > best.weighed.score:
        return False
    before, is_right = _unexplained(best, horizon), not rival.weighed.is_misfit
    # Differentiating a first-order equation can shorten it, so an exact one yields to a linear one
    # at most, as that of a falling ball.
    terms = objective.library.weights(rival.stage.best.support).any(0)
    is_linear = objective.guesses.simple_terms(1)[terms].all()
    if best.stage.best.loss < settings.solver_error and not is_linear:
        return False
    if before < settings.negligible_error:
        return is_right and rival.stage.sizes[0] < best.stage.sizes[0]
    return is_right or _unexplained(rival, horizon) < settings.hidden_error_share * before
