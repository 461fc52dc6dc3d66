"""What commands show: a progress bar while they work, then the result."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any, Protocol

from xai_rebel.core.errors import InputError
from xai_rebel.core.progress import watch_progress

OWN_MARKS = {
    "result.json": rb'\A\{"format": \d+, "',
    "result.rebel": b"xai_rebel.json",
    "report.html": b'<meta name="generator" content="xai_rebel">',
}


class Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


@contextmanager
def progress_bar() -> Iterator[None]:
    """Shows the progress of the work inside the block, if standard error is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    with bar, _compiling_announced():
        task = bar.add_task("Loading", total=None)
        with watch_progress(
            lambda stage, done: bar.update(task, description=stage, completed=done, total=1.0)
        ):
            yield


@contextmanager
def working_on(device: str) -> Iterator[None]:
    with progress_bar():
        from xai_rebel.core.device import use_device

        with use_device(device):
            yield


def _compiling_announced() -> AbstractContextManager[Any]:
    """Numba compiles only what its cache on disk lacks."""
    from numba.core.event import Listener, install_listener

    class Announcer(Listener):
        has_spoken = False

        def on_start(self, event: Any) -> None:
            if not self.has_spoken:
                print("Compiling for this machine; later runs skip this.", file=sys.stderr)
                self.has_spoken = True

        def on_end(self, event: Any) -> None:
            """The progress bar shows that the work goes on."""

    return install_listener("numba:compile", Announcer())


def show(
    result: Result,
    out: Path | None,
    as_json: bool,
    title: str = "",
    *,
    write_more: Callable[[Path], None] = lambda out: None,
    **extras: Result,
) -> None:
    """Writes the result into `out` as JSON, saved whole, and as a page, and then prints it.

    Printing comes last because it can fail, as into a closed pipe, and the work must not be lost.
    """
    parts = {name: extra.to_dict() for name, extra in extras.items()}
    data = json.dumps(result.to_dict() | parts, allow_nan=False)
    try:
        if out is not None:
            from xai_rebel.core.atomic import write_atomically
            from xai_rebel.files.saving import save
            from xai_rebel.report.page import write_report

            write_atomically(out / "result.json", data + "\n")
            save(result, out / "result.rebel")
            page = write_report(result, out, *extras.values(), title=title)
            write_more(out)
    finally:  # Nor is it lost on a full disk.
        print(data if as_json else "\n\n".join(map(str, (result, *extras.values()))), flush=True)
    if out is not None:
        print(f"Report: {page}", file=sys.stderr)


def print_any_character() -> None:
    """Redirected output is cp1252 on Windows, which lacks some signs and many users' names."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def check_folder(out: Path | None) -> Path | None:
    """An earlier result may be replaced, but not a stranger's file of the same name."""
    if out is None:
        return None
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is not a folder that you can write to: pass another to --out.")
    for name, mark in OWN_MARKS.items():
        if (path := out / name).exists() and not re.search(mark, path.read_bytes()):
            raise InputError(f"{path} was not written by xai-rebel: pass another folder to --out.")
    return out
