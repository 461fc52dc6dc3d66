"""`explain_all`: from a folder of networks to a table."""

from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from xai_rebel.batch import scheduling
from xai_rebel.batch.folders import RESULTS, claimed, network_files
from xai_rebel.batch.labels import read_labels
from xai_rebel.batch.ledger import Ledger
from xai_rebel.batch.likeness import similarity_of
from xai_rebel.batch.result import Cohort
from xai_rebel.batch.workers import VERSION, Job
from xai_rebel.core.errors import InputError

TASK = "xai_rebel.batch.task:explain_file"
TIME_LIMIT, LONGEST_LIMIT = 1800.0, 1e7


@pd.option_context("mode.string_storage", "python")  # Arrow refuses file names that are not UTF-8.
def explain_all(
    folder: str | PathLike[str],
    out: str | PathLike[str],
    *,
    pattern: str | None = None,
    labels: str | PathLike[str] | pd.DataFrame | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    time_limit: float = TIME_LIMIT,
    reports: bool = True,
    model: str | None = None,
    device: str = "cpu",
    seed: int = 0,
    **settings: Any,
) -> Cohort:
    """Explains every network under `folder`, writing each result into `out` when it is ready.

    A rerun skips what is done. A file that is bad, or takes over `time_limit` seconds, is a
    failed row. `workers` is the number of processes, by default one per core; or pass a Dask
    address, cluster or client as `scheduler`. `labels` is a table with the columns `file` and
    `group`, `subject` or both. `reports=False` leaves out their pages. `model`, as
    `package.module:function`, builds the module that each file is loaded into. `device`, `seed` and
    further settings go to `explain`.
    """
    _check(workers, scheduler, time_limit)
    if scheduler is None and str(device) != "cpu":
        from xai_rebel.core.device import check_device  # Otherwise only workers load torch.

        check_device(device)
    backend = (
        scheduling.on_this_machine(workers)
        if scheduler is None
        else scheduling.on_cluster(scheduler)
    )
    folder, out = Path(folder), Path(out)
    names = network_files(folder, out, pattern)
    ledger = Ledger(folder, out, names, None if labels is None else read_labels(labels, names))
    settings["device"] = None if device == "cpu" else str(device)
    if build := model or settings.get("build"):
        settings |= {"build": build, "source": _source_of(build, is_needed=scheduler is None)}
    given = {name: value for name, value in settings.items() if value is not None}
    blank = Job(TASK, "", b"", given | {"seed": seed, "reports": reports}, time_limit, VERSION)
    with backend as workplace, claimed(out):
        try:
            ledger.complete(workplace, blank)
        except BaseException:
            with suppress(OSError):  # On a full disk the last summary stands, and is still true.
                ledger.cohort().write()
            raise
        cohort = _compared(ledger.cohort(), seed)
        cohort.write()
    return cohort


def _check(workers: int | None, scheduler: Any, time_limit: float) -> None:
    if workers is not None and workers < 1:
        raise InputError(f"Cannot use {workers} workers: ask for one or more.")
    if workers is not None and scheduler is not None:
        raise InputError("A cluster brings its own workers: pass either workers or a scheduler.")
    if not 0 < time_limit <= LONGEST_LIMIT:
        raise InputError(
            f"The time limit is {time_limit}: pass seconds above 0, up to {LONGEST_LIMIT:,.0f}."
        )


def _source_of(build: str, is_needed: bool) -> str | None:
    """A digest of the module that builds the model, so that a rerun notices when that changes."""
    module = build.partition(":")[0]
    file = Path(*module.split(".")).with_suffix(".py") if module else Path()
    with suppress(ImportError, ValueError):
        file = Path(getattr(find_spec(module), "origin", None) or file)
    if not file.is_file() and is_needed:
        raise InputError(f"Cannot import {build}: install it, or run from its folder.")
    return sha256(file.read_bytes()).hexdigest() if file.is_file() else None


def _compared(cohort: Cohort, seed: int) -> Cohort:
    rows = cohort.summary.query("status == 'ok'")
    cohort = replace(cohort, similarity=similarity_of(cohort.out / RESULTS, rows["file"]))
    if rows.empty or not {"group", "subject"} & set(rows):
        return cohort
    from xai_rebel.batch import comparison  # SciPy's statistics take a second to load.

    if "group" in rows and rows["group"].nunique() > 1:
        cohort = replace(cohort, groups=comparison.compare_groups(rows, seed))
    if "subject" in rows and len(seeds := comparison.compare_seeds(rows)):
        cohort = replace(cohort, seeds=seeds, reliability=comparison.reliability(rows))
    return cohort
