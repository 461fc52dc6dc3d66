"""The long runs that show what becomes of equations, and the attractor to hold them to."""

from dataclasses import dataclass, replace

import numpy as np

from xai_rebel.core.distances import spread_out
from xai_rebel.explanation.courses import Course
from xai_rebel.explanation.modes import Projected
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.projection import Projection
from xai_rebel.explanation.runs import late_size
from xai_rebel.fitting.attractors import Attractor


@dataclass(frozen=True, eq=False)
class Fate:
    """A short fit cannot tell a limit cycle from slow growth, or a memory from slow drift.

    Equations must stay finite on the `bounded` courses. The states that `lasting` records are their
    attractor; where the network comes to rest, only their spread counts. `settling` is short enough
    to be part of the loss, and `sizes` are the amplitudes that its runs should end with.
    """

    bounded: tuple[Course, ...] = ()
    lasting: Course | None = None
    attractor: Attractor | None = None
    is_at_rest: bool = False
    settling: Course | None = None
    sizes: np.ndarray | None = None
    weight: float = 1.0

    @classmethod
    def of(
        cls, experiment: Experiment, project: Projection, reserve: Projected, variance: float
    ) -> Fate:
        modes = project.modes
        if experiment.is_driven:
            return replace(
                cls._driven(experiment, project, reserve, variance), weight=experiment.fate_weight
            )
        if experiment.fate.verdict == "divergent":
            return cls()
        settings, rebel, dt = experiment.settings.network, experiment.settings.rebel, experiment.dt
        start, far = modes.encode(experiment.own_start[None]), settings.far_steps
        is_at_rest, bounded = (
            not len(experiment.lasting),
            [_from_fresh_starts(experiment, reserve)],
        )
        if is_at_rest:
            truth, steps = np.zeros((2, start.shape[1])), far
        else:
            truth, steps = modes.encode(experiment.lasting), experiment.lasting_steps
        if steps < far:
            bounded.append(Course.of(start, np.empty((1, far, 0)), np.array([-1]), dt))
        wanted = _last_part(steps, 2 * settings.settling_steps, rebel.cloud_points)
        lasting = Course.of(start, np.empty((1, steps, 0)), wanted, dt)
        coefficients = modes.encode(experiment.settling.states)
        count, steps, _ = coefficients.shape
        wanted = _last_part(steps, steps // 3, rebel.cloud_points)
        settling = Course.of(coefficients[:, 0], np.empty((count, steps, 0)), wanted, dt)
        attractor, sizes = Attractor(truth, variance, rebel), late_size(coefficients)
        return cls(tuple(bounded), lasting, attractor, is_at_rest, settling, sizes)

    @classmethod
    def _driven(
        cls, experiment: Experiment, project: Projection, reserve: Projected, variance: float
    ) -> Fate:
        """Under the usual input, the equations must forget what the network forgets."""
        far, dt, modes = experiment.settings.network.far_steps, experiment.dt, project.modes
        drive = np.resize(reserve.inputs, (1, far, reserve.inputs.shape[2]))
        far_future = Course.of(modes.encode(experiment.start[None]), drive, np.array([-1]), dt)
        bounded = _from_fresh_starts(experiment, reserve), far_future
        if (resting := experiment.resting) is None:
            return cls(bounded)
        starts, ends = (modes.encode(resting.states[:, step]) for step in (0, -1))
        held = np.repeat(project.encode_inputs(resting.inputs[:, :1]), far // len(starts), 1)
        attractor = Attractor(ends - ends.mean(0), variance, experiment.settings.rebel)
        return cls(bounded, Course.of(starts, held, np.array([-1]), dt), attractor, True)


def _from_fresh_starts(experiment: Experiment, reserve: Projected) -> Course:
    inputs = reserve.inputs[:, : experiment.settings.network.reserve_steps]
    return Course.of(reserve.coefficients[:, 0], inputs, np.array([-1]), experiment.dt)


def _last_part(steps: int, length: int, count: int) -> np.ndarray:
    return steps - length + spread_out(length, count)
