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

from markupsafe import Markup

from xai_rebel.core.atomic import write_atomically
from xai_rebel.core.front import OnAFront
from xai_rebel.report import svg
from xai_rebel.report.markup import TEMPLATES
from xai_rebel.report.typesetting import typeset

PAGE = "report.html"
DPI, PIXELS_PER_INCH = 150, 100
# On a narrow screen a picture scrolls rather than shrink below this share of its size.
LEAST_SCALE = 0.8
# Matplotlib's settings and its parser of formulas are shared by all threads.
_drawing_lock = Lock()


def write_report(
    result: Any, folder: str | PathLike[str], *extras: Any, title: str = "", index: str = ""
) -> Path:
    """Writes `report.html` into the folder. `extras` are further results for the same page.

    `index` is the path, from the folder, of a page to link back to.
    """
    with _drawing_lock:
        template = TEMPLATES.get_template("page.html")
        page = template.render(results=(result, *extras), title=title, index=index)
    path = Path(folder) / PAGE
    write_atomically(path, page.encode(errors="replace"))
    return path


def summary_html(result: Any) -> str:
    """The page's opening: the verdict, the equations and the main figure."""
    return TEMPLATES.get_template("notebook.html").render(result=result)


def _picture(figure: Any) -> Markup:
    """The attributes of an `img` that holds a Matplotlib figure."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=DPI, metadata={"Software": None})
    width, height = figure.get_size_inches() * PIXELS_PER_INCH
    attributes = Markup(
        'width="{:.0f}" height="{:.0f}" style="--least: {:.0f}px" src="data:image/png;base64,{}"'
    )
    encoded = b64encode(content.getvalue()).decode()
    return attributes.format(width, height, LEAST_SCALE * width, encoded)


def _paragraphs(result: Any) -> list[list[str]]:
    """A result's own words, so that the page and the terminal cannot disagree."""
    return [part.splitlines() for part in re.split(r"\n\n+", str(result))]


def _each_model(result: OnAFront) -> list[OnAFront]:
    """The result with each model of its front chosen. It keeps what it has already computed."""
    places = range(len(result.front))
    return [result if k == result.chosen else replace(result, chosen=k) for k in places]


def _module(name: str) -> Any:
    """A page imports only the figures, and so the libraries, that its kind of result needs."""
    return import_module(f"xai_rebel.report.{name}")


TEMPLATES.filters.update(
    output_lines=lambda result: _module("explanation_page").output_lines(result),
    picture=_picture,
    paragraphs=_paragraphs,
    each_model=_each_model,
    typeset=typeset,
    kind=lambda result: type(result).__name__,
)
TEMPLATES.tests.update(
    indented=lambda line: line.startswith(" "),
    on_a_front=lambda result: isinstance(result, OnAFront),
)
TEMPLATES.globals.update(
    svg=svg,
    module=_module,
    figures=lambda topic: _module(f"{topic}_figures"),
    charts=lambda topic: _module(f"{topic}_charts"),
)
