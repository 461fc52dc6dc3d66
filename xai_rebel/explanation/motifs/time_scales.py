"""Integrators, filters and oscillators, from the modes of the equations' mean Jacobian.

A mode with multiplier λ per step has the time constant −1 / ln|λ| and the period 2π / arg λ. It is
named after the coordinates with the largest participation factors |Vₖᵢ (V⁻¹)ᵢₖ|, which do not
depend on their units (Pérez-Arriaga, Verghese and Schweppe 1982).
"""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from xai_rebel.core.distances import spread_out
from xai_rebel.core.names import listed
from xai_rebel.explanation.interventions import Bench, Effect
from xai_rebel.explanation.motifs.motif import Motif, MotifKind, subject

if TYPE_CHECKING:
    from xai_rebel.explanation.result import Explanation

SAMPLES, MOST_MODES = 512, 5
# A coordinate or an input is named if it has this share of the largest one's part in a mode.
NAMED = 0.4
# Inputs are integrated into a memory if no step moves it by this many standard deviations.
GRADUAL = 0.75
# A cue gates a mode if it makes it so many times as fast.
GATED = 5.0
# In standard deviations of the coordinate, and in time constants.
PUSH, FOLLOWED = 0.5, 2.0


def time_scales(
    explanation: Explanation, bench: Bench, held: Collection[str], cues: Collection[str]
) -> Iterator[Motif]:
    """Coordinates that are `held` in memories have no one time constant. `cues` only gate."""
    system, names = explanation.system, np.array(explanation.system.names)
    x, drives = bench.samples()
    kept = spread_out(len(x), SAMPLES)
    jacobians = system.jacobian(x[kept], drives[kept] if drives.shape[1] else None)
    multipliers, vectors = np.linalg.eig(jacobians.nanmean(0).nan_to_num().numpy())
    left = np.linalg.pinv(vectors)
    parts = np.abs(vectors * left.T)
    moves = _moves_by_input(explanation, x[kept], drives[kept])
    modes = sorted(np.flatnonzero(multipliers.imag >= 0), key=lambda i: parts[:, i].argmax())
    modes.sort(key=lambda i: not multipliers[i].imag)  # a rotation says more than one more decay
    is_drive, on_a_line = ~np.isin(system.input_names, list(cues)), _on_a_line(explanation, bench)
    lasting = _lasting_mode(explanation, multipliers)
    for mode in modes[:MOST_MODES]:
        leader, own = int(parts[:, mode].argmax()), _named(names, parts[:, mode])
        kicks = np.abs(moves @ left[mode])
        sizes = np.sqrt(np.mean(kicks**2, 1))
        inputs = _named(np.array(system.input_names), sizes * is_drive)
        rate = np.log(complex(multipliers[mode]) or 1e-300)
        steps = 1 / max(abs(rate.real), 1e-300)
        is_gradual = kicks[is_drive].max(initial=0.0) < GRADUAL * np.std(x.numpy() @ left[mode])
        by_sample = left[mode].real @ jacobians.numpy() @ vectors[:, mode].real
        gated = None if rate.imag else _gated(by_sample, drives[kept], bench.steps)
        is_accumulating = on_a_line[leader] and inputs and is_gradual and not gated
        if names[leader] in held or is_accumulating:
            if not (inputs and is_gradual):
                continue
            kind: MotifKind = "integrator"
            where = "into that memory" if names[leader] in held else "along a line attractor"
            text = f"{subject(own, 'integrate')} {listed(inputs)} {where}"
            details: dict[str, Any] = {}
            steps = bench.steps
        elif gated:
            gate, is_on, steps = system.input_names[gated[0]], *gated[1:]
            inputs, kind = [name for name in inputs if name != gate], "filter"
            text, details = _sample_and_hold(own, inputs, gate, is_on, steps * system.dt, system.dt)
            steps = bench.steps
        else:
            period = explanation.model.fate.period if mode == lasting else None
            kind, text, details = _described(own, inputs, rate, period, bench.steps, system.dt)
        test = _pushed(bench, leader, names[leader], steps)
        yield Motif(kind, tuple(own), f"{text}.", test, {"inputs": inputs} | details)


def _described(
    own: list[str], inputs: list[str], rate: complex, period: float | None, horizon: int, dt: float
) -> tuple[MotifKind, str, dict[str, float]]:
    """`rate` is ln λ, and `period` that of a lasting oscillation which this mode carries."""
    unit, time = _unit(dt), dt / max(abs(rate.real), 1e-300)
    driven = f", driven by {listed(inputs)}" if inputs else ""
    if period is not None:
        text = f"{subject(own, 'keep')} oscillating with a period of {period:.3g} {unit}{driven}"
        return "oscillator", text, {"period": period}
    change = f"{'grows' if rate.real > 0 else 'fades'} with a time constant of {time:.2g} {unit}"
    if rate.imag > max(abs(rate.real), np.pi / horizon):
        period = 2 * np.pi * dt / rate.imag
        text = f"{subject(own, 'oscillate')} with a period of {period:.3g} {unit}{driven}"
        return (
            "oscillator",
            f"{text}, and the swing {change}",
            {"period": period, "time_constant": time},
        )
    if inputs and (time > horizon * dt / 2 or rate.real > 0):
        leak = f"with little leak over {horizon * dt:g} {unit}"
        leak = leak if time > 2 * horizon * dt else f"and the sum {change}"
        return (
            "integrator",
            f"{subject(own, 'integrate')} {listed(inputs)}, {leak}",
            {"time_constant": time},
        )
    if inputs:
        text = (
            f"{subject(own, 'follow')} {listed(inputs)} with a time constant of {time:.2g} {unit}"
        )
    else:
        text = f"A change in {listed(own)} {change}"
    return "filter", text, {"time_constant": time}


def _gated(
    multipliers: np.ndarray, drives: torch.Tensor, horizon: int
) -> tuple[int, bool, float] | None:
    """A cue on one side of which the mode stands still, given its multiplier at each sample.

    Also whether it moves when that is on, and its time constant then. A mean describes neither.
    """
    for k, cue in enumerate(drives.abs().numpy().T):
        if len(np.unique(cue)) == 2:
            sides = cue == cue.min(), cue == cue.max()
            off, on = (abs(np.log(abs(multipliers[side].mean()) + 1e-300)) for side in sides)
            if min(off, on) < 2 / horizon and max(off, on) > GATED * max(min(off, on), 1 / horizon):
                return k, bool(on > off), 1 / max(off, on)
    return None


def _sample_and_hold(
    own: list[str], inputs: list[str], gate: str, is_on: bool, time: float, dt: float
) -> tuple[str, dict[str, Any]]:
    moves = f"{subject(own, 'follow')} {listed(inputs)}" if inputs else subject(own, "reset")
    speed = f"with a time constant of {time:.2g} {_unit(dt)}" if time > dt / 2 else "at once"
    text = f"{moves} {speed} while {gate} is {'on' if is_on else 'off'}, and otherwise stays put"
    return text, {"time_constant": time, "gate": gate}


def _unit(dt: float) -> str:
    return "steps" if dt == 1 else "time units"


def _named(names: np.ndarray, parts: np.ndarray) -> list[str]:
    return names[parts > NAMED * parts.max(initial=0.0)].tolist()


def _moves_by_input(explanation: Explanation, x: torch.Tensor, drives: torch.Tensor) -> np.ndarray:
    """`(input, sample, coordinate)`: what a step owes to an input's being off its mean."""
    system, moves = explanation.system, np.empty((drives.shape[1], *x.shape))
    for k in range(drives.shape[1]):
        usual = drives.clone()
        usual[:, k] = drives[:, k].mean()
        moves[k] = system.change_per_step(x, drives) - system.change_per_step(x, usual)
    return np.nan_to_num(moves)


def _on_a_line(explanation: Explanation, bench: Bench) -> np.ndarray:
    """Masks the coordinates that vary most along the equations' line attractors."""
    leaders = [
        (manifold.states.std(0) / bench.spreads).argmax()
        for landscape in explanation.equations_conditions or ()
        for manifold in landscape.manifolds
        if manifold.type == "line attractor"
    ]
    return np.isin(np.arange(len(bench.spreads)), leaders)


def _lasting_mode(explanation: Explanation, multipliers: np.ndarray) -> int | None:
    """The rotating mode that is nearest to the equations' lasting oscillation, if they have one."""
    fate = explanation.model.fate
    if fate.verdict != "oscillation" or not fate.period or not multipliers.imag.any():
        return None
    gaps = np.abs(multipliers - np.exp(2j * np.pi * explanation.system.dt / fate.period))
    return int(np.where(multipliers.imag > 0, gaps, np.inf).argmin())


def _pushed(bench: Bench, coordinate: int, name: str, time_constant: float) -> Effect:
    """Up in every other trial, and down in the rest."""
    at, size = bench.midway, PUSH * bench.spreads[coordinate]
    shift = torch.zeros_like(bench.coordinates[:, 0])
    shift[::2, coordinate], shift[1::2, coordinate] = size, -size
    steps = int(np.clip(FOLLOWED * time_constant, 3, bench.steps))
    return bench.effect(f"Pushing {name} by {size:.2g}", bench.changes(at, shift, steps=steps))
