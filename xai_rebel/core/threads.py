"""Settings that libraries keep for the whole process, made safe for calls in several threads."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, wraps
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

Setting = Callable[[], AbstractContextManager[Any]]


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
