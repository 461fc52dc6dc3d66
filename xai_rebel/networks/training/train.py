"""`train`: from measurements to a network that has been tested on unseen data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import median_low
from typing import Any, NamedTuple

import torch
from torch import Tensor

from xai_rebel.core.device import use_device
from xai_rebel.core.errors import InputError
from xai_rebel.core.names import numbered
from xai_rebel.core.plain import plain
from xai_rebel.core.progress import report_progress
from xai_rebel.core.trajectories import Trajectories, as_trajectories
from xai_rebel.networks.loading import load_network
from xai_rebel.networks.training.descent import Descent, Start, descend
from xai_rebel.networks.training.haemodynamics import response_kernel
from xai_rebel.networks.training.inference import Observer
from xai_rebel.networks.training.normal_forms import Step, with_normal_form
from xai_rebel.networks.training.objective import predictable_steps, windows_of
from xai_rebel.networks.training.preparation import Prepared, Recording, prepare
from xai_rebel.networks.training.result import Training, exported
from xai_rebel.networks.training.series import Series
from xai_rebel.networks.training.testing import held_out_fit


@dataclass(frozen=True)
class Recipe:
    """The options of `train` that shape the network."""

    units: int | None = None
    hidden: int = 50
    forcing: float | None = None
    iterations: int = 4000
    early_stopping: bool = True

    def __post_init__(self) -> None:
        has_units = self.units is None or self.units >= 1
        has_forcing = self.forcing is None or 0 < self.forcing <= 1
        if not (has_units and has_forcing and self.hidden >= 0 and self.iterations >= 0):
            raise InputError(
                f"Cannot train {self.units or 'any'} units and {self.hidden} hidden for "
                f"{self.iterations} iterations with forcing {self.forcing}: pass positive counts "
                "(hidden and iterations may be 0) and a forcing in (0, 1]."
            )


class Job(NamedTuple):
    """One network of a batch. Each `turn` holds out another part of the recording."""

    recording: Recording
    seed: int
    turn: int = 0


def train(
    x: Any,
    dt: float | None = None,
    *,
    inputs: Any = None,
    nuisance: Any = None,
    hrf: Any = False,
    units: int | None = Recipe.units,
    hidden: int = Recipe.hidden,
    forcing: float | None = Recipe.forcing,
    iterations: int = Recipe.iterations,
    early_stopping: bool = Recipe.early_stopping,
    seed: int = 0,
    device: str | None = None,
) -> Training:
    """Fits a PLRNN to `(time, channel)` data, a list of such runs, or Trajectories.

    It starts from a regularised linear model, and becomes nonlinear only as far as held-out data
    reward it. `nuisance` names columns to regress out, or holds such signals. With `hrf=True`, or a
    kernel of your own, the data are taken for BOLD and the network models their neural source.

    `units` is the size of the state, by default as many as the linear forecasts need. `hidden`
    gives a clipped shallow PLRNN, and 0 a plain one. In gradient descent, the state is reset to the
    inferred one every 1 / `forcing` steps, by default as far as the data can be forecast. Without
    `early_stopping`, all `iterations` are taken and kept, whatever held-out data say.
    """
    recipe = Recipe(units, hidden, forcing, iterations, early_stopping)
    recording, kernel = checked_recording(x, dt, inputs, nuisance, hrf)
    with use_device(device):
        return train_batch([Job(recording, seed)], kernel, recipe)[0]


def checked_recording(
    x: Any, dt: float | None, inputs: Any, nuisance: Any, hrf: Any
) -> tuple[Recording, Tensor | None]:
    """The recording, and the haemodynamic response at its sampling interval."""
    # The canonical response is a function of seconds, so it cannot do with a made-up interval.
    data = as_trajectories(x, dt, default_dt=None if hrf is True else 1.0, inputs=inputs)
    recording, kernel = Recording.of(data, nuisance), response_kernel(hrf, data.dt)
    return recording if kernel is None else recording.centred(), kernel


def train_batch(jobs: Sequence[Job], kernel: Tensor | None, recipe: Recipe) -> list[Training]:
    """The recordings must have the same channels and inputs, and runs of the same lengths."""
    begun = []
    for done, job in enumerate(jobs):
        report_progress("Fitting linear models", done / len(jobs))
        begun.append(_begin(job, kernel, recipe))
    if recipe.forcing is None:
        steps = median_low(predictable_steps(one.observer.start, one.signal) for one in begun)
        recipe = replace(recipe, forcing=1 / steps)
    starts = [_descent_start(one, recipe) for one in begun]
    descents = descend(starts, recipe.hidden, recipe.iterations)
    return [_finish(*parts, kernel, recipe) for parts in zip(jobs, begun, descents, strict=True)]


class _Begun(NamedTuple):
    """A network before gradient descent. `signal` is what it is fitted to, real where `seen`."""

    data: Prepared
    observer: Observer
    signal: Series
    seen: Tensor
    step: Step
    random: torch.Generator


def _begin(job: Job, kernel: Tensor | None, recipe: Recipe) -> _Begun:
    data = prepare(job.recording, job.turn)
    fitted, random = data.series.part(~data.is_test), torch.Generator().manual_seed(job.seed)
    observer = Observer.fit(fitted, kernel, recipe.units)
    signal, seen = observer.signal(fitted), fitted.x.isfinite()
    step = with_normal_form(observer.start, signal, seen, recipe.hidden, random)
    return _Begun(data, observer, signal, seen, step, random)


def _descent_start(begun: _Begun, recipe: Recipe) -> Start:
    assert recipe.forcing is not None
    steps = min(round(1 / recipe.forcing), min(begun.data.series.lengths) // 3)
    windows, folds = windows_of(begun.observer.start, begun.signal, begun.seen, steps)
    is_validation = (folds == folds.max()) & (folds > folds.min()) & recipe.early_stopping
    return Start(begun.step.model, windows, is_validation, begun.random)


def _finish(
    job: Job, begun: _Begun, descent: Descent, kernel: Tensor | None, recipe: Recipe
) -> Training:
    data, observer, model, is_plain = begun.data, begun.observer, descent.model, recipe.hidden == 0
    fit = held_out_fit(model, is_plain, observer, data)
    signal = observer.signal(data.series)
    states = observer.start.states(signal)
    states[0] = observer.start.first_state(signal)
    weights, options = exported(model, is_plain, states, data)
    if kernel is not None:
        weights["hrf"] = kernel
    options |= _labels(job.recording.data) | {"data_fit": plain(fit)}
    settings = asdict(recipe) | {"units": len(model.A), "hrf": kernel is not None}
    settings |= {"kept_iteration": descent.iteration, "seed": job.seed}
    network, gain = load_network(weights, **options), begun.step.gain + descent.gain
    persistence = fit.baselines["persistence"]
    return Training(network, fit.errors, persistence, settings, weights, options, gain)


def _labels(data: Trajectories) -> dict[str, Any]:
    # Unnamed channels would be x0, x1, ..., like the coordinates of an explanation.
    count = len(data.names)
    names = numbered("y", count) if data.names == numbered("x", count) else data.names
    return {"dt": data.dt, "output_names": names, "input_names": data.input_names}
