"""`explain_all`: from a folder of networks to a table."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from hashlib import sha256
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from xai_rebel.batch import scheduling, store
from xai_rebel.batch.labels import read_labels
from xai_rebel.batch.result import WRITTEN, Cohort
from xai_rebel.batch.workers import VERSION, Job, failure
from xai_rebel.core.atomic import write_atomically
from xai_rebel.core.errors import InputError
from xai_rebel.core.progress import report_progress

TASK = "xai_rebel.batch.task:explain_file"
SUFFIXES = ".pt", ".pth", ".ckpt", ".pkl", ".bin", ".safetensors", ".npz", ".mat", ".json"
RESULTS, MARK = "networks", ".xai-rebel-batch"
TIME_LIMIT, LONGEST_LIMIT = 1800.0, 1e7


def explain_all(
    folder: str | PathLike[str],
    out: str | PathLike[str],
    *,
    pattern: str | None = None,
    labels: str | PathLike[str] | pd.DataFrame | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    time_limit: float = TIME_LIMIT,
    reports: bool = False,
    model: str | None = None,
    device: str = "cpu",
    seed: int = 0,
    **settings: Any,
) -> Cohort:
    """Explains every network under `folder`, writing each result into `out` when it is ready.

    A rerun skips what is done. A file that is bad, or takes over `time_limit` seconds, is a
    failed row. `workers` is the number of processes, by default one per core; or pass a Dask
    address, cluster or client as `scheduler`. `labels` is a table with the columns `file` and
    `group`, `subject` or both. `reports` adds a page for each network. `model`, as
    `package.module:function`, builds the module that each file is loaded into. `device`, `seed` and
    further settings go to `explain`.
    """
    _check(workers, scheduler, time_limit)
    backend = (
        scheduling.on_this_machine(workers, _gpu_bytes(device))
        if scheduler is None
        else scheduling.on_cluster(scheduler)
    )
    run = _Run(Path(folder), Path(out), pattern)
    table = None if labels is None else read_labels(labels, list(run.rows))
    settings["device"] = None if device == "cpu" else str(device)
    if build := model or settings.get("build"):
        settings |= {"build": build, "source": _source_of(build, is_needed=scheduler is None)}
    given = {name: value for name, value in settings.items() if value is not None}
    _claim(run.out)
    jobs = run.jobs(given | {"seed": seed, "reports": reports}, time_limit)
    with backend as back:
        try:
            run.finish(back, jobs)
        except BaseException:
            # The summary must not outlive the results that it describes; on a full disk it may.
            with suppress(OSError):
                run.cohort(table).write()
            raise
    cohort = _compared(run.cohort(table), seed)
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


def _gpu_bytes(device: str) -> int | None:
    if str(device) == "cpu":
        return None
    from xai_rebel.core.device import total_bytes  # Otherwise only workers load torch.

    return total_bytes(device)


def _claim(out: Path) -> None:
    """An earlier batch's files may be replaced, but not a stranger's of the same name."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file: pass a folder for the results.")
    if not (out / MARK).exists():
        for path in (out / name for name in (RESULTS, *WRITTEN)):
            if path.exists():
                raise InputError(f"{path} is not from a batch: choose another output folder.")
        write_atomically(out / MARK, "")


def _network_files(folder: Path, out: Path, pattern: str | None) -> list[str]:
    """Paths from the folder, leaving out hidden files and the results of any batch."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}: pass one that holds the networks.")
    if pattern and (Path(pattern).is_absolute() or ".." in Path(pattern).parts):
        raise InputError(f"The pattern {pattern} leaves the folder: pass one such as '*.pt'.")
    results = (out / RESULTS).resolve()
    if folder.resolve().is_relative_to(results):
        raise InputError(f"The results would go into {folder} itself: choose another output.")
    names = [
        path.relative_to(folder).as_posix()
        for path in folder.rglob(pattern or "*")
        if (pattern or path.suffix.lower() in SUFFIXES)
        and (path.is_file() or not path.exists())  # a broken link deserves its failed row
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not (path.parent / store.RECORD).exists()
        and not path.parent.resolve().is_relative_to(results)
    ]
    if not names:
        wanted = pattern or ", ".join(SUFFIXES)
        raise InputError(f"{folder} holds no file like {wanted}: pass another folder or pattern.")
    return sorted(names)


class _Run:
    """The rows so far."""

    def __init__(self, folder: Path, out: Path, pattern: str | None) -> None:
        self.folder, self.out = folder, out
        unfinished = failure("The batch stopped before this file: run it again.").row
        self.rows = dict.fromkeys(_network_files(folder, out, pattern), unfinished)
        self._settled, self._reused, self._seconds = 0, 0, 0.0

    def jobs(self, settings: dict[str, Any], time_limit: float) -> Iterator[tuple[Any, Job]]:
        """Settles all that needs no worker at once, then reads the rest as their turn comes."""

        def read(name: str) -> Job | None:
            try:
                content = (self.folder / name).read_bytes()
            except OSError as error:
                self._settle(name, failure(f"Cannot read it: {error.strerror}.").row)
                return None
            return Job(TASK, Path(name).name, content, settings, time_limit, VERSION)

        report_progress("Starting", 0.0)
        waiting = []
        for name in self.rows:
            if job := read(name):
                if row := store.finished_row(self.out / RESULTS / name, job):
                    self._reused += 1
                    self._settle(name, row)
                else:
                    waiting.append(name)
        return (((name, store.key_of(job)), job) for name in waiting if (job := read(name)))

    def finish(self, backend: scheduling.Backend, jobs: Iterator[tuple[Any, Job]]) -> None:
        with closing(backend.outcomes(jobs)) as outcomes:
            for (name, key), outcome in outcomes:
                if outcome.row["status"] == "ok":
                    store.keep(self.out / RESULTS / name, key, outcome)
                self._seconds += outcome.seconds
                self._settle(name, outcome.row)

    def cohort(self, labels: pd.DataFrame | None) -> Cohort:
        rows = pd.DataFrame(self.rows.values(), index=list(self.rows), dtype=object)
        pages = RESULTS + "/" + rows.index.to_series() + "/" + store.PAGE
        has_page = (rows["status"] == "ok") & pages.map(lambda page: (self.out / page).exists())
        reasons = rows.pop("reason") if "reason" in rows else None
        rows = rows.assign(reason=reasons, page=pages.where(has_page))
        summary = pd.concat([labels, rows], axis=1).rename_axis("file").reset_index()
        summary = summary.convert_dtypes(convert_string=False)
        return Cohort(self.out, summary, self._reused, self._seconds)

    def _settle(self, name: str, row: dict[str, Any]) -> None:
        self.rows[name] = row
        self._settled += 1
        total = len(self.rows)
        report_progress(f"{self._settled} of {total} networks", self._settled / total)


def _compared(cohort: Cohort, seed: int) -> Cohort:
    rows = cohort.summary.query("status == 'ok'")
    if rows.empty or not {"group", "subject"} & set(rows):
        return cohort
    from xai_rebel.batch import comparison  # SciPy's statistics take a second to load.

    if "group" in rows and rows["group"].nunique() > 1:
        cohort = replace(cohort, groups=comparison.compare_groups(rows, seed))
    if "subject" in rows and len(seeds := comparison.compare_seeds(rows)):
        cohort = replace(cohort, seeds=seeds, reliability=comparison.reliability(rows))
    return cohort
