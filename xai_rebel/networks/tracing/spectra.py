"""Convolutions over time by FFT, as in S4D, turned into the recurrences that they stand for.

No frequency belongs to any one step, so a tape cannot follow spectra. All that is noted of them is
whose they are. When the product of a signal's and a kernel's is transformed back, the signal is
run through the kernel's modes instead.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from xai_rebel.networks.tracing.complex_numbers import POWERS
from xai_rebel.networks.tracing.noise import Mode
from xai_rebel.networks.tracing.realisation import Modes, realised
from xai_rebel.networks.tracing.refusals import NeedsKernels, NotARecurrence, Untraceable
from xai_rebel.networks.tracing.tape import Tape


class Transformed(Mode):
    """Keeps all that a model transforms, each as `(row, sample)`."""

    def __init__(self) -> None:
        super().__init__()
        self.samples: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ == "_fft_r2c":
            self.samples.append(_in_rows(args[0], args[1][-1]).clone())
        return func(*args, **(kwargs or {}))


class Factor(NamedTuple):
    """`rows` tells for each number of a spectrum which row of the `number`-th transform made it."""

    number: int
    rows: Tensor


class Spectra:
    """`long` is what `Transformed` keeps on a trial that is long enough to show the kernels."""

    def __init__(self, tape: Tape, steps: int, long: list[Tensor] | None) -> None:
        self.tape, self.steps, self._long = tape, steps, long
        self._sources: list[tuple[Tensor, int]] = []
        self._known: dict[StorageWeakRef, tuple[float, list[Factor]]] = {}

    def is_over_time(self, name: str, args: Any) -> bool:
        """Whether a transform is along the steps of a signal, or back from the spectrum of one."""
        if name == "_fft_r2c":
            return self.tape.spans_steps(args[0], args[1][0])
        factors = (self._of(args[0]) or (1.0, []))[1]
        return any(self.tape.spans_steps(*self._sources[factor.number]) for factor in factors)

    def note(self, name: str, args: Any, result: Any) -> None:
        """Called after every operation."""
        if name == "_fft_r2c":
            x, (*_, axis), normalisation = args[:3]
            others = x.select(axis, 0)
            rows = torch.arange(others.numel()).view(others.shape).unsqueeze(axis)
            gain = x.shape[axis] ** -POWERS[normalisation]
            self._keep(result, gain, [Factor(len(self._sources), rows)])
            self._sources.append((x, axis))
        elif name in ("mul", "div") and self._known and (first := self._of(args[0])):
            if isinstance(args[1], int | float):
                self._keep(result, first[0] * args[1] ** (1 if name == "mul" else -1), first[1])
            elif name == "mul" and (second := self._of(args[1])):
                self._keep(result, first[0] * second[0], first[1] + second[1])

    def convolve(self, args: Any, result: Tensor, recorder: Mode) -> None:
        """If `result` is a signal convolved with a kernel, computes its causal part on the tape."""
        spectrum, (*_, axis), normalisation = args[:3]
        gain, factors = self._of(spectrum) or (1.0, [])
        is_signal = [self.tape.spans_steps(*self._sources[factor.number]) for factor in factors]
        if sorted(is_signal) != [False, True]:
            return
        signal, kernel = factors if is_signal[0] else factors[::-1]
        length, place = result.shape[axis], self.tape.place
        if _in_rows(*self._sources[kernel.number])[:, length - self.steps + 1 :].any():
            raise NotARecurrence(f"{place} convolves with later inputs, as if bidirectional")
        if self._long is None:
            raise NeedsKernels(f"{place} convolves over a whole trial")
        kernels = gain * length ** (1 - POWERS[normalisation]) * self._long[kernel.number]
        unpadded = kernels[:, : kernels.shape[1] // 2].double().cpu().numpy()
        modes = [own for row in unpadded if (own := realised(row))]
        if len(modes) < len(unpadded):
            raise Untraceable(f"{place} convolves with a kernel that is no sum of a few modes")
        signal_rows, kernel_rows = (_in_rows(own.rows, axis)[:, 0] for own in (signal, kernel))
        with recorder:
            inputs = _in_rows(*self._sources[signal.number])[signal_rows, : self.steps]
            outputs = _filtered(inputs.double(), [modes[k] for k in kernel_rows.tolist()])
            causal = result.movedim(axis, -1)[..., : self.steps]
            causal.copy_(outputs.view(causal.shape))

    def _keep(self, spectrum: Tensor, gain: float, factors: list[Factor]) -> None:
        """The rows are laid out as the spectrum is, so that any view of it applies to them."""
        layout = spectrum.shape, spectrum.stride()
        own = [
            Factor(k, torch.empty_strided(*layout, dtype=torch.long).copy_(rows))
            for k, rows in factors
        ]
        self._known[StorageWeakRef(spectrum.untyped_storage())] = gain, own

    def _of(self, x: Any) -> tuple[float, list[Factor]] | None:
        is_spectrum = isinstance(x, Tensor) and x.is_complex()
        if not is_spectrum or not (known := self._known.get(StorageWeakRef(x.untyped_storage()))):
            return None
        view = x.shape, x.stride(), x.storage_offset()
        return known[0], [Factor(number, rows.as_strided(*view)) for number, rows in known[1]]


def _in_rows(x: Tensor, axis: int) -> Tensor:
    return x.movedim(axis, -1).reshape(-1, x.shape[axis])


def _filtered(inputs: Tensor, modes: list[Modes]) -> Tensor:
    """Each row of `(row, time)` through its own modes. Rows with equally many go together."""
    groups, outputs = defaultdict(list), torch.zeros_like(inputs)
    for row, own in enumerate(modes):
        groups[len(own.poles)].append(row)
    for rows in groups.values():
        parts = zip(*(modes[row] for row in rows), strict=True)
        poles, weights, direct = (torch.from_numpy(np.array(x)).to(inputs.device) for x in parts)
        real, imaginary = torch.zeros_like(poles.real), torch.zeros_like(poles.real)
        for time, u in enumerate(inputs[rows].unbind(1)):
            real, imaginary = (
                poles.real * real - poles.imag * imaginary + u[:, None],
                poles.real * imaginary + poles.imag * real,
            )
            read = weights.real * real - weights.imag * imaginary
            outputs[rows, time] = read.sum(1) + direct * u
    return outputs
