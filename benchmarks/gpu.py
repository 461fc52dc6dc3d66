"""Times the CUDA back end. `--device cpu` with small sizes tries the script without a GPU."""

import argparse
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import torch
from cohort import perturbed_fmri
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
    return system.run(starts, steps)


def rk4(system, starts, steps):
    times = DT * torch.arange(steps, dtype=starts.dtype, device=starts.device)
    return odeint(lambda _, x: system.field(x), starts, times, method="rk4").transpose(0, 1)


def rk4_by_hand(system, starts, steps):
    """With a field written for Lorenz's seven terms, which takes torch fewer launches."""
    terms = [str(term) for term in system.expansion.library.terms]
    used = (0, "x0"), (0, "x1"), (1, "x0"), (1, "x1"), (1, "x0*x2"), (2, "x2"), (2, "x0*x1")
    a, b, c, d, e, f, g = (system.expansion.weights[:, terms.index(t), i].clone() for i, t in used)

    def field(_, state):
        x, y, z = state
        return torch.stack([a * x + b * y, c * x + d * y + e * x * z, f * z + g * x * y])

    times = DT * torch.arange(steps, dtype=starts.dtype, device=starts.device)
    return odeint(field, starts.T.contiguous(), times, method="rk4").permute(2, 0, 1)


def best_of_two(work, *arguments):
    """The result and seconds of the quicker call, since the first compiles."""
    return min((timed(work, *arguments) for _ in range(2)), key=lambda pair: pair[1])


def seconds_of(run, system, starts, steps, *more):
    """With the state after 100 steps."""
    return best_of_two(lambda: run(system, starts, steps, *more)[:, min(100, steps - 1)].cpu())


def rollouts(device, count, steps):
    problem = *candidates(count, device), steps
    runs = {
        "torchdiffeq rk4": seconds_of(rk4, *problem),
        "the same, field by hand": seconds_of(rk4_by_hand, *problem),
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
    """With the copies both ways. The estimates in core/device.py should follow this table."""
    header("runs", "steps", f"CPU ({torch.get_num_threads()} threads), ms", f"{device}, ms")
    for runs, length in product((32, 256, 2048, 16384), (steps // 10, steps)):
        system, starts = candidates(min(runs, count), "cpu")

        def run(where, system=system, starts=starts, length=length):
            return ours(system, starts.to(where), length, 1e6).cpu()

        row(len(starts), length, *(f"{1e3 * best_of_two(run, d)[1]:.3g}" for d in ("cpu", device)))


def stages(device, units):
    torch.manual_seed(0)
    model, inputs = torch.nn.GRU(4, units, batch_first=True), torch.randn(units, 200, 4)
    network, states = rebel.as_network(model), rebel.record(model, inputs).stacked().flatten(0, 1)
    x = rebel.simulate(flow(LORENZ, [-8.0, 8.0, 27.0], DT), steps=40 * units).states[0]
    explanation = rebel.explain(model, inputs, stability=False, device=device)
    work = {
        f"record, GRU of {units} units": lambda d: rebel.record(model, inputs, device=d),
        "POD of that": lambda d: rebel.pod(states.to(d)).energies.cpu(),
        "stability of that": lambda d: rebel.stability(network, device=d),
        "explain that": lambda d: rebel.explain(model, inputs, stability=False, device=d),
        "attribute that": lambda d: rebel.attribute(explanation, horizon=5, samples=20, device=d),
        "explain fmri_oscillating": lambda d: rebel.explain("fmri_oscillating", device=d),
        f"identify, {len(x):,} samples": lambda d: rebel.identify(x, DT, device=d),
    }
    header("work", "CPU, seconds", f"{device}, seconds", "speed-up")
    for name, call in work.items():
        cpu, gpu = timed(call, "cpu")[1], best_of_two(call, device)[1]
        row(name, f"{cpu:.3g}", f"{gpu:.3g}", f"{cpu / gpu:.2f}×")


def cohort(device, count, scratch):
    """Without pages, which are drawn on the CPU either way. A first batch compiles the kernels."""
    folder = perturbed_fmri(scratch / "in", count)
    explain_all(folder, scratch / "first", pattern="0000.mat", device=str(device), reports=False)
    header("device", "networks", "failed", "median R²", "median terms", "seconds", "speed-up")
    baseline = None
    for k, where in enumerate(("cpu", str(device))):
        result, seconds = timed(explain_all, folder, scratch / str(k), device=where, reports=False)
        baseline, rows = baseline or seconds, result.summary
        fidelity = f"{rows['r2'].median():.3f}", rows["terms"].median()
        speed = f"{seconds:.0f}", f"{baseline / seconds:.2f}×"
        row(where, len(rows), len(result.failed), *fidelity, *speed)


if __name__ == "__main__":
    tables = "rollouts", "break-even", "stages", "cohort"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tables)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--candidates", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--units", type=int, default=256)
    parser.add_argument("--networks", type=int, default=256)
    options = parser.parse_args()
    try:
        chosen = check_device(options.device)
    except rebel.InputError as error:
        print(f"Skipped: {error}")
        sys.exit(0)
    print("Device:", torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "CPU")
    with tempfile.TemporaryDirectory() as scratch:
        runs = (
            partial(rollouts, chosen, options.candidates, options.steps),
            partial(break_even, chosen, options.candidates, options.steps),
            partial(stages, chosen, options.units),
            partial(cohort, chosen, options.networks, Path(scratch)),
        )
        for name, run in zip(tables, runs, strict=True):
            if options.only in (None, name):
                run()
