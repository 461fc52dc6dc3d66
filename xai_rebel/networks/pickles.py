"""Opens torch checkpoints through torch's own allow-list, so that no code in them runs.

The list gains NumPy's arrays and what training scripts commonly save beside their weights. Most of
those objects say nothing about a network, so the names of their classes lead to inert stand-ins.
"""

import pickle
import re
import zipfile
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from xai_rebel.core.errors import InputError
from xai_rebel.core.threads import without_warnings
from xai_rebel.networks import legacy_format
from xai_rebel.networks.weights import is_named, option

SAVE_WEIGHTS = 'torch.save(model.state_dict(), "model.pt")'
TORCH_PROTOCOL = 2
# torch keeps one allow-list for the whole process.
_ALLOW_LIST_IN_USE = Lock()


class _Inert:
    """Takes any arguments and any state, and keeps none."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _AsMapping:
    """torch fills only its own few kinds of dict with items, so others are read as one of them."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


class _AsList:
    def __new__(cls, *arguments: Any) -> Any:
        return []


def _empty_array(*arguments: Any) -> np.ndarray:
    return np.empty(0)


_STAND_INS: dict[type, dict[str, str]] = {
    _Inert: {
        "builtins": "bool bytes dict float frozenset int list range slice str tuple",
        "datetime": "date datetime time timedelta timezone",
        "decimal": "Decimal",
        "fractions": "Fraction",
        "numpy.random._mt19937": "MT19937",
        "numpy.random._pcg64": "PCG64",
        "numpy.random._pickle": "__bit_generator_ctor __generator_ctor __randomstate_ctor",
        "numpy.random.bit_generator": "SeedSequence __pyx_unpickle_SeedSequence",
        "pathlib": "Path PosixPath PurePosixPath PureWindowsPath WindowsPath",
        "pathlib._local": "Path PosixPath PurePosixPath PureWindowsPath WindowsPath",
        "torch.torch_version": "TorchVersion",
        "uuid": "UUID",
    },
    _AsMapping: {
        "collections": "defaultdict",
        "easydict": "EasyDict",
        "lightning.fabric.utilities.data": "AttributeDict",
        "lightning.pytorch.utilities.parsing": "AttributeDict",
        "lightning_fabric.utilities.data": "AttributeDict",
        "pytorch_lightning.utilities.parsing": "AttributeDict",
    },
    _AsList: {"collections": "deque"},
}


def read_checkpoint(path: Path, ignored: Sequence[str] = ()) -> Any:
    """Objects of the classes that `ignored` names are read as empty dicts."""
    allowed = _ordinary_objects()
    while True:
        try:
            return _load(path, allowed)
        except (pickle.UnpicklingError, RuntimeError) as error:
            found = re.search(r"GLOBAL (\S+)", str(error))
            name = found and (found[1] if "." in found[1] else f"builtins.{found[1]}")
            if name and name not in allowed and is_named(name, ignored):
                allowed[name] = _AsMapping
            elif cause := _cause(path, name, str(error)):
                raise InputError(f"{path.name} {cause}.") from None
            else:
                raise


def _load(path: Path, allowed: dict[str, Any]) -> Any:
    entries: list[Any] = [(builder, name) for name, builder in allowed.items()]
    with (
        _ALLOW_LIST_IN_USE,
        torch.serialization.safe_globals(entries),
        without_warnings(),
        path.open("rb") as file,
    ):
        is_legacy = file.peek().startswith(legacy_format.HEADER)
        zipped = legacy_format.repacked(file) if is_legacy else file
        return torch.load(zipped, map_location="cpu", weights_only=True)


def _ordinary_objects() -> dict[str, Any]:
    """What to call for each name that a pickle may hold."""
    dtypes = [type(np.dtype(code)) for code in "?bBhHiIlLqQefdFDSUMmOV"]
    real = [*dtypes, np.dtype, Namespace, SimpleNamespace]
    allowed: dict[str, Any] = {f"{cls.__module__}.{cls.__qualname__}": cls for cls in real}
    # A pickle may fill an array, but not call ndarray, which would take any bytes as pointers.
    # No name in a pickle can hold a line break.
    allowed |= {"numpy.ndarray": _Inert, "\nndarray": np.ndarray}
    for core in ("core", "_core"):  # before and since NumPy 2
        allowed[f"numpy.{core}.multiarray._reconstruct"] = _empty_array
        allowed[f"numpy.{core}.multiarray.scalar"] = np.float64().__reduce__()[0]
    for stand_in, modules in _STAND_INS.items():
        for module, names in modules.items():
            allowed |= {f"{module}.{name}": stand_in for name in names.split()}
    return allowed


def _cause(path: Path, culprit: str | None, error: str) -> str | None:
    """Why torch refused, and the remedy; None if the file is just damaged."""
    if culprit:
        return (
            f"holds a pickled {culprit}, which can run code when opened: if the weights are "
            f"saved apart from it, leave it out with {option('ignore', culprit)}; otherwise, "
            f"where the model is defined, save them with {SAVE_WEIGHTS}"
        )
    if "TorchScript" in error:
        return f"is a TorchScript program, which is code: save its weights with {SAVE_WEIGHTS}"
    is_plain = "not in the zipfile format" in error
    is_unread = is_plain or "Unsupported operand" in error
    if is_unread and (protocol := _protocol(path)) != TORCH_PROTOCOL:
        return (
            f"uses pickle protocol {protocol}, which torch's safe loader lacks: save it again "
            f"with torch.save, and leave pickle_protocol at {TORCH_PROTOCOL}"
        )
    if is_plain:
        return f"is a plain pickle, which torch's safe loader does not read: use {SAVE_WEIGHTS}"
    if found := re.search(r"Can only .* but got <class '(.*)'>", error):
        return (
            f"holds a pickled object that torch's safe loader cannot build ({found[1]}): "
            f"save the weights alone, with {SAVE_WEIGHTS}"
        )
    return None


def _protocol(path: Path) -> int:
    """From protocol 2 on, a pickle begins by naming it. Since torch 1.6 it lies in a zip."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            head = archive.read(next(n for n in archive.namelist() if n.endswith("data.pkl")))
    else:
        with path.open("rb") as file:
            head = file.read(2)
    return head[1] if head.startswith(pickle.PROTO) else 1
