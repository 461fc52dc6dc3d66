"""Explanations of driven, chaotic and large networks, judged on inputs that they never saw.

Usage: python benchmarks/other_networks.py [flip_flop fmri reactor low_rank lorenz large]
"""

import itertools
import resource
import sys

import numpy as np
import torch
from common import data_folder, header, row, timed

import xai_rebel as rebel
from xai_rebel.core.distances import unexplained


def load(name, **options):
    return rebel.load_network(data_folder() / "networks" / name, **options)


def judge(label, network, inputs, unseen, note=lambda explanation: ""):
    explanation, seconds = timed(rebel.explain, network, inputs)
    truth, ours = rebel.simulate(network, inputs=unseen).stacked(), explanation.predict
    if explanation.fidelity.target == "output":
        truth, ours = explanation.network.observe(truth), explanation.predict_output
    pair = truth[:, 1:], ours(inputs=unseen)[:, 1:-1]
    error = unexplained(*(values.flatten(0, 1).numpy() for values in pair))
    size = f"{explanation.size} in {len(explanation.system.names)}"
    row(label, size, f"{1 - error:.3f}", f"{seconds:.1f}", note(explanation))


def pulses(rng, trials, steps):
    return rng.choice([-1.0, 0.0, 1.0], (trials, steps, 3), p=[0.05, 0.9, 0.05])


def flip_flop():
    rng, network = np.random.default_rng(0), load("flip_flop_rnn.pt", nonlinearity="tanh")
    unseen = pulses(rng, 50, 200)

    def memories(explanation):
        last = np.maximum.accumulate((unseen != 0) * np.arange(200)[:, None], axis=1)
        bits = np.take_along_axis(unseen, last, axis=1)[:, :-1]
        read = explanation.predict_output(inputs=unseen).numpy()[:, 1:-1]
        right = (np.sign(read) == bits)[bits != 0].mean()
        patterns = np.array(list(itertools.product([-1.0, 1.0], repeat=3)))
        drive = np.zeros((8, 2000, 3))
        drive[:, [0, 3, 6], [0, 1, 2]] = patterns
        held = (np.sign(explanation.predict_output(inputs=drive).numpy()[:, -1]) == patterns).all(1)
        return f"{held.sum()} of 8 memories held, {right:.1%} of bits right"

    judge("flip-flop RNN", network, list(pulses(rng, 30, 200)), unseen, memories)


def fmri():
    """The task's inputs backwards in time are a schedule that the fit has not seen."""
    network = load("koppe_fmri.mat")
    judge("fMRI PLRNN with task inputs", network, None, network.own_inputs[0].flip(0))


def reactor():
    inputs = np.load(data_folder() / "networks/reactor_inputs.npy")
    judge("reactor LSTM", load("reactor_lstm.pt"), list(inputs[8:]), inputs[:8])


def low_rank():
    """Two stimuli, each on one of two channels, with a delay between them."""
    rng = np.random.default_rng(0)
    inputs = 0.03 * rng.normal(size=(60, 200, 2))
    for trial in inputs:
        second = 30 + rng.integers(25, 100)
        trial[5:30, rng.integers(2)] += 1
        trial[second : second + 25, rng.integers(2)] += 1
    network = load("match_to_sample_rank2.pt", alpha=0.2)
    judge("500-unit low-rank network", network, list(inputs[20:]), inputs[:20])


def lorenz():
    files = {
        "koppe_lorenz.mat": {"observation": "linear"},
        "alrnn_lorenz_m20_p2": {"rectified": 2},
        "clipped_shallow_lorenz.npz": {"clipped": True},
    }
    for name, options in files.items():
        explanation, seconds = timed(rebel.explain, load(name, **options))
        ours, theirs = explanation.model.fate, explanation.network_fate
        note = f"{ours.verdict}; exponent {ours.exponent:.4f} against {theirs.exponent:.4f}"
        size = f"{explanation.size} in {len(explanation.system.names)}"
        row(name, size, f"{1 - explanation.fidelity.error:.3f}", f"{seconds:.1f}", note)


def large():
    """An untrained LSTM under smooth inputs; run it alone for its memory figure."""
    torch.manual_seed(0)
    model, inputs = (
        torch.nn.LSTM(2, 512, batch_first=True),
        torch.randn(104, 1020, 2).unfold(1, 21, 1).mean(-1) * 4,
    )

    def peak(_):
        return f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"

    judge("512-unit LSTM, 100,000 steps", rebel.as_network(model), inputs[4:], inputs[:4], peak)


if __name__ == "__main__":
    header("network", "terms in coordinates", "held-out R²", "seconds", "")
    for case in sys.argv[1:] or ["large", "flip_flop", "fmri", "reactor", "low_rank", "lorenz"]:
        globals()[case]()
