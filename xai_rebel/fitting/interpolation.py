"""Which inputs look as if they were sampled from a smooth course."""

from collections.abc import Sequence

import numpy as np

from xai_rebel.core.equations import Equations
from xai_rebel.core.inputs import steps_in
from xai_rebel.fitting.settings import DataSettings


def look_smooth(trials: Sequence[np.ndarray], settings: DataSettings) -> np.ndarray:
    """Masks the columns of `(time, input)` trials that change gradually, and are not white noise.

    A controller may hold such an input all the same, which only the response to it can show.
    """
    width, trials = trials[0].shape[1], [inputs for inputs in trials if len(inputs) > 2]
    if not (width and trials):
        return np.zeros(width, bool)
    changes = np.abs(np.concatenate([np.diff(inputs, axis=0) for inputs in trials]))
    is_step = np.block([[steps_in(u)[:, None] for u in inputs.T] for inputs in trials])
    is_gradual = np.mean((changes > 0) & ~is_step, axis=0) > settings.gradual_share
    # For white noise, the mean squared change is twice the variance.
    return is_gradual & ((changes**2).mean(0) < np.concatenate(trials).var(0))


def describe_inputs(system: Equations) -> list[str]:
    """What a flow's inputs do between their samples."""
    held = [name for name in system.input_names if name not in system.smooth_inputs]
    ways = {"interpolated by a cubic spline": system.smooth_inputs, "held": held}
    parts = [f"{way}: {', '.join(names)}" for way, names in ways.items() if names]
    return [f"Inputs {'; '.join(parts)}."] if parts and system.kind == "flow" else []
