from dataclasses import replace

import numpy as np
import pytest
import sympy
import torch

import xai_rebel as rebel
from xai_rebel.fitting.attractors import Attractor
from xai_rebel.fitting.confirmation import describe_gap, solver_gap

SETTINGS = rebel.Settings().rebel


def ring(radius):
    """Each half goes once round, so the halves are the same cloud."""
    angles = np.linspace(0, 4 * np.pi, 48, endpoint=False)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize("transport", ["sinkhorn", "exact"])
def test_a_small_cycle_counts_on_its_own_scale(transport):
    """Concentric rings are (r₁ − r₂)² apart."""
    attractor = Attractor(ring(0.01), 1.0, replace(SETTINGS, transport=transport))
    ratios = np.array([1.0, 0.8, 0.0, 2.0, 2.5, np.nan])
    expected = np.append(((ratios[:-1] - 1) ** 2 - attractor.allowance).clip(0), 4.0)
    found = attractor.distances(np.array([ring(0.01 * ratio) for ratio in ratios]))
    np.testing.assert_allclose(found, expected, atol=0.03)
    assert attractor.allowance == pytest.approx(SETTINGS.distance_slack)


def test_a_shift_counts_against_the_whole_variance():
    attractor = Attractor(ring(0.01), 4.0, SETTINGS)
    near, far = attractor.distances(
        np.array([ring(0.01) + np.array([shift, 0]) for shift in (0.1, 2.0)])
    )
    assert near == 0
    assert far == pytest.approx(1 - attractor.allowance, abs=0.01)


def test_lasting_motion_is_far_from_rest():
    at_rest = Attractor(np.zeros((2, 2)), 1.0, SETTINGS)
    assert at_rest.distances(np.array([ring(1e-5), ring(0.01)])).tolist() == [0, 4]


def flow(rate):
    x, y = sympy.symbols("x y")
    return rebel.Equations.from_sympy({x: y, y: -rate * (y + sympy.sin(x))}, [1.0, 0.0], dt=0.1)


STATES, NO_INPUTS = torch.from_numpy(ring(1.0)), torch.empty(48, 0)


def test_torchdiffeq_confirms_an_ordinary_flow():
    gap = solver_gap(flow(2.0), STATES, NO_INPUTS)
    assert gap < 1e-7
    assert describe_gap(gap) == []


def test_a_flow_too_stiff_to_confirm_is_reported():
    assert "does not confirm" in describe_gap(solver_gap(flow(3e4), STATES, NO_INPUTS))[0]


def test_a_wrong_compiled_step_would_be_caught(monkeypatch):
    run = rebel.Equations.run
    monkeypatch.setattr(rebel.Equations, "run", lambda *a: run(*a) + 1e-3)
    assert solver_gap(flow(2.0), STATES, NO_INPUTS) == pytest.approx(1e-3, rel=1e-3)
