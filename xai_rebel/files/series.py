"""From a file or a DataFrame to Trajectories."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.core.trajectories import Trajectories, as_trajectories, in_seconds
from xai_rebel.files.arrays import array_table, check_upright
from xai_rebel.files.cells import MISSING, NUMBER
from xai_rebel.files.roles import TRIAL_NAME, Columns
from xai_rebel.files.tables import read_table

Name = str | int


def read_series(
    source: str | PathLike[str] | pd.DataFrame | np.ndarray | Tensor,
    *,
    dt: float | None = None,
    columns: Sequence[Name] = (),
    drop: Sequence[Name] = (),
    inputs: Sequence[Name] = (),
    time: Name | None = None,
    trial: Name | None = None,
    array: str | None = None,
    transpose: bool = False,
    default_dt: float | None = None,
) -> Trajectories:
    """Reads text, xlsx, npy, npz, mat, an array or a DataFrame with one row per sample.

    Columns are named in any letter case, or numbered from 1. `array` names the array or sheet
    in a file with several. `default_dt` applies when there is neither `dt` nor a time column.
    """
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source.T if transpose else source)
    elif isinstance(source, np.ndarray | Tensor):
        table = array_table(
            source.numpy(force=True) if isinstance(source, Tensor) else source, transpose
        )
    else:
        table = read_table(Path(source), array, transpose)
    labels = list(map(str, table.columns))
    if not columns or labels[-1].isdecimal():
        check_upright(table.shape, transpose)
    found = Columns(table.set_axis(range(len(labels)), axis=1), labels)
    chosen, dropped, driving = (
        [found.place(name) for name in ([names] if isinstance(names, str) else names)]
        for names in (columns, drop, inputs)
    )
    time_at, trial_at = (None if name is None else found.place(name) for name in (time, trial))
    taken = [k for k in (*chosen, *dropped, *driving, time_at, trial_at) if k is not None]
    if twice := [k for k in taken if taken.count(k) > 1]:
        raise InputError(f"Column {labels[twice[0]]} is named twice: give it one role.")
    free = [k for k in range(len(labels)) if k not in taken]
    if trial_at is None:
        trial_at = next(iter(found.named(TRIAL_NAME, free)), None)
    counters = found.row_numbers(free, trial_at, dt is not None)
    free = [k for k in free if k not in (trial_at, *counters)]
    if time_at is None:
        time_at = _time_column(found, free, trial_at, dt, bool(chosen))
    variables = chosen or [k for k in free if k != time_at]
    if not variables:
        raise InputError("No column is left to fit: name the variables with --columns.")
    for k in (*variables, *driving):
        _check_numbers(found, k)
    if time_at is not None:
        _check_times(found, time_at, trial_at)
    elif dt is None and default_dt is None:
        raise InputError("The file has no time column: pass --dt, or name one with --time.")
    else:
        _check_unbroken(found, counters, trial_at, table.attrs.get("empty_line"))
    parts = _trials(found, trial_at)
    data = as_trajectories(
        [part[variables].to_numpy(float) for part in parts],
        default_dt if dt is None else dt,
        times=None if time_at is None else [part[time_at].to_numpy(float) for part in parts],
        inputs=[part[driving].to_numpy(float) for part in parts] if driving else None,
        names=_names(labels, variables),
        input_names=_names(labels, driving),
    )
    if time_at is not None and dt is not None and not np.isclose(data.dt, dt, rtol=0.01, atol=0):
        raise InputError(
            f"Column {labels[time_at]} is taken for time, and advances by {data.dt:g} where --dt "
            f"is {dt:g}: leave out --dt, or --drop that column."
        )
    return data


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """The index becomes a column. Dates and durations become seconds."""

    def numbers(column: pd.Series) -> pd.Series:
        if column.dtype.kind in "Mm":
            return pd.Series(in_seconds(column), column.index, name=column.name)
        return column.astype(float if column.dtype.kind in "fiub" else str)

    if frame.empty:
        raise InputError("The DataFrame is empty: give one row per sample.")
    if not frame.index.equals(pd.RangeIndex(len(frame))):
        nameless = "time" if frame.index.dtype.kind in "Mm" else ""
        names = [name or nameless for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    table = pd.concat([numbers(column) for _, column in frame.items()], axis=1)
    return table.set_axis(range(1, len(table) + 1))


def _time_column(
    found: Columns, free: list[int], trial: int | None, dt: float | None, is_chosen: bool
) -> int | None:
    if (named := found.time(free, trial)) is not None:
        return named
    clock = found.clock(free, trial) if is_chosen or len(free) > 1 else None
    if clock is None or found.labels[clock] == "" or found.labels[clock].isdecimal():
        return clock
    if dt is not None and np.isclose(found.steps(clock, trial).median(), dt, rtol=0.01, atol=0):
        return clock
    if is_chosen:
        return None
    raise InputError(
        f"Column {found.labels[clock]} rises in even steps, as time does: "
        "name it in --time, --drop or --columns."
    )


def _names(labels: list[str], places: list[int]) -> list[str] | None:
    names = [labels[k] for k in places]
    return None if all(name.isdecimal() for name in names) else names


def _trials(found: Columns, trial: int | None) -> list[pd.DataFrame]:
    if trial is None:
        return [found.table]
    parts = [part for _, part in found.table.groupby(trial, sort=False, dropna=False)]
    for part in parts:
        if len(part) < 2 or str(part[trial].iloc[0]) in ("", "nan"):
            raise InputError(
                f"Line {part.index[0]} shares its {found.labels[trial]} with no other line, or "
                "has none: fill in that column, or remove the line."
            )
    return parts


def _check_numbers(found: Columns, k: int) -> None:
    column = found.table[k]
    if column.dtype == float:
        wrong = column[np.isinf(column)]
    else:
        is_text = [not (NUMBER.fullmatch(cell) or cell.lower() in MISSING) for cell in column]
        wrong = column[is_text] if any(is_text) else column
    for line, cell in wrong.items():
        raise InputError(
            f"Column {found.labels[k]} holds {cell!r} on line {line}, which is not a finite "
            "number: correct it, or name the column in --drop or --trial."
        )


def _check_times(found: Columns, time: int, trial: int | None) -> None:
    _check_numbers(found, time)
    times, steps = found.table[time], found.steps(time, trial)
    for line in times.index[times.isna()]:
        raise InputError(f"Line {line} has no time: fill it in, or remove the line.")
    for line in steps.index[steps <= 0]:
        raise InputError(
            f"The time in column {found.labels[time]} does not increase on line {line}: "
            "sort the rows, or tell trials apart with --trial."
        )


def _check_unbroken(
    found: Columns, counters: list[int], trial: int | None, empty_line: int | None
) -> None:
    """Without times, only the order of the rows says when each sample was taken."""
    if empty_line is not None:
        raise InputError(
            f"Line {empty_line} has no values, and there is no time column to tell whether a "
            "sample is missing there: write NaN in its cells, or remove it."
        )
    for k in counters:
        steps = found.steps(k, trial)
        for line in steps.index[steps != steps.median()]:
            raise InputError(
                f"The row numbers in column {found.labels[k] or k + 1} jump on line {line}: "
                "give missing samples as NaN, or name the column in --time or --drop."
            )
    if trial is not None:
        labels = found.table[trial].astype(str)
        firsts = labels[labels != labels.shift()]
        for line, label in firsts[firsts.duplicated()].items():
            raise InputError(
                f"Trial {label} starts again on line {line}: give each trial its own label "
                "and keep its rows together, or add a time column."
            )
