"""Results as trees of JSON values, whose arrays are kept apart, and back."""

from typing import Any

import numpy as np
import pandas as pd
import sympy
import torch

from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System
from xai_rebel.files.expressions import from_lists, to_lists
from xai_rebel.files.saved_networks import as_data
from xai_rebel.files.schema import RECORDS, record_name
from xai_rebel.networks.observations import ACTIVATIONS

WORTH_NARROWING = 1000


def to_tree(value: Any, arrays: list[np.ndarray]) -> Any:
    """Whatever JSON has no form for becomes `{tag: content}`. Appends to `arrays`."""

    def each(items: Any) -> list[Any]:
        return [to_tree(item, arrays) for item in items]

    def named(parts: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(parts, each(parts.values()), strict=True))

    value = as_data(value) if isinstance(value, System) else value
    if tag := record_name(value):
        fields = RECORDS[tag].arguments | RECORDS[tag].attributes
        return {tag: named({saved: getattr(value, own) for saved, own in fields.items()})}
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
        case np.ndarray() if _fits_single_precision(value):
            return {"widened": to_tree(value.astype(np.float32), arrays)}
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
    for name, function in ACTIVATIONS.items():
        if value is function:
            return {"function": name}
    raise InputError(f"Cannot save a {type(value).__name__}: pass a result, such as explain gives.")


def _fits_single_precision(values: np.ndarray) -> bool:
    """Most networks are trained in it, so half the bytes hold their weights exactly."""
    if values.dtype != np.float64 or values.size < WORTH_NARROWING:
        return False
    with np.errstate(over="ignore"):
        return np.array_equal(values.astype(np.float32), values, equal_nan=True)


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
        case "widened":
            return from_tree(content, arrays).astype(np.float64)
        case "tensor":
            return torch.from_numpy(from_tree(content, arrays))
        case "frame":
            return pd.DataFrame(*from_tree(content, arrays))
        case "term":
            return from_lists(content)
        case "function":
            return ACTIVATIONS[content]
        case "index":
            parts = {name: from_tree(part, arrays) for name, part in content.items()}
            return pd.MultiIndex.from_arrays(**parts)
    return _record(tag, content, arrays)


def _record(tag: str, content: dict[str, Any], arrays: dict[int, np.ndarray]) -> Any:
    if tag not in RECORDS:
        raise ValueError(f"it asks for the unknown type {tag!r}")

    def read(fields: dict[str, str]) -> dict[str, Any]:
        return {own: from_tree(content[k], arrays) for k, own in fields.items() if k in content}

    record = RECORDS[tag]
    if tag == "library":  # Its names end up in generated code.
        names = (from_tree(content[field], arrays) for field in ("names", "input_names"))
        if not all(name.isidentifier() for group in names for name in group):
            raise ValueError("a variable's name is not an identifier")
    value = record.cls(**read(record.arguments))
    # A frozen result refuses setattr, which a module needs to register its parts.
    assign = setattr if isinstance(value, torch.nn.Module) else object.__setattr__
    for name, part in read(record.attributes).items():
        assign(value, name, part)
    return value
