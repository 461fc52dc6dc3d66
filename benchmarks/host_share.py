"""Without a GPU: how much of a cohort's work would stay on the host, and what goes to the card.

The networks are explained twice on one core: as usual, and on the tests' stand-in for a GPU, whose
operations are counted and taken off the clock. So the card counts as infinitely fast.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from cohort import perturbed_fmri
from common import header, row
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from xai_rebel.batch.task import explain_file
from xai_rebel.core import cuda, device
from xai_rebel.core.launch import mapped
from xai_rebel.fitting import solver

sys.path.append(str(Path(__file__).parents[1] / "tests" / "gpu"))
from stand_in import DEVICE

tally = Counter()


class Counting(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        began, result = time.process_time(), function(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves((args, result)) if torch.is_tensor(x)]
        on_host = [x for x in tensors if x.is_cpu]
        if len(on_host) < len(tensors):
            tally["launches"] += not (function.is_view or "empty" in function.__name__)
            tally["bytes"] += sum(x.nbytes for x in on_host[:1])
            tally["seconds"] += time.process_time() - began
        return result


def start(kernel, where, blocks, block, arguments):
    began, before = time.process_time(), tally.copy()
    kernel(*mapped(lambda x: x.memory.contiguous().numpy() if torch.is_tensor(x) else x, arguments))
    tally["seconds"] = before["seconds"] + time.process_time() - began
    tally["launches"] = before["launches"] + 1


@contextmanager
def stand_in():
    def blocks(*arguments, usual=solver.blocks):
        tally["rounds"] += 1
        return usual(*arguments)

    with (
        patch.object(device, "check_device", lambda _: DEVICE),
        patch.object(device, "_free_bytes", lambda _: 10**9),
        patch.object(cuda, "_start", start),
        patch.object(solver, "blocks", blocks),
        Counting(),
    ):
        yield


def seconds_of(files, **settings):
    tally.clear()
    began = time.process_time()
    for file in files:
        with tempfile.TemporaryDirectory() as folder:
            explain_file(file, Path(folder), reports=False, **settings)
    return time.process_time() - began - tally["seconds"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=16)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        files = sorted(perturbed_fmri(Path(scratch, "in"), parser.parse_args().networks).iterdir())
        seconds_of(files[:1])  # which loads the kernels
        usual = seconds_of(files)
        with stand_in():
            left = seconds_of(files, device="cuda")
    header("networks", "CPU seconds", "on the host", "rounds", "launches per round", "MB per round")
    rounds = tally["rounds"]
    each = f"{tally['launches'] / rounds:.0f}", f"{tally['bytes'] / rounds / 1e6:.1f}"
    row(len(files), f"{usual:.0f}", f"{left / usual:.0%}", rounds, *each)
