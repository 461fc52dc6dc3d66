"""Weighs noise in the measurements against noise that drives the system, by their likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import lsq_linear

from xai_rebel.fitting import outliers
from xai_rebel.fitting.criterion import ExtendedBIC
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.settings import SeriesSettings
from xai_rebel.identification.kalman import Filtered, Tangent
from xai_rebel.identification.objective import SeriesObjective
from xai_rebel.identification.residuals import memory
from xai_rebel.identification.shooting import Shooting
from xai_rebel.identification.weighting import Weighting


@dataclass(frozen=True, eq=False)
class Weighed:
    """What one model leaves unexplained, under the better of two accounts.

    One has measurement noise alone. The other has process noise as well, which also stands in for
    misfit. `filtered` is always the second. The `score` is a deviance plus prices, and compares
    any models of the same measurements.
    """

    model: Candidates
    filtered: Filtered
    score: float
    is_driven: bool
    settings: SeriesSettings

    @cached_property
    def memory(self) -> np.ndarray:
        """Per variable, the share of the innovations that is misfit."""
        return memory(self.filtered.innovations, self.settings) * self.is_driven

    @property
    def is_misfit(self) -> bool:
        return bool(self.memory.any())

    @property
    def is_random(self) -> bool:
        """Whether true process noise drives the system."""
        return self.is_driven and not self.is_misfit

    @cached_property
    def levels(self) -> tuple[np.ndarray, np.ndarray]:
        """Each measured variable's mean R, and each q. A level that may well be zero is zero."""
        filtered = self.filtered
        R, q = filtered.R.mean(0), filtered.q * self.is_driven
        if self.is_driven:
            information = filtered.score_and_information()[1]
            information += np.diag(1e-9 * information.diagonal() + 1e-9)
            # Twice the inverse of that is the variance of a level's relative error.
            is_clear = 2 * np.linalg.inv(information).diagonal() < self.settings.clear_level**2
            R, q = np.split(np.append(R, q) * is_clear, 2)
        return R[filtered.is_seen.any(0)], q

    def faulty(self, values: np.ndarray, objective: SeriesObjective) -> np.ndarray:
        """Masks the `(sample, measured variable)` values that this model cannot account for."""
        samples, known, reading = objective.samples, self.filtered, objective.settings.data
        padded = np.pad(values, [(0, 0), (0, samples.hidden)], constant_values=np.nan)
        # Tiny errors, as of the solver that made clean data, are no outliers.
        R = known.R + (reading.least_outlier / reading.outlier_deviations) ** 2

        def surprises(observed: np.ndarray) -> np.ndarray:
            sizes = Filtered(replace(known.tangent, observed=observed), R, known.q).surprises
            return np.maximum(np.abs(sizes), self.settings.least_surprise)

        return outliers.peeled(surprises, padded / samples.scale, reading)[:, : samples.measured]


def weigh(
    objective: SeriesObjective, models: Candidates, path: np.ndarray, known: Filtered | None = None
) -> Weighed:
    """The best of these fitted models once each has its own noise levels.

    Smaller models have to compete with the first, because false terms absorb slow process noise.
    `path` is a first estimate of the states, and `known` one of the levels on the same samples.
    """
    samples, settings, guesses = objective.samples, objective.settings.series, objective.guesses
    is_open, count = ~guesses.is_defined, np.isfinite(samples.observed).sum()
    process_price = settings.process_price + is_open.sum() * np.log(count)
    criterion = ExtendedBIC(guesses.offer, objective.settings, count, count)
    best: Weighed | None = None
    for model, cost in zip(models, criterion.cost(models.support), strict=True):
        if (tangent := Tangent.of(objective, model, path)) is None:
            continue
        known = known or _first_guess(objective, tangent, is_open)
        driven = _likeliest(_started_like(known, tangent, is_open), settings)
        if best is None:
            # The path comes from another account of the noise, so it is corrected once.
            path = driven.smoothed * samples.scale
            tangent = Tangent.of(objective, model, path) or tangent
            known = driven = _likeliest(Filtered(tangent, driven.R, driven.q), settings)
        own = Weighed(model, driven, driven.deviance + cost + process_price, True, settings)
        if best is None and isinstance(objective, Shooting) and model.loss < settings.solver_error:
            return replace(own, score=driven.deviance + cost, is_driven=False)
        # Without process noise the deviance can only be higher.
        if best is None or driven.deviance + cost < best.score:
            calm = _calm(driven, settings)
            if calm.deviance < driven.deviance - settings.process_price:
                # Newton's method was stuck where R is so low that it has no slope.
                faint = Filtered(tangent, calm.R, _jumps(tangent, calm.R, 0.0) * is_open)
                own = replace(own, filtered=_likeliest(faint, settings))
            if calm.deviance + cost <= own.score:
                own = replace(own, score=calm.deviance + cost, is_driven=False)
        if best is None and own.is_misfit:
            return own  # Deviances mean too little for it to be worth comparing them.
        if best is None or own.score < best.score:
            best = own
    # A model without terms has no step that could fail.
    return best or weigh(objective, objective.adopt(guesses.empty()[None], None), samples.guess)


def _calm(driven: Filtered, settings: SeriesSettings) -> Filtered:
    """Without process noise. Each R then is about the mean squared miss, which shows who is far."""
    calm = Filtered(driven.tangent, driven.R, 0 * driven.q)
    if (squares := np.nansum(calm.innovations**2, 0) / calm.is_seen.sum(0).clip(1)).max() > 2:
        rescaled = Filtered(calm.tangent, calm.R * squares.clip(1), calm.q)
        calm = rescaled if rescaled.deviance < calm.deviance else calm
    is_far = calm.deviance > driven.deviance + calm.is_seen.sum()
    return calm if is_far else _likeliest(calm, settings)


def _first_guess(objective: SeriesObjective, tangent: Tangent, is_open: np.ndarray) -> Filtered:
    """The residuals of the path go to the measurements, and its jumps to the process."""
    samples = objective.samples
    R = Weighting.from_residuals(samples, tangent.path * samples.scale).precision(samples) ** -2
    R = R / samples.scale**2
    return Filtered(tangent, R, _jumps(tangent, R) * is_open)


def _started_like(other: Filtered, tangent: Tangent, is_open: np.ndarray) -> Filtered:
    """The other's levels, or more process noise if this model's steps stray from the path."""
    same, louder = (
        Filtered(tangent, other.R, q * is_open)
        for q in (other.q, np.maximum(other.q, _jumps(tangent, other.R)))
    )
    return same if same.deviance <= louder.deviance else louder


def _jumps(tangent: Tangent, R: np.ndarray, share: float = 1.0) -> np.ndarray:
    """A generous q, since the likelihood's slope vanishes where a level is far too low."""
    per_unit = np.einsum("niii->i", tangent.sources) / len(R)
    return (share * (tangent.pushes[..., 0] ** 2).mean(0) + 0.01 * R.mean(0)) / per_unit


def _likeliest(here: Filtered, settings: SeriesSettings) -> Filtered:
    """Newton's method on the levels, with the average information in place of the Hessian."""
    size, most = len(here.q), settings.noise_stride
    least_gain = max(settings.noise_resolution, settings.noise_resolution_each * here.is_seen.sum())
    for _ in range(settings.noise_iterations):
        score, information = here.score_and_information()
        if not np.isfinite(information).all() or not np.isfinite(score).all():
            break
        information += np.diag(1e-9 * information.diagonal() + 1e-9)
        root = np.linalg.cholesky(information).T
        target = np.linalg.solve(root.T, score)
        step = lsq_linear(root, target, (-1.0, 1 - 1 / most), "bvls").x
        if step @ score - step @ information @ step / 2 < least_gain:
            break
        # A lone level is right after one step if its inverse, and not itself, moves by it. Levels
        # that trade against each other can overshoot that way, and get shorter steps.
        plain = np.maximum(1 + step, 1 / most)
        lowest = settings.least_variance / here.R.mean(0)
        for factors in (np.where(step > 0, 1 / (1 - step), plain), plain**0.5, plain**0.1):
            by_R, by_q = np.split(factors, [size])
            there = Filtered(here.tangent, here.R * np.maximum(by_R, lowest), here.q * by_q)
            if there.deviance < here.deviance:
                break
        else:
            break
        here = there
    return here
