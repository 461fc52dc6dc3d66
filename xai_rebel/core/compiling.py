"""How kernels are compiled, and how their cache is kept from going stale."""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba

PACKAGE = Path(__file__).parents[1]


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles without reference counting, and with only the fast-math flags that keep NaN."""
    flags = {"contract", "arcp", "nsz", "reassoc"}
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
    # Numba names a cache file after the function, and watches only the function's own file. A
    # kernel also holds helpers and constants from other files, so its name must cover them all.
    function.__qualname__ += f"_{_fingerprint()}"
    return numba.njit(cache=True, fastmath=flags, **options)(function)


@cache
def _fingerprint() -> str:
    sources = (path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))
    compiled = (source for source in sources if b"@kernel" in source or b"@numba." in source)
    return sha256(b"".join(compiled)).hexdigest()[:12]
