"""From a cut of the loop to a network, and to how it reads its model's batches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.networks.network import Network
from xai_rebel.networks.tracing.assembly import Assembler
from xai_rebel.networks.tracing.program import OPERAND, STATE, Program
from xai_rebel.networks.tracing.recurrence import Cut, Numbers
from xai_rebel.networks.tracing.refusals import Untraceable
from xai_rebel.networks.tracing.roles import Node, Roles, Source
from xai_rebel.networks.tracing.scans import Scan
from xai_rebel.networks.tracing.traced import network_of

MOST_TOKENS = 50_000
# A stabilised exponential starts its running maximum from minus infinity, or from a number that
# stands for it. A far one does the same, and does not dwarf every other state.
INFINITE, FAR = 1e20, 30.0
FLAG = Node(-1, 0)


@dataclass(frozen=True)
class Built:
    """See `Signature` for all but the network."""

    network: Network
    drivers: tuple[str, ...]
    table: Tensor | None
    starter: Program | None
    given: tuple[str, ...]


class Builder:
    """`leaves` holds the node of each of the model's arguments, at the present step."""

    def __init__(
        self, roles: Roles, cut: Cut, leaves: dict[str, Node], scans: Sequence[Scan] = ()
    ) -> None:
        self.roles, self.cut, self.leaves, self.scans = roles, cut, leaves, scans
        self.after = {node.shifted(1): own for node, own in cut.state.items()}
        self.size = len(cut.start)

    def build(self) -> Built:
        roles, cut = self.roles, self.cut
        survey = Assembler(roles, cut.state, self._whole(self.leaves.values()))
        survey.compute(_side_by_side(self.after))
        survey.compute(cut.outputs)
        drivers = {path: node for path, node in self.leaves.items() if node in survey.readers}
        is_driven = any(not node.is_absolute for node in drivers.values())
        # A model may treat its first step apart, or make its start from its first input.
        is_first_apart = (cut.start < 0).any() or (
            is_driven and roles.tape.times[cut.start].max() >= 0
        )
        if is_first_apart and (cut.second < 0).any():
            raise Untraceable("its first steps are unlike the later ones")
        inputs, table = self._whole(drivers.values()), None
        if len(drivers) == 1 and not is_first_apart:
            inputs, table = self._embedding(inputs, survey)
        starter, given = (None, ()) if is_first_apart else self._starter()
        if is_first_apart:
            program, start = self._with_first_step(inputs), np.append(np.zeros(self.size), 1.0)
            readout = Assembler(roles, self.after | {FLAG: np.arange(1)}, inputs)
        else:
            program, readout, start = self._regular(inputs, () if starter else self.scans)
        width, outputs = sum(map(len, inputs.values())), sum(len(s.places) for s in cut.outputs)
        read = readout.program(readout.compute(cut.outputs))
        network = network_of(program, read, len(start), width, outputs)
        network.set_start(np.where(np.abs(start) < INFINITE, start, FAR * np.sign(start)))
        return Built(network, tuple(drivers), table, starter, given)

    def _regular(
        self, inputs: Numbers, scans: Sequence[Scan]
    ) -> tuple[Program, Assembler, np.ndarray]:
        """The step, the beginning of the readout, and the start, if all steps are alike."""
        roles, cut = self.roles, self.cut
        state = {n: own for n, own in cut.state.items() if all(n != s.product for s in scans)}
        after = {node.shifted(1): own for node, own in state.items()}
        step, readout = Assembler(roles, state, inputs), Assembler(roles, after, inputs)
        starts = {s.node: roles.tape.values[cut.start[s.places]] for s in _side_by_side(cut.state)}
        for scan in scans:
            scan.begin(step)
            scan.shifted().begin(readout)
            if scan.is_log_total:
                starts[scan.total] = np.exp(starts[scan.total])
        step.compute(_side_by_side(self.after))
        for scan in scans:
            scan.shifted().end(step)
        program = step.program(step.compute(_side_by_side(after)))
        return program, readout, np.concatenate([starts[node] for node in state])

    def _whole(self, nodes: Iterable[Node]) -> Numbers:
        return {node: np.arange(self.roles.size(node)) for node in nodes}

    def _embedding(self, tokens: Numbers, survey: Assembler) -> tuple[Numbers, Tensor | None]:
        """If the input is a token, what is looked up for it takes its place."""
        [(node, positions)] = tokens.items()
        readers = sorted(survey.readers[node])
        calls = [self.roles.block(reader).call for reader in readers]
        counts = [len(call.weights) for call in calls if call.name == "lookup"]
        if not counts or len(positions) > 1:
            return tokens, None
        if min(counts) > MOST_TOKENS:
            raise InputError(
                f"The model has {min(counts):,} tokens: explain one with at most {MOST_TOKENS:,}."
            )
        features, lookup = self._whole(readers), Assembler(self.roles, {}, tokens)
        ids = torch.arange(min(counts), dtype=torch.float64)[:, None]
        return features, lookup.program(lookup.compute(_side_by_side(features)))(ids[:, :0], ids)

    def _with_first_step(self, inputs: Numbers) -> Program:
        """One more state variable is 1 before the first step and 0 ever after."""
        step = Assembler(self.roles, self.cut.state | {FLAG: np.arange(1)}, inputs)
        step.share_inputs_with_the_first_step()
        later = step.compute(_side_by_side(self.after))
        first = step.compute(self.roles.sources(self.cut.second, None))
        flag = (STATE,), (self.size, self.size + 1)
        new = step.add("lerp.Tensor", (*[OPERAND] * 3, ()), [later, first, flag], self.size)
        return step.program(((new, step.constant(torch.zeros(1))), None))

    def _starter(self) -> tuple[Program | None, tuple[str, ...]]:
        """For a start that the model's arguments decide."""
        sources = self.roles.sources(self.cut.start, None)
        if all(source.node is None for source in sources):
            return None, ()
        firsts = {path: node._replace(is_absolute=True) for path, node in self.leaves.items()}
        survey = Assembler(self.roles, {}, self._whole(firsts.values()))
        survey.compute(sources)
        given = {path: node for path, node in firsts.items() if node in survey.readers}
        starter = Assembler(self.roles, {}, self._whole(given.values()))
        return starter.program(starter.compute(sources)), tuple(given)


def _side_by_side(numbers: Numbers) -> list[Source]:
    ends = np.cumsum([len(own) for own in numbers.values()])
    pairs = zip(numbers.items(), ends, strict=True)
    return [Source(node, np.arange(end - len(own), end), own) for (node, own), end in pairs]
