"""Finds the sizes and the time step that suit a system, whichever ones it came with."""

import numpy as np

from xai_rebel.analysis.dynamics import LARGE, Dynamics, length, thinned
from xai_rebel.analysis.motion import pace
from xai_rebel.analysis.rest import is_at_rest

# A variable is rescaled once it is this many times larger or smaller than its scale.
MISFIT = 1e3
# Radians of the motion per sample: the range that is left alone, and what is aimed at outside it.
SLOWEST, FASTEST, BEST_PACE = 0.02, 0.7, 0.2
MOST_STRETCH = 64.0
# The fastest rate per step that a flow is given: an explicit solver needs a third as many steps.
STIFFEST = 100.0
# A sample of a map may cost this much, where a step costs size² + 8.
SAMPLE_WORK = 2000


def at_the_start(dynamics: Dynamics) -> Dynamics:
    """A first guess from the start alone, so that a flow's solver neither stalls nor idles."""
    sizes = abs(dynamics.start)
    if sizes.max() > MISFIT:
        dynamics = _widened(dynamics, np.where(sizes > 0, sizes, sizes.max()))
    if not dynamics.can_resample:
        return dynamics
    starts = dynamics.start[None]
    rate = _fastest_rate(dynamics, starts)
    if rate > 10:
        return dynamics.in_units(interval=dynamics.interval / rate)
    rate = max(rate, float(length(dynamics.field(starts)[0]) / (1 + length(starts[0]))))
    if 0 < rate < 1e-3:
        return dynamics.in_units(interval=dynamics.interval * min(1e-3 / rate, 1e15))
    return dynamics


def past_the_end(dynamics: Dynamics, reached: np.ndarray) -> Dynamics | None:
    """Units in which a run goes on that ended after the states `reached`, if there are any.

    It may have ended only because it is large in the user's units, or stiff for their `dt`.
    """
    last, start = reached[-1:], reached[0]
    far_samples = int((length(reached) > 100 * (1 + length(start))).sum())
    if dynamics.can_resample and not far_samples:
        finer = dynamics.in_units(interval=dynamics.interval / MOST_STRETCH)
        if np.isfinite(finer.run(last, 2 * int(MOST_STRETCH))[0, -1, 0]):
            return finer
    wider = dynamics.in_units(dynamics.scale * dynamics.radius)
    # Exponential growth would cross the wider radius in less than twice the time spent far out.
    sizes = abs(wider.run(last / dynamics.radius, 3 * far_samples + 64)[0]).max(0) * dynamics.radius
    return _widened(dynamics, sizes) if np.isfinite(sizes).all() else None


def with_fitting_scale(dynamics: Dynamics, late: np.ndarray, peaks: np.ndarray) -> Dynamics | None:
    """A better scale, if a variable is far from the size that tolerances assume.

    `peaks` are the largest sizes of the whole run. A variable that has died away is not small
    by nature, and neither is the rounding error of the larger ones that feed it.
    """
    given = dynamics.given_scale / dynamics.scale
    wanted = np.maximum(abs(late).max(0), given)
    small = (peaks > 0) & (peaks < given / MISFIT)
    if small.any() and not dynamics.can_resample:
        # A map has no tolerance to miss, so its scale matters only to what still moves.
        small &= (given > MISFIT) | (np.ptp(late, axis=0) > dynamics.precision.rest * peaks)
    if small.any():
        feeds = abs(np.nan_to_num(dynamics.field_jacobian(late[-1:])[0])) @ peaks
        sizes = np.maximum(peaks, feeds)
        wanted = np.where(small & (sizes < given / MISFIT), sizes, wanted)
    misfits = (wanted > MISFIT) | (wanted < 1 / MISFIT)
    if not misfits.any():
        return None
    return dynamics.in_units(dynamics.scale * np.where(misfits, wanted, 1.0))


def with_finer_samples(dynamics: Dynamics, late: np.ndarray) -> Dynamics | None:
    """A shorter step for a flow whose samples skip much of its motion.

    Such samples can pass for slow motion or for rest, but the field gives them away.
    """
    if not dynamics.can_resample or is_at_rest(dynamics, late):
        return None
    speed, spread = (
        np.quantile(length(dynamics.field(thinned(late, 64))), 0.75),
        length(late.std(0)),
    )
    if not speed > FASTEST * spread:
        return None
    # The bound is irrational, so that a step of whole periods does not stay one.
    stretch = max(BEST_PACE * spread / speed, 1 / (np.pi * MOST_STRETCH))
    return dynamics.in_units(interval=stretch * dynamics.interval)


def with_coarser_samples(dynamics: Dynamics, late: np.ndarray, is_stuck: bool) -> Dynamics | None:
    """More time between samples, if they are closer than the motion needs and it is affordable.

    That is free for a flow. A map has to take every step, so it waits until it `is_stuck`.
    """
    if not (dynamics.can_resample or is_stuck):
        return None
    radians = pace(late, dynamics.precision.rest)
    if not (radians < SLOWEST or (dynamics.can_resample and is_stuck)):
        return None
    if dynamics.can_resample:
        most = STIFFEST / max(_fastest_rate(dynamics, thinned(late, 16)), 1e-300)
    elif dynamics.system.has_fast_run and not dynamics.is_flow:
        most = SAMPLE_WORK // (dynamics.size**2 + 8) / dynamics.every
    else:
        return None
    stretch = min(BEST_PACE / max(radians, 1e-300), MOST_STRETCH, most)
    return dynamics.in_units(interval=stretch * dynamics.interval) if stretch >= 2 else None


def _widened(dynamics: Dynamics, sizes: np.ndarray) -> Dynamics:
    return dynamics.in_units(dynamics.scale * np.where(sizes > MISFIT, sizes, 1.0))


def _fastest_rate(dynamics: Dynamics, states: np.ndarray) -> float:
    jacobians = dynamics.field_jacobian(states if dynamics.size <= LARGE else states[-1:])
    return float(abs(np.linalg.eigvals(np.nan_to_num(jacobians, posinf=0, neginf=0))).max())
