"""How results look in a notebook."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayed:
    """Shown in Jupyter by the `renderer` that a higher layer supplies, and otherwise as text."""

    renderer: ClassVar[Callable[[Any], str] | None] = None

    def _repr_html_(self) -> str | None:
        return None if Displayed.renderer is None else Displayed.renderer(self)
