"""How a system answers disturbances: a profile of its dynamics that holds no coordinates.

Dynamical Similarity Analysis (Ostrow et al. 2023) fits a linear operator A to recorded runs, and
compares what a change of basis leaves of it, such as its eigenvalues. Here the system is at hand,
so nothing is fitted. If two runs differ by δ(k) after k steps, then for a linear system

    E[δ(0)·δ(k)] / E[δ(0)·δ(0)] = Σ w λᵏ,

the moments of A's eigenvalues λ, each with the share w that its mode has in what is compared. A
nonlinear system answers small and large disturbances differently, and with and without its input,
so all four are taken. As in InputDSA, the response to the input is kept apart from them.
"""

import numpy as np
import torch
from torch import Tensor

from xai_rebel.analysis.conditions import find_conditions, steps_of
from xai_rebel.analysis.similarity import Compared
from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System, check_system
from xai_rebel.core.trajectories import Trajectories

LAGS = 64
# There are as many runs as this cost in runs × size² allows, within these bounds.
STEP_WORK, FEWEST_RUNS, MOST_RUNS = 2e7, 64, 512
# A small disturbance goes this share of the way to another visited state.
SMALL = 0.05


def response_profile(
    system: System, trials: Trajectories, target: Compared, seed: int = 0
) -> np.ndarray:
    """`(half, curve, lag)`: nine curves within ±1, from each of two halves of the disturbed runs.

    They begin at the states of the `trials`, and are driven by the inputs that follow there.
    """
    check_system(system)
    if target == "output":
        system.check_output()
        if not system.output_names:
            raise InputError("A network has no output: compare with target='state'.")
    states, inputs = steps_of(system, trials)
    count = 2 * int(np.clip(STEP_WORK / len(system.names) ** 2, FEWEST_RUNS, MOST_RUNS) / 2)
    rng = np.random.default_rng(seed)
    own, other = (rng.permutation(np.resize(rng.permutation(len(states)), count)) for _ in range(2))
    starts, others = (torch.from_numpy(np.array([states[k] for k in x])) for x in (own, other))
    # Row 0 led to the start. The end of one trial runs on into the next.
    driven = torch.from_numpy(inputs[(own[:, None] + np.arange(LAGS + 2)) % len(inputs)])
    held = torch.from_numpy(find_conditions(system, states, inputs)[0].input).expand_as(driven)

    @torch.no_grad()
    def seen(first: Tensor, drive: Tensor) -> np.ndarray:
        first, drive = first.to(system.start), drive.to(system.start)
        run = system.run(first, LAGS + 1, drive[:, 1:] if drive.numel() else None)
        if target == "output":
            run = system.observe(run, drive[:, :-1] if drive.numel() else None)
        return run.unflatten(0, (2, -1)).cpu().numpy()

    def curves_under(drive: Tensor, base: np.ndarray) -> list[np.ndarray]:
        moved = (seen(starts.lerp(others, share), drive) - base for share in (SMALL, 1.0))
        return [curve for change in moved for curve in _curves(change, change[:, :, 0])]

    with np.errstate(all="ignore"):
        base = seen(starts, driven)
        curves = curves_under(driven, base)
        if not inputs.shape[1]:
            return np.stack([*curves, *curves, 0 * curves[0]], 1)
        curves += curves_under(held, seen(starts, held))
        swapped = driven.clone()
        swapped[:, 1] = torch.from_numpy(inputs[other])
        spread = base[:, :, 0] - np.nanmean(base[:, :, 0], (0, 1))
        curves.append(_curves(seen(starts, swapped) - base, spread)[1])
    return np.stack(curves, 1)


def _curves(changes: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `(half, run, time, channel)`: how far they keep their direction, and how large they are.

    A size r, relative to the reference, counts as r / √(1 + r²). That bounds the weight of chaos,
    and a run that diverged counts as 1.
    """
    unit = np.sqrt(np.nanmean((reference**2).sum(2), 1)).clip(1e-150)[:, None, None, None]
    later, reference = changes[:, :, 1:] / unit, reference[:, :, None] / unit
    squares = np.nan_to_num((later**2).sum(3), nan=np.inf, posinf=np.inf)
    # A few runs beside a separatrix must not outweigh the rest.
    limits = 1 / np.sqrt(1 + squares / 25)
    kept = np.nan_to_num((later * reference).sum(3) * limits).mean(1)
    square = (25 * (1 - limits**2)).mean(1)
    return kept / np.sqrt(1 + square), np.sqrt(square / (1 + square))
