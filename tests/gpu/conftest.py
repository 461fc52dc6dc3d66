"""The tests marked `gpu` use a real one, or with STAND_IN set, the device of `stand_in`.

There kernels run in Numba's CUDA simulator if that is on, and else as compiled for the CPU.
STAND_IN=ptx also compiles each for CUDA, for the arguments that it is first given.
"""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from xai_rebel.core import device as devices
from xai_rebel.core.launch import mapped

COMPILED = set()


def pytest_runtest_setup(item):
    """Before any fixture is made."""
    has_device = os.environ.get("STAND_IN") or torch.cuda.is_available()
    if item.get_closest_marker("gpu") and not has_device:
        pytest.skip("There is no CUDA device")


@pytest.fixture
def gpu(monkeypatch):
    """The `device`, and each of the `launches` on it."""
    pytest.importorskip("numba_cuda")
    from xai_rebel.core import cuda

    if os.environ.get("STAND_IN"):
        device = stand_in_for_the_gpu(monkeypatch, cuda)
    else:
        device = devices.check_device("cuda")
    launches, start = [], cuda._start

    def noted(kernel, where, blocks, block, arguments):
        name = kernel.py_func.__name__
        launches.append(SimpleNamespace(name=name, blocks=blocks, arguments=arguments))
        start(kernel, where, blocks, block, arguments)

    monkeypatch.setattr(cuda, "_start", noted)
    return SimpleNamespace(
        device=device,
        launches=launches,
        kernels=lambda: {launch.name for launch in launches},
        traffic=Traffic,
    )


def stand_in_for_the_gpu(monkeypatch, cuda):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    from stand_in import DEVICE, Remote

    def memory(value, **_):
        return value.memory.numpy() if isinstance(value, Remote) else value

    def on_the_cpu(kernel, device, blocks, block, arguments):
        assert not any(isinstance(x, np.ndarray) for x in tree_leaves(arguments))
        if os.environ["STAND_IN"] == "ptx" and kernel not in COMPILED:
            compile_for_an_h100(monkeypatch, cuda, kernel, mapped(memory, arguments))
        # Only workspaces are not contiguous, and a second layout would mean a second compile.
        kernel(*mapped(lambda x: memory(x.contiguous() if torch.is_tensor(x) else x), arguments))

    check = devices.check_device
    monkeypatch.setattr(devices, "check_device", lambda d: DEVICE if d == "cuda" else check(d))
    monkeypatch.setattr(devices, "_free_bytes", lambda _: 10**9)
    if not os.environ.get("NUMBA_ENABLE_CUDASIM"):
        monkeypatch.setattr(cuda, "_start", on_the_cpu)
        return DEVICE
    sys.setswitchinterval(1e-4)  # the simulator polls its threads, and would starve them
    # So few threads that each has several indices, and each team several jobs.
    for name, count in {"WARP": 3, "LARGEST_TEAM": 3, "MOST_THREADS": 6}.items():
        monkeypatch.setattr(cuda, name, count)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(cuda.cuda, "external_stream", int, raising=False)
    monkeypatch.setattr(cuda.cuda, "as_cuda_array", memory, raising=False)
    return DEVICE


def compile_for_an_h100(monkeypatch, cuda, kernel, arguments):
    # Typing a call of a device function asks the driver which card it is for.
    card = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    signature = tuple(map(numba.typeof, arguments))
    ptx, _ = cuda.cuda.compile_ptx(cuda.for_cuda(kernel).py_func, signature, cc=(9, 0))
    assert ptx.count(".entry") == 1
    assert "%ctaid.x" in ptx  # it divides its jobs as on CUDA, not as on the CPU
    assert ".extern .func" not in ptx  # no allocator, nor anything else left to link
    COMPILED.add(kernel)
    print("Compiled", kernel.__name__)


class Traffic(TorchDispatchMode):
    """The names of torch's operations on the device, and the sizes of what came back from it."""

    def __init__(self):
        super().__init__()
        self.operations, self.downloads = set(), []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if any(torch.is_tensor(x) and not x.is_cpu for x in tree_leaves(args)):
            self.operations.add(function.overloadpacket.__name__)
            if torch.is_tensor(result) and result.is_cpu:
                self.downloads.append(result.numel())
        return result


@pytest.fixture
def on_both(gpu, monkeypatch):
    """Calls a function on the CPU, then with even its smallest work on the device."""

    def call(function, *arguments):
        expected = function(*arguments)
        assert not gpu.launches
        with monkeypatch.context() as patch, devices.use_device("cuda"):
            patch.setattr(devices, "FEWEST_THREADS", 1)
            patch.setattr(devices, "FEWEST_NUMBERS", 1)
            return function(*arguments), expected

    return call
