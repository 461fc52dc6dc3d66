"""A system as a function of one of its inputs or coefficients."""

import copy
import re
from collections.abc import Callable
from typing import Any

from xai_rebel.analysis.dynamics import Dynamics
from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System, TermWeight

Family = Callable[[float], Dynamics]


def family(system: System, parameter: str, input: Any = None) -> Family:
    """`parameter` is an input's name, `"variable: term"` for equations, or `"weights[i, j]"`.

    The members share one copy of the system, so each is valid only until the next is asked for.
    """
    held = Dynamics(system, input).input
    if parameter in system.input_names:

        def at_input(value: float) -> Dynamics:
            held[system.input_names.index(parameter)] = value
            return Dynamics(system, held)

        return at_input
    changed = copy.deepcopy(system)
    find = _term_weight if changed.term_weights() else _array_entry
    weights, index, offset = find(changed, parameter)

    def at_coefficient(value: float) -> Dynamics:
        weights[index] = value - offset
        return Dynamics(changed, held)

    return at_coefficient


def _term_weight(system: System, parameter: str) -> TermWeight:
    weights = system.term_weights()
    for (variable, term), weight in weights.items():
        if f"{variable}:{term}".replace(" ", "") == parameter.replace(" ", ""):
            return weight
    raise InputError(
        f"There is no parameter {parameter!r}: name {_inputs(system)}a coefficient as "
        f"'variable: term', with a variable from {', '.join(system.names)} and a term from "
        f"{', '.join(dict.fromkeys(term for _, term in weights))}."
    )


def _array_entry(system: System, parameter: str) -> TermWeight:
    arrays = {
        name: array
        for name, array in system.state_dict().items()
        if array.numel() and name != "start" and not name.startswith("observation")
    }
    parts = re.fullmatch(r"([\w.]+)(?:\[(\d+(?:,\d+)*)\])?", parameter.replace(" ", ""))
    if parts and parts[1] in arrays:
        array, index = arrays[parts[1]], tuple(map(int, re.findall(r"\d+", parts[2] or "")))
        if len(index) == array.ndim and all(map(int.__lt__, index, array.shape, strict=True)):
            return TermWeight(array, index)
    shapes = ", ".join(f"{name}{list(array.shape)}" for name, array in arrays.items())
    raise InputError(
        f"There is no parameter {parameter!r}: name {_inputs(system)}one entry, counted from 0, "
        f"of the weights {shapes}."
    )


def _inputs(system: System) -> str:
    return f"an input ({', '.join(system.input_names)}), or " if system.input_names else ""
