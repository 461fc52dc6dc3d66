"""On a linear problem, everything that the moves foresee is exact."""

import numpy as np
import pytest

from xai_rebel.fitting.moves import Moves


def lstsq(objective, support):
    design = objective.design[:, support]
    norms = np.linalg.norm(design, axis=0)
    weights = np.linalg.lstsq(design / norms, objective.target)[0] / norms
    return weights, ((objective.target - design @ weights) ** 2).sum()


@pytest.fixture(params=range(3))
def problem(request, curve):
    objective, _ = curve(request.param, noise=0.5, units=3)
    support = np.isin(np.arange(12), np.random.default_rng(request.param).choice(12, 5, False))
    model = objective.models(support, 1 / np.linalg.norm(objective.design, axis=0))[0]
    return objective, Moves.of(objective, model, np.array(True))


def test_every_drop_addition_and_swap(problem):
    objective, moves = problem
    criterion, cells = objective.empty_front().criterion, np.nonzero(np.ones(moves.losses.shape))
    neighbours = moves.neighbours(moves.supports(*cells))
    assert len(set(neighbours.keys)) == 6 * 8
    for moved, foreseen in zip(neighbours, moves.losses[cells], strict=True):
        weights, loss = lstsq(objective, moved.support)
        assert [foreseen, moved.loss] == pytest.approx([loss, loss])
        np.testing.assert_allclose(moved.parameters[moved.support], weights, rtol=1e-6)
    np.testing.assert_allclose(moves.scores(criterion)[cells], criterion.score(neighbours))


def test_stand_ins_enter_by_forward_selection(problem):
    objective, moves = problem
    weight, others, places = moves.drops[0], moves.adds[:4], np.arange(12)
    support = moves.model.support & (places != weight)
    for foreseen in moves.replaced(weight, others, 3):
        larger = [support | (places == k) for k in others]
        support = min(larger, key=lambda own: lstsq(objective, own)[1])
        losses = [lstsq(objective, own)[1] for own in (support, support | (places == weight))]
        assert foreseen == pytest.approx(losses)


def test_backward_elimination(problem):
    objective, moves = problem
    support = moves.model.support
    for found in moves.eliminated(np.arange(1, 5)):
        smaller = [support & (np.arange(12) != k) for k in np.flatnonzero(support)]
        support = min(smaller, key=lambda own: lstsq(objective, own)[1])
        assert (found == support).all()


def test_thresholds_leave_no_term_that_pays_to_add_or_drop(problem):
    objective, moves = problem
    criterion, thresholds = (
        objective.empty_front().criterion,
        np.array([[1, 1], [0.02, 9], [9, 0.02]]),
    )
    supports = moves.thresholded(criterion, thresholds, 100)
    for own, support in zip(thresholds, supports, strict=True):

        def score(mask, prices=np.repeat(own, 6) * criterion.prices):  # noqa: B008
            return criterion.misfit(lstsq(objective, mask)[1]) + prices @ mask

        assert all(score(support ^ toggle) >= score(support) for toggle in np.eye(12, dtype=bool))
    per_equation = supports.reshape(3, 2, 6).sum(2)
    assert per_equation[1, 0] > per_equation[2, 0]
    assert per_equation[1, 1] < per_equation[2, 1]


def test_a_swap_for_an_identical_term_changes_nothing_even_at_zero_loss(curve):
    objective, truth = curve(0, noise=0.0)
    used, spare = np.flatnonzero(truth)[0], np.flatnonzero(truth == 0)[0]
    objective.design[:, spare] = 3 * objective.design[:, used]
    moves = Moves.of(objective, objective.models(truth != 0, truth)[0], np.array(True))
    assert moves.losses[0, list(moves.adds).index(spare)] == moves.losses[-1, -1]
