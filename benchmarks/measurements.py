"""`identify` on generated series with the faults of real measurements.

Usage: python benchmarks/measurements.py firmness|hidden|nulls|time [--count N] [--seed N]
"""

import argparse
import time

import generated
import numpy as np
import sympy
from common import header, row, terms_of
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter1d

import xai_rebel as rebel

# The acceleration in x0 and x0_dot, the start, dt, and whether the force is passed as an input.
FORCED = "-0.3*x0_dot + x0 - x0**3 + 0.5*cos(1.2*t)"
SECOND_ORDER = {
    "van der Pol": ("2*x0_dot - 2*x0**2*x0_dot - x0", (2.0, 0.0), 0.05, False),
    "Duffing, force given": (FORCED, (1.0, 0.0), 0.1, True),
    "Duffing, force not given": (FORCED, (1.0, 0.0), 0.1, False),
    "damped pendulum": ("-0.2*x0_dot - 4*sin(x0)", (2.5, 0.0), 0.02, False),
}


def firmness(count, seed):
    """How many of the terms with a firmness above 0.95 are false, by kind of fault."""
    judged = []
    for problem in generated.measurements(count, seed):
        fit = rebel.identify(problem.series, problem.system.dt, inputs=problem.inputs)
        truth = {(f"x{k}", str(term)) for k, term in terms_of(problem.system)}
        firm = [(t.equation, t.term) in truth for t in fit.terms if t.firmness > 0.95]
        named = {(outlier.sample, outlier.variable) for outlier in fit.outliers}
        figures = [
            len(firm),
            firm.count(False),
            set(terms_of(fit.system)) == set(terms_of(problem.system)),
            any(fit.noise.diffusion),
            len(named & problem.outliers),
            len(problem.outliers),
            len(named - problem.outliers),
        ]
        judged.append((problem.faults, figures))
    header(
        "problems", "count", "firm terms", "false", "exactly the true terms",
        "process noise reported", "outliers named", "wrongly named",
    )  # fmt: skip
    for fault in ("all", "measurement noise alone", *generated.FAULTS):
        own = [
            f for faults, f in judged if fault in ("all", *(faults or ["measurement noise alone"]))
        ]
        firm, false, exact, driven, named, planted, wrong = np.sum(own, 0)
        shares = (f"{share / len(own):.0%}" for share in (exact, driven))
        false = f"{false} ({false / firm:.1%})"
        row(fault, len(own), firm, false, *shares, f"{named} of {planted}", wrong)


def kinds_of_term(side):
    """Without their coefficients, and with a force of any phase or source as F."""
    terms = sympy.expand(side).as_coefficients_dict()
    return {"F" if str(term) == "u0" or term.has(sympy.Symbol("t")) else term for term in terms}


def hidden(count, seed):
    """Second-order equations from 1,000 samples of the position, with 1% noise."""
    header("system", "true equation", "seconds")
    for name, (text, start, dt, is_given) in SECOND_ORDER.items():
        side, times = sympy.sympify(text), dt * np.arange(1000)
        field = sympy.lambdify(["t", sympy.symbols("x0 x0_dot")], [sympy.Symbol("x0_dot"), side])
        x = solve_ivp(field, times[[0, -1]], start, t_eval=times, rtol=1e-10, atol=1e-10).y[0]
        found, began = 0, time.process_time()
        for draw in range(count):
            noisy = x + 0.01 * x.std() * np.random.default_rng([seed, draw]).normal(size=len(x))
            fit = rebel.identify(noisy, dt, inputs=np.cos(1.2 * times) if is_given else None)
            last = sympy.sympify(fit.equations[-1])
            found += fit.hidden == ("x0_dot",) and kinds_of_term(last) == kinds_of_term(side)
        row(name, f"{found} of {count}", f"{(time.process_time() - began) / count:.1f}")


def nulls(count, seed):
    """How often white noise and random walks, in one to three variables, get equations."""
    header("series", "dynamics found", "trusted")
    for name, shape in {"white noise": np.asarray, "random walk": lambda x: x.cumsum(0)}.items():
        fits = []
        for k in range(count):
            kicks = np.random.default_rng([seed, k]).normal(size=((200, 1000)[k % 2], 1 + k % 3))
            fits.append(rebel.identify(shape(kicks), 0.1, kind="map" if k % 4 == 3 else "flow"))
        found = sum(fit.dynamics_found for fit in fits)
        row(name, f"{found} of {count}", sum(fit.trust_level == "trusted" for fit in fits))


def timing(count, seed):
    """Default fits of 10,000 samples of 6 variables."""
    kicks, x = np.random.default_rng(seed).normal(size=(10_000, 6)), sympy.symbols("x:6")
    ring = {x[k]: (x[(k + 1) % 6] - x[k - 2]) * x[k - 1] - x[k] + 8 for k in range(6)}
    lorenz = rebel.Equations.from_sympy(ring, np.arange(6.0), dt=0.02)
    calm = rebel.simulate(lorenz, steps=len(kicks)).states[0].numpy()
    spiked = calm + 0.2 * kicks + 20 * (np.abs(kicks) > 3)
    cases = {
        "Lorenz-96, 5% noise": calm + 0.2 * kicks,
        "the same with outliers": spiked,
        "with process noise": rebel.simulate_sde(lorenz, 1.0, len(kicks)).states[0].numpy(),
        "seen through a tanh, which no term undoes": np.tanh(calm / 5) + 0.002 * kicks,
        "smoothed noise": gaussian_filter1d(kicks, 8, axis=0),
        "random walk": kicks.cumsum(0),
        "white noise": kicks,
    }
    rebel.identify(cases["with process noise"][:300, :2], 0.02)  # compiles and imports
    header("series", "terms", "trust", "seconds")
    for name, series in cases.items():
        began = time.process_time()
        fit = rebel.identify(series, 0.02)
        row(name, fit.size, fit.trust_level, f"{time.process_time() - began:.0f}")


if __name__ == "__main__":
    parts = {"firmness": (firmness, 208), "hidden": (hidden, 20), "nulls": (nulls, 40)}
    parts["time"] = timing, 1
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    measure, count = parts[options.part]
    measure(options.count or count, options.seed)
