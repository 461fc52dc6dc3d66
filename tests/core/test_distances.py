import numpy as np
import pytest

from xai_rebel.core.distances import sinkhorn, spread_out, wasserstein


@pytest.mark.parametrize("seed", range(20))
def test_spread_out_picks_distinct_rows_of_every_phase(seed):
    rng = np.random.default_rng(seed)
    most = int(rng.integers(50, 3000))
    count = most + int(rng.integers(1, 2 * most))
    rows = spread_out(count, most)
    assert len(rows) == most
    assert (np.diff(rows) > 0).all()
    assert rows[-1] < count
    assert all(len(set(rows % period)) == period for period in (2, 3, 4))


def test_a_sinkhorn_distance_does_not_depend_on_the_rest_of_its_batch():
    rng = np.random.default_rng(0)
    truth, cloud = rng.normal(size=(90, 3)), 1 + 2 * rng.normal(size=(90, 3))
    outlier = np.vstack([cloud[1:], [500, 0, 0]])
    together = sinkhorn(truth, [cloud * np.inf, cloud, outlier])
    assert together[:2] == pytest.approx([np.inf, *sinkhorn(truth, [cloud])], rel=1e-5)
    assert together[2] == pytest.approx(wasserstein(truth, outlier), rel=0.08)
    assert sinkhorn(0 * truth, [0 * cloud]) == 0


def test_sinkhorn_is_close_to_the_exact_distance():
    rng = np.random.default_rng(0)
    a, b = 1e3 * rng.normal(size=(90, 3)), 1e3 * (1 + 2 * rng.normal(size=(90, 3)))
    assert sinkhorn(a, [b])[0] == pytest.approx(wasserstein(a, b), rel=0.08)
    assert wasserstein(a, a[::-1] + 5) == pytest.approx(75)
    assert sinkhorn(a, [b * np.nan])[0] == np.inf


@pytest.mark.parametrize("shares", [(0.5, 0.55), (0.5, 0.6), (0.5, 0.9), (0.1, 0.04)])
@pytest.mark.parametrize("width", [0.01, 0.1])
def test_a_wrong_share_between_two_lobes_counts_in_full(shares, width):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    truth, cloud = (
        (width * rng.normal(size=(100, 4)) + np.outer(np.arange(100) < 100 * share, [2, 0, 0, 0]))
        @ turn
        for share in shares
    )
    assert sinkhorn(truth, [cloud])[0] == pytest.approx(wasserstein(truth, cloud, 100), rel=0.1)
