"""Hands jobs to local processes or to a Dask cluster, a few at a time."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from loky import cpu_count

from xai_rebel.batch.workers import Job, Outcome, Workers, failure, run_on_cluster
from xai_rebel.core.errors import InputError

CONNECT_SECONDS = 10
LOST = "The cluster has gone: start it and run the batch again to resume."


@dataclass(frozen=True)
class Backend:
    """`room` is how many jobs may be under way: enough that no worker waits, yet flat in memory."""

    submit: Callable[[Job], Future[Outcome]]
    room: Callable[[], int]

    def outcomes[Tag](self, jobs: Iterator[tuple[Tag, Job]]) -> Generator[tuple[Tag, Outcome]]:
        """In the order in which they finish."""
        running: dict[Future[Outcome], Tag] = {}
        try:
            while True:
                for tag, job in islice(jobs, max(self.room() - len(running), 0)):
                    running[self.submit(job)] = tag
                if not running:
                    return
                # The timeout notices workers that join a cluster.
                for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), _outcome_of(future)
        finally:
            for future in running:
                future.cancel()


def _outcome_of(future: Future[Outcome]) -> Outcome:
    error = future.exception()
    if isinstance(error, ConnectionError):
        raise error
    return failure(f"{type(error).__name__}: {error}") if error else future.result()


@contextmanager
def on_this_machine(workers: int | None) -> Iterator[Backend]:
    count, processes = workers or cpu_count(), Workers()
    threads = ThreadPoolExecutor(count)
    try:
        yield Backend(lambda job: threads.submit(processes.run, job), lambda: 2 * count)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        processes.close()
        threads.shutdown()


@contextmanager
def on_cluster(scheduler: Any) -> Iterator[Backend]:
    """`scheduler` is an address, a Dask cluster, or a client, which stays open."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError('A cluster needs Dask: run pip install ".[cluster]".') from None
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(client, Client):
            try:
                client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, TypeError) as error:
                raise InputError(
                    f"Cannot reach a Dask scheduler at {scheduler} ({error}): "
                    "start one, and pass the address that it prints."
                ) from None
            stack.enter_context(client)
        yield Backend(partial(_submit, client), partial(_room, client))


def _submit(client: Any, job: Job) -> Future[Outcome]:
    """Dask's own executor leaves a future pending for ever if fetching its result fails."""
    remote = client.submit(run_on_cluster, job, pure=False)
    local: Future[Outcome] = Future()

    def relay(done: Any) -> None:
        if local.set_running_or_notify_cancel():
            try:
                local.set_result(done.result())
            except BaseException as error:
                local.set_exception(ConnectionError(LOST) if done.cancelled() else error)

    remote.add_done_callback(relay)
    local.add_done_callback(
        lambda _: local.cancelled() and client.status == "running" and remote.cancel()
    )
    return local


def _room(client: Any) -> int:
    """With no workers yet, a few waiting jobs make an adaptive cluster grow."""
    with suppress(OSError):
        if client.status == "running":
            return 2 * sum(client.nthreads().values()) + 2
    raise ConnectionError(LOST)
