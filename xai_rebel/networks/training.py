"""Trains a PLRNN on a time series by generalised teacher forcing, and tests it on unseen data."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.progress import report_progress
from xai_rebel.core.trajectories import Trajectories, as_trajectories
from xai_rebel.networks.forcing import ForcedPLRNN
from xai_rebel.networks.formats import write_file
from xai_rebel.networks.loading import load_network
from xai_rebel.networks.network import Network

SHARES = (0.65, 0.15, 0.2)  # to fit, to choose the checkpoint, to test
MIN_SAMPLES, MIN_TRIAL, ENOUGH_TRIALS = 50, 5, 7
WINDOW, BATCH, TEST_WINDOWS = 40, 32, 1000
HORIZONS = (1, 5, 20)
CHECK_EVERY, PATIENCE = 25, 1000
LEARNING_RATES = (1e-2, 1e-4)
WARNING = (
    "It forecasts no better than these baselines, so its equations will describe the network "
    "more than the data."
)


@dataclass(frozen=True)
class Training:
    """A trained network and its forecast errors on data that training never saw.

    `errors` maps steps ahead to the unexplained variance of the standardised channels, and
    `persistence` gives the same for repeating the last sample.
    """

    network: Network
    errors: dict[int, float]
    persistence: dict[int, float]
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    options: dict[str, Any]

    @property
    def beats_baselines(self) -> bool:
        """Whether some forecast is clearly better than both the mean and the last sample."""
        return any(e < 0.9 * min(1.0, self.persistence[k]) for k, e in self.errors.items())

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a safetensors file that `load_network` reads without options."""
        write_file(Path(path), self.weights, self.options)

    def to_dict(self) -> dict[str, Any]:
        about = {"format": FORMAT, "network": self.network.description, "dt": self.network.dt}
        figures: dict[str, Any] = {"errors": self.errors, "persistence": self.persistence}
        figures |= {"beats_baselines": self.beats_baselines}
        outputs = self.network.output_names
        return plain({**about, "outputs": outputs, **figures, "settings": self.settings})

    def __str__(self) -> str:
        rows = (f"{k:13}  {e:7.3g}  {self.persistence[k]:25.3g}" for k, e in self.errors.items())
        return "\n".join(
            [
                f"Trained a {self.network.description}.",
                "Unexplained variance of forecasts on held-out data (1 is as good as the mean):",
                "  steps ahead  network  repeating the last sample",
                *rows,
                *([] if self.beats_baselines else [WARNING]),
            ]
        )


def train(
    x: Any,
    dt: float | None = None,
    *,
    inputs: Any = None,
    units: int | None = None,
    hidden: int = 50,
    forcing: float = 0.15,
    iterations: int = 4000,
    early_stopping: bool = True,
    seed: int = 0,
) -> Training:
    """Fits a PLRNN to `(time, channel)` data, a list of such trials, or Trajectories.

    `units` is the size of the state, by default one per channel but from 3 to 8. `hidden` gives a
    clipped shallow PLRNN, and 0 a plain one. At each step of training the state moves the share
    `forcing` of the way to the data. With `early_stopping`, the result is the checkpoint that did
    best on a validation part, and otherwise the last.
    """
    data = as_trajectories(x, dt, default_dt=1.0, inputs=inputs)
    channels = len(data.names)
    units = min(max(channels, 3), 8) if units is None else units
    if units < 1 or hidden < 0 or iterations < 1 or not 0 < forcing <= 1:
        raise InputError(
            f"Cannot train {units} units and {hidden} hidden for {iterations} iterations with "
            f"forcing {forcing}: pass positive counts (hidden may be 0) and a forcing in (0, 1]."
        )
    parts = _split(data)
    mean, scale = _moments(torch.cat(parts[0]), (*data.names, *data.input_names))
    fit, check, test = ([((t - mean) / scale).float() for t in part] for part in parts)
    random = torch.Generator().manual_seed(seed)
    samples = torch.cat(fit)[:, :channels].nan_to_num()
    model = ForcedPLRNN(samples, len(data.input_names), units, hidden, random)
    with torch.enable_grad():
        kept = _optimise(model, fit, check if early_stopping else None, forcing, iterations, random)
    errors, persistence = _forecast_errors(model, test, forcing, random)
    weights = model.double().weights(fit[0][0, :channels].double(), mean, scale)
    options = {"observation": "linear", "dt": data.dt, "output_names": data.names}
    options |= {"input_names": data.input_names} | ({"clipped": True} if hidden else {})
    settings = {"units": units, "hidden": hidden, "forcing": forcing, "iterations": iterations}
    settings |= {"early_stopping": early_stopping, "kept_iteration": kept, "seed": seed}
    network = load_network(weights, **options)
    return Training(network, errors, persistence, settings, weights, options)


def _split(data: Trajectories) -> list[list[Tensor]]:
    """Tables of channels and inputs in three parts: whole trials if there are many."""
    tables = [torch.cat(pair, 1).cpu() for pair in zip(data.states, data.inputs, strict=True)]
    shortest = min(len(table) for table in tables)
    needed = MIN_TRIAL if len(tables) >= ENOUGH_TRIALS else MIN_SAMPLES
    if shortest < needed:
        raise InputError(
            f"A trial has only {shortest} samples of {len(data.names)} channels: pass at least "
            f"{needed}, one per row, and transpose the data if their rows are channels."
        )
    if any(((times.diff() / data.dt - 1).abs() > 0.1).any() for times in data.times or ()):
        raise InputError("The samples are unevenly spaced: resample them at one interval.")

    def cuts(count: int) -> list[slice]:
        ends = [round(count * sum(SHARES[:k])) for k in range(4)]
        return [slice(*ends[k : k + 2]) for k in range(3)]

    if len(tables) >= ENOUGH_TRIALS:
        return [tables[cut] for cut in cuts(len(tables))]
    return [[table[cuts(len(table))[k]] for table in tables] for k in range(3)]


def _moments(table: Tensor, names: Sequence[str]) -> tuple[Tensor, Tensor]:
    mean = table.nanmean(0)
    scale = (table - mean).square().nanmean(0).sqrt()
    for name, centre, spread in zip(names, mean, scale, strict=True):
        if not spread > 1e-12 * centre.abs():
            raise InputError(f"{name} is constant or missing in the training data: drop it.")
    return mean, scale


class _Windows:
    """Draws stretches of equal length, none of which spans two trials."""

    def __init__(self, trials: list[Tensor], length: int, channels: int) -> None:
        self.table, self.channels = torch.cat(trials), channels
        self.length = min(length, *(len(trial) for trial in trials))
        rows = torch.arange(len(self.table)).split([len(trial) for trial in trials])
        self.firsts = torch.cat([r[: len(r) - self.length + 1] for r in rows])

    def draw(self, count: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """Channels and inputs as `(time, window, column)`; every window if there are few."""
        firsts = self.firsts
        if len(firsts) > count:
            firsts = firsts[torch.randint(len(firsts), (count,), generator=random)]
        windows = self.table[torch.arange(self.length)[:, None] + firsts]
        return windows[..., : self.channels], windows[..., self.channels :]


def _optimise(
    model: ForcedPLRNN,
    fit: list[Tensor],
    check: list[Tensor] | None,
    forcing: float,
    iterations: int,
    random: torch.Generator,
) -> int:
    """Leaves the model at the iteration that it returns."""

    def loss(x: Tensor, u: Tensor) -> Tensor:
        predicted = model(x, u, [1.0] + [forcing] * (len(x) - 2))
        return ((predicted - x[1:].nan_to_num()) * ~x[1:].isnan()).square().mean()

    windows = _Windows(fit, WINDOW, len(model.B))
    validation = _Windows(check, WINDOW, len(model.B)).draw(256, random) if check else None
    first, last = LEARNING_RATES
    optimiser = torch.optim.Adam(model.parameters(), first, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations, last)
    best, kept, state = torch.inf, iterations, model.state_dict()
    for iteration in range(1, iterations + 1):
        optimiser.zero_grad()
        loss(*windows.draw(BATCH, random)).backward()
        if torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
            optimiser.step()
            schedule.step()
        report_progress("Training", iteration / iterations)
        if validation and (iteration % CHECK_EVERY == 0 or iteration == iterations):
            with torch.no_grad():
                error = float(loss(*validation))
            if error < best:
                best, kept, state = error, iteration, copy.deepcopy(model.state_dict())
            if iteration > 2 * kept + PATIENCE:
                break
    model.load_state_dict(state)
    return kept


@torch.no_grad()
def _forecast_errors(
    model: ForcedPLRNN, test: list[Tensor], forcing: float, random: torch.Generator
) -> tuple[dict[int, float], dict[int, float]]:
    channels, units = model.B.shape
    shortest = min(len(trial) for trial in test)
    # Units beyond the channels can only be inferred from a few earlier samples.
    lead = min(10, shortest // 4) if units > channels else 0
    errors, persistence = {}, {}
    for horizon in (h for h in HORIZONS if h <= shortest // 2):
        x, u = _Windows(test, lead + horizon + 1, channels).draw(TEST_WINDOWS, random)
        shares = [1.0 if t in (0, lead) else forcing * (t < lead) for t in range(len(x) - 1)]
        variance = (x[-1] - x[-1].nanmean(0)).square().nanmean()
        errors[horizon] = float((model(x, u, shares)[-1] - x[-1]).square().nanmean() / variance)
        persistence[horizon] = float((x[lead] - x[-1]).square().nanmean() / variance)
    return errors, persistence
