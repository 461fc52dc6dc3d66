"""Compiles one program into a CUDA kernel of its own, for very many runs of the same terms.

The general kernel reads its instructions and keeps its numbers in memory, which costs a GPU far
more than the arithmetic does. NVRTC compiles this one in a fraction of a second.
"""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xai_rebel.core import kernels
from xai_rebel.core.arrays import Array, sent_to
from xai_rebel.core.device import check_cuda_kernels
from xai_rebel.core.kernels import Clock, Limits, Program, Programs, Scheme

# With less work than this, the general kernel has finished before this one has compiled.
FEWEST_NUMBERS = 200_000_000
# Larger programs take seconds to compile, and no longer fit the registers.
MOST_WEIGHTS = 200
BLOCK = 64
_EXPRESSIONS = {
    kernels.STATE: "point[{a}]",
    kernels.SHAPE: "parameters[{shape}]",
    kernels.INPUT: "inputs[{a}]",
    kernels.TIME: "time",
    kernels.CONSTANT: "{constant}",
    kernels.MULTIPLY: "v{a} * v{b}",
    kernels.ADD: "v{a} + v{b}",
    kernels.POWER: "{constant} == -1.0 ? 1.0 / v{a} : pow(v{a}, {constant})",
    kernels.SIN: "sin(v{a})",
    kernels.COS: "cos(v{a})",
    kernels.EXP: "exp(v{a})",
    kernels.LOG: "log(v{a})",
    kernels.TANH: "tanh(v{a})",
    kernels.RELU: "v{a} > 0.0 ? v{a} : 0.0",
}


def pays(programs: Programs, clock: Clock, numbers: int) -> bool:
    """It serves free runs of one program under held inputs."""
    count, weights, _ = programs.entries.shape
    is_plain = count == 1 and not len(clock.bends) and not len(clock.corrections)
    return is_plain and weights <= MOST_WEIGHTS and numbers >= FEWEST_NUMBERS


def roll_out(
    programs: Programs,
    parameters: Array,
    starts: Array,
    spans: np.ndarray,
    clock: Clock,
    scheme: Scheme,
    limits: Limits,
    out: torch.Tensor,
) -> None:
    """As `kernels.roll_out_jobs` without derivatives, on the device of `out`."""
    check_cuda_kernels()
    program = Program(programs.code[0], programs.constants[0], programs.entries[0])
    source = source_of(program, scheme, starts.shape[1], clock.inputs.shape[1], parameters.shape[1])
    problem = (sent_to(out.device, values) for values in (parameters, starts, spans, *clock[:3]))
    tolerance, radius = (sent_to(out.device, values) for values in limits[:2])
    bounds = tolerance, len(tolerance), radius, len(radius), float(limits.budget)
    _start(source, out.device, (len(starts), *problem, *bounds, out))


def source_of(program: Program, scheme: Scheme, size: int, inputs: int, parameters: int) -> str:
    """CUDA C++. Only numbers enter it, and none of the user's names."""
    constants = {
        "SIZE": size,
        "INPUTS": inputs,
        "PARAMETERS": parameters,
        "STAGES": len(scheme.tableau),
        "IS_MAP": int(len(scheme.error) == 0),
        "ORDER": int(scheme.order),
        "TABLEAU": _braced(scheme.tableau),
        "ERROR": _braced(scheme.error),
    }
    lines = [f"#define {name} {value}" for name, value in constants.items()]
    lines.append(
        "__device__ __forceinline__ void add_field(const double* parameters, "
        "const double* inputs, double time, const double* point, double* out) {"
    )
    for slot, (operation, a, b) in enumerate(program.code):
        shape, constant = len(program.entries) + a, float(program.constants[slot])
        value = _EXPRESSIONS[operation].format(a=a, b=b, shape=shape, constant=constant)
        lines.append(f"const double v{slot} = {value};")
    for k, (equation, slot) in enumerate(program.entries):
        # A term that a model does not use may be undefined on its run.
        lines.append(f"if (parameters[{k}] != 0.0) out[{equation}] += parameters[{k}] * v{slot};")
    return "\n".join([*lines, "}", Path(__file__).with_suffix(".cu").read_text()])


def _braced(values: np.ndarray) -> str:
    return str(values.tolist()).replace("[", "{").replace("]", "}")


@lru_cache(maxsize=32)
def compiled(source: str, capability: tuple[int, int]) -> Any:
    from cuda import core  # which comes with numba-cuda

    options = core.ProgramOptions(arch="sm_{}{}".format(*capability))
    return core.Program(source, "c++", options).compile("cubin")


def _start(source: str, device: torch.device, arguments: tuple) -> None:
    """On torch's stream. The first argument is the number of runs."""
    from cuda.core import Device, LaunchConfig, Stream, launch

    # A Python integer is passed as 64 bits, whether it is an address or a count.
    values = [x.data_ptr() if isinstance(x, torch.Tensor) else x for x in arguments]
    with torch.cuda.device(device):
        Device(device.index).set_current()
        kernel = compiled(source, torch.cuda.get_device_capability()).get_kernel("roll_out")
        stream = Stream.from_handle(torch.cuda.current_stream().cuda_stream)
        launch(
            stream, LaunchConfig(grid=math.ceil(values[0] / BLOCK), block=BLOCK), kernel, *values
        )
