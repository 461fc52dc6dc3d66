"""Does the same thing to a network and to its equations, and compares what changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.distances import spread_out
from xai_rebel.core.errors import InputError
from xai_rebel.core.front import r_squared
from xai_rebel.core.names import listed
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.pod import Basis
from xai_rebel.core.system import System
from xai_rebel.explanation.target import observed
from xai_rebel.networks.network import led_to

if TYPE_CHECKING:
    from xai_rebel.explanation.result import Explanation

MOST_TRIALS = 32


@dataclass(frozen=True)
class Effect:
    """The root mean square of a change, with each channel in its own standard deviations.

    `error` is the share of the network's squared change that the equations' change misses.
    """

    action: str
    network: float
    equations: float
    error: float

    def __str__(self) -> str:
        return (
            f"{self.action} changes the network by {self.network:.2g} standard deviations, where "
            f"the equations predict {self.equations:.2g} ({r_squared(self.error)})."
        )


@dataclass(frozen=True, repr=False)
class Intervention:
    """The changes `(trial, time, channel)` after each step from `at` on, in the channels' units.

    The channels are the network's outputs, or its units if the state was explained.
    """

    effect: Effect
    channels: tuple[str, ...]
    at: int
    network: np.ndarray
    equations: np.ndarray

    def to_dict(self) -> dict[str, Any]:
        return plain({"format": FORMAT, **vars(self)})

    def __repr__(self) -> str:
        return str(self.effect)


def intervene(
    explanation: Explanation,
    *,
    push: Mapping[str, float] | None = None,
    clamp: Mapping[str, float] | None = None,
    silence: str | Sequence[str] = (),
    at: int = 0,
) -> Intervention:
    """Acts on the real network and on the equations from step `at`, in the explanation's test runs.

    `push` adds to coordinates once, `clamp` holds them at values, and `silence` sets inputs to
    zero. A coordinate of the network is moved along its row of the decoder, which moves no other.
    """
    push, clamp, names = dict(push or {}), dict(clamp or {}), explanation.system.names
    silenced = [silence] if isinstance(silence, str) else list(silence)
    if not (push or clamp or silenced):
        raise InputError("There is nothing to do: pass push, clamp or silence.")
    bench = Bench(explanation)
    if not isinstance(at, int | np.integer) or not 0 <= at < bench.steps:
        raise InputError(f"at is {at!r}: pass a step from 0 to {bench.steps - 1}.")
    inputs = bench.inputs.clone()
    inputs[..., _places(silenced, explanation.runs.input_names, "input")] = 0.0
    shift, held = torch.zeros(len(names)).double(), torch.full((len(names),), torch.nan).double()
    for values, given in ((shift, push), (held, clamp)):
        values[_places(list(given), names, "coordinate")] = _numbers(list(given.values()))
    actions = [
        *(f"pushing {name} by {value:.3g}" for name, value in push.items()),
        *(f"holding {name} at {value:.3g}" for name, value in clamp.items()),
        *(f"silencing {name}" for name in silenced),
    ]
    action, changes = listed(actions), bench.changes(at, shift, inputs, held)
    effect = bench.effect(action[0].upper() + action[1:], changes)
    return Intervention(effect, bench.channels, at, changes.network, changes.equations)


def _places(wanted: list[str], names: Sequence[str], kind: str) -> list[int]:
    if unknown := [name for name in wanted if name not in names]:
        known = f"name one of {', '.join(names[:16])}" if names else "this explanation has none"
        raise InputError(f"There is no {kind} {unknown[0]!r}: {known}.")
    return [names.index(name) for name in wanted]


def _numbers(values: list[Any]) -> Tensor:
    if not all(
        isinstance(value, int | float | np.number) and np.isfinite(value) for value in values
    ):
        raise InputError(f"Cannot move coordinates by or to {values}: pass finite numbers.")
    return torch.tensor(values, dtype=torch.float64)


class Pair(NamedTuple):
    """`(trial, time, channel)` for the network and for the equations."""

    network: np.ndarray
    equations: np.ndarray


class Bench:
    """An explanation's test runs, in pieces as long as those that its error was measured on."""

    def __init__(self, explanation: Explanation) -> None:
        self._explanation, self._basis = explanation, explanation.basis
        self._output = explanation.model.output if explanation.fidelity.target == "output" else None
        network, runs = explanation.network, explanation.runs
        self.channels = network.names if self._output is None else network.output_names
        length = min(explanation.fidelity.steps, *map(len, runs.states))
        # Only a trial's own beginning is a start for equations that were fitted to trials.
        stride = 10**9 if explanation.fidelity.where == "trials" else max(length // 4, 1)
        pieces = [
            (states[first], inputs[first : first + length])
            for states, inputs in zip(runs.states, runs.inputs, strict=True)
            for first in range(0, len(states) - length + 1, stride)
        ]
        kept = [pieces[k] for k in spread_out(len(pieces), MOST_TRIALS)]
        starts, self.inputs = (torch.stack(part).double() for part in zip(*kept, strict=True))
        self.steps = length - 1
        # A trial's task has hardly begun at its start, where other runs are known best.
        self.midway = self.steps // 3 if explanation.fidelity.where == "trials" else 0
        self._states, self.coordinates = self._run(starts, self._basis.encode(starts), self.inputs)

    def samples(self) -> tuple[Tensor, Tensor]:
        """The equations' finite states in these runs, and the inputs that follow, as rows."""
        x, drives = self.coordinates, self._explanation.encode_inputs(self.inputs)
        is_finite = x[:, :-1].isfinite().all(2)
        return x[:, :-1][is_finite], drives[:, :-1][is_finite]

    @cached_property
    def spreads(self) -> np.ndarray:
        return self.samples()[0].std(0).numpy()

    def changes(
        self,
        at: int,
        shift: Tensor | None = None,
        inputs: Tensor | None = None,
        held: Tensor | None = None,
        steps: int | None = None,
    ) -> Pair:
        """After a `shift` of the coordinates, under other inputs, or with some of them `held`."""
        z, x = self._states[:, at], self.coordinates[:, at]
        if shift is not None:
            z, x = z + shift @ self._basis.decoder, x + shift
        inputs = (self.inputs if inputs is None else inputs)[:, at : at + 1 + (steps or self.steps)]
        pairs = zip(self._seen(*self._run(z, x, inputs, held), inputs), self._usual, strict=True)
        return Pair(*(changed - usual[:, at : at + changed.shape[1]] for changed, usual in pairs))

    def coordinate_changes(self, inputs: Tensor) -> np.ndarray:
        """`(trial, time, coordinate)` according to the equations alone."""
        drives = self._explanation.encode_inputs(inputs)
        changed = self._explanation.system.run(self.coordinates[:, 0], self.steps + 1, drives)
        return (changed - self.coordinates).numpy()

    def placed(self, points: Tensor, input: Tensor, steps: int) -> Pair:
        """How the runs from `(point, coordinate)` differ from their mean, in their second half."""
        nearest = torch.cdist(points, self.coordinates.flatten(0, 1).nan_to_num(1e150)).argmin(1)
        z = self._states.flatten(0, 1)[nearest]
        z = z + (points - self._basis.encode(z)) @ self._basis.decoder
        inputs = input.expand(len(points), steps + 1, -1)
        late = (own[:, steps // 2 :] for own in self._seen(*self._run(z, points, inputs), inputs))
        return Pair(*(own - own.mean(0) for own in late))

    def effect(self, action: str, changes: Pair) -> Effect:
        """Where the equations diverge they predict nothing; where the network does is left out."""
        real, predicted = (own / self._scales for own in changes)
        is_known = np.isfinite(real)
        real, predicted = real[is_known], np.where(np.isfinite(predicted), predicted, 0.0)[is_known]
        squares, misses = (real**2).sum(), ((real - predicted) ** 2).sum()
        sizes = (float(np.sqrt((own**2).sum() / max(len(own), 1))) for own in (real, predicted))
        return Effect(action, next(sizes), next(sizes), float(misses / max(squares, 1e-300)))

    @cached_property
    def _usual(self) -> Pair:
        return self._seen(self._states, self.coordinates, self.inputs)

    @cached_property
    def _scales(self) -> np.ndarray:
        """Outputs count each on its own scale, and units all alike."""
        variances = np.nanvar(self._usual.network, (0, 1))
        if self._output is None:
            variances = np.full_like(variances, variances.mean())
        return np.where(variances > 1e-24 * variances.max(), variances**0.5, np.inf)

    def _run(
        self, z: Tensor, x: Tensor, inputs: Tensor, held: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        explanation, identity = self._explanation, torch.eye(x.shape[1]).double()
        own = Basis(0 * identity[0], identity, identity, self._basis.energies)
        return (
            _held_run(explanation.network, self._basis, z, inputs, held),
            _held_run(explanation.system, own, x, explanation.encode_inputs(inputs), held),
        )

    def _seen(self, z: Tensor, x: Tensor, inputs: Tensor) -> Pair:
        if self._output is None:
            return Pair(z[:, 1:].numpy(), self._basis.decode(x[:, 1:]).numpy())
        real = observed(self._explanation.network, z, led_to(inputs))
        predicted = self._output(x, led_to(self._explanation.encode_inputs(inputs)))
        return Pair(real[:, 1:].numpy(), predicted[:, 1:].numpy())


def _held_run(
    system: System, basis: Basis, starts: Tensor, inputs: Tensor, held: Tensor | None
) -> Tensor:
    """Before and after every step, the coordinates are put back to `held` where it is not NaN."""

    def run(states: Tensor, drives: Tensor) -> Tensor:
        given = drives.to(system.start) if drives.shape[2] else None
        with torch.no_grad():
            return system.run(states.to(system.start), drives.shape[1], given).cpu()

    if held is None or held.isnan().all():
        return run(starts, inputs)

    def put_back(states: Tensor) -> Tensor:
        return states + (held - basis.encode(states)).nan_to_num() @ basis.decoder

    states = [put_back(starts)]
    for step in range(inputs.shape[1] - 1):
        states.append(put_back(run(states[-1], inputs[:, step : step + 2])[:, 1]))
    return torch.stack(states, 1)
