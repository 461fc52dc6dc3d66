"""Private copies of users' models, from which nothing leads back to the original.

`deepcopy` alone does too little and too much. It hands on functions and weak references as they
are, so a lambda that closes over `self` would run the original. And it fails on much that a model
merely refers to, such as locks and open files.
"""

import gc
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import is_dataclass
from functools import partial
from operator import is_
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from xai_rebel.core.errors import InputError

ById = dict[int, Any]

_CONTAINERS = dict, list, tuple, set, deque, SimpleNamespace, partial, MethodType
# deepcopy hands these on without a look at its memo.
_UNCOPIED = FunctionType, BuiltinMethodType, weakref.ref
# Shared without a look inside: code, and training data, which can be large.
_SHARED = type, ModuleType, CodeType, FrameType, GeneratorType, Dataset, DataLoader


def private_copy[Model](model: Model) -> Model:
    """A module, or a function with the modules that it uses, in evaluation mode.

    The modules and their data are copied, and so is all that refers to those. The rest is shared.
    """
    objects, references = _graph(model)
    private = _private(objects, references)
    memo = {key: value for key, value in objects.items() if key not in private}
    try:
        copy = _copy(model, [objects[key] for key in private], memo)
    except Exception as error:  # The user's objects can raise anything.
        raise InputError(
            f"The model cannot be copied ({error}), and the original is never run: remove that "
            "attribute or hook, or pass its state_dict()."
        ) from error
    # The outermost comes last, so that its own `train` has the last word.
    for key in reversed(objects):
        if isinstance(module := memo.get(key), nn.Module):
            module.eval()
            for parameter in module.parameters(recurse=False):
                parameter.detach_()
    return copy


def _graph(root: Any) -> tuple[ById, dict[int, list[int]]]:
    """All that can be reached from the root, and what each object refers to, by id."""
    objects: ById = {}

    def visit(values: Iterable[Any]) -> list[int]:
        found = {id(v): v for v in values if not isinstance(v, str | int | float | None)}
        objects.update(found)
        return list(found)

    references: dict[int, list[int]] = {}
    _reached(visit([root]), lambda key: references.setdefault(key, visit(_held_by(objects[key]))))
    return objects, references


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        defaults = value.__defaults__, value.__kwdefaults__
        return [*(value.__closure__ or ()), *defaults, vars(value), *_globals_of(value).values()]
    if isinstance(value, weakref.ref):
        return [value()]
    return [] if isinstance(value, _SHARED) or _copies_itself(value) else gc.get_referents(value)


def _copies_itself(value: Any) -> bool:
    return hasattr(type(value), "__deepcopy__") and not isinstance(value, nn.Module)


def _globals_of(function: FunctionType) -> dict[str, Any]:
    """In a script, `model.act = lambda x: model.head(x)` finds the model as a global."""
    if _package(function) in ("torch", *sys.stdlib_module_names):
        return {}
    codes, names = [function.__code__], set[str]()
    while codes:
        code = codes.pop()
        names.update(code.co_names)
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return {name: function.__globals__[name] for name in names & function.__globals__.keys()}


def _private(objects: ById, references: dict[int, list[int]]) -> set[int]:
    """The modules, their parts, and whatever leads to one of them."""
    modules = [key for key, value in objects.items() if isinstance(value, nn.Module)]
    packages = {"__main__", *(_package(type(objects[key])) for key in modules)} - {"torch"}
    parts = _reached(
        modules, lambda key: [k for k in references[key] if _is_part(objects[k], packages)]
    )
    holders = defaultdict(list)
    for key, held in references.items():
        for other in held:
            holders[other].append(key)
    # Python shares equal tuples, so holding the same one as the model means nothing.
    changeable = [key for key in parts if not isinstance(objects[key], tuple)]
    return parts | _reached(changeable, holders.__getitem__)


def _is_part(value: Any, packages: set[str]) -> bool:
    """Data, callables and objects of the user's own classes, unless they own a resource."""
    if isinstance(value, _SHARED):
        return False
    if isinstance(value, (nn.Module, *_CONTAINERS)) or _copies_itself(value):  # as tensors do
        return True
    is_callable_object = callable(value) and isinstance(type(value).__call__, FunctionType)
    is_own = is_callable_object or is_dataclass(value) or _package(type(value)) in packages
    return is_own and not hasattr(type(value), "__del__")


def _package(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]


def _reached(starts: Iterable[int], neighbours: Callable[[int], list[int]]) -> set[int]:
    seen = set(starts)
    waiting = deque(seen)
    while waiting:
        new = set(neighbours(waiting.popleft())) - seen
        seen |= new
        waiting += new
    return seen


def _copy[Model](model: Model, private: list[Any], memo: ById) -> Model:
    """`deepcopy`, with stand-ins for what it cannot copy, which are put in afterwards."""
    shared = set(memo)
    memo.update({id(value): CellType() for value in private if isinstance(value, CellType)})
    unfilled = [(memo[id(v)], v.cell_contents) for v in private if isinstance(v, CellType)]
    for value in private:
        if isinstance(value, Tensor) and not value.is_leaf:  # a hidden state kept after training
            memo[id(value)] = value.detach().clone()
        elif isinstance(value, FunctionType):
            memo[id(value)] = _blank_function(value, memo)
        elif isinstance(value, weakref.ref):
            unfilled.append((cell := CellType(), value()))
            memo[id(value)] = partial(getattr, cell, "cell_contents")
        elif isinstance(value, BuiltinMethodType):
            unfilled.append((cell := CellType(), value.__self__))
            memo[id(value)] = partial(_call_method, cell, value.__name__)
    for value in private:
        # deepcopy would bind the new object to the old function.
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            rebound = memo[id(value.__func__)]
            if rebound is not value.__func__:
                unfilled.append((cell := CellType(), MethodType(rebound, value.__self__)))
                memo[id(value)] = partial(_call_method, cell, "__call__")
    stand_ins = {id(value): memo[id(value)] for value in private if isinstance(value, _UNCOPIED)}

    def copied(value: Any) -> Any:
        return _swapped(deepcopy(value, memo), stand_ins)

    copy = copied(model)
    for cell, contents in unfilled:
        cell.cell_contents = copied(contents)
    for value in private:
        if isinstance(value, FunctionType):
            _fill_function(memo[id(value)], value, copied)
    # Under its own id the memo keeps the originals.
    for key in memo.keys() - shared - {id(memo)}:
        _swap_within(memo[key], stand_ins)
    return copy


def _swapped(value: Any, stand_ins: ById) -> Any:
    if isinstance(value, tuple | set | frozenset):
        items = [_swapped(item, stand_ins) for item in value]
        if not all(map(is_, items, value, strict=True)):
            return getattr(value, "_make", type(value))(items)  # as a named tuple is made
    return stand_ins.get(id(value), value)


def _swap_within(holder: Any, stand_ins: ById) -> None:
    """Puts the stand-ins where a copy holds the originals, as items or as attributes."""

    def changes(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        return [(at, new) for at, old in pairs if (new := _swapped(old, stand_ins)) is not old]

    if isinstance(holder, dict | list | deque):
        for at, new in changes(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            holder[at] = new
    elif isinstance(holder, partial):
        function, arguments = _swapped((holder.func, holder.args), stand_ins)
        holder.__setstate__((function, arguments, holder.keywords, vars(holder)))  # type: ignore[attr-defined]
        _swap_within(holder.keywords, stand_ins)
    attributes = getattr(holder, "__dict__", {})
    attributes.update(changes(attributes.items()))
    slots = (
        x for cls in type(holder).__mro__ if "__slots__" in vars(cls) for x in vars(cls).values()
    )
    for slot in slots:
        if isinstance(slot, MemberDescriptorType) and hasattr(holder, slot.__name__):
            slot.__set__(holder, _swapped(slot.__get__(holder), stand_ins))


def _blank_function(function: FunctionType, memo: ById) -> FunctionType:
    cells = tuple(memo[id(cell)] for cell in function.__closure__ or ())
    return FunctionType(function.__code__, dict(function.__globals__), None, None, cells)


def _fill_function(
    blank: FunctionType, function: FunctionType, copied: Callable[[Any], Any]
) -> None:
    blank.__globals__.update({name: copied(x) for name, x in _globals_of(function).items()})
    for name in ("__defaults__", "__kwdefaults__", "__dict__", "__module__"):
        setattr(blank, name, copied(getattr(function, name)))


def _call_method(owner: CellType, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner.cell_contents, name)(*args, **kwargs)
