"""From a network's runs to the few numbers that equations are fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from xai_rebel.explanation.directions import Directions, directions_of
from xai_rebel.explanation.modes import MOST_MODES, Modes, Projected
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.runs import Runs
from xai_rebel.explanation.target import Target, TargetName


@dataclass(frozen=True, eq=False)
class Projection:
    """States go to their modes, inputs to their directions, and outputs to their components."""

    modes: Modes
    target: Target
    directions: Directions | None

    @classmethod
    def of(
        cls,
        experiment: Experiment,
        groups: list[Runs],
        name: TargetName,
        axes: Mapping[str, np.ndarray],
        rank: int | None,
        seed: int,
    ) -> Projection:
        """From the training `groups`, with at least `rank` modes."""
        settings = experiment.settings
        # The long runs of a network without trials may be one transient, so there restarts count.
        target = Target.of(name, experiment, groups[-1 if experiment.where == "runs" else 0])
        width = (rank or MOST_MODES) + settings.network.encoder_modes
        extent = groups, target.metric, rank or 1, max(width, settings.output.encoder_width)
        if axes:
            modes = Modes.beside(np.column_stack(list(axes.values())), *extent)
        else:
            modes = Modes.of(*extent)
        return cls(modes, target, directions_of(experiment.network, groups[0], target, modes, seed))

    def __call__(self, runs: Runs) -> Projected:
        projected = replace(self.modes.project(runs), inputs=self.encode_inputs(runs.inputs))
        if self.target.components is None:
            return projected
        outputs = self.target.view(runs.states, runs.inputs)
        variance = float(outputs[:, 1:].var((0, 1)).sum()) or 1.0
        return replace(
            projected, outputs=outputs @ self.target.components, output_variance=variance
        )

    def encode_inputs(self, inputs: np.ndarray) -> np.ndarray:
        if self.directions is None:
            return inputs
        return self.directions(torch.from_numpy(inputs)).numpy()
