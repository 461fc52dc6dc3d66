"""Cuts the loop on a tape into a state, a step, an output and a start.

The step is what the model computes in its first round, and the state is whatever that round takes
as given: there, the model's start stands where later rounds have the results of earlier ones.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xai_rebel.networks.tracing import refusals
from xai_rebel.networks.tracing.refusals import Stateless, Untraceable
from xai_rebel.networks.tracing.roles import Node, Roles, Source
from xai_rebel.networks.tracing.tape import UNKNOWN, Place

# Some positions of some nodes.
Numbers = dict[Node, np.ndarray]


@dataclass(frozen=True)
class Cut:
    """`state` is as a step finds it, and `outputs` are of the present step.

    `start` holds the ids of the state before the first step, with -1 where the model has none.
    `second` holds those after it.
    """

    state: Numbers
    outputs: list[Source]
    start: np.ndarray
    second: np.ndarray


class Recurrence:
    """`outputs` are ids as `(time, output)`, with a single time if only the last is read."""

    def __init__(self, roles: Roles, outputs: np.ndarray, reversals: Sequence[Place]) -> None:
        self.roles, self._reversals = roles, reversals
        now = roles.present if len(outputs) > 1 else roles.steps - 1
        present = outputs[min(now, len(outputs) - 1)]
        if roles.tape.times[outputs].max() < 0:
            raise Stateless()
        if roles.tape.times[present].max() > now:
            raise refusals.looks_ahead(roles.tape, reversals, roles.steps)
        self.outputs = roles.sources(present, now)
        needed = self._needed_roles()
        if len(outputs) > 1 and not roles.follows(present, outputs[now - 1]):
            raise Untraceable("its output is put together differently at each step")
        self._instances: dict[tuple[int, int], np.ndarray] = {}
        self._in_first_round: set[Node] = set()
        self._walk_back(needed, outputs)

    def cuts(self) -> list[Cut]:
        """From the smallest state. Only running them shows which the model's start suits."""
        cuts = list(self._cuts(partial(self._is_computed, 0)))
        if (cuts[0].start < 0).any():  # The first round is irregular, so the second may show more.
            cuts += self._cuts(partial(self._is_computed, 1))
            cuts = [replace(cut, start=cut.start.clip(0)) for cut in cuts] + cuts
        elif any(node.time < -1 for node in cuts[0].state):
            # A start that is padded to the sequence makes a round of its own, which is no step.
            cuts += self._cuts(lambda node: node.time >= 0)
        return sorted(cuts, key=lambda cut: len(cut.start))

    def _is_computed(self, round_: int, node: Node) -> bool:
        return node.time >= 0 or node.shifted(round_) in self._in_first_round

    def _cuts(self, is_computed: Callable[[Node], bool]) -> Iterator[Cut]:
        """With and without what the rest of the state implies."""
        state = self._state(is_computed)
        if not state:
            raise Stateless()
        lean = dict(state)
        for node in sorted(state, key=lambda node: -self.roles.block(node).number):
            if self._is_implied(node, {other: lean[other] for other in lean if other != node}):
                del lean[node]
        for own in (lean, state) if len(lean) < len(state) else (state,):
            whole = self._with_what_the_output_needs(own)
            yield Cut(whole, self.outputs, self._ids(whole, 0, own), self._ids(whole, 1, whole))

    def _needed_roles(self) -> dict[int, list[list[Source]]]:
        """The operands of each role that the output ever needs, once all are seen to repeat."""
        roles, needed = self.roles, {}
        waiting = [source.node for source in self.outputs]
        while waiting:
            node = waiting.pop()
            if node is None or node.is_absolute or node.role in needed:
                continue
            needed[node.role] = operands = roles.operands(Node(node.role, 0))
            waiting += [source.node for sources in operands for source in sources]
        for role in sorted(needed, key=lambda role: roles.block(Node(role, 0)).number):
            call = roles.block(Node(role, 0)).call
            if _reach(needed[role]) >= roles.present - 2:
                raise refusals.reads_the_past(roles.tape, self._reversals, roles.steps, call.place)
            if call.name == UNKNOWN:
                raise refusals.unknown(call.place)
        for role in needed:
            if not roles.repeats(role):
                place = roles.block(Node(role, 0)).call.place
                raise Untraceable(f"{place} changes from step to step, as if it read the time")
        return needed

    def _walk_back(self, needed: dict[int, list[list[Source]]], outputs: np.ndarray) -> None:
        """Follows each role's operands from regular steps back to and past the first.

        Before the first input there are no times to go by, so this is how roles are told there.
        """
        roles = self.roles
        order = sorted(needed, key=lambda role: -roles.block(Node(role, 0)).number)
        time = min(max(map(_reach, [[self.outputs], *needed.values()])) + 2, roles.present)
        for role in order:
            if block := roles.blocks.get((role, time)):
                self._instances[role, time] = block.results
        for now in range(time + 1 if len(outputs) > 1 else 0):
            self._note(self.outputs, outputs[now], now)
        while any(when <= time for _, when in self._instances):
            for role in order:
                if (role, time) in self._instances and (found := self._operands_at(role, time)):
                    self._in_first_round.add(Node(role, time))
                    for sources, ids in zip(needed[role], found, strict=True):
                        self._note(sources, ids, time)
            time -= 1

    def _note(self, sources: list[Source], ids: np.ndarray, now: int) -> None:
        for node, places, positions in sources:
            if node is not None and not node.is_absolute:
                key, is_known = (node.role, now + node.time), ids[places] >= 0
                if key not in self._instances:
                    self._instances[key] = np.full(len(self.roles.block(node).results), -1)
                self._instances[key][positions[is_known]] = ids[places][is_known]

    def _operands_at(self, role: int, time: int) -> list[np.ndarray]:
        """The operands of a role's numbers at some time; none if another line made those."""
        roles, block = self.roles, self.roles.block(Node(role, 0))
        ids = self._instances[role, time].reshape(len(block.rows), -1).max(1)
        numbers = roles.call[ids[ids >= 0]]
        if (numbers < 0).any() or (roles.sites[numbers] != roles.sites[block.number]).any():
            return []
        operands = [np.full((len(ids), x.shape[1]), -1) for x in block.call.operands]
        for number in np.unique(numbers):
            call, rows = roles.tape.calls[number], (ids >= 0) & (roles.call[ids] == number)
            own = (ids[rows] - call.results[0, 0]) // call.results.shape[1]
            for found, given in zip(operands, call.operands, strict=True):
                found[rows] = given[own]
        return [found.ravel() for found in operands]

    def _state(self, is_computed: Callable[[Node], bool]) -> Numbers:
        """What the output needs from earlier steps, and in turn what that needs."""
        state: Numbers = {}
        wanted = _numbers(self.outputs)
        while True:
            found = _union(state, self._given(wanted, is_computed, {}))
            if _count(found) == _count(state):
                return self._in_order(state)
            state, wanted = found, {node.shifted(1): own for node, own in found.items()}

    def _given(
        self, wanted: Numbers, is_computed: Callable[[Node], bool], known: Numbers
    ) -> Numbers:
        """What must be given, beside the `known` numbers, to compute the wanted ones."""
        missing: dict[Node, list[np.ndarray]] = defaultdict(list)
        waiting, seen = list(wanted.items()), set()
        while waiting:
            node, positions = waiting.pop()
            if node.is_absolute or holds(known, node, positions):
                continue
            if not is_computed(node):
                missing[node].append(positions)
            elif node not in seen:
                seen.add(node)
                waiting += _numbers(s for own in self.roles.operands(node) for s in own).items()
        return {node: np.unique(np.concatenate(parts)) for node, parts in missing.items()}

    def _is_implied(self, node: Node, others: Numbers) -> bool:
        def is_computed(part: Node) -> bool:
            return part.time == node.time and not self.roles.is_input(part)

        return not self._given({node: np.arange(1)}, is_computed, others)

    def _with_what_the_output_needs(self, state: Numbers) -> Numbers:
        """The output is read after the step, when the state has moved on."""
        after, outputs = (
            {node.shifted(1): own for node, own in state.items()},
            _numbers(self.outputs),
        )
        earliest = min(node.time for node in state)

        def is_computed(node: Node) -> bool:
            is_past_input = node.time < 0 and self.roles.is_input(node)
            return node.time > earliest and not is_past_input and node not in state

        kept = min(self._given(outputs, is_computed, after), outputs, key=_count)
        extra = {node.shifted(-1): own for node, own in kept.items() if not node.is_absolute}
        return _union(state, self._in_order(extra))

    def _in_order(self, numbers: Numbers) -> Numbers:
        nodes = sorted(numbers, key=lambda node: (self.roles.block(node).number, -node.time))
        return {node: numbers[node] for node in nodes}

    def _ids(self, state: Numbers, step: int, needed: Numbers) -> np.ndarray:
        """Of the state that a step finds. The id 0 is zero, for what only the output reads."""
        parts = []
        for node, positions in state.items():
            ids = self._instances.get((node.role, node.time + step))
            ids = np.full(len(positions), -1) if ids is None else ids[positions]
            is_needed = np.isin(positions, needed.get(node, ()))
            parts.append(np.where(is_needed, ids, ids.clip(0)))
        return np.concatenate(parts)


def holds(numbers: Numbers, node: Node, positions: np.ndarray) -> bool:
    return node in numbers and bool(np.isin(positions, numbers[node]).all())


def _numbers(sources: Iterable[Source]) -> Numbers:
    return _union(*({node: own} for node, _, own in sources if node is not None))


def _union(*all_numbers: Numbers) -> Numbers:
    joined: Numbers = {}
    for numbers in all_numbers:
        for node, positions in numbers.items():
            joined[node] = np.union1d(joined.get(node, positions), positions)
    return joined


def _count(numbers: Numbers) -> int:
    return sum(map(len, numbers.values()))


def _reach(operands: list[list[Source]]) -> int:
    """How many steps back the earliest of them lies."""
    nodes = (source.node for sources in operands for source in sources)
    return max((-node.time for node in nodes if node and not node.is_absolute), default=0)
