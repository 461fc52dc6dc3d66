"""Repacks a checkpoint from before torch 1.6 as a zip, the only kind that its safe loader opens.

Such a file is five pickles (a magic number, a version, the platform, the object, and the keys of
its storages), and then each storage's length and bytes. The pickles are only scanned here, never
loaded, so all that gets built still passes torch's allow-list.
"""

import io
import pickle
import pickletools
import zipfile
from typing import Any, BinaryIO, NamedTuple

import torch

HEADER = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
# Bytes per number, by the first word of the storage's class.
_WIDTHS = {
    "Bool": 1, "Byte": 1, "Char": 1, "Short": 2, "Half": 2, "BFloat16": 2, "Int": 4, "Float": 4,
    "Long": 8, "Double": 8, "ComplexFloat": 8, "ComplexDouble": 16,
}  # fmt: skip


class _Value(NamedTuple):
    """What an instruction puts on the pickle's stack, and where the instruction is in the file."""

    opcode: str
    argument: Any
    position: int


def repacked(file: BinaryIO) -> BinaryIO:
    for _ in range(3):
        _scanned(file)
    first, values = file.tell(), _scanned(file)
    last, keys = file.tell(), [value.argument for value in _scanned(file) if value.argument]
    widths, views = {}, []
    for k, value in enumerate(values):
        if value.opcode == "BINPERSID":
            # A reference is ("storage", class, key, device, length, view). A zip's has no view.
            kind, key, _, _, view, _ = values[k - 6 : k]
            if view.opcode != "NONE":
                raise pickle.UnpicklingError("a storage is a view of another")
            widths[key.argument] = _WIDTHS[kind.argument.split()[1].removesuffix("Storage")]
            views.append(view.position)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for key in keys:
            length = int.from_bytes(file.read(8), "little")
            archive.writestr(f"archive/data/{key}", file.read(length * widths[key]))
        file.seek(first)
        pickled = bytearray(file.read(last - first))
        for position in reversed(views):
            del pickled[position - first]
        archive.writestr("archive/data.pkl", pickled)
        archive.writestr("archive/version", "3")
    packed.seek(0)
    return packed


def _scanned(file: BinaryIO) -> list[_Value]:
    """The instructions of the next pickle, with those that recall a value replaced by it."""
    values: list[_Value] = []
    memo = {}
    for opcode, argument, position in pickletools.genops(file):
        if opcode.name.endswith("PUT"):
            memo[argument] = values[-1]
        elif opcode.name.endswith("GET"):
            values.append(memo[argument])
        elif opcode.name != "PROTO":
            values.append(_Value(opcode.name, argument, position or 0))
    return values
