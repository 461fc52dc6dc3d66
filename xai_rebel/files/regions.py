"""Reads the names of a network's regions from a table."""

import re
from collections.abc import Iterable
from pathlib import Path

from xai_rebel.core.columns import NUMBER
from xai_rebel.core.errors import InputError
from xai_rebel.core.names import folded, numbered
from xai_rebel.files.series import read_series
from xai_rebel.files.tables import read_text_table

HEADING = re.compile(r"((region|roi|parcel|area)[ _]?)?(name|label)s?|(region|roi|parcel|area)s?")


def read_region_names(path: Path) -> list[str]:
    """From an atlas's column of names, a plain list of them, or the header of the scans' table."""
    if (atlas := read_text_table(path, lambda row: any(_is_heading(row)))) is not None:
        for k, is_heading in enumerate(_is_heading(atlas.columns)):
            names = list(atlas.iloc[:, k])
            if is_heading and all(names) and not any(map(NUMBER.fullmatch, names)):
                return names
    listing = read_text_table(path, lambda row: len(row) == 1)
    if listing is not None and _are_names(names := [listing.columns[0], *listing.iloc[:, 0]]):
        return names
    names = list(read_series(path, default_dt=1.0).names)
    if tuple(names) == numbered("x", len(names)):
        raise InputError(
            f"{path.name} holds no names: give it a column called region, or a header that names "
            "each region."
        )
    return names


def _is_heading(row: Iterable[str]) -> list[bool]:
    return [bool(HEADING.fullmatch(folded(cell))) for cell in row]


def _are_names(cells: list[str]) -> bool:
    """Lines of numbers or of several cells are none, whatever their separator."""
    is_name = (cell and not NUMBER.fullmatch(re.split("[,; \t|]", cell)[0]) for cell in cells)
    return len(cells) > 1 and all(is_name)
