"""Trains and explains the seeds and the surrogates of one subject."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.core.progress import report_progress, watch_progress
from xai_rebel.core.threads import in_threads
from xai_rebel.explanation.explain import explain
from xai_rebel.explanation.result import Explanation
from xai_rebel.networks.training.preparation import Recording
from xai_rebel.networks.training.result import Training
from xai_rebel.networks.training.train import Job, Recipe, train_batch
from xai_rebel.studies.portrait import Portrait, portray
from xai_rebel.studies.subject import Subject
from xai_rebel.studies.surrogates import surrogate


@dataclass(frozen=True)
class Plan:
    """How many networks to train on the data and on surrogates, and whether to find equations."""

    seeds: int = 5
    surrogates: int = 19
    equations: bool = True

    def __post_init__(self) -> None:
        if self.seeds < 2 or self.surrogates < 1:
            raise InputError(
                f"Cannot compare {self.seeds} seeds with {self.surrogates} surrogates: ask for at "
                "least 2 seeds and 1 surrogate. It takes 19 surrogates to reach p = 0.05."
            )


def study_subject(
    name: str, recording: Recording, kernel: Tensor | None, plan: Plan, recipe: Recipe, seed: int
) -> Subject:
    """Each seed holds out another part of the data, so that seeds differ by more than chance."""
    recording, random = recording.centred(), torch.Generator().manual_seed(seed)
    seeds = np.random.default_rng(seed).integers(2**31, size=plan.seeds + plan.surrogates).tolist()
    recordings = [recording] * plan.seeds
    recordings += [surrogate(recording, random) for _ in range(plan.surrogates)]
    jobs = [Job(*pair, turn) for turn, pair in enumerate(zip(recordings, seeds, strict=True))]
    trainings, finished = train_batch(jobs, kernel, recipe), []

    def examined(training: Training) -> tuple[Explanation | None, Portrait]:
        with watch_progress(lambda *_: None):
            network = training.network
            explanation = explain(network, stability=False, seed=seed) if plan.equations else None
            portrait = portray(training, explanation, seed)
        finished.append(portrait)
        report_progress("Explaining the networks", len(finished) / len(jobs))
        return explanation, portrait

    explanations, portraits = zip(*in_threads(examined, trainings), strict=True)
    kept = tuple(filter(None, explanations[: plan.seeds]))
    real, null = portraits[: plan.seeds], portraits[plan.seeds :]
    return Subject(name, tuple(trainings[: plan.seeds]), kept, real, null)
