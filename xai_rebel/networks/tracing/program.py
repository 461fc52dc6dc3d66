"""A function of a state and an input as plain data: a list of torch's own operations.

It runs in float64 on any batch, has gradients, and can be saved, none of which need be true of the
code that it was traced from.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

OPERAND = "·"
STATE, INPUT, FIRST_CONSTANT = range(3)
# Slots, whose values are put side by side, and what is taken of those: all, a range, or columns.
Operand = tuple[tuple[int, ...], tuple[int, int] | Tensor | None]
Reader = Callable[[list[Tensor]], Tensor]
# The commonest operations are quicker to call as methods of a tensor, which can also work in place.
METHODS = {"add", "sub", "mul", "div", "neg", "lerp", "tanh", "sigmoid", "relu", "exp"}
COMMUTING = "add.Tensor", "mul.Tensor"
# Steps are taken together while their states are so few numbers, if that makes enough steps.
NUMBERS_AT_ONCE, FEWEST_AT_ONCE = 16_000, 4


class Instruction(NamedTuple):
    """Fills the next slot. `name` is an elementwise operation of torch's, or one of `ROWWISE`."""

    name: str
    arguments: tuple[Any, ...]
    operands: tuple[Operand, ...]


class Work(NamedTuple):
    """An instruction that is ready to run. Nothing after it needs the `spent` slots."""

    slot: int
    function: Any
    readers: list[Reader]
    spent: list[int]


class Loop(NamedTuple):
    """`handed_in` are the slots that are filled before the loop, with a value for each time."""

    before: list[Work]
    in_loop: list[Work]
    handed_in: set[int]


def is_elementwise(operation: Any) -> bool:
    tags, is_pure = operation.tags, not operation._schema.is_mutable
    return is_pure and torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags


def _in_rows(function: Callable[..., Tensor], rows: int, *values: Tensor) -> Tensor:
    return function(*(x.unflatten(-1, (rows, -1)) for x in values)).flatten(-2)


ROWWISE: dict[str, Callable[..., Tensor]] = {
    "linear": lambda rows, x, matrix: _in_rows(lambda y: y @ matrix, rows, x),
    "lookup": lambda rows, x, table: table[x.long().clamp(0, len(table) - 1)].flatten(-2),
    "sum": lambda rows, x: x.unflatten(-1, (rows, -1)).sum(-1),
    "amax": lambda rows, x: x.unflatten(-1, (rows, -1)).amax(-1),
}


class Program(nn.Module):
    """The slots are the state, the input, the `constants`, and then each instruction's result.

    An instruction named `cell` makes a step of one of the `cells`.
    """

    def __init__(
        self,
        instructions: Sequence[Sequence[Any]],
        constants: Sequence[Tensor],
        cells: Sequence[nn.Module],
        result: Operand,
    ) -> None:
        super().__init__()
        self.instructions = [Instruction(*instruction) for instruction in instructions]
        self.result, self.cells = result, list(cells)
        self.parts = nn.ModuleList(cells)
        for k, constant in enumerate(constants):
            self.register_buffer(f"constant{k}", constant)
        self._linked  # noqa: B018  Refuses a file that names any other operation.

    @property
    def constants(self) -> list[Any]:
        return list(self._buffers.values())

    def reads(self, slot: int) -> bool:
        operands = [self.result, *(x for own in self.instructions for x in own.operands)]
        return any(slot in slots for slots, _ in operands)

    def forward(
        self, state: Tensor, input: Tensor, advance: Callable[..., Tensor] | None = None
    ) -> Tensor:
        """`advance(cell, state, input)` may take the place of the cells' own step."""
        work, read_result = self._linked
        slots = self._slots(state, input)
        self._fill(slots, work, advance)
        return read_result(slots)

    def iterated(self, state: Tensor, inputs: Tensor) -> Iterator[Tensor]:
        """The state after each of the `(time, trial, input)`, without gradients.

        A small batch spends its time on calls, so what the state has no share in is computed for
        many steps at once. The rest reuses the memory of results that nothing later needs.
        """
        span, read_result = NUMBERS_AT_ONCE // max(state.numel(), 1), self._linked[1]
        is_small = span >= FEWEST_AT_ONCE
        before, in_loop, handed_in = self._linked_for_loops[is_small]
        for chunk in inputs.split(span) if is_small else [inputs]:
            shared = self._slots(state, chunk)
            self._fill(shared, before, None)
            by_time = [(slot, shared[slot].unbind()) for slot in handed_in]
            for time in range(len(chunk)):
                slots = shared.copy()
                slots[STATE] = state
                for slot, values in by_time:
                    slots[slot] = values[time]
                self._fill(slots, in_loop, None)
                yield (state := read_result(slots))

    def _slots(self, state: Tensor, input: Tensor) -> list[Any]:
        return [state, input, *self._buffers.values(), *[None] * len(self.instructions)]

    def _fill(self, slots: list[Any], work: list[Work], advance: Any) -> None:
        for own, function, readers, spent in work:
            values = [read(slots) for read in readers]
            if type(function) is tuple:
                slots[own] = self._step_cell(function, advance, *values)
            else:
                slots[own] = function(*values)
            for slot in spent:
                slots[slot] = None

    def _step_cell(self, which: Any, advance: Any, *values: Tensor) -> Tensor:
        rows, number = which
        cell: Any = self.cells[number]
        if advance is not None:
            return advance(cell, *values)
        return cell.step(*values) if rows == 1 else _in_rows(cell.step, rows, *values)

    @cached_property
    def _linked(self) -> tuple[list[Work], Reader]:
        return self._link(may_overwrite=False), _reader(self.result)

    @cached_property
    def _linked_for_loops(self) -> dict[bool, Loop]:
        """With the input's share computed before the loop, and without."""
        return {
            True: self._loop(self._made_from(STATE)),
            False: self._loop(self._made_from(STATE, INPUT) - {INPUT}),
        }

    def _loop(self, looped: set[int]) -> Loop:
        before = [work._replace(spent=[]) for work in self._linked[0] if work.slot not in looped]
        in_loop = [work for work in self._link(may_overwrite=True) if work.slot in looped]
        first_result = FIRST_CONSTANT + len(self._buffers)
        operands = [x for own in in_loop for x in self.instructions[own.slot - first_result][2]]
        read = {slot for slots, _ in (*operands, self.result) for slot in slots}
        return Loop(before, in_loop, read & self._made_from(INPUT) - looped)

    def _made_from(self, *sources: int) -> set[int]:
        """These slots, and all that they have a share in."""
        found = set(sources)
        for slot, own in enumerate(self.instructions, FIRST_CONSTANT + len(self._buffers)):
            if any(found.intersection(slots) for slots, _ in own.operands):
                found.add(slot)
        return found

    def _link(self, may_overwrite: bool) -> list[Work]:
        uses = [*(own.operands for own in self.instructions), [self.result]]
        last = {slot: k for k, own in enumerate(uses) for slots, _ in own for slot in slots}
        first_result, work = FIRST_CONSTANT + len(self._buffers), []
        batched = self._made_from(STATE, INPUT)
        for k, (name, arguments, operands) in enumerate(self.instructions):
            read = [slot for slots, _ in operands for slot in slots]
            spent = [slot for slot in set(read) if last[slot] == k]
            is_free = [
                may_overwrite
                and taken is None
                and slots[0] >= first_result
                and slots[0] in spent
                and slots[0] in batched
                and read.count(slots[0]) == 1
                for slots, taken in operands
            ]
            if (
                is_free == [False, True]
                and name in COMMUTING
                and arguments == (OPERAND, OPERAND, ())
            ):
                operands, is_free = operands[::-1], [True]
            function = _function(name, arguments, is_free[0] and arguments[0] == OPERAND)
            work.append(Work(first_result + k, function, list(map(_reader, operands)), spent))
        return work

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_linked")}


def _function(name: str, arguments: tuple[Any, ...], overwrites_first: bool) -> Any:
    if name == "cell":
        return tuple(arguments)
    if name in ROWWISE:
        return (
            torch.matmul
            if (name, *arguments) == ("linear", 1)
            else partial(ROWWISE[name], *arguments)
        )
    if name == "where.self":
        return lambda condition, a, b: torch.where(condition != 0, a, b)
    # All values are floats, on which only the logical forms work.
    packet, _, overload = name.replace("bitwise_", "logical_").partition(".")
    overload = "default" if packet.startswith("logical_") else overload
    operation = getattr(getattr(torch.ops.aten, packet), overload)
    if not is_elementwise(operation):
        raise ValueError(f"{name} is no function of single numbers")
    *plain, options = arguments
    places, keywords = [k for k, x in enumerate(plain) if x == OPERAND], dict(options)
    if packet in METHODS and places == list(range(len(places))):
        method, rest = getattr(Tensor, packet + "_" * overwrites_first), plain[len(places) :]
        return (lambda *values: method(*values, *rest, **keywords)) if rest or keywords else method

    def apply(*values: Tensor) -> Tensor:
        given = plain.copy()
        for place, value in zip(places, values, strict=True):
            given[place] = value
        return operation(*given, **keywords).double()

    return apply


def _reader(operand: Operand) -> Reader:
    slots, taken = operand

    def joined(values: list[Tensor]) -> Tensor:
        parts = [values[slot] for slot in slots]
        batch = max((part.shape[:-1] for part in parts), key=len)
        return torch.cat([part.expand(*batch, -1) for part in parts], -1)

    whole: Reader = itemgetter(slots[0]) if len(slots) == 1 else joined
    if taken is None:
        return whole
    if not isinstance(taken, Tensor):
        return lambda values: whole(values).narrow(-1, taken[0], taken[1] - taken[0])

    def gathered(values: list[Tensor]) -> Tensor:
        source = whole(values)
        return source.gather(-1, taken.to(source.device).expand(*source.shape[:-1], -1))

    return gathered
