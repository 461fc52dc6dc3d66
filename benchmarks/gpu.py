"""Times the CUDA back end. `--device cpu` with small sizes tries the script without a GPU."""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from cohort import small_networks
from common import LORENZ, flow, header, row, timed
from torchdiffeq import odeint

import xai_rebel as rebel
from xai_rebel.batch.cohort import explain_all
from xai_rebel.core.device import check_device

DT = 0.01


def candidates(count, device):
    """Lorenz systems whose coefficients differ by about 1%, and their starts."""
    lorenz = flow(LORENZ, [-8.0, 8.0, 27.0], DT)
    weights = lorenz.expansion.weights
    noise = torch.randn(count, *weights.shape, generator=torch.Generator().manual_seed(0))
    expansion = rebel.Expansion(lorenz.expansion.library, weights * (1 + 0.01 * noise))
    system = rebel.Equations(expansion, "flow", DT, lorenz.start).to(device)
    return system, system.start.repeat(count, 1)


def ours(system, starts, steps, looseness=1.0):
    """A larger scale loosens the tolerance, which is 1e-10 of it."""
    system = rebel.Equations(system.expansion, "flow", DT, system.start, looseness)
    return system.to(starts.device).run(starts, steps)


def rk4(system, starts, steps):
    times = DT * torch.arange(steps, dtype=starts.dtype, device=starts.device)
    return odeint(lambda _, x: system.field(x), starts, times, method="rk4").transpose(0, 1)


def seconds_of(run, system, starts, steps, *more):
    """The better of two runs, since the first compiles; and the state after 100 steps."""
    state = lambda: run(system, starts, steps, *more)[:, min(100, steps - 1)].cpu()  # noqa: E731
    return min((timed(state) for _ in range(2)), key=lambda pair: pair[1])


def rollouts(device, count, steps):
    problem = *candidates(count, device), steps
    runs = {
        "torchdiffeq rk4": seconds_of(rk4, *problem),
        "ours, tolerance 1e-4": seconds_of(ours, *problem, 1e6),
        "ours, tolerance 1e-10": seconds_of(ours, *problem),
    }
    exact, baseline = runs["ours, tolerance 1e-10"][0], runs["torchdiffeq rk4"][1]
    header(f"{count:,} candidates, {steps:,} steps", "seconds", "speed-up", "gap to the last row")
    for name, (state, seconds) in runs.items():
        row(
            name,
            f"{seconds:.3g}",
            f"{baseline / seconds:.1f}×",
            f"{(state - exact).abs().max():.1e}",
        )


def break_even(device, count, steps):
    header("jobs", f"CPU ({torch.get_num_threads()} threads), seconds", f"{device}, seconds")
    for jobs in (n for n in (32, 128, 512, 2048, 8192, 32768) if n <= count):
        times = (seconds_of(ours, *candidates(jobs, d), steps, 1e6)[1] for d in ("cpu", device))
        row(jobs, *(f"{seconds:.3g}" for seconds in times))


def cohort(device, count):
    header(f"{count} networks", "failed", "seconds", "speed-up")
    with tempfile.TemporaryDirectory() as scratch:
        folder, baseline = small_networks(Path(scratch, "in"), count, units=20), None
        for k, where in enumerate(("cpu", str(device))):
            out = Path(scratch, str(k))
            result, seconds = timed(explain_all, folder, out, device=where)
            baseline = baseline or seconds
            row(where, len(result.failed), f"{seconds:.0f}", f"{baseline / seconds:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--candidates", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--networks", type=int, default=256)
    options = parser.parse_args()
    try:
        chosen = check_device(options.device)
    except rebel.InputError as error:
        print(f"Skipped: {error}")
        sys.exit(0)
    print("Device:", torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "CPU")
    rollouts(chosen, options.candidates, options.steps)
    break_even(chosen, options.candidates, options.steps)
    if options.networks:
        cohort(chosen, options.networks)
