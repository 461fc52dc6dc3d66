"""The long-run behaviour that equations must share with their network to count at all."""

import numpy as np

from xai_rebel.explanation.latent import Course, Latent, Subspace
from xai_rebel.explanation.probing import FORGETTING_STEPS, Experiment, Runs, late_size
from xai_rebel.identification.least_squares import Model

LONG_RUN, CHALLENGE_STEPS = 20_000, 40
SIZE_RANGE = 0.6, 1.6


class Fate:
    """A short fit cannot tell a limit cycle from slow growth, or a memory from slow drift."""

    def __init__(self, experiment: Experiment, challenges: Runs, subspace: Subspace) -> None:
        self._experiment, dt = experiment, experiment.network.dt
        starts, inputs = subspace.project(challenges.states[:, 0]), challenges.inputs
        self._challenges = Course(starts, inputs[:, :CHALLENGE_STEPS], dt)
        drive = np.resize(inputs, (1, LONG_RUN, inputs.shape[2]))
        self._far_future = Course(subspace.project(experiment.start[None]), drive, dt)
        self._twins = None
        if resting := experiment.resting:
            held = resting.inputs[:, :FORGETTING_STEPS]
            self._twins = Course(subspace.project(resting.states[:, 0]), held, dt)

    def is_shared(self, problem: Latent, model: Model) -> bool:
        """Bounded from fresh starts and far past the fit; moving or forgetting as the network."""
        experiment, rank = self._experiment, problem.subspace.rank
        if experiment.fate.verdict == "divergent" and not experiment.is_driven:
            return True
        frame = model.nuisance.reshape(-1, rank)
        arguments = model.parameters, problem.library.columns(model.support), frame
        if not np.isfinite(problem.run(self._challenges, *arguments, "none")[:, -1]).all():
            return False
        run = problem.run(self._far_future, *arguments, "none")[:, -LONG_RUN // 4 :, :, 0]
        size = float(late_size(run @ frame[:rank])[0])
        if self._twins is not None:
            left = problem.run(self._twins, *arguments, "start")[:, -1, :, 1:]
            return np.isfinite(size) and bool(np.median(np.abs(left).max((1, 2))) < 0.2)
        if experiment.is_driven:
            return bool(np.isfinite(size))
        if not len(experiment.late):
            return size < max(1e-3 * problem.spread, 10 * experiment.fate.amplitude)
        return SIZE_RANGE[0] < size / late_size(experiment.late[None])[0] < SIZE_RANGE[1]
