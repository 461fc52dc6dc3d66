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
    spreads, levels = (
        np.array([_spread(part) for part in np.array_split(late, 4)]),
        separation.levels,
    )
    # Neighbours also separate on the way out from an unstable point, while the run is still small.
    keeps_its_size = spreads[-1] > 0.2 * spreads.max() and spreads[0] > 0.02 * spreads.max()
    separates = separation.exponent > 3 * separation.error and levels[-1] > CHAOTIC_GROWTH
    if separates and keeps_its_size:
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


def pace(states: np.ndarray) -> float:
    """The path from one sample to the next over the run's spread: on a circle, its radians."""
    rows = spread_out(len(states) - 1, 2048)
    sample, following = states[rows], states[rows + 1]
    spread = length(sample.std(0))
    return float(length(following - sample).mean() / spread) if spread else 0.0


def turns(states: np.ndarray) -> float:
    """How often the run goes round, whether or not it has a period. A drift has about 0.5."""
    return len(states) * pace(states) / (2 * np.pi)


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
