"""Reads the table that gives each file its group and subject."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile

import pandas as pd

from xai_rebel.core.errors import InputError

LABELS = "group", "subject"


def read_labels(source: str | PathLike[str] | pd.DataFrame, files: Sequence[str]) -> pd.DataFrame:
    """`group`, `subject` or both as text, indexed by file; missing where a file has no label."""
    table = source if isinstance(source, pd.DataFrame) else _read(Path(source))
    table = table.rename(columns=lambda name: str(name).strip().lower())
    given = [name for name in LABELS if name in table]
    if "file" not in table or not given or table.columns.has_duplicates:
        raise InputError(
            f"The labels have the columns {list(table.columns)}: "
            "give one named file, and one named group or subject, or both."
        )
    table = table[["file", *given]].astype("string").apply(lambda cells: cells.str.strip())
    table = table.replace("", pd.NA).dropna(subset="file")
    matched = pd.Index(_matches(list(table["file"]), files))
    table = table[given].set_index(matched)[matched.notna()]
    if table.empty:
        raise InputError(f"No label matches a file: name files as in the folder, like {files[0]}.")
    if table.index.has_duplicates:
        twice = table.index[table.index.duplicated()][0]
        raise InputError(f"The labels name {twice} twice: keep one row for each file.")
    return table.reindex(files)


def _read(path: Path) -> pd.DataFrame:
    """All as text, so that subject 007 stays apart from 7, and a group may be called NA."""
    try:
        if path.suffix.lower() == ".xlsx":
            return pd.read_excel(path, dtype=str, keep_default_na=False, engine="openpyxl")
        with path.open(encoding="utf-8-sig") as file:
            separator = max(",;\t", key=file.readline().count)
        return pd.read_csv(path, sep=separator, dtype=str, keep_default_na=False, index_col=False)
    except (OSError, ValueError, BadZipFile, csv.Error) as error:
        raise InputError(
            f"Cannot read the labels in {path} ({error}): pass a UTF-8 CSV or an .xlsx file."
        ) from None


def _matches(names: list[str], files: Sequence[str]) -> list[str | None]:
    """A label names a file by its path in the folder or, if that is unique, its name or stem."""
    by_short_name = defaultdict(set)
    for path in map(PurePosixPath, files):
        for short in (path.name, path.stem):
            by_short_name[short].add(str(path))
    known = by_short_name | {file: {file} for file in files}
    found = [sorted(known.get(name.replace("\\", "/"), ())) for name in names]
    for name, candidates in zip(names, found, strict=True):
        if len(candidates) > 1:
            raise InputError(
                f"The label {name} fits several files: give its whole path, like {candidates[0]}."
            )
    return [candidates[0] if candidates else None for candidates in found]
