"""Random series and networks that no setting was chosen on."""

import itertools
from typing import NamedTuple

import numpy as np
import sympy
import torch
from common import flow

import xai_rebel as rebel
from xai_rebel.core import printing

# Sprott's chaotic flows B, C, F, H, N and P (Phys. Rev. E 50, R647).
SPROTT = [
    ["x1*x2", "x0 - x1", "1 - x0*x1"],
    ["x1*x2", "x0 - x1", "1 - x0**2"],
    ["x1 + x2", "0.5*x1 - x0", "x0**2 - x2"],
    ["x2**2 - x1", "x0 + 0.5*x1", "x0 - x2"],
    ["-2*x1", "x0 + x2**2", "1 + x1 - 2*x2"],
    ["2.7*x1 + x2", "x1**2 - x0", "x0 + x1"],
]


def polynomial_flow(rng, size):
    """Damped rotations with one quadratic or cubic term in most equations."""
    x, sides = [f"x{k}" for k in range(size)], []
    for k in range(size):
        product = "*".join(rng.choice(x, rng.integers(2, 4)))
        turn = f"{(-1) ** k * rng.uniform(0.7, 2):.2f}*{x[(k + 1) % size]}"
        extras = [f"{rng.uniform(-0.5, 0.3):.2f}*{x[k]}", f"{rng.uniform(-1, 1):.2f}*{product}"]
        sides.append(" + ".join([turn, *(term for term in extras if rng.random() < 0.8)]))
    return flow(sides, rng.normal(size=size), 0.08)


def lone_variable(rng):
    """Half of them are pushed by a force that grows with time."""
    decay, bend, push = rng.uniform(0.2, 0.8, 3)
    side = f"-{decay:.2f}*x0 - {bend / 2:.2f}*x0**2"
    return flow([side + f" + {push / 4:.2f}*t" * (rng.random() < 0.5)], [rng.uniform(1, 3)], 0.02)


def series(count, seed):
    """Systems, each with a noisy run of 400 samples and a start that is not on it."""
    rng, made = np.random.default_rng(seed), []
    kinds = itertools.cycle(["lone", 2, 3, "chaos", 2, 4])
    while len(made) < count:
        kind = next(kinds)
        for _ in range(100):
            if kind == "chaos":
                system = flow(SPROTT[rng.integers(len(SPROTT))], 0.3 * rng.normal(size=3), 0.2)
            else:
                system = lone_variable(rng) if kind == "lone" else polynomial_flow(rng, kind)
            starts = system.start * torch.tensor([[1.0], [0.7]])
            runs = rebel.simulate(system, starts, 400).stacked().numpy()
            if np.abs(runs).max() < 50 and runs[0].std(0).min() > 0.1:
                noise = rng.choice([0.02, 0.1, 0.2]) * runs[0].std(0)
                made.append((system, runs[0] + noise * rng.normal(size=runs[0].shape), runs[1]))
                break
    return made


FAULTS = "process noise", "outliers", "a smooth input"


class Measured(NamedTuple):
    system: rebel.Equations
    series: np.ndarray
    inputs: np.ndarray | None
    faults: list[str]
    outliers: set[tuple[int, str]]


def kicked_run(field, start, dt, kicks):
    """Runge-Kutta steps with `(sample, step, state)` kicks between them. None if it grows large."""
    x, t, h, run = np.array(start), 0.0, dt / kicks.shape[1], []
    for own in kicks:
        run.append(x)
        for kick in own * h**0.5:
            k1 = np.array(field(t, x))
            k2 = np.array(field(t + h / 2, x + h / 2 * k1))
            k3 = np.array(field(t + h / 2, x + h / 2 * k2))
            k4 = np.array(field(t + h, x + h * k3))
            x, t = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4) + kick, t + h
            if not np.abs(x).max() < 50:
                return None
    return np.array(run)


def measured(rng, size, faults, length=600, parts=4):
    """With 1 to 10% measurement noise. It takes `parts` steps a sample, and is None if it fails."""
    if size == "chaos":
        system = flow(SPROTT[rng.integers(len(SPROTT))], 0.3 * rng.normal(size=3), 0.15)
    else:
        system = polynomial_flow(rng, size)
    sides, dt, (t, u) = printing.to_sympy(system), system.dt, sympy.symbols("t u0")
    waves = zip(rng.uniform(0.3, 3, 3), rng.uniform(0, 6, 3), strict=True)
    force, inputs = sum(sympy.sin(rate * t + phase) for rate, phase in waves) / 3, None
    if "a smooth input" in faults:
        sides[sympy.Symbol(rng.choice(system.names))] += round(rng.uniform(0.2, 0.8), 2) * u
        inputs = sympy.lambdify(t, force)(dt * np.arange(length))
        system = rebel.Equations.from_sympy(sides, system.start, dt=dt, inputs=(u,))
    field = sympy.lambdify([t, list(sides)], [f.subs(u, force) for f in sides.values()], "math")
    diffusion = rng.choice([0.01, 0.03, 0.1]) * ("process noise" in faults)
    kicks = diffusion * rng.normal(size=(length, parts, len(sides)))
    run = kicked_run(field, system.start.numpy(), dt, kicks)
    if run is None or run.std(0).min() < 0.1:
        return None
    series = run + rng.choice([0.01, 0.03, 0.1]) * run.std(0) * rng.normal(size=run.shape)
    is_faulty = rng.random(run.shape) < 0.005 * ("outliers" in faults)
    series += (
        is_faulty * run.std(0) * rng.uniform(1, 10, run.shape) * rng.choice([-1, 1], run.shape)
    )
    places = {(int(n), f"x{k}") for n, k in np.argwhere(is_faulty)}
    return Measured(system, series, inputs, faults, places)


def measurements(count, seed):
    """Flows of two to four variables, under every combination of the faults in turn."""
    for number in range(count):
        rng, size = np.random.default_rng([seed, number]), [2, 3, "chaos", 2, 4][number % 5]
        faults = [fault for bit, fault in enumerate(FAULTS) if number >> bit & 1]
        while (problem := measured(rng, size, faults)) is None:
            pass
        yield problem


def random_plrnn(rng, units=20):
    """Slow, mostly rotating dynamics, as training on smooth signals gives."""
    mixing = rng.normal(size=(units, units))
    W = 0.035 * (mixing - 0.7 * mixing.T) * (1 - np.eye(units))
    parts = rng.uniform(0.88, 1.0, units), W, 0.05 * rng.normal(size=units)
    network = rebel.PLRNN(*map(torch.from_numpy, parts))
    network.set_start(rng.normal(size=units))
    return network


def networks(count, seed):
    """Networks with their inputs: of four, two keep moving, one settles and one is a driven GRU."""
    rng, made = np.random.default_rng(seed), []
    moving = "oscillation", "chaos"
    for wanted in itertools.islice(itertools.cycle([moving, ("fixed point",), moving, ()]), count):
        if not wanted:
            torch.manual_seed(int(rng.integers(2**31)))
            layer = torch.nn.GRU(2, 12, batch_first=True)
            layer.weight_hh_l0.data *= 3
            made.append(
                (rebel.as_network(layer), 3 * torch.randn(20, 104, 2).unfold(1, 5, 1).mean(-1))
            )
            continue
        while rebel.long_run(network := random_plrnn(rng)).verdict not in wanted:
            pass
        made.append((network, None))
    return made
