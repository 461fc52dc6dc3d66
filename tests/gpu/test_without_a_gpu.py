"""What can be checked of the CUDA back end on any machine."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import xai_rebel as rebel
from xai_rebel.core import device as devices


def output_of_tests(*files, **environment):
    """In a process of their own, since neither the stand-in nor the simulator can be undone."""
    pytest.importorskip("numba_cuda")
    paths = map(Path(__file__).with_name, files)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qs", "--tb=short", "-p", "no:cacheprovider", *paths],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout
    return done.stdout


def test_the_kernels_match_the_cpu_in_the_simulator():
    output_of_tests("test_cuda_kernels.py", STAND_IN="1", NUMBA_ENABLE_CUDASIM="1")


def test_every_kernel_compiles_to_ptx_and_the_pipeline_keeps_its_data_on_the_device():
    output = output_of_tests("test_cuda_kernels.py", "test_cuda_pipeline.py", STAND_IN="ptx")
    compiled = re.findall(r"Compiled (\w+)", output)
    sources = "".join(path.read_text() for path in Path(rebel.__file__).parent.rglob("*.py"))
    assert len(set(compiled)) == sources.count(" in own_jobs(")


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
    with pytest.raises(rebel.InputError, match=cause), devices.use_device(name):
        pass


@pytest.mark.parametrize("function", ["explain", "record", "stability"])
def test_asking_for_cuda_where_there_is_none_is_an_error(monkeypatch, function):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(rebel.InputError, match="choose the device 'cpu'"):
        getattr(rebel, function)(rebel.load_network("flip_flop_gru"), device="cuda")
