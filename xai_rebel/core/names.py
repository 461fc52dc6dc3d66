"""Users' labels: when two are the same, and identifiers that are safe in printed equations."""

import keyword
import re
import unicodedata
from collections.abc import Iterable, Sequence

# Time, the functions that terms print with, and the constructors that SymPy's parser inserts.
RESERVED = frozenset(
    ("t", "sin", "cos", "tan", "exp", "log", "tanh", "relu", "sqrt", "Abs")
) | frozenset(("Float", "Integer", "Rational", "Symbol", "Function"))


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{i}" for i in range(count))


def identifiers(labels: Iterable[object], taken: Iterable[str] = ()) -> tuple[str, ...]:
    """One distinct identifier per label: `Left Amygdala` becomes `Left_Amygdala`."""
    used, names = set(taken) | RESERVED, []
    for label in labels:
        text = unicodedata.normalize("NFKC", str(label))
        name = re.sub(r"\W+", " ", text).strip().replace(" ", "_")
        if not name.isidentifier():
            name = "x" + "".join(c for c in name if f"x{c}".isidentifier())
        while name in used or keyword.iskeyword(name):
            name += "_"
        used.add(name)
        names.append(name)
    return tuple(names)


def folded(label: str) -> str:
    """What spellings of one label share, whatever their case, spacing, encoding or full stop."""
    text = unicodedata.normalize("NFKC", label).casefold()
    visible = "".join(c for c in text if unicodedata.category(c) != "Cf")
    return " ".join(visible.split()).removesuffix(".")


def listed(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
