"""The likelihood of a drift's weights, with the states integrated out by the extended filter."""

from typing import NamedTuple

import numpy as np

from xai_rebel.core import kernels
from xai_rebel.core.errors import InputError
from xai_rebel.core.inputs import between
from xai_rebel.core.kernels import Program, Scratch
from xai_rebel.core.rollout import scratch_for
from xai_rebel.drift import filter_kernels
from xai_rebel.drift.field_kernels import GRID_AXES, Field, Grid
from xai_rebel.drift.filter_kernels import Nodes, Tape
from xai_rebel.drift.observations import Noise, Observations

SCHEMES = {
    "flow": np.array([[0, 1 / 2, 1 / 2, 1], [1 / 6, 1 / 3, 1 / 3, 1 / 6]]),
    "map": np.array([[0.0], [1.0]]),
}
NO_GRID = Grid(np.empty(0, np.int64), np.empty(0), np.empty(0))
# A step is short enough if the drift's fastest rate times its length stays under this.
LONGEST_TURN = 0.7
MOST_SUBSTEPS = 32
# As a share of the variance of the data.
WIDEST_BLUR = 0.5
MOST_NODES = 1_000_000
NODES_PER_BLOCK = 1024


class Slope(NamedTuple):
    log_likelihood: float
    by_weights: np.ndarray
    by_log_noise: np.ndarray


class Quadratic(NamedTuple):
    """The Gauss-Newton model of the log-likelihood: score·δ − δ·information·δ / 2."""

    score: np.ndarray
    information: np.ndarray


class Likelihood:
    """An extended Kalman filter for one set of terms and samples. Not for two threads at once.

    The mean and its Jacobian take classical Runge-Kutta steps, `substeps` per typical sampling
    interval. Their number is fixed during a fit, which keeps the likelihood smooth. So are the
    variances over which the drift is averaged, which are zero until `blur` is called.
    """

    nodes: Nodes
    tape: Tape
    _on_tape: tuple[tuple[bytes, bytes], float] | None

    def __init__(
        self, program: Program, observed: Observations, grid: Grid = NO_GRID, substeps: int = 1
    ) -> None:
        self.observed, size = observed, observed.size
        scratch = Scratch(*(np.empty(space.shape) for space in scratch_for(program, size, size)))
        kernels.seed_gradients(program.code, size, scratch.gradients)
        sines = np.zeros((GRID_AXES, 3, grid.counts.max(initial=1)))
        sines[:, 0] = 1.0
        nudge = 1e-5 * observed.start_std
        probe = np.tile(np.eye(size, 1 + size, 1).ravel(), (2, 1))
        self.field = Field(program, scratch, grid, sines, nudge, probe)
        self._rows = (-1, grid.counts[0]) if len(grid.counts) else (1, len(program.entries))
        self._work = np.zeros((4, 1 + size, size))
        self._lay_out(substeps)

    def on(self, observed: Observations) -> Likelihood:
        """The same terms and steps, with a tape of their own."""
        return Likelihood(self.field.program, observed, self.field.grid, self.substeps)

    def value(self, weights: np.ndarray, noise: Noise) -> float:
        """The log-likelihood, or −∞ if the filter overflows. The tape then describes this run."""
        # Slopes and quadratic models are mostly asked for where the value has just been.
        key = weights.tobytes(), noise.flat().tobytes()
        if self._on_tape is None or self._on_tape[0] != key:
            self._model = (self.field, weights.reshape(self._rows).copy(), self.nodes)
            self._variances = noise.flat() ** 2
            total = filter_kernels.forward(*self._model, self._variances, self.tape, self._work)
            self._on_tape = key, total if np.isfinite(total) else -np.inf
        return self._on_tape[1]

    def slope(self, weights: np.ndarray, noise: Noise) -> Slope:
        total, size = self.value(weights, noise), self.observed.size
        by_weights, by_variances = np.zeros_like(self._model[1]), np.zeros_like(self._variances)
        room = (self._work, np.empty((size, 1 + size)))
        filter_kernels.backward(
            *self._model, self._variances, self.tape, *room, by_weights, by_variances
        )
        if not (total > -np.inf and np.abs(by_weights).max(initial=0.0) < 1e100):
            return Slope(-np.inf, np.zeros_like(weights), np.zeros_like(by_variances))
        return Slope(total, by_weights.ravel(), 2 * self._variances * by_variances)

    def quadratic(self, weights: np.ndarray, noise: Noise) -> Quadratic:
        """Linearises the innovations in the weights, holding the filter's gains fixed."""
        self.value(weights, noise)
        (length, channels), size, count = self.nodes.values.shape, self.observed.size, len(weights)
        terms, score, information = self._model[1] * 0.0, np.zeros(count), np.zeros((count, count))
        only_values = np.eye(1, 1 + size).repeat(size, 0)
        room = (np.zeros((4, size, count)), only_values, terms, terms.ravel())
        for first in range(0, length, NODES_PER_BLOCK):
            block = np.zeros((min(NODES_PER_BLOCK, length - first), channels, count))
            filter_kernels.sensitivities(*self._model, self.tape, first, *room, block)
            part = slice(first, first + len(block))
            seen = ~np.isnan(self.nodes.values[part])
            rows, updates = block[seen], self.tape.updates[part][seen]
            score += updates[:, 0] / np.sqrt(updates[:, 1]) @ rows
            information += rows.T @ rows
        return Quadratic(score, information)

    def forecast_covariances(self, noise: Noise) -> np.ndarray:
        """`(node, state, state)` at the end of each step of the run on the tape."""
        transposed, early = self.tape.points[:, -1, 1:], self.nodes.early
        added = self.nodes.steps[:, None, None] * np.diag(noise.diffusion**2)
        before = self.tape.covariances[:-1] + early * added
        return transposed.swapaxes(1, 2) @ before @ transposed + (1 - early) * added

    @property
    def is_blurred(self) -> bool:
        return bool(self.nodes.blurs.any())

    def blur(self, weights: np.ndarray, noise: Noise) -> None:
        """Averages the drift over the spread that the state has under this model.

        That makes it a Gaussian assumed-density filter (Särkkä and Solin 2019, chapter 10).
        """
        if self.value(weights, noise) == -np.inf:
            return
        ends = self.tape.covariances[:-1], self.forecast_covariances(noise)
        first, last = (np.einsum("nii->ni", covariances)[:, None] for covariances in ends)
        variances = first + self.nodes.scheme[0, :, None] * (last - first)
        # In a long gap the state is far from Gaussian, and a wider average would be no better.
        self.nodes.blurs[:] = variances.clip(0, WIDEST_BLUR * self.observed.spread() ** 2)
        self._on_tape = None

    def shorten_steps(self, weights: np.ndarray, noise: Noise) -> bool:
        """Takes more substeps if this drift needs them, and says whether it did."""
        if self.observed.kind == "map":
            return False
        before = self.substeps
        while self.value(weights, noise) == -np.inf and self.substeps < MOST_SUBSTEPS:
            self._lay_out(2 * self.substeps)
        jacobians = self.tape.jets[self.nodes.steps > 0, 0, 0, :, 1:]
        if len(jacobians) and np.isfinite(jacobians).all():
            rate = np.quantile(np.abs(np.linalg.eigvals(jacobians)).max(1), 0.98)
            needed = int(min(np.ceil(rate * self.observed.interval / LONGEST_TURN), MOST_SUBSTEPS))
            if needed > self.substeps:
                self._lay_out(needed)
        return self.substeps > before

    def _lay_out(self, substeps: int) -> None:
        self.substeps = substeps
        self._on_tape = None
        self.nodes, self.samples = lay_out_nodes(self.observed, substeps)
        (length, channels), size = self.nodes.values.shape, self.observed.size
        stages = self.nodes.scheme.shape[1]
        self.tape = Tape(
            np.zeros((length + 1, size)),
            np.zeros((length + 1, size, size)),
            np.zeros((length, channels, 2 + size)),
            np.zeros((length, stages + 1, 1 + size, size)),
            np.zeros((length, stages, 1 + size, size, 1 + size)),
        )


def lay_out_nodes(observed: Observations, substeps: int) -> tuple[Nodes, np.ndarray]:
    """The filter's nodes for all trials, and the index of each sample among them."""
    data, is_map = observed.data, observed.kind == "map"
    clocks = [data.time_of(trial).numpy() for trial in range(len(data))]
    gaps = np.concatenate([np.diff(clock, append=clock[-1]) for clock in clocks])
    if is_map:
        gaps, substeps = np.sign(gaps), 1
    # The slack keeps jitter in the sample times from doubling the work.
    parts = np.ceil(gaps * substeps / observed.interval - 0.2).clip(1).astype(int)
    if parts.sum() > max(MOST_NODES, 2 * substeps * len(parts)):
        raise InputError(
            f"A gap of {gaps.max():.3g} is too long to filter in steps of {data.dt:.3g}: "
            "split the samples into trials there."
        )
    samples, owner = np.cumsum(parts) - parts, np.repeat(np.arange(len(parts)), parts)
    values = np.full((len(owner), len(data.names)), np.nan)
    values[samples] = observed.values()
    steps, scheme = (gaps / parts)[owner], SCHEMES[observed.kind]
    passed = (np.arange(len(owner)) - samples[owner])[:, None] + scheme[0]
    rows, elapsed = owner[:, None], passed * steps[:, None]
    drive = between(np.concatenate(data.inputs), observed.bends(), rows, elapsed)
    stage_clocks = np.dstack([np.concatenate(clocks)[rows] + elapsed, drive])
    start = np.array([observed.start_mean, observed.start_std**2])
    early = 0.0 if is_map else 0.5
    blurs = np.zeros((*passed.shape, observed.size))
    nodes = Nodes(values, steps, stage_clocks, blurs, observed.readout, start, scheme, early)
    return nodes, samples
