"""From fitted equations to a model of the result: its output equation, its units, its test."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from xai_rebel.analysis.verdict import long_run
from xai_rebel.core.distances import spread_out
from xai_rebel.core.equations import Equations
from xai_rebel.core.pod import Basis
from xai_rebel.explanation.alignment import Alignment
from xai_rebel.explanation.arguments import has_outputs
from xai_rebel.explanation.fidelity import Test
from xai_rebel.explanation.outputs import OutputFitter
from xai_rebel.explanation.projection import Projection
from xai_rebel.explanation.result import Reduced
from xai_rebel.explanation.runs import Runs

ALIGNED_STATES = 1000


class Draft(NamedTuple):
    system: Equations
    basis: Basis
    firmness: np.ndarray | None = None  # (term, equation)


class Finisher:
    """For the training `groups`. If `axes` is None, the coordinates stay as they are."""

    def __init__(
        self,
        test: Test,
        groups: list[Runs],
        project: Projection,
        axes: Mapping[str, np.ndarray] | None,
        seed: int,
    ) -> None:
        experiment = test.experiment
        self._test, self._metric, self._axes, self._seed = test, project.target.metric, axes, seed
        self._fitter = None
        if has_outputs(experiment.network):
            self._fitter = OutputFitter(experiment, groups, project.directions)
        self._held = None if experiment.held is None else project.encode_inputs(experiment.held)
        states = groups[0].states.reshape(-1, groups[0].states.shape[2])
        self._states = states[spread_out(len(states), ALIGNED_STATES)]

    def __call__(self, draft: Draft) -> Reduced:
        system, basis, firmness = draft
        output = self._fitter.fit(system, basis) if self._fitter else None
        if self._axes is not None:
            new = Alignment.of(system, basis, output, self._states, self._metric, self._axes)
            system, basis = new.of_equations(system), new.of_basis(basis)
            output = output and new.of_terms(output)
            firmness = None if firmness is None else firmness[:, new.order]
        return Reduced(
            system,
            basis,
            self._test.measure(system, basis, output),
            long_run(system, self._held, seed=self._seed),
            output,
            None if firmness is None else torch.from_numpy(firmness),
        )
