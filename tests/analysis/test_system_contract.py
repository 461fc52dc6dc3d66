"""The fast answers of Equations equal those that System works out from `step` and `field`."""

import numpy as np
import pytest
import torch

from xai_rebel import System

SIDES = ("y + u", "(1 - x**2)*y - x")


@pytest.mark.parametrize("kind", ["flow", "map"])
def test_the_change_per_step_and_its_jacobian(system_of, kind):
    system = system_of(*SIDES, start=[1.0, 0.0], kind=kind, dt=0.3)
    states, inputs = torch.tensor(np.random.default_rng(0).normal(size=(5, 3))).split([2, 1], 1)
    for name in ("change_per_step", "change_jacobian"):
        plain = getattr(System, name)(system, states, inputs)
        torch.testing.assert_close(getattr(system, name)(states, inputs), plain)


def test_a_flow_with_its_jacobian(system_of):
    system = system_of(*SIDES, start=[1.0, 0.0])
    arguments = system.start, np.linspace(0, 1, 4), torch.tensor([0.2]).double()
    plain = System.flow_with_jacobian(system, *arguments)
    torch.testing.assert_close(system.flow_with_jacobian(*arguments), plain)


def test_a_resampled_flow_takes_the_same_path(system_of):
    flow, starts = system_of(*SIDES, start=[1.0, 0.0], dt=0.1), torch.ones(1, 2).double()
    torch.testing.assert_close(flow.resampled(0.5).run(starts, 3), flow.run(starts, 11)[:, ::5])
    assert system_of(*SIDES, start=[1.0, 0.0], kind="map").resampled(0.5) is None
