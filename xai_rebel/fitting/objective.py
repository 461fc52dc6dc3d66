"""What the search asks of a problem."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xai_rebel.core import rollout
from xai_rebel.core.arrays import Array
from xai_rebel.core.kernels import Programs
from xai_rebel.core.library import Library
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.settings import Settings


class Linearisation(NamedTuple):
    """The Gauss-Newton model of each candidate's loss, with the nuisance solved for.

    Columns are the parameters of a candidate's support, in order, padded with zeros. With
    v = (1, −δ) for a step δ in them, the loss becomes about vᵀ gram v, provided that the nuisance
    moves by response @ v.
    """

    loss: np.ndarray  # (candidate,) before any step; not finite if the model diverges
    gram: np.ndarray  # (candidate, 1 + column, 1 + column)
    response: np.ndarray  # (candidate, nuisance, 1 + column)

    def take(self, members: np.ndarray) -> Linearisation:
        return Linearisation(*(values[members] for values in self))


class Loss(ABC):
    """A sum of squares to be lowered, which is all that the solver needs. Subclasses are frozen."""

    settings: Settings

    @property
    @abstractmethod
    def first_damping(self) -> float:
        """Marquardt's λ at the start of a fit: large where the loss is far from quadratic."""

    @property
    @abstractmethod
    def weight_count(self) -> int:
        """The parameters after these are shapes, which must stay positive."""

    @property
    def resolution(self) -> float:
        """A fall of the loss below this is never worth a step."""
        return 1e-3 * self.settings.solver.exact

    @abstractmethod
    def losses(self, candidates: Candidates) -> np.ndarray:
        """`(candidate,)`; not finite where a model diverges."""

    @abstractmethod
    def linearise(self, candidates: Candidates, damping: np.ndarray) -> Linearisation:
        """`damping` is each candidate's λ, for a nuisance whose steps must be held back too."""

    @abstractmethod
    def work(self, columns: np.ndarray) -> np.ndarray:
        """About how many numbers a linearisation in so many columns computes.

        Budgets count these and not seconds, so that a result does not depend on the machine.
        """

    def launch_size(self, columns: int) -> tuple[int, int]:
        """The threads and numbers that one candidate's linearisation could give a GPU."""
        return 0, 0


class Objective(Loss):
    """The runs to reproduce with a library's terms, and the metric in which a miss is measured."""

    library: Library

    @property
    def weight_count(self) -> int:
        return self.library.weight_count

    @property
    def nuisance_count(self) -> int:
        return 0

    def independent_samples(self, model: Candidates) -> float:
        """How many independent observations a model's residuals amount to, if they are noise."""
        return np.inf

    def promising(self, model: Candidates, count: int) -> np.ndarray:
        """An `(equation, term)` mask of about `count` weights that may be worth adding."""
        return np.ones_like(self.library.weights(model.support))

    def distances(self, candidates: Candidates) -> np.ndarray:
        """`(candidate,)`: how far each model's attractor is from the true one, if that counts."""
        return np.zeros(len(candidates))

    def warm_ups(self) -> Sequence[Objective]:
        """Easier objectives, to be fitted in turn by a start that is too rough for this one."""
        return ()

    def adopt(self, candidates: Candidates, source: Objective | None) -> Candidates:
        """Models that were fitted to `source`, or to nothing yet, as starts for this objective."""
        return candidates


def compiled(library: Library, candidates: Candidates) -> tuple[Programs, np.ndarray]:
    """The models as the kernels take them: their programs, and `(candidate, column)` parameters."""
    programs = [library.program(np.flatnonzero(support)) for support in candidates.support]
    return rollout.stacked(programs), candidates.in_support(candidates.parameters)


def term_values(
    library: Library,
    parameters: np.ndarray,
    terms: np.ndarray,
    states: Array,
    times: Array,
    inputs: Array,
) -> Array:
    """The masked terms as `(sample, term)`, with the shapes of these parameters."""
    weights = np.zeros((len(library.names), len(terms)), bool)
    weights[0] = terms
    columns = library.columns(weights)
    shapes = parameters[columns[terms.sum() :]]
    return rollout.evaluate_terms(library.program(columns), shapes, states, times, inputs)
