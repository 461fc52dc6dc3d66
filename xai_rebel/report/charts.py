"""What a figure shows, apart from how it is drawn.

A page draws these itself (`svg`), which is quick and keeps text legible at any width. The same
charts become Matplotlib figures for a paper (`canvas`).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

# Okabe and Ito's colours, which stay distinct under colour blindness.
BLUE, ORANGE, GREEN, PINK, YELLOW, SKY = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
)
PALETTE = BLUE, GREEN, PINK, YELLOW, SKY
BLACK, DARK, GREY, FAINT = "#000000", "#4d4d4d", "#737373", "#c7c7c7"
MARGIN = 0.05
Limits = tuple[float, float]


@dataclass(frozen=True)
class Mark:
    """A line, which NaN interrupts, or points. `size` is its width, or their diameter."""

    x: Any
    y: Any
    colour: str
    size: float
    label: str = ""
    style: Literal["line", "dots", "squares"] = "line"
    is_hollow: bool = False


@dataclass(frozen=True)
class Chart:
    """Marks on one pair of axes, the first lowest. `events` are named places on the x axis."""

    marks: list[Mark]
    xlabel: str
    ylabel: str
    title: str = ""
    xlim: Limits | None = None
    ylim: Limits | None = None
    is_square: bool = False
    counts_along_x: bool = False
    events: tuple[tuple[float, str], ...] = ()

    @property
    def limits(self) -> tuple[Limits, Limits]:
        """Those that were given, and otherwise wide enough for every mark."""
        return (
            self.xlim or around(*(mark.x for mark in self.marks)),
            self.ylim or around(*(mark.y for mark in self.marks)),
        )


@dataclass(frozen=True)
class Heatmap:
    """Signed `values` as `(row, column)`, on one scale of colour."""

    rows: list[str]
    columns: list[str]
    values: np.ndarray
    rows_left_out: int = 0

    @cached_property
    def top(self) -> float:
        return float(abs(self.values[np.isfinite(self.values)]).max(initial=0.0)) or 1.0

    def text(self, value: float) -> str:
        """All cells share their decimals, which give the largest two or three digits."""
        decimals = math.ceil(1.5 - math.log10(self.top))
        return f"{value:z.{decimals}f}" if 0 <= decimals <= 5 else f"{value:.2g}"


def around(*arrays: Any, margin: float = MARGIN) -> Limits:
    """The range of the finite values with a margin, which is never empty."""
    values = np.concatenate([np.empty(0), *map(np.ravel, arrays)])
    values = values[abs(values) < 1e300]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    size = max(abs(low), abs(high))
    room = margin * (high - low) if high - low > 1e-9 * size else MARGIN * size or 1.0
    return low - room, high + room
