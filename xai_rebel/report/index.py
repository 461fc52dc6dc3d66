"""The page that lists a batch."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from xai_rebel.core.atomic import write_atomically
from xai_rebel.report.markup import TEMPLATES


def write_index(rows: Sequence[Mapping[str, Any]], folder: str | PathLike[str]) -> Path:
    """Writes `index.html`, a table of the rows of `summary.csv`.

    A row's `page`, if it has one, is the path of its report from the folder, and links its `file`.
    """
    columns = dict.fromkeys(key for row in rows for key in row if key not in ("file", "page"))
    cells = [{key: _text(value) for key, value in row.items()} for row in rows]
    for row in cells:
        # Quoted, and after ./, a name cannot pass for an address.
        row["page"] = row.get("page", "") and "./" + quote(PurePath(row["page"]).as_posix())
    filled = [key for key in columns if any(row.get(key) for row in cells)]
    page = TEMPLATES.get_template("index.html").render(title="Batch", rows=cells, columns=filled)
    path = Path(folder) / "index.html"
    write_atomically(path, page.encode(errors="replace"))
    return path


def _text(value: Any) -> str:
    if value is None or value != value:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
