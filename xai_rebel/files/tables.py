"""Reads text, spreadsheet and array files as tables of numbers or of text."""

import csv
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd

from xai_rebel.core.columns import NUMBER
from xai_rebel.core.errors import InputError
from xai_rebel.files.arrays import choose, read_arrays
from xai_rebel.files.cells import COMMENT, SAMPLED_ROWS, Cells, Row, table_of, text_table

ARRAY_SUFFIXES = ".npy", ".npz", ".mat"
# Text takes about twenty times its size in memory while it is parsed.
MOST_ARRAY_MB, MOST_TEXT_MB = 1000, 200
MOST_LINES_IN_A_CELL = 20
SEPARATORS = "\t", ";", ",", "|", " "


def read_table(path: Path, array: str | None = None, transpose: bool = False) -> pd.DataFrame:
    """Columns that hold numbers are float. Without a header, columns are numbered from 1."""
    with _reading(path) as suffix:
        if suffix in ARRAY_SUFFIXES:
            return read_arrays(path, array, transpose)
        if suffix != ".xlsx":
            return _read_text(_lines(path), transpose)
        sheets = _sheets(path)
        numeric = [
            name
            for name, rows in sheets.items()
            if sum(any(map(NUMBER.fullmatch, row)) for row in rows) > 1
        ]
        return table_of(sheets[choose(numeric, array, path)], transpose)


def read_states(path: Path) -> np.ndarray:
    """A .npy array as it is. Its rows are no series, so there may be fewer of them than columns."""
    with _reading(path) as suffix:
        if suffix != ".npy":
            raise InputError(f"{path.name} is not a .npy file: save the states with np.save.")
        return np.load(path, allow_pickle=False)


def read_text_table(path: Path, is_header: Callable[[Row], bool]) -> pd.DataFrame | None:
    """The cells as text under the first row that `is_header`, or None if no row is."""
    with _reading(path) as suffix:
        if suffix == ".xlsx":
            grids = list(_sheets(path).values())
        else:
            lines = _lines(path)
            grids = [_split(lines, separator) for separator in SEPARATORS]
    tables = (text_table(rows, is_header) for rows in grids)
    return next((table for table in tables if table is not None), None)


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    """Gives the suffix, and words whatever goes wrong with the file."""
    if not path.is_file():
        raise InputError(f"There is no file {path}: check the path.")
    try:
        _check_size(path, path.suffix.lower())
        yield path.suffix.lower()
    except InputError, PermissionError:
        raise
    except UnicodeDecodeError:
        raise InputError(
            f"{path.name} is not UTF-8 text: save it as CSV UTF-8, xlsx, npy, npz or mat."
        ) from None
    except (ValueError, KeyError, OSError, EOFError, BadZipFile, zlib.error, csv.Error) as error:
        raise InputError(
            f"{path.name} is damaged or holds more than numbers ({error}): save it again."
        ) from None


def _check_size(path: Path, suffix: str) -> None:
    size, most = path.stat().st_size, MOST_ARRAY_MB if suffix in ARRAY_SUFFIXES else MOST_TEXT_MB
    if suffix in (".npz", ".xlsx"):
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > 1e6 * most:
        raise InputError(f"{path.name} holds more than {most} MB: save a part of it.")


def _sheets(path: Path) -> dict[str, list[Cells]]:
    sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    return {name: sheet.fillna("#ERROR!").to_numpy().tolist() for name, sheet in sheets.items()}


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig").split("\n")


def _read_text(lines: list[str], transpose: bool) -> pd.DataFrame:
    """Splits at the separator that leaves the most digits in cells that are numbers.

    `csv.Sniffer` looks only at how often a character occurs, and so takes decimal commas, or the
    spaces within labels, for separators.
    """
    filled = [line for line in lines if line.strip() and not COMMENT.match(line)]
    sample = filled[:: len(filled) // SAMPLED_ROWS + 1]

    def merit(separator: str) -> tuple[float, bool]:
        cells = (cell.strip() for row in _split(sample, separator) for cell in row)
        digits = sum(map(str.isdigit, "".join(filter(NUMBER.fullmatch, cells))))
        occurs = any(separator in line for line in sample[len(sample) // 2 :])
        # Spaces and commas also occur inside cells, so they need more evidence.
        return digits * (1.5 if occurs and separator not in ", " else 1.0), occurs

    separator = max(SEPARATORS, key=merit)
    table = table_of(_split(lines, separator), transpose)
    pairs = [line for line in sample if "," in line and NUMBER.match(line)]
    is_unnamed_pair = separator == "," and list(table.columns) == [1, 2]
    if is_unnamed_pair and pairs and all(NUMBER.fullmatch(line.strip()) for line in pairs):
        raise InputError(
            f"A line such as {pairs[0].strip()} may be one number or two: "
            "name both columns in a header, or use decimal points."
        )
    return table


def _split(lines: list[str], separator: str) -> list[Cells]:
    if separator == " ":
        lines = [re.sub(r"[ \t]+", " ", line.strip()) for line in lines]
    rows: list[Cells] = []
    is_padded = separator != "\t"
    while len(rows) < len(lines):
        line = lines[len(rows)]
        if '"' not in line:
            rows.append(tuple(line.split(separator)) if line.strip(" ") else ())
            continue
        record = _record_at(lines, len(rows), separator)
        cells = csv.reader([" ".join(record)], delimiter=separator, skipinitialspace=is_padded)
        # The further lines of a record become comments, which keeps the lines' numbers.
        rows += [next(cells)] + [["#"]] * (len(record) - 1)
    return rows


def _record_at(lines: list[str], first: int, separator: str) -> list[str]:
    """One line, or several if a quoted cell runs on. A title's stray quote swallows nothing."""
    record = lines[first : first + 1]
    if record[0].count('"') % 2 and separator in record[0].rpartition('"')[0]:
        for line in lines[first + 1 : first + MOST_LINES_IN_A_CELL]:
            record.append(line)
            if line.count('"') % 2:
                return record
    return record[:1]
