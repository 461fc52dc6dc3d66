"""A stability report as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from xai_rebel.analysis.records import Attractor, Cycle, FixedPoint
from xai_rebel.core.data_fit import fit_lines

if TYPE_CHECKING:
    from xai_rebel.analysis.stability import Stability

LISTED = 12
STARTS_FROM = {
    "run": "starts around the run",
    "attractors": "starts spread among them",
    "trials": "starts from the states of real trials",
    "given": "given starts",
}


def describe(report: Stability) -> str:
    unit = time_unit(report)
    at = f" at input {_numbers(report.input)}" if report.input.any() else ""
    lines = [f"Verdict{at}: {report.verdict}. {report.run.reason}", *fit_lines(report.data_fit)]
    if len(report.lyapunov):
        pairs = zip(report.lyapunov[:4], report.lyapunov_error, strict=False)
        shown = ", ".join(with_error(*pair) for pair in pairs)
        lines.append(f"Lyapunov exponents per {unit}: {shown}{', …' * (len(report.lyapunov) > 4)}")
    if report.kaplan_yorke:
        lines.append(f"Kaplan-Yorke dimension: {report.kaplan_yorke:.2f}")
    rest = {"diverge": report.diverged_share, "have not arrived anywhere": report.unresolved_share}
    lines += _section(
        f"Attractors, with their share of {report.starts} {STARTS_FROM[report.starts_from]}",
        [_attractor(attractor, unit) for attractor in report.attractors]
        + [f"{share:4.0%}  {fate}" for fate, share in rest.items() if share],
    )
    points = [_point(point, point.type, unit) for point in report.fixed_points]
    stable = sum(point.stable for point in report.fixed_points)
    if points:
        lines += _section(f"Fixed points: {len(points)}, {stable} stable. {report.search}", points)
    else:
        outcome = "there are none" if report.search.complete else "the search did not converge"
        lines += ["", f"Fixed points: {outcome}. {report.search}"]
    slow = [_point(point, f"speed {point.speed:.2g}", unit) for point in report.slow_points]
    lines += _section("Slow points", slow)
    return "\n".join(lines + _section("Cycles", [_cycle(c, unit) for c in report.cycles]))


def time_unit(report: Stability) -> str:
    return "step" if report.kind == "map" and report.dt == 1 else "time unit"


def with_error(value: float, error: float) -> str:
    if not error > 1e-7 * abs(value):
        return f"{value if abs(value) > 1e-13 else 0:.4g}"
    digits = max(0, 1 - int(np.floor(np.log10(error))))
    return (
        f"{value:.{digits}f} ± {error:.{digits}f}" if digits < 8 else f"{value:.2g} ± {error:.0e}"
    )


def _section(title: str, rows: Sequence[str]) -> list[str]:
    more = [f"… and {len(rows) - LISTED} more"] if len(rows) > LISTED else []
    return ["", title, *(f"  {row}" for row in (*rows[:LISTED], *more))] if rows else []


def _attractor(attractor: Attractor, unit: str) -> str:
    text = f"{attractor.share:4.0%}  {attractor.type}"
    if len(attractor.states) == 1:
        text += f" at {_numbers(attractor.states[0])}"
    elif "fixed" not in attractor.type:
        text += f", amplitude {attractor.amplitude:.3g}"
        text += f", main period {attractor.period:.5g} {unit}s" if attractor.period else ""
    return text + " (reached from the start)" * attractor.reached_from_start


def _point(point: FixedPoint, label: str, unit: str) -> str:
    text = f"{label} {'through' if point.dimension else 'at'} {_numbers(point.state)}"
    if point.unstable_directions:
        text += f", {point.unstable_directions} unstable"
    modes = np.flatnonzero(np.isfinite(point.time_constants) | (point.frequencies > 0))
    for mode in modes[:1]:
        # The time constant of a neutral mode is that of rounding errors.
        is_neutral = point.type == "non-hyperbolic point" and not point.unstable_directions
        if np.isfinite(point.time_constants[mode]) and not is_neutral:
            text += f", time constant {point.time_constants[mode]:.3g} {unit}s"
        text += f", period {1 / point.frequencies[mode]:.4g}" if point.frequencies[mode] else ""
    return text


def _cycle(cycle: Cycle, unit: str) -> str:
    largest = abs(cycle.multipliers[0])
    nature = "stable" if cycle.stable else "unstable" if largest > 1.000001 else "neutral"
    return (
        f"{nature} {cycle.type.removeprefix('neutral ')}, period {cycle.period:.6g} {unit}s, "
        f"Floquet multipliers of size {_numbers(abs(cycle.multipliers), 1e-8)}"
    )


def _numbers(values: np.ndarray, noise: float = 1e-12) -> str:
    cleaned = np.where(abs(values) < noise, 0.0, values)
    return f"({', '.join(f'{value:.3g}' for value in cleaned[:3])}{', …' * (len(values) > 3)})"
