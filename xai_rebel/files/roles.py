"""Tells which of a table's columns hold the time, the trial or a mere row number."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import TIME_NAME

TRIAL_NAME = re.compile(r"(trial|run)s?([ _]?id)?", re.I)
INDEX_NAME = re.compile(r"|index|idx|id|unnamed: 0|row|sample|step|scan|frame", re.I)


@dataclass(frozen=True)
class Columns:
    """`table` has its columns numbered from 0. A file without a header has the labels 1, 2, …"""

    table: pd.DataFrame
    labels: list[str]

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
        values = self.table[column] if self.table[column].dtype == float else self.table[column][:0]
        if trial is not None and len(values):
            return values.groupby(self.table[trial]).diff().dropna()
        return values.diff().dropna().astype(float)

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
            # A lone T that goes up and down is a temperature or the like.
            if self.labels[k] != "T" or self._is_even(k, trial):
                return k
        return None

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
