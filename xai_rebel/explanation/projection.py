"""From a network's runs to the few numbers that equations are fitted to."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from xai_rebel.explanation.directions import Directions
from xai_rebel.explanation.modes import Modes, Projected
from xai_rebel.explanation.probing import Runs
from xai_rebel.explanation.target import Target


@dataclass(frozen=True, eq=False)
class Projection:
    """States go to their modes, inputs to their directions, and outputs to their components."""

    modes: Modes
    target: Target
    directions: Directions | None

    def __call__(self, runs: Runs) -> Projected:
        projected = replace(self.modes.project(runs), inputs=self.encode_inputs(runs.inputs))
        if self.target.components is None:
            return projected
        outputs = self.target.view(runs.states, runs.inputs)
        outputs = outputs / (outputs[:, 1:].var((0, 1)).sum() or 1.0) ** 0.5
        return replace(projected, outputs=outputs @ self.target.components)

    def encode_inputs(self, inputs: np.ndarray) -> np.ndarray:
        if self.directions is None:
            return inputs
        return self.directions(torch.from_numpy(inputs)).numpy()
