"""The stability report of any System: fixed points, cycles, exponents and attractors."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from xai_rebel.analysis import attractors, lyapunov, wording
from xai_rebel.analysis import starts as origins
from xai_rebel.analysis.attractors import LimitSet
from xai_rebel.analysis.cycles import embedded_cycles
from xai_rebel.analysis.dynamics import LARGE, Dynamics, length, thinned
from xai_rebel.analysis.fixed_points import Search, find_fixed_points
from xai_rebel.analysis.motion import CHAOTIC_GROWTH
from xai_rebel.analysis.newton import descend
from xai_rebel.analysis.orbits import distance_to, distinct, resolution
from xai_rebel.analysis.records import Attractor, Cycle, FixedPoint, exponents_of
from xai_rebel.analysis.spectrum import spectrum
from xai_rebel.analysis.verdict import LongRun, Verdict, follow_in_own_units
from xai_rebel.core.data_fit import DataFit, fit_entries
from xai_rebel.core.device import use_device
from xai_rebel.core.display import Displayed
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.progress import report_progress
from xai_rebel.core.system import Kind, System

Origin = Literal["run", "attractors", "trials", "given"]
# The runs for the basins stop at this cost in steps × size², within these steps.
BASIN_WORK, BASIN_STEPS = 2e8, (2048, 8192)
EXPONENTS_OF_LARGE = 16
# The spectrum stops at this cost in steps × size³, or after this many e-folds, within these steps.
SPECTRUM_WORK, SPECTRUM_GROWTH, SPECTRUM_STEPS = 8e7, 5000, (4000, 40_000)


@dataclass(frozen=True, eq=False)
class Stability(Displayed):
    """Everything is in the system's units; rates are per unit of time, which is a step if dt is 1.

    `run`, `verdict`, `lyapunov` and `kaplan_yorke` describe the run from the system's own start,
    and `spread` is the size of the region it visits. The attractors' shares, `diverged_share`
    and `unresolved_share` divide the `starts` among them, and hold only for starts drawn as
    `starts_from` says. `paths` holds the beginnings of a few runs for plotting, the own run first,
    as `(run, time, variable)`. Its samples, and those of moving attractors, are `interval` apart:
    that is `dt`, unless `dt` is too fine or too coarse for the motion.
    """

    kind: Kind
    dt: float
    variables: tuple[str, ...]
    input: np.ndarray
    starts: int
    seed: int
    run: LongRun
    spread: float
    lyapunov: np.ndarray
    lyapunov_error: np.ndarray
    kaplan_yorke: float | None
    fixed_points: tuple[FixedPoint, ...]
    slow_points: tuple[FixedPoint, ...]
    search: Search
    cycles: tuple[Cycle, ...]
    attractors: tuple[Attractor, ...]
    diverged_share: float
    unresolved_share: float
    paths: np.ndarray
    starts_from: Origin = "run"
    interval: float | None = None
    data_fit: DataFit | None = None

    @property
    def verdict(self) -> Verdict:
        return self.run.verdict

    def to_dict(self) -> dict[str, Any]:
        """Leaves out `paths`, and keeps at most 32 samples of each cycle and attractor."""
        parts = {name: value for name, value in vars(self).items() if name != "paths"}
        for name in ("cycles", "attractors"):
            parts[name] = [
                replace(x, states=x.states[:: -(-len(x.states) // 32)]) for x in parts[name]
            ]
        about = {"format": FORMAT, "verdict": self.verdict}
        return about | plain(parts) | fit_entries(self.data_fit)

    def __str__(self) -> str:
        return wording.describe(self)


def stability(
    system: System,
    input: Any = None,
    seed: int = 0,
    *,
    start: Any = None,
    starts: Any = 64,
    visited: Any = None,
    guesses: Any = None,
    device: str | None = None,
) -> Stability:
    """Finds and classifies the long-term behaviour of a network, map or flow at a constant input.

    `start` replaces the system's own. `starts` is how many states to draw around the run for the
    basin shares, or those states as `(start, variable)`; the search for fixed points and the
    cost grow with it. `visited` are states of real trials, as `(state, variable)`: the search
    also sets out from them, and the starts are drawn from them. `guesses` are states in the same
    layout that may be near fixed points.
    """
    with use_device(device):
        return _report(Dynamics(system, input, start), starts, visited, guesses, seed)


def unlisted_fixed_points(report: Stability, system: System, guesses: np.ndarray) -> np.ndarray:
    """The fixed points that Newton's method reaches from `guesses`, but that the report lacks."""
    if report.search.complete or report.search.left_out:
        return guesses[:0]
    dynamics = Dynamics(system, report.input)
    points, speeds = guesses / dynamics.scale, np.full(len(guesses), np.inf)
    # Full Jacobians of a large system are kept for the guesses that do not arrive without.
    for krylov in (True, False) if dynamics.size > LARGE else (False,):
        moving = ~dynamics.is_still(points, speeds)
        points[moving], speeds[moving] = descend(dynamics, points[moving], 30, krylov)
    points = points[dynamics.is_still(points, speeds)]
    for listed in report.fixed_points:
        members = listed.members / dynamics.scale
        reach = resolution(members) + 100 * dynamics.precision.same * (1 + length(members[0]))
        points = points[distance_to(members, points) > reach]
    return points * dynamics.scale


def _report(dynamics: Dynamics, starts: Any, recorded: Any, guesses: Any, seed: int) -> Stability:
    system, rng = dynamics.given, np.random.default_rng(seed)
    report_progress("Running", 0.0)
    run, late, dynamics = follow_in_own_units(dynamics, rng)
    if run.verdict == "fixed point" and (dynamics.scale < dynamics.given_scale).any():
        # That one run stayed small says nothing about where the other attractors are.
        wider = dynamics.in_units(np.maximum(dynamics.scale, dynamics.given_scale))
        late, dynamics = late * dynamics.scale / wider.scale, wider
    visited = origins.visited_states(dynamics, late)
    trials = origins.checked_starts(dynamics, starts, visited, rng)
    real = trials[:0]
    if recorded is not None:
        real = thinned(origins.checked_states(dynamics, recorded, "visited states"), len(trials))
    if guesses is not None:
        guesses = origins.checked_states(dynamics, guesses, "guesses")
    report_progress("Finding fixed points", 0.2)
    scattered = trials[: max(len(trials) - len(real), len(trials) // 4)]
    seeds = origins.newton_seeds(dynamics, np.vstack([late[-1:], real, scattered]), rng)
    fixed, slow, search = find_fixed_points(dynamics, seeds, rng, guesses)
    report_progress("Finding attractors", 0.5)
    known = [LimitSet.of(dynamics, orbit) for orbit in fixed if orbit.stable]
    own = attractors.limit_set(dynamics, run, late, rng)
    own_index = None if own is None else attractors.place(own, known)
    starts_from: Origin = "run" if origins.is_count(starts) else "given"
    if starts_from == "run" and len(real):
        starts_from, trials = "trials", real
    elif starts_from == "run" and len(known) > 1:
        centres = np.array([found.states.mean(0) for found in known])
        if (wider_trials := origins.spread_among(trials, centres, rng)) is not None:
            starts_from, trials = "attractors", wider_trials
    steps = int(np.clip(BASIN_WORK / (dynamics.size * dynamics.every) ** 2, *BASIN_STEPS))
    labels = attractors.assign(dynamics, trials, known, steps, rng)
    orbits = [found.orbit for found in known if found.orbit]
    for found in known:
        orbits += embedded_cycles(dynamics, found.states) if found.chaos_rate else []
    report_progress("Measuring exponents", 0.8)
    exponents, errors = _spectrum(dynamics, own, late, rng)
    reached = [
        Attractor.of(dynamics, found, float(np.mean(labels == index)), index == own_index)
        for index, found in enumerate(known)
    ]
    fixed += [o for o in orbits if not o.period and not any(f.coincides(o) for f in fixed)]
    return Stability(
        kind=system.kind,
        dt=system.dt,
        variables=system.names,
        input=dynamics.input,
        starts=len(trials),
        seed=seed,
        run=run,
        spread=float(length(visited.std(0) * dynamics.scale)),
        lyapunov=exponents / dynamics.dt,
        lyapunov_error=errors / dynamics.dt,
        kaplan_yorke=lyapunov.kaplan_yorke(exponents, errors, dynamics.size),
        fixed_points=tuple(FixedPoint.of(dynamics, orbit) for orbit in fixed),
        slow_points=tuple(FixedPoint.of(dynamics, orbit) for orbit in slow),
        search=search,
        cycles=tuple(Cycle.of(dynamics, orbit) for orbit in distinct(orbits) if orbit.period),
        attractors=tuple(sorted(reached, key=lambda attractor: -attractor.share)),
        diverged_share=float(np.mean(labels == attractors.DIVERGED)),
        unresolved_share=float(np.mean(labels == attractors.UNRESOLVED)),
        paths=_paths(dynamics, trials),
        starts_from=starts_from,
        interval=dynamics.interval,
        data_fit=system.data_fit,
    )


def _paths(dynamics: Dynamics, trials: np.ndarray) -> np.ndarray:
    """They are only drawn, but for a large system they would be most of a saved result."""
    count, precision = (8, np.float64) if dynamics.size <= LARGE else (3, np.float32)
    shown = np.vstack([dynamics.start, trials[:count]])
    return (dynamics.run(shown, origins.EARLY_STEPS, rough=True) * dynamics.scale).astype(precision)


def _spectrum(
    dynamics: Dynamics, own: LimitSet | None, late: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Exponents per step and their errors: from multipliers where those give them, else by QR."""
    if not len(late):
        return np.empty(0), np.empty(0)
    orbit = own.orbit if own else None
    exact = exponents_of(dynamics, orbit) if orbit else np.empty(0)
    # Rounding hides multipliers that are many orders below the largest.
    exact = exact[exact * orbit.period > -20] if orbit else exact
    count = dynamics.size if dynamics.size <= LARGE else EXPONENTS_OF_LARGE
    if len(exact) >= count:
        return exact, np.zeros(len(exact))
    steps, (fewest, most) = SPECTRUM_WORK / dynamics.size**3, SPECTRUM_STEPS
    if own and own.chaos_rate:
        e_fold = 1 / (own.chaos_rate * dynamics.interval)
        steps = min(steps, SPECTRUM_GROWTH * e_fold)
        # Weak chaos shows only in as long a stretch as the verdict had.
        fewest = max(fewest, int(4 * CHAOTIC_GROWTH * e_fold))
    sample = late[-max(int(min(steps, most)), fewest) :]
    exponents, errors = spectrum(dynamics, sample, rng, count)
    if own and own.run and own.run.verdict == "oscillation" and exponents[0] > 0:
        # No exponent of an oscillation is positive: that is shear, or where the cycle was cut.
        errors = np.maximum(errors, exponents)
    exponents[: len(exact)], errors[: len(exact)] = exact, 0.0
    return exponents, errors
