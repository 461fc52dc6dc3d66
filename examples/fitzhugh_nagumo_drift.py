"""Learns the drift of a noisy FitzHugh-Nagumo neuron, first as a Gaussian process, then as terms.

Usage: python examples/fitzhugh_nagumo_drift.py [folder for the figures]
"""

import sys
from pathlib import Path

import numpy as np
import sympy

from xai_rebel import HSGP, Equations, infer_drift
from xai_rebel.drift.sde import simulate_sde
from xai_rebel.drift.sparse import sparse_drift
from xai_rebel.explanation.drift_stability import drift_stability
from xai_rebel.explanation.second_opinion import second_opinion
from xai_rebel.report import drift_figures

v, w = sympy.symbols("v w")
sides = {v: v - v**3 / 3 - w + 0.5, w: 0.08 * (v + 0.7 - 0.8 * w)}
neuron = Equations.from_sympy(sides, start=[1.0, 1.0], dt=0.1)
path = simulate_sde(neuron, diffusion=0.01, steps=500).states[0].numpy()
y = path + np.random.default_rng(1).normal(0.0, 0.1, path.shape)

# Without the prior and the noise levels, they would be estimated. method="nuts" samples.
known = {"dt": 0.1, "observation_std": 0.1, "diffusion": 0.01}
prior = HSGP(nu=1.5, length_scale=1.0, box=4.0, size=10, amplitude=(2.0, 0.2))
posterior = infer_drift(y, names=["v", "w"], prior=prior, **known)
print(posterior, drift_stability(posterior, draws=20), sep="\n\n", end="\n\n")

equations = sparse_drift(y, names=["v", "w"], **known)
opinion = second_opinion(posterior, equations.system)
print(equations, opinion, sep="\n\n", end="\n\n")

only_v = infer_drift(y[:, 0], names=["v"], readout=[[1.0, 0.0]], prior=prior, **known)
print("From v alone:", only_v, sep="\n")

if len(sys.argv) > 1:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    figures = drift_figures.posterior_figures(posterior, truth=neuron)
    figures["states"] = drift_figures.state_figure(posterior, truth=path)
    figures["states_from_v"] = drift_figures.state_figure(only_v)
    figures["second_opinion"] = drift_figures.second_opinion_figure(opinion)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=150)
