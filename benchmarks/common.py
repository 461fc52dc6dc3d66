"""What the benchmarks share: the data folder, timing, tables and test systems."""

import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import sympy

import xai_rebel as rebel
from xai_rebel.networks.pickles import read_checkpoint


def data_folder():
    folder = os.environ.get("XAI_REBEL_DATA")
    if not folder:
        print("Skipped: XAI_REBEL_DATA does not name the data folder.")
        sys.exit(0)
    return Path(folder)


def task_networks():
    """Name, model and `draw(trials, seed)` for each network in tasks/, and for the flip-flop.

    The tasks and the networks' classes are in the tasks.py that lies beside the data folder.
    """
    folder = data_folder()
    sys.path.append(str(folder.parent))
    import tasks

    def drawing(task):
        return lambda trials, seed: tasks.as_tensor(task(trials, np.random.default_rng(seed))[0])

    def pulses(trials, rng):
        return (rng.choice([-1.0, 0.0, 1.0], (trials, 100, 3), p=[0.025, 0.95, 0.025]),)

    for path in sorted((folder / "tasks").glob("*.pt")):
        # Not tasks.load, since torch no longer opens the older of these files safely.
        (task, architecture), weights = path.stem.split("-"), read_checkpoint(path)
        model = tasks.ARCHITECTURES.get(architecture, partial(tasks.Tanh, weights))()
        if architecture in tasks.ARCHITECTURES:
            model.load_state_dict(weights)
        yield path.stem, model.eval(), drawing(getattr(tasks, task))
    flip_flop = rebel.load_network(folder / "networks/flip_flop_rnn.pt", nonlinearity="tanh")
    yield "flip-flop", flip_flop, drawing(pulses)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def flow(sides, start, dt):
    """A flow from right-hand sides in x0, x1, ..."""
    symbols = sympy.symbols(f"x:{len(sides)}")
    return rebel.Equations.from_sympy(
        dict(zip(symbols, sympy.sympify(sides), strict=True)), start, dt=dt
    )


def sample(system, steps, noise=0.0, seed=0, start=None):
    """A run with white noise of `noise` standard deviations of each variable."""
    x = rebel.simulate(system, start, steps).states[0].numpy()
    return x + noise * x.std(0) * np.random.default_rng(seed).normal(size=x.shape)


def terms_of(system):
    """{(equation, term): coefficient}."""
    pairs = zip(system.expansion.library.terms, system.expansion.weights.tolist(), strict=True)
    return {(i, term): w for term, weights in pairs for i, w in enumerate(weights) if w}


LORENZ = ["10*x1 - 10*x0", "28*x0 - x1 - x0*x2", "x0*x1 - 8*x2/3"]
