"""The cooperative game that every method plays, on the network or on its equations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from xai_rebel.attribution.players import InputPlayers, Players, StatePlayers, TokenPlayers, Windows
from xai_rebel.core.arrays import device_of
from xai_rebel.core.device import fitting
from xai_rebel.core.equations import Equations
from xai_rebel.core.pod import Basis
from xai_rebel.core.system import System

Reader = Callable[..., Tensor]
# Batches of about this many numbers stay in the processor's cache, or keep a GPU busy.
BATCH_NUMBERS, NUMBERS_ON_A_GPU = 500_000, 50_000_000
# A step and its gradient take several numbers for each of the state's.
TEMPORARIES = 8


@dataclass(frozen=True)
class Values:
    """One method's signed attributions. `base` plus their sum should be `prediction`.

    Samples of one of the `groups` share a background, and may be neighbours in time.
    """

    local: np.ndarray  # (sample, player, target)
    base: np.ndarray  # (sample, target)
    prediction: np.ndarray  # (sample, target)
    is_exact: bool
    seconds: float = 0.0
    groups: np.ndarray | None = None  # (sample,)

    def of(self, samples: np.ndarray) -> Values:
        arrays = self.local[samples], self.base[samples], self.prediction[samples]
        groups = None if self.groups is None else self.groups[samples]
        return Values(*arrays, self.is_exact, self.seconds, groups)

    @property
    def diverged(self) -> np.ndarray:
        """Masks the samples for which some run diverged."""
        return ~np.isfinite(self.local.sum(1) + self.base + self.prediction).all(1)

    @property
    def counted(self) -> np.ndarray:
        """`local` for summaries, in which a sample that diverged explains nothing."""
        return np.where(self.diverged[:, None, None], 0.0, self.local)

    @property
    def sizes(self) -> np.ndarray:
        """`(sample, player)` absolute values; over several targets, Euclidean lengths."""
        return np.linalg.norm(self.counted, axis=2)

    @property
    def importance(self) -> np.ndarray:
        return self.sizes.mean(0)

    @property
    def group_deviations(self) -> np.ndarray:
        """`(group, player)`: D such that DᵀD is the cluster-robust covariance of importance."""
        labels = np.arange(len(self.local)) if self.groups is None else self.groups
        members = np.unique(labels)[:, None] == labels
        count, totals = len(members), members @ (self.sizes - self.importance)
        return totals / len(labels) * np.sqrt(count / (count - 1 or np.nan))

    @property
    def standard_error(self) -> np.ndarray:
        """Of `importance`, from the draw of both the samples and the backgrounds."""
        return np.linalg.norm(self.group_deviations, axis=0)

    @property
    def completeness_gap(self) -> float:
        kept = self.of(~self.diverged)
        gap = relative_error(kept.prediction - kept.base, kept.local.sum(1)) ** 0.5
        return gap if len(kept.local) else np.nan


def relative_error(truth: np.ndarray, estimate: np.ndarray) -> float:
    """The squared miss as a share of the squared truth; effects are measured from zero."""
    return float(((truth - estimate) ** 2).sum() / max((truth**2).sum(), 1e-200))


@dataclass(frozen=True)
class Game:
    """A coalition's worth is the mean target when everyone else takes background values.

    Whatever no player owns stays as it is in the sample. `read` takes the states
    `(run, horizon + 1, state)` to `(run, target)`, and the last step's input too if it
    `reads_input`. `encoder` takes the windows' inputs to the system's, if they differ. The runs are
    made on `device`, None being the CPU, while the game's tables and results are on the host.
    """

    system: System
    read: Reader
    players: Players
    samples: Windows
    backgrounds: Tensor  # (group, background, horizon + 1, input)
    groups: np.ndarray  # (sample,) whose background it has
    differences: Tensor  # (sample, background, player) the sample's value less the background's
    device: torch.device | None = None
    reads_input: bool = False
    encoder: Callable[[Tensor], Tensor] | None = None

    @classmethod
    def between(
        cls,
        system: System,
        read: Reader,
        players: Players,
        samples: Windows,
        *backgrounds: Windows,
        groups: np.ndarray | None = None,
    ) -> Game:
        groups = np.zeros(len(samples.starts), int) if groups is None else groups
        others = torch.stack([players.values(background) for background in backgrounds])
        differences = players.values(samples)[:, None] - others[groups]
        inputs = torch.stack([background.inputs for background in backgrounds])
        device = device_of(system.start)
        return cls(system, read, players, samples, inputs, groups, differences, device)

    @property
    def size(self) -> int:
        return len(self.players.names)

    @property
    def horizon(self) -> int:
        return self.samples.inputs.shape[1] - 1

    @property
    def plays_per_batch(self) -> int:
        """A play is one coalition on one sample."""
        width = self.samples.starts.shape[1] + self.samples.inputs.shape[2]
        numbers = self.backgrounds.shape[1] * ((self.horizon + 1) * width + self.size)
        if self.device is None:
            return max(BATCH_NUMBERS // numbers, 1)
        return fitting(self.device, NUMBERS_ON_A_GPU // numbers, TEMPORARIES * numbers)

    @cached_property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The worth of nobody and of everybody, each `(sample, target)`."""
        worth = self.worth(np.repeat([[0.0], [1.0]], self.size, 1))
        return worth[:, 0], worth[:, 1]

    def worth(self, coalitions: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """`(sample, coalition, target)` for coalitions `([sample,] coalition, player)`."""
        index = torch.arange(len(self.samples.starts)) if rows is None else torch.from_numpy(rows)
        masks = torch.from_numpy(coalitions).double().reshape(-1, *coalitions.shape[-2:])
        plays = self.plays_per_batch
        height, parts = max(plays // masks.shape[1], 1), []
        with torch.no_grad():
            for first in range(0, len(index), height):
                own = masks if len(masks) == 1 else masks[first : first + height]
                batches = [self.play(m, index[first : first + height]) for m in own.split(plays, 1)]
                parts.append(torch.cat(batches, 1))
        return torch.cat(parts).numpy()

    def play(self, masks: Tensor, rows: Tensor) -> Tensor:
        """One batch of `worth`. Fractions in the masks blend the sample with the background."""
        masks, device = masks.to(self.device), self.device
        starts = self.samples.starts[rows, None, None].to(device)
        inputs = self.samples.inputs[rows, None, None].to(device)
        others = self.backgrounds[self.groups[rows.numpy()], None].to(device)
        encode = self.encoder or (lambda inputs: inputs)
        if isinstance(self.players, InputPlayers):
            shares = masks[:, :, None, self.players.owners.to(device)]
            inputs = encode(torch.lerp(others, inputs, shares))
        elif isinstance(self.players, TokenPlayers):
            owners = self.players.owners(self.samples.inputs[rows]).clamp(max=self.size - 1)
            places = owners[:, None].expand(-1, masks.shape[1], -1).to(device)
            shares = masks.expand(len(rows), -1, -1).gather(2, places)[:, :, None, :, None]
            inputs = torch.lerp(encode(others), encode(inputs), shares)
        else:
            changes = (masks[:, :, None] - 1) * self.differences[rows, None].to(device)
            starts, inputs = starts + changes @ self.players.moves.to(device), encode(inputs)
        shape = len(rows), masks.shape[1], self.backgrounds.shape[1]
        starts = starts.expand(*shape, -1).flatten(0, 2)
        inputs = inputs.expand(*shape, -1, -1).flatten(0, 2)
        states = self._run(starts, inputs if inputs.numel() else None, masks.requires_grad)
        targets = self.read(states, inputs[:, -2:-1]) if self.reads_input else self.read(states)
        return targets.unflatten(0, shape).mean(2).cpu()

    def _run(self, starts: Tensor, inputs: Tensor | None, differentiable: bool) -> Tensor:
        if not differentiable:
            return self.system.run(starts, self.horizon + 1, inputs)
        states = [starts]
        for k in range(self.horizon):
            states.append(self.system.step(states[-1], None if inputs is None else inputs[:, k]))
        return torch.stack(states, 1)

    def on_equations(
        self,
        equations: Equations,
        basis: Basis,
        encoder: Callable[[Tensor], Tensor] | None = None,
        printed: Reader | None = None,
    ) -> Game:
        """The same game with the equations in the network's place, read by `printed` if given."""
        players = self.players
        if isinstance(players, StatePlayers):
            moves = players.moves @ basis.encoder
            # Without its rounding errors, a coordinate moves only itself.
            moves = moves * (moves.abs() > 1e-10 * moves.abs().amax(0))
            players = replace(players, moves=moves)
        placed = Basis(*(part.to(self.device) for part in vars(basis).values()))

        def read(coordinates: Tensor, *input: Tensor) -> Tensor:
            if printed is not None:
                return printed(coordinates, *input)
            return self.read(placed.decode(coordinates), *input).to(coordinates.device)

        samples = replace(self.samples, starts=basis.encode(self.samples.starts))
        return replace(
            self, system=equations, read=read, players=players, samples=samples, encoder=encoder
        )
