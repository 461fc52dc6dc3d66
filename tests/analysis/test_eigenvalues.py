import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from xai_rebel.analysis.eigenvalues import eigenvalues


@pytest.mark.parametrize("blemish", [0.0, 1e-7])
@pytest.mark.parametrize("rank", [0, 1, 3, 16, 17, 100])
def test_a_leak_plus_a_matrix_of_any_rank_has_lapacks_eigenvalues(rank, blemish):
    rng = np.random.default_rng(rank)
    matrices = rng.normal(size=(2, 100, rank)) @ rng.normal(size=(2, rank, 100)) / 100
    matrices -= 0.2 * np.eye(100)
    matrices[:, -1, -1] += blemish
    for ours, theirs in zip(eigenvalues(matrices), np.linalg.eigvals(matrices), strict=True):
        gaps = abs(ours[:, None] - theirs)
        assert gaps[linear_sum_assignment(gaps)].max() < 1e-10
