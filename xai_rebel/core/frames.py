"""Takes DataFrames apart into trials and times, by the roles of their columns."""

from typing import Any

import pandas as pd

from xai_rebel.core.columns import Columns
from xai_rebel.core.errors import InputError
from xai_rebel.core.roles import Roles, assign_roles


def split_frames(
    frames: list[pd.DataFrame], dt: float | None, times: Any, inputs: Any
) -> tuple[list[pd.DataFrame], Any, Any]:
    """The variables, times and inputs of each trial. Given times replace a column of them."""
    trials, clocks, rows = [], [], []
    for frame in frames:
        found = Columns.of_frame(frame)
        roles = _roles(found, dt, times is not None)
        labels = [found.labels[k] for k in roles.variables]
        is_named = not all(label.isdecimal() for label in labels)
        for part in roles.trials:
            variables = part[roles.variables]
            trials.append(variables.set_axis(labels, axis=1) if is_named else variables)
            clocks += [] if roles.time is None else [part[roles.time].to_numpy()]
            rows.append(part.index.to_numpy() - 1)
    if len(frames) == 1 and len(trials) > 1:
        times, inputs = (_by_trial(values, rows) for values in (times, inputs))
    if times is None and 0 < len(clocks) < len(trials):
        raise InputError("Only some of the trials have a time column: give all the same columns.")
    return trials, (clocks or None) if times is None else times, inputs


def _roles(found: Columns, dt: float | None, has_times: bool) -> Roles:
    try:
        return assign_roles(found, dt, has_times=has_times)
    except InputError as error:
        if "--" not in str(error):
            raise
        raise InputError(
            f"{error} In Python these are keywords of read_series, whose result you can pass here."
        ) from None


def _by_trial(values: Any, rows: list[Any]) -> Any:
    """Divides what has a row for each of the frame's, and leaves anything else to be checked."""
    if not getattr(values, "ndim", 0) or len(values) != sum(map(len, rows)):
        return values
    return [getattr(values, "iloc", values)[own] for own in rows]
