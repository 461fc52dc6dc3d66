"""Bayesian inference of a drift with a Gaussian-process prior."""

from typing import Any, Literal

import numpy as np
import torch

from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.library import Library
from xai_rebel.core.system import Kind
from xai_rebel.core.threads import single_threaded_blas
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.drift import nuts, outliers
from xai_rebel.drift.annealing import Annealed, anneal, loose_noise
from xai_rebel.drift.evidence import Scales
from xai_rebel.drift.holdout import check_share, hold_out
from xai_rebel.drift.likelihood import Likelihood
from xai_rebel.drift.mode import Estimate
from xai_rebel.drift.observations import Observations, checked_noise, observe
from xai_rebel.drift.posterior import DriftPosterior
from xai_rebel.drift.prior import HSGP, MOST_VARIABLES
from xai_rebel.fitting.outliers import listed
from xai_rebel.fitting.settings import Settings


def infer_drift(
    y: Any,
    dt: float | None = None,
    *,
    method: Literal["map", "nuts"] = "map",
    prior: HSGP | None = None,
    observation_std: Any = None,
    diffusion: Any = None,
    readout: Any = None,
    start_mean: Any = None,
    start_std: Any = None,
    times: Any = None,
    names: list[str] | None = None,
    kind: Kind = "flow",
    holdout: float = 0.2,
    chains: int = 4,
    draws: int = 500,
    warmup: int = 300,
    seed: int = 0,
) -> DriftPosterior:
    """Infers f in dx = f(x) dt + diffusion·dW from y = readout @ x + noise, for up to 3 variables.

    `y` is `(time, channel)` or a list of such trials, with NaN for a missing value. Noise levels
    and settings of the prior that are left out come from the data. An extended Kalman filter
    integrates the states out, and outliers are left out. A second fit, without the last `holdout`
    of each trial, gives the forecast error. For `kind="map"`, f and the diffusion are per step.
    """
    data, asked = as_trajectories(y, dt, times=times, names=names), prior or HSGP()
    observed = observe(data, kind, readout, start_mean, start_std)
    _check(observed, method)
    check_share(holdout)
    if method == "nuts":
        nuts.check_settings(chains, draws, warmup)
    reading = Settings().data
    suspects = outliers.suspects(observed, reading)
    unsuspected = observed.without(suspects)
    given, guess = checked_noise(observed, diffusion, observation_std), asked.completed(unsuspected)
    # N(0, I) suits data of order one. Other data start in their own units.
    usual_std = unsuspected.spread() if asked.box is None else np.maximum(guess.box / 4, 1.0)
    start_mean = guess.centre if start_mean is None else start_mean
    observed = observe(
        data, kind, readout, start_mean, usual_std if start_std is None else start_std
    )

    library = guess.library(observed.names())
    program, logs = library.program(np.arange(library.weight_count)), guess.log_scales()
    free = np.repeat([asked.amplitude is None, asked.length_scale is None], observed.size)
    scales = Scales(lambda logs: guess.with_log_scales(logs).weight_std(), logs, free, logs)

    def fit(samples: Observations) -> Annealed:
        likelihood, noise = Likelihood(program, samples, guess.grid()), loose_noise(samples, given)
        weights = _first_weights(samples, guess, library)
        return anneal(Estimate(likelihood, weights, guess.weight_std(), noise), given, scales)

    with single_threaded_blas():
        mode, logs, losses = fit(observed.without(suspects))
        faulty = outliers.faulty(mode, observed.values(), reading)
        observed = observed.without(faulty)
        if (faulty != suspects).any():
            mode, logs, losses = fit(observed)
        held_out = hold_out(observed, holdout, lambda early: fit(early).estimate)
        if method == "nuts":
            sampled = nuts.sample(mode, chains, draws, warmup, seed)
            pool = np.concatenate(sampled.draws)
            spread = (pool - pool.mean(0)).T / np.sqrt(len(pool) - 1)
        else:
            sampled, spread = None, mode.spread()
    expansion = Expansion(library, torch.from_numpy(library.weights(mode.weights).T.copy()))
    settings = {"diffusion": diffusion, "observation_std": observation_std, **vars(asked)}
    settings["centre"] = asked.box if asked.centre is None else asked.centre
    return DriftPosterior(
        system=Equations(expansion, kind, data.dt, mode.first_state(), observed.spread()),
        coefficients=mode.coefficients,
        spread=spread,
        log_likelihood=mode.log_likelihood,
        prior=guess.with_log_scales(logs) if free.any() else guess,
        noise=mode.noise,
        estimated=tuple(n for n, value in settings.items() if value is None and n != "size"),
        observed=observed,
        substeps=mode.likelihood.substeps,
        losses=losses,
        held_out=held_out,
        chains=sampled,
        seed=seed,
        outliers=listed(data, np.arange(len(faulty)), faulty),
    )


def _check(observed: Observations, method: str) -> None:
    if method not in ("map", "nuts"):
        raise InputError(f"Unknown method {method!r}: choose 'map' or 'nuts'.")
    if observed.size > MOST_VARIABLES:
        raise InputError(
            f"A Gaussian-process drift takes at most {MOST_VARIABLES} variables, not "
            f"{observed.size}: choose fewer columns, or fit sparse equations."
        )
    if observed.data.input_names:
        raise InputError("A Gaussian-process drift takes no inputs: fit sparse equations instead.")
    observed.require_enough()


def _first_weights(observed: Observations, prior: HSGP, library: Library) -> np.ndarray:
    """Zero, except that unobserved directions start as a chain of lags behind an observed one.

    At zero they would be a saddle of the posterior: nothing would depend on them, nor they on
    anything.
    """
    rank, axes = np.linalg.matrix_rank(observed.readout), np.linalg.svd(observed.readout)[2]
    if rank == observed.size:
        return library.blank()
    chain = np.vstack([axes[0], axes[rank:]])
    chain *= np.sign(chain.sum(1, keepdims=True) + 1e-9)
    rate = (prior.amplitude / observed.spread()) @ chain[1:].T ** 2 / 2
    lags = (chain[:-1] - chain[1:]).T * rate @ chain[1:]
    offsets = np.random.default_rng(0).uniform(-0.6, 0.6, (2000, observed.size)) * prior.box
    std = library.weights(prior.weight_std()).mean(0)
    features = library.features(torch.from_numpy(prior.centre + offsets), None).numpy() * std
    fitted = np.linalg.lstsq(features, offsets @ lags, rcond=1e-2)[0]
    return (fitted.T * std).ravel()
