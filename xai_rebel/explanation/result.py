"""The result of `explain`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xai_rebel.analysis.by_condition import StabilityByCondition
from xai_rebel.analysis.comparison import Agreement, compare
from xai_rebel.analysis.records import FixedPoint
from xai_rebel.analysis.stability import Stability, stability, unlisted_fixed_points
from xai_rebel.analysis.verdict import LongRun
from xai_rebel.core import printing
from xai_rebel.core.data_fit import fit_entries
from xai_rebel.core.distances import spread_out
from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.front import OnAFront, TrustLevel
from xai_rebel.core.plain import plain
from xai_rebel.core.pod import Basis
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.explanation import wording
from xai_rebel.explanation.directions import Directions
from xai_rebel.explanation.fidelity import Fidelity
from xai_rebel.explanation.motifs.finding import claims, is_confirmed
from xai_rebel.explanation.motifs.motif import Motif
from xai_rebel.explanation.second_opinion import SecondOpinion, second_opinion
from xai_rebel.explanation.target import observed
from xai_rebel.explanation.verdict import Verdict
from xai_rebel.fitting.confirmation import solver_gap
from xai_rebel.networks.network import led_to
from xai_rebel.networks.prediction import predict_states

# Long enough for a haemodynamic response to a held state to level off.
HELD_STEPS = 64
VISITED_STATES = 1024


@dataclass(frozen=True)
class Reduced:
    """One model of the front: equations, their coordinates, and how they behave."""

    system: Equations
    basis: Basis
    fidelity: Fidelity
    fate: LongRun
    # The network's outputs from the coordinates after a step and the input of that step.
    output: Expansion | None = None
    # `(term, equation)`, for the model that was chosen: the share of resamples that keep a weight.
    firmness: Tensor | None = None

    def firmness_by_term(self) -> dict[str, dict[str, float]]:
        if self.firmness is None:
            return {}
        expansion, table = self.system.expansion, self.firmness
        return {
            name: {
                printing.term_text(expansion.library.terms[k]): float(table[k, equation])
                for k in expansion.weights[:, equation].nonzero()[:, 0].tolist()
            }
            for equation, name in enumerate(self.system.names)
        }

    @property
    def held_out_error(self) -> float:
        return self.fidelity.error

    def to_dict(self) -> dict[str, Any]:
        outputs = printing.sums(self.output) if self.output else []
        parts = {"basis": self.basis, "fidelity": self.fidelity, "fate": self.fate}
        more = {"start": self.system.start, "outputs": outputs, "firmness": self.firmness_by_term()}
        return plain(parts | more)


@dataclass(frozen=True, repr=False)
class Explanation(OnAFront[Reduced]):
    """A few equations that behave like a network, and the evidence on how far they do.

    Fates and stability are judged at the constant `input`: the median of the given inputs, or
    the commonest if they are one-hot.
    `runs` are test runs of the network, which the fit has not seen if the network is driven.
    If the inputs were reduced, `directions` takes those of the network to those of the equations.
    `conditions` holds a driven network's attractors in each condition of its task.
    """

    network: System
    network_fate: LongRun
    network_stability: Stability | None
    input: Tensor | None
    runs: Trajectories
    directions: Directions | None = None
    conditions: StabilityByCondition | None = None

    @property
    def outputs(self) -> list[str]:
        """Each output in the coordinates after a step and the inputs of that step."""
        return printing.sums(self.model.output) if self.model.output else []

    @property
    def output_labels(self) -> tuple[str, ...]:
        return tuple(map(self.label_of, self.network.output_names))

    def label_of(self, output: str) -> str:
        """An output's name for reading, where it must not pass for a coordinate."""
        is_clash = not set(self.network.output_names).isdisjoint(self.system.names)
        return f"output {output}" if is_clash else output

    @property
    def start(self) -> Tensor:
        """The coordinates at the beginning of a trial."""
        return self.system.start

    @property
    def input_encoder(self) -> Tensor:
        """`(channel or token, input)`: the equations' input is u @ it, or the token's row."""
        if self.directions is None:
            return torch.eye(len(self.system.input_names), dtype=torch.float64)
        return self.directions.matrix if self.directions.values is None else self.directions.values

    def encode_inputs(self, inputs: Tensor) -> Tensor:
        """From the network's `(..., input)` to the equations'."""
        return inputs if self.directions is None else self.directions(inputs)

    @property
    def reduced_runs(self) -> Trajectories:
        """The `runs` in the equations' coordinates and inputs."""
        runs, system = self.runs, self.system
        values = map(self.basis.encode, runs.states), map(self.encode_inputs, runs.inputs)
        states, inputs = map(tuple, values)
        return Trajectories(states, inputs, runs.dt, system.names, system.input_names)

    @property
    def basis(self) -> Basis:
        return self.model.basis

    @property
    def fidelity(self) -> Fidelity:
        return self.model.fidelity

    @property
    def verdict(self) -> dict[str, str]:
        return {"network": self.network_fate.verdict, "equations": self.model.fate.verdict}

    @property
    def trust_level(self) -> TrustLevel:
        return self._judged(None).level

    @property
    def trust(self) -> str:
        """Whether and where to trust the equations, and what they miss."""
        network, equations = self.network_stability, self.equations_stability
        if network and equations and self.agreement:
            return str(self._judged((network, equations, self.agreement)))
        return str(self._judged(None))

    def _judged(self, reports: tuple[Stability, Stability, Agreement] | None) -> Verdict:
        fates = self.network_fate.verdict, self.model.fate.verdict
        lacks_inputs = self.input is None and bool(self.network.input_names)
        return Verdict(self.fidelity, fates, reports, lacks_inputs)

    @property
    def firmness(self) -> dict[str, dict[str, float]]:
        """By coordinate and term, the share of resamples that keep it. Empty after `pick`."""
        return self.model.firmness_by_term()

    @cached_property
    def solver_gap(self) -> float | None:
        """How far an independent solver's steps from the runs lie from ours. A map has none."""
        runs = self.reduced_runs
        return solver_gap(self.system, torch.cat(runs.states), torch.cat(runs.inputs))

    @cached_property
    def equations_stability(self) -> Stability | None:
        if self.network_stability is None:
            return None
        # Shares can be compared only if both reports draw their starts alike.
        is_from_trials = self.network_stability.starts_from == "trials"
        visited = visited_by(self.runs) if is_from_trials else None
        encoded = None if visited is None else self.basis.encode(visited)
        held = None if self.input is None else self.encode_inputs(self.input)
        return stability(self.system, held, self.seed, visited=encoded)

    @cached_property
    def equations_conditions(self) -> StabilityByCondition | None:
        """The equations' attractors in the same conditions, from the same starts."""
        if self.conditions is None:
            return None
        return self.conditions.repeated_on(self.system, self.basis.encode, self.encode_inputs)

    def cross_checked(self, visited: Tensor | None) -> Explanation:
        """With the network's report made again, if the equations lead to fixed points it lacks."""
        report = self.network_stability
        if report is None or report.search.complete or self.equations_stability is None:
            return self
        if not (points := [point.state for point in self.equations_stability.fixed_points]):
            return self
        decoded = self.basis.decode(torch.from_numpy(np.array(points))).numpy()
        if not len(missed := unlisted_fixed_points(report, self.network, decoded)):
            return self
        guesses = np.vstack([missed, *(point.state for point in report.fixed_points)])
        report = stability(self.network, self.input, self.seed, visited=visited, guesses=guesses)
        return replace(self, network_stability=report)

    @cached_property
    def agreement(self) -> Agreement | None:
        if self.network_stability is None or self.equations_stability is None:
            return None
        # Under a held input a driven network may hardly move, so its driven runs set the scale.
        spread = max(
            self.network_stability.spread, float(torch.cat(self.runs.states).std(0).norm())
        )
        network = replace(self.network_stability, spread=spread)
        if self.fidelity.target == "output":  # which does not hold the equations to the other modes
            network = replace(network, fixed_points=tuple(map(self._seen, network.fixed_points)))
        return compare(network, self.equations_stability, self.basis.decode)

    def _seen(self, point: FixedPoint) -> FixedPoint:
        return replace(point, members=self.basis.decode(self.basis.encode(point.members)).numpy())

    @cached_property
    def motifs(self) -> tuple[Motif, ...]:
        """What the equations' parts do, as far as interventions on the network confirm it.

        There are none without stability reports, or for a network whose code was not saved.
        """
        if self.network_stability is None or self.trust_level == "untrusted":
            return ()
        try:
            return tuple(filter(is_confirmed, claims(self)))
        except InputError:
            return ()

    @cached_property
    def loadings(self) -> dict[str, dict[str, dict[str, float]]]:
        """How far each unit and observed channel moves when a coordinate rises by one."""
        tables = {"units": (self.network.names, self.basis.decoder)}
        if channels := getattr(self.network, "output_names", ()):
            held = self.basis.decoder[:, None].expand(-1, HELD_STEPS, -1)
            above, below = (
                observed(self.network, self.basis.mean + shift, self.input)[:, -1]
                for shift in (held, -held)
            )
            tables["channels"] = channels, (above - below) / 2
        return {
            level: {
                coordinate: dict(zip(labels, row, strict=True))
                for coordinate, row in zip(self.system.names, table.tolist(), strict=True)
            }
            for level, (labels, table) in tables.items()
        }

    def predict(self, starts: Any = None, steps: int | None = None, inputs: Any = None) -> Tensor:
        """The network's states `(trial, time, unit)` according to the equations, the start first.

        `inputs` mean what they do to `explain`, or are one constant. T inputs give T + 1 states.
        """
        return self._predicted(starts, steps, inputs)[0]

    def predict_output(
        self, starts: Any = None, steps: int | None = None, inputs: Any = None
    ) -> Tensor:
        """The outputs for the same prediction, so that `[:, 1:]` are the model's.

        They come from the output equation if the output is the target, and otherwise from the
        network's observation model.
        """
        states, given = self._predicted(starts, steps, inputs)
        if self.model.output is None or self.fidelity.target == "state":
            return observed(self.network, states, led_to(given))
        return self.model.output(self.basis.encode(states), self.encode_inputs(led_to(given)))

    def _predicted(self, starts: Any, steps: int | None, inputs: Any) -> tuple[Tensor, Tensor]:
        parts = self.network, self.system, self.basis
        return predict_states(*parts, starts, steps, inputs, self.directions)

    def second_opinion(self) -> SecondOpinion:
        """Where the equations leave the band of a Gaussian process on the same coordinates."""
        return second_opinion(self.reduced_runs, self.system)

    def to_dict(self) -> dict[str, Any]:
        reports = {
            "network": self.network_stability,
            "equations": self.equations_stability,
            "agreement": self.agreement,
        }
        by_condition = {"network": self.conditions, "equations": self.equations_conditions}
        return super().to_dict() | {
            "motifs": plain([motif.to_dict() for motif in self.motifs]),
            "trust": self.trust,
            "trust_level": self.trust_level,
            **fit_entries(self.network.data_fit),
            "input_encoder": plain(self.input_encoder),
            "solver_gap": plain(self.solver_gap),
            "verdict": self.verdict,
            "network": {
                "description": getattr(self.network, "description", ""),
                "fate": plain(self.network_fate),
            },
            "input": plain(self.input),
            "loadings": plain(self.loadings),
            "stability": {name: report and report.to_dict() for name, report in reports.items()},
            "conditions": {name: one and one.to_dict() for name, one in by_condition.items()},
        }

    def __str__(self) -> str:
        return wording.describe(self)


def visited_by(trials: Trajectories | None) -> Tensor | None:
    """A sample of the finite states of some trials, for `stability` to set out from."""
    if trials is None:
        return None
    each = -(-VISITED_STATES // len(trials))
    states = torch.cat([trial[spread_out(len(trial), each)] for trial in trials.states]).cpu()
    finite = states[states.isfinite().all(1)]
    return finite if len(finite) else None
