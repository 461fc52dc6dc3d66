"""The printed output equation, fitted to all outputs on the equations' own free runs."""

import torch

from xai_rebel.core.distances import spread_out
from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.pod import Basis
from xai_rebel.explanation.directions import Directions
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.readout import Readout
from xai_rebel.explanation.runs import Runs
from xai_rebel.explanation.target import observed
from xai_rebel.networks.network import led_to

MOST_OUTPUTS, MOST_ROWS = 1024, 4000
# Where a run strays this many times beyond the network's range, the true coordinates stand in.
STRAY = 3.0


class OutputFitter:
    """For the training `groups`, which count by the experiment's shares."""

    def __init__(
        self, experiment: Experiment, groups: list[Runs], directions: Directions | None
    ) -> None:
        self._experiment, self._parts = experiment, []
        for runs in groups:
            states, inputs = torch.from_numpy(runs.states), torch.from_numpy(runs.inputs)
            outputs = observed(experiment.network, states, led_to(inputs))
            self._parts.append((states, directions(inputs) if directions else inputs, outputs))

    def fit(self, system: Equations, basis: Basis) -> Expansion:
        parts, experiment = [], self._experiment
        for (states, inputs, outputs), share in zip(self._parts, experiment.shares, strict=False):
            x = system.run(basis.encode(states[:, 0]), states.shape[1], inputs)
            true = (
                states @ basis.encoder - basis.mean @ basis.encoder
            )  # without a copy of the states
            is_near = (x.abs() <= STRAY * true.abs().amax((0, 1))).all(2, keepdim=True)
            rows = [
                v[:, 1:].flatten(0, 1) for v in (x.where(is_near, true), led_to(inputs), outputs)
            ]
            kept = spread_out(len(rows[0]), MOST_ROWS)
            weight = share / len(kept) / (rows[2].var(0).sum() + 1e-300)
            parts.append([*(values[kept] for values in rows), weight.sqrt().expand(len(kept), 1)])
        coordinates, v, y, roots = (
            torch.cat(values).numpy() for values in zip(*parts, strict=True)
        )
        reads_input, settings = experiment.network.reads_input, experiment.settings.output
        readout = Readout.of(system.expansion.library, reads_input, y.shape[1], settings)
        return readout.fitted(coordinates, v, y, roots)
