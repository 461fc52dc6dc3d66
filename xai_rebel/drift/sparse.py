"""Sparse equations for stochastic data, chosen and fitted by the filter's likelihood."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy
import torch

from xai_rebel.core import printing
from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.library import Library
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.terms import polynomials
from xai_rebel.core.threads import single_threaded_blas
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.drift import outliers
from xai_rebel.drift.filters import check_match
from xai_rebel.drift.holdout import HeldOut, check_share, hold_out, summary
from xai_rebel.drift.mode import Estimate
from xai_rebel.drift.observations import Noise, Observations, checked_noise, observe
from xai_rebel.drift.selection import Model, SupportSearch, by_weight
from xai_rebel.fitting.confirmation import describe_gap, solver_gap
from xai_rebel.fitting.interpolation import describe_inputs, look_smooth
from xai_rebel.fitting.outliers import Outlier, describe_outliers, listed
from xai_rebel.fitting.settings import Settings

MOST_WEIGHTS = 300


@dataclass(frozen=True, repr=False)
class SparseDrift:
    """Equations with the standard errors of their weights, `(term, equation)` like them."""

    system: Equations
    standard_errors: np.ndarray
    log_likelihood: float
    noise: Noise
    held_out: HeldOut | None
    solver_gap: float | None = None
    outliers: tuple[Outlier, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        system = self.system
        return plain(
            {
                "format": FORMAT,
                "kind": system.kind,
                "dt": system.dt,
                "variables": system.names,
                "inputs": system.input_names,
                "equations": printing.sides(system),
                "terms": [
                    printing.term_text(term, None) for term in system.expansion.library.terms
                ],
                "standard_errors": self.standard_errors,
                "log_likelihood": self.log_likelihood,
                "held_out": self.held_out,
                "solver_gap": self.solver_gap,
                "outliers": self.outliers,
                "smooth_inputs": system.smooth_inputs,
                **self.noise._asdict(),
            }
        )

    def __str__(self) -> str:
        scores = summary(self.log_likelihood, self.held_out, self.noise._asdict())
        notes = describe_inputs(self.system) + describe_outliers(self.outliers)
        return "\n".join(
            printing.lines(self.system) + scores + notes + describe_gap(self.solver_gap)
        )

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
    settings: Settings | None = None,
) -> SparseDrift:
    """Refines `equations`, or else finds a polynomial flow of at most `degree`, on noisy samples.

    With `select`, terms are dropped, added and swapped within the library while that lowers the
    extended BIC. The other arguments are those of `infer_drift`.
    """
    data = as_trajectories(y, dt, times=times, inputs=inputs, names=names)
    observed = observe(data, equations.kind if equations else "flow", readout)
    observed.require_enough()
    check_share(holdout)
    settings, values = settings or Settings(), observed.values()
    suspects = outliers.suspects(observed, settings.data)
    observed = observed.without(suspects)
    states = observed.rough_states()
    observed = replace(observed, start_mean=states.mean(0), start_std=observed.spread())
    if equations is None:
        library = _polynomials(observed, degree)
        weights, starts = library.blank(), [np.arange(library.weight_count)]
        # Where the data say little, the full library overfits beyond repair: also grow from lines.
        linear = [sympy.total_degree(term) <= 1 for term in library.terms]
        starts += [np.flatnonzero(np.tile(linear, observed.size))] * (degree > 1)
    else:
        check_match(equations, observed)
        library, weights = equations.expansion.library, equations.expansion.parameter_vectors()
        starts = [np.flatnonzero(weights)]
        if not weights.any():
            raise InputError("The equations have no terms to refine: leave them out.")
    given = checked_noise(observed, diffusion, observation_std)
    std = settings.drift.vagueness * _typical_weights(observed, library)

    fits: list[Model] = []
    smooth = np.flatnonzero(look_smooth([u.numpy() for u in data.inputs], settings.data))
    observed = replace(observed, smooth_inputs=tuple(smooth.tolist() * (observed.kind == "flow")))

    def fit(samples: Observations) -> Estimate:
        """Each fit goes on from the last, which saw only some of its samples."""
        search = SupportSearch(library, samples, std, given, settings)
        if fits:
            models = [search.carried(fits[-1])]
        else:
            models = [search.fitted(start, weights) for start in (starts if select else starts[:1])]
        fits.append(min(map(search.improved, models), key=search.score) if select else models[0])
        return fits[-1].estimate

    with single_threaded_blas(), np.errstate(all="ignore"):
        searched = settings.drift.searched_samples
        if select and len(states) > 2 * searched:
            # A long record only has to correct the terms that its beginning gives.
            with suppress(InputError):
                (beginnings := observed.beginnings(searched)).require_enough()
                fit(beginnings)
        held_out = hold_out(observed, holdout, fit)
        faulty = outliers.faulty(fit(observed), values, settings.data)
        observed = observed.with_values(values).without(faulty)
        if (faulty != suspects).any():
            fit(observed)
        for column in observed.smooth_inputs:
            others = tuple(k for k in observed.smooth_inputs if k != column)
            fit(held := replace(observed, smooth_inputs=others))
            score = SupportSearch(library, observed, std, given, settings).score
            if score(fits[-1]) < score(fits[-2]):
                observed = held
            else:
                fits.pop()
        kept, estimate = fits[-1]
    errors = estimate.std * np.linalg.norm(estimate.spread(), axis=1)
    found, doubts = (by_weight(library, kept, v) for v in (estimate.weights, errors))
    expansion = Expansion.from_parameters(library, found)
    start, scale = estimate.first_state(), observed.spread()
    smooth_inputs = [data.input_names[k] for k in observed.smooth_inputs]
    system = Equations(expansion, observed.kind, data.dt, start, scale, smooth_inputs)
    return SparseDrift(
        system,
        library.weights(doubts)[:, library.weights(found).any(0)].T,
        estimate.log_likelihood,
        estimate.noise,
        held_out,
        solver_gap(system, torch.from_numpy(states), torch.cat(data.inputs)),
        listed(data, np.arange(len(faulty)), faulty),
    )


def _polynomials(observed: Observations, degree: int) -> Library:
    names, inputs = observed.names(), observed.data.input_names
    if np.linalg.matrix_rank(observed.readout) < observed.size:
        raise InputError("Terms in unobserved variables cannot be found: pass equations to refine.")
    values = np.hstack([observed.rough_states(), torch.cat(observed.data.inputs).numpy()])
    library = polynomials(degree).offer(names, inputs, values, 1.0).library
    if library.weight_count > MOST_WEIGHTS:
        raise InputError(
            f"Degree {degree} gives {library.weight_count} weights, and the filter can search "
            f"{MOST_WEIGHTS}: lower the degree, or pass equations to refine."
        )
    return library


def _typical_weights(observed: Observations, library: Library) -> np.ndarray:
    """At which each term alone would give the typical rate of change."""
    data = observed.data
    states = torch.from_numpy(observed.rough_states() + observed.hidden() * observed.spread())
    times = torch.cat([data.time_of(trial) for trial in range(len(data))])
    terms = library.features(states, torch.cat(data.inputs), times).numpy()
    sizes = np.sqrt(np.nan_to_num(terms**2, posinf=0.0).mean(0))
    rates = observed.per_state(observed.jumps()) / observed.interval
    return np.outer(rates, 1 / np.where(sizes > 0, sizes, 1.0)).ravel()
