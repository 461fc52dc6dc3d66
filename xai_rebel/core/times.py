"""What time is called, and its unit when it comes as dates."""

import re
from typing import Any

import numpy as np

TIME_NAME = re.compile(
    r"(t|times?|timestamps?|years?|days?|seconds)"
    r"([ _]?[(\[].*|( in |[ _]| ?/ ?)([mµμun]?s|m?secs?|seconds|mins?|minutes|h|hours|days))?",
    re.I,
)


def in_seconds(times: Any) -> Any:
    """Dates and durations would otherwise pass for counts of nanoseconds."""
    if getattr(getattr(times, "dtype", None), "kind", "") not in ("M", "m"):
        return times
    # Without a dtype, dates that have a time zone would become objects.
    ticks = np.asarray(times, getattr(times.dtype, "base", None))
    return (ticks - np.fmin.reduce(ticks)) / np.timedelta64(1, "s")
