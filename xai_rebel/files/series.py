"""Gives a table's columns their roles: time, trial, variables and inputs."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from xai_rebel.core.errors import InputError
from xai_rebel.core.trajectories import Trajectories, as_trajectories
from xai_rebel.files.tables import MISSING, NUMBER, read_table

TIME_NAME = re.compile(
    r"(t|times?|timestamp|years?|days?|seconds)([ _]?([(\[].*|[mu]?s|sec))?", re.I
)
TRIAL_NAME = re.compile(r"(trial|run)s?([ _]?id)?", re.I)
INDEX_NAME = re.compile(r"|index|idx|id|unnamed: 0|row|sample|step|scan|frame", re.I)
MOST_COLUMNS = 2000

Label = str | int


def read_series(
    path: str | Path,
    *,
    dt: float | None = None,
    columns: Sequence[str] = (),
    drop: Sequence[str] = (),
    inputs: Sequence[str] = (),
    time: str | None = None,
    trial: str | None = None,
    array: str | None = None,
    transpose: bool = False,
    default_dt: float | None = None,
) -> Trajectories:
    """Reads text, xlsx, npy, npz or mat with one row per sample.

    Columns are named in any letter case, or numbered from 1. `array` names the array or sheet
    in a file with several. `default_dt` applies when there is neither `dt` nor a time column.
    """
    table = read_table(Path(path), array, transpose)
    if table.shape[1] > min(len(table), MOST_COLUMNS):
        raise InputError(
            f"With {len(table)} samples of {table.shape[1]} variables the file looks transposed: "
            f"{'leave out' if transpose else 'pass'} --transpose."
        )
    labels, table = list(table.columns), table.set_axis(range(table.shape[1]), axis=1)
    chosen, dropped, driving = (
        [_place(labels, n) for n in names] for names in (columns, drop, inputs)
    )
    free = [k for k in table if k not in chosen + dropped + driving]
    trial_at = _place(labels, trial) if trial else _named(labels, free, TRIAL_NAME)
    parts = (
        [table]
        if trial_at is None
        else [part for _, part in table.groupby(trial_at, sort=False, dropna=False)]
    )
    free = [k for k in free if k != trial_at and not _is_index(labels[k], table[k], parts, dt)]
    time_at = _place(labels, time) if time else _time_column(labels, free, parts, dt)
    variables = chosen or [k for k in free if k != time_at]
    if not variables:
        raise InputError("No column is left to fit: name the variables with --columns.")
    for k in (*variables, *driving, *([] if time_at is None else [time_at])):
        _check_numeric(labels[k], table[k])
    if time_at is None and not (dt or default_dt):
        raise InputError("The file has no time column: pass --dt, or name one with --time.")
    data = as_trajectories(
        [part[variables].to_numpy(float) for part in parts],
        default_dt if dt is None else dt,
        times=None if time_at is None else [part[time_at].to_numpy(float) for part in parts],
        inputs=[part[driving].to_numpy(float) for part in parts] if driving else None,
        names=_names(labels, variables),
        input_names=_names(labels, driving),
    )
    if dt is not None and not np.isclose(data.dt, dt, rtol=0.01):
        raise InputError(
            f"The time column advances by {data.dt:g} but --dt is {dt:g}: "
            "leave out --dt, or --drop that column."
        )
    return data


def _place(labels: list[Label], name: str) -> int:
    texts = [str(label) for label in labels]
    for matches in ([t == name for t in texts], [t.lower() == name.lower() for t in texts]):
        if sum(matches) == 1:
            return matches.index(True)
    if name.isdecimal() and 1 <= int(name) <= len(labels):
        return int(name) - 1
    raise InputError(f"No single column is named {name!r}: choose from {', '.join(texts[:40])}.")


def _named(labels: list[Label], free: list[int], pattern: re.Pattern[str]) -> int | None:
    return next((k for k in free if pattern.fullmatch(str(labels[k]))), None)


def _names(labels: list[Label], places: list[int]) -> list[str] | None:
    names = [str(labels[k]) for k in places]
    return None if all(name.isdecimal() for name in names) else names


def _is_index(label: Label, column: pd.Series, parts: list[pd.DataFrame], dt: float | None) -> bool:
    """A row counter says nothing; without a header it is taken for time unless dt is given."""
    counts = column.dtype == float and all(
        (part[column.name].diff()[1:] == 1).all() for part in parts
    )
    return counts and bool(INDEX_NAME.fullmatch(str(label)) or (label == 1 and dt is not None))


def _time_column(
    labels: list[Label], free: list[int], parts: list[pd.DataFrame], dt: float | None
) -> int | None:
    def steps(k: int) -> np.ndarray:
        is_numeric = parts[0][k].dtype == float
        return np.concatenate([np.diff(part[k]) for part in parts]) if is_numeric else np.ones(1)

    for k in free:
        # A lone T that goes up and down is a temperature or the like.
        if TIME_NAME.fullmatch(str(labels[k])) and (labels[k] != "T" or (steps(k) > 0).all()):
            return k
    if len(free) < 2 or free[0] != 0 or parts[0][0].dtype != float or not (steps(0) > 0).all():
        return None
    # A growing variable increases too, but not in nearly equal steps.
    even = np.isclose(steps(0), dt or np.median(steps(0)), rtol=0.02).mean() > 0.9
    return 0 if even and (labels[0] in (1, "") or dt is not None) else None


def _check_numeric(label: Label, column: pd.Series) -> None:
    if column.dtype == object:
        is_text = [not (NUMBER.fullmatch(cell) or cell.lower() in MISSING) for cell in column]
        line, cell = next(iter(column[is_text].items()))
        raise InputError(
            f"Column {label} holds {cell!r} on line {line}, which is not a number: "
            "correct it, or --drop the column."
        )
