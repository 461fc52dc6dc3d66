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
