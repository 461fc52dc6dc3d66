"""Drives many points towards zeros of the field at once."""

import numpy as np

from xai_rebel.analysis.dynamics import Dynamics, length

ITERATIONS = 60
STILL = 1e-12
# Jacobian entries held at once.
BATCH_ENTRIES = 4_000_000


def descend(dynamics: Dynamics, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Levenberg-Marquardt on the squared speed. Returns the points reached and their speeds.

    Damping makes it safe where the Jacobian is singular, as on a line of fixed points, and
    leaves a point that finds no zero in a local minimum of the speed: a slow point.
    """
    batches = -(-len(starts) * dynamics.size**2 // BATCH_ENTRIES)
    with np.errstate(all="ignore"):
        parts = [_descend(dynamics, part) for part in np.array_split(starts, batches) if len(part)]
    return np.concatenate([p for p, _ in parts]), np.concatenate([s for _, s in parts])


def is_still(points: np.ndarray, speeds: np.ndarray) -> np.ndarray:
    return speeds <= STILL * (1 + length(points))


def _descend(dynamics: Dynamics, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points, fields = starts.copy(), dynamics.field(starts)
    speeds = np.nan_to_num(length(fields), nan=np.inf, posinf=np.inf)
    damping, active = np.full(len(points), 1e-6), np.flatnonzero(np.isfinite(speeds))
    for _ in range(ITERATIONS):
        if not len(active):
            break
        jacobians = np.nan_to_num(dynamics.field_jacobian(points[active]))
        transposed = jacobians.transpose(0, 2, 1)
        normal = transposed @ jacobians
        ridge = damping[active] * np.einsum("kii->k", normal) / dynamics.size + 1e-200
        np.einsum("kii->ki", normal)[:] += ridge[:, None]
        moves = np.linalg.solve(normal, transposed @ fields[active, :, None])[..., 0]
        tried = points[active] - moves
        new_fields = dynamics.field(tried)
        new_speeds = length(new_fields)
        better = new_speeds < speeds[active]
        moved = active[better]
        points[moved], fields[moved] = tried[better], new_fields[better]
        speeds[moved] = new_speeds[better]
        damping[active] = np.maximum(damping[active] * np.where(better, 0.1, 30.0), 1e-14)
        active = active[length(moves) > 1e-11 * (1 + length(tried))]
    return points, speeds
