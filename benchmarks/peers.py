"""PySINDy, given its best chance: swept over settings, and judged by a compiled free run."""

import warnings

import numpy as np
import pysindy as ps
import sympy
import torch

import xai_rebel as rebel
from xai_rebel.core.distances import unexplained
from xai_rebel.core.library import Library

warnings.filterwarnings("ignore", module="pysindy")


def as_equations(coefficients, powers, kind, dt, x):
    symbols = sympy.symbols(f"x:{x.shape[1]}")
    terms = [sympy.Mul(*(s ** int(n) for s, n in zip(symbols, row, strict=True))) for row in powers]
    library = Library([s.name for s in symbols], [], terms)
    expansion = rebel.Expansion(library, torch.tensor(np.array(coefficients).T))
    return rebel.Equations(expansion, kind, dt, x[0], x.std(0))


def free_run_error(system, x):
    return unexplained(x, rebel.simulate(system, x[0], len(x)).states[0].numpy())


def swept_sindy(x, dt, kind="flow", degrees=(1, 2, 3)):
    """STLSQ over degrees and 12 thresholds; the free run's BIC picks the winner."""
    change = np.diff(x, axis=0) if kind == "map" else ps.FiniteDifference()(x, dt)
    models = []
    for degree in degrees:
        library = ps.PolynomialLibrary(degree).fit(x)
        features = np.asarray(library.transform(x))[: len(change)]
        largest = np.abs(ps.STLSQ(0.0).fit(features, change).coef_).max()
        for threshold in largest * np.geomspace(1e-4, 0.5, 12):
            weights = ps.STLSQ(threshold).fit(features, change).coef_
            models.append(as_equations(weights, library.powers_, kind, dt, x))
    return min(
        models, key=lambda m: len(x) * np.log(free_run_error(m, x)) + m.size * np.log(len(x))
    )


def weak_sindy(trials, dt, degree, thresholds, seed=0):
    """One weak-form model per threshold, for the caller to choose from with hindsight."""
    np.random.seed(seed)  # PySINDy places its test functions with the global generator
    times, polynomials = dt * np.arange(len(trials[0])), ps.PolynomialLibrary(degree)
    weak = ps.WeakPDELibrary(polynomials, spatiotemporal_grid=times, K=200, H_xt=times[-1] / 50)
    axes = {"ax_time": 0, "ax_coord": 1}
    trials = [ps.AxesArray(x, axes) for x in trials]
    features = np.vstack([np.asarray(part) for part in weak.fit_transform(trials)])
    targets = np.vstack([np.asarray(weak.convert_u_dot_integral(x)) for x in trials])
    powers = polynomials.fit(np.asarray(trials[0])).powers_
    for threshold in thresholds:
        weights = ps.STLSQ(threshold, alpha=1e-12, max_iter=50).fit(features, targets).coef_
        yield as_equations(weights, powers, "flow", dt, np.asarray(trials[0]))
