"""The two folders of a batch: which files it reads, and its sole right to write."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from xai_rebel.batch import store
from xai_rebel.batch.result import WRITTEN
from xai_rebel.core.atomic import write_atomically
from xai_rebel.core.errors import InputError

SUFFIXES = ".pt", ".pth", ".ckpt", ".pkl", ".bin", ".safetensors", ".npz", ".mat", ".json"
RESULTS, MARK, LOCK = "networks", ".xai-rebel-batch", ".xai-rebel-lock"


def network_files(folder: Path, out: Path, pattern: str | None) -> list[str]:
    """Paths from the folder, leaving out hidden files and the results of any batch."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}: pass one that holds the networks.")
    if pattern and (Path(pattern).is_absolute() or ".." in Path(pattern).parts):
        raise InputError(f"The pattern {pattern} leaves the folder: pass one such as '*.pt'.")
    results = (out / RESULTS).resolve()
    if folder.resolve().is_relative_to(results):
        raise InputError(f"The results would go into {folder} itself: choose another output.")
    names = [
        path.relative_to(folder).as_posix()
        for path in folder.rglob(pattern or "*")
        if (pattern or path.suffix.lower() in SUFFIXES)
        and (path.is_file() or not path.exists())  # a broken link deserves its failed row
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not (path.parent / store.RECORD).exists()
        and not path.parent.resolve().is_relative_to(results)
    ]
    if not names:
        wanted = pattern or ", ".join(SUFFIXES)
        raise InputError(f"{folder} holds no file like {wanted}: pass another folder or pattern.")
    return sorted(names)


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """An earlier batch's files may be replaced, but not a stranger's nor a running batch's.

    The lock is the operating system's, so it ends with its process however that ends.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file: pass a folder for the results.")
    if not (out / MARK).exists():
        for path in (out / name for name in (RESULTS, *WRITTEN)):
            if path.exists():
                raise InputError(f"{path} is not from a batch: choose another output folder.")
        write_atomically(out / MARK, "")
    try:
        held = FileLock(out / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another batch is writing into {out}: wait for it, or choose another output folder."
        ) from None
    with held:
        yield
