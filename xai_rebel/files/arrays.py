"""Reads .npy, .npz and .mat files as tables."""

from pathlib import Path

import numpy as np
import pandas as pd

from xai_rebel.core.errors import InputError
from xai_rebel.core.times import TIME_NAME


def read_arrays(path: Path, name: str | None, transpose: bool) -> pd.DataFrame:
    """One array, with a vector of times if there is one; or equally long vectors as columns."""
    if path.suffix.lower() == ".npy":
        return array_table(np.load(path, mmap_mode="r", allow_pickle=False), transpose)
    arrays = {key: a for key, a in _stored(path).items() if np.size(a) > 1}
    vectors = {key: a for key, a in arrays.items() if a.ndim == 1}
    if name is None and len(vectors) == len(arrays) and len(set(map(len, vectors.values()))) == 1:
        return pd.DataFrame(vectors).astype(float)
    times = {key: a for key, a in vectors.items() if TIME_NAME.fullmatch(key) and key != name}
    table = array_table(
        arrays[choose([k for k in arrays if k not in times], name, path)], transpose
    )
    trials = table["trial"].nunique() if "trial" in table else 1
    for key, values in times.items():
        if len(values) * trials == len(table):
            table[key] = np.tile(values, trials).astype(float)
    return table


def choose(names: list[str], wanted: str | None, path: Path) -> str:
    if not names:
        raise InputError(f"{path.name} holds no table of numbers: save the series as one.")
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise InputError(f"{path.name} holds {', '.join(names)}: name the series with --array.")


def _stored(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            stored = dict(archive)
    else:
        from pymatreader import read_mat
        from scipy.io.matlab import MatReadError

        try:
            stored = read_mat(str(path))
        except (MatReadError, IndexError, TypeError) as error:
            raise ValueError(error) from None
    return {k: a for k, a in stored.items() if isinstance(a, np.ndarray) and a.dtype.kind in "fiub"}


def array_table(values: np.ndarray, transpose: bool) -> pd.DataFrame:
    if values.dtype.kind not in "fiub" or values.ndim not in (1, 2, 3) or not values.size:
        raise InputError(
            f"The array is {values.dtype} of shape {values.shape}: "
            "save real numbers as (time, variable) or (trial, time, variable)."
        )
    values = (
        values[:, None] if values.ndim == 1 else values.swapaxes(-1, -2) if transpose else values
    )
    check_upright(values.shape[-2:], transpose)
    table = pd.DataFrame(np.array(values, float).reshape(-1, values.shape[-1]))
    table.columns += 1
    table.index += 1
    if values.ndim == 3:
        table["trial"] = np.repeat(np.arange(float(len(values))), values.shape[1])
    return table


def check_upright(shape: tuple[int, ...], transpose: bool) -> None:
    samples, variables = shape
    if variables > samples:
        raise InputError(
            f"With {samples} samples of {variables} variables the file looks transposed: "
            f"{'leave out' if transpose else 'pass'} --transpose."
        )
