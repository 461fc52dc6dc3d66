"""The polynomial attractors of dysts, beside PySINDy's weak form tuned with the answer.

Five runs of 1,000 samples at 100 a period; noise is a share of the data's root mean square.
Usage: python benchmarks/attractors.py [every n-th system]
"""

import sys

import dysts.flows
import numpy as np
import sympy
from common import flow, header, row, sample, terms_of, timed
from dysts.systems import get_attractor_list
from peers import weak_sindy

import xai_rebel as rebel

NOISE_LEVELS = 0.0, 0.001, 0.01


def polynomial_systems():
    """Those of 3 or 4 variables whose right-hand side is a polynomial of degree 4 or less."""
    for name in get_attractor_list("continuous_no_delay"):
        model = getattr(dysts.flows, name)()
        symbols = sympy.symbols(f"x:{len(model.ic)}")
        try:
            function = getattr(model._rhs, "py_func", model._rhs)
            sides = [
                sympy.expand(s) for s in function(*symbols, sympy.Symbol("t"), *model.param_list)
            ]
            degree = max(sympy.Poly(side, *symbols, domain="RR").total_degree() for side in sides)
        except Exception:  # anything that is not plain polynomial arithmetic
            continue
        if degree <= 4 and len(symbols) <= 4:
            yield name, flow(sides, model.ic, model.period / 100)


def judge(system, truth):
    """Relative error of the coefficients, and whether the terms are exactly the true ones."""
    found = terms_of(system)
    misses = [found.get(key, 0) - truth.get(key, 0) for key in found.keys() | truth.keys()]
    return np.linalg.norm(misses) / np.linalg.norm(
        list(truth.values())
    ), found.keys() == truth.keys()


def main(stride):
    results = {}
    for name, system in list(polynomial_systems())[::stride]:
        runs, truth = sample(system, 15_000).reshape(5, 3000, -1)[:, :1000], terms_of(system)
        for level in NOISE_LEVELS:
            noise = (
                level * np.sqrt(np.mean(runs**2)) * np.random.default_rng(0).normal(size=runs.shape)
            )
            trials = list(runs + noise)
            fit, seconds = timed(rebel.identify, trials, system.dt)
            ours = (*judge(fit.system, truth), seconds)
            sweep, seconds = timed(
                list, weak_sindy(trials, system.dt, 4, np.geomspace(1e-4, 3, 20))
            )
            errors, exact = np.transpose([judge(model, truth) for model in sweep])
            results.setdefault((level, "xai_rebel"), []).append(ours)
            results.setdefault((level, "PySINDy, weak"), []).append(
                (errors.min(), exact.any(), seconds)
            )
            print(
                name,
                level,
                *ours,
                errors.min(),
                exact.any(),
                file=sys.stderr,
            )
    header("noise", "method", "median coefficient error", "exact terms", "median seconds")
    for (level, label), rows in results.items():
        errors, exact, seconds = np.transpose(rows)
        row(
            f"{level:.1%}",
            label,
            f"{np.median(errors):.1e}",
            f"{exact.sum():.0f} of {len(exact)}",
            f"{np.median(seconds):.1f}",
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1)
