"""What one long run comes to: rest, oscillation, chaos or divergence."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.fft import rfft

from xai_rebel.analysis.dynamics import LARGE, NEUTRAL, Dynamics, length, thinned
from xai_rebel.analysis.lyapunov import leading_exponent
from xai_rebel.analysis.newton import descend, is_still
from xai_rebel.core.system import System

Verdict = Literal["fixed point", "oscillation", "chaos", "divergent", "undecided"]
STEPS = 20_000
# While the evidence is marginal the run doubles, up to this many steps and this many numbers.
MOST_STEPS, MOST_NUMBERS = 160_000, 4_000_000
# Shear alone separates neighbours in proportion to time: by about ten e-folds at the most.
CHAOTIC_GROWTH = 12.0
LEAST_CYCLES = 12


@dataclass(frozen=True)
class LongRun:
    """The fate of one run of `steps` steps, and the `reason` for the verdict as a sentence.

    `exponent` is the leading Lyapunov exponent, with its standard error, per unit of time (per
    step when dt is 1), and `period` is in units of time. `amplitude` is the root of the summed
    variances late in the run. A divergent run has NaN, None and infinity for these.
    """

    verdict: Verdict
    reason: str
    exponent: float = np.nan
    exponent_error: float = np.nan
    period: float | None = None
    amplitude: float = np.inf
    diverged_at: int | None = None
    steps: int = 0


def long_run(system: System, input: Any = None, start: Any = None, seed: int = 0) -> LongRun:
    """Judges the run from `start` (by default the system's own) at a constant input.

    It lasts 20,000 steps, and up to 160,000 while it is chaotic or its course is unclear.
    """
    dynamics = Dynamics(system, input, start)
    return follow(dynamics, dynamics.start, np.random.default_rng(seed))[0]


def follow(
    dynamics: Dynamics,
    start: np.ndarray,
    rng: np.random.Generator,
    steps: int = STEPS,
    most_steps: int = MOST_STEPS,
) -> tuple[LongRun, np.ndarray]:
    """The fate of a run and its late states: for a fixed point, only that point."""
    states = _run_unless_at_rest(dynamics, start, steps)
    run, late = _judge(dynamics, states, rng)
    if run.verdict == "fixed point" and run.exponent * dynamics.system.dt > NEUTRAL:
        # Only an exactly balanced start stays on an unstable point, as zero does without a bias.
        nudge = 1e-6 * (1 + length(late[0])) * rng.normal(size=dynamics.size)
        states = dynamics.run(late + nudge, steps)[0]
        run, late = _judge(dynamics, states, rng)
        preface = "The run stopped on an unstable fixed point and was nudged off it. "
    else:
        preface = ""
    longest = min(most_steps, MOST_NUMBERS // dynamics.size)
    chaotic_until = 0
    # Chaos can be a transient, so it has to last through a run four times as long.
    while 2 * len(states) <= longest and (
        run.verdict == "undecided" or (run.verdict == "chaos" and len(states) < 4 * steps)
    ):
        chaotic_until = len(states) if run.verdict == "chaos" else chaotic_until
        states = np.concatenate([states, dynamics.run(states[-1:], len(states) + 1)[0, 1:]])
        run, late = _judge(dynamics, states, rng)
    if chaotic_until and run.verdict != "chaos":
        preface += f"A chaotic transient filled much of the first {chaotic_until:,} steps. "
    return replace(run, reason=preface + run.reason, steps=len(states)), late


def _run_unless_at_rest(dynamics: Dynamics, start: np.ndarray, steps: int) -> np.ndarray:
    """A large network's steps are dear, so its run ends early if it has plainly come to rest."""
    states = dynamics.run(start[None], steps // 10 if dynamics.size > LARGE else steps)[0]
    if len(states) == steps or _is_at_rest(states[len(states) // 2 :]):
        return states
    return np.concatenate([states, dynamics.run(states[-1:], steps - len(states) + 1)[0, 1:]])


def _is_at_rest(states: np.ndarray) -> bool:
    return bool(np.ptp(states, axis=0).max() <= 1e-11 * (1 + length(states[-1])))


def _judge(
    dynamics: Dynamics, states: np.ndarray, rng: np.random.Generator
) -> tuple[LongRun, np.ndarray]:
    if np.isnan(states[-1]).any():
        step = int(np.isnan(states).any(-1).argmax())
        otherwise = ", or became too stiff to integrate," * dynamics.is_flow
        reason = f"The run left for infinity{otherwise} at step {step:,}."
        return LongRun("divergent", reason, diverged_at=step), states[:0]
    late, dt = states[len(states) // 2 :], dynamics.system.dt
    tail = late[-len(states) // 10 :]
    amplitude = float(length(tail.std(0) * dynamics.scale))
    if rest := _resting_point(dynamics, late):
        point, rate, reason = rest
        return LongRun("fixed point", reason, rate / dt, 0.0, None, amplitude), point[None]
    if (escape := _slow_escape(states)) is not None:
        reason = f"The run left its early range a hundredfold at step {escape:,}, and still grows."
        return LongRun("divergent", reason, diverged_at=escape), states[:0]
    exponent, error, growth = leading_exponent(dynamics, late[-STEPS:], rng)
    period = dominant_period(late)
    verdict, reason = _kind_of_motion(late, period, exponent > 3 * error, growth)
    period = None if period is None else period * dt
    return LongRun(verdict, reason, exponent / dt, error / dt, period, amplitude), late


def _resting_point(dynamics: Dynamics, late: np.ndarray) -> tuple[np.ndarray, float, str] | None:
    """The fixed point that the run has reached or must reach, its slowest rate, and why."""
    recent = late[-len(late) // 5 :]
    points, speeds = descend(dynamics, recent.mean(0, keepdims=True))
    if not is_still(points, speeds)[0]:
        return None
    point, rate = points[0], float(dynamics.modes(points)[0, 0].real)
    if _is_at_rest(recent):
        return point, rate, "The run comes to rest."
    earlier, later = (length(part - point).max() for part in (late[: -len(recent)], recent))
    if later > 1.001 * earlier or not must_decay(dynamics, point, rate, thinned(recent, 128)[None]):
        return None
    return point, rate, f"The run decays to a stable point, by 1/e in {-1 / rate:,.0f} steps."


def must_decay(dynamics: Dynamics, point: np.ndarray, rate: float, runs: np.ndarray) -> np.ndarray:
    """For `(run, sample, state)`: whether the nonlinear terms are too weak to undo the decay."""
    offsets, fields = runs - point, dynamics.field(runs.reshape(-1, dynamics.size))
    linear = offsets @ dynamics.field_jacobian(point[None])[0].T
    nonlinear = length(fields.reshape(runs.shape) - linear).max(1)
    return (rate < -NEUTRAL) & (nonlinear < 0.05 * min(-rate, 1.0) * length(offsets).max(1))


def _slow_escape(states: np.ndarray) -> int | None:
    """The step at which a run that keeps growing left its early range far behind."""
    distances = length(states - states[0])
    reach = [part.max() for part in np.array_split(distances, 8)[3:]]
    early = length(states[:360].std(0))
    # The second bound spares a run that starts beside an unstable point and is still small.
    limit = max(100 * early, 10 * (1 + length(states[0])))
    growing = (np.diff(reach) > 0).all() and reach[-1] > 1.2 * reach[0]
    return int((distances > limit).argmax()) if growing and reach[-1] > limit else None


def _kind_of_motion(
    late: np.ndarray, period: float | None, separates: bool, growth: float
) -> tuple[Verdict, str]:
    spreads = np.array([_spread(part) for part in np.array_split(late, 4)])
    change, trend = np.ptp(spreads) / spreads.max(), np.sign(np.diff(spreads))
    if separates and growth > CHAOTIC_GROWTH and spreads[-1] > 0.2 * spreads.max():
        return "chaos", "Neighbouring runs separate exponentially, and the run stays bounded."
    if period is None:
        return "undecided", "The run still drifts, too slowly to tell where it leads."
    if len(late) < LEAST_CYCLES * period:
        return "undecided", "The run holds too few cycles to tell whether they last."
    if change > (1e-3 if abs(trend.sum()) == len(trend) else 0.1):
        course = "shrinks" if spreads[-1] < spreads[0] else "grows"
        return "undecided", f"The run oscillates, but its amplitude still {course}."
    if growth > CHAOTIC_GROWTH / 2:
        return "undecided", "Neighbouring runs separate, too slowly to tell chaos from oscillation."
    return "oscillation", "The amplitude is steady, and neighbouring runs do not separate."


def _spread(states: np.ndarray) -> float:
    """The amplitude under a smooth window, which hardly depends on where a cycle is cut."""
    weights = np.hanning(len(states)) ** 2
    weights /= weights.sum()
    return float(np.sqrt(weights @ length(states - weights @ states) ** 2))


def dominant_period(states: np.ndarray) -> float | None:
    """The period in steps of the highest spectral peak, if the run holds four such cycles."""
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
