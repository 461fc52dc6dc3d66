"""The result of a batch, as tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from xai_rebel.analysis.similarity import Similarity
from xai_rebel.core.atomic import write_atomically
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.report.index import write_index

FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"
SUMMARY, COMPARISON, _ = WRITTEN = "summary.csv", "comparison", "index.html"
SHOWN_FAILURES = 10


@dataclass(frozen=True, repr=False, eq=False)
class Cohort:
    """`summary` has one row per file. The next tables need labels, and `similarity` two results.

    `reused` counts the results of earlier runs, and `seconds` adds up this run's work.
    """

    out: Path
    summary: pd.DataFrame
    reused: int
    seconds: float
    groups: pd.DataFrame | None = None
    seeds: pd.DataFrame | None = None
    reliability: pd.DataFrame | None = None
    similarity: Similarity | None = None

    @property
    def neighbours(self) -> pd.DataFrame | None:
        return None if self.similarity is None else self.similarity.neighbours

    @property
    def failed(self) -> pd.DataFrame:
        return self.summary[self.summary["status"] == "failed"]

    def write(self) -> None:
        """Also removes a comparison that an earlier run wrote, and that this one does not have."""
        for name, table in self._tables().items():
            if table is not None:
                text = pd.DataFrame(
                    {_as_text(k): [*map(_as_text, cells)] for k, cells in table.items()},
                    dtype=object,
                )
                content = text.to_csv(index=False, lineterminator="\r\n")
                write_atomically(self._path(name), content.encode(errors="backslashreplace"))
            else:
                self._path(name).unlink(missing_ok=True)
        if self.similarity is None:
            self._path("distances").unlink(missing_ok=True)
        else:
            named = self.similarity.distances.rename(index=_as_text, columns=_as_text)
            content = named.to_csv(index_label="file", float_format="%.4f", lineterminator="\r\n")
            write_atomically(self._path("distances"), content.encode(errors="backslashreplace"))
        compared = {name: _records(t) for name, t in self._tables().items() if t is not None}
        write_index(compared.pop("summary"), self.out, self.similarity, **compared)

    def to_dict(self) -> dict[str, Any]:
        tables = {name: None if t is None else _records(t) for name, t in self._tables().items()}
        return {"format": FORMAT, "reused": self.reused, **tables}

    def __repr__(self) -> str:
        total, failed = len(self.summary), self.failed
        lines = [
            f"Explained {total - len(failed)} of {total} networks, {self.reused} of them earlier: "
            f"see {self._path('summary')}."
        ]
        if len(failed) < total:
            counts = self.summary["network_verdict"].value_counts()
            lines.append("Networks: " + ", ".join(f"{n} {v}" for v, n in counts.items()) + ".")
        for label in self.summary.columns.intersection(["group", "subject"]):
            if missing := self.summary[label].isna().sum():
                lines.append(f"Files that the labels give no {label}: {missing}.")
        if self.groups is not None:
            lines += ["", _shown(self.groups), ""]
        if self.seeds is not None and self.reliability is not None:
            agreeing = (self.seeds["share_agreeing"] == 1).sum()
            lines.append(f"Seeds agree on the verdict in {agreeing} of {len(self.seeds)} subjects.")
            lines += ["", _shown(self.reliability), ""]
        lines += [f"Failed: {r.file}: {r.reason}" for r in failed[:SHOWN_FAILURES].itertuples()]
        if len(failed) > SHOWN_FAILURES:
            lines.append(f"{len(failed) - SHOWN_FAILURES} more failed.")
        return "\n".join(lines).strip().encode(errors="backslashreplace").decode()

    def _tables(self) -> dict[str, pd.DataFrame | None]:
        names = "summary", "groups", "seeds", "reliability", "neighbours"
        return {name: getattr(self, name) for name in names}

    def _path(self, table: str) -> Path:
        """Users keep their labels in files such as groups.csv, so ours have a folder."""
        return self.out / (SUMMARY if table == "summary" else f"{COMPARISON}/{table}.csv")


def _as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return plain(table.to_dict("records"))


def _shown(table: pd.DataFrame) -> str:
    return table.to_string(index=False, na_rep="", float_format="{:.3g}".format)
