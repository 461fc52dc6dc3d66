"""How faithful equations are to their network, on runs that they were not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.signal import welch
from torch import Tensor

from xai_rebel.core.distances import sinkhorn, unexplained
from xai_rebel.core.equations import Equations
from xai_rebel.core.pod import Basis
from xai_rebel.core.system import System
from xai_rebel.explanation.probing import NUDGE, SETTLING_STEPS, Experiment, Runs

TEST_RUNS, RUNS_PER_NUDGE = 48, 12
HORIZONS = 1, 3, 10, 30
NUDGES = NUDGE, 0.5, 1.0, 2.0


@dataclass(frozen=True)
class Fidelity:
    """Errors are 1 − R² over all of the network's units; `error` is on fresh restarts.

    `error` splits into what is `lost_to_reduction` and `lost_to_equations`. A run on which the
    equations diverge is counted in `diverged_share`, and as explaining nothing. `long_run_error`
    is on held-out inputs if the network is driven; otherwise it is on the network's own run,
    which the fit did see. `attractor_distance` is the Sinkhorn distance (W₂², as a share of the
    variance) and `spectrum_overlap` runs from 0 to 1. `region` is the box of coordinates that the
    test runs cover, and `error_by_nudge` the error from starts moved by up to so many standard
    deviations.
    """

    error: float
    steps: int
    lost_to_reduction: float
    lost_to_equations: float
    diverged_share: float
    error_by_horizon: dict[int, float]
    error_by_nudge: dict[float, float]
    long_run_error: float
    long_run_steps: int
    output_error: float | None
    attractor_distance: float
    spectrum_overlap: float
    region: dict[str, tuple[float, float]]


def predict(system: Equations, basis: Basis, runs: Runs) -> np.ndarray:
    """The equations' version of the runs, from their starts and inputs, in the network's units."""
    starts = basis.encode(torch.from_numpy(runs.states[:, 0]))
    return basis.decode(
        system.run(starts, runs.states.shape[1], torch.from_numpy(runs.inputs))
    ).numpy()


def observed(network: System, states: Tensor) -> Tensor:
    """The network's output channels for `(run, time, unit)` states; it may have none."""
    observe = getattr(network, "observe", lambda z: z[..., :0])
    with torch.no_grad():
        return observe(states.to(network.start)).cpu()


def errors_per_run(runs: Runs, predicted: np.ndarray) -> np.ndarray:
    """Each run's 1 − R², against the variance of all; a run that goes wild explains nothing."""
    errors = ((runs.states - predicted) ** 2).sum(2).mean(1) / runs.variance
    spread = ((runs.states - runs.states.mean((0, 1))) ** 2).sum(2).mean(1) / runs.variance
    return np.where(np.isfinite(errors), errors, 2 * np.maximum(spread, 1.0))


class Test:
    """Fresh runs of the network, against which any number of models can be measured."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.long = experiment, experiment.long("test")
        self.restarts = experiment.restarts("test", TEST_RUNS)
        self.nudged = {
            nudge: experiment.restarts("test", RUNS_PER_NUDGE, nudge) for nudge in NUDGES
        }
        self._outputs = self._observe(self.restarts.states)
        lasts = not experiment.is_driven and experiment.fate.verdict != "divergent"
        self._lasting = (
            experiment.run(experiment.start[None], 3 * SETTLING_STEPS) if lasts else self.long
        )
        self._late = slice(SETTLING_STEPS if lasts else 0, None)

    def measure(self, models: Sequence[tuple[Equations, Basis]]) -> list[Fidelity]:
        """Together, since their Sinkhorn distances make one batch."""
        truth = self._late_cloud(self._lasting.states)
        clouds = (self._late_cloud(predict(*model, self._lasting)) for model in models)
        distances = sinkhorn(truth, clouds) / max(self.long.variance, truth.var(0).sum())
        return [self._of(*model, float(gap)) for model, gap in zip(models, distances, strict=True)]

    def _late_cloud(self, states: np.ndarray) -> np.ndarray:
        return states[:, self._late].reshape(-1, states.shape[2])

    def _of(self, system: Equations, basis: Basis, attractor_distance: float) -> Fidelity:
        runs, predicted = self.restarts, predict(system, basis, self.restarts)
        states, steps = torch.from_numpy(runs.states), runs.states.shape[1]
        error = float(errors_per_run(runs, predicted).mean())
        kept = basis.mean + (states - basis.mean) @ basis.decoder.pinverse() @ basis.decoder
        reduction = float(errors_per_run(runs, kept.numpy()).mean())
        coordinates = basis.encode(states).flatten(0, 1)
        long = predict(system, basis, self.long)
        heard = self._lasting if len(self.experiment.late) else self.long
        return Fidelity(
            error=error,
            steps=steps,
            lost_to_reduction=reduction,
            lost_to_equations=max(error - reduction, 0.0),
            diverged_share=float(np.isnan(predicted[:, -1, 0]).mean()),
            error_by_horizon={
                h: float(errors_per_run(runs[:, 1 : h + 1], predicted[:, 1 : h + 1]).mean())
                for h in (*HORIZONS, steps - 1)
                if h < steps
            },
            error_by_nudge={
                nudge: float(errors_per_run(far, predict(system, basis, far)).mean())
                if len(far.states)
                else np.nan
                for nudge, far in self.nudged.items()
            },
            long_run_error=float(errors_per_run(self.long, long).mean()),
            long_run_steps=self.long.states.shape[1],
            output_error=unexplained(self._outputs, self._observe(predicted))
            if self._outputs.size
            else None,
            attractor_distance=attractor_distance,
            spectrum_overlap=_overlap(
                heard.states, long if heard is self.long else predict(system, basis, heard)
            ),
            region={
                name: (float(x.min()), float(x.max()))
                for name, x in zip(system.names, coordinates.T, strict=True)
            },
        )

    def _observe(self, states: np.ndarray) -> np.ndarray:
        network = self.experiment.network
        if not getattr(network, "output_names", ()):
            return np.empty(0)
        return observed(network, torch.from_numpy(states)).flatten(0, 1).numpy()


def _overlap(truth: np.ndarray, model: np.ndarray) -> float:
    """The power that two sets of runs share, frequency by frequency, summed over units."""
    if not np.isfinite(model).all():
        return 0.0
    liveliest = np.argsort(truth.var((0, 1)))[-32:]
    ours, theirs = (
        welch(z[..., liveliest], nperseg=min(z.shape[1], 256), axis=1)[1].sum((0, 2))
        for z in (truth, model)
    )
    return float(np.minimum(ours, theirs).sum() / max(ours.sum(), theirs.sum(), 1e-300))
