"""Checks sparse equations against a Gaussian process, which assumes no library of terms."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from xai_rebel.analysis.dynamics import thinned
from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.core.progress import report_progress
from xai_rebel.core.threads import single_threaded_blas
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.drift.posterior import DriftPosterior

BAND = 1.645  # standard deviations that hold 90%
# Noise-free runs make the band razor thin, so it is widened by this share of the typical change.
SLACK = 0.02
FEWEST_STEPS, FITTED_STEPS, JUDGED_STEPS = 30, 300, 1000
# Every fifth stretch of steps is kept from the Gaussian process, to score it on.
STRETCHES = 40


@dataclass(frozen=True)
class SecondOpinion:
    """The change that the equations give, beside the Gaussian process's, as `(point, variable)`.

    The errors are shares of the one-step change's variance, on steps kept from the Gaussian
    process. A large `process_error` means that no equations in these variables can do much better.
    """

    variables: tuple[str, ...]
    states: np.ndarray
    equations: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    process_error: float | None = None
    equations_error: float | None = None

    @property
    def excess(self) -> np.ndarray:
        """How far the equations lie beyond the band, in units of the typical change; 0 inside."""
        typical = np.sqrt((self.mean**2 + self.std**2).mean(0))
        gap = np.nan_to_num(np.abs(self.equations - self.mean), nan=np.inf, posinf=np.inf)
        return np.maximum((gap - BAND * self.std) / typical - SLACK, 0.0)

    def departures(self) -> list[dict[str, Any]]:
        """Per equation, the share of the states outside the band, and the worst of them."""
        return [
            {
                "variable": name,
                "share_outside": np.mean(excess > 0),
                "worst_excess": excess.max(),
                "worst_state": self.states[excess.argmax()],
            }
            for name, excess in zip(self.variables, self.excess.T, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        errors = {"process_error": self.process_error, "equations_error": self.equations_error}
        return plain({"format": FORMAT, **errors, "departures": self.departures()})

    def __str__(self) -> str:
        lines = [
            "The equations against a Gaussian process's 90% band (about 10% outside is normal):"
        ]
        for row in self.departures():
            line = "  {variable}: outside at {share_outside:.0%} of the states".format(**row)
            if row["share_outside"]:
                place = ", ".join(f"{x:.3g}" for x in row["worst_state"])
                line += f", by up to {row['worst_excess']:.0%} of its typical change at ({place})"
            lines.append(line)
        if self.process_error is not None:
            lines.append(
                f"Unexplained one-step change: {self.equations_error:.2g} for the equations, "
                f"{self.process_error:.2g} for the Gaussian process."
            )
        return "\n".join(lines)


def second_opinion(runs: Trajectories | DriftPosterior, equations: Equations) -> SecondOpinion:
    """Shows where equations leave the band of a Gaussian process fitted to the same runs.

    Trajectories are taken as exact, as a network's coordinates are. With no filter to run, the
    Matérn process needs no basis either, so it takes inputs and any number of variables. For
    noisy samples, pass their `infer_drift` posterior instead.
    """
    if isinstance(runs, DriftPosterior):
        return _against_posterior(runs, equations)
    size, width = len(equations.names), len(equations.input_names)
    if (len(runs.names), len(runs.input_names)) != (size, width) or not equations.is_autonomous:
        raise InputError(
            f"The runs do not match the equations: pass runs of {size} variables and {width} "
            "inputs, and equations without the time t."
        )
    trials = zip(runs.states, runs.inputs, strict=True)
    rows = torch.cat([torch.hstack([x[:-1], u[:-1], x.diff(dim=0)]) for x, u in trials]).cpu()
    steps = rows[rows.isfinite().all(1)].numpy()
    if len(steps) < FEWEST_STEPS:
        raise InputError(
            f"There are {len(steps)} steps to learn from: pass at least {FEWEST_STEPS}."
        )
    kept_back = np.arange(len(steps)) * STRETCHES // len(steps) % 5 == 2
    judged = np.sort(thinned(np.arange(len(steps)), JUDGED_STEPS))
    causes, changes = np.split(steps[judged], [size + width], axis=1)
    fitted = thinned(steps[~kept_back], FITTED_STEPS)
    with single_threaded_blas():
        mean, std = _regress(fitted[:, :-size], fitted[:, -size:], causes)
    states, held = torch.from_numpy(causes).to(equations.start).split([size, width], 1)
    ends = equations.run(states, 2, held[:, None].expand(-1, 2, -1), [0.0, runs.dt])[:, 1]
    claimed, unseen = (ends - states).cpu().numpy(), kept_back[judged]
    errors = (
        ((m - changes)[unseen] ** 2).mean(0).sum() / changes.var(0).sum() for m in (mean, claimed)
    )
    return SecondOpinion(equations.names, causes[:, :size], claimed, mean, std, *errors)


def _against_posterior(posterior: DriftPosterior, equations: Equations) -> SecondOpinion:
    process = posterior.system
    if (equations.kind, len(equations.names)) != (process.kind, len(process.names)):
        raise InputError(
            f"The drift is a {process.kind} in {len(process.names)} variables: pass equations "
            "of the same kind and size."
        )
    states = thinned(np.concatenate(posterior.states().means), JUDGED_STEPS)
    states = states[posterior.prior.contains(states)]
    claimed = equations.field(torch.from_numpy(states).to(equations.start)).cpu().numpy()
    return SecondOpinion(
        equations.names, states, claimed, posterior.mean(states), posterior.std(states)
    )


def _regress(causes: np.ndarray, changes: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The mean and standard deviation of the expected change, each `(query, variable)`."""
    # Slow to import, and `explain` does without.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import DotProduct, Matern, WhiteKernel

    centre, unit = causes.mean(0), np.where(np.ptp(causes, axis=0) > 0, causes.std(0), 1.0)
    kernel = 1.0 * Matern(2.0, (0.1, 30.0), nu=2.5) + 1.0 * DotProduct(1.0, "fixed")
    moments = []
    for done, change in enumerate(changes.T):
        report_progress("Asking a Gaussian process", done / changes.shape[1])
        noisy = kernel + WhiteKernel(1e-2, (1e-6, 1.0))
        model = GaussianProcessRegressor(noisy, normalize_y=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # exact data put it on a bound
            model.fit((causes - centre) / unit, change)
        model.kernel_ = model.kernel_.k1  # the band is for the expected change, without noise
        moments.append(model.predict((queries - centre) / unit, return_std=True))
    return np.stack(moments, -1)
