"""What an input does between its samples: it is held, or it follows a cubic spline."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# A change is a step if it is this many times larger than the two before it and the two after it.
STEP_RATIO = 4.0
NO_BENDS = np.empty((0, 0, 3))


def steps_in(values: np.ndarray) -> np.ndarray:
    """Masks the intervals over which one input's `(time,)` values jump."""
    changes = sliding_window_view(np.pad(np.abs(np.diff(values)), 2), 5)
    return changes[:, 2] > STEP_RATIO * changes[:, [0, 1, 3, 4]].max(1)


def bends_of(times: np.ndarray, inputs: np.ndarray, is_smooth: np.ndarray) -> np.ndarray:
    """`(time, input, 3)`: at s after a sample, an input is its value + b₀ s + b₁ s² + b₂ s³.

    For one trial. A smooth input is SciPy's CubicSpline between its steps, and is held across them.
    """
    from scipy.interpolate import CubicSpline  # slow to import, and networks do without

    bends = np.zeros((*inputs.shape, 3))
    for k in np.flatnonzero(is_smooth) if len(times) > 2 else ():
        for piece in np.split(np.arange(len(times)), 1 + np.flatnonzero(steps_in(inputs[:, k]))):
            if np.ptp(inputs[piece, k]) > 0:
                bends[piece[:-1], k] = CubicSpline(times[piece], inputs[piece, k]).c[2::-1].T
    return bends


def between(
    inputs: np.ndarray, bends: np.ndarray, rows: np.ndarray, elapsed: np.ndarray
) -> np.ndarray:
    """`(..., input)`: the inputs at the times `elapsed` after the samples `rows`."""
    rows, elapsed = np.broadcast_arrays(rows, elapsed)
    if not len(bends):
        return inputs[rows]
    powers = elapsed[..., None, None] ** np.arange(1, 4)
    return inputs[rows] + (bends[rows] * powers).sum(-1)
