"""The most probable weights for given noise levels and prior, and the Gaussian around them."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, lapack
from scipy.optimize import minimize

from xai_rebel.drift.likelihood import Likelihood, Quadratic
from xai_rebel.drift.observations import Noise
from xai_rebel.fitting.objective import Linearisation, Loss
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.settings import Settings
from xai_rebel.fitting.solver import LEAST_DAMPING, Task, refit

# Stands in for an overflow of the filter, since L-BFGS-B cannot back away from infinity.
OVERFLOW_COST = 1e15


@dataclass(frozen=True)
class Estimate:
    """Weights under the prior N(0, std²). The coefficients β = weights / std are N(0, I)."""

    likelihood: Likelihood
    weights: np.ndarray
    std: np.ndarray
    noise: Noise

    @cached_property
    def log_likelihood(self) -> float:
        return self.likelihood.value(self.weights, self.noise)

    @cached_property
    def quadratic(self) -> Quadratic:
        return self.likelihood.quadratic(self.weights, self.noise)

    @cached_property
    def root(self) -> np.ndarray:
        """The Cholesky factor of the coefficients' precision."""
        return precision_root(self.quadratic.information, self.std)

    @property
    def coefficients(self) -> np.ndarray:
        return self.weights / self.std

    @property
    def log_density(self) -> float:
        return self.log_likelihood - self.coefficients @ self.coefficients / 2

    def spread(self) -> np.ndarray:
        """U such that coefficients + U z, with z ~ N(0, I), is the Laplace approximation."""
        return spread_of(self.root)

    def first_state(self) -> np.ndarray:
        """The filtered state at the first sample of the first trial."""
        self.likelihood.value(self.weights, self.noise)
        return self.likelihood.tape.means[0].copy()

    def density_at(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """The log posterior density of other coefficients, and its gradient."""
        value, by_weights, _ = self.likelihood.slope(self.std * coefficients, self.noise)
        return value - coefficients @ coefficients / 2, self.std * by_weights - coefficients


def precision_root(information: np.ndarray, std: np.ndarray) -> np.ndarray:
    precision = information * std * std[:, None]
    diagonal = np.einsum("ii->i", precision)
    # The second part outweighs rounding when the data are almost free of noise.
    diagonal += 1.0 + 1e-11 * diagonal
    return cholesky(precision, lower=True, overwrite_a=True, check_finite=False)


def spread_of(root: np.ndarray) -> np.ndarray:
    """A square root of the covariance, from the Cholesky factor of the precision."""
    return lapack.dtrtri(root, lower=True)[0].T


class Deviance(Loss):
    """−2 ln of the posterior density, as the solver takes it."""

    @abstractmethod
    def estimate(self, model: Candidates) -> Estimate: ...

    def gradient(self, estimate: Estimate) -> np.ndarray:
        """Of the log density by the weights, with the filter's gains held fixed."""
        return estimate.quadratic.score - estimate.weights / estimate.std**2

    @property
    def first_damping(self) -> float:
        return LEAST_DAMPING

    @property
    def resolution(self) -> float:
        return self.settings.drift.resolution

    def work(self, columns: np.ndarray) -> np.ndarray:
        # The filter takes one model at a time, so a block gains nothing from holding more.
        return np.full(np.shape(columns), self.settings.solver.block_work)

    def losses(self, candidates: Candidates) -> np.ndarray:
        return np.array([-2 * self.estimate(model).log_density for model in candidates])

    def linearise(self, candidates: Candidates, damping: np.ndarray) -> Linearisation:
        width = 1 + candidates.support.sum(1).max()
        grams = np.zeros((len(candidates), width, width))
        for model, gram in zip(candidates, grams, strict=True):
            estimate, own = self.estimate(model), slice(1, 1 + model.support.sum())
            gram[0, 0] = -2 * estimate.log_density
            if np.isfinite(gram[0, 0]):
                gram[0, own] = gram[own, 0] = self.gradient(estimate)
                gram[own, own] = estimate.quadratic.information
                np.einsum("ii->i", gram)[own] += estimate.std**-2.0
        return Linearisation(grams[:, 0, 0].copy(), grams, np.empty((len(grams), 0, width)))


@dataclass(frozen=True, eq=False)
class _AllWeights(Deviance):
    """Remembers its estimates, whose cached properties the next stage of annealing needs again."""

    first: Estimate
    settings: Settings
    _seen: dict[bytes, Estimate] = field(default_factory=dict)

    @property
    def weight_count(self) -> int:
        return len(self.first.weights)

    def estimate(self, model: Candidates) -> Estimate:
        return self._seen.setdefault(
            model.parameters.tobytes(), replace(self.first, weights=model.parameters.copy())
        )


def climb(estimate: Estimate, steps: int) -> Estimate:
    """Levenberg-Marquardt steps on the Gauss-Newton model."""
    loss, weights = _AllWeights(estimate, Settings()), estimate.weights
    start = Candidates(weights, np.ones(len(weights), bool), np.empty(0), np.array(0.0))
    return loss.estimate(refit([Task(loss, 0.0)], [start[None]], steps)[0][0][0])


def polish(estimate: Estimate, steps: int = 100) -> Estimate:
    """L-BFGS on the exact gradient, which also knows how the weights move the filter's gains."""
    spread, centre, level = estimate.spread(), estimate.coefficients, estimate.log_density

    def cost(offset: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = estimate.density_at(centre + spread @ offset)
        return min(level - value, OVERFLOW_COST), -gradient @ spread

    options = {"maxfun": steps, "gtol": 1e-2, "ftol": 1e-5}
    found = minimize(cost, np.zeros(len(centre)), jac=True, method="L-BFGS-B", options=options)
    return replace(estimate, weights=estimate.std * (centre + spread @ found.x))
