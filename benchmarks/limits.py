"""Time and memory at the stated limits: 4,096 units, and 2,000,000 samples.

Usage: python benchmarks/limits.py network | series
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from common import LORENZ, flow, header, row, sample
from torch import nn

import xai_rebel as rebel

UNITS, SAMPLES = 4096, 2_000_000


class Integrator(nn.Module):
    """A leaky tanh network with dense random weights, and one direction that adds up its input."""

    def __init__(self, units):
        super().__init__()
        pattern = torch.randn(units)
        self.recurrent, self.encoder = nn.Linear(units, units, False), nn.Linear(2, units, False)
        self.readout = nn.Linear(units, 1, False)
        with torch.no_grad():
            noise = 0.3 * torch.randn(units, units) / units**0.5
            self.recurrent.weight.copy_(1.3 * pattern[:, None] * pattern / units + noise)
            self.encoder.weight[:, 0] += pattern
            self.readout.weight.copy_(pattern / units)

    def forward(self, inputs):
        state, outputs = inputs.new_zeros(len(inputs), self.readout.in_features), []
        for now in inputs.unbind(1):
            state = state + 0.2 * (self.recurrent(state.tanh()) - state + self.encoder(now))
            outputs.append(self.readout(state.tanh()))
        return torch.stack(outputs, 1)


def call(name, *arguments, **options):
    began = time.process_time()
    result = getattr(rebel, name)(*arguments, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    row(f"`{name}`", f"{time.process_time() - began:.1f}", f"{peak:.1f}")
    return result


def keep(result, folder):
    call("write_report", result, folder)
    call("save", result, folder / "result.rebel")
    call("load", folder / "result.rebel")
    print(f"\nThe saved result takes {(folder / 'result.rebel').stat().st_size / 1e6:.1f} MB.")
    print(str(result).splitlines()[0])


def network(folder, units=UNITS):
    torch.manual_seed(0)
    model, inputs = Integrator(units), 0.3 * torch.randn(60, 40, 2)
    traced = call("as_network", model, inputs=inputs)
    call("record", model, inputs)
    explanation = call("explain", model, inputs, stability=False)
    call("attribute", explanation, methods=["equations"])
    keep(explanation, folder)
    call("stability", traced)


def series(folder, samples=SAMPLES):
    x = sample(flow(LORENZ, [-8.0, 8.0, 27.0], 0.01), samples, 0.05)
    pd.DataFrame(x, columns=list("xyz")).to_csv(folder / "series.csv", index=False)
    keep(call("identify", call("read_series", folder / "series.csv", dt=0.01)), folder)


if __name__ == "__main__":
    header("call", "CPU seconds", "peak GB so far")
    with tempfile.TemporaryDirectory() as scratch:
        {"network": network, "series": series}[sys.argv[1]](Path(scratch), *map(int, sys.argv[2:]))
