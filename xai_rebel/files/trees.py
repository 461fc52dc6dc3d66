"""Results as trees of JSON values, whose arrays are kept apart, and back."""

import inspect
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import sympy
import torch

from xai_rebel.core.errors import InputError
from xai_rebel.core.library import Library
from xai_rebel.core.system import System
from xai_rebel.files.expressions import from_lists, to_lists
from xai_rebel.files.saved_networks import network_parts, rebuild_network

# The only classes that a file can ask for. It calls them `package.Class`, and stores their
# constructors' arguments by name, so a new field needs a default and no name may change.
_RECORDS = {
    "core.equations": "Equations",
    "core.expansion": "Expansion",
    "core.library": "Library",
    "core.pod": "Basis",
    "core.trajectories": "Trajectories",
    "identification.fit": "Fit Solution Term HeldOut RunnerUp",
    "analysis.comparison": "Agreement Match",
    "analysis.fixed_points": "Search",
    "analysis.records": "FixedPoint Cycle Attractor",
    "analysis.stability": "Stability",
    "analysis.sweep": "Sweep Branch Bifurcation",
    "analysis.verdict": "LongRun",
    "drift.holdout": "HeldOut",
    "drift.nuts": "Chains",
    "drift.observations": "Noise Observations",
    "drift.posterior": "DriftPosterior",
    "drift.prior": "HSGP",
    "drift.sparse": "SparseDrift",
    "networks.training": "Training",
    "explanation.drift_stability": "DriftStability LikelyPoint",
    "explanation.fidelity": "Fidelity",
    "explanation.result": "Explanation Reduced",
    "explanation.second_opinion": "SecondOpinion",
    "attribution.comparison": "Comparison Deletion",
    "attribution.game": "Values",
    "attribution.mechanism": "Graph",
    "attribution.result": "Attribution",
}
_HOMES = {
    f"{module.split('.')[0]}.{name}": f"xai_rebel.{module}"
    for module, names in _RECORDS.items()
    for name in names.split()
}
_TAGS = {(home, tag.split(".")[1]): tag for tag, home in _HOMES.items()}


def to_tree(value: Any, arrays: list[np.ndarray]) -> Any:
    """Whatever JSON has no form for becomes `{tag: content}`. Appends to `arrays`."""

    def each(items: Any) -> list[Any]:
        return [to_tree(item, arrays) for item in items]

    def named(parts: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(parts, each(parts.values()), strict=True))

    cls = type(value)
    if tag := _TAGS.get((cls.__module__, cls.__name__)):
        # Cached properties are kept too: some need a network that is not saved.
        names = [*inspect.signature(cls).parameters, *_cached(cls)]
        return {tag: named({name: getattr(value, name) for name in names})}
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case dict():
            return {"dict": list(map(each, value.items()))}
        case np.ndarray() if not value.dtype.hasobject:
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case torch.Tensor():
            return {"tensor": to_tree(value.detach().cpu().numpy(), arrays)}
        case pd.MultiIndex():
            levels = [value.get_level_values(k).tolist() for k in range(value.nlevels)]
            return {"index": named({"arrays": levels, "names": list(value.names)})}
        case pd.DataFrame():
            return {"frame": each([value.to_numpy(), value.index, value.columns])}
        case sympy.Expr():
            return {"term": to_lists(value)}
        case System():
            return {"network": named(network_parts(value))}
    raise InputError(f"Cannot save a {cls.__name__}: pass a result, such as explain gives.")


def from_tree(node: Any, arrays: dict[int, np.ndarray]) -> Any:
    if isinstance(node, list):
        return [from_tree(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    [(tag, content)] = node.items()
    match tag:
        case "tuple":
            return tuple(from_tree(content, arrays))
        case "dict":
            return dict(from_tree(content, arrays))
        case "array":
            return arrays[content]
        case "tensor":
            return torch.from_numpy(from_tree(content, arrays))
        case "frame":
            return pd.DataFrame(*from_tree(content, arrays))
        case "term":
            return from_lists(content)
    parts = {name: from_tree(part, arrays) for name, part in content.items()}
    if tag == "index":
        return pd.MultiIndex.from_arrays(**parts)
    return rebuild_network(**parts) if tag == "network" else _record(tag, parts)


def _record(tag: str, parts: dict[str, Any]) -> Any:
    if tag not in _HOMES:
        raise ValueError(f"it asks for the unknown type {tag!r}")
    cls = getattr(import_module(_HOMES[tag]), tag.split(".")[1])
    if cls is Library and not all(map(str.isidentifier, (*parts["names"], *parts["input_names"]))):
        raise ValueError("a variable's name is not an identifier")
    record = cls(**{k: parts[k] for k in inspect.signature(cls).parameters if k in parts})
    for name in parts.keys() & _cached(cls):
        vars(record)[name] = parts[name]
    return record


def _cached(cls: type) -> list[str]:
    return [name for name, _ in inspect.getmembers(cls, lambda x: isinstance(x, cached_property))]
