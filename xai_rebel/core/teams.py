"""How a kernel divides its work, so that one source serves the CPU and CUDA.

A kernel has jobs, and each job is done by a team of threads. On the CPU one team of one thread
does them all, as written here. `core.cuda` puts its own versions in their place.
"""

from typing import NamedTuple

import numba


class Workspace(NamedTuple):
    """As a kernel's argument it becomes `(team, *shape)` uninitialised numbers."""

    shape: tuple[int, ...]


@numba.njit(inline="always")
def team() -> int:
    return 0


@numba.njit(inline="always")
def own_jobs(count: int) -> range:
    """The jobs of this team."""
    return range(count)


@numba.njit(inline="always")
def own_share(count: int) -> range:
    """This thread's indices within a job. An index has the same owner in every loop."""
    return range(count)


@numba.njit(inline="always")
def meet() -> None:
    """Waits for the team: needed before reading or overwriting what another thread uses."""
