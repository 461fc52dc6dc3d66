"""Attributions on trained networks with planted irrelevant inputs. Times are CPU seconds.

Usage: python benchmarks/attribution.py [number of networks]
"""

import sys
import time

import numpy as np
import pandas as pd
import torch
from common import header, row
from scipy.signal import lfilter
from torch import nn

import xai_rebel as rebel
from xai_rebel.attribution.attribute import attribute

UNITS, TIMED_SAMPLES = 10, 1000
# KernelExplainer takes samples one by one, so its time on these is scaled up to TIMED_SAMPLES.
COMPARED_SAMPLES = 100
GAMES = {"output 8 steps ahead": {"target": "output", "horizon": 8}, "next state": {}}
LAYERS = nn.RNN, nn.GRU, nn.LSTM
NONLINEARITIES = "linear", "tanh", "product", "square"


class Task:
    """A leaky sum of half the inputs, one of them delayed. Two of the others mimic those."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.width, self.kind = (6, 8, 8, 10, 6)[seed % 5], NONLINEARITIES[seed % 4]
        self.relevant, self.irrelevant = np.split(rng.permutation(self.width), 2)
        self.weights = rng.uniform(0.4, 1, self.width // 2) * rng.choice([-1, 1], self.width // 2)
        self.delay, self.leak = rng.integers(2, 5), rng.uniform(0.5, 0.8)
        self.correlation = rng.uniform(0.6, 0.9)

    def draw(self, trials, steps):
        noise = self.rng.normal(size=(trials, steps, self.width))
        u = lfilter([0.75**0.5], [1, -0.5], noise, axis=1)
        mimics, models = self.irrelevant[:2], self.relevant[:2]
        u[..., mimics] *= (1 - self.correlation**2) ** 0.5
        u[..., mimics] += self.correlation * u[..., models]
        parts = u[..., self.relevant]
        parts[..., 0] = np.pad(parts[..., 0], ((0, 0), (self.delay, 0)))[:, :steps]
        a, b = parts[..., 1], parts[..., 2]
        bent = {"linear": b, "tanh": np.tanh(2 * b), "product": a * b, "square": (b**2 - 1) / 1.4}
        parts[..., 2] = bent[self.kind]
        y = lfilter([1 - self.leak], [1, -self.leak], parts @ self.weights, axis=1)
        return torch.tensor(u).float(), torch.tensor(y[..., None]).float()


class Model(nn.Module):
    def __init__(self, layer, width):
        super().__init__()
        self.rnn, self.readout = layer(width, UNITS, batch_first=True), nn.Linear(UNITS, 1)

    def forward(self, inputs):
        return self.readout(self.rnn(inputs)[0])


def trained(seed, iterations=500):
    """A task, a network trained on it, and that network's R² on new trials."""
    torch.manual_seed(seed)
    task = Task(seed)
    model = Model(LAYERS[seed % 3], task.width)
    optimiser = torch.optim.Adam(model.parameters(), 3e-2, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    for _ in range(iterations):
        inputs, targets = task.draw(64, 20)
        optimiser.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimiser.step()
        schedule.step()
    inputs, targets = task.draw(64, 100)
    return task, model, 1 - ((model(inputs) - targets).square().mean() / targets.var()).item()


def explained(task, model):
    start = time.process_time()
    explanation = rebel.explain(model, task.draw(40, 100)[0], stability=False)
    return explanation, time.process_time() - start


def f1_score(task, players):
    found, planted = {int(name[1:]) for name in players}, set(task.relevant)
    return 2 * len(found & planted) / (len(found) + len(planted))


def measure(task, explanation, game):
    inputs = task.draw(20, 100)[0]
    many = attribute(explanation, inputs, samples=TIMED_SAMPLES, methods=[], **game)
    result = attribute(explanation, inputs, samples=COMPARED_SAMPLES, **game)
    agreement, areas = result.agreement["equations"], result.deletion.areas
    seconds = many.values["equations"].seconds
    shap_seconds = result.values["shap"].seconds * TIMED_SAMPLES / COMPARED_SAMPLES
    return {
        "F1": f1_score(task, result.relevant["equations"]),
        "F1 of SHAP": f1_score(task, result.relevant["shap"]),
        "F1 of IG": f1_score(task, result.relevant["integrated_gradients"]),
        "rank correlation": agreement.rank_correlation,
        "signs": agreement.sign_agreement,
        "local R²": 1 - agreement.local_error,
        "deletion area": areas["equations"],
        "area of SHAP": areas["shap"],
        "seconds": seconds,
        "seconds of SHAP": shap_seconds,
        "speed-up": shap_seconds / seconds,
        "trusted": result.trust.startswith("The"),
        "largest gap": max(result.completeness_gap.values()),
    }


def show(title, table):
    print(f"\n{title}")
    header("", *table.columns)
    for label, cells in table.iterrows():
        row(label, *(f"{cell:.4g}" for cell in cells))


def main(count):
    rows = {name: {} for name in GAMES}
    for seed in range(count):
        task, model, task_score = trained(seed)
        explanation, fit_seconds = explained(task, model)
        if seed == 0:  # loads the compiled loops
            attribute(explanation, samples=2, horizon=2)
        label = f"{seed}: {type(model.rnn).__name__}, {task.width} inputs, {task.kind}"
        for name, game in GAMES.items():
            found = measure(task, explanation, game)
            rows[name][label] = {
                "task R²": task_score,
                "explanation R²": 1 - explanation.fidelity.error,
                **found,
                "seconds to fit": fit_seconds,
                "speed-up with fit": found["seconds of SHAP"] / (found["seconds"] + fit_seconds),
            }
    for name, found in rows.items():
        table = pd.DataFrame.from_dict(found, "index").astype(float)
        faithful = table[table["explanation R²"] >= 0.9]
        show(name, table)
        show("All networks", table.agg(["min", "median", "mean", "max"]))
        show(f"The {len(faithful)} with R² ≥ 0.9", faithful.agg(["min", "median"]))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
