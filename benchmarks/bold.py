"""Simulated BOLD from known systems: three noisy latent variables, seen in many regions."""

import numpy as np
from scipy.signal import fftconvolve
from scipy.stats import gamma

TR, SUBSTEPS, BURN_IN = 2.0, 10, 100
TRUE_VERDICTS = {"linear": "linear", "cycle": "oscillation", "bistable": "multistable"}


def latent(system, scans, rng):
    """Euler-Maruyama, with time in scans. The third variable is always a linear background."""
    turn, decay = 2 * np.pi / rng.uniform(12, 24), 1 / rng.uniform(4, 12)
    background = 1 / rng.uniform(2, 5, 2)

    def drift(x, y, w):
        if system == "linear":  # a damped rotation, which noise keeps ringing
            pair = -decay * x - turn * y, turn * x - decay * y
        elif system == "cycle":  # the normal form of a Hopf bifurcation
            growth = 0.2 * (1 - x**2 - y**2)
            pair = growth * x - turn * y, turn * x + growth * y
        else:  # a double well, left about every 40 scans
            pair = 0.5 * (x - x**3), -background[0] * y
        return np.array([*pair, -background[1] * w])

    noise = {"linear": 0.3, "cycle": 0.15, "bistable": 0.37}[system]
    kicks = noise * SUBSTEPS**-0.5 * rng.normal(size=((scans + BURN_IN) * SUBSTEPS, 3))
    states = [rng.normal(size=3)]
    for kick in kicks:
        states.append(states[-1] + drift(*states[-1]) / SUBSTEPS + kick)
    return np.array(states[1:]), TR * 2 * np.pi / turn


def simulated_bold(system, seed, regions=20, scans=400, noise=0.3):
    """`(scan, region)` with white `noise` in each region's standard deviations, and the period."""
    rng = np.random.default_rng(seed)
    states, period = latent(system, scans, rng)
    seconds = np.arange(0, 32, TR / SUBSTEPS)
    response = gamma.pdf(seconds, 6) - gamma.pdf(seconds, 16) / 6
    slow = fftconvolve(states, response[:, None], axes=0)[: len(states)][::SUBSTEPS][BURN_IN:]
    signal = slow / slow.std(0) @ rng.normal(size=(3, regions))
    return signal / signal.std(0) + noise * rng.normal(size=signal.shape), period
