"""Runs each job in a process of its own, so that a crash or a hang costs only that job."""

import faulthandler
import gc
import multiprocessing
import os
import pkgutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock, Thread
from typing import Any

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

from xai_rebel.core.errors import InputError

VERSION = version("xai-rebel")
# One thread each: no oversubscription, and the same rounding however many workers there are.
ONE_THREAD = dict.fromkeys(
    ("VECLIB_MAXIMUM_THREADS", *(f"{x}_NUM_THREADS" for x in ("OMP", "MKL", "OPENBLAS", "NUMBA"))),
    "1",
)
IDLE_SECONDS = 60


@dataclass(frozen=True)
class Job:
    """It carries the file's content, so workers need not share a file system with the caller."""

    task: str  # "module:function", called with the file, a folder to write into and the settings
    name: str
    content: bytes = field(repr=False)
    settings: dict[str, Any]
    time_limit: float
    version: str
    # The files of a result that lacks only its page. The task finds them in its folder.
    finished: dict[str, bytes] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Outcome:
    row: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    seconds: float = 0.0
    # After some CUDA errors, all further work in that process fails.
    spoils_process: bool = False


def failure(reason: str) -> Outcome:
    return Outcome({"status": "failed", "reason": " ".join(reason.split())})


class Workers:
    """Starts a process for each thread that calls `run`, and keeps it for the next job.

    They are separate pools of one, since a pool that loses a process fails all of its jobs.
    """

    def __init__(self) -> None:
        self._idle: list[ProcessPoolExecutor] = []
        self._busy: set[ProcessPoolExecutor] = set()
        self._lock, self._closed = Lock(), False

    def run(self, job: Job) -> Outcome:
        if job.version != VERSION:
            return failure(f"A worker has xai_rebel {VERSION}: install {job.version} there.")
        for _ in range(2):
            if outcome := self._attempt(job):
                return outcome
        return failure("Its process died twice, perhaps for lack of memory: use fewer workers.")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for pool in (*self._idle, *self._busy):
                pool.shutdown(kill_workers=True)

    def _attempt(self, job: Job) -> Outcome | None:
        """Does the job in a scratch folder. None if the process died."""
        with TemporaryDirectory(prefix="xai-rebel-") as scratch:
            source, folder, alarm = (Path(scratch, part) for part in ("in", "out", "alarm"))
            source.mkdir()
            folder.mkdir()
            (file := source / job.name).write_bytes(job.content)
            for name, content in job.finished.items():
                (folder / Path(name).name).write_bytes(content)
            try:
                done = self._call(job.task, file, folder, job.settings, job.time_limit, alarm)
            except BrokenProcessPool:
                if alarm.exists() and alarm.stat().st_size:
                    return failure(f"It took over {job.time_limit:g} s: raise the time limit.")
                return None
            files = {path.name: path.read_bytes() for path in sorted(folder.iterdir())}
            return Outcome(done.row, files, done.seconds)

    def _call(self, *arguments: Any) -> Outcome:
        with self._lock:
            if self._closed:
                raise BrokenProcessPool
            pool = self._idle.pop() if self._idle else _pool_of_one()
            future = pool.submit(_perform, *arguments)
            self._busy.add(pool)
        try:
            outcome = future.result()
        finally:
            with self._lock:
                self._busy.remove(pool)
        if outcome.spoils_process:
            pool.shutdown(kill_workers=True)
        else:
            self._idle.append(pool)
        return outcome


_on_cluster = Workers()


def run_on_cluster(job: Job) -> Outcome:
    # A Dask worker is a daemon, which may not start processes lest they outlive it. Ours don't.
    multiprocessing.current_process().daemon = False
    return _on_cluster.run(job)


def _pool_of_one() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(
        1, timeout=IDLE_SECONDS, env=ONE_THREAD, initializer=_follow, initargs=(os.getpid(),)
    )


def _follow(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and ends with it even if it is killed."""

    def watch() -> None:
        # Not by os.getppid, which on Windows stays the same when the parent has gone.
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=watch, daemon=True).start()


@cache
def _imported(task: str) -> Callable[..., dict[str, Any]]:
    """Keeps the garbage collector off the million lasting objects that the libraries make."""
    gc.disable()
    try:
        return pkgutil.resolve_name(task)
    finally:
        gc.freeze()
        gc.enable()


def _perform(
    task: str, file: Path, folder: Path, settings: dict[str, Any], time_limit: float, alarm: Path
) -> Outcome:
    work = _imported(task)
    with alarm.open("w") as trace:
        # This watchdog needs no GIL, so it also ends compiled loops. Imports are not on its clock.
        faulthandler.dump_traceback_later(time_limit, file=trace, exit=True)
        try:
            return _outcome_of(work, file, folder, settings)
        finally:
            faulthandler.cancel_dump_traceback_later()


def _outcome_of(
    work: Callable[..., dict[str, Any]], file: Path, folder: Path, settings: dict[str, Any]
) -> Outcome:
    began = time.perf_counter()
    try:
        row = {"status": "ok", **work(file, folder, **settings)}
    except InputError as error:
        return failure(str(error))
    except Exception as error:
        return replace(failure(f"{type(error).__name__}: {error}"), spoils_process=True)
    return Outcome(row, seconds=time.perf_counter() - began)
