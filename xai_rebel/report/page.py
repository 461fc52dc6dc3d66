"""A result as one HTML page that needs nothing else, or as a summary for a notebook."""

import io
import re
from base64 import b64encode
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from xai_rebel.core.atomic import write_atomically
from xai_rebel.core.errors import InputError
from xai_rebel.core.front import r_squared
from xai_rebel.report.markup import TEMPLATES
from xai_rebel.report.typesetting import typeset

PAGE = "report.html"
DPI, PIXELS_PER_INCH = 150, 100
# Matplotlib's settings and its parser of formulas are shared by all threads.
_drawing_lock = Lock()


def write_report(result: Any, folder: str | PathLike[str], *extras: Any, title: str = "") -> Path:
    """Writes `report.html` into the folder. `extras` are further results for the same page."""
    with _drawing_lock:
        page = TEMPLATES.get_template("page.html").render(results=(result, *extras), title=title)
    path = Path(folder) / PAGE
    write_atomically(path, page.encode(errors="replace"))
    return path


def summary_html(result: Any) -> str:
    """The page's opening: the verdict, the equations and the main figure."""
    return TEMPLATES.get_template("notebook.html").render(result=result)


def _picture(figure: Figure) -> Markup:
    """The attributes of an `img` that holds the figure."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=DPI, metadata={"Software": None})
    width, height = figure.get_size_inches() * PIXELS_PER_INCH
    attributes = Markup('width="{:.0f}" height="{:.0f}" src="data:image/png;base64,{}"')
    return attributes.format(width, height, b64encode(content.getvalue()).decode())


def _drawing(figure: Figure) -> Markup:
    """The figure as SVG inside the page, where its parts can be clicked."""
    content = io.StringIO()
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.hashsalt": "xai_rebel"}):
        figure.savefig(content, format="svg", metadata=unsigned)
    return Markup("<svg" + content.getvalue().partition("<svg")[2])


def _paragraphs(result: Any) -> list[list[str]]:
    """A result's own words, so that the page and the terminal cannot disagree."""
    return [part.splitlines() for part in re.split(r"\n\n+", str(result))]


def _attribution(explanation: Any) -> Any:
    """The attribution that needs no extra library, or the reason why there is none."""
    from xai_rebel.attribution.attribute import attribute

    try:
        return attribute(explanation, methods=["equations"], seed=explanation.seed)
    except InputError as error:
        return str(error)


def _output_lines(explanation: Any) -> list[str]:
    from xai_rebel.explanation.wording import direction_lines, output_lines

    return output_lines(explanation) + direction_lines(explanation)


TEMPLATES.filters.update(
    output_lines=_output_lines,
    attribution=_attribution,
    picture=_picture,
    drawing=_drawing,
    paragraphs=_paragraphs,
    typeset=typeset,
    each_model=lambda result: [replace(result, chosen=k) for k in range(len(result.front))],
    r_squared=r_squared,
    kind=lambda result: type(result).__name__,
)
TEMPLATES.tests["indented"] = lambda line: line.startswith(" ")
# A page imports only the figures, and so the libraries, that its kind of result needs.
TEMPLATES.globals["figures"] = lambda topic: import_module(f"xai_rebel.report.{topic}_figures")
