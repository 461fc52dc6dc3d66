"""What one trained network does where its data lie, in terms that no change of basis alters.

Patterns have one entry per region, in units of that region's standard deviation.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from xai_rebel.analysis.stability import stability
from xai_rebel.core.distances import spread_out
from xai_rebel.explanation.result import Explanation
from xai_rebel.networks.network import Network
from xai_rebel.networks.training.result import Training
from xai_rebel.studies.recurrence import Fate, Mode, Reached, distance

STARTS = 32
# An attractor counts if this share of the data's states lead to it, and a mode if it accounts for
# this share of the output's variance and outlasts a step.
LEAST_BASIN, LEAST_VARIANCE = 0.1, 0.05
# An input's effect is measured this many steps after it is withheld, in so many windows.
EFFECT_STEPS, EFFECT_WINDOWS = 10, 400


@dataclass(frozen=True, eq=False)
class Effect:
    """The root mean square of what an input adds to the output, and its signed `pattern`."""

    size: float
    pattern: np.ndarray


@dataclass(frozen=True)
class Summary:
    """The size of a network's equations, and their unexplained variance."""

    terms: int
    coordinates: int
    error: float


@dataclass(frozen=True, eq=False)
class Portrait:
    """`gain` is the training's `nonlinear_gain`, and `error` its held-out error one step ahead."""

    gain: float
    is_linear: bool
    error: float
    attractors: tuple[Reached, ...]
    modes: tuple[Mode, ...]
    effects: tuple[Effect, ...]
    equations: Summary | None

    @property
    def fate(self) -> Fate:
        if len(self.attractors) > 1:
            return "multistable"
        return self.attractors[0].kind if self.attractors else "undecided"


def portray(training: Training, explanation: Explanation | None, seed: int) -> Portrait:
    network, states = training.network, training.network.inferred_states
    assert states is not None
    inputs = torch.cat(network.own_inputs) if network.input_names else states[:, :0]
    outputs = _Standardised(network, states)
    summary = None
    if explanation is not None:
        sizes = explanation.size, len(explanation.system.names)
        summary = Summary(*sizes, explanation.fidelity.error)
    return Portrait(
        gain=training.nonlinear_gain or 0.0,
        is_linear=training.is_linear,
        error=training.errors[1],
        attractors=_attractors(network, states, inputs.median(0).values, outputs, seed),
        modes=_modes(network, states, outputs),
        effects=tuple(_effect(network, states, inputs, k, outputs) for k in range(inputs.shape[1])),
        equations=summary,
    )


class _Standardised:
    """A network's outputs, less their mean on the inferred states and over their spread there."""

    def __init__(self, network: Network, states: Tensor) -> None:
        self.network, outputs = network, network.observe(states)
        self.mean, self.scale = outputs.mean(0), outputs.std(0)

    def __call__(self, states: Tensor | np.ndarray) -> np.ndarray:
        return ((self.network.observe(torch.as_tensor(states)) - self.mean) / self.scale).numpy()


def _attractors(
    network: Network, states: Tensor, held: Tensor, outputs: _Standardised, seed: int
) -> tuple[Reached, ...]:
    starts = states[spread_out(len(states), STARTS)]
    report = stability(network, held if len(held) else None, seed, starts=starts)
    distinct: list[Reached] = []
    for found in report.attractors:
        new = Reached(_kind(found.type), found.share, found.period, outputs(found.states).mean(0))
        # A cycle that locks to the sampling splits into several, which the data cannot tell apart.
        twin = next((k for k, old in enumerate(distinct) if distance(old, new) <= 1), None)
        if twin is None:
            distinct.append(new)
        else:
            distinct[twin] = replace(distinct[twin], share=distinct[twin].share + new.share)
    return tuple(found for found in distinct if found.share >= LEAST_BASIN)


def _kind(description: str) -> Fate:
    if "fixed" in description:
        return "fixed point"
    return "chaos" if "chao" in description else "oscillation"


def _modes(network: Network, states: Tensor, outputs: _Standardised) -> tuple[Mode, ...]:
    """The eigenmodes of the linear map that best fits the network's step on the inferred states."""
    z, after = ((values - values.mean(0)).numpy() for values in (states, network.step(states)))
    multipliers, vectors = np.linalg.eig(np.linalg.lstsq(z, after, rcond=1e-6)[0].T)
    courses, y = z @ np.linalg.pinv(vectors).T, outputs(states)
    loadings = (outputs(np.eye(len(vectors))) - outputs(np.zeros((1, len(vectors))))).T @ vectors
    modes = []
    for multiplier, course, pattern in zip(multipliers, courses.T, loadings.T, strict=True):
        if multiplier.imag < 0 or abs(multiplier) < np.exp(-1):
            continue
        parts = np.stack([course.real, course.imag], 1)
        share = float((parts @ np.linalg.lstsq(parts, y)[0]).var(0).mean())
        rate, turn = -np.log(abs(multiplier)), abs(np.angle(multiplier))
        if share >= LEAST_VARIANCE:
            time_constant = float(network.dt / rate) if rate > 0 else np.inf
            # A rotation that dies within a radian is a decay, which noise has paired with another.
            period = float(2 * np.pi * network.dt / turn) if turn > rate else None
            modes.append(Mode(time_constant, period, share, pattern / np.linalg.norm(pattern)))
    return tuple(modes)


def _effect(
    network: Network, states: Tensor, inputs: Tensor, k: int, outputs: _Standardised
) -> Effect:
    """Compares runs from the data's states under the real inputs, and with one at its mean."""
    steps = min(EFFECT_STEPS, len(states) // 2)
    origins = torch.as_tensor(spread_out(len(states) - steps, EFFECT_WINDOWS))
    real = inputs[origins[:, None] + torch.arange(steps + 1)]
    without = real.clone()
    without[..., k] = inputs[:, k].mean()
    ends = [outputs(network.run(states[origins], steps + 1, u)[:, -1]) for u in (real, without)]
    added, dose = ends[0] - ends[1], (real - without)[:, :steps, k].sum(1).numpy()
    sizes = np.sqrt((added**2).mean(0))
    return Effect(float(np.sqrt((sizes**2).mean())), sizes * np.sign(dose @ added))
