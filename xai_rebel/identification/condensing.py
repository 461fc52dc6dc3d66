"""Eliminates the starts of multiple shooting's windows from its normal equations.

With residuals r, their Jacobian J by the parameters and A by the starts, the best starts move by
(AᵀA)⁻¹ Aᵀ (r − J δ). A window touches only its own start and the next, so AᵀA is banded.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpbsv

from xai_rebel.core import rollout
from xai_rebel.core.arrays import Array, device_of, empty, namespace, on_host, sent_to, zeros
from xai_rebel.core.compiling import kernel
from xai_rebel.core.launch import launch
from xai_rebel.core.teams import own_jobs, own_share
from xai_rebel.fitting.samples import Samples


@dataclass(frozen=True, eq=False)
class Windows:
    """The rows of all windows back to back. A joined window's last row is its joint to the next."""

    spans: np.ndarray  # (window, 3) first sample, samples, first row
    is_joined: np.ndarray  # (window,)
    joints: np.ndarray  # their rows
    weights: np.ndarray  # (row, state)
    targets: np.ndarray  # (row, state); at a joint, the next start takes their place

    @classmethod
    def of(
        cls, samples: Samples, length: int | None, weights: np.ndarray, joint_weights: np.ndarray
    ) -> Windows:
        """Of `length` intervals, or whole trials. Both weights are `(sample, state)`."""
        starts = [np.arange(t.start, t.stop - 1, length or t.stop) for t in samples.trials]
        firsts = np.concatenate(starts)
        is_joined = np.concatenate([np.arange(len(own), 0, -1) > 1 for own in starts])
        trial_ends = np.repeat(samples.bounds[1:], list(map(len, starts))) - 1
        lasts = np.where(is_joined, np.roll(firsts, -1), trial_ends)
        spans = rollout.spans_of(firsts, lasts - firsts + 1)
        counts, rows = spans[:, 1], spans[:, 2]
        sample_of_row = np.repeat(firsts - rows, counts) + np.arange(counts.sum())
        joints, row_weights = (rows + counts - 1)[is_joined], weights[sample_of_row]
        row_weights[joints] = joint_weights[sample_of_row[joints]]
        targets = np.nan_to_num(samples.values)[sample_of_row]
        return cls(spans, is_joined, joints, row_weights, targets)

    def residuals(self, states: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        """Weighted, for `(candidate, row, state)` runs."""
        starts = nuisance.reshape(len(states), len(self.spans), -1)
        misses = self.targets - states
        misses[:, self.joints] = starts[:, 1:][:, self.is_joined[:-1]] - states[:, self.joints]
        return misses * self.weights


def condense(
    windows: Windows, runs: Array, nuisance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A Linearisation's loss, Gram matrix and response, from `(candidate, row, state, column)`."""
    (count, rows, size, width), device = runs.shape, device_of(runs)
    nodes, width = nuisance.shape[1], width - size
    table = empty(device, count, rows * size, width)
    band, right = zeros(device, count, nodes, 2 * size), zeros(device, count, nodes, width)
    layout = (sent_to(device, x) for x in (windows.weights, windows.spans, windows.is_joined))
    shared, jobs = (runs, *layout), (device, count * len(windows.spans), width)
    launch(_accumulate, *jobs, *shared, windows.targets, nuisance, table, band, right)
    loss = on_host(namespace(table).einsum("cr,cr->c", table[..., 0], table[..., 0]))
    band, response = on_host(band), on_host(right)
    band[..., 0] *= 1 + 1e-13
    loss[~np.isfinite(band.sum((1, 2)))] = np.inf
    for k in np.flatnonzero(np.isfinite(loss)):
        _, response[k], failed = dpbsv(band[k].T, response[k], lower=1)
        loss[k] = np.inf if failed else loss[k]
    # Projecting the rows keeps digits that a difference of two Gram matrices would lose.
    launch(_project, *jobs, *shared, response, table)
    return loss, on_host(table.swapaxes(1, 2) @ table), response


@kernel
def _accumulate(
    all_runs: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    is_joined: np.ndarray,
    targets: np.ndarray,
    all_starts: np.ndarray,
    tables: np.ndarray,
    bands: np.ndarray,
    rights: np.ndarray,
) -> None:
    """Fills the weighted rows of (r, J), the lower band of AᵀA, and Aᵀ (r, J)."""
    size, width = all_runs.shape[2], tables.shape[2]
    for job in own_jobs(len(all_runs) * len(spans)):
        k, window = job // len(spans), job % len(spans)
        runs, starts, table, band, right = (
            all_runs[k],
            all_starts[k],
            tables[k],
            bands[k],
            rights[k],
        )
        node, first = window * size, spans[window, 2]
        last = first + spans[window, 1] - 1
        # The joint before the window counts here, so that no two jobs write the same number.
        joined_size = size if window > 0 and is_joined[window - 1] else 0
        for i in range(joined_size):
            weight, run = weights[first - 1, i], runs[first - 1, i]
            for c in own_share(width):
                change = run[size + c] if c else starts[node + i] - run[0]
                right[node + i, c] = -weight * (weight * change)
        for a in own_share(joined_size):
            band[node + a, 0] = weights[first - 1, a] * weights[first - 1, a]
        for sample in range(first, last + 1):
            is_joint = sample == last and is_joined[window]
            for i in range(size):
                weight, run, row = weights[sample, i], runs[sample, i], table[sample * size + i]
                by_parameter = run[size:]
                for c in own_share(width):
                    row[c] = weight * by_parameter[c]
                for c in own_share(1):
                    target = starts[node + size + i] if is_joint else targets[sample, i]
                    row[c] = weight * (target - run[0])
                for a in range(size):
                    slope, total = weight * run[1 + a], right[node + a]
                    for c in own_share(width):
                        total[c] += slope * row[c]
                for a in own_share(size):
                    slope = weight * run[1 + a]
                    for b in range(a, size):
                        band[node + a, b - a] += slope * weight * run[1 + b]
                    if is_joint:
                        band[node + a, size + i - a] -= slope * weight


@kernel
def _project(
    all_runs: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    is_joined: np.ndarray,
    responses: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Removes from every column what moving the starts can absorb."""
    size = all_runs.shape[2]
    for job in own_jobs(len(all_runs) * len(spans)):
        k, window = job // len(spans), job % len(spans)
        runs, response, table = all_runs[k], responses[k], tables[k]
        node, last = window * size, spans[window, 2] + spans[window, 1] - 1
        for sample in range(spans[window, 2], last + 1):
            for i in range(size):
                weight, row = weights[sample, i], table[sample * size + i]
                for a in range(size):
                    slope, moved = weight * runs[sample, i, 1 + a], response[node + a]
                    for c in own_share(len(row)):
                        row[c] -= slope * moved[c]
                if sample == last and is_joined[window]:
                    for c in own_share(len(row)):
                        row[c] += weight * response[node + size + i, c]
