"""The prediction-error method, for a system that noise drives (Ljung 1999, chapter 7).

A run is corrected by each sample as it passes, and is judged by how well it forecasts the next.
Under the true equations these innovations are white, whatever mix of noise there is. The Kalman
gains are those of one reference model, so the loss stays a sum of squares with exact derivatives.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xai_rebel.core import rollout
from xai_rebel.core.arrays import Array, device_of, namespace, on_host, sent_to
from xai_rebel.fitting.objective import Linearisation, Objective, compiled
from xai_rebel.fitting.population import Candidates
from xai_rebel.identification.kalman import Filtered
from xai_rebel.identification.noise import Weighed
from xai_rebel.identification.objective import SeriesObjective


@dataclass(frozen=True, eq=False)
class Filtering(SeriesObjective):
    reference: Filtered
    is_misfit: bool = False

    @classmethod
    def like(cls, objective: SeriesObjective, weighed: Weighed) -> Filtering:
        """Under misfit, no equation is held to more than a set share of its variable's changes."""
        reference = weighed.filtered
        if weighed.is_misfit:
            least = objective.settings.series.tolerated * reference.changes * (reference.q > 0)
            reference = Filtered(reference.tangent, reference.R, reference.q + least)
        return cls(objective.samples, objective.guesses, reference, weighed.is_misfit)

    @cached_property
    def noise(self) -> float:  # type: ignore[override]
        return float(self._variances.mean())

    def independent_samples(self, model: Candidates) -> float:
        """Misfit is a function of the state, so it is news only once the state has moved on."""
        count, samples = super().independent_samples(model), self.samples
        if not self.is_misfit:
            return count
        fewest = self.settings.series.fewest_per_variable * len(samples.scale)
        return min(count, max(self.reference.is_seen.sum() / (2 * samples.window), fewest))

    def work(self, columns: np.ndarray) -> np.ndarray:
        # A correction costs about half a step.
        return 1.5 * self.samples.values.size * (12 + len(self.samples.scale) + columns) + 10_000

    def losses(self, candidates: Candidates) -> np.ndarray:
        innovations = self._table(candidates, "none")[..., 0]
        return np.einsum("cr,cr->c", innovations, innovations) + self.prior_loss(candidates)

    def linearise(self, candidates: Candidates, damping: np.ndarray) -> Linearisation:
        table = self._table(candidates, "all")
        gram = on_host(table.swapaxes(1, 2) @ table)
        response = np.empty((len(gram), 0, gram.shape[1]))
        return self.with_prior(Linearisation(gram[:, 0, 0].copy(), gram, response), candidates)

    def adopt(self, candidates: Candidates, source: Objective | None) -> Candidates:
        return replace(candidates, nuisance=np.empty((len(candidates), 0)))

    def paths(self, candidates: Candidates) -> np.ndarray:
        """The states after each sample's correction."""
        forecasts, corrections = self._run(candidates, "none")[..., 0], self._corrections
        return corrections[..., 0] + np.einsum("nij,cnj->cni", corrections[..., 1:], forecasts)

    def residuals(self, model: Candidates) -> np.ndarray:
        innovations = self._table(model[None], "none").reshape(self.samples.values.shape)
        return np.where(self.reference.is_seen, innovations, np.nan)[:, : self.samples.measured]

    @cached_property
    def _variances(self) -> np.ndarray:
        """Of each measured variable's typical forecast error, as a share of its own."""
        reference = self.reference
        variances = np.einsum("nii->ni", reference.P) + reference.R
        return np.median(variances, axis=0)[: self.samples.measured]

    @cached_property
    def _whiteners(self) -> np.ndarray:
        """For misses in the data's units, and scaled so that the reference's loss is `noise`."""
        reference = self.reference
        return reference.W / self.samples.scale * (self.noise / reference.is_seen.sum()) ** 0.5

    @cached_property
    def _corrections(self) -> np.ndarray:
        """x + K (y − x), as the kernel takes it."""
        scale, targets = self.samples.scale, np.nan_to_num(self.samples.observed)
        K = self.reference.K * scale[:, None] / scale
        return np.concatenate([K @ targets[..., None], np.eye(len(scale)) - K], 2)

    def _table(self, candidates: Candidates, derivatives: rollout.Derivatives) -> Array:
        """`(candidate, row, 1 + column)`: the innovations, and the forecasts' derivatives."""
        runs, samples = self._run(candidates, derivatives), self.samples
        device, by_parameter = device_of(runs), runs[..., 1 + len(samples.scale) :]
        misses = sent_to(device, np.nan_to_num(samples.observed)[..., None]) - runs[..., :1]
        both = namespace(runs).concatenate([misses, by_parameter], -1)
        return (sent_to(device, self._whiteners) @ both).reshape(len(runs), -1, both.shape[-1])

    def _run(self, candidates: Candidates, derivatives: rollout.Derivatives) -> Array:
        """`(candidate, sample, state, column)` before each sample's correction."""
        samples, settings, count = self.samples, self.settings.series, len(candidates)
        firsts, smallest = samples.bounds[:-1], self._variances.min() ** 0.5
        tolerance = np.clip(settings.tolerance_share * smallest, *settings.tolerances)
        runs = rollout.roll_out(
            *compiled(self.library, candidates),
            np.tile(self.reference.tangent.path[firsts] * samples.scale, (count, 1)),
            np.tile(rollout.spans_of(firsts, np.diff(samples.bounds)), (count, 1)),
            samples.times,
            samples.inputs,
            rollout.scheme_for(samples.kind, tolerance),
            samples.limits(tolerance),
            derivatives,
            fetch=derivatives != "all",
            bends=samples.bends,
            corrections=self._corrections,
        )
        return runs.reshape(count, -1, *runs.shape[1:])
