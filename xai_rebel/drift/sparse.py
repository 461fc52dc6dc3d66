"""Sparse equations for stochastic data, chosen and fitted by the filter's likelihood."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy
import torch

from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.library import Library
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.drift.annealing import anneal, loose_noise
from xai_rebel.drift.filters import check_match
from xai_rebel.drift.holdout import HeldOut, hold_out
from xai_rebel.drift.likelihood import Likelihood
from xai_rebel.drift.mode import Estimate, climb
from xai_rebel.drift.observations import Noise, Observations, checked_noise, observe

# Each term's prior allows it this many times the typical rate of change, so it barely binds.
VAGUENESS = 30.0
TRIED_MOVES = 3
MOST_WEIGHTS = 300


@dataclass(frozen=True, repr=False)
class SparseDrift:
    """Equations with the standard errors of their weights, `(term, equation)` like them."""

    system: Equations
    standard_errors: np.ndarray
    log_likelihood: float
    noise: Noise
    held_out: HeldOut | None

    def sides(self, digits: int = 17) -> list[sympy.Expr]:
        """dx/dt for a flow, the next state for a map."""
        system, terms = self.system, self.system.expansion.library.terms
        return [
            sum(sympy.Float(w, digits) * term for w, term in zip(row, terms, strict=True) if w)
            + sympy.Symbol(name) * int(system.kind == "map")
            for name, row in zip(system.names, system.expansion.weights.T.tolist(), strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        system = self.system
        return plain(
            {
                "format": FORMAT,
                "kind": system.kind,
                "dt": system.dt,
                "variables": system.names,
                "inputs": system.input_names,
                "equations": [str(side) for side in self.sides()],
                "terms": [str(term) for term in system.expansion.library.terms],
                "standard_errors": self.standard_errors,
                "log_likelihood": self.log_likelihood,
                "held_out": self.held_out,
                **self.noise._asdict(),
            }
        )

    def __str__(self) -> str:
        left = "d{}/dt" if self.system.kind == "flow" else "next {}"
        pairs = zip(self.system.names, self.sides(4), strict=True)
        levels = (f"{name} {np.round(v, 4).tolist()}" for name, v in self.noise._asdict().items())
        lines = [f"{left.format(name)} = {side}" for name, side in pairs]
        lines.append(f"Log-likelihood {self.log_likelihood:.1f} with {' and '.join(levels)}.")
        return "\n".join([*lines, str(self.held_out or "No samples were held out.")])

    __repr__ = __str__


def sparse_drift(
    y: Any,
    dt: float | None = None,
    *,
    equations: Equations | None = None,
    degree: int = 3,
    select: bool = True,
    observation_std: Any = None,
    diffusion: Any = None,
    readout: Any = None,
    times: Any = None,
    inputs: Any = None,
    names: list[str] | None = None,
    holdout: float = 0.2,
) -> SparseDrift:
    """Refines `equations`, or else finds a polynomial flow of at most `degree`, on noisy samples.

    With `select`, terms are dropped, added and swapped within the library while that lowers BIC.
    The other arguments are those of `infer_drift`.
    """
    data = as_trajectories(y, dt, times=times, inputs=inputs, names=names)
    observed = observe(data, equations.kind if equations else "flow", readout)
    if reason := observed.shortage():
        raise InputError(f"The column {reason}")
    states = observed.rough_states()
    observed = replace(observed, start_mean=states.mean(0), start_std=observed.spread())
    if equations is None:
        library = _polynomials(observed, degree)
        weights, used = library.blank(), np.ones(library.weight_count, bool)
    else:
        check_match(equations, observed)
        library, weights = equations.expansion.library, equations.expansion.parameter_vectors()
        used = weights != 0
    given, std = checked_noise(observed, diffusion, observation_std), _vague_std(observed, library)

    def fit(samples: Observations) -> tuple[np.ndarray, Estimate]:
        support = _Support(library, samples, std)
        kept = np.flatnonzero(used)
        estimate = anneal(support.at(kept, weights, loose_noise(samples, given)), given).estimate
        for _ in range(2 * select):  # the second time with the noise levels of a sparse model
            kept, estimate = support.improved(kept, estimate)
            estimate = anneal(estimate, given).estimate
        return kept, estimate

    held_out = hold_out(observed, holdout, lambda early: fit(early)[1])
    kept, estimate = fit(observed)
    errors = estimate.std * np.linalg.norm(estimate.spread(), axis=1)
    found, doubts = (_spread_out(library, kept, v) for v in (estimate.weights, errors))
    expansion = Expansion.from_parameters(library, found)
    start, scale = estimate.first_state(), observed.spread()
    return SparseDrift(
        Equations(expansion, observed.kind, data.dt, start, scale),
        library.weights(doubts)[:, library.weights(found).any(0)].T,
        estimate.log_likelihood,
        estimate.noise,
        held_out,
    )


@dataclass(frozen=True)
class _Support:
    """Searches the subsets of a library's weights, which are named by their sorted columns."""

    library: Library
    observed: Observations
    std: np.ndarray

    def at(
        self, kept: np.ndarray, weights: np.ndarray, noise: Noise, substeps: int = 1
    ) -> Estimate:
        likelihood = Likelihood(self.library.program(kept), self.observed, substeps=substeps)
        return Estimate(likelihood, weights[kept], self.std[kept], noise)

    def improved(self, kept: np.ndarray, best: Estimate) -> tuple[np.ndarray, Estimate]:
        """Ranks all neighbours by the Gauss-Newton model, and refits only the first few."""
        price = np.log((~np.isnan(self.observed.values())).sum()) / 2
        everything, settings = np.arange(len(self.std)), (best.noise, best.likelihood.substeps)
        while True:
            weights = _spread_out(self.library, kept, best.weights)
            score, information = self.at(everything, weights, *settings).quadratic
            pull = self.std * (score + information @ weights)
            precision = information * self.std * self.std[:, None] + np.eye(len(pull))
            for columns, coefficients in _neighbours(kept, precision, pull, price):
                guess = _spread_out(self.library, columns, self.std[columns] * coefficients)
                rival = climb(self.at(columns, guess, *settings), 10)
                if rival.log_density - best.log_density > price * (len(columns) - len(kept)) + 0.1:
                    kept, best = columns, rival
                    break
            else:
                return kept, best


def _neighbours(
    kept: np.ndarray, precision: np.ndarray, pull: np.ndarray, price: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The most promising supports one drop, addition or swap away, with their coefficients."""

    def solved(columns: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.linalg.solve(precision[np.ix_(columns, columns)], right[columns])

    gains, absent = {}, np.setdiff1d(np.arange(len(pull)), kept)
    for base in (kept, *(np.delete(kept, k) for k in range(len(kept)))):
        mode, links = solved(base, pull), precision[:, absent]
        gain = mode @ pull[base] / 2 - price * len(base)
        if 0 < len(base) < len(kept):
            gains[tuple(base)] = gain
        fresh = precision[absent, absent] - (solved(base, links) * links[base]).sum(0)
        extra = (pull[absent] - mode @ links[base]) ** 2 / (2 * fresh.clip(1.0)) - price
        for k in np.argsort(-extra)[:TRIED_MOVES]:
            gains[tuple(np.union1d(base, [absent[k]]))] = gain + extra[k]
    ranked = map(np.array, sorted(gains, key=gains.__getitem__, reverse=True)[:TRIED_MOVES])
    return [(columns, solved(columns, pull)) for columns in ranked]


def _spread_out(library: Library, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    weights = library.blank()
    weights[columns] = values
    return weights


def _polynomials(observed: Observations, degree: int) -> Library:
    names, inputs = observed.names(), observed.data.input_names
    if np.linalg.matrix_rank(observed.readout) < observed.size:
        raise InputError("Terms in unobserved variables cannot be found: pass equations to refine.")
    factors = (sympy.S.One, *map(sympy.Symbol, names + inputs))
    if degree < 1 or len(names) * math.comb(len(factors) + degree - 1, degree) > MOST_WEIGHTS:
        raise InputError(
            f"Degree {degree} in {len(factors) - 1} variables is out of reach: choose one from 1 "
            f"that gives at most {MOST_WEIGHTS} weights, or pass equations to refine."
        )
    products = itertools.combinations_with_replacement(factors, degree)
    return Library(names, inputs, [sympy.Mul(*product) for product in products])


def _vague_std(observed: Observations, library: Library) -> np.ndarray:
    data = observed.data
    states = torch.from_numpy(observed.rough_states() + observed.hidden() * observed.spread())
    times = torch.cat([data.time_of(trial) for trial in range(len(data))])
    terms = library.features(states, torch.cat(data.inputs), times).numpy()
    sizes = np.sqrt(np.nan_to_num(terms**2, posinf=0.0).mean(0))
    rates = observed.per_state(observed.jumps()) / observed.interval
    return VAGUENESS * np.outer(rates, 1 / np.where(sizes > 0, sizes, 1.0)).ravel()
