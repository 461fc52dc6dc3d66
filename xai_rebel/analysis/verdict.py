"""What one long run comes to: rest, oscillation, chaos or divergence."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from xai_rebel.analysis import own_units
from xai_rebel.analysis.dynamics import NEUTRAL, Dynamics, length, thinned
from xai_rebel.analysis.escape import course_of, departure
from xai_rebel.analysis.lyapunov import leading_exponent
from xai_rebel.analysis.motion import dominant_period, kind_of_motion, pace
from xai_rebel.analysis.rest import is_at_rest, resting_point
from xai_rebel.core.system import System

Verdict = Literal["fixed point", "oscillation", "chaos", "divergent", "undecided"]
SAMPLES = 20_000
# While the evidence is marginal the run doubles, up to this many samples and this many numbers.
MOST_SAMPLES, MOST_NUMBERS = 160_000, 4_000_000
CHANGES_OF_UNITS = 8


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


class Followed(NamedTuple):
    """A judged run. `late` holds its late states in the units of `dynamics`, which may be new:
    for a fixed point only that point, and none for a divergent run."""

    run: LongRun
    late: np.ndarray
    dynamics: Dynamics


def long_run(system: System, input: Any = None, start: Any = None, seed: int = 0) -> LongRun:
    """Judges the run from `start` (by default the system's own) at a constant input.

    It lasts until it is at rest or for 20,000 samples, and longer while it is chaotic or its
    course is unclear. The samples are spaced to suit the motion, whatever the system's `dt`.
    """
    return follow_in_own_units(Dynamics(system, input, start), np.random.default_rng(seed)).run


def follow(
    dynamics: Dynamics, start: np.ndarray, rng: np.random.Generator, samples: int, most_samples: int
) -> Followed:
    """Judges a run in the given units."""
    return _Run(dynamics, start, rng, samples, most_samples, changes_of_units=0).judged()


def follow_in_own_units(
    dynamics: Dynamics,
    rng: np.random.Generator,
    samples: int = SAMPLES,
    most_samples: int = MOST_SAMPLES,
) -> Followed:
    """Judges the run from the start, in the sizes and at the pace that it turns out to have."""
    dynamics = own_units.at_the_start(dynamics)
    return _Run(dynamics, dynamics.start, rng, samples, most_samples, CHANGES_OF_UNITS).judged()


class _Run:
    """A run that is carried on until it can be judged. `states` are its latest, evenly spaced."""

    def __init__(
        self,
        dynamics: Dynamics,
        start: np.ndarray,
        rng: np.random.Generator,
        samples: int,
        most_samples: int,
        changes_of_units: int,
    ) -> None:
        self.dynamics, self.rng, self.changes_left = dynamics, rng, changes_of_units
        self.samples, self.longest = samples, min(most_samples, MOST_NUMBERS // dynamics.size)
        # The time before `states`, and each variable's largest size so far, in the user's units.
        self.elapsed, self.peaks, self.is_nudged = 0.0, np.zeros(dynamics.size), False
        self.chaotic_until = 0
        self._begin(start)

    def judged(self) -> Followed:
        while True:
            run, late = self._judge()
            is_unstable = run.verdict == "fixed point" and run.exponent * self.dynamics.dt > NEUTRAL
            if is_unstable and self.is_nudged:
                reason = "It leaves that point too slowly to tell where it leads."
                run = replace(run, verdict="undecided", reason=reason)
            if self.changes_left and self._changed_units(run):
                continue
            if is_unstable and not self.is_nudged:
                # Only an exactly balanced start stays on such a point, as zero does without a bias.
                gap, self.is_nudged = 10 * self.dynamics.precision.gap * (1 + length(late[0])), True
                self._begin(late[0] + gap * self.rng.normal(size=self.dynamics.size))
            elif self._needs_longer(run):
                self._lengthen(2 * len(self.states))
            else:
                break
        preface = "The run stopped on an unstable fixed point and was nudged off it. "
        preface *= self.is_nudged
        if self.chaotic_until and run.verdict not in ("chaos", "undecided"):
            preface += (
                f"A chaotic transient filled much of the first {self.chaotic_until:,} steps. "
            )
        run = replace(run, reason=preface + run.reason, steps=self._steps())
        return Followed(run, late, self.dynamics)

    def _begin(self, start: np.ndarray) -> None:
        """Runs in stages, since the first often show rest, or that the step is too long."""
        self.states = start[None]
        for share in (10, 3) if self.dynamics.can_resample else (40, 20, 10, 5, 3):
            self._lengthen(max(self.samples // share, 64))
            late = self.states[len(self.states) // 2 :]
            if np.isnan(late[-1, 0]) or (is_at_rest(self.dynamics, late) and not self.is_nudged):
                return
            if self.changes_left and (finer := own_units.with_finer_samples(self.dynamics, late)):
                self._carry_on(finer, self.states[:1])
                return
        self._lengthen(self.samples)

    def _carry_on(self, dynamics: Dynamics, kept: np.ndarray) -> None:
        """Begins anew in other units, from the last of the states that are `kept`."""
        old, self.dynamics = self.dynamics, dynamics
        self.elapsed += (len(kept) - 1) * old.interval
        self.changes_left -= 1
        self._begin(kept[-1] * old.scale / dynamics.scale)

    def _lengthen(self, samples: int) -> None:
        if np.isfinite(self.states[-1, 0]):
            more = self.dynamics.run(self.states[-1:], samples - len(self.states) + 1)[0, 1:]
            self.states = np.concatenate([self.states, more])

    def _steps(self, samples: int | None = None) -> int:
        """The system's own steps up to a sample, by default up to the end."""
        time = (len(self.states) if samples is None else samples) * self.dynamics.interval
        return max(round((self.elapsed + time) / self.dynamics.given.dt), 1)

    def _needs_longer(self, run: LongRun) -> bool:
        if 2 * len(self.states) > self.longest:
            return False
        if run.verdict == "chaos":
            # Chaos can be a transient, so it has to last through a run four times as long.
            return len(self.states) < 4 * self.samples
        # Samples that skip steps are dear, and a drift that has outlasted them will outlast more.
        skips_steps = self.dynamics.interval > self.dynamics.given.dt
        return run.verdict == "undecided" and not (skips_steps and self._only_drifts(self.states))

    def _only_drifts(self, states: np.ndarray) -> bool:
        """Whether no variable goes round even twice."""
        return len(states) * pace(states, self.dynamics.precision.rest) < 4 * np.pi

    def _changed_units(self, run: LongRun) -> bool:
        """Carries on in other units, if the verdict may owe something to the present ones."""
        old, kept = self.dynamics, self.states
        if np.isnan(kept[-1, 0]):
            kept = kept[np.isfinite(kept[:, 0])]
            new = own_units.past_the_end(old, kept)
        elif run.verdict == "divergent":
            new = own_units.with_finer_samples(old, kept[len(kept) // 2 :])
        else:
            late = kept[len(kept) // 2 :]
            # Orders of magnitude show in a sample of the states, and in those of the first steps.
            sample = np.vstack([kept[:64], thinned(kept, 512)])
            self.peaks = np.maximum(self.peaks, abs(sample).max(0) * old.scale)
            new = own_units.with_fitting_scale(old, sample[-256:], self.peaks / old.scale)
            if new and not old.can_resample:  # its steps did not depend on the scale
                self.dynamics, self.states = new, kept * old.scale / new.scale
                self.changes_left -= 1
                return True
            is_loose = self.peaks < old.scale / own_units.MISFIT
            if new and (is_loose & (new.scale < old.scale)).any():
                kept = kept[:1]  # what followed was integrated too loosely
            if new is None and run.verdict != "fixed point":
                is_stuck = run.verdict == "undecided" and not self._needs_longer(run)
                new = own_units.with_finer_samples(old, late)
                new = new or own_units.with_coarser_samples(old, late, is_stuck)
        if new:
            self._carry_on(new, kept)
        return new is not None

    def _judge(self) -> tuple[LongRun, np.ndarray]:
        dynamics, states = self.dynamics, self.states
        if np.isnan(states[-1]).any():
            step = self._steps(int(np.isnan(states).any(-1).argmax()))
            otherwise = ", or became too stiff to integrate," * dynamics.is_flow
            reason = f"The run left for infinity{otherwise} at step {step:,}."
            return LongRun("divergent", reason, diverged_at=step), states[:0]
        late = states[len(states) // 2 :]
        amplitude = float(length(late[-len(states) // 10 :].std(0) * dynamics.scale))
        if rest := resting_point(dynamics, late):
            exponent, reason = rest.rate / dynamics.dt, "The run comes to rest."
            if not rest.is_reached:
                steps = -1 / (exponent * dynamics.given.dt)
                reason = f"The run decays to a stable point, by 1/e in {steps:,.0f} steps."
            return LongRun("fixed point", reason, exponent, 0.0, None, amplitude), rest.point[None]
        if (course := course_of(dynamics, states)) == "escapes":
            step = self._steps(departure(states))
            reason = f"The run still grows at step {step:,}, and no more slowly farther out."
            return LongRun("divergent", reason, diverged_at=step), states[:0]
        period = dominant_period(late)
        # A neighbour is followed for a short way only if the run merely drifts.
        stretch = late[-256 - 2000 // dynamics.every :] if self._only_drifts(late) else late
        separation = leading_exponent(dynamics, stretch, self.rng, period)
        verdict, reason = kind_of_motion(late, period, separation)
        if verdict == "chaos":
            self.chaotic_until = self._steps()
        if course == "drifts" and verdict != "undecided":
            verdict, reason = "undecided", "Beside its motion, the run drifts to no known end."
        exponent, error = (value / dynamics.interval for value in separation[:2])
        period = None if period is None else period * dynamics.interval
        return LongRun(verdict, reason, exponent, error, period, amplitude), late
