"""The page that lists a batch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import quote

from xai_rebel.analysis.similarity import Similarity
from xai_rebel.core.atomic import write_atomically
from xai_rebel.core.grading import r_squared_value
from xai_rebel.report import svg
from xai_rebel.report.markup import LEVELS, TEMPLATES, plain_text
from xai_rebel.report.similarity_charts import map_chart

Row = Mapping[str, Any]


class Column(NamedTuple):
    name: str
    meaning: str = ""


class Cell(NamedTuple):
    """`value` is what it is sorted by."""

    text: str
    value: Any
    style: str = ""
    link: str = ""


class Table(NamedTuple):
    title: str
    columns: list[Column]
    rows: list[list[Cell]]


COLUMNS = {
    "trust_level": Column("Trust"),
    "r2": Column(
        "R²",
        "the share of the network's variance that the equations reproduce on runs that the fit "
        "never saw. 1 is perfect, and 0 is no better than a constant.",
    ),
    "modes": Column("Coordinates"),
    "note": Column("Reason"),
    "network_verdict": Column("Network", "what it does in the long run."),
    "equations_verdict": Column("Equations", "the same for its equations."),
    "exponent": Column(
        "Exponent", "the network's leading Lyapunov exponent, which is positive under chaos."
    ),
    "equations_exponent": Column("Equations' exponent"),
    "equations_period": Column("Equations' period"),
    "kaplan_yorke": Column("Dimension", "that of the network's attractor, by Kaplan and Yorke."),
    "long_run_r2": Column("Long-run R²", "on the longest runs."),
    "test": Column(
        "Test", "n counts a group's subjects, and the value is their median, or their mean share."
    ),
    "p": Column("p", "from a permutation test of ranks, in which a subject counts once."),
    "q": Column(
        "q", "p adjusted for the number of features (Benjamini and Hochberg). Judge by this."
    ),
    "icc": Column("ICC", "the share of a feature's variance that is due to subjects, not seeds."),
    "distance": Column("Distance", "between the two networks' responses to disturbances."),
    "noise": Column("Noise", "the network's distance from itself on other disturbances."),
    "share_agreeing": Column("Share agreeing", "of a subject's networks, with that verdict."),
}
OVERVIEW = "file", "group", "subject", "trust_level", "r2", "terms", "modes", "note"
# Sentences, which share one cell.
NOTES = "reason", "trust", "data_fit"
COMPARISONS = {
    "groups": "Comparison of the groups",
    "seeds": "Seeds of one subject",
    "neighbours": "Nearest in their dynamics",
    "reliability": "Reliability over seeds",
}
WORDS = LEVELS | {"failed": "failed"}


def write_index(
    rows: Sequence[Row],
    folder: str | PathLike[str],
    similarity: Similarity | None = None,
    **comparisons: Sequence[Row] | None,
) -> Path:
    """Writes `index.html`, from the rows of `summary.csv` and those of the comparisons.

    A row's `page`, if it has one, is the path of its report from the folder, and links its `file`.
    """
    rows = [_with_note(row) for row in rows]
    done = [row for row in rows if row["status"] != "failed"]
    elsewhere = {*OVERVIEW[1:], *NOTES, "status", "page"}
    details = [key for key in _keys(done) if key not in elsewhere]
    tables = [_table("Networks", OVERVIEW, rows)]
    tables += [_table(COMPARISONS[name], _keys(t), t) for name, t in comparisons.items() if t]
    tables += [_table("Long-run behaviour", details, done)] if len(details) > 1 else []
    counts = Counter(row["trust_level"] for row in rows)
    groups = {row["file"]: plain_text(row["group"]) for row in rows if "group" in row}
    page = TEMPLATES.get_template("index.html").render(
        title="Batch",
        tables=tables,
        total=len(rows),
        svg=svg,
        map=similarity and map_chart(similarity, groups),
        counts={word: counts[level] for level, word in WORDS.items() if counts[level]},
        has_pages=any(row.get("page") for row in rows) or not done,
    )
    path = Path(folder) / "index.html"
    write_atomically(path, page.encode(errors="replace"))
    return path


def _with_note(row: Row) -> Row:
    level = "failed" if row["status"] == "failed" else row.get("trust_level")
    note = " ".join(filter(None, (plain_text(row.get(key)) for key in NOTES)))
    return {**row, "trust_level": level, "note": note}


def _keys(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _table(title: str, keys: Sequence[str], rows: Sequence[Row]) -> Table:
    filled = [key for key in keys if any(plain_text(row.get(key)) for row in rows)]
    cells = [[_cell(row, key) for key in filled] for row in rows]
    return Table(title, list(map(_column, filled)), cells)


def _column(key: str) -> Column:
    if " " in key:  # It holds a label of the user's, or a verdict.
        return Column(key)
    return COLUMNS.get(key) or Column(key[0].upper() + key[1:].replace("_", " "))


def _cell(row: Row, key: str) -> Cell:
    value, level = row.get(key), row.get("trust_level") or ""
    if not (text := plain_text(value)):
        return Cell("", "")
    match key:
        case "file" if row.get("page"):
            # Quoted, and after ./, a name cannot pass for an address.
            return Cell(text, text, link="./" + quote(PurePath(row["page"]).as_posix()))
        case "trust_level":
            return Cell(WORDS[level], list(WORDS).index(level), level)
        case "r2" | "long_run_r2":
            return Cell(r_squared_value(1 - row[key]), value, level * (key == "r2"))
        case "feature":
            return Cell(_column(text).name, text)
    return Cell(text, value, "note" * (key == "note"))
