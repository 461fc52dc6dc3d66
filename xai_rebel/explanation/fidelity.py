"""How faithful equations are to their network, on runs that they were not fitted to."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.signal import welch
from torch import Tensor

from xai_rebel.core.distances import unexplained, wasserstein
from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.pod import Basis
from xai_rebel.explanation.probing import Experiment, Runs
from xai_rebel.explanation.target import Target, TargetName, observed
from xai_rebel.networks.network import led_to

TEST_RUNS, RUNS_PER_NUDGE = 48, 12
HORIZONS = 1, 3, 10, 30
NUDGES = 0.2, 0.5, 1.0, 2.0
CLOUD_POINTS = 256


@dataclass(frozen=True)
class Fidelity:
    """Errors are 1 − R² of the `target`; `error` is on fresh restarts.

    For the state that is over all of the network's units, and for the output over its channels,
    each on its own scale, as the printed output equation gives them. `output_equation_error` pools
    the channels as they are. So does `output_error`, which for the state is that of the network's
    own readout on the predicted states.

    `error` splits into what is `lost_to_reduction` and `lost_to_equations`. A run on which the
    equations diverge is counted in `diverged_share`, and as explaining nothing. `long_run_error`
    is on held-out inputs if the network is driven; otherwise it is on the network's own run,
    which the fit did see. `attractor_distance` is the Wasserstein distance (W₂², as a share of the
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
    target: TargetName = "state"
    output_equation_error: float | None = None


def predict(system: Equations, basis: Basis, runs: Runs) -> np.ndarray:
    """The equations' version of the runs, from their starts and inputs, in the network's units."""
    starts = basis.encode(torch.from_numpy(runs.states[:, 0]))
    return basis.decode(
        system.run(starts, runs.states.shape[1], torch.from_numpy(runs.inputs))
    ).numpy()


def errors_per_run(runs: Runs, predicted: np.ndarray) -> np.ndarray:
    """Each run's 1 − R², against the variance of all; a run that goes wild explains nothing."""
    errors = ((runs.states - predicted) ** 2).sum(2).mean(1) / runs.variance
    spread = ((runs.states - runs.states.mean((0, 1))) ** 2).sum(2).mean(1) / runs.variance
    return np.where(np.isfinite(errors), errors, 2 * np.maximum(spread, 1.0))


class Test:
    """Fresh runs of the network, against which any number of models can be measured.

    `encoder` takes the network's inputs to those of the equations, if they differ.
    """

    def __init__(
        self, experiment: Experiment, target: Target | None = None, encoder: Tensor | None = None
    ) -> None:
        self._encoder = encoder
        self.experiment, self.long = experiment, experiment.long("test")
        self.target = target or Target(experiment.network)
        self.restarts = experiment.restarts("test", TEST_RUNS, NUDGES[0])
        self.nudged = {
            nudge: experiment.restarts("test", RUNS_PER_NUDGE, nudge) for nudge in NUDGES
        }
        self._outputs = self._observe(self.restarts.states)
        lasts = not experiment.is_driven and experiment.fate.verdict != "divergent"
        settled = experiment.settings.network.settling_steps
        self._lasting = (
            experiment.run(experiment.own_start[None], 3 * settled) if lasts else self.long
        )
        self._late = slice(settled if lasts else 0, None)
        self._truths = {
            id(runs): Runs(self.target.view(runs.states, runs.inputs), runs.inputs)
            for runs in (self.long, self.restarts, self._lasting, *self.nudged.values())
        }

    def measure(self, system: Equations, basis: Basis, output: Expansion | None = None) -> Fidelity:
        def run(runs: Runs) -> tuple[np.ndarray, np.ndarray | None]:
            """The predicted states, and what the output equation makes of them."""
            inputs = torch.from_numpy(runs.inputs)
            inputs = inputs if self._encoder is None else inputs @ self._encoder
            x = system.run(basis.encode(runs.states[:, 0]), inputs.shape[1], inputs)
            printed = None if output is None else output(x, led_to(inputs)).numpy()
            return basis.decode(x).numpy(), printed

        def compared(runs: Runs, states: np.ndarray, printed: np.ndarray | None) -> np.ndarray:
            if printed is None or self.target.scales is None:
                return self.target.view(states, runs.inputs)
            return printed / self.target.scales

        def both(runs: Runs) -> tuple[Runs, np.ndarray]:
            return self._truths[id(runs)], compared(runs, *run(runs))

        states, (predicted, printed) = torch.from_numpy(self.restarts.states), run(self.restarts)
        truth, ours = self._truths[id(self.restarts)], compared(self.restarts, predicted, printed)
        error, steps = float(errors_per_run(truth, ours).mean()), states.shape[1]
        coordinates = basis.encode(states)
        kept = self.target.view(self._kept(basis, states), self.restarts.inputs)
        reduction = float(errors_per_run(truth, kept).mean())
        by_equation = None if printed is None else self._output_error(printed)
        by_readout = self._output_error(self._observe(predicted)) if self._outputs.size else None
        long = both(self.long)
        lasting = long if self._lasting is self.long else both(self._lasting)
        heard, played = lasting if len(self.experiment.late) else long
        return Fidelity(
            error=error,
            steps=steps,
            lost_to_reduction=reduction,
            lost_to_equations=max(error - reduction, 0.0),
            diverged_share=float(np.isnan(predicted[:, -1, 0]).mean()),
            error_by_horizon={
                h: float(errors_per_run(truth[:, 1 : h + 1], ours[:, 1 : h + 1]).mean())
                for h in (*HORIZONS, steps - 1)
                if h < steps
            },
            error_by_nudge={
                nudge: float(errors_per_run(*both(far)).mean()) if len(far.states) else np.nan
                for nudge, far in self.nudged.items()
            },
            long_run_error=float(errors_per_run(*long).mean()),
            long_run_steps=self.long.states.shape[1],
            output_error=by_equation if self.target.name == "output" else by_readout,
            attractor_distance=self._attractor_distance(*lasting),
            spectrum_overlap=_overlap(heard.states, played),
            region={
                name: (float(x.min()), float(x.max()))
                for name, x in zip(system.names, coordinates.flatten(0, 1).T, strict=True)
            },
            target=self.target.name,
            output_equation_error=by_equation,
        )

    def _output_error(self, outputs: np.ndarray) -> float:
        real, ours = (y.reshape(-1, y.shape[2]) for y in (self._outputs, outputs))
        return unexplained(real, ours)

    def _kept(self, basis: Basis, states: torch.Tensor) -> np.ndarray:
        """The nearest states, in the target's metric, that the coordinates can express."""
        decoder, metric = basis.decoder, self.target.metric
        if metric is None:
            return basis.decode((states - basis.mean) @ decoder.pinverse()).numpy()
        root = torch.from_numpy(metric)
        return basis.decode((states - basis.mean) @ root @ (decoder @ root).pinverse()).numpy()

    def _attractor_distance(self, truth: Runs, predicted: np.ndarray) -> float:
        """By exact assignment, which at this size is faster than a converged Sinkhorn estimate."""
        theirs, ours = (x[:, self._late].reshape(-1, x.shape[2]) for x in (truth.states, predicted))
        variance = max(self._truths[id(self.long)].variance, theirs.var(0).sum())
        return wasserstein(theirs, ours, CLOUD_POINTS) / variance

    def _observe(self, states: np.ndarray) -> np.ndarray:
        network = self.experiment.network
        if not getattr(network, "output_names", ()):
            return np.empty(0)
        inputs = led_to(torch.from_numpy(self.restarts.inputs))
        return observed(network, torch.from_numpy(states), inputs).numpy()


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
