"""Writing a file so that a reader, or a crash, never meets half of it."""

import os
from os import PathLike
from pathlib import Path
from uuid import uuid4


def write_atomically(path: str | PathLike[str], content: str | bytes) -> None:
    """Replaces `path` in one step, making its folder if need be. Text is written as UTF-8."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile, whose files only their owner may read.
    draft = target.with_name(f".{uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
