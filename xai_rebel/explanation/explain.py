"""`explain`: from a trained network to a few equations."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch

from xai_rebel.analysis.by_condition import stability_by_condition
from xai_rebel.analysis.stability import stability as analyse
from xai_rebel.analysis.verdict import long_run
from xai_rebel.core.device import use_device
from xai_rebel.core.errors import InputError
from xai_rebel.core.progress import report_progress, watch_progress
from xai_rebel.core.system import Kind
from xai_rebel.core.terms import Terms
from xai_rebel.core.threads import in_threads, single_threaded_blas
from xai_rebel.explanation import arguments
from xai_rebel.explanation.choices import Score
from xai_rebel.explanation.designs import design_for
from xai_rebel.explanation.directions import check_width
from xai_rebel.explanation.fidelity import Test
from xai_rebel.explanation.finishing import Draft, Finisher
from xai_rebel.explanation.modes import Subspace
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.projection import Projection
from xai_rebel.explanation.result import Explanation, visited_by
from xai_rebel.explanation.runs import affordable
from xai_rebel.explanation.search import Options, search_fronts
from xai_rebel.explanation.selection import choose
from xai_rebel.explanation.stimuli import usual_input
from xai_rebel.explanation.target import TargetName
from xai_rebel.fitting.settings import Settings, departures
from xai_rebel.identification.identify import identify
from xai_rebel.networks.adapt import adapt, named_after
from xai_rebel.networks.network import Network


def explain(
    model: Any,
    inputs: Any = None,
    *,
    target: TargetName | None = None,
    starts: Any = None,
    axes: Mapping[str, Any] | None = None,
    score: Score | None = None,
    conditions: Any = None,
    kind: Kind = "map",
    modes: int | None = None,
    coordinates: Literal["fitted", "pod"] = "fitted",
    terms: Terms | None = None,
    max_terms: int | None = None,
    steps: int | None = None,
    refine: bool = True,
    stability: bool = True,
    settings: Settings | None = None,
    seed: int = 0,
    device: str | None = None,
    **network_options: Any,
) -> Explanation:
    """Finds a few equations that behave like the network, and measures how far they do.

    `model`, `inputs` and further options (`layer`, `closed_loop`, `start`, a PLRNN's variant) are
    as for `record`. `target` says whether to reproduce the network's output, which is the default
    if it has one, or its state. `starts`, `(start, unit)`, say from where; by default they are the
    states that its file holds as inferred from data, or else its own start. `steps` is the length
    of the runs to reproduce. `score(outputs, inputs)`, on `(trial, time, channel)` tensors and
    higher if better, is reported for the network and the equations. `conditions` are inputs to
    hold, as for `stability_by_condition`; by default they are found in the `inputs`.

    `axes` maps names to vectors v: the first coordinates are then state @ v. `modes` fixes the
    number of coordinates; `coordinates="pod"` leaves them as plain POD coefficients, as does
    `refine=False`, which runs REBEL as published. `stability=False` skips the stability
    reports. `settings` changes the numbers that tune the search.
    """
    arguments.check_options(kind, coordinates, target, modes, steps)
    settings = settings or Settings()
    report_progress("Running the network", 0.0)
    with use_device(device):
        network, recorded = adapt(model, inputs, **network_options)
    network = named_after(inputs, network)
    if isinstance(network, Network):
        network.check_output()
        starts = network.inferred_states if starts is None else starts
    arguments.check_size(network)
    if recorded is not None and network.input_names:
        check_width(network)
    target = arguments.checked_target(target, network)
    if isinstance(network, Network) and target == "output":
        network = network.before_response()
    starts = None if starts is None else arguments.checked_starts(starts, network)
    axes = arguments.checked_axes(axes, network, modes)
    recorded = recorded and affordable(recorded)
    held = None if (usual := usual_input(recorded)) is None else torch.from_numpy(usual)
    if score is not None and (held is None or not network.output_names):
        raise InputError("A score needs inputs and a network with an output: leave it out.")
    if conditions is not None and (held is None or not stability):
        raise InputError("Conditions need inputs and stability=True: leave them out.")
    design = design_for(target, held is not None, starts, settings)
    steps = steps or design.usual_steps(settings)
    is_free = coordinates == "fitted" and refine and not axes
    options = Options(kind, terms, modes, is_free, seed)

    with use_device(device), single_threaded_blas(), np.errstate(all="ignore"):
        with watch_progress(lambda *_: None):
            visited, by_condition = visited_by(recorded), None
            if stability and recorded and held is not None:
                by_condition = stability_by_condition(network, recorded, conditions, seed=seed)
            report = analyse(network, held, seed, visited=visited) if stability else None
        fate = report.run if report else long_run(network, held, seed=seed)
        rng = np.random.default_rng(seed)
        experiment = design(network, recorded, fate, steps, rng, starts, settings)
        groups = experiment.training() if refine else [experiment.long("training")]
        project = Projection.of(experiment, groups, target, axes, modes, seed)
        if refine:
            fronts = search_fronts(experiment, groups, project, options)
            found, chosen = choose(experiment, project, fronts)
            drafts = [Draft(one.system, one.basis, one.firmness) for one in found]
        else:
            drafts, chosen = _as_published(experiment, project, options)
        report_progress("Testing on new runs", 0.85)
        test = Test(experiment, project.target, project.directions, score)
        finish = Finisher(test, groups, project, axes if is_free or axes else None, seed)
        front = tuple(in_threads(finish, drafts))

    chosen_options = {
        "target": target,
        "starts": None if starts is None else len(starts),
        "axes": list(axes),
        "modes": modes,
        "coordinates": coordinates if refine else "pod",
        "terms": terms and repr(terms),
        "max_terms": max_terms,
        "steps": steps,
        "refine": refine,
        "search": departures(settings),
    }
    runs = experiment.trajectories(test.long)
    evidence = fate, report, held, runs, project.directions, by_condition
    result = Explanation(front, chosen, chosen_options, seed, network, *evidence)
    with use_device(device), single_threaded_blas(), watch_progress(lambda *_: None):
        return result.capped(max_terms).cross_checked(visited)


def _as_published(
    experiment: Experiment, project: Projection, options: Options
) -> tuple[list[Draft], int]:
    """The paper's pipeline: POD of the long runs, then the threshold search on its coefficients."""
    rank = options.modes or project.modes.usual_ranks(experiment.settings.network)[0]
    subspace, runs = Subspace(project.modes, rank, rank), experiment.long("training")
    basis, data = subspace.basis(subspace.plain_frame()), experiment.trajectories(runs)
    input_names = project.directions.names if project.directions else data.input_names
    fit = identify(
        list(map(basis.encode, data.states)),
        data.dt,
        inputs=list(project.encode_inputs(runs.inputs)) if input_names else None,
        input_names=input_names or None,
        kind=options.kind,
        terms=options.terms,
        refine=False,
        settings=experiment.settings,
        seed=options.seed,
    )
    return [Draft(solution.system, basis) for solution in fit.front], fit.chosen
