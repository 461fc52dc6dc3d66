"""The misfit of equations to a network's runs, with the coordinates fitted alongside.

With y the leading POD coefficients of a state and w the next few, a run starts at
x = (y − c + w G) T⁻¹ and is read out as y ≈ x T + c. The stacked rows of T, c and G, the
*frame*, are the Problem's nuisance. G lets the encoder see where discarded modes will push.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from scipy.linalg.lapack import dposv

from xai_rebel.core import rollout
from xai_rebel.core.arrays import Array, device_of, namespace, on_host, sent_to
from xai_rebel.core.kernels import Limits
from xai_rebel.core.library import Library
from xai_rebel.core.pod import Basis
from xai_rebel.core.system import Kind
from xai_rebel.explanation.probing import Runs, late_size
from xai_rebel.identification.least_squares import Linearisation, Model

ENCODER_RIDGE = 2e-4
# Rescaling a coordinate changes no run, so only damping keeps such steps finite.
FRAME_DAMPING = 2e-3
# The lasting motion may be this much larger or smaller than the network's at no cost.
SIZE_SLACK, SIZE_WEIGHT, BLOW_UP_LOSS = 0.25, 0.5, 0.2
DENSE_STEPS, SAMPLED_STEPS = 10, (1, 2, 3, 2, 4)


@dataclass(frozen=True)
class Subspace:
    """A POD whose first `rank` modes are kept; the encoder may use all the others in `modes`."""

    modes: Basis
    rank: int

    def project(self, states: np.ndarray) -> np.ndarray:
        return self.modes.encode(torch.from_numpy(states)).numpy()

    def plain_frame(self, readout: np.ndarray | None = None) -> np.ndarray:
        frame = np.zeros((len(self.modes.decoder) + 1, self.rank))
        frame[: self.rank] = np.eye(self.rank) if readout is None else readout
        return frame

    def encode(self, frame: np.ndarray, projected: np.ndarray) -> np.ndarray:
        rank = self.rank
        kept = projected[..., :rank] - frame[rank] + projected[..., rank:] @ frame[rank + 1 :]
        return kept @ _inverse_readout(frame)

    def basis(self, nuisance: np.ndarray) -> Basis:
        rank, modes, frame = self.rank, self.modes, torch.from_numpy(nuisance).view(-1, self.rank)
        encoder = modes.encoder[:, :rank] + modes.encoder[:, rank:] @ frame[rank + 1 :]
        mean, decoder = (
            modes.mean + frame[rank] @ modes.decoder[:rank],
            frame[:rank] @ modes.decoder[:rank],
        )
        return Basis(mean, encoder @ frame[:rank].pinverse(), decoder, modes.energies)


def _inverse_readout(frame: np.ndarray) -> np.ndarray:
    return _inverse(frame[: frame.shape[1]].tobytes(), frame.shape[1])


@lru_cache(16)
def _inverse(square: bytes, rank: int) -> np.ndarray:
    """Remembered, since every run of one linearisation starts with it."""
    return np.linalg.pinv(np.frombuffer(square).reshape(rank, rank))


class Course:
    """What the equations need to run: projected starts, and `(run, time, input)` inputs."""

    def __init__(self, starts: np.ndarray, inputs: np.ndarray, dt: float) -> None:
        count, self.steps, width = inputs.shape
        self.starts = starts
        self.inputs = np.ascontiguousarray(inputs).reshape(count * self.steps, width)
        self.times = np.tile(dt * np.arange(float(self.steps)), count)


class Group(Course):
    """Runs projected on a subspace, with the samples that count and their weights."""

    def __init__(self, runs: Runs, subspace: Subspace, share: float, dt: float) -> None:
        count, steps, _ = runs.states.shape
        self.projected = subspace.project(runs.states)
        super().__init__(self.projected[:, 0], runs.inputs, dt)
        # Neighbouring samples say the same; uneven gaps keep any period from aliasing.
        gaps = np.concatenate([np.ones(DENSE_STEPS, int), np.resize(SAMPLED_STEPS, steps)])
        self.sampled = (np.cumsum(gaps) - 1)[np.cumsum(gaps) <= steps]
        self.targets = self.projected[:, self.sampled, : subspace.rank]
        self.weights = np.gradient(self.sampled) * share / (count * steps * runs.variance)
        total = ((runs.states[:, self.sampled] - subspace.modes.mean.numpy()) ** 2).sum((0, 2))
        self.lost = float(self.weights @ (total - (self.targets**2).sum((0, 2))).clip(0))

    def moments(self, runs: Array, frame: np.ndarray) -> list[np.ndarray]:
        """Inner products over time of the weighted residuals and their sensitivities.

        They are taken where `runs` is, so that only these sums leave a GPU: of all columns with
        each other; per run, with those by the start; with the readers (x, 1) that the readout
        multiplies; the same per run, of the columns by the start; and of the readers.
        """
        (count, steps, rank, width), xp = runs.shape, namespace(runs)
        kept, here = self.sampled < steps, partial(sent_to, device_of(runs))
        roots = np.sqrt(self.weights[kept])[:, None]
        runs = runs[here(np.arange(count)[:, None]), here(self.sampled[kept])]
        table = here(frame[:rank].T * roots[..., None]) @ runs
        table[..., 0] = here((self.targets[:, kept] - frame[rank]) * roots) - table[..., 0]
        readers = xp.concatenate([runs[..., 0], xp.ones_like(runs[..., :1, 0])], -1) * here(roots)
        flat, all_readers = table.reshape(-1, width), readers.reshape(-1, rank + 1)
        by_start = table[..., 1 : 1 + rank].reshape(count, -1, rank * rank)
        sums = (
            flat.T @ flat,
            by_start.reshape(count, -1, rank).swapaxes(1, 2) @ table.reshape(count, -1, width),
            (all_readers.T @ table.reshape(len(all_readers), -1)).reshape(-1, width),
            readers.swapaxes(1, 2) @ by_start,
            all_readers.T @ all_readers,
        )
        return list(map(on_host, sums))


class Latent:
    """A Problem: the share of the network's variance that encoded, simulated, decoded runs miss."""

    first_damping = 3e-3

    def __init__(
        self,
        library: Library,
        kind: Kind,
        dt: float,
        subspace: Subspace,
        groups: list[Group],
        settling: Runs | None,
        free_frame: bool,
    ) -> None:
        self.library, self.kind, self.subspace, self.groups = library, kind, subspace, groups
        self.free_frame, self.horizon, self.work = free_frame, np.inf, 0.0
        self.spread = max(float(groups[0].targets.var((0, 1)).sum()) ** 0.5, 1e-300)
        self.lost = sum(group.lost for group in groups)
        self._settling = None if settling is None else Group(settling, subspace, 1.0, dt)
        self._sizes = (
            None
            if self._settling is None
            else late_size(self._settling.projected[..., : subspace.rank])
        )

    def run(
        self,
        group: Course,
        parameters: np.ndarray,
        columns: np.ndarray,
        frame: np.ndarray,
        derivatives: rollout.Derivatives,
        fetch: bool = True,
    ) -> Array:
        """`(run, time, coordinate, column)` up to the horizon; on the host if it is fetched."""
        starts, steps = (
            self.subspace.encode(frame, group.starts),
            int(min(group.steps, self.horizon)),
        )
        scale = self.spread / np.linalg.norm(frame[: self.subspace.rank], axis=1).clip(1e-300)
        out = rollout.roll_out(
            self.library.program(columns),
            parameters[columns],
            starts,
            rollout.spans_of(group.steps * np.arange(len(starts)), steps),
            group.times,
            group.inputs,
            rollout.scheme_for(self.kind, 1e-4),
            Limits(1e-4 * scale, 100 * scale + 10 * np.abs(starts).max(0), 10.0),
            derivatives,
            fetch,
        )
        self.work += math.prod(out.shape) + 20 * len(out) * len(scale) + 30_000
        return out.reshape(len(starts), steps, *out.shape[1:])

    def stays_finite(self, model: Model) -> bool:
        columns, frame = (
            self.library.columns(model.support),
            model.nuisance.reshape(-1, self.subspace.rank),
        )
        runs = (self.run(group, model.parameters, columns, frame, "none") for group in self.groups)
        return all(np.isfinite(run[:, -1]).all() for run in runs)

    def linearise(
        self, parameters: np.ndarray, columns: np.ndarray, nuisance: np.ndarray, expected: float
    ) -> Linearisation | None:
        """Sums the Gram matrix of (residual, columns, frame), then eliminates the frame."""
        rank, own = self.subspace.rank, 1 + len(columns)
        frame, gram = nuisance.reshape(-1, rank), np.zeros((own + len(nuisance),) * 2)
        for group in self.groups:
            runs = self.run(group, parameters, columns, frame, "all", fetch=False)
            if not np.isfinite(on_host(runs[:, -1, :, 0])).all():
                return None
            self._add_runs(gram, group, runs, frame)
        lost = self.lost
        if self.horizon == np.inf:
            lost += self._add_lasting_size(gram, parameters, columns, frame)
        encoder = np.arange(own + (rank + 1) * rank, len(gram))
        gram[encoder, encoder] += ENCODER_RIDGE
        gram[encoder, 0] -= ENCODER_RIDGE * nuisance[encoder - own]
        gram[0, 0] += ENCODER_RIDGE * (nuisance[encoder - own] ** 2).sum()
        gram[0, 0] += lost
        return (
            self._eliminate(np.nan_to_num(gram, posinf=0.0, neginf=0.0), nuisance, 0.0)
            if np.isfinite(gram[0, 0])
            else None
        )

    def _eliminate(self, gram: np.ndarray, nuisance: np.ndarray, damping: float) -> Linearisation:
        """Solves for the frame, and returns a square root of what is left of the Gram matrix."""
        own = len(gram) - len(nuisance)
        response, inner = np.zeros((len(nuisance), own)), gram[own:, own:]
        if self.free_frame:
            ridge = (FRAME_DAMPING + damping) * inner.diagonal() + 1e-12 * inner.diagonal().mean()
            _, solution, failed = dposv(inner + np.diag(ridge), gram[own:, :own])
            response = response if failed else solution
        reduced = gram[:own, :own] - gram[own:, :own].T @ response
        norms = np.sqrt(reduced.diagonal().clip(1e-300))
        sizes, directions = np.linalg.eigh((reduced / np.outer(norms, norms)).clip(-1, 1))
        # An input that these runs never switch on must stay without effect, not get rounding's.
        root = np.sqrt(sizes.clip(0))[:, None] * directions.T * norms * (reduced.diagonal() > 0)
        damped = partial(self._eliminate, gram, nuisance)
        return Linearisation(float(gram[0, 0]), root[:, 0], root[:, 1:], nuisance, response, damped)

    def _add_runs(self, gram: np.ndarray, group: Group, runs: Array, frame: np.ndarray) -> None:
        """Only the lower triangle's blocks are filled."""
        count, rank = len(runs), self.subspace.rank
        self.work += math.prod(runs.shape) * np.mean(group.sampled < runs.shape[1]) / 2
        products, through_start, direct, direct_by_start, readers = group.moments(runs, frame)
        own, by_start = np.r_[0, 1 + rank : len(products)], slice(1, 1 + rank)
        gram[: len(own), : len(own)] += products[np.ix_(own, own)]
        # Frame entry (a, b) moves coordinate i of run j's start by levers[j, a] * inverse[b, i].
        starts, inverse = self.subspace.encode(frame, group.starts), _inverse_readout(frame)
        levers = np.hstack([-starts, -np.ones((count, 1)), group.starts[:, rank:]])
        moved, entries = inverse @ through_start, levers.shape[1] * rank
        side, inner = gram[len(own) :, : len(own)], gram[len(own) :, len(own) :]
        side += (levers.T @ moved.reshape(count, -1)).reshape(entries, -1)[:, own]
        pairs = (levers[:, :, None] * levers[:, None]).reshape(count, -1)
        blocks = pairs.T @ (moved[..., by_start] @ inverse.T).reshape(count, -1)
        blocks = blocks.reshape(len(frame), len(frame), rank, rank)
        # T and c also act directly on the readout.
        blocks[: rank + 1, : rank + 1] += readers[..., None, None] * np.eye(rank)
        inner += blocks.swapaxes(1, 2).reshape(entries, entries)
        side[: len(direct)] += direct[:, own]
        mixed = levers.T @ (direct_by_start.reshape(-1, rank) @ inverse.T).reshape(count, -1)
        mixed = mixed.reshape(len(frame), len(direct), rank).swapaxes(0, 1).reshape(-1, entries)
        inner[: len(direct)] += mixed
        inner[:, : len(direct)] += mixed.T

    def _add_lasting_size(
        self, gram: np.ndarray, parameters: np.ndarray, columns: np.ndarray, frame: np.ndarray
    ) -> float:
        """Asks that motion which lasts in the network last in the equations, and no other.

        Errors along time cannot see this, and under chaos they even reward decay. Returns the
        part of the loss that has no useful gradient.
        """
        if self._settling is None or self._sizes is None:
            return 0.0
        readout = frame[: self.subspace.rank]
        sizes = late_size(
            self.run(self._settling, parameters, columns, frame, "none")[..., 0] @ readout
        )
        if not np.isfinite(sizes).all():
            return BLOW_UP_LOSS
        gaps = self._sizes - sizes
        misses = (
            SIZE_WEIGHT
            * np.sign(gaps)
            * (np.abs(gaps) - SIZE_SLACK * self._sizes).clip(0)
            / self.spread
        )
        if (misses**2).sum() < 1e-4:
            return float(misses @ misses)
        runs = self.run(self._settling, parameters, columns, frame, "all")
        late = readout.T @ runs[:, -runs.shape[1] // 3 :]
        centred = late[..., 0] - late[..., 0].mean(1, keepdims=True)
        slopes = np.einsum("jti,jtic->jc", centred, late[..., 1:]) / late.shape[1]
        slopes *= (SIZE_WEIGHT * (misses != 0) / (sizes * self.spread + 1e-300))[:, None]
        is_smooth = np.abs(slopes[:, : len(readout)]).max(1) < 3
        table = np.column_stack(
            [misses, np.where(is_smooth[:, None], slopes[:, len(readout) :], 0)]
        )
        gram[: table.shape[1], : table.shape[1]] += table.T @ table
        return 0.0
