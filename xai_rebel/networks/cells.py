"""Any other architecture, given as a submodule whose step is learnt from how it is called."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from xai_rebel.core.errors import InputError
from xai_rebel.networks.capture import CHECKED_STEPS, Call, Pass, agree

NO_STEP = (
    "That layer is not handed back the state that it returns, so its step is hidden: name the "
    "submodule that makes one step as layer, or pass a step function and its start."
)


class CellStep(nn.Module):
    """Calls a submodule as its model does. The state is what one call hands to the next."""

    def __init__(self, cell: nn.Module) -> None:
        super().__init__()
        self.cell = cell

    def read(self, calls: list[Call]) -> list[Pass]:
        """Learns the roles of the arguments from the calls, and returns the calls as a pass."""
        calls = _unrolled(self.cell, calls[0]) if len(calls) == 1 else calls
        self.example, leaves = calls[-1].arguments, tree_leaves(calls[-1].arguments)
        # The first call may have been given no state.
        calls = [call for call in calls if _shapes(call) == _shapes(calls[-1])]
        given = [tree_leaves(call.arguments) for call in calls]
        results = [tree_leaves(call.result) for call in calls]
        numbers = [i for i, x in enumerate(leaves) if _is_real(x)]
        self.carried = {
            i: j
            for i, j in product(numbers, range(len(results[0])))
            if all(_same(g[i], r[j]) for g, r in zip(given[1:], results, strict=False))
        }
        if len(calls) < 2 or not self.carried:
            raise InputError(NO_STEP)
        state = leaves[min(self.carried)]
        self.trials = 1 if state.ndim < 2 else state.shape[state.ndim == 3 and len(state) == 1]
        self.driving = [
            i
            for i in numbers
            if i not in self.carried and any(not _same(g[i], given[0][i]) for g in given)
        ]
        # An input that happened to be constant still has a row for each trial.
        others = [i for i in numbers if i not in self.carried]
        self.driving = self.driving or [i for i in others if self._has_rows(leaves[i])][:1]

        def rows(leaves: list[Any], places: Iterable[int]) -> Tensor:
            parts = [leaves[i].reshape(self.trials, -1) for i in places]
            return torch.cat([state.new_empty(self.trials, 0), *parts], 1).cpu()

        inputs = torch.stack([rows(g, self.driving) for g in given], 1)
        states = torch.stack([rows(r, self.carried.values()) for r in results], 1)
        start, lengths = rows(given[0], self.carried), [len(calls)] * self.trials
        return [Pass(inputs, lengths, start, states[:, -1], states[:, :CHECKED_STEPS])]

    def _has_rows(self, leaf: Tensor) -> bool:
        return leaf.ndim > 1 and leaf.shape[:-1].numel() == self.trials

    def forward(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        leaves, structure = tree_flatten(self.example)
        leaves = [x.to(state, copy=True) if _is_real(x) else x for x in leaves]
        for places, values in ((self.carried, state), (self.driving, input)):
            sizes = [leaves[i].numel() // self.trials for i in places]
            for i, part in zip(
                places, () if values is None else values.split(sizes, -1), strict=True
            ):
                shape = list(leaves[i].shape)
                shape[shape.index(self.trials) if self.trials in shape else 0] = -1
                leaves[i] = part.reshape(shape).clone()
        args, kwargs = tree_unflatten(leaves, structure)
        results = tree_leaves(self.cell(*args, **kwargs))
        return torch.cat(
            [results[j].reshape(*state.shape[:-1], -1) for j in self.carried.values()], -1
        )


def _unrolled(layer: nn.Module, call: Call) -> list[Call]:
    """Single steps of a layer that, like torch's, maps (sequence, state) to (outputs, state)."""
    for axis in (0, 1):
        # On the wrong axis, or with another signature, the user's layer can fail in any way.
        with suppress(Exception), torch.no_grad():
            sequence, *state = (x for x in call.arguments[0][:2] if x is not None)
            calls = []
            for x in sequence.split(1, axis):
                result = layer(*tree_map_only(Tensor, Tensor.clone, (x, *state)))
                calls.append(Call(((x, *state), {}), result))
                state = [result[-1]]
            outputs = torch.cat([step.result[0] for step in calls[:CHECKED_STEPS]], axis)
            if len(calls) > 1 and agree(
                outputs, call.result[0].narrow(axis, 0, outputs.shape[axis])
            ):
                return calls
    raise InputError(NO_STEP)


def _shapes(call: Call) -> list[Any]:
    return [getattr(leaf, "shape", None) for leaf in tree_leaves(call.arguments)]


def _is_real(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _same(a: Tensor, b: Any) -> bool:
    return isinstance(b, Tensor) and torch.equal(a, b)
