"""Reads the table that gives each file its group and subject."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path, PurePosixPath

import pandas as pd

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import folded
from xai_rebel.files.tables import read_text_table

LABELS = "group", "subject"
COLUMN = re.compile(r"(file|group|subject)(s|[ _]?(name|id))?")


def read_labels(source: str | PathLike[str] | pd.DataFrame, files: Sequence[str]) -> pd.DataFrame:
    """`group`, `subject` or both as text, indexed by file; missing where a file has no label."""
    # All as text, so that subject 007 stays apart from 7, and a group may be called NA.
    table = (
        source if isinstance(source, pd.DataFrame) else read_text_table(Path(source), _is_header)
    )
    if table is None or not _is_header(table.columns):
        raise InputError(
            "The labels lack a column: give one named file, and one named group or subject, "
            "or both."
        )
    table = table.set_axis(_roles(table.columns), axis=1)
    given = [name for name in LABELS if name in table]
    table = table[["file", *given]]
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise InputError(f"The labels have several columns for the {twice}: keep one.")
    table = table.astype("string").apply(lambda cells: cells.str.strip())
    table = table.replace("", pd.NA).dropna(subset="file")
    matched = pd.Index(_matches(list(table["file"]), files))
    table = table[given].set_index(matched)[matched.notna()]
    if table.empty:
        raise InputError(f"No label matches a file: name files as in the folder, like {files[0]}.")
    if table.index.has_duplicates:
        twice = table.index[table.index.duplicated()][0]
        raise InputError(f"The labels name {twice} twice: keep one row for each file.")
    return table.apply(_spelt_alike).reindex(files)


def _roles(header: Iterable[object]) -> list[str]:
    """`Subject ID` is the subject, unless another column is called just that."""
    names = [folded(str(name)) for name in header]
    found = map(COLUMN.fullmatch, names)
    return [m[1] if m and m[1] not in names else n for n, m in zip(names, found, strict=True)]


def _is_header(row: Iterable[object]) -> bool:
    roles = _roles(row)
    return "file" in roles and any(name in roles for name in LABELS)


def _spelt_alike(labels: pd.Series) -> pd.Series:
    """`Patient` and `patient` are one group, which takes its commonest spelling."""
    keys = labels.map(folded, na_action="ignore")
    usual = labels.groupby(keys).agg(lambda spellings: spellings.mode().iloc[-1])
    return keys.map(usual).astype("string")


def _matches(names: list[str], files: Sequence[str]) -> list[str | None]:
    """A label names a file by its path in the folder or, if that is unique, its name or stem."""
    exact, alike = defaultdict(set), defaultdict(set)
    for path in map(PurePosixPath, files):
        for short in (str(path), path.name, path.stem):
            exact[short].add(str(path))
            alike[folded(short)].add(str(path))
    exact.update({file: {file} for file in files})
    paths = (name.replace("\\", "/").removeprefix("./") for name in names)
    found = [sorted(exact.get(path) or alike[folded(path)]) for path in paths]
    for name, candidates in zip(names, found, strict=True):
        if len(candidates) > 1:
            raise InputError(
                f"The label {name} fits several files: give its whole path, like {candidates[0]}."
            )
    return [candidates[0] if candidates else None for candidates in found]
