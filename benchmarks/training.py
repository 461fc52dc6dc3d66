"""Held-out forecasts of `train` on fMRI, beside its baselines. `--hrf` adds the haemodynamics."""

import sys
import time

import numpy as np
import pandas as pd
import scipy.io
from common import data_folder, header, row

import xai_rebel as rebel


def recordings(folder):
    """Each subject once, with the repetition time."""
    for path in sorted((folder / "fmri_plrnn").glob("Sparse_PLRNN_*.mat")):
        yield f"subject {path.stem.split('_')[3]}", scipy.io.loadmat(path)["xTrue"].T, 3.0
    table = pd.read_csv(folder / "series" / "resting_fmri.csv")
    yield "resting_fmri.csv", table.drop(columns=["WM", "Vent", "Brain"]), 1.89


def main():
    names = "network", "autoregression", "linear_start", "mean"
    header("1 / 5 steps ahead", *names, "units", "linear", "beats baselines", "CPU s")
    subjects = []
    for name, x, dt in recordings(data_folder()):
        began = time.process_time()
        training = rebel.train(x, dt, hrf="--hrf" in sys.argv)
        seconds = time.process_time() - began
        known = {"network": training.errors} | training.data_fit.baselines
        errors = [(known[name][1], known[name][5]) for name in names]
        about = training.settings["units"], training.is_linear, training.beats_baselines
        row(name, *(f"{a:.3f} / {b:.3f}" for a, b in errors), *about, f"{seconds:.1f}")
        subjects += [errors] * name.startswith("subject")
    row("median subject", *(f"{a:.3f} / {b:.3f}" for a, b in np.median(subjects, 0)), *[""] * 4)


if __name__ == "__main__":
    main()
