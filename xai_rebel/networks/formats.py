"""Reads files of weights by their content, without running any code in them."""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import scipy.io
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.core.threads import without_warnings
from xai_rebel.networks.pickles import read_checkpoint
from xai_rebel.networks.weights import option

OPTIONS_KEY = "xai_rebel"
# MATLAB variables with more entries, such as a convolution matrix, are read only on demand.
LARGE = 1_000_000


def read_file(path: Path, ignored: Sequence[str] = ()) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """The file's contents by name, and the options of `load_network` that were saved with them."""
    with path.open("rb") as file:
        head = file.read(16)
    contents: Any
    options: dict[str, Any] = {}
    with _reading(path):
        if head.startswith(b"MATLAB") or path.suffix.lower() == ".mat":
            contents = _read_matlab(path)
        elif head[7:9] == b"\0{":
            contents, options = _read_safetensors(path)
        elif head.startswith((b"PK", b"\x80")):
            contents = (
                _read_numpy(path) if _is_numpy(path, head) else read_checkpoint(path, ignored)
            )
        elif head.lstrip().startswith(b"{"):
            contents = json.loads(path.read_bytes())
        else:
            contents = None
    if isinstance(contents, list | tuple) and any(isinstance(part, Mapping) for part in contents):
        contents = {str(k): part for k, part in enumerate(contents)}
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


def _read_safetensors(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    with safetensors.safe_open(path, "pt") as saved:
        tensors = {key: saved.get_tensor(key) for key in saved.offset_keys()}
        notes = dict(saved.metadata() or {})
    options = json.loads(notes.pop(OPTIONS_KEY, "{}"))
    return {"config": {key: _parsed(text) for key, text in notes.items()}} | tensors, options


def _parsed(text: str) -> Any:
    """The metadata of safetensors are text, often that of JSON or of Python's True and False."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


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
    """An entry of pickled objects is never opened, and is refused only if it may matter."""
    contents = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive:
            try:
                contents[name] = archive[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                contents[name] = partial(_refuse_objects, path.name, name)
    if all(isinstance(entry, partial) for entry in contents.values()) and contents:
        _refuse_objects(path.name, next(iter(contents)))
    return contents


def _refuse_objects(file: str, name: str) -> None:
    raise InputError(
        f"{name} in {file} holds pickled objects, which can run code when opened: save plain "
        f"arrays with np.savez(path, **weights), or leave it out with {option('ignore', name)}."
    )
