"""Why a model has no step, in terms of its own operations."""

import re
from collections.abc import Sequence

import numpy as np

from xai_rebel.core.errors import InputError
from xai_rebel.networks.tracing.tape import UNKNOWN, Place, Tape

# What it is called when a function of this name mixes the steps of a trial.
MIXING = {
    "attention|softmax|matmul|^b?mm$|einsum|transformer": "attention over time",
    "norm|^mean$|^std|^var": "normalisation over time",
}


class Untraceable(InputError):
    """No step was found. `reason` says why, and the higher its `rank` the more it says."""

    rank = 2
    sentence = "The model's step cannot be found, since {}: pass a step function and its start."

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return self.sentence.format(self.reason)


class Failed(Untraceable):
    rank = 0
    sentence = "The model {}: pass a batch as its forward takes it, or a tuple of its arguments."


class Stateless(Untraceable):
    rank = 1

    def __init__(self, reason: str = "it hands nothing on from one step to the next") -> None:
        super().__init__(reason)


class NeedsKernels(Untraceable):
    """A second trace, which is given the model's kernels in full, may succeed."""


class Pools(Untraceable):
    """A second trace, which pools step by step, may succeed."""


class NotARecurrence(Untraceable):
    rank = 3
    sentence = (
        "The model has no causal dynamics to write equations for, since {}: explain a model "
        "that goes step by step, or pass a part that does as layer."
    )


def unknown(place: Place) -> Untraceable:
    return Untraceable(f"{place} is an operation that cannot be traced")


def looks_ahead(tape: Tape, reversals: Sequence[Place], steps: int) -> Untraceable:
    """For an output that depends on later inputs."""
    wide = _mixing(tape, steps // 2)
    if reversals and not _kind(wide):
        return NotARecurrence(f"{reversals[0]} reverses time, as in a bidirectional layer")
    if (
        wide
        and not _kind(wide)
        and any(c.name == UNKNOWN and c.place == wide[0] for c in tape.calls)
    ):
        return unknown(wide[0])
    if wide:
        return NotARecurrence(f"{wide[0]} mixes the steps of a trial{_kind(wide)}")
    windows = [place for place in _mixing(tape, 1) if "conv" in place.function]
    if windows:
        return Untraceable(f"{windows[0]} looks ahead in time")
    return NotARecurrence("its indexing hands later inputs to earlier steps")


def reads_the_past(tape: Tape, reversals: Sequence[Place], steps: int, at: Place) -> Untraceable:
    """For an output that needs all earlier steps at once. Pooling leaves a part to explain."""
    wide = _mixing(tape, steps // 2)
    if reversals:
        return looks_ahead(tape, reversals, steps)
    if len(wide) == 1 and re.search("^(mean|sum|a?max)$|pool", wide[0].function):
        return Pools(f"{wide[0]} pools over all steps")
    if _kind(wide) or any(call.name == UNKNOWN and call.place in wide for call in tape.calls):
        return looks_ahead(tape, reversals, steps)
    return Untraceable(f"{wide[0] if wide else at} reaches ever further back in time")


def _mixing(tape: Tape, span: int) -> list[Place]:
    """The places where one result is made of steps that are at least so far apart."""
    places = []
    for call in tape.calls:
        if call.operands:
            times = np.hstack([tape.times[ids] for ids in call.operands])
            latest = times.max(1, keepdims=True)
            if ((times >= 0) & (latest - times >= span)).any():
                places.append(call.place)
    return list(dict.fromkeys(places))


def _kind(places: Sequence[Place]) -> str:
    kinds = (kind for p in places for names, kind in MIXING.items() if re.search(names, p.function))
    return next((f" ({kind})" for kind in kinds), "")
