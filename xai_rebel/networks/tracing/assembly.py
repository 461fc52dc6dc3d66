"""Writes the program that computes some numbers of a tape from others."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_rebel.networks.tracing.program import FIRST_CONSTANT, INPUT, STATE, Operand, Program
from xai_rebel.networks.tracing.recurrence import Numbers, holds
from xai_rebel.networks.tracing.refusals import Untraceable
from xai_rebel.networks.tracing.roles import Node, Roles, Source
from xai_rebel.networks.tracing.tape import UNKNOWN

# Until all constants are known, they have negative slots and instructions count from here.
FIRST_RESULT = FIRST_CONSTANT


class Assembler:
    """`state` lies side by side in the state's slot, and `inputs` in that of the input."""

    def __init__(self, roles: Roles, state: Numbers, inputs: Numbers) -> None:
        self.roles, self._given = roles, state | inputs
        self._offsets: dict[Node, tuple[int, int]] = {}
        self._sizes = {STATE: 0, INPUT: 0}
        for slot, numbers in ((STATE, state), (INPUT, inputs)):
            for node, positions in numbers.items():
                self._offsets[node] = slot, self._sizes[slot]
                self._sizes[slot] += len(positions)
        self._slots: dict[Hashable, int] = {}
        self._instructions: list[tuple[str, tuple[Any, ...], list[Operand]]] = []
        self._constants: list[Tensor] = []
        self._cells: list[Any] = []
        # For each given node that was read, the nodes that read it.
        self.readers: dict[Node, set[Node]] = {}

    def share_inputs_with_the_first_step(self) -> None:
        for node, place in list(self._offsets.items()):
            if place[0] == INPUT:
                first = node._replace(is_absolute=True)
                self._given[first], self._offsets[first] = self._given[node], place

    def compute(self, sources: Sequence[Source]) -> Operand:
        for node in self._to_compute(sources):
            self._emit(node)
        return self._operand(sources)

    def whole(self, node: Node) -> Operand:
        every = np.arange(self.roles.size(node))
        return self.compute([Source(node, every, every)])

    def replace(self, node: Node, slot: int) -> None:
        """From now on, whatever reads the node reads this slot."""
        self._given.pop(node, None)
        self._slots[node] = slot

    def add(self, name: str, arguments: tuple[Any, ...], operands: list[Operand], size: int) -> int:
        """The slot of an instruction, which is made only once."""
        key = name, arguments, tuple((slots, _hashable(taken)) for slots, taken in operands)
        if key not in self._slots:
            self._slots[key] = slot = FIRST_RESULT + len(self._instructions)
            self._sizes[slot] = size
            self._instructions.append((name, arguments, operands))
        return self._slots[key]

    def constant(self, values: Tensor) -> int:
        values = values.detach().to("cpu", torch.float64)
        for k, known in enumerate(self._constants):
            if torch.equal(known, values):
                return -1 - k
        self._constants.append(values.clone(memory_format=torch.contiguous_format))
        self._sizes[-len(self._constants)] = values.numel()
        return -len(self._constants)

    def program(self, result: Operand) -> Program:
        def placed(operand: Operand) -> Operand:
            shift, slots = len(self._constants), operand[0]
            final = (FIRST_CONSTANT - 1 - s if s < 0 else s + shift * (s > INPUT) for s in slots)
            return tuple(final), operand[1]

        code = [(name, plain, tuple(map(placed, own))) for name, plain, own in self._instructions]
        return Program(code, self._constants, self._cells, placed(result))

    def _to_compute(self, sources: Iterable[Source]) -> list[Node]:
        """Earlier times first, and within a time as the model's code has it."""
        found, waiting = set(), list(sources)
        while waiting:
            node, _, positions = waiting.pop()
            if node is None or node in found or node in self._slots:
                continue
            if holds(self._given, node, positions):
                continue
            call = self.roles.block(node).call
            if call.name == UNKNOWN or not call.operands or node.time < -self.roles.steps:
                raise Untraceable(f"its start needs {call.place} from a later step")
            found.add(node)
            waiting += [source for own in self.roles.operands(node) for source in own]
        return sorted(found, key=lambda n: (not n.is_absolute, n.time, self.roles.block(n).number))

    def _emit(self, node: Node) -> None:
        block = self.roles.block(node)
        call, rows = block.call, len(block.rows)
        is_elementwise = "." in call.name
        operands = [self._operand(own, is_elementwise, node) for own in self.roles.operands(node)]
        arguments = call.arguments if is_elementwise else (rows,)
        if call.name == "cell":
            self._cells += [] if call.weights in self._cells else [call.weights]
            arguments += (self._cells.index(call.weights),)
        elif call.weights is not None:
            operands.append(((self.constant(call.weights),), None))
        self._slots[node] = self.add(call.name, arguments, operands, len(block.results))

    def _operand(
        self, sources: Sequence[Source], may_broadcast: bool = False, *reader: Node
    ) -> Operand:
        offsets: dict[int, int] = {}
        columns = np.empty(sum(len(source.places) for source in sources), np.int64)
        for node, places, positions in sorted(sources, key=lambda source: source.places[0]):
            if node is None:
                values = self.roles.tape.values[positions]
                if may_broadcast and len(sources) == 1 and (values == values[0]).all():
                    return (self.constant(torch.from_numpy(values[:1])),), None
                slot, own = self.constant(torch.from_numpy(values)), np.arange(len(places))
            elif holds(self._given, node, positions):
                slot, first = self._offsets[node]
                self.readers.setdefault(node, set()).update(reader)
                own = first + np.searchsorted(self._given[node], positions)
            else:
                slot, own = self._slots[node], positions
            columns[places] = own + offsets.setdefault(
                slot, sum(map(self._sizes.__getitem__, offsets))
            )
        first, count = int(columns[0]), len(columns)
        if not (columns == first + np.arange(count)).all():
            return tuple(offsets), torch.from_numpy(columns)
        is_whole = count == sum(map(self._sizes.__getitem__, offsets))
        return tuple(offsets), None if is_whole else (first, first + count)


def _hashable(taken: Any) -> Hashable:
    return taken.numpy().tobytes() if isinstance(taken, Tensor) else taken
