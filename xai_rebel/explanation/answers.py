"""The loss of equations that are judged by a network's outputs, and its derivatives.

A trial that ends in the other of two basins has a large error and a huge gradient, though the
equations may be all but right. So a segment with error e counts as c ln(1 + e/c), the Cauchy loss,
which least squares follows by giving it the weight 1 / (1 + e/c) (Holland and Welsch 1977).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xai_rebel.core.arrays import Array, device_of, on_host, sent_to
from xai_rebel.explanation.courses import Sampled
from xai_rebel.explanation.frames import OutputRows
from xai_rebel.explanation.readout import Readout, Solved


class Judged(NamedTuple):
    loss: np.ndarray  # (candidate,) with the price of the output equation
    roots: np.ndarray  # (candidate, segment, 1, 1) square roots of the segments' weights
    solved: Solved


@dataclass(frozen=True, eq=False)
class Answers:
    """`outlier` is the c above. States are `(candidate, row, coordinate)`, at the sampled rows."""

    readout: Readout
    sampled: Sampled
    outlier: float

    def terms(self, states: Array, has_slopes: bool = False) -> Array:
        """`(candidate, row, term, column)`, weighted as their samples are."""
        terms = self.readout.terms(states, self.sampled.drives, has_slopes)
        terms *= sent_to(device_of(terms), self.sampled.output_roots.reshape(-1, 1, 1))
        return terms

    def judge(self, terms: Array, state_squares: np.ndarray) -> Judged:
        """`state_squares`, `(candidate, segment)`, are the coordinates' own weighted misses."""
        values, outputs = on_host(terms[..., 0]), self.sampled.weighted_outputs
        count, segments = state_squares.shape
        scales = self.outlier * self.sampled.shares

        def ratios(solved: Solved) -> np.ndarray:
            misses = (outputs - values @ solved.weights).reshape(count, segments, -1)
            return (state_squares + np.einsum("csk,csk->cs", misses, misses)) / scales

        roots = (1 + ratios(self.readout.solve(values, outputs)))[..., None, None] ** -0.5
        by_row = self._by_row(roots)
        solved = self.readout.solve(values * by_row, outputs * by_row)
        return Judged(np.log1p(ratios(solved)) @ scales + solved.price, roots, solved)

    def rows(self, terms: Array, runs: Array, judged: Judged) -> OutputRows:
        """For terms with slopes, and runs with sensitivities: ∂y/∂θ = (∂y/∂x) (∂x/∂θ)."""
        device, solved, by_row = device_of(runs), judged.solved, self._by_row(judged.roots)
        used = np.union1d(0, np.flatnonzero(solved.weights.any((0, 2))))
        terms = terms[:, :, sent_to(device, used)] * sent_to(device, by_row[..., None])
        outputs = sent_to(device, solved.weights[:, used].swapaxes(1, 2))[:, None] @ terms
        table = outputs[..., 1:] @ runs
        table[..., 0] = sent_to(device, self.sampled.weighted_outputs * by_row) - outputs[..., 0]
        lead = len(runs), *self.sampled.roots.shape[:2]
        return OutputRows(
            table.reshape(*lead, *table.shape[2:]),
            terms[..., 0].reshape(*lead, -1),
            solved.inverses[:, :, used[:, None], used],
        )

    def _by_row(self, roots: np.ndarray) -> np.ndarray:
        return np.repeat(roots[..., 0], self.sampled.roots.shape[1], 1)
