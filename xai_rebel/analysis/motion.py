"""Tells oscillation from chaos in a run that stays bounded and keeps moving.

All evidence is counted in the run's own cycles and in e-folds, never in steps.
"""

from typing import Literal

import numpy as np
from scipy.fft import rfft

from xai_rebel.analysis.dynamics import length, smooth_window
from xai_rebel.analysis.lyapunov import Separation
from xai_rebel.core.distances import spread_out

# Shear alone separates neighbours in proportion to time: by about ten e-folds at the most.
CHAOTIC_GROWTH = 12.0
# From the first block of a run to the last, that is about ln 8 e-folds, and ln 2 from the middle.
SHEAR, LATE_SHEAR = 2.5, 0.9
# A few cycles show an oscillation if neighbours keep their distance to within so many e-folds.
# Otherwise it takes many, since weak chaos gains only a fraction of an e-fold in each.
FEW_CYCLES, KEPT_DISTANCE, MANY_CYCLES = 12, 0.25, 100
# The change of amplitude that is allowed if it has no direction, if it levels off, and if it
# goes on unabated. The last is what a solver's errors add up to.
WAVERING, LEVELLING, UNABATED = 0.1, 1e-3, 1e-5


def kind_of_motion(
    late: np.ndarray, period: float | None, separation: Separation
) -> tuple[Literal["oscillation", "chaos", "undecided"], str]:
    """The verdict and its reason. `period` is in samples."""
    quarters, levels = np.array_split(late, 4), separation.levels
    spreads = np.array([_spread(quarter) for quarter in quarters])
    separates = separation.exponent > 3 * separation.error and levels[-1] > CHAOTIC_GROWTH
    if separates and _stays_in_place(quarters, spreads):
        return "chaos", "Neighbouring runs separate exponentially, and the run stays bounded."
    if period is None:
        return "undecided", "The run still drifts, too slowly to tell where it leads."
    cycles = len(late) / period
    if cycles < FEW_CYCLES:
        return "undecided", "The run holds too few cycles to tell whether they last."
    if not _is_steady(spreads):
        course = "shrinks" if spreads[-1] < spreads[0] else "grows"
        return "undecided", f"The run oscillates, but its amplitude still {course}."
    stay_close = np.ptp(levels) < KEPT_DISTANCE or levels[-1] < -CHAOTIC_GROWTH
    late_growth = levels[-1] - levels[len(levels) // 2]
    only_shear = (levels - np.minimum.accumulate(levels)).max() < SHEAR and late_growth < LATE_SHEAR
    if stay_close or (cycles >= MANY_CYCLES and only_shear):
        return "oscillation", "The amplitude is steady, and neighbouring runs do not separate."
    return "undecided", "The run holds too few cycles to tell weak chaos from oscillation."


def pace(states: np.ndarray, noise: float) -> float:
    """The change from one sample to the next over the spread: on a circle, about its radians.

    It is that of the liveliest variable, leaving out those whose spread is mere `noise`.
    """
    rows = spread_out(len(states) - 1, 2048)
    sample, following = states[rows], states[rows + 1]
    spreads = sample.std(0)
    moves = spreads > 100 * noise * (1 + abs(states[-1]))
    return float((abs(following - sample).mean(0)[moves] / spreads[moves]).max(initial=0.0))


def _stays_in_place(quarters: list[np.ndarray], spreads: np.ndarray) -> bool:
    """Neighbours also separate on the way out from an unstable point, or on the way to infinity."""
    shift, widest = length(quarters[-1].mean(0) - quarters[0].mean(0)), spreads.max()
    return bool(spreads[-1] > 0.2 * widest and spreads[0] > 0.02 * widest and shift < 4 * widest)


def _is_steady(spreads: np.ndarray) -> bool:
    changes = np.diff(spreads)
    if (changes > 0).all() or (changes < 0).all():
        allowed = LEVELLING if abs(changes[-1]) < 0.7 * abs(changes[0]) else UNABATED
    else:
        allowed = WAVERING
    return bool(np.ptp(spreads) <= allowed * spreads.max())


def _spread(states: np.ndarray) -> float:
    weights = smooth_window(len(states))
    return float(np.sqrt(weights @ length(states - weights @ states) ** 2))


def dominant_period(states: np.ndarray) -> float | None:
    """The period in samples of the highest spectral peak, if the run holds four such cycles."""
    centred = states - states.mean(0)
    liveliest = np.argsort(np.einsum("ti,ti->i", centred, centred))[-16:]
    spectra = rfft(centred[:, liveliest].T * np.hanning(len(states)))
    heights = np.sqrt((np.abs(spectra) ** 2).sum(0))
    peak = int(heights.argmax())
    if peak < 4:
        return None
    # Under a Hann window, these three heights give a pure tone's place between bins exactly.
    left, top, right = np.pad(heights, (0, 1), "reflect")[peak - 1 : peak + 2]
    return float(len(states) / (peak + 2 * (right - left) / (left + 2 * top + right)))
