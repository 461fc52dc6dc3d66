"""Keeps BLAS to one thread while the engine runs."""

from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def single_threaded_blas() -> Any:
    """Threads slow small matrices down, and their rounding would vary with the core count."""
    return _controller().limit(limits=1, user_api="blas")
