"""What the data say about a drift."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from xai_rebel.core.display import Displayed
from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.drift.filters import Filter, StateEstimates, estimate_states
from xai_rebel.drift.holdout import HeldOut, summary
from xai_rebel.drift.nuts import Chains, optional
from xai_rebel.drift.observations import Noise, Observations
from xai_rebel.drift.prior import HSGP
from xai_rebel.fitting.outliers import Outlier, describe_outliers


@dataclass(frozen=True, repr=False)
class DriftPosterior(Displayed):
    """A Gaussian-process drift given the data: Laplace's approximation, or draws from NUTS.

    `system`, `coefficients` and `log_likelihood` always belong to the most probable drift.
    Coefficients are the β of the prior, flat as `(equation, term)`. The noise levels and the
    prior's scales are single values, `estimated` or given: the bands leave out their uncertainty.
    """

    system: Equations
    coefficients: np.ndarray
    spread: np.ndarray  # its product with its transpose is the covariance of the coefficients
    log_likelihood: float
    prior: HSGP
    noise: Noise
    estimated: tuple[str, ...]
    observed: Observations
    substeps: int
    losses: tuple[float, ...]
    held_out: HeldOut | None
    chains: Chains | None
    seed: int
    outliers: tuple[Outlier, ...] = ()

    @property
    def method(self) -> str:
        return "map" if self.chains is None else "nuts"

    @property
    def draws(self) -> np.ndarray:
        """`(chain, draw, coefficient)`."""
        return self._sampled().draws

    @property
    def coefficient_mean(self) -> np.ndarray:
        return self.coefficients if self.chains is None else self.draws.mean((0, 1))

    @property
    def coefficient_std(self) -> np.ndarray:
        return np.linalg.norm(self.spread, axis=1)

    def mean(self, points: Any) -> np.ndarray:
        """The expected drift at `(..., state)` points inside the box; for a map, the increment."""
        return self._features(points) @ self._weights(self.coefficient_mean)

    def std(self, points: Any) -> np.ndarray:
        """The standard deviation of each component of the drift."""
        features, parts = self._features(points), self._weights(self.spread.T).T
        return np.sqrt(np.stack([(features @ (p @ p.T) * features).sum(-1) for p in parts], -1))

    def sample(self, count: int, seed: int = 0) -> Equations:
        """Posterior drifts as one system, whose weights have the draws as their batch axis."""
        if count < 1:
            raise InputError(f"Cannot take {count} draws: pass a positive number.")
        rng, best = np.random.default_rng(seed), self.system
        if self.chains is None:
            drawn = self.coefficients + rng.normal(size=(count, len(self.spread))) @ self.spread.T
        else:
            pool = np.concatenate(self.draws)
            drawn = rng.choice(pool, count, replace=count > len(pool))
        expansion = Expansion(best.expansion.library, torch.from_numpy(self._weights(drawn).copy()))
        return Equations(expansion, best.kind, best.dt, best.start, best.scale)

    def states(self, method: Filter = "smoother") -> StateEstimates:
        """The hidden states of the fitted samples, under the most probable drift."""
        return estimate_states(
            self.system, self.observed, self.noise, method, self.substeps, seed=self.seed
        )

    def data_range(self, padding: float) -> tuple[np.ndarray, np.ndarray]:
        """The corners of the samples' range, widened by a share of it, but inside the box."""
        observed, prior = self.observed, self.prior
        states = observed.rough_states()
        if observed.hidden().any():
            states = np.where(observed.hidden(), np.concatenate(self.states().means), states)
        extra, reach = padding * np.ptp(states, axis=0), 0.98 * prior.box
        low, high = np.clip(
            [states.min(0) - extra, states.max(0) + extra],
            prior.centre - reach,
            prior.centre + reach,
        )
        return low, high

    def to_arviz(self) -> Any:
        """The draws as ArviZ's DataTree, with `beta` by equation and term."""
        chains, names = self._sampled(), self.system.names
        beta = chains.draws.reshape(*chains.diverging.shape, len(names), -1)
        return optional("arviz").from_dict(
            {"posterior": {"beta": beta}, "sample_stats": {"diverging": chains.diverging}},
            coords={"equation": list(names)},
            dims={"beta": ["equation", "term"]},
        )

    def to_dict(self) -> dict[str, Any]:
        observed = self.observed
        return plain(
            {
                "format": FORMAT,
                "sampling": self.chains and self.chains.summary(),
                "method": self.method,
                "kind": self.system.kind,
                "dt": self.system.dt,
                "variables": self.system.names,
                "log_likelihood": self.log_likelihood,
                "held_out": self.held_out,
                **self.noise._asdict(),
                "prior": self.prior,
                "estimated": self.estimated,
                "outliers": self.outliers,
                "readout": observed.readout,
                "start": {"mean": observed.start_mean, "std": observed.start_std},
                "coefficients": {
                    "map": self.coefficients,
                    "mean": self.coefficient_mean,
                    "std": self.coefficient_std,
                },
                "losses": self.losses,
                "substeps": self.substeps,
                "seed": self.seed,
            }
        )

    def __str__(self) -> str:
        prior, names = self.prior, self.system.names
        settings = {
            **self.noise._asdict(),
            **{
                name: getattr(prior, name)
                for name in ("amplitude", "length_scale", "box", "centre")
            },
        }
        kernel = "RBF" if np.isinf(prior.nu) else f"Matérn {prior.nu:g}"
        lines = [
            self.chains or "Most probable drift, with Laplace bands.",
            f"Gaussian-process {self.system.kind} in {', '.join(names)}: {kernel} prior, "
            f"{len(self.coefficients)} coefficients, {len(self.observed.values())} samples.",
            *summary(self.log_likelihood, self.held_out, settings, self.estimated),
            *describe_outliers(self.outliers),
        ]
        if np.linalg.matrix_rank(self.observed.readout) < len(names):
            lines.append("Unobserved directions are known only up to a change of coordinates.")
        return "\n".join(map(str, lines))

    __repr__ = __str__

    def _sampled(self) -> Chains:
        if self.chains is None:
            raise InputError('This posterior has no draws: infer it with method="nuts".')
        return self.chains

    def _weights(self, coefficients: np.ndarray) -> np.ndarray:
        """`(..., term, equation)`."""
        flat = coefficients * self.prior.weight_std()
        return flat.reshape(*flat.shape[:-1], self.observed.size, -1).swapaxes(-1, -2)

    def _features(self, points: Any) -> np.ndarray:
        states = torch.as_tensor(points, dtype=torch.float64).detach().cpu()
        if states.shape[-1:] != (self.observed.size,):
            shape = tuple(states.shape)
            raise InputError(f"The points have shape {shape}: pass (..., {self.observed.size}).")
        if not self.prior.contains(states.numpy()).all():
            raise InputError(
                "Some points lie outside the box, where the drift is undefined: leave them out, "
                "or infer it with a wider box."
            )
        return self.system.expansion.library.features(states, None).numpy()
