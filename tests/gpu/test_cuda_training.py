"""Gradient descent runs on the device, and gives what it gives on the CPU."""

import numpy as np
import pytest
import torch

import xai_rebel as rebel

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device"),
]


def ringing(samples=200):
    rng, x = np.random.default_rng(0), np.zeros((samples, 2))
    for t in range(samples - 1):
        x[t + 1] = [[0.8, -0.4], [0.4, 0.8]] @ x[t] + rng.normal(size=2)
    return x


@pytest.mark.parametrize("hidden", [0, 10])
def test_the_gpu_trains_the_same_network(hidden):
    options = {"hidden": hidden, "iterations": 20, "early_stopping": False}
    expected = rebel.train(ringing(), **options)
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    found = rebel.train(torch.tensor(ringing()).cuda(), device="cuda", **options)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before + 100
    torch.testing.assert_close(found.weights, expected.weights, atol=1e-3, rtol=1e-2)


def test_a_study_on_the_gpu_finds_the_same(tmp_path):
    found, expected = (
        rebel.study(ringing(), 1.0, seeds=2, surrogates=2, out=tmp_path / device, device=device)
        for device in ("cuda", "cpu")
    )
    assert found.verdict == expected.verdict == "linear"
    periods = (result.subjects[0].modes[0].period.median for result in (found, expected))
    assert next(periods) == pytest.approx(next(periods), rel=1e-3)
