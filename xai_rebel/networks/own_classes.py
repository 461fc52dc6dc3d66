"""Loads a checkpoint into a model that the user's own function builds.

Only the function that the user names is run. The file is still opened as data.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xai_rebel.core.errors import InputError
from xai_rebel.networks.capture import summary
from xai_rebel.networks.formats import read_file
from xai_rebel.networks.weights import is_below, listed, listing, option


def builder(name: str) -> Callable[..., Any]:
    """The function or class `package.module:function`, also from the working directory."""
    module, _, function = name.partition(":")
    if not module or not function:
        raise InputError(f"Cannot read the model {name!r}: write it as package.module:function.")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return getattr(import_module(module), function)
    except Exception as error:  # The user's module can raise anything.
        raise InputError(
            f"Cannot import {name} ({summary(error)}): install it, or run from its folder."
        ) from error


def load_into(name: str, source: Any, ignore: Any = None) -> nn.Module:
    """The model that `name` builds, with the file's weights.

    A function with one required argument is given the file's contents, to read its sizes from.
    """
    build = builder(name)
    if not isinstance(source, Mapping) and not Path(source).is_file():
        raise InputError(f"There is no file {source}: pass a checkpoint of that model.")
    contents = source if isinstance(source, Mapping) else read_file(Path(source), listed(ignore))[0]
    try:
        parameters = inspect.signature(build).parameters.values()
        needed = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        with torch.random.fork_rng(devices=[]):
            model = build(contents) if needed else build()
    except Exception as error:  # The user's function can raise anything.
        raise InputError(
            f"{name} failed ({summary(error)}): name a function that returns the model, from no "
            "arguments or from the checkpoint's contents."
        ) from error
    if not isinstance(model, nn.Module):
        raise InputError(f"{name} returns a {type(model).__name__}: have it return an nn.Module.")
    arrays = dict(_arrays(contents, "", listed(ignore)))
    try:
        model.load_state_dict(_of_the_model(arrays, list(model.state_dict()), name))
    except RuntimeError as error:
        reason = " ".join(str(error).split("\n")[1:2]).strip().rstrip(". ")
        raise InputError(
            f"The file does not suit {name} ({reason}): build the model that it was saved from."
        ) from error
    return model


def _arrays(contents: Mapping[Any, Any], prefix: str, ignored: list[str]) -> Iterator[Any]:
    for name, value in contents.items():
        key = f"{prefix}{name}"
        if any(is_below(key, left_out) for left_out in ignored):
            continue
        if isinstance(value, Mapping):
            yield from _arrays(value, f"{key}.", ignored)
        elif isinstance(value, Tensor | np.ndarray | list):
            yield key, value


def _of_the_model(arrays: dict[str, Any], keys: list[str], name: str) -> dict[str, Tensor]:
    """Under whichever prefix holds all its keys, such as `state_dict.module.`."""
    ends = (key.removesuffix(keys[0]) for key in arrays if key.endswith(keys[0])) if keys else [""]
    prefixes = [prefix for prefix in ends if prefix[-1:] in ("", ".")] or [""]
    whole = [prefix for prefix in prefixes if all(prefix + key in arrays for key in keys)]
    if not whole:
        missing = [key for key in keys if prefixes[0] + key not in arrays]
        raise InputError(
            f"The file lacks {listing(missing)} of {name}: build the model that it was saved from."
        )
    if len(whole) > 1:
        raise InputError(
            f"The file holds that model as {listing([prefix[:-1] for prefix in whole])}: leave out "
            f"all but one, as in {option('ignore', whole[-1][:-1])}."
        )
    own = {k.removeprefix(whole[0]): v for k, v in arrays.items() if k.startswith(whole[0])}
    # Other tensors there are handed on, so that loading refuses what the model has no place for.
    return {k: torch.as_tensor(v) for k, v in own.items() if k in keys or isinstance(v, Tensor)}
