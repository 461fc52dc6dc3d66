"""Free runs of the equations, beside the data or the network that they are to reproduce."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from xai_rebel.core.errors import InputError
from xai_rebel.core.inputs import bends_of, between
from xai_rebel.explanation.result import Explanation
from xai_rebel.explanation.target import observed
from xai_rebel.identification.fit import Fit
from xai_rebel.networks.network import led_to
from xai_rebel.report.charts import GREY, ORANGE, Chart, Limits, Mark, around

MOST_SAMPLES = 20_000
# Data with fewer samples than this are drawn as dots; a curve looks smooth with that many.
SPARSE, SMOOTH = 150, 600


@dataclass(frozen=True)
class Runs:
    """`truth` and `model` are `(time, variable)`, and `source` says what the truth is."""

    source: str
    names: tuple[str, ...]
    time_label: str
    time: np.ndarray
    truth: np.ndarray
    model_time: np.ndarray
    model: np.ndarray

    def over_time(self, variable: int) -> Chart:
        marks = self._marks(self.time, self.model_time, variable)
        span = (self.time[0], self.time[-1]) if len(self.time) > 1 else None
        return Chart(marks, self.time_label, self.names[variable], "", span, self._limits(variable))

    def in_plane(self, count: int) -> Chart:
        """Of the two among the first variables that enclose most area once a transient is over."""
        values = self.truth[:, :count]
        late = np.ma.masked_invalid(values[len(values) // 2 :])
        spread = np.nanstd(values, 0)
        spread[~(spread > 0)] = 1.0
        lasting = np.ma.cov(late / spread, rowvar=False).filled(0.0)
        across, up = widest_plane(lasting + 1e-6 * np.eye(count))
        marks = self._marks(self.truth[:, across], self.model[:, across], up)
        limits = self._limits(across), self._limits(up)
        return Chart(marks, self.names[across], self.names[up], "", *limits, is_square=True)

    def _marks(self, truth_x: np.ndarray, model_x: np.ndarray, up: int) -> list[Mark]:
        truth = Mark(truth_x, self.truth[:, up], GREY, 2.0, self.source)
        if self.source == "data" and len(self.time) < SPARSE:
            truth = replace(truth, size=4.0, style="dots")
        label, lost = "equations", np.isnan(self.model[:, 0])
        if lost.any():
            label += f" (diverge at {self.model_time[lost.argmax()]:g})"
        return [truth, Mark(model_x, self.model[:, up], ORANGE, 1.1, label)]

    def _limits(self, variable: int) -> Limits:
        """A run that blows up leaves the view."""
        truth = self.truth[:, variable]
        return around(truth, np.clip(self.model[:, variable], *around(truth, margin=1.0)))


def widest_plane(covariance: np.ndarray) -> tuple[int, int]:
    """The pair of variables whose ellipse of covariance has the largest area.

    The two largest variances may belong to variables that move together, and so give a line.
    """
    variances = np.diag(covariance)
    rows, columns = np.triu_indices(len(covariance), 1)
    best = (variances[rows] * variances[columns] - covariance[rows, columns] ** 2).argmax()
    return int(rows[best]), int(columns[best])


def of_states(result: Fit | Explanation, trial: int = 0, samples: int = MOST_SAMPLES) -> Runs:
    """In the equations' variables, through the first `samples` of a trial."""
    data, system = result.data if isinstance(result, Fit) else result.runs, result.system
    if not 0 <= trial < len(data):
        raise InputError(f"There is no trial {trial}: pass 0 to {len(data) - 1}.")
    time, truth = data.time_of(trial)[:samples].numpy(), data.states[trial][:samples]
    inputs = data.inputs[trial][:samples]
    if isinstance(result, Explanation):
        source, truth, inputs = "network", result.basis.encode(truth), result.encode_inputs(inputs)
        start = truth[0]
    else:
        # The fit has estimated the starts, which noise and gaps hide.
        known = torch.as_tensor(result.states[trial]) if result.states else truth
        first = known[known.isfinite().int().argmax(0), torch.arange(known.shape[1])]
        source, start = "data", first if trial else system.start.cpu()
    # A flow has a course between its samples.
    parts = 1 if system.kind == "map" else max(SMOOTH // len(time), 1)
    places = np.arange((len(time) - 1) * parts + 1) / parts
    clock = np.interp(places, np.arange(len(time)), time)
    rows, bends = places.astype(int), bends_of(time, inputs.numpy(), system.is_smooth)
    drive = torch.from_numpy(between(inputs.numpy(), bends, rows, clock - time[rows]))
    model = system.run(start[None], len(clock), drive[None], clock)[0]
    label = "step" if system.kind == "map" and system.dt == 1 else "time"
    return Runs(source, system.names, label, time, truth.numpy(), clock, model.numpy())


def of_outputs(explanation: Explanation, trial: int = 0, samples: int = MOST_SAMPLES) -> Runs:
    """The network's outputs after each step, and those of the printed output equations."""
    runs, network = of_states(explanation, trial, samples), explanation.network
    states = explanation.runs.states[trial][None, :samples]
    inputs = led_to(explanation.runs.inputs[trial][None, :samples])
    x = torch.from_numpy(runs.model[np.searchsorted(runs.model_time, runs.time)])[None]
    if explanation.model.output is None:
        ours = observed(network, explanation.basis.decode(x), inputs)
    else:
        ours = explanation.model.output(x, explanation.encode_inputs(inputs))
    truth, ours = observed(network, states, inputs), ours.where(x[..., :1].isfinite(), torch.nan)
    return replace(
        runs,
        names=explanation.output_labels,
        time=runs.time[1:],
        truth=truth[0, 1:].numpy(),
        model_time=runs.time[1:],
        model=ours[0, 1:].detach().numpy(),
    )
