"""The kernel that is compiled for one program, against the general one.

Without a GPU, its source is compiled for an H100, and also built for the host and run there.
"""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
import sympy
import torch

from xai_rebel import Equations, Expansion
from xai_rebel.core import rollout, unrolled
from xai_rebel.core.inputs import NO_BENDS
from xai_rebel.core.kernels import Clock, Limits
from xai_rebel.core.library import TIME, Library, relu

x, y, u, k = sympy.symbols("x y u k")
TERMS = [sympy.S.One, x * y**2, u * y, sympy.sin(k * x), sympy.cos(TIME), sympy.exp(-(x**2))]
TERMS += [sympy.tanh(y), relu(x - y), x / (k + y**2), sympy.log(2 + x**2), (y - 9) ** 0.3]
AS_PLAIN_CPP = """
#include <math.h>
#define __global__
#define __device__
#define __forceinline__ inline
struct { int x; } blockIdx, blockDim = {1}, threadIdx;
extern "C" void become(int thread) { blockIdx.x = thread; }
"""


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch, tmp_path):
    pytest.importorskip("numba_cuda")
    if request.param == "cuda":
        return request.getfixturevalue("gpu").device
    if not shutil.which("c++"):
        pytest.skip("There is no C++ compiler")

    def on_the_host(source, _, arguments):
        assert unrolled.compiled(source, (9, 0)).code
        command = "c++", "-xc++", "-shared", "-fPIC", "-o", tmp_path / "kernel.so", "-"
        subprocess.run(command, input=AS_PLAIN_CPP + source, text=True, check=True)
        library = ctypes.CDLL(tmp_path / "kernel.so")
        values = [x.data_ptr() if torch.is_tensor(x) else x for x in arguments]
        typed = [(ctypes.c_double if isinstance(x, float) else ctypes.c_int64)(x) for x in values]
        for thread in range(arguments[0] + 1):
            library.become(thread)
            library.roll_out(*typed)

    monkeypatch.setattr(unrolled, "_start", on_the_host)
    return torch.device("cpu")


@pytest.mark.parametrize(("kind", "tolerance"), [("map", 1e-4), ("flow", 1e-4), ("flow", 1e-10)])
def test_it_takes_the_same_steps_as_the_general_kernel(device, kind, tolerance):
    rng, library = np.random.default_rng(0), Library(["x", "y"], ["u"], TERMS, {k: 0.7})
    program = library.program(library.columns(np.arange(2 * len(TERMS)).reshape(2, -1) % 2 == 0))
    parameters = np.c_[0.3 * rng.normal(size=(5, len(TERMS))), np.full(5, 0.7)]
    parameters[:4, 5] = 0  # Only the last model uses the term that is undefined.
    parameters[2, 0] = 1e4
    starts, times = rng.normal(size=(5, 2)), np.cumsum(rng.uniform(0.2, 0.8, 8))
    spans = rollout.spans_of(np.arange(5), np.array([7, 5, 4, 1, 3]))
    inputs, recorded = rng.normal(size=(8, 1)), np.arange(8) != 1
    scheme = rollout.scheme_for(kind, tolerance)
    limits = Limits(np.full((1, 2), tolerance), rng.uniform(40, 50, (5, 2)), 100.0)
    problem = rollout.stacked([program]), parameters, starts
    expected = rollout.roll_out(*problem, spans, times, inputs, scheme, limits, recorded=recorded)
    spans = np.column_stack([spans[:, :2], [0, 6, 10, 14, 15], np.arange(5)])
    clock = Clock(times, inputs, np.append(0, recorded.cumsum()), NO_BENDS, rollout.NO_CORRECTIONS)
    found = torch.full((19, 2), -7.0, dtype=torch.float64, device=device)
    unrolled.roll_out(*problem, spans, clock, scheme, limits, found)
    np.testing.assert_allclose(found[:-1].cpu(), expected[..., 0], atol=1e-11)
    assert np.isnan(expected).any((1, 2)).nonzero()[0].tolist() == [11, 12, 13, 16, 17]
    assert found[-1].tolist() == [-7, -7]


@pytest.mark.gpu
def test_very_many_runs_go_to_it_and_are_exact(gpu):
    rates = torch.linspace(-1, 1, 400_000, dtype=torch.float64, device=gpu.device)
    system = Equations(Expansion(Library(["x"], [], [x]), rates[:, None, None]), "flow", 0.01, [1])
    states = system.run(torch.ones_like(rates)[:, None], 500)[..., 0]
    times = 0.01 * torch.arange(500, dtype=torch.float64, device=gpu.device)
    torch.testing.assert_close(states, (rates[:, None] * times).exp(), rtol=1e-9, atol=0)
    assert not gpu.launches
