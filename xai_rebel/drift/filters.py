"""Hidden states and the marginal likelihood of noisy samples, under any Equations."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.drift.likelihood import Likelihood
from xai_rebel.drift.observations import Noise, Observations, checked_noise, observe
from xai_rebel.drift.sde import with_noise_inputs

Filter = Literal["extended", "ensemble", "smoother"]
MEMBERS = 100


@dataclass(frozen=True)
class StateEstimates:
    """Per trial, means `(time, state)` and covariances `(time, state, state)` at the samples.

    If the filter overflows, the log-likelihood is −∞ and the states are NaN.
    """

    log_likelihood: float
    means: tuple[np.ndarray, ...]
    covariances: tuple[np.ndarray, ...]


def filter_states(
    system: Equations,
    y: Any,
    dt: float | None = None,
    *,
    diffusion: Any,
    observation_std: Any,
    method: Filter = "extended",
    times: Any = None,
    inputs: Any = None,
    readout: Any = None,
    start_mean: Any = None,
    start_std: Any = None,
    substeps: int = 1,
    members: int = MEMBERS,
    seed: int = 0,
) -> StateEstimates:
    """Scores equations on samples y = readout @ x + noise, in which NaN means missing.

    "extended" and "ensemble" are Kalman filters, and "smoother" is the extended one followed by
    Rauch-Tung-Striebel. `dt` defaults to the system's. `substeps` is the least number of steps
    per sample; a fast drift gets more.
    """
    data = as_trajectories(y, system.dt if dt is None else dt, times=times, inputs=inputs)
    observed = observe(data, system.kind, readout, start_mean, start_std)
    noise = checked_noise(observed, diffusion, observation_std)
    if np.isnan(noise.flat()).any():
        raise InputError("A filter needs both noise levels: pass diffusion and observation_std.")
    return estimate_states(system, observed, noise, method, substeps, members, seed)


def check_match(system: Equations, observed: Observations) -> None:
    have = (observed.size, len(observed.data.input_names))
    need = (len(system.names), len(system.input_names))
    if have != need:
        raise InputError(
            f"The equations have {need[0]} variables and {need[1]} inputs, the data {have[0]} and "
            f"{have[1]}: pass matching columns and inputs, or a readout."
        )
    if system.expansion.weights.ndim != 2:
        raise InputError("The equations are a batch: pass one set of weights at a time.")


def estimate_states(
    system: Equations,
    observed: Observations,
    noise: Noise,
    method: Filter,
    substeps: int = 1,
    members: int = MEMBERS,
    seed: int = 0,
) -> StateEstimates:
    check_match(system, observed)
    if method not in ("extended", "ensemble", "smoother"):
        raise InputError(f"Unknown filter {method!r}: choose extended, ensemble or smoother.")
    if members <= observed.size or substeps < 1:
        raise InputError(
            f"members is {members}, substeps {substeps}: pass at least {observed.size + 1} and 1."
        )
    observed = replace(observed, smooth_inputs=tuple(np.flatnonzero(system.is_smooth).tolist()))
    library, weights = system.expansion.library, system.expansion.parameter_vectors()
    likelihood = Likelihood(library.program(np.arange(len(weights))), observed, substeps=substeps)
    likelihood.shorten_steps(weights, noise)
    total = likelihood.value(weights, noise)
    means, covariances = likelihood.tape.means, likelihood.tape.covariances
    if method == "ensemble":
        total, means, covariances = _ensemble(system, likelihood, noise, members, seed)
    if not np.isfinite(total):
        total, means, covariances = -np.inf, means * np.nan, covariances * np.nan
    elif method == "smoother":
        smooth(likelihood, noise)
    firsts = np.cumsum([len(trial) for trial in observed.data.states[:-1]], dtype=int)
    by_trial = (tuple(np.split(a[likelihood.samples], firsts)) for a in (means, covariances))
    return StateEstimates(float(total), *by_trial)


def smooth(likelihood: Likelihood, noise: Noise) -> None:
    """Turns the filtered states on the tape into smoothed ones."""
    tape, steps = likelihood.tape, likelihood.nodes.steps
    predicted, transposed = tape.points[:, -1, 0], tape.points[:, -1, 1:]
    filtered, forecast = tape.covariances[:-1], likelihood.forecast_covariances(noise)
    gains = filtered @ transposed @ np.linalg.pinv(forecast, hermitian=True)
    for n in np.flatnonzero(steps)[::-1]:
        tape.means[n] += gains[n] @ (tape.means[n + 1] - predicted[n])
        tape.covariances[n] += gains[n] @ (tape.covariances[n + 1] - forecast[n]) @ gains[n].T


def _ensemble(
    system: Equations, likelihood: Likelihood, noise: Noise, members: int, seed: int
) -> tuple[float, np.ndarray, np.ndarray]:
    """The serial square-root filter, which needs no perturbed observations."""
    nodes, observed, rng = likelihood.nodes, likelihood.observed, np.random.default_rng(seed)
    forced, shape = with_noise_inputs(system, noise.diffusion, system.dt), (members, observed.size)
    means, covariances, total = likelihood.tape.means, likelihood.tape.covariances, 0.0
    for n, step in enumerate(nodes.steps):
        if n == 0 or nodes.steps[n - 1] == 0:
            states = rng.normal(observed.start_mean, observed.start_std, shape)
        mean, deviations = states.mean(0), states - states.mean(0)
        for c in np.flatnonzero(~np.isnan(nodes.values[n])):
            seen, variance = deviations @ nodes.readout[c], noise.observation_std[c] ** 2
            spread = seen @ seen / (members - 1) + variance
            gain = seen @ deviations / ((members - 1) * spread)
            miss = nodes.values[n, c] - nodes.readout[c] @ mean
            total -= (np.log(2 * np.pi * spread) + miss**2 / spread) / 2
            mean += gain * miss
            deviations -= np.outer(seen, gain) / (1 + np.sqrt(variance / spread))
        means[n], covariances[n] = mean, deviations.T @ deviations / (members - 1)
        if step:
            time, held = nodes.clocks[n, 0, 0], np.tile(nodes.clocks[n, 0, 1:], (members, 1))
            drive = torch.from_numpy(np.hstack([held, rng.normal(0.0, step**-0.5, shape)]))
            starts, both_ends = (
                torch.from_numpy(mean + deviations),
                drive[:, None].expand(-1, 2, -1),
            )
            states = forced.run(starts, 2, both_ends, [time, time + step])[:, 1].numpy()
    return total, means, covariances
