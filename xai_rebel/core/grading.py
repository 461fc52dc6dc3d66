"""Errors as a reader sees them. This module loads without torch."""

import math


def r_squared(error: float) -> str:
    """1 − error for reading, rounded down so that it never flatters."""
    return f"R² {r_squared_value(error)}" if math.isfinite(error) else "diverges"


def r_squared_value(error: float) -> str:
    """Without the symbol. Far below zero, the figure would only tell how far a run has strayed."""
    if not math.isfinite(error):
        return "diverges"
    if error > 2:
        return "below -1"
    error = max(error, 1e-9)
    digits = min(max(math.ceil(-math.log10(error)) + 1, 2), 6)
    return f"{math.floor((1 - error) * 10**digits) / 10**digits:.{digits}f}"
