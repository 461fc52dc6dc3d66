"""`explain`: from a trained network to a few equations."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from xai_rebel.analysis.stability import stability as analyse
from xai_rebel.analysis.verdict import long_run
from xai_rebel.core.device import use_device
from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.pod import Basis
from xai_rebel.core.progress import report_progress, watch_progress
from xai_rebel.core.system import Kind, System
from xai_rebel.core.terms import Terms
from xai_rebel.core.threads import in_threads, single_threaded_blas
from xai_rebel.core.trajectories import as_trials
from xai_rebel.explanation import directions
from xai_rebel.explanation.fidelity import Test
from xai_rebel.explanation.modes import MOST_MODES, Modes, Subspace
from xai_rebel.explanation.outputs import MOST_OUTPUTS, OutputFitter
from xai_rebel.explanation.probing import FEWEST_STEPS, Experiment, affordable, usual_input
from xai_rebel.explanation.result import Explanation, Reduced, visited_by
from xai_rebel.explanation.search import Options, search_fronts
from xai_rebel.explanation.selection import choose
from xai_rebel.explanation.target import Target, TargetName
from xai_rebel.fitting.settings import Settings, departures
from xai_rebel.identification.identify import identify
from xai_rebel.networks.adapt import adapt, named_after
from xai_rebel.networks.network import Network

MOST_UNITS, MOST_STEPS = 4096, 10_000


def explain(
    model: Any,
    inputs: Any = None,
    *,
    target: TargetName | None = None,
    starts: Any = None,
    kind: Kind = "map",
    modes: int | None = None,
    coordinates: Literal["fitted", "pod"] = "fitted",
    terms: Terms | None = None,
    max_terms: int | None = None,
    steps: int = 400,
    refine: bool = True,
    stability: bool = True,
    settings: Settings | None = None,
    seed: int = 0,
    device: str | None = None,
    **network_options: Any,
) -> Explanation:
    """Finds a few equations that behave like the network, and measures how far they do.

    `model`, `inputs` and further options (`layer`, `closed_loop`, `start`, a PLRNN's variant) are
    as for `record`. `target` says whether to reproduce the network's state or its output, which
    is the default for a module with a readout, and `starts`, `(start, unit)`, from where. `steps`
    is the length of the runs to reproduce. `modes` fixes the number of coordinates;
    `coordinates="pod"` leaves them as plain POD coefficients, as does `refine=False`, which runs
    REBEL as published. `stability=False` skips the two stability reports.
    `settings` changes the numbers that tune the search.
    """
    _check(kind, coordinates, target, modes, steps)
    settings = settings or Settings()
    report_progress("Running the network", 0.0)
    with use_device(device):
        network, recorded = adapt(model, inputs, **network_options)
    network = named_after(inputs, network)
    if isinstance(network, Network):
        network.check_output()
    given = None if starts is None else _checked_starts(starts, network)
    is_driven = recorded is not None and bool(network.input_names)
    if len(network.names) > MOST_UNITS:
        raise InputError(
            f"The network has {len(network.names)} state variables: explain a part with at most "
            f"{MOST_UNITS}."
        )
    if is_driven:
        directions.check_width(network)
    has_outputs = 0 < len(getattr(network, "output_names", ())) <= MOST_OUTPUTS
    if target == "output" and len(getattr(network, "output_names", ())) > MOST_OUTPUTS:
        raise InputError(f"The network has over {MOST_OUTPUTS:,} outputs: pass target='state'.")
    if target is None:
        target = "output" if has_outputs and getattr(network, "has_own_output", False) else "state"
    recorded = recorded and affordable(recorded)
    held = None if (usual := usual_input(recorded)) is None else torch.from_numpy(usual)
    with use_device(device), single_threaded_blas(), np.errstate(all="ignore"):
        with watch_progress(lambda *_: None):
            visited = visited_by(recorded)
            report = analyse(network, held, seed, visited=visited) if stability else None
        fate = report.run if report else long_run(network, held, seed=seed)
        rng = np.random.default_rng(seed)
        whole = experiment = Experiment(network, recorded, fate, steps, rng, given, settings)
        encoder = None
        if recorded is not None and is_driven and directions.is_wide(network):
            narrow = directions.narrowed(network, whole.long("training"), target, seed)
            encoder, rerun = narrow.encoder, narrow.rerun(recorded)
            experiment = Experiment(narrow, rerun, fate, steps, rng, given, settings)
        groups = experiment.training()
        aim = Target.of(target, experiment, groups[1])
        options = Options(kind, terms, modes, coordinates == "fitted", seed)
        if refine:
            pairs, chosen = choose(experiment, aim, search_fronts(experiment, groups, aim, options))
        else:
            pairs, chosen = _as_published(experiment, aim, options)
        report_progress("Testing on new runs", 0.85)
        # Whatever the reduction of the inputs loses counts against the equations.
        test = Test(whole, replace(aim, network=network), encoder)
        fitter = OutputFitter(whole, encoder) if has_outputs else None
        usual_drive = held if held is None or encoder is None else held @ encoder

        def measured(pair: tuple[Equations, Basis]) -> Reduced:
            output = None if fitter is None else fitter.fit(*pair)
            own_fate = long_run(pair[0], usual_drive, seed=seed)
            return Reduced(*pair, test.measure(*pair, output), own_fate, output)

        front = tuple(in_threads(measured, pairs))
    chosen_options = {
        "target": target,
        "starts": None if given is None else len(given),
        "modes": modes,
        "coordinates": coordinates if refine else "pod",
        "terms": terms and repr(terms),
        "max_terms": max_terms,
        "steps": steps,
        "refine": refine,
        "search": departures(settings),
    }
    runs = whole.trajectories(test.long)
    result = Explanation(
        front, chosen, chosen_options, seed, network, fate, report, held, runs, encoder
    )
    with use_device(device), single_threaded_blas(), watch_progress(lambda *_: None):
        return result.capped(max_terms).cross_checked(visited)


def _check(kind: str, coordinates: str, target: str | None, modes: int | None, steps: int) -> None:
    if target not in ("state", "output", None):
        raise InputError(f"target is {target!r}: choose 'state' or 'output'.")
    if kind not in ("map", "flow"):
        raise InputError(f"kind is {kind!r}: choose 'map' or 'flow'.")
    if coordinates not in ("fitted", "pod"):
        raise InputError(f"coordinates is {coordinates!r}: choose 'fitted' or 'pod'.")
    if modes is not None and not 1 <= modes <= MOST_MODES:
        raise InputError(f"Cannot take {modes} modes: ask for 1 to {MOST_MODES}.")
    if not FEWEST_STEPS <= steps <= MOST_STEPS:
        raise InputError(
            f"Cannot use runs of {steps} steps: ask for {FEWEST_STEPS} to {MOST_STEPS:,}."
        )


def _checked_starts(starts: Any, network: System) -> np.ndarray:
    values = np.atleast_2d(as_trials([starts], "the starts")[0][0].cpu().numpy())
    size = len(network.names)
    values = values.T if np.ndim(starts) == 1 else values
    if values.shape[1] != size or not np.isfinite(values).all():
        raise InputError(
            f"The starts have shape {values.shape} or are not all finite: pass (start, {size}), "
            "with one value for each of the network's state variables."
        )
    return values


def _as_published(
    experiment: Experiment, target: Target, options: Options
) -> tuple[list[tuple[Equations, Basis]], int]:
    """The paper's pipeline: POD of the long runs, then the threshold search on its coefficients."""
    runs = experiment.long("training")
    modes = Modes.of([runs], target.metric, options.modes or 1, MOST_MODES)
    rank = options.modes or modes.usual_ranks(experiment.settings.network)[0]
    subspace = Subspace(modes, rank, rank)
    basis, data = subspace.basis(subspace.plain_frame()), experiment.trajectories(runs)
    fit = identify(
        list(map(basis.encode, data.states)),
        data.dt,
        inputs=list(data.inputs) if data.input_names else None,
        input_names=data.input_names or None,
        kind=options.kind,
        terms=options.terms,
        refine=False,
        settings=experiment.settings,
        seed=options.seed,
    )
    return [(solution.system, basis) for solution in fit.front], fit.chosen
