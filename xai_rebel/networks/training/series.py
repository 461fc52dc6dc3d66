"""Runs laid end to end, with the bookkeeping that keeps lags and forecasts within each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

FOLDS = 4


@dataclass(frozen=True)
class Series:
    """Channels `x` and inputs `u` as `(time, column)`. NaN in `x` is a missing value.

    `stretch` numbers the unbroken stretches, in order. Input row t acts between t and t + 1.
    """

    x: Tensor
    u: Tensor
    stretch: Tensor

    @classmethod
    def of(cls, runs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Series:
        lengths = torch.tensor([len(run) for run in runs])
        x, u = torch.cat(list(runs)).cpu(), torch.cat(list(inputs)).cpu()
        return cls(x, u, torch.repeat_interleave(lengths))

    def __len__(self) -> int:
        return len(self.x)

    @property
    def lengths(self) -> list[int]:
        return self.stretch.bincount().tolist()

    @property
    def first(self) -> Tensor:
        """For each row, the first row of its stretch."""
        return torch.searchsorted(self.stretch, self.stretch)

    @property
    def last(self) -> Tensor:
        return torch.searchsorted(self.stretch, self.stretch, right=True) - 1

    def part(self, chosen: Tensor) -> Series:
        """The rows of a mask. Where rows are left out, a new stretch begins."""
        rows = chosen.nonzero()[:, 0]
        breaks = (rows.diff() > 1) | (self.stretch[rows].diff() > 0)
        stretch = torch.cat([rows.new_zeros(1), breaks.cumsum(0)])
        return Series(self.x[rows], self.u[rows], stretch)

    def origins(self, lags: int, horizon: int) -> Tensor:
        """The rows with `lags` samples up to them and `horizon` after them."""
        rows = torch.arange(len(self))
        return rows[(rows - self.first >= lags - 1) & (self.last - rows >= horizon)]

    def around(self, values: Tensor, offsets: range, rows: Tensor | None = None) -> Tensor:
        """`values[row + offset]` as `(row, offset, column)`. Beyond a stretch, its end repeats."""
        rows = torch.arange(len(self)) if rows is None else rows
        places = rows[:, None] + torch.tensor(offsets, dtype=torch.long)
        return values[places.clamp(self.first[rows, None], self.last[rows, None])]

    def folds(self) -> Tensor:
        """Each row's fold for cross-validation: whole stretches if there are three, else blocks."""
        count = len(self.lengths)
        if count >= 3:
            return self.stretch * min(FOLDS, count) // count
        return torch.arange(len(self)) * FOLDS // len(self)

    def interpolated(self) -> Series:
        """With straight lines through the gaps, and the mean where a stretch has no value."""
        x = self.x.clone()
        for stretch in x.split(self.lengths):
            for channel in stretch.isnan().any(0).nonzero()[:, 0]:
                values = stretch[:, channel].numpy()
                gaps, times = np.isnan(values), np.arange(len(values))
                if not gaps.all():
                    values[gaps] = np.interp(times[gaps], times[~gaps], values[~gaps])
        return replace(self, x=torch.where(x.isnan(), self.x.nanmean(0).nan_to_num(), x))
