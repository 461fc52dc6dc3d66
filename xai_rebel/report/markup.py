"""The templates' environment. Everything that they print is escaped."""

from functools import cache
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from xai_rebel.core.grading import r_squared, r_squared_value

LEVELS = {"trusted": "trusted", "sketch": "sketch only", "untrusted": "do not trust"}
TEMPLATES = Environment(
    loader=PackageLoader("xai_rebel.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def plain_text(value: Any) -> str:
    """A setting or a cell as a reader would write it, without Python's brackets."""
    match value:
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.4g}" if value == value else ""
        case dict():
            return "; ".join(f"{key}: {plain_text(item)}" for key, item in value.items())
        case list() | tuple():
            return ", ".join(map(plain_text, value))
    return "" if value is None else str(value)


TEMPLATES.filters.update(
    plain_text=plain_text, r_squared=r_squared, r_squared_value=r_squared_value
)
TEMPLATES.globals.update(version=cache(version), LEVELS=LEVELS)
