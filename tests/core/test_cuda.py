"""The CUDA kernels against the CPU's: on a GPU if there is one, and in Numba's simulator."""

import os
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import sympy
import torch

from xai_rebel import Equations, InputError, simulate
from xai_rebel.core import device as devices
from xai_rebel.core import rollout
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.kernels import Limits
from xai_rebel.core.library import TIME, Library, relu

pytest.importorskip("numba_cuda")
from xai_rebel.core import cuda

SIMULATED = bool(os.environ.get("NUMBA_ENABLE_CUDASIM"))
x, y, u, k = sympy.symbols("x y u k")
TERMS = [sympy.S.One, x * y**2, u * y, sympy.sin(k * x), sympy.cos(TIME), sympy.exp(-(x**2))]
TERMS += [sympy.tanh(y), relu(x - y), x / (k + y**2), sympy.log(2 + x**2), (1 + y**2) ** 0.3]


@pytest.fixture
def gpu(monkeypatch):
    """A device, and its launches' arguments. In the simulator, host memory stands in for it."""
    launches, launch = [], cuda._launch
    monkeypatch.setattr(cuda, "_launch", lambda *parts: launches.append(parts) or launch(*parts))
    if not SIMULATED:
        if not torch.cuda.is_available():
            pytest.skip("There is no CUDA device")
        return SimpleNamespace(device=devices.check_device("cuda"), launches=launches)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(cuda.cuda, "external_stream", int, raising=False)
    monkeypatch.setattr(cuda.cuda, "as_cuda_array", lambda t, sync: t.numpy(), raising=False)
    monkeypatch.setattr(cuda, "_free_bytes", lambda _: 10**9)
    # No tensor reports cpu:0 as its device, so results are copied back as from a GPU.
    elsewhere = torch.device("cpu", 0)
    monkeypatch.setattr(devices, "check_device", lambda _: SimpleNamespace(type="cuda"))
    choose = rollout.accelerator_for
    monkeypatch.setattr(
        rollout, "accelerator_for", lambda jobs, home: home or (choose(jobs, home) and elsewhere)
    )
    return SimpleNamespace(device=torch.device("cpu"), launches=launches)


def windows(kind, tolerance, derivatives):
    """Five candidates over windows of unequal length, with gaps between their outputs."""
    rng, library = np.random.default_rng(0), Library(["x", "y"], ["u"], TERMS, {k: 0.7})
    parameters = np.c_[0.1 * rng.normal(size=(5, 2 * len(TERMS))), np.full(5, 0.7)]
    return rollout.roll_out(
        library.program(library.columns(np.ones((2, len(TERMS)), bool))),
        parameters,
        rng.normal(size=(5, 2)),
        rollout.spans_of(np.arange(5), np.array([3, 2, 3, 1, 2]), stride=3),
        np.cumsum(rng.uniform(0.05, 0.2, 6)),
        rng.normal(size=(6, 1)),
        rollout.scheme_for(kind, tolerance),
        Limits(np.full(2, tolerance), np.full(2, 1e9), 100.0),
        derivatives,
        rows=15,
    )


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case", [("map", 1e-4, "all"), ("flow", 1e-4, "all"), ("flow", 1e-8, "start")]
)
def test_large_launches_go_to_the_device_and_match_the_cpu(gpu, monkeypatch, case):
    with devices.use_device("cuda"):
        expected = windows(*case)
        assert not gpu.launches
        monkeypatch.setattr(devices, "WORTH_CUDA", 5)
        np.testing.assert_allclose(windows(*case), expected, atol=1e-10)
    windows(*case)
    assert len(gpu.launches) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(("free", "chunks"), [(1, [1] * 5), (3500, [2, 2, 1])])
def test_chunks_fit_the_memory_and_do_not_change_the_result(gpu, monkeypatch, free, chunks):
    expected = windows("map", 1e-4, "none")
    monkeypatch.setattr(devices, "WORTH_CUDA", 1)
    monkeypatch.setattr(cuda, "_free_bytes", lambda _: 2 * free)
    with devices.use_device("cuda"):
        np.testing.assert_allclose(windows("map", 1e-4, "none"), expected, atol=1e-12)
    assert [jobs for _, jobs, *_ in gpu.launches] == chunks


@pytest.mark.gpu
def test_candidates_run_in_place_and_a_diverging_one_spares_the_others(gpu):
    rates = torch.linspace(-1, 1, 70, dtype=torch.float64).index_fill(0, torch.tensor(3), 1e4)
    expansion = Expansion(Library(["x"], [], [x]), rates[:, None, None])
    system = Equations(expansion, "map", 1.0, [1.0]).to(gpu.device)
    starts = torch.ones(70, 1, dtype=torch.float64, device=gpu.device)
    states = system.run(starts, 5)
    exact = (1 + rates[:, None]) ** torch.arange(5)
    exact[3, 3:] = torch.nan
    torch.testing.assert_close(states[..., 0].cpu(), exact, equal_nan=True)
    addresses = {part.data_ptr() for part in gpu.launches[0] if torch.is_tensor(part)}
    assert {starts.data_ptr(), states.data_ptr()} <= addresses


@pytest.mark.gpu
def test_a_driven_flow_and_its_jacobian_are_exact_and_stay_on_the_device(gpu):
    system = Equations.from_sympy({x: y, y: u - x}, [1.0, 0.0], dt=0.1, inputs=(u,)).to(gpu.device)
    states = simulate(system, steps=3, inputs=[3.0]).states[0]
    times = 0.1 * np.arange(3)
    exact = np.c_[3 - 2 * np.cos(times), 2 * np.sin(times)]
    np.testing.assert_allclose(states.cpu(), exact, atol=1e-9)
    jacobians = system.jacobian(states)
    turn = [[np.cos(0.1), np.sin(0.1)], [-np.sin(0.1), np.cos(0.1)]]
    np.testing.assert_allclose(jacobians.cpu(), [turn] * 3, atol=1e-9)
    assert states.device == jacobians.device == gpu.device
    assert len(gpu.launches) == 2


def test_the_gpu_tests_pass_in_the_simulator():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu", __file__],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout


def test_the_kernel_compiles_to_ptx_for_the_arguments_that_it_gets(monkeypatch):
    launches = []
    monkeypatch.setattr(rollout, "accelerator_for", lambda *_: torch.device("cpu"))
    monkeypatch.setattr(cuda, "_free_bytes", lambda _: 10**9)
    monkeypatch.setattr(cuda, "_launch", lambda _, jobs, *parts: launches.append(parts))
    windows("flow", 1e-4, "all")
    simulate(Equations.from_sympy({x: x * y, y: x}, [1.0, 0.0], kind="map"), steps=3)
    (signature,) = {
        tuple(numba.typeof(p.numpy() if torch.is_tensor(p) else p) for p in parts)
        for parts in launches
    }
    # Typing a call of a device function asks the driver which card it is for.
    card = SimpleNamespace(compute_capability=(9, 0))
    if not torch.cuda.is_available():
        monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    ptx, _ = cuda.cuda.compile_ptx(cuda.one_job_per_thread.py_func, signature, cc=(9, 0))
    assert ptx.count(".entry") == 1
    assert "fma.rn.f64" in ptx
    assert ".extern .func" not in ptx  # no allocator, nor anything else left to link


@pytest.mark.parametrize(
    ("name", "cards", "cause"),
    [
        ("gpu", 1, "choose 'cpu', 'cuda'"),
        ("cuda:x", 1, "choose 'cpu', 'cuda'"),
        ("cuda", 0, "NVIDIA GPU"),
        ("cuda:2", 2, "cuda:0 to cuda:1"),
        ("cuda:1", 2, r"\[cuda\]"),
    ],
)
def test_an_unusable_device_is_refused_with_the_remedy(monkeypatch, name, cards, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cards > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
    monkeypatch.setattr(devices, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=cause), devices.use_device(name):
        pass


def test_batched_weights_must_match_the_starts():
    weights = torch.ones(2, 1, 1, dtype=torch.float64)
    system = Equations(Expansion(Library(["x"], [], [x]), weights), "map", 1.0, [1.0])
    with pytest.raises(InputError, match="one start for each"):
        simulate(system, [[1.0]] * 3, 2)
