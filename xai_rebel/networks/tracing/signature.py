"""What a batch means to a traced model, as plain data that is saved with its network."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.networks.batches import Batch, Drive, as_batch, input_trials, is_trial, shortened
from xai_rebel.networks.tracing.layout import PER_TRIAL, SEQUENCE, STEPS, TIMES, Layout, leaves_of
from xai_rebel.networks.tracing.program import Program


class OtherArguments(InputError):
    """The batch has arguments that the traced one had not, or the other way round."""


@dataclass(frozen=True)
class Signature:
    """`parameters` are the names of `forward`'s arguments, and whether it needs each.

    The leaves named in `drivers` make the network's input, side by side, and `table` gives that
    for each token. `starter` gives a trial's start from the leaves in `given`. `steps` is the
    length of a trial whose arguments do not show it. `fixed` holds those that were no data.
    """

    parameters: dict[str, bool]
    layout: Layout
    drivers: tuple[str, ...]
    table: Tensor | None
    starter: Program | None
    given: tuple[str, ...]
    steps: int
    fixed: dict[str, str]
    # Its batches of one channel have no axis for it, so they look like single trials.
    takes_tables: bool

    def read(self, items: list[Any], start: Tensor, is_strict: bool = False) -> Drive:
        """Unless `is_strict`, a start or lengths that are left out are the network's own."""
        sequences = self.layout.paths(SEQUENCE)
        if sequences and self.drivers in ((), (sequences[0],)) and self._are_trials(items):
            trials = input_trials(items)
            if self.table is not None:
                trials = tuple(self._embedded(trial[:, 0]) for trial in trials)
            starts = start.expand(len(trials), -1)
            if self.starter is not None and self.given == (sequences[0],):
                starts = self.starter(starts, torch.stack([trial[0] for trial in trials]))
            return Drive(trials if self.drivers else tuple(x[:, :0] for x in trials), starts)
        drives = [self._read(as_batch(item, self.parameters), start, is_strict) for item in items]
        starts = torch.cat([starts for _, starts in drives if starts is not None])
        return Drive(tuple(trial for trials, _ in drives for trial in trials), starts)

    def for_tokens_alone(self) -> Signature | None:
        """That of a network which is passed as such, and takes tokens as `(trial, time)`."""
        if self.table is None:
            return None
        layout = Layout((0, 1), {"tokens": (SEQUENCE, 0)})
        return Signature({"tokens": True}, layout, ("tokens",), self.table, None, (), 0, {}, True)

    def _are_trials(self, items: list[Any]) -> bool:
        if self.table is not None:
            return all(getattr(item, "shape", (0, 0))[1:] in ((), (1,)) for item in items)
        return all(is_trial(item) and not (self.takes_tables and item.ndim == 2) for item in items)

    def _read(self, batch: Batch, start: Tensor, is_strict: bool) -> Drive:
        named = leaves_of(batch.on_cpu(), list(self.parameters))
        leaves = {path: leaf for path, leaf in named.items() if leaf is not None}
        self._check(leaves, is_strict)
        try:
            return self.drive(leaves, start)
        except (RuntimeError, IndexError, AttributeError) as error:
            raise InputError(
                "The batch's shapes do not suit the model: pass one as its forward takes it."
            ) from error

    def _check(self, leaves: dict[str, Any], is_strict: bool) -> None:
        roles = self.layout.roles
        needed = roles if is_strict else self.drivers or self.given
        changed = [p for p in leaves if p in self.fixed and self.fixed[p] != described(leaves[p])]
        if odd := [*(p for p in leaves if p not in roles), *changed]:
            raise OtherArguments(
                f"Only the model's own code can read its argument {odd[0]!r}, and a saved result "
                "does not hold that: put it back with "
                "dataclasses.replace(result, network=xai_rebel.as_network(model, inputs=batch))."
            )
        if missing := [path for path in needed if path not in leaves]:
            raise OtherArguments(f"The batch lacks {missing[0]}: pass it as the model takes it.")

    def drive(self, leaves: dict[str, Any], start: Tensor) -> Drive:
        """From leaves that suit the layout."""
        layout = self.layout
        own = [path for path in layout.paths(SEQUENCE, PER_TRIAL) if path in leaves]
        values = {path: layout.by_trial(path, leaves[path]) for path in own}
        count = len(values[own[0]])
        lengths = layout.lengths(leaves) or [self._steps(leaves)] * count
        steps = max(lengths) if self.layout.axes[1] is None else values[own[0]].shape[1]
        if len(lengths) != count or not 0 < min(lengths) <= max(lengths) <= steps:
            raise InputError(
                f"The lengths or starts do not suit {count} trials of {steps} steps: "
                "pass a batch as the model takes it."
            )

        def columns(paths: tuple[str, ...]) -> Tensor:
            parts = [torch.empty(count, steps, 0, dtype=torch.float64)]
            for path in paths:
                x = torch.view_as_real(values[path]) if values[path].is_complex() else values[path]
                times = steps if layout.roles[path][0] == SEQUENCE else 1
                parts.append(x.double().reshape(count, times, -1).expand(-1, steps, -1))
            return torch.cat(parts, 2)

        inputs, starts = columns(self.drivers), start.expand(count, -1)
        if self.table is not None:
            inputs = self._embedded(inputs[..., 0])
        if self.starter is not None and set(self.given) <= set(leaves):
            starts = self.starter(starts, columns(self.given)[:, 0]).expand(count, -1)
        return Drive(shortened(inputs, lengths), starts)

    def _steps(self, leaves: dict[str, Any]) -> int:
        counts = [len(leaves[path]) for path in self.layout.paths(TIMES) if path in leaves]
        counts += [leaves[path] for path in self.layout.paths(STEPS) if path in leaves]
        return counts[0] if counts else self.steps

    def _embedded(self, tokens: Tensor) -> Tensor:
        assert self.table is not None
        ids = tokens.cpu()
        if (ids != ids.long()).any() or ids.min() < 0 or ids.max() >= len(self.table):
            raise InputError(f"The model takes tokens: pass whole numbers below {len(self.table)}.")
        return self.table[ids.long()]


def described(leaf: Any) -> str:
    """Enough to tell whether an argument has changed."""
    return str(leaf.tolist()) if isinstance(leaf, Tensor) else str(leaf)[:100]
