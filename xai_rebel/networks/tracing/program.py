"""A function of a state and an input as plain data: a list of torch's own operations.

It runs in float64 on any batch, has gradients, and can be saved, none of which need be true of the
code that it was traced from.
"""

from collections.abc import Callable, Sequence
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


class Instruction(NamedTuple):
    """Fills the next slot. `name` is an elementwise operation of torch's, or one of `ROWWISE`."""

    name: str
    arguments: tuple[Any, ...]
    operands: tuple[Operand, ...]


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
        return self._evaluate(self._linked, state, input, advance)

    def in_place(self, state: Tensor, input: Tensor) -> Tensor:
        """The same without gradients, reusing the memory of results that nothing later needs."""
        return self._evaluate(self._linked_in_place, state, input, None)

    def _evaluate(self, linked: Any, state: Tensor, input: Tensor, advance: Any) -> Tensor:
        slots, (work, read_result) = [state, input, *self._buffers.values()], linked
        for function, readers, spent in work:
            values = [read(slots) for read in readers]
            if type(function) is tuple:
                slots.append(self._step_cell(function, advance, *values))
            else:
                slots.append(function(*values))
            for slot in spent:
                slots[slot] = None
        return read_result(slots)

    def _step_cell(self, which: Any, advance: Any, *values: Tensor) -> Tensor:
        rows, number = which
        cell: Any = self.cells[number]
        if advance is not None:
            return advance(cell, *values)
        return cell.step(*values) if rows == 1 else _in_rows(cell.step, rows, *values)

    @cached_property
    def _linked(self) -> tuple[list[Any], Reader]:
        return self._link(may_overwrite=False)

    @cached_property
    def _linked_in_place(self) -> tuple[list[Any], Reader]:
        return self._link(may_overwrite=True)

    def _link(self, may_overwrite: bool) -> tuple[list[Any], Reader]:
        """Each instruction's function, its readers, and the slots that nothing later needs."""
        uses = [*(own.operands for own in self.instructions), [self.result]]
        last = {slot: k for k, own in enumerate(uses) for slots, _ in own for slot in slots}
        first_result, work = FIRST_CONSTANT + len(self._buffers), []
        batched = {STATE, INPUT}
        for k, (name, arguments, operands) in enumerate(self.instructions):
            read = [slot for slots, _ in operands for slot in slots]
            batched.update([first_result + k] if batched.intersection(read) else [])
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
            work.append((function, list(map(_reader, operands)), spent))
        return work, _reader(self.result)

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
