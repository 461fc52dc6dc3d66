"""The extended Kalman filter, its exact gradient, and the sensitivities of its innovations.

Time is a row of *nodes*: the samples, and unobserved ones between them where a gap is too long
for one Runge-Kutta step. `forward` records a Tape, which the other two passes read.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from xai_rebel.core.compiling import kernel
from xai_rebel.drift.field_kernels import Field, grid_jet, grid_pull, program_jet, program_pull


class Nodes(NamedTuple):
    values: np.ndarray  # (node, channel) observations, NaN where missing
    steps: np.ndarray  # (node,) time to the next node; 0 ends a trial
    clocks: np.ndarray  # (node, stage, 1 + input) the time and the inputs
    blurs: np.ndarray  # (node, stage, state) the variances over which the drift is averaged
    readout: np.ndarray  # (channel, state) H
    start: np.ndarray  # (2, state) mean and variance of each trial's first state
    # (2, stage) how far each stage reaches along the slope before it; its share of the step
    scheme: np.ndarray
    early: float  # share of the process noise that enters before a step; the rest follows it


class Tape(NamedTuple):
    means: np.ndarray  # (node + 1, state) given the samples up to the node
    covariances: np.ndarray  # (node + 1, state, state)
    # (node, channel, 2 + state) innovation, its variance, and its covariance with the state
    updates: np.ndarray
    # (node, stage + 1, 1 + state, state) each stage's point, then its derivatives by the node's
    # state; the last is the end of the step
    points: np.ndarray
    jets: np.ndarray  # (node, stage, 1 + state, state, 1 + state)


@numba.njit(inline="always")
def _pull(
    field: Field,
    weights: np.ndarray,
    clock: np.ndarray,
    point: np.ndarray,
    blur: np.ndarray,
    cotangent: np.ndarray,
    out: np.ndarray,
) -> None:
    if len(field.grid.counts):
        grid_pull(field.grid, field.sines, point, blur, cotangent, out)
    else:
        program_pull(field, weights, clock, point, blur, cotangent, out)


@kernel
def forward(
    field: Field,
    weights: np.ndarray,
    nodes: Nodes,
    variances: np.ndarray,
    tape: Tape,
    work: np.ndarray,
) -> float:
    """The log-likelihood. `variances` are the diffusion's per state, then the channels'."""
    values, steps, clocks, blurs, readout, start, scheme, early = nodes
    means, covariances, updates, points, jets = tape
    size, stages, total = means.shape[1], scheme.shape[1], 0.0
    for n in range(len(steps)):
        if n == 0 or steps[n - 1] == 0.0:
            for i in range(size):
                means[n, i] = start[0, i]
                for j in range(size):
                    covariances[n, i, j] = start[1, i] if i == j else 0.0
        # Channels have independent noise, so they update one at a time and need no inverse.
        for c in range(len(readout)):
            if math.isnan(values[n, c]):
                continue
            miss, spread = values[n, c], variances[size + c]
            for i in range(size):
                link = 0.0
                for j in range(size):
                    link += covariances[n, i, j] * readout[c, j]
                updates[n, c, 2 + i] = link
                miss -= readout[c, i] * means[n, i]
                spread += readout[c, i] * link
            updates[n, c, 0], updates[n, c, 1] = miss, spread
            total -= 0.5 * (math.log(2.0 * math.pi * spread) + miss * miss / spread)
            for i in range(size):
                means[n, i] += updates[n, c, 2 + i] * miss / spread
                for j in range(size):
                    covariances[n, i, j] -= updates[n, c, 2 + i] * updates[n, c, 2 + j] / spread
        step = steps[n]
        if step == 0.0:
            continue
        for s in range(stages + 1):
            for i in range(size):
                points[n, s, 0, i] = means[n, i]
                for j in range(size):
                    points[n, s, 1 + j, i] = 1.0 if i == j else 0.0
        for s in range(stages):
            point, blur = points[n, s, 0], blurs[n, s]
            if len(field.grid.counts):
                grid_jet(field.grid, field.sines, weights, point, blur, jets[n, s])
            else:
                program_jet(field, weights, clocks[n, s], point, blur, jets[n, s])
            reach = step * scheme[0, s + 1] if s + 1 < stages else 0.0
            for r in range(1 + size):
                for i in range(size):
                    slope = 0.0 if r else jets[n, s, 0, i, 0]
                    for j in range(size if r else 0):
                        slope += jets[n, s, 0, i, 1 + j] * points[n, s, r, j]
                    points[n, s + 1, r, i] += reach * slope
                    points[n, stages, r, i] += step * scheme[1, s] * slope
        for i in range(size):
            means[n + 1, i] = points[n, stages, 0, i]
            for j in range(size):
                moved = points[n, stages, 1 + j, i] * early * step * variances[j]
                for k in range(size):
                    moved += points[n, stages, 1 + k, i] * covariances[n, k, j]
                work[0, 0, j] = moved
            for j in range(i + 1):
                entry = (1.0 - early) * step * variances[i] if i == j else 0.0
                for k in range(size):
                    entry += work[0, 0, k] * points[n, stages, 1 + k, j]
                covariances[n + 1, i, j] = covariances[n + 1, j, i] = entry
    return total


@kernel
def backward(
    field: Field,
    weights: np.ndarray,
    nodes: Nodes,
    variances: np.ndarray,
    tape: Tape,
    work: np.ndarray,
    cotangent: np.ndarray,
    by_weights: np.ndarray,
    by_variances: np.ndarray,
) -> None:
    """Adds the log-likelihood's gradient to the last two arguments, by reversing `forward`.

    `work` is `(4, 1 + state, state)`. Its blocks hold the derivatives by: the node's mean and
    covariance; the end of the step; a stage's slopes; and the following stage's point.
    """
    values, steps, clocks, blurs, readout, _, scheme, early = nodes
    _, covariances, updates, points, jets = tape
    size, stages = covariances.shape[1], scheme.shape[1]
    node, end, slope, later = work[0], work[1], work[2], work[3]
    for n in range(len(steps) - 1, -1, -1):
        step = steps[n]
        if step == 0.0:
            for r in range(1 + size):
                for i in range(size):
                    node[r, i] = 0.0
        else:
            for i in range(size):
                end[0, i] = node[0, i]
                by_variances[i] += (1.0 - early) * step * node[1 + i, i]
                for j in range(size):
                    product = 0.0
                    for k in range(size):
                        product += node[1 + i, k] * points[n, stages, 1 + j, k]
                    slope[1 + j, i] = product
            for i in range(size):
                for j in range(size):
                    by_flow, by_spread = slope[1 + j, i] * early * step * variances[j], 0.0
                    for k in range(size):
                        by_flow += slope[1 + k, i] * covariances[n, k, j]
                        by_spread += points[n, stages, 1 + i, k] * slope[1 + j, k]
                    end[1 + j, i], node[1 + i, j] = 2.0 * by_flow, by_spread
                by_variances[i] += early * step * node[1 + i, i]
            for s in range(stages - 1, -1, -1):
                for r in range(1 + size):
                    for i in range(size):
                        slope[r, i] = step * scheme[1, s] * end[r, i]
                        if s + 1 < stages:
                            slope[r, i] += step * scheme[0, s + 1] * later[r, i]
                for i in range(size):
                    cotangent[i, 0] = slope[0, i]
                    for j in range(size):
                        by_jacobian = by_point = 0.0
                        for k in range(size):
                            by_jacobian += slope[1 + k, i] * points[n, s, 1 + k, j]
                            by_point += jets[n, s, 0, k, 1 + j] * slope[1 + i, k]
                        cotangent[i, 1 + j], later[1 + i, j] = by_jacobian, by_point
                for k in range(size):
                    by_point = 0.0
                    for i in range(size):
                        for j in range(1 + size):
                            by_point += cotangent[i, j] * jets[n, s, 1 + k, i, j]
                    later[0, k] = by_point
                    node[0, k] += by_point
                _pull(
                    field,
                    weights,
                    clocks[n, s],
                    points[n, s, 0],
                    blurs[n, s],
                    cotangent,
                    by_weights,
                )
        for c in range(len(readout) - 1, -1, -1):
            if math.isnan(values[n, c]):
                continue
            spread = updates[n, c, 1]
            surprise, along, across = updates[n, c, 0] / spread, 0.0, 0.0
            for i in range(size):
                product = 0.0
                for j in range(size):
                    product += node[1 + i, j] * updates[n, c, 2 + j] / spread
                end[0, i] = node[0, i] * surprise - 2.0 * product
                along += node[0, i] * updates[n, c, 2 + i] / spread
                across += product * updates[n, c, 2 + i] / spread
            by_spread = across - along * surprise + 0.5 * (surprise * surprise - 1.0 / spread)
            by_variances[size + c] += by_spread
            for i in range(size):
                node[0, i] += (surprise - along) * readout[c, i]
                for j in range(size):
                    crossed = end[0, i] * readout[c, j] + end[0, j] * readout[c, i]
                    node[1 + i, j] += 0.5 * crossed + by_spread * readout[c, i] * readout[c, j]


@kernel
def sensitivities(
    field: Field,
    weights: np.ndarray,
    nodes: Nodes,
    tape: Tape,
    first: int,
    work: np.ndarray,
    cotangent: np.ndarray,
    terms: np.ndarray,
    flat_terms: np.ndarray,
    out: np.ndarray,
) -> None:
    """∂(standardised innovation)/∂weights at fixed gains, into zeroed `(node, channel, weight)`.

    It covers the nodes from `first`. `work` is `(4, state, weight)`, and its block 0 carries
    ∂mean/∂weights from call to call. `terms` and `flat_terms` share their memory.
    """
    values, steps, clocks, blurs, readout, _, scheme, _ = nodes
    _, _, updates, points, jets = tape
    size, count, equations = work.shape[1], work.shape[2], field.program.entries[:, 0]
    for n in range(first, first + len(out)):
        for c in range(len(readout)):
            if math.isnan(values[n, c]):
                continue
            row, root = out[n - first, c], math.sqrt(updates[n, c, 1])
            for i in range(size):
                for k in range(count):
                    row[k] += readout[c, i] / root * work[0, i, k]
            for i in range(size):
                for k in range(count):
                    work[0, i, k] -= updates[n, c, 2 + i] / root * row[k]
        step = steps[n]
        for i in range(size):
            for k in range(count):
                work[0, i, k] = work[1, i, k] = work[2, i, k] = work[0, i, k] if step else 0.0
        for s in range(scheme.shape[1] if step else 0):
            for k in range(count):
                flat_terms[k] = 0.0
            _pull(field, weights, clocks[n, s], points[n, s, 0], blurs[n, s], cotangent, terms)
            for i in range(size):
                for k in range(count):
                    work[3, i, k] = flat_terms[k] if equations[k] == i else 0.0
                for j in range(size):
                    factor = jets[n, s, 0, i, 1 + j]
                    for k in range(count):
                        work[3, i, k] += factor * work[2, j, k]
            share = step * scheme[1, s]
            reach = step * scheme[0, s + 1] if s + 1 < scheme.shape[1] else 0.0
            for i in range(size):
                for k in range(count):
                    work[0, i, k] += share * work[3, i, k]
                    work[2, i, k] = work[1, i, k] + reach * work[3, i, k]
