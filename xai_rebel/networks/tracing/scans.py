"""Parallel scans of h[t] = a[t] h[t − 1] + b[t], with h as their state.

Such a scan is written as h = P Σ b / P, where P is the running product of a, or in logarithms
(Heinsen 2023). Both running totals drift without end, and only what they make together matters. So
each step is taken as the first of a new scan, in which P is one and the sum is h.
"""

from typing import NamedTuple

import torch

from xai_rebel.networks.tracing.assembly import Assembler
from xai_rebel.networks.tracing.program import OPERAND, Operand
from xai_rebel.networks.tracing.recurrence import Numbers
from xai_rebel.networks.tracing.roles import Node, Roles

# The functions that make the product and the sum, and whether each is then a logarithm.
FORMS: dict[tuple[str, ...], tuple[bool, bool]] = {
    ("cumprod", "cumsum"): (False, False),
    ("cumsum", "cumsum"): (True, False),
    ("cumsum", "logcumsumexp"): (True, True),
}
TINY = 1e-300


class Scan(NamedTuple):
    """The nodes of the two running totals, as a step finds them."""

    product: Node
    total: Node
    is_log_product: bool
    is_log_total: bool

    def shifted(self) -> Scan:
        return self._replace(product=self.product.shifted(1), total=self.total.shifted(1))

    def begin(self, code: Assembler) -> None:
        """Makes both totals of h, which the state holds in the place of the sum."""
        size = code.roles.size(self.total)
        one = torch.full([size], 0.0 if self.is_log_product else 1.0)
        code.replace(self.product, code.constant(one))
        if self.is_log_total:
            positive = code.add(
                "clamp_min.default", (OPERAND, TINY, ()), [code.whole(self.total)], size
            )
            code.replace(self.total, _apply(code, "log.default", size, ((positive,), None))[0][0])

    def end(self, code: Assembler) -> None:
        """Puts h in the place of the sum."""
        size = code.roles.size(self.total)
        product, total = code.whole(self.product), code.whole(self.total)
        if self.is_log_total:
            h = _apply(code, "exp.default", size, _apply(code, "add.Tensor", size, product, total))
        else:
            product = _apply(code, "exp.default", size, product) if self.is_log_product else product
            h = _apply(code, "mul.Tensor", size, product, total)
        code.replace(self.total, h[0][0])


def _apply(code: Assembler, name: str, size: int, *operands: Operand) -> Operand:
    return (code.add(name, (*[OPERAND] * len(operands), ()), list(operands), size),), None


def scans_in(roles: Roles, state: Numbers) -> list[Scan]:
    """Neighbours in the state that look like a scan's totals. Only running them can confirm it."""
    found: list[Scan] = []
    previous = None
    for node in (node for node in state if len(state[node]) == roles.size(node)):
        if previous is not None and roles.size(previous) == roles.size(node):
            made_by = tuple(roles.block(own).call.place.function for own in (previous, node))
            if made_by in FORMS:
                found.append(Scan(previous, node, *FORMS[made_by]))
                previous = None
                continue
        previous = node
    return found
