"""Gathers the motifs of an explanation."""

from typing import TYPE_CHECKING

import numpy as np

from xai_rebel.core.front import ROUGH
from xai_rebel.explanation.interventions import Bench
from xai_rebel.explanation.motifs.gates import gates
from xai_rebel.explanation.motifs.memories import memories
from xai_rebel.explanation.motifs.motif import Motif
from xai_rebel.explanation.motifs.time_scales import time_scales

if TYPE_CHECKING:
    from xai_rebel.explanation.result import Explanation


def claims(explanation: Explanation) -> list[Motif]:
    """All that the equations imply, each with its test on the network, passed or not."""
    bench = Bench(explanation)
    if not len(bench.samples()[0]):
        return []
    with np.errstate(all="ignore"):
        lasting = sorted(memories(explanation, bench), key=lambda motif: not is_confirmed(motif))
        # One condition's memory stands for those of the others.
        first = {(motif.kind, motif.variables): motif for motif in reversed(lasting)}
        held = {name for motif in first.values() if is_confirmed(motif) for name in motif.variables}
        opened = list(gates(explanation, bench))
        cues = {motif.details["gate"] for motif in opened if is_confirmed(motif)}
        return [*opened, *first.values(), *time_scales(explanation, bench, held, cues)]


def is_confirmed(motif: Motif) -> bool:
    return motif.test.network > 0 and motif.test.error <= ROUGH
