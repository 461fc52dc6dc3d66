"""The full posterior of the coefficients, by nutpie's No-U-Turn sampler."""

from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch

from xai_rebel.core.errors import InputError
from xai_rebel.core.progress import report_progress
from xai_rebel.drift.mode import Estimate, precision_root, spread_of

WORST_R_HAT = 1.05
FEWEST_EFFECTIVE = 100
TARGET_ACCEPT = 0.92
PILOT_DRAWS = 50


@dataclass(frozen=True)
class Chains:
    """Draws of β as `(chain, draw, coefficient)`, with ArviZ's diagnostics per coefficient."""

    draws: np.ndarray
    diverging: np.ndarray
    r_hat: np.ndarray
    ess: np.ndarray
    warmup: int

    @property
    def converged(self) -> bool:
        mixed = self.r_hat.max() <= WORST_R_HAT and self.ess.min() >= FEWEST_EFFECTIVE
        return bool(mixed and self.diverging.mean() <= 0.01)

    def summary(self) -> dict[str, Any]:
        return {
            "converged": self.converged,
            "chains": self.draws.shape[0],
            "draws": self.draws.shape[1],
            "warmup": self.warmup,
            "worst_r_hat": self.r_hat.max(),
            "median_ess": np.median(self.ess),
            "smallest_ess": self.ess.min(),
            "divergences": self.diverging.sum(),
        }

    def __str__(self) -> str:
        figures = (
            "{chains} chains of {draws} draws: worst R-hat {worst_r_hat:.3f}, ESS {median_ess:.0f} "
            "(median) and {smallest_ess:.0f} (smallest), {divergences} divergences."
        ).format(**self.summary())
        if self.converged:
            return f"NUTS, {figures}"
        return f"NOT CONVERGED: do not trust the bands; raise warmup and draws. {figures}"


def optional(name: str) -> ModuleType:
    """Imports a library of the `bayes` extra."""
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f'NUTS needs {name}: install it with pip install ".[bayes]".') from None


def check_settings(chains: int, draws: int, warmup: int) -> None:
    if chains < 2 or draws < 10 or warmup < 20:
        raise InputError("NUTS needs at least 2 chains, 10 draws and 20 warmup draws: raise them.")
    optional("nutpie")


def sample(mode: Estimate, chains: int, draws: int, warmup: int, seed: int) -> Chains:
    """Starts near the mode, in coordinates that make the posterior nearly N(0, I).

    A short pilot chain averages the curvature over the posterior, which suits the sampler better
    than the curvature at the mode.
    """
    pilot = _run(mode, mode.spread(), 1, min(draws, PILOT_DRAWS), max(warmup // 3, 20), seed)
    visited = pilot.posterior["beta"].to_numpy()[0] * mode.std
    total = sum(mode.likelihood.quadratic(weights, mode.noise).information for weights in visited)
    spread = spread_of(precision_root(np.divide(total, len(visited)), mode.std))
    trace = _run(mode, spread, chains, draws, warmup, seed)
    arviz = optional("arviz")
    r_hat, ess = (measure(trace)["beta"].to_numpy() for measure in (arviz.rhat, arviz.ess))
    diverging = trace.sample_stats["diverging"].to_numpy()
    return Chains(trace.posterior["beta"].to_numpy(), diverging, r_hat, ess, warmup)


def _run(
    mode: Estimate, spread: np.ndarray, chains: int, draws: int, warmup: int, seed: int
) -> Any:
    nutpie, centre, finished = optional("nutpie"), mode.coefficients, 0

    def make_density() -> Any:
        own = replace(mode, likelihood=mode.likelihood.on(mode.likelihood.observed))

        def density(offset: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = own.density_at(centre + spread @ offset)
            return value, gradient @ spread

        return density

    def expand(offset: np.ndarray) -> dict[str, np.ndarray]:
        nonlocal finished
        finished += 1
        return {"beta": centre + spread @ offset}

    model = import_module("nutpie.compiled_pyfunc").from_pyfunc(
        len(centre),
        make_density,
        lambda *_: expand,
        [np.dtype("float64")],
        [centre.shape],
        ["beta"],
        make_initial_point_fn=lambda own: 0.3 * np.random.default_rng(own).normal(size=len(centre)),
    )
    sampler = nutpie.sample(
        model,
        chains=chains,
        draws=draws,
        tune=warmup,
        cores=min(chains, torch.get_num_threads()),
        seed=seed,
        progress_bar=False,
        save_warmup=False,
        blocking=False,
        target_accept=TARGET_ACCEPT,
    )
    try:
        while True:
            report_progress("Sampling", finished / (chains * (draws + warmup)))
            with suppress(TimeoutError):
                return sampler.wait(timeout=0.5)
    except KeyboardInterrupt:
        sampler.cancel()
        raise
