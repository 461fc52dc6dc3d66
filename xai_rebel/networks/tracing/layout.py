"""Where the trials and the steps are in a model's arguments and in its output."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_unflatten

from xai_rebel.core.errors import InputError
from xai_rebel.networks.batches import STATE, Batch

# What an argument, or a leaf of one, may be.
SEQUENCE, PER_TRIAL, LENGTHS, MASK = "sequence", "per trial", "lengths", "mask"
TIMES, STEPS, FIXED = "times", "steps", "fixed"
# The axis of the trials and that of the steps in a sequence, if it has one.
Axes = tuple[int | None, int | None]


def _is_leaf(value: Any) -> bool:
    is_counts = isinstance(value, list) and bool(value) and all(type(n) is int for n in value)
    return is_counts or isinstance(value, PackedSequence)


def leaves_of(batch: Batch, names: list[str]) -> dict[str, Any]:
    """By paths such as `state[0]`, in the order of `tree_flatten`."""
    names = [*names, *map(str, range(len(names), len(batch.args)))]
    given = dict(zip(names, batch.args, strict=False)) | batch.kwargs
    return {
        name + keystr(path): leaf
        for name, value in given.items()
        for path, leaf in tree_flatten_with_path(value, _is_leaf)[0]
    }


def with_leaves(batch: Batch, leaves: dict[str, Any]) -> Batch:
    structure = tree_flatten_with_path((batch.args, batch.kwargs), _is_leaf)[1]
    return Batch(*tree_unflatten(leaves.values(), structure))


@dataclass(frozen=True)
class Layout:
    """`roles` gives each leaf's role and its axis of trials."""

    axes: Axes
    roles: dict[str, tuple[str, int | None]]

    @classmethod
    def of(cls, leaves: dict[str, Any], axes: Axes) -> Layout | None:
        """None if the arguments have no such axes."""
        leaves = {path: _padded(leaf, axes[0] == 0) for path, leaf in leaves.items()}
        arrays = [x for x in leaves.values() if isinstance(x, Tensor)]
        if not arrays or any(axis is not None and axis >= arrays[0].ndim for axis in axes):
            return None
        sizes = [None if axis is None else arrays[0].shape[axis] for axis in axes]
        roles: dict[str, tuple[str, int | None]] = {}
        for path, leaf in leaves.items():
            if leaf is not None:
                is_first = not any(role in (SEQUENCE, PER_TRIAL) for role, _ in roles.values())
                roles[path] = _role(path, leaf, axes, sizes, is_first)
        return cls(axes, roles)

    def paths(self, *roles: str) -> list[str]:
        return [path for path, (role, _) in self.roles.items() if role in roles]

    def by_trial(self, path: str, leaf: Any) -> Tensor:
        """A view as `(trial, time, ...)`, or for what has no time as `(trial, ...)`."""
        if isinstance(leaf, PackedSequence):
            return _padded(leaf)
        (role, trial), time = self.roles[path], self.axes[1]
        if trial is None:
            return leaf[None]
        if role == PER_TRIAL or time is None:
            return leaf.movedim(trial, 0)
        return leaf.movedim((trial, time), (0, 1))

    def lengths(self, leaves: dict[str, Any]) -> list[int] | None:
        """Of each trial, unless only the output can tell."""
        for path in self.paths(SEQUENCE):
            if isinstance(leaves.get(path), PackedSequence):
                return pad_packed_sequence(leaves[path])[1].tolist()
        for path, (role, _) in self.roles.items():
            if role == LENGTHS and path in leaves:
                return list(map(int, leaves[path]))
            if role == MASK and path in leaves:
                return self.by_trial(path, leaves[path]).sum(1).long().flatten().tolist()
        shapes = [self.by_trial(p, leaves[p]).shape for p in self.paths(SEQUENCE) if p in leaves]
        return [shapes[0][1]] * shapes[0][0] if shapes else None

    def resized(self, leaves: dict[str, Any], trials: int, steps: int) -> dict[str, Any]:
        """Copies with so many equally long trials, repeating the given ones if need be."""
        return {
            path: leaf if leaf is None else self._resized(path, leaf, trials, steps)
            for path, leaf in leaves.items()
        }

    def _resized(self, path: str, leaf: Any, trials: int, steps: int) -> Any:
        role, trial = self.roles[path]
        if isinstance(leaf, PackedSequence):
            padded = _repeated(_repeated(_padded(leaf), 0, trials), 1, steps)
            return pack_padded_sequence(padded, [steps] * trials, batch_first=True)
        if role == LENGTHS:
            return [steps] * trials if isinstance(leaf, list) else leaf.new_full([trials], steps)
        if role == TIMES:
            return leaf[0] + (leaf[1] - leaf[0]) * torch.arange(steps).to(leaf)
        if role in (FIXED, STEPS):
            return steps if role == STEPS else leaf
        leaf = _repeated(leaf, trial, trials)
        leaf = leaf if role == PER_TRIAL else _repeated(leaf, self.axes[1], steps)
        return torch.ones_like(leaf) if role == MASK else leaf


def _role(path: str, leaf: Any, axes: Axes, sizes: list[Any], is_first: bool) -> tuple[str, Any]:
    (trial, time), (trials, steps) = axes, sizes
    if isinstance(leaf, list):
        leaf = torch.tensor(leaf)
    if not isinstance(leaf, Tensor) or not leaf.ndim:
        is_count = type(leaf) is int and (leaf == steps or (time is None and leaf > 1))
        return STEPS if is_count else FIXED, None
    is_real = leaf.is_floating_point() or leaf.is_complex()
    if leaf.ndim == 1 and not is_first:
        if is_real and len(leaf) > 2 and steps in (None, len(leaf)) and (leaf.diff() > 0).all():
            return TIMES, None
        if not is_real and len(leaf) == trials and steps and 0 < leaf.min() <= leaf.max() <= steps:
            return LENGTHS, None
    fits = all(
        a is None or (a < leaf.ndim and leaf.shape[a] == n)
        for a, n in zip(axes, sizes, strict=True)
    )
    if time is not None and fits and (is_first or not STATE.search(path.partition("[")[0])):
        ends = not is_first and leaf.ndim == 2 and not is_real and leaf.max() == 1
        is_mask = ends and bool((leaf.long().diff(dim=time) <= 0).all())
        return MASK if is_mask else SEQUENCE, trial
    # Torch's layers take their states as (layer, trial, unit).
    candidates = (1, 0) if leaf.ndim == 3 and time is not None else (0, 1)
    axis = next((a for a in candidates if a < leaf.ndim and leaf.shape[a] == trials), None)
    return PER_TRIAL if axis is not None or (trial is None and is_real) else FIXED, axis


def _padded(leaf: Any, batch_first: bool = True) -> Any:
    is_packed = isinstance(leaf, PackedSequence)
    return pad_packed_sequence(leaf, batch_first)[0] if is_packed else leaf


def _repeated(x: Tensor, axis: int | None, count: int) -> Tensor:
    if axis is None:
        return x.clone()
    return x.index_select(axis, torch.arange(count, device=x.device) % x.shape[axis]).contiguous()


def first_tensor(output: Any, steps: int | None = None) -> Tensor:
    """What counts as a model's output: the first tensor, or a list of one for each step."""
    if isinstance(output, PackedSequence):
        return _padded(output)
    if isinstance(output, torch.distributions.Distribution):
        return output.mean
    if isinstance(output, Tensor):
        return torch.view_as_real(output) if output.is_complex() else output
    if isinstance(output, list) and len(output) == steps:
        return torch.stack([first_tensor(part) for part in output])
    if is_dataclass(output) and not isinstance(output, Mapping):
        output = vars(output)
    parts = output.values() if isinstance(output, Mapping) else output
    for part in parts if isinstance(output, Mapping | list | tuple) else ():
        if any(getattr(x, "ndim", 1) and x is not None for x in tree_leaves(part)):
            return first_tensor(part, steps)
    raise InputError(f"The model returns a {type(output).__name__}: have it return a tensor.")


def arrangements(y: Tensor, trials: int, steps: int) -> Iterator[Tensor]:
    """Each way to read an output as `(trial, time, output)`, and then as the last step alone."""
    for count in (steps, steps + 1):  # Some begin with the output of the start.
        if y.numel() % (trials * count) == 0:
            own = slice(count - steps, None)
            yield y.reshape(trials, count, -1)[:, own]
            yield y.reshape(count, trials, -1).transpose(0, 1)[:, own]
            yield y.reshape(trials, -1, count).mT[:, own]
    if y.numel() % trials == 0:
        yield y.reshape(trials, 1, -1)
