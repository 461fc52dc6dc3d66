"""How faithful equations are to their network, on runs that they were not fitted to."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from scipy.signal import welch

from xai_rebel.core.distances import unexplained, wasserstein
from xai_rebel.core.equations import Equations
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.pod import Basis
from xai_rebel.explanation.choices import Score, scored, share_of_choices
from xai_rebel.explanation.directions import Directions
from xai_rebel.explanation.probing import Experiment, Place
from xai_rebel.explanation.runs import Runs
from xai_rebel.explanation.target import Target, TargetName, observed
from xai_rebel.networks.network import led_to

TEST_RUNS, RUNS_PER_CHANGE = 48, 12
HORIZONS = 1, 3, 10, 30
NUDGES = 0.2, 0.5, 1.0, 2.0
CLOUD_POINTS = 256
# An output that all but stands still in some runs counts with this share of its usual spread.
LEAST_SPREAD = 0.1


@dataclass(frozen=True)
class Fidelity:
    """Errors are 1 − R² of the `target`. `error` is on new runs, and `where` says which.

    For the state that is over all of the network's units, and for the output over its channels,
    each on its own scale, as the printed output equation gives them. `output_equation_error` pools
    the channels as they are. So does `output_error`, which for the state is that of the network's
    own readout on the predicted states. `error_by_output` takes each channel that varies alone.

    `error` splits into what is `lost_to_reduction` and `lost_to_equations`. A run on which the
    equations diverge is counted in `diverged_share`, and as explaining nothing. `long_run_error`
    is on held-out inputs or starts if there are any; otherwise it is on the network's own run,
    which the fit did see. `attractor_distance` is the Wasserstein distance (W₂², as a share of the
    variance) and `spectrum_overlap` runs from 0 to 1. `region` is the box of coordinates that the
    test runs cover, and `error_by_nudge` the error from starts moved by up to so many standard
    deviations. `error_by_inputs` is on slower, stronger and weaker trials. `choices` is the share
    of the choices at the trials' ends that agree, and `scores` are the user's score of the network
    and of the equations.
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
    where: Place = "runs"
    error_by_output: dict[str, float] = field(default_factory=dict)
    error_by_inputs: dict[str, float] = field(default_factory=dict)
    choices: float | None = None
    scores: tuple[float, float] | None = None


def errors_per_run(runs: Runs, predicted: np.ndarray) -> np.ndarray:
    """Each run's 1 − R², against the variance of all; a run that goes wild explains nothing."""
    errors = ((runs.states - predicted) ** 2).sum(2).mean(1) / runs.variance
    spread = ((runs.states - runs.states.mean((0, 1))) ** 2).sum(2).mean(1) / runs.variance
    return np.where(np.isfinite(errors), errors, 2 * np.maximum(spread, 1.0))


class _Case(NamedTuple):
    """Runs of the network, with what is compared of them and the equations' inputs."""

    runs: Runs
    truth: Runs
    drives: torch.Tensor
    # Each output's spread in these runs, in units of that in the fitted ones.
    spreads: np.ndarray


class Test:
    """Fresh runs of the network, against which any number of models can be measured."""

    def __init__(
        self,
        experiment: Experiment,
        target: Target | None = None,
        directions: Directions | None = None,
        score: Score | None = None,
    ) -> None:
        self.experiment, self.target = experiment, target or Target(experiment.network)
        self._directions, self._score = directions, score
        # A model gives no output before its first step.
        self._first = int(self.target.name == "output")
        self.long = experiment.long("test")
        self.restarts = experiment.tests(TEST_RUNS, NUDGES[0])
        self._long = self._case(self.long)
        self._main = self._long if experiment.where == "trials" else self._case(self.restarts)
        self._nudged = {
            nudge: self._case(experiment.restarts("test", RUNS_PER_CHANGE, nudge))
            for nudge in NUDGES
        }
        variations = experiment.variations(RUNS_PER_CHANGE)
        self._varied = {name: self._case(runs) for name, runs in variations.items()}
        self._outputs = self._observe(self.restarts.states, self.restarts)
        self._lasting, self._late = self._long, slice(None)
        if not experiment.is_driven and experiment.fate.verdict != "divergent":
            settled = experiment.settings.network.settling_steps
            self._lasting = self._case(experiment.run(experiment.own_start[None], 3 * settled))
            self._late = slice(settled, None)
        self._whole = None
        if experiment.is_driven and self._outputs.size and (score or experiment.where == "trials"):
            runs = experiment.whole("test")
            self._whole = self._case(runs), self._observe(runs.states, runs)

    def measure(self, system: Equations, basis: Basis, output: Expansion | None = None) -> Fidelity:
        is_printed = output is not None and self.target.scales is not None

        def run(case: _Case) -> torch.Tensor:
            starts = basis.encode(case.runs.states[:, 0])
            return system.run(starts, case.drives.shape[1], case.drives)

        def outputs(case: _Case, x: torch.Tensor, is_printed: bool = is_printed) -> np.ndarray:
            if is_printed and output is not None:
                return output(x, led_to(case.drives)).numpy()
            return self._observe(basis.decode(x).numpy(), case.runs)

        def compared(case: _Case, x: torch.Tensor | None = None) -> np.ndarray:
            x = run(case) if x is None else x
            if self.target.scales is None:
                return basis.decode(x).numpy()
            return outputs(case, x)[:, 1:] / self.target.scales / case.spreads

        def error_of(case: _Case) -> float:
            is_empty = not len(case.runs.states)
            return np.nan if is_empty else float(errors_per_run(case.truth, compared(case)).mean())

        main, x = self._main, run(self._main)
        truth, ours, steps = main.truth, compared(main, x), x.shape[1]
        error, coordinates = (
            float(errors_per_run(truth, ours).mean()),
            basis.encode(main.runs.states),
        )
        kept = self.target.view(self._nearest(basis, main.runs.states), main.runs.inputs)
        reduction = min(
            float(errors_per_run(truth, kept[:, self._first :] / main.spreads).mean()), error
        )
        answers = outputs(main, x) if self._outputs.size else None
        long = ours if self._long is main else compared(self._long)
        lasting = long if self._lasting is self._long else compared(self._lasting)
        heard, played = (
            (self._lasting, lasting) if len(self.experiment.late) else (self._long, long)
        )
        choices = scores = None
        ahead = truth[:, 1 - self._first :]
        if self._whole is not None:
            case, theirs = self._whole
            choices, scores = self._on_the_task(case.runs, theirs, outputs(case, run(case)))
        return Fidelity(
            error=error,
            steps=steps,
            lost_to_reduction=reduction,
            lost_to_equations=error - reduction,
            diverged_share=float(x[:, -1, 0].isnan().double().mean()),
            error_by_horizon={
                h: float(errors_per_run(ahead[:, :h], ours[:, 1 - self._first :][:, :h]).mean())
                for h in (*HORIZONS, steps - 1)
                if h < steps
            },
            error_by_nudge={nudge: error_of(case) for nudge, case in self._nudged.items()},
            long_run_error=float(errors_per_run(self._long.truth, long).mean()),
            long_run_steps=self.long.states.shape[1],
            output_error=None if answers is None else self._output_error(answers),
            attractor_distance=self._attractor_distance(self._lasting.truth, lasting),
            spectrum_overlap=_overlap(heard.truth.states, played),
            region={
                name: (float(own.min()), float(own.max()))
                for name, own in zip(system.names, coordinates.flatten(0, 1).T, strict=True)
            },
            target=self.target.name,
            output_equation_error=self._output_error(outputs(main, x, True)) if output else None,
            where=self.experiment.where,
            error_by_output={} if answers is None else self._errors_by_output(answers),
            error_by_inputs={name: error_of(case) for name, case in self._varied.items()},
            choices=choices,
            scores=scores,
        )

    def _case(self, runs: Runs) -> _Case:
        drives = torch.from_numpy(runs.inputs)
        values = self.target.view(runs.states, runs.inputs)[:, self._first :]
        spreads = np.ones(1)
        if self._first and len(values):
            spreads = values.std((0, 1)).clip(LEAST_SPREAD)
        truth = Runs(values / spreads, runs.inputs)
        return _Case(runs, truth, self._directions(drives) if self._directions else drives, spreads)

    def _on_the_task(
        self, runs: Runs, theirs: np.ndarray, ours: np.ndarray
    ) -> tuple[float | None, tuple[float, float] | None]:
        choices, network = share_of_choices(theirs[:, -1], ours[:, -1]), self.experiment.network
        if (score := self._score) is None:
            return choices, None
        first, second = (scored(score, network, y, runs.inputs) for y in (theirs, ours))
        return choices, (first, second)

    def _output_error(self, outputs: np.ndarray) -> float:
        real, ours = (y[:, self._first :].reshape(-1, y.shape[2]) for y in (self._outputs, outputs))
        return unexplained(real, ours)

    def _errors_by_output(self, outputs: np.ndarray) -> dict[str, float]:
        """As in `errors_per_run`, a step that has diverged misses twice the variance."""
        real, names = self._outputs[:, self._first :], self.experiment.network.output_names
        variances, squares = real.var((0, 1)), (real - outputs[:, self._first :]) ** 2
        errors = np.where(np.isfinite(squares), squares / variances, 2.0).mean((0, 1))
        varies = variances**0.5 > 1e-12 * np.abs(real).max((0, 1))
        return {names[k]: float(errors[k]) for k in np.flatnonzero(varies)}

    def _nearest(self, basis: Basis, states: np.ndarray) -> np.ndarray:
        """The nearest states, in the target's metric, that the coordinates can express."""
        encoder = basis.decoder.pinverse()
        if self.target.metric is not None:
            root = torch.from_numpy(self.target.metric)
            encoder = root @ (basis.decoder @ root).pinverse()
        return basis.decode((torch.from_numpy(states) - basis.mean) @ encoder).numpy()

    def _attractor_distance(self, truth: Runs, predicted: np.ndarray) -> float:
        """By exact assignment, which at this size is faster than a converged Sinkhorn estimate."""
        theirs, ours = (x[:, self._late].reshape(-1, x.shape[2]) for x in (truth.states, predicted))
        variance = max(self._long.truth.variance, theirs.var(0).sum())
        return wasserstein(theirs, ours, CLOUD_POINTS) / variance

    def _observe(self, states: np.ndarray, runs: Runs) -> np.ndarray:
        network = self.experiment.network
        if not network.output_names:
            return np.empty(0)
        inputs = led_to(torch.from_numpy(runs.inputs))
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
