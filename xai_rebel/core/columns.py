"""The columns of a table, and the signs of time, trials and mere row numbers among them."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xai_rebel.core.errors import InputError
from xai_rebel.core.times import TIME_NAME, in_seconds

MISSING = frozenset(("", "na", "nan", "-nan", "n/a", "#n/a", "null", "none"))
NUMBER = re.compile(r"[-+−]?(\d+\.?\d*|\.\d+|\d*,\d+)([eE][-+−]?\d+)?", re.ASCII)
TRIAL_NAME = re.compile(r"(trial|run)s?([ _]?id)?", re.I)
# Names of time that count as such only for a column that rises in even steps.
TEMPERATURE_NAME = re.compile(r"T|T_s|[Tt]_min|[Tt][ _]?[(\[].*[KCF℃][)\]]")
INDEX_NAME = re.compile(r"|index|idx|id|unnamed: 0|row|sample|step|scan|frame", re.I)


@dataclass(frozen=True)
class Columns:
    """`table` has its columns numbered from 0, and line numbers as its index.

    Columns of numbers are float and the others text. A file without a header has the labels 1, 2, …
    """

    table: pd.DataFrame
    labels: list[str]
    dated: tuple[int, ...] = ()
    # The first line amid the data that has no values.
    empty_line: int | None = None

    @classmethod
    def of_table(cls, table: pd.DataFrame) -> Columns:
        """From a table as the readers of files give it."""
        labels = list(map(str, table.columns))
        numbered = table.set_axis(range(len(labels)), axis=1)
        return cls(numbered, labels, empty_line=table.attrs.get("empty_line"))

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Columns:
        """From a user's DataFrame, whose index becomes a column and whose dates become seconds."""
        if frame.empty:
            raise InputError("The DataFrame is empty: give one row per sample.")
        is_default = frame.index.equals(pd.RangeIndex(len(frame)))
        if not is_default or TIME_NAME.fullmatch(str(frame.index.name)):
            nameless = "time" if frame.index.dtype.kind in "Mm" else ""
            names = [name or nameless for name in frame.index.names]
            frame = frame.reset_index(names=names, allow_duplicates=True)
        columns = [_as_numbers(column) for _, column in frame.items()]
        table = pd.DataFrame(dict(enumerate(columns)), range(1, len(frame) + 1))
        dated = tuple(k for k, dtype in enumerate(frame.dtypes) if dtype.kind in "Mm")
        return cls(table, list(map(str, frame.columns)), dated)

    def place(self, name: str | int) -> int:
        """The column of this name in any letter case, or else of this number."""
        text = str(name)
        for fold in (str, str.casefold):
            if len(found := [k for k, x in enumerate(self.labels) if fold(x) == fold(text)]) == 1:
                return found[0]
        if text.isdecimal() and 1 <= int(text) <= len(self.labels):
            return int(text) - 1
        known = ", ".join(self.labels[:40])
        raise InputError(f"No single column is named {text!r}: choose from {known}, or a number.")

    def named(self, pattern: re.Pattern[str], among: list[int]) -> list[int]:
        return [
            k for k in among if pattern.fullmatch(unicodedata.normalize("NFKC", self.labels[k]))
        ]

    def steps(self, column: int, trial: int | None) -> pd.Series:
        """From each row to the next of its trial, by line; gaps and text give no steps."""
        if (values := self.table[column]).dtype != float:
            return pd.Series(dtype=float)
        return (values if trial is None else values.groupby(self.table[trial])).diff().dropna()

    def row_numbers(self, among: list[int], trial: int | None, has_dt: bool) -> list[int]:
        """Columns that only count or name rows. A nameless count is time if nothing else is."""

        def counts(column: int) -> bool:
            steps = self.steps(column, trial)
            return steps.empty or ((steps % 1 == 0).all() and (steps > 0).mean() > 0.5)

        found = list(filter(counts, self.named(INDEX_NAME, among)))
        is_nameless = self.labels[0] == "1" and 0 in among and len(self.labels) > 1
        if is_nameless and set(self.steps(0, trial)) == {1} and (has_dt or self._is_even(1, trial)):
            found.append(0)
        return found

    def time(self, among: list[int], trial: int | None) -> int | None:
        for k in self.named(TIME_NAME, among):
            if not TEMPERATURE_NAME.fullmatch(self.labels[k]) or self._is_even(k, trial):
                return k
        return next((k for k in self.dated if k in among), None)

    def clock(self, among: list[int], trial: int | None) -> int | None:
        """A first column that looks like time: a growing variable rises too, but not evenly."""
        first = among[0] if among and among[0] < 2 else None
        if first is None or not len(steps := self.steps(first, trial)):
            return None
        is_index = self.labels[first] == "" and (steps > 0).all()
        return first if is_index or self._is_even(first, trial) else None

    def _is_even(self, column: int, trial: int | None) -> bool:
        steps = self.steps(column, trial)
        usual = steps.median() if len(steps) else 0
        return bool(usual > 0 and np.isclose(steps, usual, rtol=0.02, atol=0).mean() > 0.9)


def _as_numbers(column: pd.Series) -> np.ndarray:
    """Floats if the column holds nothing but real numbers, dates or durations; otherwise text."""
    if column.dtype.kind in "Mm":
        return in_seconds(column)
    numbers = pd.to_numeric(column, errors="coerce")
    if numbers.dtype.kind in "fiub" and (numbers.notna() | column.isna()).all():
        return numbers.to_numpy(float, na_value=np.nan)
    return np.array(list(map(str, column)), object)
