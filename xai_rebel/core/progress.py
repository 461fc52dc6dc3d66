"""Lets long computations tell a listener how far they are, without printing anything."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report_progress(stage: str, share_done: float) -> None:
    if listener := _listener.get():
        listener(stage, share_done)


@contextmanager
def watch_progress(listener: Listener) -> Iterator[None]:
    """Calls `listener(stage, share of that stage done)` during the work inside the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
