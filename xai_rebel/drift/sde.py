"""Simulates dx = f(x) dt + σ dW, or for a map x' = F(x) + σ ε."""

from typing import Any

import numpy as np
import sympy
import torch

from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.inputs import bends_of, between
from xai_rebel.core.library import Library
from xai_rebel.core.names import identifiers, numbered
from xai_rebel.core.system import simulate
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.drift.observations import per_axis


def with_noise_inputs(system: Equations, diffusion: np.ndarray, dt: float) -> Equations:
    """The equations plus σ times one further input per variable.

    Holding N(0, 1/h) on those inputs for steps of h converges to the SDE with strong order one,
    and lets the ordinary compiled rollout do the work.
    """
    library, weights = system.expansion.library, system.expansion.weights
    extra = identifiers(numbered("noise", len(diffusion)), library.names + library.input_names)
    terms = (*library.terms, *map(sympy.Symbol, extra))
    forced = Library(library.names, library.input_names + extra, terms, library.shapes)
    gains = torch.diag(weights.new_tensor(diffusion)).expand(*weights.shape[:-2], -1, -1)
    expansion = Expansion(forced, torch.cat([weights, gains], -2))
    return Equations(expansion, system.kind, dt, system.start, system.scale, system.smooth_inputs)


def simulate_sde(
    system: Equations,
    diffusion: Any,
    steps: int,
    *,
    starts: Any = None,
    inputs: Any = None,
    substeps: int = 10,
    seed: int = 0,
) -> Trajectories:
    """As `simulate`, with noise: `steps` samples, `system.dt` apart, from each start.

    A flow's noise is redrawn `substeps` times per sample.
    """
    if steps < 1 or substeps < 1:
        raise InputError("steps and substeps must be at least 1: pass positive numbers.")
    size, parts = len(system.names), substeps if system.kind == "flow" else 1
    levels = per_axis(diffusion, size, "diffusion", may_equal=True)
    calm = simulate(system, starts, steps, inputs)  # checks and broadcasts the starts and inputs
    rows, elapsed = np.arange(steps)[:, None], np.arange(parts) * system.dt / parts
    clock, drives = system.dt * np.arange(steps), (u.cpu().numpy() for u in calm.inputs)
    finer = [between(u, bends_of(clock, u, system.is_smooth), rows, elapsed) for u in drives]
    drive = system.start.new_tensor(np.array(finer)).flatten(1, 2)
    hold = system.dt / parts if system.kind == "flow" else 1.0
    noise = np.random.default_rng(seed).normal(0.0, hold**-0.5, (*drive.shape[:2], size))
    forced = with_noise_inputs(system, levels, system.dt / parts)
    both = torch.cat([drive, drive.new_tensor(noise)], -1)
    fine = simulate(forced, calm.stacked()[:, 0], (steps - 1) * parts + 1, both)
    states = tuple(trial[::parts].clone() for trial in fine.states)
    return Trajectories(
        states, calm.inputs, system.dt, system.names, system.input_names, fine.diverged
    )
