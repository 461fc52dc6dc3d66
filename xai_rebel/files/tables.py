"""Reads text, spreadsheet and array files into one grid of named columns."""

import csv
import re
from collections import Counter
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from xai_rebel.core.errors import InputError

MAX_BYTES = 1_000_000_000
SEPARATORS = "\t", ";", ",", "|", " "
MISSING = frozenset(("", "na", "nan", "n/a", "#n/a", "null", "none"))
NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
SAMPLED_LINES = 200


def read_table(path: Path, array: str | None = None, transpose: bool = False) -> pd.DataFrame:
    """Columns that hold numbers are float. Without a header, columns are numbered from 1."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path.name} is larger than 1 GB: save a part of it.")
    try:
        match path.suffix.lower():
            case ".npy" | ".npz" | ".mat":
                return _from_array(_read_array(path, array), transpose)
            case ".xlsx":
                rows = _read_sheet(path, array)
            case _:
                rows = _split(path.read_text(encoding="utf-8-sig").splitlines())
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text: save it as CSV UTF-8.") from None
    except (ValueError, OSError, EOFError, BadZipFile, csv.Error) as error:
        raise InputError(f"{path.name} is damaged or cut short ({error}): save it again.") from None
    return _from_rows(rows, transpose)


def _read_array(path: Path, name: str | None) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return np.load(path, allow_pickle=False)
    if path.suffix.lower() == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            stored = dict(archive)
    else:
        from pymatreader import read_mat
        from scipy.io.matlab import MatReadError

        try:
            stored = read_mat(str(path), variable_names=name and [name])
        except (MatReadError, IndexError, TypeError) as error:
            raise ValueError(error) from None
    arrays = {key: a for key, a in stored.items() if isinstance(a, np.ndarray) and a.size > 1}
    return arrays[_choose(list(arrays), name, path, "arrays")]


def _read_sheet(path: Path, name: str | None) -> list[list[str]]:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, engine="openpyxl")
    filled = [key for key, sheet in sheets.items() if sheet.size]
    return sheets[_choose(filled, name, path, "sheets")].fillna("").to_numpy().tolist()


def _choose(names: list[str], wanted: str | None, path: Path, what: str) -> str:
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise InputError(f"{path.name} holds the {what} {names}: name the series with --array.")


def _from_array(values: np.ndarray, transpose: bool) -> pd.DataFrame:
    if values.dtype.kind not in "fiu" or values.ndim not in (1, 2, 3):
        raise InputError(
            f"The array is {values.dtype} of shape {values.shape}: "
            "save real numbers as (time, variable) or (trial, time, variable)."
        )
    values = (
        values[:, None] if values.ndim == 1 else values.swapaxes(-1, -2) if transpose else values
    )
    table = pd.DataFrame(values.reshape(-1, values.shape[-1]).astype(float))
    table.columns += 1
    if values.ndim == 3:
        table["trial"] = np.repeat(np.arange(len(values)), values.shape[1])
    return table


def _split(lines: list[str]) -> list[list[str]]:
    """Splits at the separator under which the most rows are nothing but numbers."""

    def cells(lines: list[str], separator: str) -> list[list[str]]:
        spaced = (" ".join(line.split()) for line in lines) if separator == " " else lines
        return list(csv.reader(spaced, delimiter=separator, skipinitialspace=separator != "\t"))

    def merit(separator: str) -> tuple[float, int]:
        sample = lines[:: max(len(lines) // SAMPLED_LINES, 1)]
        filled = [cell.strip() for row in cells(sample, separator) for cell in row if cell.strip()]
        numbers = [cell for cell in filled if NUMBER.fullmatch(cell)]
        digits = sum(c.isdigit() for cell in numbers for c in cell)
        return digits, separator in "".join(sample)

    separator = max(SEPARATORS, key=merit)
    rows = cells(lines, separator)
    if separator == "," and _could_be_decimal_commas(lines):
        raise InputError(
            "Lines such as 1,5 may be one number or two: add a header, or use decimal points."
        )
    return rows


def _could_be_decimal_commas(lines: list[str]) -> bool:
    filled = [line.strip() for line in lines if line.strip()]
    return any("," in line for line in filled) and all(
        re.fullmatch(r"-?\d+(,\d+)?", line) for line in filled
    )


def _from_rows(rows: list[list[str]], transpose: bool) -> pd.DataFrame:
    numbered = [(k, [cell.strip() for cell in row]) for k, row in enumerate(rows, 1)]
    numbered = [(k, row) for k, row in numbered if any(row)]
    if transpose:
        body = [
            row for _, row in numbered if any(map(NUMBER.fullmatch, row)) and not _is_comment(row)
        ]
        numbered = list(enumerate(pd.DataFrame(body).T.fillna("").to_numpy().tolist(), 1))
    shapes = [_numeric_cells(row) for _, row in numbered[:SAMPLED_LINES] if not _is_comment(row)]
    usual = Counter(filter(None, shapes)).most_common(1)
    if not usual:
        raise InputError("The file has no rows of numbers: give one row per sample.")
    first = next(k for k, (_, row) in enumerate(numbered) if _is_data(row, usual[0][0]))
    body_rows = [(k, row) for k, row in numbered[first:] if not _is_comment(row)]
    width = Counter(len(row) for _, row in body_rows).most_common(1)[0][0]
    for line, row in body_rows:
        if len(row) < width or any(row[width:]):
            raise InputError(
                f"Line {line} has {len(row)} cells and the others {width}: "
                "complete or remove it; the file may be cut short."
            )
    table = pd.DataFrame([row[:width] for _, row in body_rows], [k for k, _ in body_rows])
    header = _header([row for _, row in numbered[:first]], table)
    table = _parsed(table)
    table.columns = header or range(1, width + 1)
    unnamed = np.array([not name for name in header] or [True] * width)
    return table.loc[:, ~(unnamed & table.isna().all().to_numpy())]


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith(("#", "%", "//")) and row[0].lower() not in MISSING


def _numeric_cells(row: list[str]) -> frozenset[int]:
    return frozenset(k for k, cell in enumerate(row) if NUMBER.fullmatch(cell))


def _is_data(row: list[str], numeric: frozenset[int]) -> bool:
    """Numbers or gaps wherever most rows have numbers, and not the 0, 1, 2 of a default header."""
    counting = [cell for cell in row if cell] == [str(k) for k in range(sum(map(bool, row)))]
    if _is_comment(row) or len(row) <= max(numeric) or (counting and len(row) > 1):
        return False
    return all(NUMBER.fullmatch(row[k]) or row[k].lower() in MISSING for k in numeric)


def _header(above: list[list[str]], table: pd.DataFrame) -> list[str]:
    """The nearest row above the numbers that names their columns, passing over units and titles."""
    width, used = table.shape[1], int(np.flatnonzero((table != "").any())[-1]) + 1
    needed = max(int((table != "").any().sum()) - 1, min(used, 2))
    nearest_first = above[::-1]
    for row in sorted(nearest_first, key=_is_comment):
        names = [re.sub(r"^(#|%|//)\s*", "", row[0]), *row[1:]]
        names = names[1:] if len(names) > width and not names[0] else names
        is_units = all(re.fullmatch(r"[(\[].*[)\]]|", name) for name in names)
        if sum(map(bool, names)) >= needed and not any(names[width:]) and not is_units:
            # R writes no name above its row numbers.
            names = [""] * max(used - len(names), 0) + names
            return (names + [""] * width)[:width]
    return []


def _parsed(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers as floats; a column with any other text keeps its cells, for the caller to judge."""
    cells = table.to_numpy().ravel()
    with_comma = [cell for cell in cells if "," in cell and NUMBER.fullmatch(cell)]
    thousands = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in with_comma)
    if with_comma and (thousands or any("." in c and NUMBER.fullmatch(c) for c in cells)):
        raise InputError(
            f"{with_comma[0]} may hold a decimal comma or a thousands separator: "
            "save the numbers with decimal points and no grouping."
        )

    def column(text: pd.Series) -> pd.Series:
        try:
            return pd.Series(text.to_numpy().astype(float), text.index)
        except ValueError:
            tidy = (
                text.str.replace(",", ".")
                .str.replace("−", "-")
                .mask(text.str.lower().isin(MISSING))
            )
            return tidy.astype(float) if tidy.dropna().str.fullmatch(NUMBER).all() else text

    return table.apply(column)
