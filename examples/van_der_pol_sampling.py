"""How coarsely can a stiff van der Pol oscillator (μ = 5) be sampled before its equations are lost?

Kroll and Kamps (arXiv:2501.01476) ask this of REBEL. The error here is that of the fitted vector
field along the true limit cycle, which no fit has seen between its samples.

Usage: python examples/van_der_pol_sampling.py [folder for the figure]
"""

import sys
from pathlib import Path

import sympy
from matplotlib.figure import Figure

import xai_rebel as rebel

INTERVALS, DURATION = (0.05, 0.1, 0.2, 0.4), 50
METHODS = {
    "thresholds by derivative error": {"refine": False, "variant": rebel.Variant("derivative")},
    "REBEL as published": {"refine": False},
    "refined (the default)": {},
}


def oscillator(dt):
    x, y = sympy.symbols("x y")
    return rebel.Equations.from_sympy({x: y, y: 5 * (1 - x**2) * y - x}, [2.0, 0.0], dt=dt)


def field_error(system):
    truth = oscillator(0.01)
    cycle = rebel.simulate(truth, steps=1200).states[0]
    return float((system.field(cycle) - truth.field(cycle)).norm() / truth.field(cycle).norm())


figure = Figure((6, 4), layout="constrained")
axes = figure.add_subplot(xlabel="sampling interval", ylabel="relative error of the field")
for label, options in METHODS.items():
    errors = []
    for dt in INTERVALS:
        samples = rebel.simulate(oscillator(dt), steps=round(DURATION / dt)).states[0]
        fit = rebel.identify(samples, dt, **options)
        errors.append(field_error(fit.system))
        print(f"{label}, dt = {dt}: {fit.size} terms, error {errors[-1]:.1e}")
    axes.loglog(INTERVALS, errors, "o-", label=label)
axes.set_xticks(INTERVALS, map(str, INTERVALS))
axes.set_xticks([], minor=True)
axes.legend(frameon=False)

if len(sys.argv) > 1:
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "van_der_pol.png", dpi=150)
