"""Trains lorenz_shallow on simulated runs of the Lorenz system."""

from pathlib import Path

import pandas as pd
import sympy
import torch

from xai_rebel import Equations, simulate, train
from xai_rebel.analysis.verdict import long_run

DT = 0.02

x, y, z = sympy.symbols("x y z")
sides = {x: 10 * (y - x), y: x * (28 - z) - y, z: x * y - 8 * z / 3}
truth = Equations.from_sympy(sides, [-6.0, -9.0, 18.0], dt=DT)
# Scattered starts show the network that the centres of the two wings repel.
scatter = torch.randn(99, 3, generator=torch.Generator().manual_seed(0))
centres = torch.tensor([[8.5, 8.5, 27.0], [-8.5, -8.5, 27.0], [0.0, 0.0, 25.0]]).repeat(33, 1)
spreads = torch.tensor([[2.0], [2.0], [10.0]]).repeat(33, 1)
runs = simulate(truth, torch.cat([truth.start[None], centres + spreads * scatter]), 400)
training = train([pd.DataFrame(run.numpy(), columns=list("xyz")) for run in runs.states], DT)
training.save(Path(__file__).parents[1] / "lorenz_shallow.safetensors")
network = training.network
outputs = network.observe(simulate(network, steps=20_000).states[0])
states = simulate(truth, steps=20_000).states[0]
print(training, long_run(network), "against", long_run(truth), sep="\n")
print("Standard deviations:", outputs.std(0).tolist(), "against", states.std(0).tolist())
