"""The POD of a network's runs, and coordinates within its leading modes.

With y the leading POD coefficients of a state and w the next few, a run starts at
x = (y − c + w G) T⁻¹ and is read out as y ≈ x T + c. The stacked rows of T, c and G are the
*frame*. G lets the encoder see where discarded modes will push.
"""

from dataclasses import dataclass

import numpy as np
import torch

from xai_rebel.core.errors import InputError
from xai_rebel.core.pod import Basis, pod
from xai_rebel.explanation.runs import Runs
from xai_rebel.fitting.settings import NetworkSettings

MOST_MODES = 16


@dataclass(frozen=True, eq=False)
class Projected:
    """Runs as POD coefficients. Distances and the variance are in the target's metric."""

    coefficients: np.ndarray  # (run, time, mode)
    outside: np.ndarray  # (run, time) squared distance from the span of the modes
    inputs: np.ndarray  # (run, time, input)
    variance: float
    # (run, time, output) after each step, each on its own scale, if they are the target
    outputs: np.ndarray | None = None
    output_variance: float = 1.0

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, runs: np.ndarray) -> Projected:
        outputs = None if self.outputs is None else self.outputs[runs]
        parts = self.coefficients[runs], self.outside[runs], self.inputs[runs]
        return Projected(*parts, self.variance, outputs, self.output_variance)

    def __add__(self, other: Projected) -> Projected:
        """In the units of the first."""
        pairs = (self.outputs, other.outputs)
        return Projected(
            np.vstack([self.coefficients, other.coefficients]),
            np.vstack([self.outside, other.outside]),
            np.vstack([self.inputs, other.inputs]),
            self.variance,
            np.vstack([own for own in pairs if own is not None]) if pairs[0] is not None else None,
            self.output_variance,
        )


@dataclass(frozen=True, eq=False)
class Modes:
    basis: Basis
    metric: np.ndarray | None
    # The rows of T and c that turn the first coefficients into the user's axes, if there are any.
    anchor: np.ndarray | None = None

    @classmethod
    def of(cls, groups: list[Runs], metric: np.ndarray | None, least: int, width: int) -> Modes:
        """The POD in which each group counts equally, with `width` modes if there are so many."""
        own = [runs.states.reshape(-1, runs.states.shape[2]) for runs in groups]
        measured = own if metric is None else [states @ metric for states in own]
        shares = [np.full(len(x), 1 / (len(x) * (x.var(0).sum() or 1.0))) for x in measured]
        states, measures, weights = (
            torch.from_numpy(np.concatenate(x)) for x in (own, measured, shares)
        )
        basis = pod(measures, max(min(width, measures.shape[1]), least), weights=weights)
        if metric is None:
            return cls(basis, None)
        # The coefficients are uncorrelated, so each mode is the state's regression on one of them.
        mean, coefficients = weights @ states / weights.sum(), basis.encode(measures)
        weighted = coefficients.T * weights
        variances = (weighted * coefficients.T).sum(1, keepdim=True)
        decoder = weighted @ (states - mean) / variances.clamp(min=1e-16 * float(variances[0]))
        encoder = torch.from_numpy(metric) @ basis.encoder
        return cls(Basis(mean, encoder, decoder, basis.energies), metric)

    @classmethod
    def beside(
        cls, axes: np.ndarray, groups: list[Runs], metric: np.ndarray | None, least: int, width: int
    ) -> Modes:
        """The first modes span the `(unit, axis)` axes, and the POD takes what those leave."""
        states = np.vstack([runs.states.reshape(-1, len(axes)) for runs in groups])
        mean, root = states.mean(0), np.eye(len(axes)) if metric is None else metric
        spreads = (values := (states - mean) @ axes).std(0)
        # With values = Q R, the columns of Q are uncorrelated, and R takes them back to the axes.
        Q, R = np.linalg.qr(values / spreads.clip(1e-300))
        if not (np.abs(R.diagonal()) > 1e-6 * len(states) ** 0.5).all():
            raise InputError("An axis never moves, or repeats the others: leave it out.")
        decoder = Q.T @ (states - mean)
        sizes = np.linalg.norm(decoder @ root, axis=1).clip(1e-300)
        readout = np.linalg.inv(R) * sizes
        encoder, decoder = axes / spreads @ readout, decoder / sizes[:, None]
        remainder = np.eye(len(axes)) - encoder @ decoder
        left = [Runs(runs.states @ remainder, runs.inputs) for runs in groups]
        rest = cls.of(left, metric, max(least - len(R), 1), width).basis
        shares = sizes**2 / (((states - mean) @ root) ** 2).sum()
        energies = np.append(shares, (1 - shares.sum()) * rest.energies.numpy())
        encoder = np.hstack([encoder, remainder @ rest.encoder.numpy()])
        parts = mean, encoder, np.vstack([decoder, rest.decoder.numpy()]), energies
        anchor = np.vstack([readout, -mean @ encoder[:, : len(R)]])
        return cls(Basis(*map(torch.from_numpy, parts)), metric, anchor)

    @property
    def least_rank(self) -> int:
        return 1 if self.anchor is None else self.anchor.shape[1]

    def encode(self, states: np.ndarray) -> np.ndarray:
        return (states - self.basis.mean.numpy()) @ self.basis.encoder.numpy()

    def project(self, runs: Runs) -> Projected:
        centred, coefficients = runs.states - self.basis.mean.numpy(), self.encode(runs.states)
        measures = centred if self.metric is None else centred @ self.metric
        outside = ((measures**2).sum(2) - (coefficients**2).sum(2)).clip(0)
        return Projected(
            coefficients, outside, runs.inputs, float(measures.var((0, 1)).sum()) or 1.0
        )

    def usual_ranks(self, settings: NetworkSettings) -> range:
        """From the fewest modes that hold most of the variance, to the last that is worth terms."""
        energies = self.basis.energies.numpy()[: settings.usual_modes]
        # A mode takes one term if it decays, and two if it rotates.
        largest = max(int((energies > 1.5 * settings.term_worth).sum()), self.least_rank)
        smallest = int((energies.cumsum() < settings.least_variance).sum()) + 1
        return range(max(min(smallest, largest), self.least_rank), largest + 1)

    def largest_rank(self, settings: NetworkSettings) -> int:
        count = (self.basis.energies.numpy() > settings.least_energy).sum()
        return int(np.clip(count, self.least_rank, MOST_MODES))


@dataclass(frozen=True, eq=False)
class Subspace:
    """The first `rank` modes are kept, and the encoder sees the first `width`."""

    modes: Modes
    rank: int
    width: int

    def plain_frame(self, readout: np.ndarray | None = None) -> np.ndarray:
        frame = np.zeros((self.width + 1, self.rank))
        frame[: self.rank] = np.eye(self.rank) if readout is None else readout
        if (anchor := self.modes.anchor) is not None:
            count = anchor.shape[1]
            frame[np.r_[:count, self.rank], :count] = anchor
        return frame

    def frames(self, nuisance: np.ndarray) -> np.ndarray:
        """`(..., width + 1, rank)` from their flat form."""
        return nuisance.reshape(*nuisance.shape[:-1], self.width + 1, self.rank)

    def inverse_readouts(self, frames: np.ndarray) -> np.ndarray:
        """T⁻¹, or NaN if there is none, which makes every run of that model diverge."""
        readouts = frames[..., : self.rank, :]
        is_regular = np.isfinite(np.linalg.slogdet(readouts)[1])[..., None, None]
        inverses = np.linalg.inv(np.where(is_regular, readouts, np.eye(self.rank)))
        return np.where(is_regular, inverses, np.nan)

    def encode(self, frames: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """`(..., sample, coordinate)` for `(sample, mode)`, in one frame or in a batch of them."""
        rank = self.rank
        kept = coefficients[:, :rank] - frames[..., rank : rank + 1, :]
        kept = kept + coefficients[:, rank : self.width] @ frames[..., rank + 1 :, :]
        return kept @ self.inverse_readouts(frames)

    def decode(self, frames: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        """`(..., sample, kept mode)` for `(..., sample, coordinate)`."""
        rank = self.rank
        return coordinates @ frames[..., :rank, :] + frames[..., rank : rank + 1, :]

    def basis(self, frame: np.ndarray) -> Basis:
        rank, modes = self.rank, self.modes.basis
        readout, origin, foresight = torch.tensor(frame).split([rank, 1, self.width - rank])
        encoder = modes.encoder[:, :rank] + modes.encoder[:, rank : self.width] @ foresight
        mean, decoder = (
            modes.mean + origin[0] @ modes.decoder[:rank],
            readout @ modes.decoder[:rank],
        )
        return Basis(mean, encoder @ readout.pinverse(), decoder, modes.energies)
