import numpy as np
import pytest

from xai_rebel.core.distances import spread_out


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
