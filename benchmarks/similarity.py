"""Whether a network's nearest neighbour solves the same task, by `similarity` and by DSA.

Usage: python benchmarks/similarity.py [SEED] [FOLDER]. It trains 24 networks for each of two sets
of four tasks, and keeps their weights in FOLDER. DSA is the package dsa-metric, if it is installed.
"""

import sys
import tempfile
import time
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import torch
from common import header, row
from scipy.signal import lfilter
from torch import nn

import xai_rebel as rebel

STEPS, TRIALS = 40, 64


def pulses(rng, count, channels=2):
    return rng.choice([-1.0, 0.0, 1.0], (count, STEPS, channels), p=[0.06, 0.88, 0.06])


def latest(u):
    last = np.maximum.accumulate((u != 0) * np.arange(STEPS)[:, None], axis=1)
    return np.take_along_axis(u, last, axis=1)


def on_pulses(rule, channels=2):
    return lambda rng, count: (u := pulses(rng, count, channels), rule(u))


def evidence(rng, count, channels):
    return 0.2 * (rng.normal(size=(count, STEPS, channels)) + rng.normal(size=(count, 1, channels)))


def decision(rng, count):
    u = evidence(rng, count, 1)
    return u, np.tanh(u.cumsum(1))


def context(rng, count):
    u, cues = evidence(rng, count, 2), np.eye(2)[rng.integers(2, size=(count, 1))].repeat(STEPS, 1)
    return np.dstack([u, cues]), 0.2 * (u * cues).sum(2, keepdims=True).cumsum(1)


def angle(rng, count):
    angles, u = rng.uniform(0, 2 * np.pi, (count, 1)), 0.05 * rng.normal(size=(count, STEPS, 2))
    shown = np.dstack([np.cos(angles), np.sin(angles)])
    u[:, :4] += shown
    return u, shown * np.linspace(0.25, STEPS / 4, STEPS).clip(max=1)[:, None]


SETS = {
    "own inputs": {
        "decision": decision,
        "context": context,
        "angle": angle,
        "three bits": on_pulses(latest, 3),
    },
    "the same inputs": {
        "hold": on_pulses(latest),
        "count": on_pulses(lambda u: 0.5 * u.cumsum(1)),
        "fade": on_pulses(lambda u: lfilter([1], [1, -0.9], u, axis=1)),
        "ring out": on_pulses(lambda u: lfilter([1], [1, -0.95 * np.exp(0.3j)], u, axis=1).real),
    },
}


class Leaky(nn.Module):
    def __init__(self, width, units, batch_first):
        super().__init__()
        self.drive, self.mix = nn.Linear(width, units), nn.Linear(units, units)

    def forward(self, inputs):
        rate, rates = inputs.new_zeros(len(inputs), self.mix.in_features), []
        for drive in self.drive(inputs).unbind(1):
            rates.append(rate := 0.7 * rate + 0.3 * torch.relu(drive + self.mix(rate)))
        return (torch.stack(rates, 1),)


class Model(nn.Module):
    def __init__(self, layer, units, width, outputs):
        super().__init__()
        self.layer, self.readout = layer(width, units, batch_first=True), nn.Linear(units, outputs)

    def forward(self, inputs):
        return self.readout(self.layer(inputs)[0])


ARCHITECTURES = (nn.RNN, 24), (nn.GRU, 12), (nn.GRU, 32), (nn.LSTM, 16), (Leaky, 24), (Leaky, 48)


def batch(task, rng, count):
    return [torch.tensor(part).float() for part in task(rng, count)]


def trained(task, layer, units, seed, file):
    """The model, new inputs for it, and its R² on those."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    new, wanted = batch(task, rng, TRIALS)
    model = Model(layer, units, new.shape[2], wanted.shape[2])
    if not file.exists():
        optimiser = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=400)
        for _ in range(400):
            inputs, targets = batch(task, rng, 32)
            optimiser.zero_grad()
            nn.functional.mse_loss(model(inputs), targets).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimiser.step()
            schedule.step()
        torch.save(model.state_dict(), file)
    model.load_state_dict(torch.load(file))
    return model, new, 1 - float(((model(new).detach() - wanted) ** 2).mean() / wanted.var())


def cohort(tasks, seed, folder):
    labels, pairs, scores = [], [], []
    for k, (name, (layer, units)) in enumerate(product(tasks, ARCHITECTURES), 100 * seed):
        model, inputs, score = trained(tasks[name], layer, units, k, folder / f"{name}-{k}.pt")
        labels.append(name)
        pairs.append((rebel.as_network(model, inputs=inputs), rebel.record(model, inputs)))
        scores.append(score)
    return np.array(labels), pairs, scores


def by_dsa(pairs):
    """DSA and InputDSA over a grid of settings, on the states' ten leading principal components."""
    from DSA import DSA, InputDSA

    states, inputs = [], [torch.stack(trials.inputs).numpy() for _, trials in pairs]
    for _, trials in pairs:
        x = rebel.pod(trials.stacked().flatten(0, 1), 10).encode(trials.stacked()).numpy()
        states.append(x / x.std())
    for delays, rank in product((1, 5, 10), (4, 10)):
        settings = {"n_delays": delays, "rank": rank}
        yield "DSA", settings, DSA(states, **settings).fit_score
        if len({u.shape[2] for u in inputs}) == 1:
            yield "InputDSA", settings, InputDSA(states, inputs, dmd_config=settings).fit_score


def hits(distances, labels):
    distances = np.array(distances).reshape(len(labels), len(labels), -1)[..., 0]
    np.fill_diagonal(distances, np.inf)
    return int((labels[distances.argmin(1)] == labels).sum())


def main(seed, folder):
    header("tasks", "method", "settings", "nearest solves the same task", "CPU seconds")
    for name, tasks in SETS.items():
        labels, pairs, scores = cohort(tasks, seed, folder)
        row(name, f"trained to R² of {min(scores):.2f} to {max(scores):.2f}", "", "", "")
        methods = [
            ("xai_rebel", t, lambda t=t, p=pairs: rebel.similarity(p, target=t).distances)
            for t in ("output", "state")
        ]
        for method, settings, call in (*methods, *(by_dsa(pairs) if find_spec("DSA") else ())):
            start = time.process_time()
            found = f"{hits(call(), labels)} of {len(labels)}"
            row(name, method, settings, found, f"{time.process_time() - start:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(int(sys.argv[1]) if sys.argv[1:] else 1, Path((sys.argv[2:] or [temporary])[0]))
