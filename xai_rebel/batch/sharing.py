"""Several networks in each process, so that their work overlaps on a GPU.

One search is a chain of launches that each fill a sliver of the card. A card runs one process at
a time, but the streams of one process side by side.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Semaphore
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor
from loky.process_executor import ShutdownExecutorError

from xai_rebel.batch.workers import (
    Job,
    Outcome,
    Workers,
    attempt,
    imported,
    outcome_of,
    pool_of_one,
)

# An estimate: more would hide more of the card's latency, but each takes its own memory.
NETWORKS_PER_PROCESS = 4
POLL_SECONDS = 0.1
ENVIRONMENT = {
    # A hardware queue for each of torch's streams, or some would wait for each other.
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    # loky replaces a process that has grown between two calls, as one with jobs under way has.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}


class SharingWorkers(Workers):
    """A job that fails in company, for any reason, is run again in a process of its own.

    So a neighbour's crash or hang never decides its outcome.
    """

    def __init__(self, processes: int) -> None:
        super().__init__()
        self._shared: list[ProcessPoolExecutor | None] = [None] * processes
        self._loads, self._turns_alone = [0] * processes, Semaphore(processes)

    def run(self, job: Job) -> Outcome:
        outcome = attempt(job, self._call_in_company)
        if outcome and outcome.row["status"] == "ok":
            return outcome
        with self._turns_alone:
            return super().run(job)

    def close(self) -> None:
        super().close()
        for place, pool in enumerate(self._shared):
            if pool:
                self._end(place, pool)

    def _call_in_company(
        self, task: str, file: Path, folder: Path, settings: dict[str, Any], limit: float, _: Path
    ) -> Outcome:
        with self._lock:
            if self._closed:
                raise BrokenProcessPool
            place = self._loads.index(min(self._loads))
            pool = self._shared[place] = self._shared[place] or pool_of_one(**ENVIRONMENT)
            self._loads[place] += 1
        try:
            with suppress(BrokenProcessPool, ShutdownExecutorError, TimeoutError):
                pool.submit(_begin, task, file, folder, settings).result()
                deadline = time.monotonic() + limit
                while (left := deadline - time.monotonic()) > 0:
                    outcome = pool.submit(_collect, file).result(left)
                    if outcome and outcome.spoils_process:
                        break
                    if outcome:
                        return outcome
                    time.sleep(POLL_SECONDS)
            self._end(place, pool)
            raise BrokenProcessPool
        finally:
            with self._lock:
                self._loads[place] -= 1

    def _end(self, place: int, pool: ProcessPoolExecutor) -> None:
        with self._lock:
            pool.shutdown(kill_workers=True)
            if self._shared[place] is pool:
                self._shared[place] = None


_under_way: dict[Path, Future[Outcome]] = {}


def _begin(task: str, file: Path, folder: Path, settings: dict[str, Any]) -> None:
    """Imports here, one job at a time and off its clock."""
    work, thread = imported(task), ThreadPoolExecutor(1)
    _under_way[file] = thread.submit(outcome_of, work, file, folder, settings)
    thread.shutdown(wait=False)


def _collect(file: Path) -> Outcome | None:
    return _under_way.pop(file).result() if _under_way[file].done() else None
