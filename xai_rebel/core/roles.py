"""The one rule for which columns of a table are variables, inputs, time and trial."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xai_rebel.core.columns import MISSING, NUMBER, TRIAL_NAME, Columns
from xai_rebel.core.errors import InputError
from xai_rebel.core.names import folded

Name = str | int


@dataclass(frozen=True)
class Roles:
    """Columns by their place, and the rows of each trial."""

    variables: list[int]
    inputs: list[int]
    time: int | None
    trials: list[pd.DataFrame]


def assign_roles(
    found: Columns,
    dt: float | None = None,
    *,
    columns: Sequence[Name] = (),
    drop: Sequence[Name] = (),
    inputs: Sequence[Name] = (),
    time: Name | None = None,
    trial: Name | None = None,
    has_times: bool = False,
) -> Roles:
    """Recognises whatever is not named, and checks the values. `has_times` if those come apart."""
    labels = found.labels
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
    if time_at is not None and not has_times:
        _check_times(found, time_at, trial_at, dt)
    elif not has_times:
        _check_unbroken(found, counters, trial_at)
    return Roles(variables, driving, time_at, _trials(found, trial_at))


def _time_column(
    found: Columns, free: list[int], trial: int | None, dt: float | None, is_chosen: bool
) -> int | None:
    if (named := found.time(free, trial)) is not None:
        return named
    clock = found.clock(free, trial) if is_chosen or len(free) > 1 else None
    if clock is None or found.labels[clock] == "" or found.labels[clock].isdecimal():
        return clock
    if dt is not None and _is_step(found.steps(clock, trial), dt):
        return clock
    if is_chosen:
        return None
    raise InputError(
        f"Column {found.labels[clock]} rises in even steps, as time does: "
        "name it in --time, --drop or --columns."
    )


def _trials(found: Columns, trial: int | None) -> list[pd.DataFrame]:
    if trial is None:
        return [found.table]
    parts = [part for _, part in found.table.groupby(trial, sort=False, dropna=False)]
    spellings: dict[str, str] = {}
    for part in parts:
        label = str(part[trial].iloc[0])
        if (other := spellings.setdefault(folded(label), label)) != label:
            raise InputError(
                f"Line {part.index[0]} has the {found.labels[trial]} {label!r}, and an earlier one "
                f"{other!r}: spell them alike, or give two trials two names."
            )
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


def _check_times(found: Columns, time: int, trial: int | None, dt: float | None) -> None:
    _check_numbers(found, time)
    times, steps = found.table[time], found.steps(time, trial)
    for line in times.index[times.isna()]:
        raise InputError(f"Line {line} has no time: fill it in, or remove the line.")
    for line in steps.index[steps <= 0]:
        raise InputError(
            f"The time in column {found.labels[time]} does not increase on line {line}: "
            "sort the rows, or tell trials apart with --trial."
        )
    if dt is not None and len(steps) and not _is_step(steps, dt):
        raise InputError(
            f"Column {found.labels[time] or time + 1} is taken for time, and advances by "
            f"{steps.median():g} where --dt is {dt:g}: leave out --dt, or --drop that column."
        )


def _is_step(steps: pd.Series, dt: float) -> bool:
    return bool(np.isclose(steps.median(), dt, rtol=0.01, atol=0))


def _check_unbroken(found: Columns, counters: list[int], trial: int | None) -> None:
    """Without times, only the order of the rows says when each sample was taken."""
    if found.empty_line is not None:
        raise InputError(
            f"Line {found.empty_line} has no values, and there is no time column to tell whether "
            "a sample is missing there: write NaN in its cells, or remove it."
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
