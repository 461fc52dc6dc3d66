"""The objective of `explain` against finite differences."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import xai_rebel as rebel
from xai_rebel.explanation import coordinates, frames, latent
from xai_rebel.explanation.courses import Sampled
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.projection import Projection
from xai_rebel.explanation.search import Options, search_fronts
from xai_rebel.fitting.moves import Moves
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.settings import NetworkSettings, OutputSettings, Plan, Rounds, Shrinkage
from xai_rebel.fitting.shrinkage import shrunk
from xai_rebel.fitting.solver import Task, refit

PLRNNS = Path(__file__).parents[1] / "plrnns"

QUICK = NetworkSettings(rounds=Rounds(0, 0, 0), moves=Plan(0.0))


def experiment_on(name, steps):
    network, settings = rebel.load_network(name), rebel.Settings(network=QUICK)
    fate, rng = rebel.long_run(network), np.random.default_rng(0)
    return Experiment(network, None, fate, steps, rng, settings=settings)


@pytest.fixture(scope="module", params=["map", "flow"])
def objective(request):
    experiment = experiment_on(PLRNNS / "settling.safetensors", 60)
    options, groups = Options(request.param, None, 3, True, 0), experiment.training()
    project = Projection.of(experiment, groups, "state", {}, 3, 0)
    return search_fronts(experiment, groups, project, options)[0].objective


@pytest.fixture(scope="module")
def of_outputs(objective):
    """The same with a readout, on which no term has a price, so that the loss is smooth."""
    network = rebel.load_network(PLRNNS / "settling.safetensors")
    output = OutputSettings(readout_worth=0.0, most_readout_terms=4, outlier=1e9)
    settings = rebel.Settings(network=QUICK, output=output)
    fate, rng = rebel.long_run(network), np.random.default_rng(0)
    experiment = Experiment(network, None, fate, 60, rng, settings=settings)
    options, groups = Options(objective.kind, None, 3, True, 0), experiment.training()
    project = Projection.of(experiment, groups, "output", {}, 3, 0)
    return search_fronts(experiment, groups, project, options)[0].objective


def jittered(model, seed):
    rng = np.random.default_rng(seed)
    return replace(model, nuisance=model.nuisance + 0.03 * rng.normal(size=model.nuisance.shape))


@pytest.mark.parametrize("target", ["state", "output"])
def test_the_gauss_newton_model_has_the_losss_own_slopes(objective, of_outputs, target):
    objective = objective if target == "state" else of_outputs
    linear = coordinates.linear_model(objective)
    models = Candidates.joined([jittered(linear, 0), jittered(linear, 1)])
    local = objective.linearise(models, np.full(2, 0.01))
    np.testing.assert_allclose(local.loss, objective.losses(models), rtol=1e-9)
    # A parameter moves alone, and the frame follows as the response says.
    for column in range(linear.support.sum()):
        step = 1e-6 * np.tile(np.arange(local.gram.shape[1] - 1) == column, (2, 1))
        losses = [
            objective.losses(
                replace(
                    models,
                    parameters=models.parameters + sign * models.by_parameter(step),
                    nuisance=models.nuisance - sign * 1e-6 * local.response[..., 1 + column],
                )
            )
            for sign in (1, -1)
        ]
        slopes = (losses[0] - losses[1]) / 2e-6
        np.testing.assert_allclose(slopes, -2 * local.gram[:, 0, 1 + column], rtol=1e-3, atol=1e-5)


def test_the_frames_normal_equations_are_those_of_its_jacobian(objective, monkeypatch):
    model, sampled, found = jittered(coordinates.linear_model(objective), 0), objective.sampled, []
    monkeypatch.setattr(
        latent, "normal_equations", lambda *a: found.append(a) or frames.normal_equations(*a)
    )
    objective.linearise(model[None], np.zeros(1))
    shifts = 1e-6 * np.eye(objective.nuisance_count)
    above, below = (
        objective._decoded(
            Candidates.joined([replace(model, nuisance=model.nuisance + shift) for shift in own]),
            sampled.course,
        )
        for own in (shifts, -shifts)
    )
    jacobian = ((above - below) / 2e-6 * sampled.roots.reshape(-1, 1)).reshape(len(shifts), -1)
    np.testing.assert_allclose(
        frames.normal_equations(*found[0]).frame[0], jacobian @ jacobian.T, rtol=1e-3, atol=1e-5
    )


def test_growth_has_the_slope_of_the_largest_eigenvalue(objective):
    model = coordinates.linear_model(objective)[None]
    objective.library.weights(model.parameters)[:] += 0.2 * objective._linear_part.is_variable.T
    objective.library.weights(model.support)[:] = objective.library.weights(model.parameters) != 0
    part, step = (
        objective._linear_part,
        np.random.default_rng(0).normal(size=(1, model.support.sum())),
    )
    moved = replace(model, parameters=model.parameters + 1e-8 * model.by_parameter(step))
    assert part.misses(model) < 0
    change = (part.misses(model) - part.misses(moved)).item() / 1e-8
    assert change == pytest.approx((part.slopes(model)[0] @ step[0]).item(), rel=1e-4)


def test_screening_ranks_high_the_weights_that_gain_most(objective):
    """Judged by the exact linearisation in all weights."""
    start = coordinates.linear_model(objective)[None]
    model = refit([Task(objective, 1e-4)], [start], 30)[0][0][0]
    moves = Moves.of(objective, model, np.array(True))
    best = moves.adds[np.argsort(moves.losses[-1, :-1])[:5]]
    assert objective.weight_count > 100
    assert objective.promising(model, 25).flat[best].sum() >= 4


def test_shrinkage_takes_a_dense_model_back_to_the_sparse_one(objective):
    task, library = Task(objective, 1e-4), objective.library
    sparse = refit([task], [coordinates.linear_model(objective)[None]], 30)[0][0][0]
    terms = objective.offer.simple & (objective.offer.complexity <= 2)
    wide = replace(sparse, support=library.support(np.tile(terms, (3, 1))))
    dense = refit([task], [wide[None]], 10)[0][0]
    [path], _ = shrunk([replace(objective, keeps_scale=True)], dense, Shrinkage())
    sizes = path.support.sum(1)
    assert (np.diff(sizes) <= 0).all()
    assert sizes[-1] < wide.support.sum() / 2
    assert refit([task], [path[-1:]], 10)[0][0].loss < sparse.loss + 0.003


def test_strata_estimate_sums_over_whole_runs(objective):
    group = objective.groups[1]
    settings = replace(QUICK, sampled_numbers=1)
    sampled = Sampled.of([group], [1.0], 3, None, 1.0, settings, 1.0)
    assert sampled.targets.size < group.coefficients[..., :3].size / 4
    whole = (group.coefficients[..., :3] ** 2).sum(2).mean() / group.variance
    assert ((sampled.targets * sampled.roots) ** 2).sum() == pytest.approx(whole, rel=0.05)


def test_no_validation_run_of_an_undriven_network_was_fitted():
    experiment = experiment_on(PLRNNS / "oscillating.safetensors", 100)
    fitted = np.vstack([runs.states.reshape(-1, 6) for runs in experiment.training()])
    for runs in (experiment.long("validation"), experiment.restarts("validation", 48)):
        gaps = np.linalg.norm(runs.states[:, :1] - fitted, axis=2)
        assert gaps.min() > 1e-5
    assert experiment.long("validation").states.shape[:2] == (QUICK.validation_long_runs, 100)
