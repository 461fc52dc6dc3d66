"""Work in threads, and process-wide settings of libraries made safe for calls from several."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, wraps
from threading import Lock
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

_is_worker: ContextVar[bool] = ContextVar("is_worker", default=False)
Setting = Callable[[], AbstractContextManager[Any]]


def thread_count() -> int:
    """As many as torch may use; one within work that has been shared out already."""
    return 1 if _is_worker.get() else torch.get_num_threads()


def in_threads[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Maps work that releases the GIL. It sees the caller's device and NumPy's error state."""
    items = list(items)
    threads = min(thread_count(), len(items))
    if threads <= 1:
        return [work(item) for item in items]
    context = copy_context()
    context.run(_is_worker.set, True)
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda item: context.copy().run(work, item), items))


def process_wide(setting: Setting) -> Setting:
    """The first thread to enter makes the setting, and the last to leave undoes it."""
    lock, made, users = Lock(), ExitStack(), 0

    @wraps(setting)
    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                made.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    made.close()

    return shared


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@process_wide
def single_threaded_blas() -> Any:
    """Threads slow small matrices down, and their rounding would vary with the core count."""
    return _controller().limit(limits=1, user_api="blas")


@process_wide
def without_warnings() -> Any:
    return warnings.catch_warnings(action="ignore")
