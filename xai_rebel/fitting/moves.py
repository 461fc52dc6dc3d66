"""What dropping, adding and swapping terms would do, foreseen from one linearisation.

All of it follows from the sweep operator (Goodnight 1979). Let S be the Gram matrix of (residual,
columns), swept on the columns in use. Then S₀₀ is the least-squares loss, and sweeping any column
k, which drops it if it is in use and adds it if not, changes the loss by −S₀ₖ² / Sₖₖ. For a drop
that is the saliency of Optimal Brain Surgeon (Hassibi and Stork 1993).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xai_rebel.core.library import Library
from xai_rebel.fitting.criterion import Criterion
from xai_rebel.fitting.objective import Objective
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.solver import LEAST_DAMPING, marquardt_step, moved
from xai_rebel.fitting.sweeps import sweep

NO_TERM = -1
# A swap's loss is a difference of numbers as large as the drop's. This share of them is rounding.
ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class Moves:
    """The neighbours of one fitted model. `losses[i, j]` drops `drops[i]` and adds `adds[j]`.

    Both lists hold indices of weights, and end in NO_TERM. `gram` and `response` are a
    Linearisation's in the parameters `columns`, which include the model's own.
    """

    library: Library
    model: Candidates
    columns: np.ndarray
    gram: np.ndarray
    response: np.ndarray

    @classmethod
    def of(cls, objective: Objective, model: Candidates, offered: np.ndarray) -> Moves | None:
        """With the `(equation, term)` weights that may be added. None if the model diverges."""
        library = objective.library
        support = library.support(library.weights(model.support) | offered)
        widened = Candidates(model.parameters, support, model.nuisance, model.loss)[None]
        local = objective.linearise(widened, np.zeros(1))
        if not np.isfinite(local.loss[0]):
            return None
        columns, curvature = np.flatnonzero(support), local.gram[0].diagonal()[1:]
        # Offered terms may be undefined on the run, or have no effect on it.
        is_usable = np.isfinite(curvature) & (curvature > 0) & (columns < library.weight_count)
        is_kept = model.support[columns] | is_usable
        kept = np.append(0, 1 + np.flatnonzero(is_kept))
        gram, response = local.gram[0][np.ix_(kept, kept)], local.response[0][:, kept]
        return cls(library, model, columns[is_kept], np.where(np.isfinite(gram), gram, 0), response)

    @cached_property
    def drops(self) -> np.ndarray:
        return np.append(self.columns[self._is_used & self._is_weight], NO_TERM)

    @cached_property
    def adds(self) -> np.ndarray:
        return np.append(self.columns[~self._is_used], NO_TERM)

    @property
    def variances(self) -> np.ndarray:
        """Of the parameters in use, per unit of residual variance: the diagonal of H⁻¹."""
        return (-self._swept.diagonal()[1:] / self._norms**2)[self._is_used]

    @cached_property
    def losses(self) -> np.ndarray:
        S = self._swept
        drops, adds = (1 + np.searchsorted(self.columns, k[:-1]) for k in (self.drops, self.adds))
        # One sweep for the drop, carried out only on the entries that the addition then needs.
        reach = np.append(-1 / S[drops, drops], 0.0)[:, None]
        weights = np.append(S[0, drops], 0.0)[:, None]
        overlap = np.zeros((len(drops) + 1, len(adds) + 1))
        overlap[:-1, :-1] = S[np.ix_(drops, adds)]
        gradient = np.append(S[0, adds], 0.0) + overlap * weights * reach
        curvature = np.append(S[adds, adds].clip(0), 0.0) + overlap**2 * reach + LEAST_DAMPING
        rise = weights**2 * reach
        change = rise - gradient**2 / curvature
        return S[0, 0] + np.where(np.abs(change) < ROUNDING * rise, 0.0, change)

    def scores(self, criterion: Criterion) -> np.ndarray:
        """The foreseen score of every neighbour, laid out as `losses`."""
        library, prices, support = self.library, criterion.prices, self.model.support
        users = library.weights(support).sum(0) @ library.uses_shape
        shape_prices = prices[library.weight_count :]

        def price(weights: np.ndarray, with_shapes: np.ndarray) -> np.ndarray:
            shapes = library.uses_shape[weights[:-1] % len(library.terms)] & with_shapes
            return np.append(prices[weights[:-1]] + shapes @ shape_prices, 0.0)

        saved, paid = price(self.drops, users == 1), price(self.adds, users == 0)
        counts = support.sum() - (self.drops != NO_TERM)[:, None] + (self.adds != NO_TERM)
        costs = prices @ support - saved[:, None] + paid + criterion.crowding(counts)
        return criterion.misfit(self.losses) + costs

    def supports(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """`(neighbour, parameter)` for these cells of `losses`."""
        weights = np.zeros((len(rows), self.library.weight_count + 1), bool)
        weights[:, :-1] = self.model.support[: self.library.weight_count]
        weights[np.arange(len(rows)), self.drops[rows]] = False
        weights[np.arange(len(rows)), self.adds[columns]] = True
        return self.library.support(self.library.weights(weights))

    def thresholded(self, criterion: Criterion, thresholds: np.ndarray, most: int) -> np.ndarray:
        """Supports `(proposal, parameter)` for `(proposal, equation)` thresholds.

        A term stays or enters if it lowers the misfit by more than its price times its equation's
        threshold. The best such change is made in turn, `most` times at most (Efroymson 1960).
        """
        library, every = self.library, np.arange(len(thresholds))
        equations = np.minimum(self.columns // len(library.terms), len(library.names) - 1)
        prices = thresholds[:, equations] * criterion.prices[self.columns]
        S, is_used = (
            np.tile(self._swept, (len(every), 1, 1)),
            np.tile(self._is_used, (len(every), 1)),
        )
        for _ in range(most):
            pivots = np.einsum("pii->pi", S)[:, 1:]
            is_sound = self._is_weight & np.where(is_used, pivots < 0, pivots > ROUNDING)
            losses = S[:, :1, 0] - S[:, 0, 1:] ** 2 / np.where(is_sound, pivots, np.inf)
            gains = criterion.misfit(S[:, :1, 0]) - criterion.misfit(losses)
            gains = np.where(is_sound, gains + np.where(is_used, prices, -prices), 0.0)
            going = every[gains.max(1, initial=0.0) > 0]
            if not len(going):
                break
            chosen = gains[going].argmax(1)
            for proposal, column in zip(going, chosen, strict=True):
                sweep(S[proposal], 1 + column)
            is_used[going, chosen] ^= True
        weights = np.zeros((len(every), len(self.model.support)), bool)
        weights[:, self.columns] = is_used
        return library.support(library.weights(weights))

    def eliminated(self, counts: np.ndarray) -> np.ndarray:
        """Supports `(count, parameter)` after dropping the least needed term so many times."""
        S, is_left = self._swept.copy(), self._is_used & self._is_weight
        weights = np.zeros((counts.max(), len(self.model.support)), bool)
        for own in weights:
            left = 1 + np.flatnonzero(is_left)
            drop = left[np.argmin(S[0, left] ** 2 / np.abs(S[left, left]))]
            sweep(S, drop)
            is_left[drop - 1] = False
            own[self.columns] = is_left
        return self.library.support(self.library.weights(weights[counts - 1]))

    def replaced(self, weight: int, others: np.ndarray, count: int) -> np.ndarray:
        """`(count, 2)`: the loss without this weight and with it, as the best `others` enter."""
        places = np.searchsorted(self.columns, [weight, *np.intersect1d(others, self.adds)])
        kept, losses = np.append(0, 1 + places), []
        S = self._swept[np.ix_(kept, kept)]
        sweep(S, 1)
        for _ in range(count):
            pivots = S.diagonal()[2:]
            falls = S[0, 2:] ** 2 / np.where(pivots > ROUNDING, pivots, np.inf)
            if falls.max(initial=0.0) > 0:
                sweep(S, 2 + falls.argmax())
            losses.append((S[0, 0], S[0, 0] - S[0, 1] ** 2 / max(S[1, 1], LEAST_DAMPING)))
        return np.array(losses)

    def neighbours(self, supports: np.ndarray) -> Candidates:
        """Models on these supports, their other parameters making up for the terms that left."""
        model, count = self.model, len(supports)
        is_free = supports[:, self.columns]
        kept = np.flatnonzero(is_free.any(0) | self._is_used)
        is_free, columns, rows = is_free[:, kept], self.columns[kept], np.append(0, 1 + kept)
        gram = self.gram[np.ix_(rows, rows)]
        # The dropped weights go to zero, which gives a new residual for the free ones to fit.
        forced = np.where(is_free | ~self._is_weight[kept], 0.0, -model.parameters[columns])
        residual = np.hstack([np.ones((count, 1)), -forced])
        grams = np.tile(gram, (count, 1, 1))
        grams[:, 0] = grams[:, :, 0] = residual @ gram
        grams[:, 0, 0] = (grams[:, 0] * residual).sum(1)
        grams[:, 1:] *= is_free[:, :, None]
        grams[:, :, 1:] *= is_free[:, None, :]
        free_step, losses = marquardt_step(grams, np.full(count, LEAST_DAMPING))
        step = np.zeros(supports.shape)
        step[:, columns] = forced + free_step
        parameters = moved(model.parameters, step, self.library.weight_count)
        self.library.weights(parameters)[:] *= self.library.weights(supports)
        shift = np.hstack([residual[:, :1], -step[:, columns]]) @ self.response[:, rows].T
        return Candidates(parameters, supports, model.nuisance + shift, losses)

    @cached_property
    def _is_used(self) -> np.ndarray:
        return self.model.support[self.columns]

    @cached_property
    def _is_weight(self) -> np.ndarray:
        return self.columns < self.library.weight_count

    @cached_property
    def _norms(self) -> np.ndarray:
        curvature = self.gram.diagonal()[1:]
        return np.sqrt(np.where(curvature > 0, curvature, 1.0))

    @cached_property
    def _swept(self) -> np.ndarray:
        """For unit columns. Row 0 holds the least-squares weights of the columns in use."""
        norms, used = np.append(1.0, self._norms), 1 + np.flatnonzero(self._is_used)
        gram = self.gram / np.outer(norms, norms)
        # All columns in use at once. With H⁻¹ = R Rᵀ, what is subtracted stays a square.
        sizes, directions = np.linalg.eigh(gram[np.ix_(used, used)])
        root = directions / np.sqrt(np.maximum(sizes, LEAST_DAMPING))
        overlap = root.T @ gram[used]
        S = gram - overlap.T @ overlap
        S[used] = root @ overlap
        S[used, 0] += (self.model.parameters[self.columns] * self._norms)[self._is_used]
        S[:, used] = S[used].T
        S[np.ix_(used, used)] = -root @ root.T
        return S
