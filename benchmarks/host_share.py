"""Without a GPU: how much of a cohort's work would stay on the host, and what goes to the card.

The share is measured on one core, as the time outside the functions that a card can take, however
small their work. The profiler's own time counts as the host's.

Launches and bytes are counted on the tests' stand-in for a GPU, which is sent all work that has
256 threads and 300,000 numbers: far less than a real card is worth using for.
"""

import argparse
import cProfile
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
from cohort import perturbed_fmri
from common import header, row
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from xai_rebel.batch.task import explain_file
from xai_rebel.core import cuda, device
from xai_rebel.core.arrays import triangle_of
from xai_rebel.core.distances import sinkhorn
from xai_rebel.core.launch import launch, mapped
from xai_rebel.core.pod import pod
from xai_rebel.explanation.answers import Answers
from xai_rebel.explanation.frames import normal_equations
from xai_rebel.explanation.latent import Latent
from xai_rebel.fitting import solver

sys.path.append(str(Path(__file__).parents[1] / "tests" / "gpu"))
from stand_in import DEVICE

MOVABLE = (
    launch,
    normal_equations,
    Answers.rows,
    Latent._without_the_frame,
    pod,
    sinkhorn,
    triangle_of,
)


class Counting(TorchDispatchMode):
    """Kernels and copies, and the bytes of those to and from the host."""

    def __init__(self):
        super().__init__()
        self.launches = self.bytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves((args, result)) if torch.is_tensor(x)]
        on_host = [x for x in tensors if x.is_cpu]
        if len(on_host) < len(tensors):
            self.launches += not (function.is_view or "empty" in function.__name__)
            self.bytes += sum(x.nbytes for x in on_host[:1])
        return result

    def start(self, kernel, where, blocks, block, arguments):
        self.launches += 1
        kernel(
            *mapped(
                lambda x: x.memory.contiguous().numpy() if hasattr(x, "memory") else x, arguments
            )
        )


def explain_each(files, **settings):
    for file in files:
        with tempfile.TemporaryDirectory() as folder:
            explain_file(file, Path(folder), reports=False, **settings)


def host_share(files):
    explain_each(files[:1])  # which loads the kernels
    profile, began = cProfile.Profile(builtins=False), time.process_time()
    profile.runcall(explain_each, files)
    seconds = time.process_time() - began
    spent = {entry.code: entry.totaltime for entry in profile.getstats()}
    movable = sum(spent.get(function.__code__, 0) for function in MOVABLE)
    share = 1 - movable / spent[explain_each.__code__]
    header("networks", "CPU seconds", "share on the host", "speed-up if the rest took no time")
    row(len(files), f"{seconds:.0f}", f"{share:.0%}", f"{1 / share:.1f}×")


def traffic(files):
    """A round is one Levenberg-Marquardt iteration of one network's population."""
    with (
        Counting() as counted,
        patch.object(cuda, "_start", counted.start),
        patch.object(device, "check_device", lambda _: DEVICE),
        patch.multiple(device, FEWEST_THREADS=256, FEWEST_NUMBERS=300_000),
        patch.object(device, "_free_bytes", lambda _: 10**9),
        patch.object(solver, "blocks", wraps=solver.blocks) as blocks,
    ):
        explain_each(files, device="cuda")
    rounds = blocks.call_count
    header("networks", "rounds", "launches per round", "MB copied per round")
    row(len(files), rounds, counted.launches // rounds, f"{counted.bytes / rounds / 1e6:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("share", "traffic"))
    parser.add_argument("--networks", type=int, default=16)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        networks = sorted(perturbed_fmri(Path(scratch, "in"), options.networks).iterdir())
        if options.only != "traffic":
            host_share(networks)
        if options.only != "share":
            traffic(networks)
