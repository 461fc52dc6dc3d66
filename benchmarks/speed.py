"""Times every public function and command, on a small input and on one ten times as large.

`study` has a benchmark of its own.

Usage: python benchmarks/speed.py [functions | commands]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cohort import small_networks
from common import flow, header, row, sample

import xai_rebel as rebel

NEURON = flow(["x0 - x0**3/3 - x1 + 0.5", "0.08*(x0 + 0.7 - 0.8*x1)"], [1.0, 1.0], 0.25)
NOISE = {"diffusion": 0.01, "observation_std": 0.05}
SAMPLES, UNITS, NETWORKS = 400, 12, 2


def cpu_timed(function, *arguments, **options):
    """The time includes that of child processes which have ended."""
    began = sum(os.times()[:4])
    return function(*arguments, **options), sum(os.times()[:4]) - began


def write_inputs(folder, factor):
    """A noisy series, an untrained GRU with smooth inputs, and a folder of small PLRNNs."""
    folder.mkdir()
    torch.manual_seed(factor)
    x = sample(NEURON, SAMPLES * factor, 0.05, seed=factor)
    pd.DataFrame(x, columns=["v", "w"]).to_csv(folder / "series.csv", index=False)
    gru = torch.nn.GRU(2, UNITS * factor, batch_first=True)
    torch.save(gru.state_dict(), folder / "gru.pt")
    inputs = 2 * torch.randn(10 * factor, 104, 2).unfold(1, 5, 1).mean(-1)
    np.save(folder / "inputs.npy", inputs)
    small_networks(folder / "cohort", NETWORKS * factor)
    return x, gru, inputs


def functions(folder, x, gru, inputs):
    seconds, dt = {}, NEURON.dt

    def call(name, *arguments, **options):
        result, seconds[name] = cpu_timed(getattr(rebel, name), *arguments, **options)
        return result

    call("read_series", folder / "series.csv", dt=dt)
    network = call("load_network", folder / "gru.pt")
    call("as_network", gru)
    trials = call("record", gru, inputs)
    call("simulate", network, inputs=inputs)
    call("pod", trials.stacked().flatten(0, 1))
    call("long_run", network)
    report = call("stability", network)
    call("stability_by_condition", network, trials)
    call("similarity", 2 * [(network, trials)])
    call("sweep", network, "u0", -1, 1)
    explanation = call("explain", gru, inputs)
    call("compare", report, explanation.equations_stability, explanation.basis.decode)
    call("intervene", explanation, push={"x0": 1.0})
    call("attribute", explanation)
    call("write_report", explanation, folder / "page")
    call("save", explanation, folder / "saved.rebel")
    call("load", folder / "saved.rebel")
    call("explain_all", folder / "cohort", folder / "results", workers=1)
    fit = call("identify", x, dt)
    call("train", x, dt)
    call("simulate_sde", NEURON, 0.01, len(x))
    call("filter_states", NEURON, x, dt, **NOISE)
    posterior = call("infer_drift", x, dt)
    call("sparse_drift", x, dt)
    call("drift_stability", posterior)
    call("second_opinion", posterior, fit.system)
    return seconds


def commands(folder, *_):
    driven, series = "gru.pt --inputs inputs.npy", f"series.csv --dt {NEURON.dt}"
    lines = {
        "--help": "",
        "explain": driven,
        "explain --out": f"out {driven}",
        "stability": "gru.pt",
        "attribute": driven,
        "identify": series,
        "drift": series,
        "train": series,
        "batch": "cohort --out batch",
    }
    program, options = (
        Path(sys.executable).with_name("xai-rebel"),
        {"capture_output": True, "check": True},
    )
    return {
        f"xai-rebel {name}": cpu_timed(
            subprocess.run, [program, *f"{name} {rest}".split()], cwd=folder, **options
        )[1]
        for name, rest in lines.items()
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # The first pass compiles and imports.
        cases = [
            (Path(scratch, name), factor)
            for name, factor in (("warm", 1), ("small", 1), ("large", 10))
        ]
        cases = [(folder, *write_inputs(folder, factor)) for folder, factor in cases]
        for part in sys.argv[1:] or ["functions", "commands"]:
            timer = {"functions": functions, "commands": commands}[part]
            *_, small, large = (timer(*case) for case in cases[part == "commands" :])
            header("call", "small, CPU seconds", "ten times larger")
            for name in small:
                row(
                    f"`{name}`",
                    *(
                        f"{s[name]:.2f}" if s[name] < 1 else f"{s[name]:.1f}"
                        for s in (small, large)
                    ),
                )
