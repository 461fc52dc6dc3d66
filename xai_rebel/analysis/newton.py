"""Drives many points towards zeros of the field at once."""

from typing import Protocol

import numpy as np

from xai_rebel.analysis.dynamics import Precision, length

ITERATIONS = 60
FIRST_DAMPING = 1e-4
KRYLOV_DIRECTIONS = 20
# Jacobian entries held at once.
BATCH_ENTRIES = 4_000_000


class Field(Protocol):
    """Equations to solve: a `Dynamics`, or a reduction of one."""

    @property
    def size(self) -> int: ...

    @property
    def precision(self) -> Precision: ...

    def field(self, points: np.ndarray) -> np.ndarray: ...

    def quick_field_jacobian(self, points: np.ndarray, fields: np.ndarray) -> np.ndarray: ...


def descend(
    dynamics: Field, starts: np.ndarray, iterations: int = ITERATIONS, krylov: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Levenberg-Marquardt on the squared speed. Returns the points reached and their speeds.

    Damping makes it safe where the Jacobian is singular, as on a line of fixed points, and
    leaves a point that finds no zero in a local minimum of the speed: a slow point. With `krylov`
    each move stays within a few directions, and no Jacobian is formed.
    """
    if not len(starts):
        return starts, np.empty(0)
    entries = len(starts) * dynamics.size * (KRYLOV_DIRECTIONS if krylov else dynamics.size)
    batches = np.array_split(starts, min(-(-entries // BATCH_ENTRIES), len(starts)))
    with np.errstate(all="ignore"):
        parts = [_descend(dynamics, batch, iterations, krylov) for batch in batches]
    return np.concatenate([p for p, _ in parts]), np.concatenate([s for _, s in parts])


def _descend(
    dynamics: Field, starts: np.ndarray, iterations: int, krylov: bool
) -> tuple[np.ndarray, np.ndarray]:
    points, fields = starts.copy(), dynamics.field(starts)
    speeds = np.nan_to_num(length(fields), nan=np.inf, posinf=np.inf)
    damping, active = np.full(len(points), FIRST_DAMPING), np.flatnonzero(np.isfinite(speeds))
    overshot = np.zeros(len(points), bool)
    for _ in range(iterations):
        if not len(active):
            break
        moves = _moves(dynamics, points[active], fields[active], damping[active], krylov)
        tried = points[active] - moves
        new_fields = dynamics.field(tried)
        new_speeds = length(new_fields)
        gains = new_speeds / speeds[active]
        better = gains < 1
        # Creeping along a kink or a flat valley would use up every iteration for nothing.
        # But until a move has overshot, it may be the damping that holds back a slow mode.
        overshot[active] |= ~better
        stalled = better & (gains > 1 - 1e-4) & (damping[active] > 1e-6) & overshot[active]
        if krylov:
            is_free = overshot[active] | (damping[active] < 1e-6)
            stalled |= (better & (gains > 0.9) & is_free) | (damping[active] > 1)
        moved = active[better]
        points[moved], fields[moved] = tried[better], new_fields[better]
        speeds[moved] = new_speeds[better]
        damping[active] = np.maximum(damping[active] * np.where(better, 0.1, 30.0), 1e-14)
        # What is left of the way is about the last move times the factor that the speed fell by.
        ahead = length(moves) * np.where(better, gains, 1e-3)
        active = active[~stalled & (ahead > 0.1 * dynamics.precision.still * (1 + length(tried)))]
    return points, speeds


def _moves(
    dynamics: Field, points: np.ndarray, fields: np.ndarray, damping: np.ndarray, krylov: bool
) -> np.ndarray:
    """Damped least-squares moves. `images` holds the field's response to each direction."""
    if krylov:
        directions, images = _krylov_directions(dynamics, points, fields)
    else:
        images = dynamics.quick_field_jacobian(points, fields).transpose(0, 2, 1)
    images = np.where(abs(images) < 1e100, images, 0.0)
    normal = images @ images.transpose(0, 2, 1)
    diagonal = np.einsum("kii->ki", normal)
    diagonal += (damping * diagonal.mean(1) + 1e-200)[:, None]
    amounts = np.linalg.solve(normal, images @ fields[..., None])[..., 0]
    return (amounts[:, None] @ directions)[:, 0] if krylov else amounts


def _krylov_directions(
    dynamics: Field, points: np.ndarray, fields: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Arnoldi's process from the field at each point, by finite differences."""
    directions, images = np.zeros((2, len(points), KRYLOV_DIRECTIONS, dynamics.size))
    gap, fresh = dynamics.precision.gap * (1 + length(points))[:, None], fields
    for k in range(KRYLOV_DIRECTIONS):
        known = directions[:, :k]
        fresh = fresh - ((known @ fresh[..., None]).transpose(0, 2, 1) @ known)[:, 0]
        directions[:, k] = fresh / (length(fresh)[:, None] + 1e-300)
        images[:, k] = fresh = (dynamics.field(points + gap * directions[:, k]) - fields) / gap
    return directions, images
