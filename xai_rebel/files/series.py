"""From a file or a DataFrame to Trajectories."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from xai_rebel.core.columns import Columns
from xai_rebel.core.errors import InputError
from xai_rebel.core.roles import Name, assign_roles
from xai_rebel.core.trajectories import Trajectories, as_trajectories
from xai_rebel.files.arrays import array_table, check_upright
from xai_rebel.files.tables import read_table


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
        found = Columns.of_frame(source.T if transpose else source)
    elif isinstance(source, np.ndarray | Tensor):
        values = source.numpy(force=True) if isinstance(source, Tensor) else source
        found = Columns.of_table(array_table(values, transpose))
    else:
        found = Columns.of_table(read_table(Path(source), array, transpose))
    if not columns or found.labels[-1].isdecimal():
        check_upright(found.table.shape, transpose)
    roles = assign_roles(
        found, dt, columns=columns, drop=drop, inputs=inputs, time=time, trial=trial
    )
    if roles.time is None and dt is None and default_dt is None:
        raise InputError("The file has no time column: pass --dt, or name one with --time.")

    def per_trial(places: list[int]) -> list[np.ndarray] | None:
        return [rows[places].to_numpy(float) for rows in roles.trials] if places else None

    return as_trajectories(
        per_trial(roles.variables),
        dt,
        default_dt=default_dt,
        times=per_trial([] if roles.time is None else [roles.time]),
        inputs=per_trial(roles.inputs),
        names=_names(found.labels, roles.variables),
        input_names=_names(found.labels, roles.inputs),
    )


def _names(labels: list[str], places: list[int]) -> list[str] | None:
    names = [labels[k] for k in places]
    return None if all(name.isdecimal() for name in names) else names


def read_with_nuisance(
    source: str | PathLike[str] | pd.DataFrame, nuisance: Sequence[Name] = (), **reading: Any
) -> tuple[Trajectories, list[Tensor] | None]:
    """A table as `read_series` reads it, and apart from that its `nuisance` columns, by trial."""
    if not nuisance:
        return read_series(source, **reading), None
    without: dict[str, Any] = {"drop": [*reading.get("drop", ()), *nuisance]}
    only: dict[str, Any] = {"columns": nuisance}
    series, signals = (read_series(source, **reading | roles) for roles in (without, only))
    return series, list(signals.states)
