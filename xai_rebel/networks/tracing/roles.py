"""Finds the loop on a tape: which numbers play the same role at each step.

A *block* is the rows of one call that have the same time. A *role* is the k-th block that one site
in the code makes for any one time. That holds alike for a line in a loop and for a line that works
on all times at once, so the two need not be told apart.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from xai_rebel.networks.tracing.tape import CONSTANT, INPUT, Call, Tape

# The step is read this far before the trial's end, where loops may stop early.
MARGIN = 5


class Block(NamedTuple):
    number: int  # of the call
    call: Call
    rows: np.ndarray

    @property
    def operands(self) -> list[np.ndarray]:
        return [ids[self.rows].ravel() for ids in self.call.operands]

    @property
    def results(self) -> np.ndarray:
        return self.call.results[self.rows].ravel()


class Node(NamedTuple):
    """A role at `time`, counted from the present step, or if `is_absolute` from the first."""

    role: int
    time: int
    is_absolute: bool = False

    def shifted(self, steps: int) -> Node:
        return self._replace(time=self.time + steps)


class Source(NamedTuple):
    """`numbers[places]` are the node's `positions`, or for no node the constants with those ids."""

    node: Node | None
    places: np.ndarray
    positions: np.ndarray


class Roles:
    def __init__(self, tape: Tape, steps: int) -> None:
        self.tape, self.steps, self.present = tape, steps, steps - MARGIN
        numbers: dict[Hashable, int] = {}
        self.sites = np.array([numbers.setdefault(c.site, len(numbers)) for c in tape.calls])
        self._start_clocks()
        self.role, self.position, self.call = np.full((3, tape.size), -1, np.int32)
        self.blocks: dict[tuple[int, int], Block] = {}
        roles: dict[tuple[int, int], int] = {}
        counts: dict[tuple[int, int], int] = defaultdict(int)
        for number, (call, site) in enumerate(zip(tape.calls, self.sites.tolist(), strict=True)):
            self.call[call.results] = number
            times = tape.times[call.results[:, 0]]
            for time in _distinct(times):
                if time > CONSTANT:
                    role = roles.setdefault((site, counts[site, time]), len(roles))
                    counts[site, time] += 1
                    block = Block(number, call, np.flatnonzero(times == time))
                    self.blocks[role, time], ids = block, block.results
                    self.role[ids], self.position[ids] = role, np.arange(len(ids))

    def when(self, node: Node) -> int:
        """The time of the block that shows what a node does. A head may exist only at the end."""
        if node.is_absolute:
            return node.time
        times = (self.present, *range(self.steps - 1, -1, -1))
        return next(time for time in times if (node.role, time) in self.blocks)

    def block(self, node: Node) -> Block:
        return self.blocks[node.role, self.when(node)]

    def size(self, node: Node) -> int:
        return len(self.block(node).results)

    def is_input(self, node: Node) -> bool:
        return self.block(node).call.name == INPUT

    def sources(self, ids: np.ndarray, now: int | None) -> list[Source]:
        """Where numbers come from, with times counted from `now`, if that is given."""
        roles, times = self.role[ids], self.tape.times[ids]
        keys, found = roles.astype(np.int64) * (self.steps + 2) + times, []
        for key in _distinct(keys):
            places = np.flatnonzero(keys == key)
            role, time = int(roles[places[0]]), int(times[places[0]])
            if role < 0:
                found.append(Source(None, places, ids[places]))
                continue
            node = Node(role, time, True) if now is None or time < 0 else Node(role, time - now)
            found.append(Source(node, places, self.position[ids[places]]))
        return found

    def operands(self, node: Node) -> list[list[Source]]:
        now = None if node.is_absolute else self.when(node) - node.time
        return [self.sources(ids, now) for ids in self.block(node).operands]

    def repeats(self, role: int) -> bool:
        """Whether a role does the same at the present step as at the one before."""
        now, before = (self.blocks.get((role, self.present - k)) for k in range(2))
        if now is None or before is None:
            return now is None
        if len(now.rows) != len(before.rows) or not _alike(now.call.weights, before.call.weights):
            return False
        return all(map(self.follows, now.operands, before.operands, strict=False))

    def follows(self, ids: np.ndarray, earlier: np.ndarray) -> bool:
        """Whether these numbers are the same roles one step later, or the same constants."""
        tape, moves = self.tape, self.tape.times[ids] >= 0
        ours, theirs = ids[moves], earlier[moves]
        return (
            all((table[ours] == table[theirs]).all() for table in (self.role, self.position))
            and bool((tape.times[ours] == tape.times[theirs] + 1).all())
            and np.allclose(tape.values[ids[~moves]], tape.values[earlier[~moves]], 1e-3, 1e-6)
        )

    def _start_clocks(self) -> None:
        """Gives times to a state that runs by itself, by the rounds of the loop that moves it."""
        tape, rounds = self.tape, {}
        for site in range(self.sites.max() + 1):
            own = np.flatnonzero(self.sites == site)
            count = next((n for n in (self.steps, self.steps - 1) if len(own) % n == 0), None)
            if count and tape.times[tape.calls[own[-1]].results].max() <= 0:
                each = len(own) // count
                firsts = [tape.values[tape.calls[k].results] for k in own[each - 1 :: each]]
                is_even = all(x.shape == firsts[0].shape for x in firsts)
                if is_even and not np.allclose(firsts, firsts[0], 1e-4, 1e-7):
                    rounds.update({k: order // each for order, k in enumerate(own.tolist())})
        for number, call in enumerate(tape.calls if rounds else ()):
            if call.operands:
                latest = tape.latest(call.operands).clip(rounds.get(number, CONSTANT))
                tape.times[call.results] = latest[:, None]


def _distinct(values: np.ndarray) -> Iterator[int]:
    return iter(values[:1].tolist() if (values == values[0]).all() else np.unique(values).tolist())


def _alike(a: object, b: object) -> bool:
    return a is b or (hasattr(a, "allclose") and a.shape == b.shape and a.allclose(b, 1e-4))  # type: ignore[attr-defined]
