"""Finds the header and the body of a table in rows of text cells."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from xai_rebel.core.columns import MISSING, NUMBER
from xai_rebel.core.errors import InputError
from xai_rebel.core.times import TIME_NAME

WHOLE = re.compile(r"-?\d+", re.ASCII)
# A spreadsheet's errors, such as #DIV/0!, are not comments.
COMMENT = re.compile(r"(#+(?!#|[A-Z/0]+[!?]$|N/A$)|%+|//|```)\s*")
# No name of a column: infinity, such an error, or a number in a form that is not read.
SPOILT = re.compile(r"[-+−]?inf(inity)?|#[A-Z/0]+[!?]|\(?\d*[.．]\d+[-)]?", re.I)
# What introduces the names in a header, as in `# Columns: time, x`.
CAPTION = re.compile(r"(\w+ )?(col(umn)?s?|fields?|headers?|names|variables|format) ?[:=]\s*", re.I)
UNIT = re.compile(
    r"[(\[].*[)\]]|[-–%]*|a\.?u\.?|sec|min|deg|rad|°C|[pnuµμmck]?(s|m|g|V|A|M|Hz|Pa)(/.+)?"
)
SAMPLED_ROWS = 200

Row = list[str]
# Samples are tuples, since the garbage collector would visit millions of lists again and again.
Cells = Sequence[str]


def table_of(rows: list[Cells], transpose: bool = False) -> pd.DataFrame:
    """The index holds line numbers. Without a header, columns are numbered from 1.

    `attrs["empty_line"]` is the first line amid the data that may be a sample without values.
    """
    lines: dict[int, Cells] = {k: tuple(map(str.strip, row)) for k, row in enumerate(rows, 1)}
    filled = {k: row for k, row in lines.items() if any(row)}
    if transpose:
        kept = [row for row in filled.values() if _numeric(row) and not COMMENT.match(row[0])]
        lines = filled = dict(enumerate(pd.DataFrame(kept).T.fillna("").to_numpy().tolist(), 1))
    body = _body({k: row for k, row in filled.items() if not COMMENT.match(row[0])})
    first, last = min(body), max(body)
    width = Counter(map(len, body.values())).most_common(1)[0][0]
    for line, row in body.items():
        if len(row) < width or any(row[width:]):
            raise InputError(
                f"Line {line} has {len(row)} cells and the others {width}: "
                "complete or remove it; the file may be cut short."
            )
    table = pd.DataFrame([row[:width] for row in body.values()], list(body), dtype=object)
    used = (table != "").any().to_numpy()
    header = _header([row for k, row in filled.items() if k < first], used)
    places = [k for k in range(width) if used[k] or (header and header[k])]
    table = _parsed(table[places])
    table.columns = [header[k] for k in places] if header else range(1, len(places) + 1)
    empty = [k for k in range(first, last) if k not in filled]
    # In a single column a missing sample is a blank line, unless one follows every sample.
    is_double_spaced = len(body) > 2 and empty == list(range(first + 1, last, 2))
    if width > 1 or is_double_spaced:
        empty = [k for k in empty if lines[k]]
    table.attrs["empty_line"] = next(iter(empty), None)
    return table


def text_table(rows: list[Cells], is_header: Callable[[Row], bool]) -> pd.DataFrame | None:
    """The rows beneath the first header, by line number. Titles above it are passed over."""
    lines = {k: [cell.strip() for cell in row] for k, row in enumerate(rows, 1) if any(row)}
    first = next((k for k, row in lines.items() if is_header(_uncommented(row))), None)
    if first is None:
        return None
    header, body = _uncommented(lines[first]), {k: row for k, row in lines.items() if k > first}
    width = len(header)
    for line, row in body.items():
        if any(row[width:]) and not COMMENT.match(row[0]):
            raise InputError(
                f"Line {line} has {len(row)} cells and the header {width}: put quotes around a "
                "cell that holds the separator."
            )
    return pd.DataFrame([(row + [""] * width)[:width] for row in body.values()], list(body), header)


def _uncommented(row: Row) -> Row:
    comment = COMMENT.match(row[0])
    first = row[0][comment.end() if comment else 0 :]
    caption = CAPTION.match(first)
    return [first[caption.end() if caption else 0 :], *row[1:]]


def _numeric(row: Cells) -> frozenset[int]:
    return frozenset(k for k, cell in enumerate(row) if NUMBER.fullmatch(cell))


def _body(lines: dict[int, Cells]) -> dict[int, Cells]:
    """The lines from the first sample on. A flawed sample must not pass for a header."""
    rows = list(lines.values())
    sample = rows[:: len(rows) // SAMPLED_ROWS + 1]
    usual = Counter(filter(None, map(_numeric, sample))).most_common(1)
    if not usual:
        raise InputError("The file has no rows of numbers: give one row per sample.")
    columns = usual[0][0]
    first = next(k for k, row in enumerate(rows) if _numeric(row) >= columns)
    if _is_numbering(rows[first : first + 3]):
        first += 1
    else:
        while first and _is_flawed_sample(rows[first - 1], rows[first], columns):
            first -= 1
    return {line: lines[line] for line in list(lines)[first:]}


def _is_numbering(rows: list[Cells]) -> bool:
    """Whether the first row is pandas' 0, 1, 2, and not the sample at time 0."""
    names = rows[0][1:] if rows[0][0] == "" else rows[0]
    if len(rows) < 3 or len(rows[0]) < 2 or list(names) != list(map(str, range(len(names)))):
        return False
    times = [float(_pointed(row[0])) for row in rows[1:] if NUMBER.fullmatch(row[0])]
    return not (len(times) == 2 and times[0] > 0 and np.isclose(times[1], 2 * times[0], 0.02))


def _is_flawed_sample(row: Cells, below: Cells, columns: frozenset[int]) -> bool:
    if len(row) <= max(columns):
        return False
    cells = [row[k] for k in sorted(columns)]
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    if not numbers:
        return any(cells) and all(c.lower() in MISSING or SPOILT.fullmatch(c) for c in cells)
    if not all(map(WHOLE.fullmatch, numbers)):
        return True
    # Whole numbers may be names, as in `time,1,2,3` or pandas' `,0,1,2`.
    steps = {int(b) - int(a) for a, b in pairwise(numbers)}
    if all(cell.lower() in MISSING or cell in numbers for cell in cells):
        return not (row[0] == "" and numbers[0] == "0" and steps <= {1})
    return steps != {1} and all(WHOLE.fullmatch(below[k]) for k in columns)


def _header(above: list[Cells], used: np.ndarray) -> Row:
    """The nearest row above the numbers that names their columns, passing over units and titles."""
    width, end, count = len(used), int(np.flatnonzero(used)[-1]) + 1, int(used.sum())
    candidates = []
    for row in reversed(above):
        comment = COMMENT.match(row[0])
        names = [row[0][comment.end() if comment else 0 :], *row[1:]]
        is_captioned = bool(CAPTION.match(" ".join(names).strip()))
        if comment or is_captioned:
            names = _listed_names(names, width, count)
        given = list(filter(None, names))
        # Row numbers may go unnamed: pandas leaves their cell empty, and R leaves it out.
        has_index = names[:1] == [""] or (count > 2 and not comment)
        if len(given) >= max(count - has_index, 1) and not any(names[width:]):
            is_aside = bool(comment) and not is_captioned
            rank = all(map(UNIT.fullmatch, names)), is_aside, len(set(given)) < len(given)
            candidates.append((rank, ([""] * (end - len(names)) + names + [""] * width)[:width]))
    return min(candidates, key=lambda pair: pair[0])[1] if candidates else []


def _listed_names(cells: Row, width: int, count: int) -> Row:
    """The names in a comment, less any caption. It may part them otherwise than the data do."""
    text = "\t".join(cells)
    caption = CAPTION.match(text.replace("\t", " ").lstrip())
    if caption:
        text = text.lstrip()[caption.end() :]
    elif text.count(":") == 1:
        text = re.sub(r"^\t?[^\W\d]+:\s*(?=\S)", "", text)
    text = re.sub(r"^\s*[(\[]([^()\[\]]*)[)\]]\s*$", r"\1", text)
    own = [name.strip(" ,;") for name in text.split("\t")]
    own = own[1:] if len(own) > width and not own[0] else own
    if len(list(filter(None, own))) == count:
        return own
    for names in (re.split(r"\s*[,;|]\s*", text.replace("\t", " ").strip()), text.split()):
        # Without a caption or a name for time, so many words may be mere prose.
        if len(names) == count and (caption or any(map(TIME_NAME.fullmatch, names))):
            return names
    return own


def _pointed(cell: str) -> str:
    return "nan" if cell.lower() in MISSING else cell.replace(",", ".").replace("−", "-")


def _parsed(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers as floats; a column with any other text keeps its cells, for the caller to judge."""
    parsed = table.apply(_as_floats)
    unread = table.loc[:, [dtype.kind != "f" for dtype in parsed.dtypes]]
    with_comma = [c for c in unread.to_numpy().ravel() if "," in c and NUMBER.fullmatch(c)]
    thousands = all(re.fullmatch(r"[-−]?[1-9]\d{0,2},\d{3}", cell) for cell in with_comma)
    with_point = (c for c in table.to_numpy().flat if "." in c and NUMBER.fullmatch(c))
    if with_comma and (thousands or any(with_point)):
        raise InputError(
            f"{with_comma[0]} may hold a decimal comma or a thousands separator: "
            "save the numbers with decimal points and no grouping."
        )
    for name, text in unread.items():
        if (tidy := _as_floats(text.map(_pointed))).dtype == float:
            parsed[name] = tidy
    return parsed


def _as_floats(text: pd.Series) -> pd.Series:
    try:
        # Python would read a label such as 1_2 as 12.
        return text if "_" in "".join(text.tolist()) else text.astype(float)
    except ValueError:
        return text
