"""Watches a layer with hooks while a private copy of its model runs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from xai_rebel.core.arrays import device_of
from xai_rebel.core.errors import InputError
from xai_rebel.core.threads import process_wide
from xai_rebel.networks.batches import (
    Batch,
    as_batch,
    input_trials,
    is_trial,
    parameters_of,
    stacks,
)

# Later, rounding errors can part a chaotic network from its own replay.
CHECKED_STEPS = 12


@dataclass(frozen=True)
class Call:
    """One call of the layer: `(args, kwargs)` as they were before it, and what it returned."""

    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    result: Any


@dataclass(frozen=True)
class Pass:
    """A batch of sequences through the layer, with the trial as first axis.

    `outputs` is what the layer really returned over the first steps.
    """

    inputs: Tensor
    lengths: list[int]
    start: Tensor
    final: Tensor
    outputs: Tensor


@dataclass(frozen=True)
class Forward:
    """One call of the model."""

    batch: Batch
    output: Any
    passes: list[Pass]


Reader = Callable[[list[Call]], list[Pass]]


def agree(replayed: Tensor, real: Tensor) -> bool:
    """Equal up to rounding in the precision of the real values."""
    if replayed.shape != real.shape:
        return False
    tolerance = 2 * max(torch.finfo(real.dtype).eps, torch.finfo(torch.float32).eps) ** 0.5
    return bool((replayed.cpu() - real.cpu()).abs().max() <= tolerance * real.abs().max().cpu())


def full_precision(values: Tensor | None) -> AbstractContextManager[None]:
    """For running the user's code on the device of `values`."""
    return _without_shortcuts() if device_of(values) else nullcontext()


@process_wide
@contextmanager
def _without_shortcuts() -> Iterator[None]:
    """TF32 rounds too coarsely for `agree`, and cuDNN's layers have no gradient in eval mode."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.enabled, matmul.fp32_precision
    cudnn.enabled, matmul.fp32_precision = False, "ieee"
    try:
        yield
    finally:
        cudnn.enabled, matmul.fp32_precision = before


def forwards(model: nn.Module, name: str, read: Reader, items: list[Any]) -> Iterator[Forward]:
    """Runs the model on batches as they are, and on single trials in the layout that it takes."""
    layer = model.get_submodule(name)
    if not all(is_trial(item) for item in items):
        yield from (_forward(model, layer, read, item) for item in items)
        return
    trials, failures = input_trials(items), []
    for axis in (0, 1) if getattr(layer, "batch_first", True) else (1, 0):
        try:
            probe = _forward(model, layer, read, trials[0].unsqueeze(axis))
        except InputError as error:
            failures.append(error)
            continue
        if len(probe.passes[0].lengths) == 1:
            stacked = (_forward(model, layer, read, x) for x in stacks(trials, axis))
            yield from [probe] if len(trials) == 1 else stacked
            return
    # The table may be the model's own layout, such as (trial, time) for a single channel.
    try:
        yield from (_forward(model, layer, read, item) for item in items)
    except InputError as error:
        raise (*failures, error)[0] from None


def _forward(model: nn.Module, layer: nn.Module, read: Reader, item: Any) -> Forward:
    arguments: list[Any] = []
    results: list[Any] = []

    def cloned(values: Any) -> Any:  # since some networks work in place
        return tree_map_only(Tensor, Tensor.clone, values)

    given = as_batch(item, parameters_of(model)).like(model)
    tensors = [x for x in tree_leaves(given.args) if isinstance(x, Tensor)]
    check_finite(given)
    with (
        layer.register_forward_pre_hook(
            lambda _, *a: arguments.append(cloned(a)), with_kwargs=True
        ),
        layer.register_forward_hook(lambda _, __, result: results.append(cloned(result))),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        full_precision(next(model.parameters(), None)),
    ):
        try:
            output = model(*cloned(given.args), **given.kwargs)
        except Exception as error:  # The user's forward can raise anything.
            shapes = [tuple(x.shape) for x in tensors]
            raise InputError(
                f"The model failed on inputs of shape {', '.join(map(str, shapes))} "
                f"({summary(error)}): pass a batch as its forward takes it, or a tuple of its "
                "arguments."
            ) from error
    if not results:
        raise InputError("The model never called that layer: pass one that it uses as layer.")
    return Forward(given, output, read([Call(*c) for c in zip(arguments, results, strict=True)]))


def check_finite(batch: Batch) -> None:
    tensors = [x for x in tree_leaves(batch.args) if isinstance(x, Tensor)]
    if not all(x.numel() and x.isfinite().all() for x in tensors):
        raise InputError("The inputs are empty or contain NaN or infinity: fill in every value.")


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}"
