"""Makes a dense model sparse gradually, where dropping terms outright would wreck its runs.

Each weight θ pays λ ln(1 + θ²/s²). That is a ridge whose strength grows as the weight shrinks
(Frommlet and Nuel 2016), so needless weights fade to zero while the others, and the nuisance, take
over their work. A weight survives if dropping it would raise the loss by more than about 4λ.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xai_rebel.core.threads import in_threads
from xai_rebel.fitting.objective import Linearisation, Loss, Objective
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.settings import Settings, Shrinkage
from xai_rebel.fitting.solver import Task, refit


@dataclass(frozen=True, eq=False)
class Penalised(Loss):
    """`sharpness` is 1/s² for each parameter, and zero for a shape."""

    objective: Objective
    strength: float
    sharpness: np.ndarray

    @property
    def settings(self) -> Settings:  # type: ignore[override]
        return self.objective.settings

    @property
    def first_damping(self) -> float:
        return self.objective.first_damping

    @property
    def weight_count(self) -> int:
        return self.objective.weight_count

    def work(self, columns: np.ndarray) -> np.ndarray:
        return self.objective.work(columns)

    def launch_size(self, columns: int) -> tuple[int, int]:
        return self.objective.launch_size(columns)

    def losses(self, candidates: Candidates) -> np.ndarray:
        return self.objective.losses(candidates) + self._penalty(candidates)

    def linearise(self, candidates: Candidates, damping: np.ndarray) -> Linearisation:
        """The logarithm is concave in θ², so the ridge that touches it lies above it."""
        loss, gram, response = self.objective.linearise(candidates, damping)
        values, penalty = candidates.in_support(candidates.parameters), self._penalty(candidates)
        sharpness = candidates.in_support(self.sharpness)
        ridge = self.strength * sharpness / (1 + sharpness * values**2)
        np.einsum("cii->ci", gram)[:, 1:] += ridge
        gram[:, 0, 1:] -= ridge * values
        gram[:, 1:, 0] -= ridge * values
        gram[:, 0, 0] += penalty
        return Linearisation(loss + penalty, gram, response)

    def _penalty(self, candidates: Candidates) -> np.ndarray:
        return self.strength * np.log1p(self.sharpness * candidates.parameters**2).sum(1)


def shrunk(
    objectives: Sequence[Objective], starts: Iterable[Candidates], plan: Shrinkage
) -> tuple[list[Candidates], np.ndarray]:
    """For one model of each objective, what is left of it at each strength. Also the work."""
    models = [model[None] for model in starts]
    paths: list[list[Candidates]] = [[] for _ in models]
    sharpness = in_threads(lambda k: _sharpness(objectives[k], models[k], plan), range(len(models)))
    work = np.zeros(len(models))
    for strength in plan.strengths:
        losses = [Penalised(o, strength, s) for o, s in zip(objectives, sharpness, strict=True)]
        fits, spent = refit([Task(loss, plan.gain) for loss in losses], models, plan.iterations)
        models, work = list(map(_without_the_faded, losses, fits, strict=True)), work + spent
        for path, model in zip(paths, models, strict=True):
            path.append(model)
    return [Candidates.joined(path) for path in paths], work


def _sharpness(objective: Objective, model: Candidates, plan: Shrinkage) -> np.ndarray:
    """At the size s a weight, with nothing making up for it, changes the loss negligibly."""
    curvature = objective.linearise(model, np.zeros(1)).gram.diagonal(0, 1, 2)[:, 1:]
    sharpness = np.nan_to_num(model.by_parameter(curvature)[0]).clip(0) / plan.negligible
    sharpness[objective.weight_count :] = 0.0
    return sharpness


def _without_the_faded(loss: Penalised, model: Candidates) -> Candidates:
    library = loss.objective.library
    is_kept = library.weights(model.support & (loss.sharpness * model.parameters**2 > 1))
    parameters = model.parameters.copy()
    library.weights(parameters)[:] *= is_kept
    return replace(model, parameters=parameters, support=library.support(is_kept))
