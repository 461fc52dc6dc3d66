"""Runs a model while a tape records its arithmetic."""

import sys
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from xai_rebel.networks.batches import Batch
from xai_rebel.networks.stock import StockRNN
from xai_rebel.networks.tracing import fused, lowering, pooling
from xai_rebel.networks.tracing.complex_numbers import COMPLEX, FOURIER
from xai_rebel.networks.tracing.layout import first_tensor
from xai_rebel.networks.tracing.noise import Mode, without_noise
from xai_rebel.networks.tracing.program import OPERAND, is_elementwise
from xai_rebel.networks.tracing.spectra import Spectra
from xai_rebel.networks.tracing.tape import UNKNOWN, Place, Tape

aten, COMPOSITE = torch.ops.aten, torch._C.DispatchKey.CompositeImplicitAutograd
# Operations that only move numbers, and the arguments that hold those.
MOVERS = dict.fromkeys(
    (
        *("cat", "stack", "clone", "flip", "roll", "repeat", "index", "index_select", "gather"),
        *("embedding", "constant_pad_nd", "reflection_pad1d", "replication_pad1d", "tril", "triu"),
        *("diag_embed", "_pack_padded_sequence", "masked_select", "im2col", "unfold_copy"),
        *("reflection_pad2d", "replication_pad2d", "upsample_nearest1d", "upsample_nearest2d"),
    ),
    (0,),
) | {
    "complex": (0, 1),
    "index_put": (0, 2),
    "index_copy": (0, 3),
    "slice_scatter": (0, 1),
    "select_scatter": (0, 1),
    "scatter": (0, 3),
}
LOOKUPS = "embedding", "index", "index_select"
# They use a tensor's shape alone, or share its memory without saying so.
HARMLESS = {
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided", "zeros_like"),
    *("ones_like", "full_like", "empty_like", "randn_like", "rand_like", "_unsafe_view"),
    *("unsafe_split", "unsafe_split_with_sizes", "_assert_async", "is_same_size"),
}
# A constant with more numbers is a matrix of weights, and no state.
LARGEST_STATE = 20_000
TORCH = str(Path(torch.__file__).parent)


class Recorder(Mode):
    """If it `pools`, what is summed or averaged over the `steps` becomes a running total."""

    def __init__(self, tape: Tape, steps: int, kernels: list[Tensor] | None, pools: bool) -> None:
        super().__init__()
        self.tape, self.steps, self._pools = tape, steps, pools
        self._spectra = Spectra(tape, steps, kernels)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if _is_composite(func):  # as are some that the rules below call
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if func.is_view or name in HARMLESS or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        args = tuple(map(self._plain, args))
        if name in ("copy_", "fill_", "zero_", "_to_copy"):
            return self._assigned(func(*args, **kwargs), args[name != "_to_copy" :])
        if name.endswith("_") and (pure := _without_mutation(func)):
            with self:
                return args[0].copy_(pure(*args, **kwargs))
        if (out := kwargs.get("out")) is not None:
            with self:
                result = func.overloadpacket(*args, **{k: kwargs[k] for k in kwargs if k != "out"})
                return out.resize_(result.shape).copy_(result)
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        varying = [x for x in tensors if self.tape.varies(x)]
        result = self._recorded(func, name, args, kwargs, tensors, bool(varying))
        if result is NotImplemented:
            result = func(*args, **kwargs)
            self._note_unknown(varying, result)
        self._spectra.note(name, args, result)
        if name == "_fft_c2r":
            self._spectra.convolve(args, result, self)
        return result

    def _recorded(
        self, func: Any, name: str, args: Any, kwargs: Any, tensors: list[Tensor], varies: bool
    ) -> Any:
        if not tensors or not any(x.numel() for x in tensors):
            return NotImplemented
        if name in MOVERS:
            return self._moved(func, name, args, kwargs)
        if (
            not varies
            and name not in ("mm", "addmm")
            and max(map(torch.numel, tensors)) > LARGEST_STATE
        ):
            return NotImplemented
        if self._pools and name in pooling.NAMES and (axis := self._pooled_axis(*args)) is not None:
            shape = func(*args, **kwargs).shape
            with self:
                return pooling.pooled(name, args[0].movedim(axis, 0)).reshape(shape)
        if name in FOURIER:
            if len(args[1]) > 1 or self._spectra.is_over_time(name, args):
                return NotImplemented
            with self:
                return FOURIER[name](*args)
        is_complex = any(x.is_complex() for x in tensors) or any(type(x) is complex for x in args)
        rules = COMPLEX if is_complex else lowering.REAL
        if name in rules:
            with self:
                return rules[name](*args, **kwargs)
        if is_complex:
            return NotImplemented
        if name in ("mm", "bmm"):
            return self._product(*args)
        if name in ("sum", "amax") and args[0].ndim:
            result, rows = func(*args, **kwargs), lowering.as_rows
            with self:
                operand = rows(args[0], args[1] if len(args) > 1 else None)
            self.tape.record(name, [operand], result, len(operand))
            return result
        if is_elementwise(func):
            return self._elementwise(func, args, kwargs)
        if name in lowering.BY_TORCH:
            with self:
                return decomposition_table[func](*args, **kwargs)
        return NotImplemented

    def _pooled_axis(self, x: Tensor, dim: Any = None, *_: Any) -> int | None:
        axes = [axis for axis in dim or range(x.ndim) if x.shape[axis] > 1]
        is_time = len(axes) == 1 and x.shape[axes[0]] == self.steps
        return axes[0] if is_time and self.tape.spans_steps(x, axes[0]) else None

    def _plain(self, value: Any) -> Any:
        """Dense, and with any conjugation carried out."""
        if not isinstance(value, Tensor):
            return value
        if value.is_conj():
            unconjugated = value.detach()
            torch._C._set_conj(unconjugated, False)
            with self:
                return torch.conj_physical(unconjugated)
        return value if value.layout == torch.strided else value.to_dense()

    def _assigned(self, target: Tensor, sources: tuple[Any, ...]) -> Tensor:
        tape, source = self.tape, sources[0] if sources else None
        if not (isinstance(source, Tensor) and tape.has_ids(source)):
            if tape.has_ids(target):
                tape.shadow(target).zero_()
        elif source.is_floating_point() and not (target.is_floating_point() or target.is_complex()):
            rounding = ("ne.Scalar", 0) if target.dtype == torch.bool else ("trunc.default",)
            operand, arguments = source.expand_as(target), (OPERAND, *rounding[1:], ())
            tape.record(rounding[0], [operand], target, target.numel(), arguments)
        else:
            ids = tape.shadow(source)
            tape.shadow(target).copy_((ids if target.is_complex() else ids.real).clone())
        return target

    def _moved(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        tape, places = self.tape, MOVERS[name]
        indices = tree_leaves([x for k, x in enumerate(args) if k not in places])
        indices = [x for x in indices if isinstance(x, Tensor)]
        if any(map(tape.varies, indices)):
            result = self._looked_up(func, args, indices) if name in LOOKUPS else NotImplemented
            if result is NotImplemented and name in lowering.BY_INDEX and "reduce" not in kwargs:
                with self:
                    return lowering.BY_INDEX[name](*args, **kwargs)
            return result
        if "reduce" in kwargs or (name == "index_put" and args[3:] == (True,)):  # which adds
            return NotImplemented
        result = func(*args, **kwargs)
        sources = tree_leaves([args[k] for k in places])
        if any(isinstance(x, Tensor) and tape.has_ids(x) for x in sources):
            kept = args[:2] if name == "constant_pad_nd" else args  # Padding has no ids.
            shadows = list(tree_map_only(Tensor, Tensor.cpu, kept))
            for k in places:
                shadows[k] = tree_map(self._ids_of, args[k])
            moved = func(*shadows, **kwargs)
            tape.shadow(tree_leaves(result)[0]).copy_(tree_leaves(moved)[0])
        return result

    def _ids_of(self, value: Any) -> Any:
        return self.tape.shadow(value) if isinstance(value, Tensor) else 0.0

    def _looked_up(self, func: Any, args: Any, indices: list[Tensor]) -> Any:
        table, index = args[0], indices[0]
        is_by_row = tree_leaves(args[1])[0] is index or args[1] == 0
        if (
            len(indices) > 1
            or not is_by_row
            or self.tape.varies(table)
            or index.dtype == torch.bool
        ):
            return NotImplemented
        result = func(*args)
        self.tape.record(
            "lookup", [index], result, index.numel(), (), table.reshape(len(table), -1)
        )
        return result

    def _product(self, a: Tensor, b: Tensor) -> Tensor:
        tape = self.tape
        left, right = tape.varies(a), tape.varies(b)
        if a.ndim == 3 and (len(a) == 1 or not (left and right)):
            with self:
                return torch.stack([x @ y for x, y in zip(a, b, strict=True)])
        if left and right:
            with self:
                return lowering.by_elements(a, b)
        result = a @ b
        # Between constants, as in a loop's first round, the state is the smaller.
        if not (left or right) and min(a.numel(), b.numel()) > LARGEST_STATE:
            return result
        if left or (not right and a.numel() <= b.numel()):
            tape.record("linear", [a], result, len(a), (), b)
        else:
            tape.record("linear", [b.T], result.T, b.shape[1], (), a.T)
        return result

    def _elementwise(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor) or any(isinstance(x, Tensor) for x in kwargs.values()):
            return NotImplemented
        if result.numel():
            operands = [x.expand_as(result) for x in args if isinstance(x, Tensor)]
            plain = (
                *(OPERAND if isinstance(x, Tensor) else x for x in args),
                tuple(kwargs.items()),
            )
            self.tape.record(func.__name__, operands, result, result.numel(), plain)
        return result

    def _note_unknown(self, varying: list[Tensor], result: Any) -> None:
        """It matters only if the output turns out to need it."""
        for part in tree_leaves(result) if varying else ():
            if isinstance(part, Tensor) and part.numel():
                self.tape.record(UNKNOWN, varying, part, 1)


@cache
def _is_composite(func: Any) -> bool:
    """Whether torch's C++ writes it in terms of other operations."""
    is_known = torch._C._dispatch_has_kernel(func.name())
    return is_known and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE)


def _without_mutation(func: Any) -> Any:
    packet = getattr(aten, func.overloadpacket.__name__[:-1], None)
    return getattr(packet, func._overloadname, None)


class Locator(TorchFunctionMode):
    """Tells the tape where the model's code is, and takes torch's recurrent layers step by step."""

    def __init__(self, tape: Tape, model: nn.Module) -> None:
        super().__init__()
        self.tape, self.reversals, self.exits = tape, list[Place](), list[Place]()
        self._names = {id(module): name for name, module in model.named_modules()}
        self._cells = fused.Cells()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name != "__get__":
            self.tape.place = self._place(name.strip("_"), sys._getframe(1))
        if name == "flip" and self._varies(args[0]):
            self.reversals.append(self.tape.place)
        if name in ("numpy", "__array__") and self._varies(args[0]):
            self.exits.append(self.tape.place)
        if name in fused.KINDS:
            return fused.unrolled(name, args, self._cells, self._step, self.tape.place)
        return func(*args, **(kwargs or {}))

    def _varies(self, tensor: Tensor) -> bool:
        with _disable_current_modes():
            return self.tape.varies(tensor)

    def _step(self, cell: StockRNN, state: Tensor, input: Tensor) -> Tensor:
        with _disable_current_modes():
            new = cell.step(state.cpu().double(), input.cpu().double()).to(state)
            self.tape.record("cell", [state, input], new, len(new), (), cell)
        return new

    def _place(self, function: str, frame: FrameType | None) -> Place:
        stack, owner, line = [], "", ""
        while frame is not None and frame.f_code is not recording.__code__:
            code = frame.f_code
            module = frame.f_locals.get("self") if code.co_varnames[:1] == ("self",) else None
            is_part = id(module) in self._names
            stack.append((id(code), frame.f_lasti, id(module) if is_part else 0))
            if is_part and not owner:
                owner = f"{type(module).__name__} {self._names[id(module)]!r}".removesuffix(" ''")
            if not line and not code.co_filename.startswith(TORCH):
                line = f"({code.co_filename.rpartition('/')[2]}, line {frame.f_lineno})"
            frame = frame.f_back
        return Place(function, f"{owner} {line}".strip(), hash(tuple(stack)))


class Recording(NamedTuple):
    output: Tensor
    reversals: list[Place]
    exits: list[Place]  # where numbers that depend on the input were handed to NumPy
    is_noisy: bool


def recording(model: nn.Module, batch: Batch, recorder: Recorder) -> Recording:
    with recorder, Locator(recorder.tape, model) as locator, without_noise() as noise:
        output = first_tensor(model(*batch.args, **batch.kwargs), recorder.steps)
        return Recording(output.contiguous(), locator.reversals, locator.exits, noise.is_noisy)
