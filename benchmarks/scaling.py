"""Time and memory of `identify` as the data grow. Usage: python benchmarks/scaling.py"""

import tracemalloc

import numpy as np
from common import LORENZ, flow, header, row, sample, terms_of, timed

import xai_rebel as rebel


def lorenz_96(size):
    sides = [
        f"(x{(i + 1) % size} - x{(i - 2) % size})*x{(i - 1) % size} - x{i} + 8" for i in range(size)
    ]
    return flow(sides, np.random.default_rng(0).normal(2, 3, size), 0.01)


def measure(label, system, steps, noise):
    x = sample(system, steps, noise)
    fit, seconds = timed(rebel.identify, x, system.dt)
    tracemalloc.start()  # a second run, since tracing is slow
    rebel.identify(x, system.dt)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    exact = terms_of(fit.system).keys() == terms_of(system).keys()
    row(label, f"{steps:,}", f"{noise:.0%}", exact, f"{seconds:.1f}", f"{peak / 1e6:.0f}")


if __name__ == "__main__":
    lorenz = flow(LORENZ, [-8.0, 8.0, 27.0], 0.01)
    rebel.identify(sample(lorenz, 100, 0.05), 0.01)  # compiles and imports
    header("system", "samples", "noise", "true terms", "seconds", "peak MB")
    for steps in (1000, 10_000, 100_000):
        measure("Lorenz", lorenz, steps, 0.05)
    for noise in (0.0, 0.02):
        measure("Lorenz-96, 10 variables", lorenz_96(10), 2000, noise)
