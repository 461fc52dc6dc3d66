"""What tracing costs: the trace itself, a run of the traced network, and a whole `explain`.

Usage: python benchmarks/tracing.py [--explain]. Times are CPU seconds, the best of several.
"""

import copy
import sys
import time

import torch
from torch import nn

import xai_rebel as rebel
from xai_rebel.networks.origin import read_batch


class LowRank(nn.Module):
    """A rank-one network that decides on the sign of its input, as load_network also reads it."""

    def __init__(self, units: int = 512) -> None:
        super().__init__()
        m, wi = torch.randn(units, 1), torch.randn(1, units)
        self.m, self.n = nn.Parameter(m), nn.Parameter(1.4 * m + 2 * wi.T)
        self.wi, self.wo = nn.Parameter(wi), nn.Parameter(4 * m)

    def forward(self, inputs):
        units = len(self.m)
        state, outputs = inputs.new_zeros(len(inputs), units), []
        for now in inputs.unbind(1):
            feedback = state.tanh() @ self.n @ self.m.T / units
            state = state + 0.2 * (feedback + now @ self.wi - state)
            outputs.append(state.tanh() @ self.wo / units)
        return torch.stack(outputs, 1)


class Leaky(nn.Module):
    def __init__(self, units: int) -> None:
        super().__init__()
        self.drive, self.mix = nn.Linear(1, units), nn.Linear(units, units)
        self.readout = nn.Linear(units, 1)

    def forward(self, inputs):
        rate, rates = inputs.new_zeros(len(inputs), self.mix.in_features), []
        for now in inputs.unbind(1):
            rates.append(rate := 0.8 * rate + 0.2 * torch.relu(self.drive(now) + self.mix(rate)))
        return self.readout(torch.stack(rates, 1))


class Stacked(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lower, self.upper = nn.LSTM(1, 32, batch_first=True), nn.GRU(32, 32, batch_first=True)
        self.norm = nn.LayerNorm(32)

    def forward(self, inputs):
        return self.upper(self.norm(self.lower(inputs)[0]))[0]


class Gated(nn.Module):
    """A minGRU, which computes its gates for all times at once."""

    def __init__(self, units: int = 64) -> None:
        super().__init__()
        self.gate, self.value = nn.Linear(1, units), nn.Linear(1, units)

    def forward(self, inputs):
        state, states = inputs.new_zeros(()), []
        gates, values = self.gate(inputs).sigmoid(), self.value(inputs)
        for gate, value in zip(gates.unbind(1), values.unbind(1), strict=True):
            states.append(state := state + gate * (value - state))
        return torch.stack(states, 1)


def seconds(call, repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        with torch.no_grad():
            call()
        times.append(time.process_time() - start)
    return min(times)


def measure(name: str, model: nn.Module, inputs: torch.Tensor) -> None:
    network, double = rebel.as_network(model, inputs=inputs), copy.deepcopy(model).double()
    trials, starts = read_batch(network, inputs)
    drive = torch.stack(trials)
    tracing = seconds(lambda: rebel.as_network(model, inputs=inputs[:2]), 2)
    run = seconds(lambda: network.run(starts, drive.shape[1], drive))
    ratios = (run / seconds(f) for f in (lambda: double(drive), lambda: model(inputs)))
    print(
        f"| {name} | {len(inputs)} | {tracing:.2f} s | " + " | ".join(f"{r:.1f}×" for r in ratios)
    )


def main() -> None:
    torch.manual_seed(0)
    inputs = 0.1 * torch.randn(200, 60, 1) + 0.2 * torch.randn(200, 1, 1)
    models = {
        "rank one, 512 units": LowRank(),
        "leaky relu, 512 units": Leaky(512),
        "leaky relu, 64 units": Leaky(64),
        "minGRU, 64 units": Gated(),
        "LSTM into GRU, 32 units each": Stacked(),
    }
    print("| model | trials | tracing | run against forward in float64 | in float32 |")
    for name, model in models.items():
        for count in (1, 200):
            measure(name, model, inputs[:count])
    if "--explain" in sys.argv:
        model = models["rank one, 512 units"]
        file = rebel.load_network(model.state_dict(), alpha=0.2)
        rebel.explain(file, inputs[:20], steps=20)  # compiles and imports
        traced, loaded = (
            seconds(lambda m=m: rebel.explain(m, inputs, target="output"), 2) for m in (model, file)
        )
        print(f"explain: traced {traced:.1f} s, from its weights {loaded:.1f} s")


if __name__ == "__main__":
    main()
