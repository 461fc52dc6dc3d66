"""Saves results whole, as a zip of one JSON tree and plain arrays. Opening one runs no code."""

import io
import json
import zlib
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from xai_rebel.core.atomic import write_atomically
from xai_rebel.core.errors import InputError
from xai_rebel.files import format1
from xai_rebel.files.trees import from_tree, to_tree

FILE_FORMAT = 2
TREE = "xai_rebel.json"
MOST_BYTES = 8_000_000_000
_DAMAGE = BadZipFile, zlib.error, EOFError, RuntimeError, MemoryError
_NONSENSE = ValueError, TypeError, LookupError, AttributeError


def save(result: Any, path: str | PathLike[str]) -> None:
    """Writes any result to one file, by custom `*.rebel`, replacing it in a single step."""
    arrays: list[np.ndarray] = []
    tree = {"format": FILE_FORMAT, "result": to_tree(result, arrays)}
    content = io.BytesIO()
    with ZipFile(content, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        # Members that are opened by name have a fixed date, so equal results give equal files.
        with archive.open(TREE, "w") as member:
            member.write(json.dumps(tree).encode())
        for k, values in enumerate(arrays):
            with archive.open(f"{k}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)
    write_atomically(path, content.getvalue())


def load(path: str | PathLike[str]) -> Any:
    """The result that `save` or `--out` wrote, on the CPU."""
    name = Path(path).name
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{name} unpacks to more than 8 GB: save a smaller result.")
            tree = json.loads(archive.read(TREE))
            if tree["format"] > FILE_FORMAT:
                raise InputError(f"{name} has format {tree['format']}: upgrade xai_rebel.")
            arrays = {
                k: np.lib.format.read_array(archive.open(f"{k}.npy"), allow_pickle=False)
                for k in range(len(archive.infolist()) - 1)
            }
        result = format1.migrated(tree["result"]) if tree["format"] == 1 else tree["result"]
        return from_tree(result, arrays)
    except InputError:
        raise
    except (*_DAMAGE, *_NONSENSE) as error:
        raise InputError(
            f"{name} is damaged or is not a saved result ({error}): "
            "pass a file that save wrote, such as result.rebel."
        ) from None
