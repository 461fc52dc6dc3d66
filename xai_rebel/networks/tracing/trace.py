"""`trace`: a model and a batch that it takes, to a network that has been checked against it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from xai_rebel.core.copying import private_copy
from xai_rebel.core.errors import InputError
from xai_rebel.networks.batches import Batch, as_batch, input_trials, is_trial, parameters_of
from xai_rebel.networks.capture import check_finite, full_precision, summary
from xai_rebel.networks.network import Network
from xai_rebel.networks.tracing import layout as arguments
from xai_rebel.networks.tracing.building import Builder, Built
from xai_rebel.networks.tracing.checking import reproduces
from xai_rebel.networks.tracing.layout import Axes, Layout, first_tensor, leaves_of, with_leaves
from xai_rebel.networks.tracing.noise import without_noise
from xai_rebel.networks.tracing.recorder import Recorder, Recording, recording
from xai_rebel.networks.tracing.recurrence import Recurrence
from xai_rebel.networks.tracing.refusals import Failed, NeedsKernels, Pools, Stateless, Untraceable
from xai_rebel.networks.tracing.roles import MARGIN, Node, Roles
from xai_rebel.networks.tracing.scans import scans_in
from xai_rebel.networks.tracing.signature import Signature, described
from xai_rebel.networks.tracing.solvers import Integrated, fixed_steps
from xai_rebel.networks.tracing.spectra import Transformed
from xai_rebel.networks.tracing.tape import CONSTANT, PER_TRIAL, Tape, TooLarge

# The steps to trace are primes, which no other axis or count is likely to be a multiple of. The
# longer is for long convolutions.
SHORT, LONG = 13, 79
# A convolution's kernel is realised from at least so many samples, if the model makes that many.
KERNEL_LENGTH = 8192
# The axes of a batch that has trials and no steps.
STARTS: Axes = 0, None
SUBSTEPS = 1, 2, 4, 8, 16


class Mismatch(Untraceable):
    pass


def trace(model: nn.Module, items: list[Any], may_pool: bool = True) -> Network:
    """The network has a `signature` that reads batches.

    Unless it `may_pool`, a model that pools over time is refused and gets no state for that.
    """
    failures: list[Untraceable] = []
    examples = _examples(model, items, may_pool)
    while example := next(examples, None):
        telling = [failure for failure in failures if failure.rank > Stateless.rank]
        if telling and None in example.layout.axes and example.has_sequences:
            break
        try:
            return example.network()
        except Untraceable as failure:
            failures.append(failure)
        if example.is_solved:  # A model that calls a solver most likely takes starts.
            examples = iter(sorted(examples, key=lambda other: other.layout.axes != STARTS))
    if not failures:
        raise InputError("Found no tensor in the inputs: pass a batch as the model takes it.")
    # The first layout that the model took is the likeliest, and later ones mislead.
    raise max(failures, key=lambda failure: min(failure.rank, Untraceable.rank))


def _examples(model: nn.Module, items: list[Any], may_pool: bool) -> Iterator[Example]:
    """Each way in which the first item could be a batch for the model."""
    # Either order is tried, but packed sequences and square batches go by the model's own layers.
    time_first = any(not m.batch_first for m in model.modules() if isinstance(m, nn.RNNBase))
    both: list[Axes] = [(1, 0), (0, 1)] if time_first else [(0, 1), (1, 0)]
    item, batches = items[0], list[tuple[Any, Axes]]()
    if is_trial(item) or getattr(item, "ndim", 0) == 1:
        is_tokens = not is_trial(item)
        trial = item if is_tokens else input_trials([item])[0]
        batches += [(trial.unsqueeze(axes.index(0)), axes) for axes in both]
        batches += [(trial, (None, 0)), (trial.squeeze(-1), (None, 0)), (trial.t()[None], (0, 2))]
        item = getattr(item, "to_numpy", lambda: item)()
    batches += [(item, axes) for axes in (*both, (0, 2), (None, 0), STARTS, (None, None))]
    if isinstance(model, Integrated):
        batches = [(item, STARTS)]
    parameters = parameters_of(model)
    for given, axes in batches:
        batch = as_batch(given, parameters).like(model)
        check_finite(batch)
        leaves = leaves_of(batch, list(parameters))
        if layout := Layout.of(leaves, axes):
            yield Example(model, batch, leaves, layout, may_pool)


@dataclass
class Example:
    """A batch, and a guess at its layout. Only copies of the model run."""

    model: nn.Module
    batch: Batch
    leaves: dict[str, Any]
    layout: Layout
    may_pool: bool
    is_solved: bool = False
    _is_noisy: bool = False
    _kernels: list[Tensor] | None = None

    @property
    def has_sequences(self) -> bool:
        return any(getattr(leaf, "ndim", 0) > 2 for leaf in self.leaves.values())

    def network(self) -> Network:
        """From the smallest batch that the model takes, and that is long enough."""
        count, length = self._size
        can_resize = self.layout.paths(arguments.SEQUENCE, arguments.TIMES, arguments.STEPS)
        failures: list[Untraceable] = [Failed("gave too few steps")]
        for trials in dict.fromkeys([1, 2, count] if self.layout.axes[0] is not None else [1]):
            for steps in dict.fromkeys([SHORT, LONG, length] if can_resize else [length]):
                runs = any(not isinstance(failure, Failed) for failure in failures)
                is_in_vain = runs and (steps > LONG or self.is_solved)
                if steps > MARGIN + 2 and not is_in_vain:
                    try:
                        return self._refined(trials, steps)
                    except Untraceable as failure:
                        failures.append(failure)
            if not all(isinstance(failure, Failed) for failure in failures):
                break
        self._output  # noqa: B018  If it fails on the user's own batch, that is the thing to say.
        raise max(failures[1:] or failures, key=lambda failure: failure.rank)

    @cached_property
    def _size(self) -> tuple[int, int]:
        layout, leaves = self.layout, self.leaves
        first = next(iter(layout.paths(arguments.SEQUENCE, arguments.PER_TRIAL)), None)
        if first is None:
            raise Failed("was given no sequence")
        count = len(layout.by_trial(first, leaves[first]))
        if lengths := layout.lengths(leaves):
            return count, max(lengths)
        shape = list(self._output.shape)
        if count in shape[:-1] and layout.axes[0] is not None:
            shape.remove(count)
        return count, shape[0] if len(shape) > 1 else 0

    @cached_property
    def _on_cpu(self) -> dict[str, Any]:
        return leaves_of(self.batch.on_cpu(), list(parameters_of(self.model)))

    @cached_property
    def _output(self) -> Tensor:
        """The model's own, for the whole batch."""
        batch, lengths = self.batch.like(self.model), self.layout.lengths(self.leaves)
        with self._running(), without_noise() if self._is_noisy else nullcontext():
            output = private_copy(self.model)(*batch.args, **batch.kwargs)
            return first_tensor(output, (lengths and max(lengths)) or None)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            weight = next(self.model.parameters(), None)
            with torch.no_grad(), torch.random.fork_rng(devices=[]), full_precision(weight):
                yield
        except InputError:
            raise
        except TooLarge:
            raise Untraceable("it computes too many numbers to follow") from None
        except Exception as error:  # The user's forward can raise anything.
            shapes = [str(tuple(x.shape)) for x in self.leaves.values() if isinstance(x, Tensor)]
            raise Failed(
                f"failed on inputs of shape {', '.join(shapes)} ({summary(error)})"
            ) from error

    def _refined(self, trials: int, steps: int) -> Network:
        """Traces again where the first trace shows that the model convolves or pools."""
        try:
            return self._solved(trials, steps, pools=False)
        except NeedsKernels:
            self._kernels = self._long_kernels(trials)
            return self._refined(trials, steps)
        except Pools:
            if self.may_pool:
                with suppress(Untraceable):
                    return self._solved(trials, steps, pools=True)
            raise

    def _long_kernels(self, trials: int) -> list[Tensor]:
        def transformed(steps: int) -> list[Tensor]:
            batch = with_leaves(self.batch, self.layout.resized(self.leaves, trials, steps))
            with self._running(), Transformed() as seen:
                private_copy(self.model)(*batch.args, **batch.kwargs)
            return seen.samples

        try:
            return transformed(max(KERNEL_LENGTH, self._size[1]))
        except Failed:
            return transformed(self._size[1])

    def _solved(self, trials: int, steps: int, pools: bool) -> Network:
        """With as many fixed steps as it takes to match an adaptive solver."""
        for substeps in SUBSTEPS[:-1]:
            try:
                return self._traced(trials, steps, substeps, pools)
            except Mismatch:
                if not self.is_solved:
                    raise
        return self._traced(trials, steps, SUBSTEPS[-1], pools)

    def _traced(self, trials: int, steps: int, substeps: int, pools: bool) -> Network:
        tape, probe = Tape(), self.layout.resized(self.leaves, trials, steps)
        firsts = self._follow(tape, probe, steps)
        recorder = Recorder(tape, steps, self._kernels, pools)
        with self._running(), fixed_steps(substeps) as solver:
            seen = recording(private_copy(self.model), with_leaves(self.batch, probe), recorder)
        self.is_solved, self._is_noisy = solver.is_used, seen.is_noisy
        try:
            network = self._checked(tape, seen, firsts, trials, steps)
        except Untraceable:
            if seen.exits:  # which does no harm where it only keeps a record
                raise Untraceable(f"{seen.exits[0]} takes numbers out of torch") from None
            raise
        notes = [
            *["its noise set to its mean"] * seen.is_noisy,
            *[f"solved by {substeps} Runge-Kutta steps per sample"] * self.is_solved,
            *["its long convolutions run as recurrences"] * (self._kernels is not None),
            *["pooling over time step by step"] * pools,
        ]
        network.description = ", ".join([network.description, *notes])
        return network

    def _checked(
        self, tape: Tape, seen: Recording, firsts: dict[str, int], trials: int, steps: int
    ) -> Network:
        """The smallest network on the tape that gives the model's output."""
        if not seen.output.numel():
            raise Failed("returned an empty tensor")
        ids = torch.from_numpy(tape.labelled(seen.output))
        is_free = tape.times[ids].max() <= 0
        roles = Roles(tape, steps)
        outputs = _first_trial(tape, ids, trials, steps)
        # A model that runs by itself may return its start first.
        lead = int(is_free and len(outputs) > 1 and tape.times[outputs[-1]].max() == steps - 2)
        leaves = {
            path: Node(int(roles.role[first]), min(time, 0), time < 0)
            for path, first in firsts.items()
            for time in [int(tape.times[first])]
        }
        for cut in Recurrence(roles, outputs[lead:], seen.reversals).cuts():
            if (cut.start < 0).any() and (cut.second < 0).any():
                continue
            for scans in dict.fromkeys([tuple(scans_in(roles, cut.state)), ()]):
                network = self._finished(Builder(roles, cut, leaves, scans).build())
                drive = network.signature.drive(self._on_cpu, network.start)
                if reproduces(network, drive, self._output, lead):
                    network.set_start(drive.starts[0])
                    return network
        raise Mismatch(
            "the step that was traced does not give its real output, so it branches on its data, "
            "treats some steps apart, mixes the trials of a batch or depends on their length"
        )

    def _follow(self, tape: Tape, probe: dict[str, Any], steps: int) -> dict[str, int]:
        """Marks the first trial on the tape, and returns the first id of each of its leaves."""
        firsts = {}
        for path in self.layout.paths(arguments.SEQUENCE, arguments.PER_TRIAL):
            leaf, firsts[path] = probe[path], tape.size
            if self.layout.roles[path][0] == arguments.PER_TRIAL:
                tape.follow(self.layout.by_trial(path, leaf)[:1], np.array([PER_TRIAL]))
            elif isinstance(leaf, PackedSequence):
                tape.follow(leaf.data[:: int(leaf.batch_sizes[0])], np.arange(steps))
            else:
                tape.follow(self.layout.by_trial(path, leaf)[0], np.arange(steps))
        return firsts

    def _finished(self, built: Built) -> Network:
        network, layout, leaves = built.network, self.layout, self.leaves
        first = leaves[next(iter(built.drivers or layout.roles))]
        network.signature = Signature(
            parameters_of(self.model),
            layout,
            built.drivers,
            built.table,
            built.starter,
            built.given,
            self._size[1],
            {path: described(leaves[path]) for path in layout.paths(arguments.FIXED)},
            getattr(first, "ndim", 0) == 2 and None not in layout.axes,
        )
        for path in layout.paths(arguments.TIMES):
            network.dt = float(f"{float(leaves[path][1] - leaves[path][0]):.6g}")
        name, size = type(self.model).__name__, len(network.names)
        inner = network.description or f"{size} state variables"
        network.description = inner if inner.startswith(name) else f"{name} with {inner}"
        return network


def _first_trial(tape: Tape, ids: Tensor, trials: int, steps: int) -> np.ndarray:
    """The ids of the followed trial's output as `(time, output)`."""
    options = [y.numpy() for y in arguments.arrangements(ids, trials, steps)]
    options = [y[0] for y in options if (tape.times[y[1:]] == CONSTANT).all()] or [
        y[0] for y in options
    ]
    if not options or tape.times[ids].max() == CONSTANT:
        raise Stateless("its output does not depend on its input")
    for y in options:
        if len(y) > 1 and (tape.times[y].max(1) <= np.arange(steps).clip(1)).all():
            return y
    has_steps = steps in ids.shape or ids.shape[:1] == (trials * steps,)
    for axis, count in enumerate(ids.shape):
        latest = tape.times[ids.movedim(axis, 0).reshape(count, -1).numpy()].max(1)
        if 2 < count < steps and np.array_equal(latest, np.arange(steps - count, steps)):
            raise Untraceable(f"it gives no output for its first {steps - count} steps")
    return options[0] if has_steps else options[-1]
