"""Sums, means and maxima over all steps, as running ones that are read after the last."""

from functools import reduce

import torch
from torch import Tensor

NAMES = "sum", "mean", "amax"


def pooled(name: str, steps: Tensor) -> Tensor:
    """Along the first axis."""
    if name == "amax":
        return reduce(torch.maximum, steps)
    total = torch.zeros_like(steps[0])
    share = steps.new_ones(1)  # 1 / n at the n-th step, which unlike n stays bounded
    for now in steps:
        if name == "mean":
            total, share = torch.lerp(total, now, share), share / (1 + share)
        else:
            total = total + now
    return total
