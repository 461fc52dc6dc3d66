"""The stability report of any System: fixed points, cycles, exponents and attractors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xai_rebel.analysis import attractors, lyapunov, wording
from xai_rebel.analysis.attractors import LimitSet
from xai_rebel.analysis.cycles import embedded_cycles
from xai_rebel.analysis.dynamics import LARGE, Dynamics, length
from xai_rebel.analysis.fixed_points import Search, find_fixed_points
from xai_rebel.analysis.orbits import distinct
from xai_rebel.analysis.records import Attractor, Cycle, FixedPoint, exponents_of
from xai_rebel.analysis.spectrum import spectrum
from xai_rebel.analysis.starts import EARLY_STEPS, checked_starts, newton_seeds, visited_states
from xai_rebel.analysis.verdict import LongRun, Verdict, follow
from xai_rebel.core.device import use_device
from xai_rebel.core.display import Displayed
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.progress import report_progress
from xai_rebel.core.system import Kind, System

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
    and `unresolved_share` divide the `starts` among them. `paths` holds the beginnings of a few
    runs for plotting, the own run first, as `(run, time, variable)`.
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
        return {"format": FORMAT, "verdict": self.verdict, **plain(parts)}

    def __str__(self) -> str:
        return wording.describe(self)


def stability(
    system: System,
    input: Any = None,
    seed: int = 0,
    *,
    start: Any = None,
    starts: Any = 64,
    device: str | None = None,
) -> Stability:
    """Finds and classifies the long-term behaviour of a network, map or flow at a constant input.

    `start` replaces the system's own. `starts` is how many states to draw around the run for the
    basin shares, or those states as `(start, variable)`; the search for fixed points and the
    cost grow with it.
    """
    with use_device(device):
        return _report(Dynamics(system, input, start), starts, seed)


def _report(dynamics: Dynamics, starts: Any, seed: int) -> Stability:
    system, rng = dynamics.system, np.random.default_rng(seed)
    report_progress("Running", 0.0)
    run, late = follow(dynamics, dynamics.start, rng)
    visited = visited_states(dynamics, late)
    trials = checked_starts(dynamics, starts, visited, rng)
    report_progress("Finding fixed points", 0.2)
    seeds = newton_seeds(dynamics, np.vstack([late[-1:], trials]), rng)
    fixed, slow, search = find_fixed_points(dynamics, seeds, rng)
    report_progress("Finding attractors", 0.5)
    known = [LimitSet.of(dynamics, orbit) for orbit in fixed if orbit.stable]
    own = attractors.limit_set(dynamics, run, late, rng)
    own_index = None if own is None else attractors.place(own, known)
    steps = int(np.clip(BASIN_WORK / dynamics.size**2, *BASIN_STEPS))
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
    shown = np.vstack([dynamics.start, trials[:8]])
    return Stability(
        kind=system.kind,
        dt=system.dt,
        variables=system.names,
        input=dynamics.input,
        starts=len(trials),
        seed=seed,
        run=run,
        spread=float(length(visited.std(0) * dynamics.scale)),
        lyapunov=exponents / system.dt,
        lyapunov_error=errors / system.dt,
        kaplan_yorke=lyapunov.kaplan_yorke(exponents, errors, dynamics.size),
        fixed_points=tuple(FixedPoint.of(dynamics, orbit) for orbit in fixed),
        slow_points=tuple(FixedPoint.of(dynamics, orbit) for orbit in slow),
        search=search,
        cycles=tuple(Cycle.of(dynamics, orbit) for orbit in distinct(orbits) if orbit.period),
        attractors=tuple(sorted(reached, key=lambda attractor: -attractor.share)),
        diverged_share=float(np.mean(labels == attractors.DIVERGED)),
        unresolved_share=float(np.mean(labels == attractors.UNRESOLVED)),
        paths=dynamics.run(shown, EARLY_STEPS, rough=True) * dynamics.scale,
    )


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
    steps = SPECTRUM_WORK / dynamics.size**3
    if own and own.chaos_rate:
        steps = min(steps, SPECTRUM_GROWTH / (own.chaos_rate * dynamics.system.dt))
    steps = int(np.clip(steps, *SPECTRUM_STEPS))
    exponents, errors = spectrum(dynamics, late[-steps:], rng, count)
    exponents[: len(exact)], errors[: len(exact)] = exact, 0.0
    return exponents, errors
