"""Results as plain data."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from torch import Tensor

# The version of `to_dict()` and `--json`. Saved files have a number of their own.
FORMAT = 1


def plain(value: Any) -> Any:
    """Nested lists, dicts and numbers that are strict JSON; NaN and infinity become None."""
    if type(value) is float:
        return value if math.isfinite(value) else None
    if type(value) is complex:
        return {"real": plain(value.real), "imag": plain(value.imag)}
    if isinstance(value, Tensor):
        value = value.numpy(force=True)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and np.isfinite(value).all():
        return value.tolist()  # many times faster than number by number
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return list(map(plain, value)) if isinstance(value, list | tuple) else value
