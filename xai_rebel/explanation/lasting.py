"""Residuals for what lasts in a model's motion, which errors over a few hundred steps cannot see.

Each function gives residuals `(candidate, residual)`, or the derivatives of minus those.
"""

import numpy as np
import sympy

from xai_rebel.core.library import Library
from xai_rebel.core.system import Kind
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.settings import NetworkSettings


def size_misses(late: np.ndarray, sizes: np.ndarray, settings: NetworkSettings) -> np.ndarray:
    """For late states `(candidate, run, time, mode)` and true sizes, both in units of the spread.

    Once the phase is lost, errors along time even reward decay. The squared gap between the sizes
    of two clouds is a lower bound on their W₂², and the one part of that distance whose gradient
    is of use over thousands of steps.
    """
    gaps = sizes - np.sqrt(late.var(2).sum(2))
    beyond = np.sign(gaps) * (np.abs(gaps) - settings.size_slack * sizes).clip(0)
    blow_up = (settings.blow_up_loss / len(sizes)) ** 0.5
    return np.where(np.isfinite(gaps), settings.size_weight * beyond, blow_up)


def size_slopes(late: np.ndarray, settings: NetworkSettings) -> np.ndarray:
    """`(candidate, run, column)`, where `late` has a last axis of the state and its sensitivities.

    With σ² the mean of ‖y − ȳ‖², dσ is the mean of (y − ȳ)·dy / σ.
    """
    rank, centred = late.shape[3], late[..., 0] - late[..., 0].mean(2, keepdims=True)
    sizes = np.sqrt((centred**2).sum(3).mean(2))[..., None]
    slopes = np.einsum("crti,crtik->crk", centred, late[..., 1:]) / (late.shape[2] * sizes)
    slopes *= settings.size_weight
    is_smooth = np.abs(slopes[..., :rank]).max(2, keepdims=True) < settings.smooth_size
    return np.where(is_smooth, slopes[..., rank:], 0.0)


class LinearPart:
    """Far from the origin, a model whose other terms are bounded behaves as its linear terms do.

    It then stays bounded only if none of their modes grows.
    """

    def __init__(self, library: Library, kind: Kind, dt: float, settings: NetworkSettings) -> None:
        self.library, self.kind, self.dt = library, kind, dt
        self.weight, self.least_decay = settings.growth_weight, settings.least_decay
        x = [sympy.Symbol(name) for name in library.names]
        # (term, variable): whether the term is that variable
        self.is_variable = np.array([[term == own for own in x] for term in library.terms], float)
        is_bounded = [term.is_number or term.func == sympy.tanh for term in library.terms]
        self._is_unbounded = ~(self.is_variable.any(1) | np.array(is_bounded))

    def misses(self, candidates: Candidates) -> np.ndarray:
        """One residual: by how much the slowest mode falls short of the least decay per step."""
        weights = self.library.weights(candidates.support)
        is_linear_far_out = ~weights[..., self._is_unbounded].any((1, 2))
        rates = self._growth(np.linalg.eigvals(self._matrices(candidates))).max(1)
        return -self.weight * (is_linear_far_out * (rates + self.least_decay).clip(0))[:, None]

    def slopes(self, candidates: Candidates) -> np.ndarray:
        """`(candidate, 1, column)`. With A V = V Λ, ∂λₖ/∂Aᵢⱼ = (V⁻¹)ₖᵢ Vⱼₖ."""
        values, vectors = np.linalg.eig(self._matrices(candidates))
        every, fastest = np.arange(len(values)), self._growth(values).argmax(1)
        left, right = np.linalg.pinv(vectors)[every, fastest], vectors[every, :, fastest]
        by_value = 1 / (1 + values[every, fastest]) if self.kind == "map" else self.dt + 0 * every
        by_entry = (by_value[:, None, None] * left[:, :, None] * right[:, None]).real
        slopes = np.zeros(candidates.parameters.shape)
        self.library.weights(slopes)[:] = self.weight * by_entry @ self.is_variable.T
        return candidates.in_support(slopes)[:, None]

    def _matrices(self, candidates: Candidates) -> np.ndarray:
        return np.nan_to_num(self.library.weights(candidates.parameters)) @ self.is_variable

    def _growth(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.abs(1 + values) + 1e-300) if self.kind == "map" else self.dt * values.real
