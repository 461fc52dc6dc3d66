"""Trains fmri_settling on a resting-state scan, and fmri_oscillating on simulated BOLD."""

import sys
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd

import xai_rebel as rebel

ZOO = Path(__file__).parents[1]
DEFAULT_MODE = [side + region for region in ("PCC", "Prec", "Ang", "ParaCing") for side in "LR"]
NUISANCE = ["WM", "Vent", "Brain"]


def settling():
    table = pd.read_csv(distribution("nitime").locate_file("nitime/data/fmri_timeseries.csv"))
    return rebel.train(table[DEFAULT_MODE + NUISANCE], 1.89, nuisance=NUISANCE)


def oscillating():
    """The resting scan rewards no nonlinearity, so a limit cycle has to come from a simulation."""
    sys.path.append(str(ZOO.parent / "benchmarks"))
    from bold import TR, simulated_bold

    scans, period = simulated_bold("cycle", seed=0, regions=8)
    print(f"The simulated cycle takes {period:.1f} s.")
    return rebel.train(scans, TR, hrf=True)


for name, training in {"fmri_settling": settling(), "fmri_oscillating": oscillating()}.items():
    training.save(ZOO / f"{name}.safetensors")
    print(name, training, rebel.stability(training.network), sep="\n")
