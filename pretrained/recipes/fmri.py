"""Trains fmri_settling and fmri_oscillating on the resting-state table that nitime ships."""

from importlib.metadata import distribution
from pathlib import Path

import pandas as pd

from xai_rebel.analysis.verdict import long_run
from xai_rebel.networks.training.train import train

ZOO = Path(__file__).parents[1]
REPETITION_TIME = 1.89
# Weaker forcing makes the network carry the fluctuations itself, which favours oscillation.
WANTED = {"fmri_settling": ("fixed point", 0.15), "fmri_oscillating": ("oscillation", 0.05)}
SETTINGS = {"units": 6, "hidden": 0, "iterations": 800, "early_stopping": False}

table = pd.read_csv(distribution("nitime").locate_file("nitime/data/fmri_timeseries.csv"))
regions = table.drop(columns=["WM", "Vent", "Brain"])
for name, (verdict, forcing) in WANTED.items():
    for seed in range(20):
        training = train(regions, REPETITION_TIME, forcing=forcing, seed=seed, **SETTINGS)
        run = long_run(training.network)
        if run.verdict == verdict:
            training.save(ZOO / f"{name}.safetensors")
            print(f"{name}, seed {seed}", training, run, sep="\n")
            break
    else:
        raise SystemExit(f"No seed gave {name} the verdict {verdict!r}.")
