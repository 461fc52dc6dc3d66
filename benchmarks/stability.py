"""Speed and completeness of the stability analysis. Times are CPU seconds.

Usage: python benchmarks/stability.py [adam] [fmri] [large]
`adam` and `fmri` read networks from the folder named by XAI_REBEL_DATA.
"""

import os
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.distance import cdist

from xai_rebel.analysis.dynamics import Dynamics
from xai_rebel.analysis.fixed_points import find_fixed_points
from xai_rebel.analysis.stability import stability
from xai_rebel.analysis.starts import checked_starts, newton_seeds, visited_states
from xai_rebel.analysis.verdict import long_run
from xai_rebel.networks.loading import load_network

ADAM_STARTS, ADAM_STEPS = 1024, 5000
# Adam has found a point once its speed is below the first, and it is ours within the second.
ADAM_SPEED, SAME_POINT = 1e-6, 1e-2


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def data_folder():
    if "XAI_REBEL_DATA" not in os.environ:
        print("skipped: XAI_REBEL_DATA does not name the data folder")
        return None
    return Path(os.environ["XAI_REBEL_DATA"])


def seeds_of(dynamics, starts):
    rng = np.random.default_rng(0)
    visited = visited_states(dynamics, dynamics.run(dynamics.start[None], 2000)[0, 1000:])
    return newton_seeds(dynamics, checked_starts(dynamics, starts, visited, rng), rng)


def our_search(dynamics):
    found = find_fixed_points(dynamics, seeds_of(dynamics, 64), np.random.default_rng(0))[0]
    return np.vstack([orbit.states for orbit in found])


def adam_search(network, starts):
    """Minimises ‖step(z) − z‖² from all starts at once, until nearly all have arrived."""
    points = torch.tensor(starts, requires_grad=True)
    optimiser = torch.optim.Adam([points], lr=0.1)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=25)
    for _ in range(ADAM_STEPS):
        squares = network.field(points).square().sum(-1)
        arrived = squares < ADAM_SPEED**2
        if arrived.double().mean() > 0.99 or optimiser.param_groups[0]["lr"] < 1e-7:
            break
        optimiser.zero_grad()
        squares.sum().backward()
        optimiser.step()
        schedule.step(squares.sum().item())
    reached = points.detach()[network.field(points).norm(dim=-1) < ADAM_SPEED].numpy()
    return reached[~np.tril(cdist(reached, reached) < SAME_POINT, -1).any(1)]


def adam():
    if not (folder := data_folder()):
        return
    names = ("flip_flop_rnn.pt", "koppe_lorenz.mat", "koppe_van_der_pol.mat", "reactor_lstm.pt")
    sources = [folder / "networks" / name for name in names] + ["flip_flop_gru"]
    print("network | ours: points, s | Adam: points, s | Adam's that we miss | speed-up")
    for source in [*sources, *sorted((folder / "fmri_plrnn").glob("*.mat"))[::12]]:
        network = load_network(source, nonlinearity="tanh" if "_rnn.pt" in str(source) else None)
        dynamics = Dynamics(network)
        our_search(dynamics)
        ours, seconds = timed(our_search, dynamics)
        starts = seeds_of(dynamics, ADAM_STARTS // 4)
        torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()
        theirs, adam_seconds = timed(adam_search, network, starts)
        missed = (cdist(theirs, ours).min(1) > SAME_POINT).sum()
        print(
            f"{Path(source).stem} | {len(ours)}, {seconds:.3f} | {len(theirs)}, "
            f"{adam_seconds:.2f} | {missed} | {adam_seconds / seconds:.0f}x"
        )


def fmri():
    if not (folder := data_folder()):
        return
    networks = [load_network(path) for path in sorted((folder / "fmri_plrnn").glob("*.mat"))]
    stability(load_network("fmri_oscillating"))
    for analysis in (long_run, stability):
        results, seconds = zip(*(timed(analysis, network) for network in networks), strict=True)
        verdicts = dict(Counter(result.verdict for result in results))
        print(
            f"{analysis.__name__}: median {np.median(seconds):.3f} s, "
            f"worst {max(seconds):.2f} s, {verdicts}"
        )


def large(size=512):
    torch.manual_seed(0)
    coupling = torch.randn(size, size) / size**0.5
    rnn = torch.nn.RNN(1, size).state_dict() | {"nonlinearity": "tanh"}
    cases = {
        "tanh RNN, gain 0.8": rnn | {"weight_hh_l0": 0.8 * coupling},
        "tanh RNN, gain 1.5": rnn | {"weight_hh_l0": 1.5 * coupling},
        "GRU": torch.nn.GRU(1, size).state_dict(),
        "PLRNN": {
            "A": torch.diag(0.7 + 0.2 * torch.rand(size)),
            "W": 0.25 * coupling.fill_diagonal_(0),
            "h": 0.1 * torch.randn(size),
        },
        "tanh RNN, rank 2": rnn | {"weight_hh_l0": 2 * coupling[:, :2] @ coupling[:, :2].T},
    }
    for name, weights in cases.items():
        report, seconds = timed(stability, load_network(weights))
        print(f"{name}: {seconds:.1f} s, {report.verdict}, {len(report.fixed_points)} fixed points")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (adam, fmri, large)}
    for name in sys.argv[1:] or parts:
        parts[name]()
