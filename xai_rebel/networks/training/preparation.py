"""Checks a recording, sets its test part aside, removes nuisance signals and standardises it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.core.names import folded, identifiers
from xai_rebel.core.trajectories import Trajectories, as_trials
from xai_rebel.networks.training.series import Series

PARTS = 5  # one of which is the test part
MIN_SAMPLES, MIN_TRIAL, ENOUGH_TRIALS = 50, 5, 7
# Inputs this many samples back are held fixed while the nuisance signals' weights are estimated.
INPUT_LAGS = 6


@dataclass(frozen=True)
class Recording:
    """The runs of one subject, and the `(time, regressor)` nuisance signals of each."""

    data: Trajectories
    nuisance: tuple[Tensor, ...]

    @classmethod
    def of(cls, data: Trajectories, nuisance: Any = None) -> Recording:
        """`nuisance` names columns of the data, or holds the signals themselves."""
        _check_runs(data)
        nuisance = [nuisance] if isinstance(nuisance, str) else nuisance
        if nuisance is None:
            nuisance = []
        if isinstance(nuisance, list | tuple) and all(isinstance(name, str) for name in nuisance):
            taken = [_place(name, data.names) for name in nuisance]
            kept = [k for k in range(len(data.names)) if k not in taken]
            if not kept:
                raise InputError("Every column is named as nuisance: leave some to be modelled.")
            signals = tuple(run[:, taken] for run in data.states)
            states = tuple(run[:, kept] for run in data.states)
            data = replace(data, states=states, names=tuple(data.names[k] for k in kept))
        else:
            signals = as_trials(nuisance, "the nuisance signals")[0]
        if [len(run) for run in signals] != [len(run) for run in data.states]:
            raise InputError("The nuisance signals differ in length from the data: give one row "
                             "for each sample.")  # fmt: skip
        return cls(data, signals)

    def centred(self) -> Recording:
        """With every run moved to the common mean, since a scanner's baseline differs by run."""

        def levelled(runs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            mean = torch.cat(runs).nanmean(0)
            return tuple(run - run.nanmean(0) + mean for run in runs) if len(runs) > 1 else runs

        data = replace(self.data, states=levelled(self.data.states))
        return Recording(data, levelled(self.nuisance))


@dataclass(frozen=True)
class Prepared:
    """The standardised `series`, and the `mean` and `scale` of its channels and of its inputs."""

    series: Series
    is_test: Tensor
    test_part: str
    mean: Tensor
    scale: Tensor
    input_mean: Tensor
    input_scale: Tensor


def prepare(recording: Recording, turn: int = 0) -> Prepared:
    """Successive `turn`s hold out different parts, beginning with the last."""
    data = recording.data
    series = Series.of(data.states, data.inputs)
    input_mean, input_scale = _moments(series.u, data.input_names)
    series = replace(series, u=(series.u - input_mean) / input_scale)
    test_part, is_test = _test_part(series, turn)
    _, raw_scale = _moments(series.x[~is_test], data.names)
    x = series.x - _nuisance_share(series, torch.cat(recording.nuisance).cpu(), ~is_test)
    mean = x[~is_test].nanmean(0)
    scale = (x[~is_test] - mean).square().nanmean(0).sqrt()
    for k in (scale < 1e-6 * raw_scale).nonzero()[:, 0]:
        raise InputError(f"The nuisance signals account for all of {data.names[k]}: drop it.")
    series = replace(series, x=(x - mean) / scale)
    return Prepared(series, is_test, test_part, mean, scale, input_mean, input_scale)


def _place(name: str, names: tuple[str, ...]) -> int:
    wanted, known = folded(identifiers([name])[0]), [folded(label) for label in names]
    if name in names:
        return names.index(name)
    if wanted not in known:
        raise InputError(
            f"There is no column {name} to take as nuisance: choose from {', '.join(names)}."
        )
    return known.index(wanted)


def _check_runs(data: Trajectories) -> None:
    shortest = min(len(run) for run in data.states)
    needed = MIN_TRIAL if len(data) >= ENOUGH_TRIALS else MIN_SAMPLES
    if shortest < needed:
        raise InputError(
            f"A trial has only {shortest} samples of {len(data.names)} channels: pass at least "
            f"{needed}, one per row, and transpose the data if their rows are channels."
        )
    if any(((times.diff() / data.dt - 1).abs() > 0.1).any() for times in data.times or ()):
        raise InputError("The samples are unevenly spaced: resample them at one interval.")


def _moments(table: Tensor, names: tuple[str, ...]) -> tuple[Tensor, Tensor]:
    mean = table.nanmean(0)
    scale = (table - mean).square().nanmean(0).sqrt()
    for name, centre, spread in zip(names, mean, scale, strict=True):
        if not spread > 1e-12 * centre.abs():
            raise InputError(f"{name} is constant or missing in the training data: drop it.")
    return mean, scale


def _test_part(series: Series, turn: int) -> tuple[str, Tensor]:
    """A part that leaves some variation of every input, and some data, on either side."""

    def is_usable(is_test: Tensor) -> bool:
        rest = series.u[~is_test]
        return bool((rest != rest[0]).any(0).all() and series.x[is_test].isfinite().any())

    for candidates in (list(_runs(series)), list(_blocks(series))):
        if usable := [(name, mask) for name, mask in candidates if is_usable(mask)]:
            return usable[turn % len(usable)]
    raise InputError("No part of the data can be held out: record each condition more than once.")


def _runs(series: Series) -> Iterator[tuple[str, Tensor]]:
    count = len(series.lengths)
    parts = min(PARTS, count) if count > 1 else 0
    for part in reversed(range(parts)):
        first, end = part * count // parts, (part + 1) * count // parts
        name = f"run {end}" if end == first + 1 else f"runs {first + 1} to {end}"
        yield f"{name} of {count}", (series.stretch >= first) & (series.stretch < end)


def _blocks(series: Series) -> Iterator[tuple[str, Tensor]]:
    blocks = (torch.arange(len(series)) - series.first) * PARTS // (series.last - series.first + 1)
    whole = "the data" if len(series.lengths) == 1 else "each run"
    for block, name in reversed(list(enumerate(("first", "second", "third", "fourth", "last")))):
        yield f"the {name} fifth of {whole}", blocks == block


def _nuisance_share(series: Series, signals: Tensor, is_fit: Tensor) -> Tensor:
    """J r in x = B (hrf ∗ z) + J r (Koppe et al. 2019), by least squares on the fitted part.

    The inputs are regressors too, lest head motion that follows the task take the task's effect.
    """
    if not signals.shape[1]:
        return torch.zeros_like(series.x)
    # Derivatives of motion parameters lack their first value.
    signals = replace(series, x=signals).interpolated().x
    signals = signals - signals[is_fit].mean(0)
    signals = signals / signals.abs().amax(0).clamp(min=torch.finfo(signals.dtype).tiny)
    lagged = series.around(series.u, range(-INPUT_LAGS, 0)).flatten(1)
    design = torch.cat([signals, lagged, torch.ones(len(series), 1)], 1)[is_fit]
    x = series.part(is_fit).interpolated().x
    weights = torch.linalg.lstsq(design, x, rcond=1e-10, driver="gelsd").solution
    return signals @ weights[: signals.shape[1]]
