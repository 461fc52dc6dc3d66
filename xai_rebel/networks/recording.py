"""Records the hidden states of a model."""

from typing import Any

from xai_rebel.core.device import use_device
from xai_rebel.core.errors import InputError
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.networks.adapt import adapt


def record(
    model: Any, inputs: Any = None, *, device: str | None = None, **options: Any
) -> Trajectories:
    """h and c of every layer under `inputs`, the start first; see `adapt` for the arguments."""
    with use_device(device):
        runs = adapt(model, inputs, is_recording=True, **options)[1]
    if runs is None:
        raise InputError("Nothing drives the network: pass inputs, or run it freely with simulate.")
    return runs
