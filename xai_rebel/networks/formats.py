"""Reads files of weights by their content, without running any code in them."""

import json
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import scipy.io
import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.core.threads import process_wide, without_warnings

OPTIONS_KEY = "xai_rebel"
# MATLAB variables with more entries, such as a convolution matrix, are read only on demand.
LARGE = 1_000_000


def read_file(path: Path) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """The file's contents by name, and the options of `load_network` that were saved with them."""
    with path.open("rb") as file:
        head = file.read(16)
    options = {}
    with _reading(path):
        if head.startswith(b"MATLAB") or path.suffix.lower() == ".mat":
            contents = _read_matlab(path)
        elif head[7:9] == b"\0{":
            with safetensors.safe_open(path, "pt") as saved:
                contents = {key: saved.get_tensor(key) for key in saved.offset_keys()}
                options = json.loads((saved.metadata() or {}).get(OPTIONS_KEY, "{}"))
        elif head.startswith((b"PK", b"\x80")):
            contents = _read_numpy(path) if _is_numpy(path, head) else _read_torch(path)
        elif head.lstrip().startswith(b"{"):
            contents = json.loads(path.read_bytes())
        else:
            contents = None
    if not isinstance(contents, Mapping):
        raise InputError(
            f"{path.name} is truncated or holds no named weights: pass a state dict saved as .pt, "
            ".safetensors, .npz, .mat or .json."
        )
    return contents, options


def write_file(path: Path, tensors: Mapping[str, Tensor], options: Mapping[str, Any]) -> None:
    packed = {name: values.detach().contiguous() for name, values in tensors.items()}
    path.write_bytes(safetensors.torch.save(packed, {OPTIONS_KEY: json.dumps(options)}))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each parser has its own many ways to fail on a damaged file.
        raise InputError(
            f"Cannot read {path.name}, which is truncated or damaged "
            f"({type(error).__name__}): copy or save it again."
        ) from error


def _read_matlab(path: Path) -> dict[str, Any]:
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        import h5py

        with h5py.File(path) as file:
            sizes = {name: getattr(v, "size", 0) for name, v in file.items() if name[0] != "#"}
    else:
        sizes = {name: np.prod(shape) for name, shape, _ in scipy.io.whosmat(path)}
    small = [name for name, size in sizes.items() if size <= LARGE]
    later = {name: partial(_matlab_variable, path.resolve(), name) for name in sizes}
    return later | _matlab_variables(path, small)


def _matlab_variables(path: Path, names: list[str]) -> dict[str, Any]:
    from pymatreader import read_mat

    with without_warnings():  # about MATLAB objects that no network needs
        found = read_mat(path, variable_names=names)
    return {name: found[name] for name in names}


def _matlab_variable(path: Path, name: str) -> Any:
    with _reading(path):
        return _matlab_variables(path, [name])[name]


def _is_numpy(path: Path, head: bytes) -> bool:
    if not head.startswith(b"PK"):
        return False
    with zipfile.ZipFile(path) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())


def _read_numpy(path: Path) -> dict[str, Any]:
    with np.load(path, allow_pickle=False) as archive:
        try:
            return dict(archive)
        except ValueError:
            raise InputError(
                f"{path.name} holds pickled objects, which can run code when opened: "
                "save plain arrays with np.savez(path, **weights)."
            ) from None


@process_wide
def _numpy_numbers_allowed() -> Any:
    """Checkpoints often carry some, such as the last loss, and those are only data."""
    numbers = [type(np.dtype(code)) for code in "?bBhilefd"]
    builders: list[Any] = [np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]]
    builders += [(build, f"numpy.core.multiarray.{build.__name__}") for build in builders]
    return torch.serialization.safe_globals([*builders, *numbers, np.dtype, np.ndarray])


def _read_torch(path: Path) -> Any:
    try:
        with _numpy_numbers_allowed(), without_warnings(), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        if "weights_only" not in str(error):
            raise
        raise InputError(
            f"{path.name} holds pickled Python objects, which can run code when opened: where "
            "the model is defined, save its weights with "
            'torch.save(model.state_dict(), "model.pt").'
        ) from None
