"""The cylinder wake of Kroll and Kamps (arXiv:2501.01476): its phase, and their ablation.

The three POD modes are public in the authors' repository, github.com/CDSC-CoSyML/rebel, as a
NumPy array of variable × time.

Usage: python examples/cylinder_wake.py FILE [folder for the figures]
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import xai_rebel as rebel
from xai_rebel.report.equation_figures import run_figure

if len(sys.argv) < 2:
    sys.exit(__doc__)
data = rebel.read_series(sys.argv[1], dt=0.01, transpose=True)
modes = data.states[0].numpy()


def phase(states):
    """The angle of the shedding cycle, in turns. Mode 0 is the shift of the mean flow."""
    return np.unwrap(np.angle(states[:, 1] + 1j * states[:, 2])) / (2 * np.pi)


def free_run(fit):
    return rebel.simulate(fit.system, modes[0], len(modes)).states[0].numpy()


refined = rebel.identify(data)
print(refined, end="\n\n")
fits = {}
for error, thresholds in product(
    ("derivative", "trajectory", "wasserstein", "mixed"), ("shared", "per_equation")
):
    variant = rebel.Variant(error, thresholds)
    fits[f"{error}, {thresholds}"] = rebel.identify(data, refine=False, variant=variant)
fits["refined"] = refined

print(f"{'error, thresholds':26} terms  1 − R²: whole run  held out")
errors = {}
for label, fit in fits.items():
    errors[label] = ((free_run(fit) - modes) ** 2).mean(0).sum() / modes.var(0).sum()
    print(f"{label:26} {fit.size:5} {errors[label]:18.3f} {fit.held_out_error:9.3f}")

ablation = Figure((7, 4), layout="constrained")
axes = ablation.add_subplot(xlabel="1 − R² of the free run", xscale="log")
lengths = np.nan_to_num(list(errors.values()), nan=10.0)
bars = axes.barh(list(errors), lengths, color=["0.6"] * (len(fits) - 1) + ["#d55e00"])
axes.bar_label(
    bars, [f" {fits[k].size} terms" + ", diverges" * bool(np.isnan(errors[k])) for k in fits]
)
axes.set_xlim(1e-3, 300)

lag = Figure((7, 3), layout="constrained")
axes = lag.add_subplot(xlabel="time", ylabel="phase ahead of the data, turns")
for label in ("derivative, per_equation", "mixed, per_equation", "refined"):
    axes.plot(data.time_of(0), phase(free_run(fits[label])) - phase(modes), label=label)
axes.legend(frameon=False)

if len(sys.argv) > 2:
    (folder := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    for name, figure in {"run": run_figure(refined), "phase": lag, "ablation": ablation}.items():
        figure.savefig(folder / f"cylinder_{name}.png", dpi=150)
