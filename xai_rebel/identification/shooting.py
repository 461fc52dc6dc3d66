"""Multiple shooting: the misfit of simulated windows whose starts are fitted too.

Each window ends on the next one's first sample, and the jump there is penalised by a stiffness.
Soft joints let a chaotic or rough model follow the data; stiff joints, or one window per trial,
make it a free run (Bock and Plitt 1984).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xai_rebel.core import rollout
from xai_rebel.core.arrays import Array, device_of, empty, sent_to
from xai_rebel.core.library import Library
from xai_rebel.fitting.attractors import Attractor
from xai_rebel.fitting.objective import Linearisation, Objective, compiled
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.samples import Samples
from xai_rebel.fitting.settings import Settings
from xai_rebel.fitting.starts.guesses import Guesses
from xai_rebel.identification.condensing import Windows, condense
from xai_rebel.identification.weighting import Weighting, persistence


@dataclass(frozen=True, eq=False)
class Shooting(Objective):
    """An Objective whose nuisance is the state at the start of every window.

    Without a `stiffness`, windows are whole trials. With `sees_attractor`, a model is also scored
    by the cloud of states in its free run.
    """

    samples: Samples
    guesses: Guesses
    weighting: Weighting
    stiffness: float | None
    is_accurate: bool = False
    sees_attractor: bool = False

    @cached_property
    def settings(self) -> Settings:  # type: ignore[override]
        return self.samples.settings

    @cached_property
    def library(self) -> Library:  # type: ignore[override]
        return self.guesses.library

    @property
    def first_damping(self) -> float:
        return self.settings.series.first_damping

    @property
    def nuisance_count(self) -> int:
        return len(self.windows.spans) * len(self.samples.scale)

    @property
    def is_free(self) -> bool:
        return self.stiffness is None

    @cached_property
    def precision(self) -> np.ndarray:
        """`(sample, state)`: one over each standard deviation, scaled to make the loss a share."""
        precision = self.weighting.precision(self.samples)
        return precision / np.linalg.norm(precision * self.samples.scale)

    @cached_property
    def windows(self) -> Windows:
        samples, length = self.samples, None if self.is_free else self.samples.window
        weights = np.where(np.isnan(samples.values), 0.0, self.precision)
        weights[samples.bounds[:-1]] *= self.weighting.anchor
        # A joint stands for a whole window's samples.
        joint_weights = (self.stiffness or 0.0) * (length or 1) ** 0.5 * self.precision
        return Windows.of(samples, length, weights, joint_weights)

    @cached_property
    def prior(self) -> np.ndarray:
        """`(parameter,)`: this times a parameter is one more residual."""
        samples = self.samples
        noise = min(self.weighting.noise, np.mean((samples.noise / samples.scale) ** 2))
        allowed = self.settings.series.plausible * self.guesses.typical
        return (noise / samples.values.size) ** 0.5 / allowed

    def work(self, columns: np.ndarray) -> np.ndarray:
        # A step's overhead is that of about 12 columns, and a candidate's that of 10,000 numbers.
        return self.windows.weights.size * (12 + len(self.samples.scale) + columns) + 10_000

    def losses(self, candidates: Candidates) -> np.ndarray:
        misses = self.windows.residuals(self._run(candidates, "none")[..., 0], candidates.nuisance)
        beliefs = self.prior * candidates.parameters
        return np.einsum("cri,cri->c", misses, misses) + np.einsum("cp,cp->c", beliefs, beliefs)

    def linearise(self, candidates: Candidates, damping: np.ndarray) -> Linearisation:
        runs = self._run(candidates, "all")
        loss, gram, response = condense(self.windows, runs, candidates.nuisance)
        # Weights that are only on offer have no prior yet.
        prior = candidates.in_support(self.prior * (candidates.parameters != 0))
        beliefs = -prior * candidates.in_support(candidates.parameters)
        np.einsum("cii->ci", gram)[:, 1:] += prior**2
        gram[:, 0, 1:] = gram[:, 1:, 0] = gram[:, 1:, 0] + prior * beliefs
        gram[:, 0, 0] += (beliefs**2).sum(1)
        return Linearisation(loss + (beliefs**2).sum(1), gram, response)

    def promising(self, model: Candidates, count: int) -> np.ndarray:
        affordable = int(self.settings.series.lookahead_numbers / self.samples.values.size)
        return self.guesses.shortlist(self.library.weights(model.support), min(count, affordable))

    def warm_ups(self) -> Sequence["Shooting"]:
        return self._warm_ups

    def adopt(self, candidates: Candidates, source: Objective | None) -> Candidates:
        """The windows start on the source's paths, and on the data where it has none."""
        if isinstance(source, Shooting) and self._shares_windows(source):
            return candidates
        nodes = self.paths_from(source, candidates)[:, self.windows.spans[:, 0]]
        loss = np.minimum(candidates.loss, 1.0)
        return replace(candidates, nuisance=nodes.reshape(len(candidates), -1), loss=loss)

    def distances(self, candidates: Candidates) -> np.ndarray:
        if not self.sees_attractor:
            return np.zeros(len(candidates))
        samples, slack = self.samples, self.settings.rebel.distance_slack
        runs = self._free.paths(self._free.adopt(candidates, self)) / samples.scale
        # The distance never exceeds the error along time, so close runs need no transport.
        is_far = ~(np.mean((runs - self._attractor.states) ** 2, (1, 2)) < slack)
        distances = np.zeros(len(candidates))
        distances[is_far] = self._attractor.distances(runs[is_far])
        return distances

    def independent_samples(self, model: Candidates) -> float:
        """For residuals of lag-one correlation ρ, n (1 − ρ) / (1 + ρ) (Bartlett 1935)."""
        settings = self.settings.series
        residuals = (self.samples.values - self.paths(model[None])[0]) * self.precision
        count, fewest = (
            np.isfinite(residuals).sum(),
            settings.fewest_per_variable * len(residuals.T),
        )
        if model.loss < settings.solver_error:
            return float(min(count, fewest))
        memory = max(persistence(residuals), 0.0)
        return float(np.clip(count * (1 - memory) / (1 + memory), min(fewest, count / 3), count))

    def paths(self, candidates: Candidates) -> np.ndarray:
        """`(candidate, sample, state)`."""
        return np.delete(self._run(candidates, "none")[..., 0], self.windows.joints, axis=1)

    def paths_from(self, source: Objective | None, candidates: Candidates) -> np.ndarray:
        """Their paths under another objective where it has these samples, and else the data."""
        paths = np.tile(self.samples.guess, (len(candidates), 1, 1))
        if isinstance(source, Shooting):
            _, here, there = np.intersect1d(self.samples.rows, source.samples.rows, True, True)
            known = source.paths(candidates)[:, there]
            paths[:, here] = np.where(np.isnan(known), paths[:, here], known)
        return paths

    def loss_along(self, path: np.ndarray) -> float:
        return float(np.nansum(((self.samples.values - path) * self.precision) ** 2))

    def amplification(self, model: Candidates) -> float:
        """The most that a window magnifies a change of its start, in standard deviations."""
        by_start, scale = self._run(model[None], "start")[..., 1:], self.samples.scale
        return float(np.nan_to_num(np.abs(by_start * scale / scale[:, None]).max(), nan=np.inf))

    @cached_property
    def _warm_ups(self) -> list["Shooting"]:
        settings = self.settings.series
        ladder = (settings.firm, settings.stiff) if self.is_free else (settings.loose,)
        return [replace(self, stiffness=stiffness) for stiffness in ladder]

    @cached_property
    def _free(self) -> "Shooting":
        return replace(self, stiffness=None)

    @cached_property
    def _attractor(self) -> Attractor:
        samples = self.samples
        return Attractor(samples.guess / samples.scale, len(samples.scale), self.settings.rebel)

    def _shares_windows(self, other: "Shooting") -> bool:
        return other.samples is self.samples and other.is_free == self.is_free

    def _run(self, candidates: Candidates, derivatives: rollout.Derivatives) -> Array:
        """`(candidate, row, state, column)`. Sensitivities stay on the device that made them."""
        settings = self.settings.series
        finest, coarsest = settings.tolerances
        coarsest = settings.final_tolerance if self.is_accurate else coarsest
        expected = np.nan_to_num(candidates.loss).clip(0)
        tolerances = (settings.tolerance_share * np.sqrt(expected)).clip(finest, coarsest)
        is_loose = tolerances >= rollout.LOOSE_TOLERANCE
        if self.samples.kind == "map" or is_loose.all() or not is_loose.any():
            return self._launch(candidates, tolerances, derivatives)
        # A launch has one scheme, and a candidate's runs must not depend on its companions.
        parts = [
            (members, self._launch(candidates[members], tolerances[members], derivatives))
            for members in (np.flatnonzero(is_loose), np.flatnonzero(~is_loose))
        ]
        device = device_of(parts[0][1]) or device_of(parts[1][1])
        shape = max((runs.shape[1:] for _, runs in parts), key=lambda own: own[-1])
        merged = empty(device, len(candidates), *shape)
        for members, runs in parts:
            merged[members, ..., : runs.shape[-1]] = sent_to(device, runs)
            merged[members, ..., runs.shape[-1] :] = 0.0
        return merged

    def _launch(
        self, candidates: Candidates, tolerances: np.ndarray, derivatives: rollout.Derivatives
    ) -> Array:
        samples, count = self.samples, len(candidates)
        runs = rollout.roll_out(
            *compiled(self.library, candidates),
            candidates.nuisance.reshape(-1, len(samples.scale)),
            np.tile(self.windows.spans, (count, 1)),
            samples.times,
            samples.inputs,
            rollout.scheme_for(samples.kind, tolerances.min()),
            samples.limits(tolerances[:, None]),
            derivatives,
            fetch=derivatives != "all",
        )
        return runs.reshape(count, -1, *runs.shape[1:])
