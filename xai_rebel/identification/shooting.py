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
from xai_rebel.fitting.attractors import Attractor
from xai_rebel.fitting.objective import Linearisation, Objective, compiled
from xai_rebel.fitting.population import Candidates
from xai_rebel.identification.condensing import Windows, condense
from xai_rebel.identification.objective import SeriesObjective
from xai_rebel.identification.weighting import Weighting


@dataclass(frozen=True, eq=False)
class Shooting(SeriesObjective):
    """An Objective whose nuisance is the state at the start of every window.

    Without a `stiffness`, windows are whole trials. With `sees_attractor`, a model is also scored
    by the cloud of states in its free run.
    """

    weighting: Weighting
    stiffness: float | None
    is_accurate: bool = False
    sees_attractor: bool = False

    @cached_property
    def noise(self) -> float:  # type: ignore[override]
        return min(self.weighting.noise, self.samples.noise_share)

    @property
    def nuisance_count(self) -> int:
        return len(self.windows.spans) * len(self.samples.scale)

    @property
    def is_free(self) -> bool:
        return self.stiffness is None

    @cached_property
    def precision(self) -> np.ndarray:
        """`(sample, state)`: one over each standard deviation, scaled to make the loss a share."""
        samples, precision = self.samples, self.weighting.precision(self.samples)
        return precision / np.linalg.norm((precision * samples.scale)[:, : samples.measured])

    @cached_property
    def windows(self) -> Windows:
        samples, length = self.samples, None if self.is_free else self.samples.window
        weights = np.where(np.isnan(samples.observed), 0.0, self.precision)
        weights[samples.bounds[:-1]] *= self.weighting.anchor
        # A joint stands for a whole window's samples.
        joint_weights = (self.stiffness or 0.0) * (length or 1) ** 0.5 * self.precision
        return Windows.of(samples, length, weights, joint_weights)

    def work(self, columns: np.ndarray) -> np.ndarray:
        # A step's overhead is that of about 12 columns, and a candidate's that of 10,000 numbers.
        return self.windows.weights.size * (12 + len(self.samples.scale) + columns) + 10_000

    def launch_size(self, columns: int) -> tuple[int, int]:
        return rollout.launch_size(self.windows.spans, len(self.samples.scale), columns)

    def losses(self, candidates: Candidates) -> np.ndarray:
        misses = self.windows.residuals(self._run(candidates, "none")[..., 0], candidates.nuisance)
        return np.einsum("cri,cri->c", misses, misses) + self.prior_loss(candidates)

    def linearise(self, candidates: Candidates, damping: np.ndarray) -> Linearisation:
        local = condense(self.windows, self._run(candidates, "all"), candidates.nuisance)
        return self.with_prior(Linearisation(*local), candidates)

    def warm_ups(self) -> Sequence[Shooting]:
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
            return super().distances(candidates)
        samples, slack = self.samples, self.settings.rebel.distance_slack
        runs = self._free.paths(self._free.adopt(candidates, self)) / samples.scale
        # The distance never exceeds the error along time, so close runs need no transport.
        is_far = ~(np.mean((runs - self._attractor.states) ** 2, (1, 2)) < slack)
        distances = np.zeros(len(candidates))
        distances[is_far] = self._attractor.distances(runs[is_far])
        return distances

    def residuals(self, model: Candidates) -> np.ndarray:
        misses = (self.samples.observed - self.paths(model[None])[0]) * self.precision
        return misses[:, : self.samples.measured]

    def paths(self, candidates: Candidates) -> np.ndarray:
        return np.delete(self._run(candidates, "none")[..., 0], self.windows.joints, axis=1)

    def loss_along(self, path: np.ndarray) -> float:
        return float(np.nansum(((self.samples.observed - path) * self.precision) ** 2))

    def amplification(self, model: Candidates) -> float:
        """The most that a window magnifies a change of its start, in standard deviations."""
        by_start, scale = self._run(model[None], "start")[..., 1:], self.samples.scale
        return float(np.nan_to_num(np.abs(by_start * scale / scale[:, None]).max(), nan=np.inf))

    @cached_property
    def _warm_ups(self) -> list[Shooting]:
        settings = self.settings.series
        ladder = (settings.firm, settings.stiff) if self.is_free else (settings.loose,)
        return [replace(self, stiffness=stiffness) for stiffness in ladder]

    @cached_property
    def _free(self) -> Shooting:
        return replace(self, stiffness=None)

    @cached_property
    def _attractor(self) -> Attractor:
        samples = self.samples
        return Attractor(samples.guess / samples.scale, len(samples.scale), self.settings.rebel)

    def _shares_windows(self, other: Shooting) -> bool:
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
            bends=samples.bends,
        )
        return runs.reshape(count, -1, *runs.shape[1:])
