"""Surrogate data: the same spectra and cross-spectra, and nothing else."""

from dataclasses import replace

import torch
from torch import Tensor

from xai_rebel.networks.training.preparation import Recording
from xai_rebel.networks.training.series import Series


def surrogate(recording: Recording, random: torch.Generator) -> Recording:
    """Each run with random phases. The inputs stay, and so lose their tie to the data."""
    data, channels = recording.data, len(recording.data.names)
    # Nuisance signals turn with the data, so that regressing them out still removes as much.
    runs = [
        phase_randomised(torch.cat([run.cpu(), signals.cpu()], 1), random)
        for run, signals in zip(data.states, recording.nuisance, strict=True)
    ]
    states = tuple(run[:, :channels] for run in runs)
    return Recording(replace(data, states=states), tuple(run[:, channels:] for run in runs))


def phase_randomised(run: Tensor, random: torch.Generator) -> Tensor:
    """One random phase per frequency, shared by all channels (Prichard and Theiler 1994).

    Missing values stay missing.
    """
    spectrum = torch.fft.rfft(Series.of([run], [run[:, :0]]).interpolated().x, dim=0)
    phases = 2 * torch.pi * torch.rand(len(spectrum), generator=random, dtype=run.dtype)
    phases[0] = 0  # The mean is real, and so is the highest frequency of an even length.
    phases[-1] *= len(run) % 2
    turned = torch.fft.irfft(spectrum * torch.exp(1j * phases)[:, None], len(run), dim=0)
    return turned.masked_fill(run.isnan(), torch.nan)
