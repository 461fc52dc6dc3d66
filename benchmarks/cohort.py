"""Times `explain_all`: the fMRI cohort on one and two workers, then many small networks."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import psutil
import scipy.io
from common import data_folder, header, row, timed

from xai_rebel.batch.cohort import explain_all
from xai_rebel.core.progress import watch_progress

CHEAP = {"modes": 2, "steps": 60, "stability": False, "reports": False}


def small_networks(folder, count, units=4):
    """Random PLRNNs that contract, so that none diverges."""
    folder.mkdir()
    for seed in range(count):
        rng = np.random.default_rng(seed)
        mixing = rng.normal(size=(units, units)) * (1 - np.eye(units))
        mixing *= 0.25 / np.linalg.norm(mixing, 2)
        bias, start = rng.normal(size=(2, units))
        weights = mixing + np.diag(rng.uniform(0.5, 0.7, units))
        np.savez(folder / f"{seed:04}.npz", AW=weights, h=bias, z0=start)
    return folder


def perturbed_fmri(folder, count):
    """The fMRI networks in turn, with each connection changed by about 0.1%."""
    folder.mkdir()
    files = sorted((data_folder() / "fmri_plrnn").glob("*.mat"))
    for seed in range(count):
        # In strides, so that a few networks are already of every kind.
        content = scipy.io.loadmat(files[7 * seed % len(files)])
        weights = {name: content[name] for name in ("A", "W", "h", "B", "mu0", "zInf", "xTrue")}
        weights["beta"] = np.zeros(
            content["beta"].shape
        )  # which marks the variant, and is not used
        weights["W"] *= 1 + 1e-3 * np.random.default_rng(seed).normal(size=weights["W"].shape)
        scipy.io.savemat(folder / f"{seed:04}.mat", weights)
    return folder


def fmri(scratch, pattern):
    folder = data_folder() / "fmri_plrnn"
    header("workers", "pages", "explained", "seconds", "speed-up", "rerun, seconds")
    alone = None
    for reports, workers in ((False, 1), (False, 2), (True, 2)):
        out = scratch / f"fmri-{workers}-{reports}"
        options = {"pattern": pattern, "workers": workers, "reports": reports}
        cohort, seconds = timed(explain_all, folder, out, **options)
        alone = alone or seconds
        row(
            workers,
            "yes" if reports else "no",
            f"{len(cohort.summary) - len(cohort.failed)} of {len(cohort.summary)}",
            f"{seconds:.0f}",
            f"{alone / seconds:.2f}×",
            f"{timed(explain_all, folder, out, **options)[1]:.2f}",
        )


def many(scratch, count, workers):
    """Overhead is the share of the workers' time not spent on a network, start-up included.

    Start-up is that time in a batch of one network per worker.
    """
    few = small_networks(scratch / "few", workers)
    for out in ("cold", "warm"):
        first, waited = timed(explain_all, few, scratch / out, workers=workers, **CHEAP)
    start_up = waited - first.seconds / workers
    folder, me, memory = small_networks(scratch / "small", count), psutil.Process(), []

    def sample(*_):
        memory.append(sum(p.memory_info().rss for p in (me, *me.children())) / 1e6)

    with watch_progress(sample):
        cohort, seconds = timed(explain_all, folder, scratch / "many", workers=workers, **CHEAP)
    header(
        "networks",
        "failed",
        "workers",
        "seconds",
        "overhead",
        "of that, start-up",
        "MB after 10%, 50%, 100%",
    )
    row(
        count,
        len(cohort.failed),
        workers,
        f"{seconds:.0f}",
        f"{1 - cohort.seconds / (workers * seconds):.1%}",
        f"{start_up / seconds:.1%}",
        ", ".join(f"{memory[int(np.ceil(share * count))]:.0f}" for share in (0.1, 0.5, 1)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("fmri", "many"))
    parser.add_argument("--pattern", help="a part of the fMRI cohort")
    parser.add_argument("--networks", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=2, help="for the small networks")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.only != "fmri":
            many(Path(scratch), options.networks, options.workers)
        if options.only != "many":
            fmri(Path(scratch), options.pattern)
