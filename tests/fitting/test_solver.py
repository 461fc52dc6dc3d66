import numpy as np
import pytest
from scipy.optimize import least_squares

from xai_rebel.fitting.population import Candidates, Population
from xai_rebel.fitting.solver import Task, refit


def random_supports(seed, count, weights):
    return np.random.default_rng(seed).random((count, weights)) < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_every_candidate_reaches_scipys_minimum_in_any_units(curve, seed):
    objective, _ = curve(seed, bend=0.1, units=4)
    starts = objective.models(random_supports(seed, 5, 12))
    for fit in refit([Task(objective, 1e-12)], [starts], 100)[0][0]:

        def residuals(values, support=fit.support):
            parameters = np.zeros(12)
            parameters[support] = values / np.linalg.norm(objective.design[:, support], axis=0)
            return objective.residuals(parameters)

        expected = least_squares(residuals, np.zeros(fit.support.sum()), xtol=1e-14, ftol=1e-14)
        assert fit.loss == pytest.approx(2 * expected.cost, rel=1e-7)
        assert not fit.parameters[~fit.support].any()


def test_a_problem_is_fitted_alike_alone_and_in_company(curve):
    objectives = [curve(k, terms=4 + 3 * k, bend=0.1)[0] for k in range(3)]
    tasks = [Task(objective, 1e-6) for objective in objectives]
    starts = [
        own.models(random_supports(k, 7 - 2 * k, 8 + 6 * k)) for k, own in enumerate(objectives)
    ]
    together, work = refit(tasks, starts, 20)
    assert together.parameters.shape == (3, 7, 20)
    for k in range(3):
        alone, own_work = refit(tasks[k : k + 1], starts[k : k + 1], 20)
        np.testing.assert_array_equal(together[k].parameters, alone[0].parameters)
        assert work[k] == own_work[0] > 0


def test_a_diverging_candidate_spares_the_others(curve):
    objective, truth = curve(0, bend=0.1)
    starts = objective.models([truth != 0] * 3)
    starts.parameters[1] = np.nan
    with np.errstate(all="ignore"):
        fits = refit([Task(objective, 1e-9)], [starts], 30)[0][0]
    assert np.isinf(fits.loss).tolist() == [False, True, False]
    np.testing.assert_allclose(fits.parameters[[0, 2]], [truth] * 2, atol=0.03)


def test_a_hopeless_candidate_costs_less(curve):
    objective, _ = curve(0, bend=0.3)
    starts = [objective.models(random_supports(0, 1, 12))]
    patient, hasty = (
        refit([Task(objective, 1e-12, lambda _, losses, cap=cap: losses > cap)], starts, 50)[1]
        for cap in (np.inf, 0.0)
    )
    assert hasty < patient / 2


def test_a_population_gives_back_its_problems():
    rng = np.random.default_rng(0)
    problems = [
        Candidates(rng.random((n, p)), rng.random((n, p)) < 0.5, rng.random((n, q)), rng.random(n))
        for n, p, q in [(3, 4, 0), (0, 9, 2), (5, 2, 7)]
    ]
    population = Population.of(problems)
    assert population.is_present.sum(1).tolist() == [3, 0, 5]
    for given, back in zip(problems, population, strict=True):
        for ours, theirs in zip(given.arrays, back.arrays, strict=True):
            np.testing.assert_array_equal(ours, theirs)
    own = problems[0]
    packed = own.in_support(own.parameters)
    np.testing.assert_array_equal(own.by_parameter(packed), own.parameters * own.support)
