"""The most probable weights for given noise levels and prior, and the Gaussian around them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack
from scipy.optimize import minimize

from xai_rebel.drift.likelihood import Likelihood, Quadratic
from xai_rebel.drift.observations import Noise

# In nats: a step that promises less than this is not worth taking.
NEGLIGIBLE_GAIN = 0.02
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


def precision_root(information: np.ndarray, std: np.ndarray, damping: float = 0.0) -> np.ndarray:
    precision = information * std * std[:, None]
    diagonal = np.einsum("ii->i", precision)
    # The second part outweighs rounding when the data are almost free of noise.
    diagonal += 1.0 + damping + 1e-11 * diagonal
    return cholesky(precision, lower=True, overwrite_a=True, check_finite=False)


def spread_of(root: np.ndarray) -> np.ndarray:
    """A square root of the covariance, from the Cholesky factor of the precision."""
    return lapack.dtrtri(root, lower=True)[0].T


def climb(estimate: Estimate, steps: int) -> Estimate:
    """Levenberg-Marquardt steps on the Gauss-Newton model."""
    damping = 0.0
    for _ in range(steps):
        score, information = estimate.quadratic
        gradient = estimate.std * score - estimate.coefficients
        while True:
            root = precision_root(information, estimate.std, damping) if damping else estimate.root
            move = cho_solve((root, True), gradient, check_finite=False)
            if not move @ gradient / 2 > NEGLIGIBLE_GAIN:
                return estimate
            moved = replace(estimate, weights=estimate.weights + estimate.std * move)
            if moved.log_density > estimate.log_density:
                break
            damping = max(8 * damping, 1.0)
        estimate, damping = moved, damping / 4
    return estimate


def polish(estimate: Estimate, steps: int = 100) -> Estimate:
    """L-BFGS on the exact gradient, which also knows how the weights move the filter's gains."""
    spread, centre, level = estimate.spread(), estimate.coefficients, estimate.log_density

    def cost(offset: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = estimate.density_at(centre + spread @ offset)
        return min(level - value, OVERFLOW_COST), -gradient @ spread

    options = {"maxfun": steps, "gtol": 1e-2, "ftol": 1e-5}
    found = minimize(cost, np.zeros(len(centre)), jac=True, method="L-BFGS-B", options=options)
    return replace(estimate, weights=estimate.std * (centre + spread @ found.x))
