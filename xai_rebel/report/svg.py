"""The geometry with which a page draws a chart: SVG paths, and places for the axes' numbers.

The paths fill a square that the page stretches to fit. Strokes and text keep their size.
"""

import numpy as np

from xai_rebel.report.charts import Chart, Limits, Mark

SIDE = 1000
# A long series keeps its extremes in each of this many columns, and anything else its beginning.
COLUMNS, MOST_POINTS = 500, 4000
TICKS = 4


def path(mark: Mark, limits: tuple[Limits, Limits]) -> str:
    """A dot is a stroke of no length, whose cap stays round however the square is stretched."""
    (left, right), (bottom, top) = limits
    with np.errstate(all="ignore"):
        x = (np.asarray(mark.x, float) - left) / (right - left)
        y = (top - np.asarray(mark.y, float)) / (top - bottom)
        points = (SIDE * np.column_stack([x, y])).clip(-100 * SIDE, 100 * SIDE).round()
    if mark.style != "line":
        distinct = np.unique(points[np.isfinite(points).all(1)], axis=0).astype(int)
        return "".join(f"M{x} {y}h0" for x, y in distinct.tolist())
    if len(points) > 4 * COLUMNS and (np.diff(x) > 0).all():
        points = _envelope(points)
    points = points[:MOST_POINTS]
    is_known = np.isfinite(points).all(1)
    stretches = np.split(points, np.flatnonzero(np.diff(is_known)) + 1)
    return "".join(_line(part) for part in stretches if len(part) and np.isfinite(part[0]).all())


def _line(points: np.ndarray) -> str:
    (x, y), steps = points[0].astype(int), np.diff(points.astype(int), axis=0)
    moves = " ".join(map(str, steps[steps.any(1)].ravel().tolist()))
    return f"M{x} {y}l{moves.replace(' -', '-') or '0 0'}"


def _envelope(points: np.ndarray) -> np.ndarray:
    firsts = np.linspace(0, len(points), COLUMNS, endpoint=False).astype(int)
    extremes = [pick.reduceat(points[:, 1], firsts) for pick in (np.fmin, np.fmax)]
    return np.column_stack([points[firsts, 0].repeat(2), np.column_stack(extremes).ravel()])


def ticks(limits: Limits, are_whole: bool = False) -> list[tuple[str, str]]:
    """Round numbers within the limits, each with its place."""
    low, high = limits
    rough = (high - low) / (TICKS + 1)
    decade = 10 ** np.floor(np.log10(rough))
    step = decade * next(factor for factor in (1, 2, 5, 10) if factor * decade >= rough * 0.999)
    step = max(step, 1.0) if are_whole else step
    values = step * np.arange(np.ceil(low / step), np.floor(high / step) + 1) + 0.0
    return [(f"{value:.12g}".replace("-", "−"), place(value, limits)) for value in values]


def place(value: float, limits: Limits) -> str:
    """How far along an axis the value lies, for CSS."""
    return f"{(value - limits[0]) / (limits[1] - limits[0]):.1%}"


def legend(charts: list[Chart]) -> list[Mark]:
    marks = {mark.label: mark for chart in charts for mark in chart.marks if mark.label}
    return list(marks.values())
