import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from xai_rebel.fitting import proposals, search
from xai_rebel.fitting.front import trade_offs
from xai_rebel.fitting.holdout import portion
from xai_rebel.fitting.rebel import Family, Space, search_thresholds
from xai_rebel.fitting.settings import Plan, Rounds, Settings, departures

PLAN = Plan(budget=np.inf)


def begun(objective, support):
    return search.enter([objective.empty_front()], [objective.models(support)], 20)[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("start", [False, True])
def test_moves_find_the_best_of_all_supports_from_none_or_from_all(curve, seed, start):
    objective, _ = curve(seed, terms=4, size=3, noise=0.5)
    [front] = search.improve([begun(objective, np.full(8, start))], PLAN)
    every = objective.models(np.array(list(itertools.product([False, True], repeat=8))))
    [exhaustive], _ = search.fit([objective.empty_front()], [every], 20)
    assert front.best.keys == exhaustive.best.keys
    assert len(front) < len(exhaustive) / 4


def test_a_search_is_the_same_alone_in_company_and_in_threads(curve):
    objectives = [curve(k, terms=5 + k, bend=0.05)[0] for k in range(3)]
    fronts = [begun(own, np.zeros(own.weight_count, bool)) for own in objectives]
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        together = search.improve(fronts, PLAN)
    finally:
        torch.set_num_threads(threads)
    for front, found in zip(fronts, together, strict=True):
        [alone] = search.improve([front], PLAN)
        np.testing.assert_array_equal(found.models.parameters, alone.models.parameters)
        assert found.work == alone.work
        assert len(front) == 1  # the front that it began with is untouched


def test_the_budget_ends_a_search(curve):
    objective, _ = curve(0, terms=10, size=8)
    front = begun(objective, np.zeros(20, bool))
    assert search.improve([front], Plan(budget=1.0))[0].sizes[0] == 1
    assert search.improve([front], PLAN)[0].sizes[0] == 8


def test_pruning_and_shrinking_a_dense_model(curve):
    objective, truth = curve(1, terms=20, size=6, rows=200)
    [front] = search.prune([begun(objective, np.ones(40, bool))], [0], PLAN)
    assert front.best.support[truth != 0].all()
    assert front.sizes[0] <= 8
    assert len(front) < 12
    assert min(search.shrink([front], [0], 4)[0].by_size()) == 1


@pytest.mark.parametrize("seed", range(3))
def test_thresholds_find_the_family_and_the_terms_that_fit(curve, seed):
    """Families differ in their noise, which is least in the eighth. The first round misses it."""
    made = [curve(seed, terms=8, noise=0.02 + 0.1 * abs(k - 7)) for k in range(10)]

    def begin(numbers):
        fronts = [begun(made[k][0], np.ones(16, bool)) for k in numbers]
        return [Family(front, front.best, lambda: np.array(False)) for front in fronts]

    space = Space(10, 2, [0, 3, 6], begin, lambda _: np.ones(10, bool))
    rounds = Rounds(count=4, batch=4, iterations=5, new_families=1)
    fronts = search_thresholds(space, rounds, Settings(), np.random.default_rng(seed))
    assert min(fronts, key=lambda k: fronts[k].scores[0]) == 7
    assert (fronts[7].best.support == (made[7][1] != 0)).all()
    assert len(fronts) <= 6


@pytest.mark.parametrize("seed", range(5))
def test_bayesian_ranking_favours_the_optimum_on_every_axis_despite_failures(seed):
    rng = np.random.default_rng(seed)
    tried, pool = rng.random((40, 2)), rng.random((300, 2))
    losses = np.where(tried[:, 0] > 0.8, np.inf, ((tried - 0.3) ** 2).sum(1))
    order = proposals.rank_by_promise(tried, losses, pool, np.full(2, 0.4), Settings().rebel)
    assert np.abs(pool[order[:5]] - 0.3).max() < 0.2


def test_no_alpha_is_better_as_such():
    along_time, as_clouds, alphas = np.array([0.5, 0.5, 0.9]), 0.1, np.array([0.1, 0.9, 0.9])
    scores = np.outer(along_time, alphas) + as_clouds * (1 - alphas)
    np.testing.assert_allclose(proposals.regrets(scores), [0, 0, 0.36])


def test_the_models_on_offer_are_the_winner_and_those_that_beat_all_smaller():
    sizes, errors = (
        np.array([5, 1, 3, 3, 4, 9, 7]),
        np.array([0.3, 0.9, 0.2, 0.25, 0.195, 0.01, 0.4]),
    )
    assert trade_offs(sizes, errors, 0, 0.95) == [1, 2, 0, 5]


@pytest.mark.parametrize("seed", range(10))
def test_portions_hold_every_sample_once(seed):
    rng = np.random.default_rng(seed)
    lengths, is_whole = rng.integers(1, 50, 12).tolist(), rng.random(12) < 0.5
    parts = [portion(lengths, *shares, is_whole) for shares in [(0, 0.6), (0.6, 0.8), (0.8, 1)]]
    for length, whole, *own in zip(lengths, is_whole, *parts, strict=True):
        pieces = [list(range(length)[part]) for part in own]
        assert list(itertools.chain(*pieces)) == list(range(length))
        assert not whole or sum(map(bool, pieces)) == 1


def test_a_result_can_record_what_was_changed():
    settings = Settings()
    assert departures(settings) == {}
    changed = replace(settings, rebel=replace(settings.rebel, optimiser="random"))
    assert departures(changed) == {"rebel.optimiser": "random"}
