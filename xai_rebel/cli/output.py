"""What commands show: a progress bar while they work, then the result."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from xai_rebel.core.progress import watch_progress


class Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


@contextmanager
def progress_bar() -> Iterator[None]:
    """Shows the progress of the work inside the block, if standard error is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Loading", total=None)
        with watch_progress(
            lambda stage, done: bar.update(task, description=stage, completed=done, total=1.0)
        ):
            yield


def show(result: Result, out: Path | None, as_json: bool) -> None:
    data = json.dumps(result.to_dict(), allow_nan=False)
    print(data if as_json else result)
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        (out / "result.json").write_text(data + "\n")
