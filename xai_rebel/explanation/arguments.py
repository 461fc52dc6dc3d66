"""Checks of what is passed to `explain`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import identifiers
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import as_trials
from xai_rebel.explanation.modes import MOST_MODES
from xai_rebel.explanation.outputs import MOST_OUTPUTS
from xai_rebel.explanation.runs import FEWEST_STEPS
from xai_rebel.explanation.target import TargetName

MOST_UNITS, MOST_STEPS = 4096, 10_000


def check_options(
    kind: str, coordinates: str, target: str | None, modes: int | None, steps: int | None
) -> None:
    if target not in ("state", "output", None):
        raise InputError(f"target is {target!r}: choose 'state' or 'output'.")
    if kind not in ("map", "flow"):
        raise InputError(f"kind is {kind!r}: choose 'map' or 'flow'.")
    if coordinates not in ("fitted", "pod"):
        raise InputError(f"coordinates is {coordinates!r}: choose 'fitted' or 'pod'.")
    if modes is not None and not 1 <= modes <= MOST_MODES:
        raise InputError(f"Cannot take {modes} modes: ask for 1 to {MOST_MODES}.")
    if steps is not None and not FEWEST_STEPS <= steps <= MOST_STEPS:
        raise InputError(
            f"Cannot use runs of {steps} steps: ask for {FEWEST_STEPS} to {MOST_STEPS:,}."
        )


def check_size(network: System) -> None:
    if len(network.names) > MOST_UNITS:
        raise InputError(
            f"The network has {len(network.names)} state variables: explain a part with at most "
            f"{MOST_UNITS}."
        )


def has_outputs(network: System) -> bool:
    return 0 < len(network.output_names) <= MOST_OUTPUTS


def checked_target(target: TargetName | None, network: System) -> TargetName:
    if target == "output" and len(network.output_names) > MOST_OUTPUTS:
        raise InputError(f"The network has over {MOST_OUTPUTS:,} outputs: pass target='state'.")
    return target or ("output" if has_outputs(network) else "state")


def checked_starts(starts: Any, network: System) -> np.ndarray:
    values = np.atleast_2d(as_trials([starts], "the starts")[0][0].cpu().numpy())
    size = len(network.names)
    values = values.T if np.ndim(starts) == 1 else values
    if values.shape[1] != size or not np.isfinite(values).all():
        raise InputError(
            f"The starts have shape {values.shape} or are not all finite: pass (start, {size}), "
            "with one value for each of the network's state variables."
        )
    return values


def checked_axes(
    axes: Mapping[str, Any] | None, network: System, modes: int | None
) -> dict[str, np.ndarray]:
    """With names that equations can use."""
    if axes is None:
        return {}
    if not isinstance(axes, Mapping):
        raise InputError('Cannot read the axes: pass names and vectors, as in axes={"q": vector}.')
    if len(axes) > (modes or MOST_MODES):
        raise InputError(f"There are {len(axes)} axes: pass at most {modes or MOST_MODES}.")
    checked, size = {}, len(network.names)
    names = identifiers(list(map(str, axes)), network.input_names)
    for name, axis in zip(names, axes.values(), strict=True):
        checked[name] = as_trials([axis], f"the axis {name}")[0][0].cpu().numpy().ravel()
        if len(checked[name]) != size or not np.isfinite(checked[name]).all():
            raise InputError(
                f"The axis {name} has {np.isfinite(checked[name]).sum()} finite values: pass one "
                f"for each of the network's {size} state variables."
            )
    return checked
