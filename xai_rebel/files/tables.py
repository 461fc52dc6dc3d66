"""Reads text, spreadsheet and array files into one grid of named columns."""

import csv
import re
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import pandas as pd

from xai_rebel.core.errors import InputError
from xai_rebel.files.arrays import choose, read_arrays
from xai_rebel.files.cells import COMMENT, NUMBER, SAMPLED_ROWS, Row, table_of

ARRAY_SUFFIXES = ".npy", ".npz", ".mat"
# Text takes about twenty times its size in memory while it is parsed.
MOST_ARRAY_MB, MOST_TEXT_MB = 1000, 200
SEPARATORS = "\t", ";", ",", "|", " "


def read_table(path: Path, array: str | None = None, transpose: bool = False) -> pd.DataFrame:
    """Columns that hold numbers are float. Without a header, columns are numbered from 1."""
    if not path.is_file():
        raise InputError(f"There is no file {path}: check the path.")
    suffix = path.suffix.lower()
    try:
        _check_size(path, suffix)
        if suffix in ARRAY_SUFFIXES:
            return read_arrays(path, array, transpose)
        if suffix == ".xlsx":
            return table_of(_read_sheet(path, array), transpose)
        return _read_text(path.read_text(encoding="utf-8-sig").split("\n"), transpose)
    except (InputError, PermissionError):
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


def _read_sheet(path: Path, name: str | None) -> list[Row]:
    sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    rows = {key: sheet.fillna("#ERROR!").to_numpy().tolist() for key, sheet in sheets.items()}
    numeric = [k for k in rows if sum(any(map(NUMBER.fullmatch, row)) for row in rows[k]) > 1]
    return rows[choose(numeric, name, path)]


def _read_text(lines: list[str], transpose: bool) -> pd.DataFrame:
    """Splits at the separator that leaves the most digits in cells that are numbers."""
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


def _split(lines: list[str], separator: str) -> list[Row]:
    if separator == " ":
        lines = [re.sub(r"[ \t]+", " ", line.strip()) for line in lines]
    # One line at a time, so that a stray quote in a title cannot swallow the rest.
    return [
        next(csv.reader([line], delimiter=separator, skipinitialspace=separator != "\t"))
        if '"' in line
        else line.split(separator) * bool(line.strip(" "))
        for line in lines
    ]
