"""A system as a function of one of its inputs or coefficients."""

import copy
import re
from collections.abc import Callable
from typing import Any

import sympy
from torch import Tensor

from xai_rebel.analysis.dynamics import Dynamics
from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System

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
    if isinstance(changed, Equations):
        weights, index, offset = _term_weight(changed, parameter)
    else:
        (weights, index), offset = _array_entry(changed, parameter), 0.0

    def at_coefficient(value: float) -> Dynamics:
        weights[index] = value - offset
        return Dynamics(changed, held)

    return at_coefficient


def _term_weight(system: Equations, parameter: str) -> tuple[Tensor, tuple[int, ...], float]:
    variable, _, text = (part.strip() for part in parameter.partition(":"))
    terms = system.expansion.library.terms
    texts = [str(term).replace(" ", "") for term in terms]
    if variable not in system.names or text.replace(" ", "") not in texts:
        raise InputError(
            f"There is no parameter {parameter!r}: name {_inputs(system)}a coefficient as "
            f"'variable: term', with a variable from {', '.join(system.names)} and a term from "
            f"{', '.join(map(str, terms))}."
        )
    row = texts.index(text.replace(" ", ""))
    # A map stores increments, while its printed equations give the next state.
    offset = float(system.kind == "map" and terms[row] == sympy.Symbol(variable))
    return system.expansion.weights, (row, system.names.index(variable)), offset


def _array_entry(system: System, parameter: str) -> tuple[Tensor, tuple[int, ...]]:
    arrays = {
        name: array
        for name, array in system.state_dict().items()
        if array.numel() and name != "start" and not name.startswith("observation")
    }
    parts = re.fullmatch(r"([\w.]+)(?:\[(\d+(?:,\d+)*)\])?", parameter.replace(" ", ""))
    if parts and parts[1] in arrays:
        array, index = arrays[parts[1]], tuple(map(int, re.findall(r"\d+", parts[2] or "")))
        if len(index) == array.ndim and all(map(int.__lt__, index, array.shape)):
            return array, index
    shapes = ", ".join(f"{name}{list(array.shape)}" for name, array in arrays.items())
    raise InputError(
        f"There is no parameter {parameter!r}: name {_inputs(system)}one entry, counted from 0, "
        f"of the weights {shapes}."
    )


def _inputs(system: System) -> str:
    return f"an input ({', '.join(system.input_names)}), or " if system.input_names else ""
