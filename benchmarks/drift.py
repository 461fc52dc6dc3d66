"""Accuracy, calibration and cost of drift inference. Times are CPU seconds.

Usage: python benchmarks/drift.py [tutorial] [nuts] [coverage] [sparse] [scaling]
`tutorial` and `nuts` read series/fitzhugh_nagumo.csv from the folder named by XAI_REBEL_DATA.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import sympy
import torch

from xai_rebel import HSGP, Equations, infer_drift
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.drift.observations import observe
from xai_rebel.drift.sde import simulate_sde
from xai_rebel.drift.sparse import sparse_drift
from xai_rebel.explanation.drift_stability import drift_stability

v, w, u = sympy.symbols("x0:3")
FITZHUGH_NAGUMO = Equations.from_sympy(
    {v: v - v**3 / 3 - w + 0.5, w: 0.08 * (v + 0.7 - 0.8 * w)}, [1.0, 1.0], dt=0.1
)
LORENZ = Equations.from_sympy(
    {v: 10 * (w - v), w: v * (28 - u) - w, u: v * w - 8 * u / 3}, [-8.0, 8.0, 27.0], dt=0.02
)
NOISE = {"observation_std": 0.1, "diffusion": 0.01}
PRIOR = HSGP(nu=1.5, length_scale=1.0, box=4.0, size=10, amplitude=(2.0, 0.2))
SETTINGS = {"tutorial's settings": {**NOISE, "prior": PRIOR}, "defaults": {}}
SQUARE = np.stack(np.meshgrid(*[np.linspace(-2, 2, 50)] * 2), -1).reshape(-1, 2)
DATA_SETS = 50


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def field(system, points):
    return system.field(torch.as_tensor(points)).numpy()


def rms(values):
    return np.sqrt(np.mean(values**2))


def simulated(system, seed, steps=500, diffusion=0.01, noise=0.1):
    """Noisy samples and the true path, from a random start."""
    rng = np.random.default_rng(seed)
    start = rng.normal(size=len(system.names))
    path = simulate_sde(system, diffusion, steps, starts=start, seed=seed + 1000).states[0].numpy()
    return path + noise * rng.normal(size=path.shape), path


def judged(posterior, system, path):
    """The drift's error along the path, and the share of it inside the 90% band."""
    miss = posterior.mean(path) - field(system, path)
    return rms(miss), np.mean(np.abs(miss) < 1.645 * posterior.std(path))


def report_on_tutorial(label, **options):
    file = Path(os.environ["XAI_REBEL_DATA"], "series/fitzhugh_nagumo.csv")
    y, path = np.split(np.loadtxt(file, delimiter=",", skiprows=1)[:, 1:], 2, axis=1)
    posterior, seconds = timed(infer_drift, y, 0.1, **options)
    error, covered = judged(posterior, FITZHUGH_NAGUMO, path)
    square = SQUARE[posterior.prior.contains(SQUARE)]
    print(
        f"{label}: {seconds:.2f} s, log-likelihood {posterior.log_likelihood:.1f}, RMSE on the "
        f"square {rms(posterior.mean(square) - field(FITZHUGH_NAGUMO, square)):.3f} and along "
        f"the path {error:.3f}, covered {covered:.1%}. {posterior.chains or ''}"
    )
    return y, posterior


def tutorial():
    for label, options in SETTINGS.items():
        y, _ = report_on_tutorial(label, **options)
    found, seconds = timed(sparse_drift, y, 0.1)
    error = rms(field(found.system, SQUARE) - field(FITZHUGH_NAGUMO, SQUARE))
    print(f"{found}\nsparse: {seconds:.1f} s, RMSE on the square {error:.3f}")


def nuts():
    for method in ("map", "nuts"):
        _, posterior = report_on_tutorial(method, method=method, **SETTINGS["tutorial's settings"])
        print(drift_stability(posterior))


def drawn_from_prior(seed):
    prior = PRIOR.completed(observe(as_trajectories(SQUARE, 0.1), "flow"))
    weights = prior.weight_std() * np.random.default_rng(seed + 2000).normal(size=200)
    expansion = Expansion(prior.library(("x0", "x1")), torch.tensor(weights).view(2, -1).T)
    return Equations(expansion, "flow", 0.1, 0.0)


def coverage():
    cases = [
        (f"FitzHugh-Nagumo, {name}", lambda _: FITZHUGH_NAGUMO, o) for name, o in SETTINGS.items()
    ]
    cases.append(("drifts drawn from the tutorial's prior", drawn_from_prior, cases[0][2]))
    for label, truth, options in cases:
        rows = []
        for seed in range(DATA_SETS):
            y, path = simulated(system := truth(seed), seed)
            if np.abs(y).max() < PRIOR.box:
                rows.append(judged(infer_drift(y, 0.1, holdout=0, **options), system, path))
        errors, covered = np.transpose(rows)
        print(
            f"{label}: 90% bands cover {covered.mean():.1%} (worst of {len(rows)} sets "
            f"{covered.min():.0%}); RMSE median {np.median(errors):.3f}, worst {errors.max():.3f}"
        )


def sparse():
    errors = []
    for seed in range(20):
        found = sparse_drift(simulated(FITZHUGH_NAGUMO, seed)[0], 0.1, holdout=0)
        errors.append(rms(field(found.system, SQUARE) - field(FITZHUGH_NAGUMO, SQUARE)))
    print(
        f"sparse, RMSE on the square: median {np.median(errors):.3f}, worst {max(errors):.3f}, "
        f"at most 0.1 on {np.sum(np.less_equal(errors, 0.1))} of {len(errors)}"
    )


def scaling():
    for steps in (500, 2000, 8000, 32000):
        y, _ = simulated(FITZHUGH_NAGUMO, 0, steps)
        print(f"{steps} samples: {timed(infer_drift, y, 0.1, prior=PRIOR, **NOISE)[1]:.2f} s")
    y, path = simulated(LORENZ, 0, diffusion=0.5, noise=1.0)
    posterior, seconds = timed(infer_drift, y, LORENZ.dt)
    error, covered = judged(posterior, LORENZ, path)
    share = error / rms(field(LORENZ, path))
    print(f"Lorenz, defaults: {seconds:.1f} s, relative error {share:.1%}, covered {covered:.0%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tutorial, nuts, coverage, sparse, scaling)}
    infer_drift(simulated(FITZHUGH_NAGUMO, 0, 50)[0], 0.1)  # loads the kernels
    for name in sys.argv[1:] or parts:
        parts[name]()
