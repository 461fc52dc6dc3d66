"""Levenberg-Marquardt for a whole population, every candidate with a damping of its own.

Marquardt 1963. A step is tried by its loss alone, which costs a fraction of a linearisation.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xai_rebel.core.arrays import reuse_freed_memory
from xai_rebel.core.device import device_for, fitting
from xai_rebel.core.threads import in_threads
from xai_rebel.fitting.objective import Linearisation, Loss
from xai_rebel.fitting.population import Candidates, Population

# With unit columns, this much damping outweighs the rounding in their inner products.
LEAST_DAMPING = 1e-13


class Task(NamedTuple):
    """One problem's part in a fit.

    A candidate stops when a step promises less than the share `gain` of its loss. It also stops
    when `is_hopeless(members, losses)` holds for the lowest loss that its linearisation offers.
    """

    objective: Loss
    gain: float
    is_hopeless: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None


class Block(NamedTuple):
    """Candidates of one problem that are linearised in one launch."""

    problem: int
    members: np.ndarray


def refit(
    tasks: Sequence[Task], starts: Sequence[Candidates], iterations: int
) -> tuple[Population, np.ndarray]:
    """Advances all problems in lockstep. Returns the fits, and each problem's work.

    Blocks never mix problems and do not depend on the number of threads, so neither does a result.
    """
    reuse_freed_memory()
    population = Population.of(starts)
    is_active, work = population.is_present, np.zeros(len(tasks))
    damping = is_active * np.array([[task.objective.first_damping] for task in tasks])
    columns = population.support.sum(2)

    def advance(block: Block) -> None:
        problem, members = block
        here = population[problem][members]
        there, damping[block], is_active[block] = _iterate(
            tasks[problem], here, members, damping[block], may_give_up=iteration > 0
        )
        population.write(problem, members, there)

    for iteration in range(iterations):  # noqa: B007 (advance reads it)
        if not is_active.any():
            break
        for problem, task in enumerate(tasks):
            work[problem] += task.objective.work(columns[problem, is_active[problem]]).sum()
        in_threads(advance, blocks([task.objective for task in tasks], columns, is_active))
    return population, work


def blocks(objectives: Sequence[Loss], columns: np.ndarray, is_active: np.ndarray) -> list[Block]:
    """The active `(problem, candidate)` cells in blocks, the costliest first."""

    def costed() -> Iterator[tuple[float, Block]]:
        for problem, objective in enumerate(objectives):
            members = np.flatnonzero(is_active[problem])
            members = members[np.argsort(-columns[problem, members], kind="stable")]
            while len(members):
                widest = columns[problem, members[0]]
                each = float(objective.work(widest))
                count = _block_size(objective, len(members), widest, each)
                yield each * count, Block(problem, members[:count])
                members = members[count:]

    return [block for _, block in sorted(costed(), key=lambda pair: -pair[0])]


def _block_size(objective: Loss, count: int, columns: int, work_each: float) -> int:
    """A GPU takes as many as fit its memory, and a core as many as fit its cache."""
    threads, numbers = objective.launch_size(columns)
    if device := device_for(count * threads, count * numbers):
        most = fitting(device, count, int(work_each))
        if device_for(most * threads, most * numbers):
            return most
    return int(np.clip(objective.settings.solver.block_work // work_each, 1, count))


def _iterate(
    task: Task, here: Candidates, members: np.ndarray, damping: np.ndarray, may_give_up: bool
) -> tuple[Candidates, np.ndarray, np.ndarray]:
    """One linearisation and one step. Returns the candidates, their damping, and who goes on."""
    objective, settings = task.objective, task.objective.settings.solver
    local = objective.linearise(here, damping)
    here = here.with_loss(local.loss)
    worthwhile = task.gain * np.abs(here.loss) + objective.resolution
    undamped, lowest = marquardt_step(local.gram, np.full(len(here), LEAST_DAMPING))
    goes_on = np.isfinite(here.loss) & (here.loss - lowest > worthwhile)
    if may_give_up and task.is_hopeless:
        goes_on &= ~task.is_hopeless(members, lowest)
    trying = np.flatnonzero(goes_on)
    for attempt in range(settings.attempts):
        if not len(trying):
            break
        before, own = here.loss[trying], local.take(trying)
        step = undamped[trying], lowest[trying]
        if (damping[trying] > LEAST_DAMPING).any():
            step = marquardt_step(own.gram, damping[trying])
        trial = _stepped(objective, here[trying], own, *step, damping[trying], 0.5**attempt)
        promised, trial = trial.loss, trial.with_loss(objective.losses(trial))
        is_better = trial.loss < before
        here = here.updated(trying[is_better], trial[is_better])
        ratio = (before - trial.loss) / np.maximum(before - promised, 1e-300)
        damping[trying] = _next_damping(damping[trying], ratio, settings.damping_factors)
        goes_on[trying[is_better & (before - trial.loss < settings.stall * worthwhile[trying])]] = 0
        trying = trying[~is_better]
    return here, damping, goes_on & (damping < settings.most_damping)


def marquardt_step(gram: np.ndarray, damping: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solves (H + λ diag H) δ = g, which does not depend on units. Also gives the loss after δ."""
    gram = np.where(np.isfinite(gram), gram, 0.0)
    hessian, gradient = gram[:, 1:, 1:], gram[:, 1:, 0]
    curvature = np.einsum("cii->ci", hessian)
    # A column without effect, as in padding, gets a unit diagonal and so a step of zero.
    scale = np.where(curvature > 0, np.abs(curvature).clip(1e-300) ** -0.5, 0.0)
    scaled = hessian * scale[:, :, None] * scale[:, None, :]
    np.einsum("cii->ci", scaled)[:] = 1 + damping[:, None]
    step = scale * np.linalg.solve(scaled, (scale * gradient)[..., None])[..., 0]
    fall = np.einsum("ci,ci->c", step, 2 * gradient - np.einsum("cij,cj->ci", hessian, step))
    return step, gram[:, 0, 0] - np.abs(fall)


def _stepped(
    objective: Loss,
    here: Candidates,
    local: Linearisation,
    step: np.ndarray,
    promised: np.ndarray,
    damping: np.ndarray,
    length: float,
) -> Candidates:
    """After the share `length` of the damped step, with the loss that the step promises."""
    own_move = 1 / (1 + damping[:, None])
    shift = np.einsum("cnk,ck->cn", local.response, np.hstack([own_move, -step]))
    parameters = moved(here.parameters, length * here.by_parameter(step), objective.weight_count)
    promised = here.loss - (here.loss - promised) * length * (2 - length)
    return Candidates(parameters, here.support, here.nuisance + length * shift, promised)


def moved(parameters: np.ndarray, step: np.ndarray, weight_count: int) -> np.ndarray:
    """Shapes move by factors of at most e, which keeps them positive."""
    result, shapes = parameters + step, parameters[..., weight_count:]
    result[..., weight_count:] = shapes * np.exp((step[..., weight_count:] / shapes).clip(-1, 1))
    return result


def _next_damping(damping: np.ndarray, ratio: np.ndarray, factors: Sequence[float]) -> np.ndarray:
    """By the ratio of the loss's fall to the promised one (Nocedal and Wright, algorithm 4.1)."""
    factor = np.take(factors, np.searchsorted([0.0, 0.25, 0.75], ratio))
    # Damping far below one spans many decades, so there it moves faster.
    factor = np.where(damping < 1e-4, factor**2, factor)
    return np.maximum(damping * factor, np.where(ratio > 0, LEAST_DAMPING, 1e-9))
