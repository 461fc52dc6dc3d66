"""The normal equations of a network's equations together with their frame.

A run is read out as ŷ = x T + c. So frame entry (a, b) moves ŷ in two ways:

- directly, by readers[a] along mode b, where readers = (x, 1, 0);
- through the start x₀ = (y₀ − c + w₀ G) T⁻¹, by levers[a] times row b of T⁻¹, where
  levers = (−x₀, −1, w₀).

The Jacobian by the frame is therefore a sum of two Kronecker products, and its inner products
follow from sums over time that are far smaller than it is. All arrays have a leading candidate
axis, and stay on the device that made the runs.
"""

from typing import NamedTuple

import numpy as np

from xai_rebel.core.arrays import Array, device_of, namespace, on_host, sent_to
from xai_rebel.fitting.objective import Linearisation


class NormalEquations(NamedTuple):
    """Blocks of the Gram matrix of (residual and parameters, frame)."""

    own: Array  # (candidate, 1 + column, 1 + column)
    mixed: Array  # (candidate, frame entry, 1 + column)
    frame: Array  # (candidate, frame entry, frame entry)


class OutputRows(NamedTuple):
    """The outputs' part of the least-squares problem, weighted."""

    table: Array  # (candidate, segment, sample, output, column) residuals, then derivatives
    terms: Array  # (candidate, segment, sample, term) of the output equation
    inverses: np.ndarray  # (candidate, output, term, term) of the Gram matrix of the terms in use


def normal_equations(
    targets: np.ndarray,
    roots: np.ndarray,
    runs: Array,
    frames: np.ndarray,
    inverses: np.ndarray,
    levers: np.ndarray,
    outputs: OutputRows | None = None,
) -> NormalEquations:
    """For `runs` `(candidate, row, coordinate, column)`, and `levers` `(candidate, segment, a)`.

    `targets` and `roots` are a Sampled's, the second with a leading candidate axis.
    """
    xp, device, (count, _, rank, width) = namespace(runs), device_of(runs), runs.shape
    (segments, length, _), rows = targets.shape, frames.shape[1]
    own_columns = np.r_[0, 1 + rank : width]
    targets, roots, frames, inverses, levers, own_columns = (
        sent_to(device, x) for x in (targets, roots, frames, inverses, levers, own_columns)
    )
    runs = runs.reshape(count, segments, length, rank, width)
    readers = xp.concatenate([runs[..., 0], xp.ones_like(runs[..., :1, 0])], -1) * roots
    # Column 0 becomes the residual, and the others derivatives of ŷ.
    table = (frames[:, None, None, :rank].swapaxes(3, 4) * roots[..., None]) @ runs
    table[..., 0] = (targets - frames[:, None, None, rank]) * roots - table[..., 0]
    # Only the derivatives by the start need their products segment by segment.
    gram: Array = 0.0
    with_start: Array = 0.0
    for part in [table] if outputs is None else [table, outputs.table]:
        whole, by_segment = part.reshape(count, -1, width), part.reshape(count, segments, -1, width)
        gram = gram + whole.swapaxes(1, 2) @ whole
        with_start = with_start + by_segment[..., 1 : 1 + rank].swapaxes(2, 3) @ by_segment
    own = gram[:, own_columns][:, :, own_columns]

    # Through the start. T⁻¹ turns derivatives by x₀ into derivatives by y₀.
    by_start = inverses[:, None] @ with_start
    flat = by_start[..., own_columns].reshape(count, segments, -1)
    mixed = (levers.swapaxes(1, 2) @ flat).reshape(count, rows * rank, -1)
    squares = by_start[..., 1 : 1 + rank] @ inverses[:, None].swapaxes(2, 3)
    pairs = (levers[..., None] * levers[:, :, None]).reshape(count, segments, -1)
    blocks = pairs.swapaxes(1, 2) @ squares.reshape(count, segments, -1)
    blocks = blocks.reshape(count, rows, rows, rank, rank)

    # Directly, which only T and c do.
    direct = (rank + 1) * rank
    read = readers.swapaxes(2, 3) @ table.reshape(count, segments, length, rank * width)
    read = read.reshape(count, segments, direct, width)
    mixed[:, :direct] += read.sum(1)[..., own_columns]
    all_readers = readers.reshape(count, -1, rank + 1)
    for mode in range(rank):
        blocks[:, : rank + 1, : rank + 1, mode, mode] += all_readers.swapaxes(1, 2) @ all_readers
    frame = blocks.swapaxes(2, 3).reshape(count, rows * rank, rows * rank)

    # The products of the two ways.
    both = levers.swapaxes(1, 2) @ read[..., 1 : 1 + rank].reshape(count, segments, -1)
    both = both.reshape(count, rows * direct, rank) @ inverses.swapaxes(1, 2)
    both = both.reshape(count, rows, direct, rank).swapaxes(1, 2).reshape(count, direct, -1)
    frame[:, :direct] += both
    frame[:, :, :direct] += both.swapaxes(1, 2)
    if outputs is not None:
        absorbed = _absorbed(outputs, inverses, levers, own_columns)
        size = len(own_columns)
        own -= absorbed[:, :size, :size]
        mixed -= absorbed[:, size:, :size]
        frame -= absorbed[:, size:, size:]
    return NormalEquations(own, mixed, frame)


def _absorbed(outputs: OutputRows, inverses: Array, levers: Array, own_columns: Array) -> Array:
    """The part of the Gram matrix that new weights of the output equation would make up for.

    For an output with terms Φ and derivatives J, that is JᵀΦ (ΦᵀΦ)⁻¹ ΦᵀJ (Kaufman 1975).
    """
    table, terms, xp = outputs.table, outputs.terms, namespace(outputs.table)
    count, segments, length, size, width = table.shape
    rank, term_count = inverses.shape[1], terms.shape[3]
    all_terms = terms.reshape(count, -1, term_count).swapaxes(1, 2)
    own = all_terms @ table.reshape(count, segments * length, -1)
    own = own.reshape(count, term_count, size, width)[..., own_columns]
    by_start = terms.swapaxes(2, 3) @ table[..., 1 : 1 + rank].reshape(count, segments, length, -1)
    by_frame = levers.swapaxes(1, 2) @ by_start.reshape(count, segments, -1)
    by_frame = by_frame.reshape(count, -1, rank) @ inverses.swapaxes(1, 2)
    by_frame = xp.moveaxis(by_frame.reshape(count, -1, term_count, size, rank), 1, 3)
    overlaps = xp.concatenate([own, by_frame.reshape(count, term_count, size, -1)], 3).swapaxes(
        1, 2
    )
    solved = sent_to(device_of(table), outputs.inverses) @ overlaps
    overlaps, solved = (x.reshape(count, size * term_count, -1) for x in (overlaps, solved))
    return overlaps.swapaxes(1, 2) @ solved


def without_the_frame(
    normal: NormalEquations,
    frames: np.ndarray,
    ridge: float,
    damping: np.ndarray | None,
    keeps_scale: bool,
) -> Linearisation:
    """Adds the ridge on G, and takes the Schur complement of the damped frame's block.

    Without a `damping` the frame stays as it is. With `keeps_scale`, no coordinate is stretched.
    """
    (own, mixed, inner), (count, rows, rank) = normal, frames.shape
    xp, device, first = namespace(own), device_of(own), (rank + 1) * rank
    foresight = frames[:, rank + 1 :].reshape(count, -1)
    own[:, 0, 0] += sent_to(device, ridge * (foresight**2).sum(1))
    mixed[:, first:, 0] -= sent_to(device, ridge * foresight)
    loss = on_host(own[:, 0, 0]).copy()
    if damping is None:
        return Linearisation(loss, on_host(own), np.zeros(mixed.shape))
    diagonal = xp.einsum("cii->ci", inner)
    diagonal[:, first:] += ridge
    diagonal *= sent_to(device, 1 + damping[:, None])
    diagonal += 1e-12 * diagonal.mean(1)[:, None] + 1e-300
    for k in range(rank if keeps_scale else 0):
        row, block = frames[:, k], slice(k * rank, (k + 1) * rank)
        along = row / (row**2).sum(1, keepdims=True)  # the gradient of ln ‖row‖
        inner[:, block, block] += sent_to(device, along[:, :, None] * along[:, None])
    is_finite = xp.isfinite(diagonal.sum(1))
    loss[~on_host(is_finite)] = np.inf
    inner[~is_finite] = sent_to(device, np.eye(rows * rank))
    response = xp.linalg.solve(inner, mixed)
    gram = own - mixed.swapaxes(1, 2) @ response
    return Linearisation(loss, on_host(gram), on_host(response))
