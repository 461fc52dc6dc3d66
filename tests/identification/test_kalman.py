"""The filter and smoother against the joint Gaussian of all states and samples."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from xai_rebel.identification.kalman import Filtered, Tangent

COUNT, SIZE = 9, 2


def covariance_of_states(Phi, G, q):
    """States are a linear function of the first one, which is N(0, I), and of the kicks."""
    shift = np.eye(COUNT * SIZE, k=-SIZE) @ block_diag(*Phi)
    response = np.linalg.inv(np.eye(COUNT * SIZE) - shift)
    kicks = block_diag(np.eye(SIZE), *(own[0] * q @ own[0].T for own in G[:-1]))
    return response @ kicks @ response.T


@pytest.mark.parametrize("seed", range(3))
def test_the_recursions_equal_dense_linear_algebra(seed):
    rng = np.random.default_rng(seed)
    Phi, G = 0.7 * rng.normal(size=(COUNT, SIZE, SIZE)), rng.normal(size=(COUNT, 1, SIZE, SIZE))
    Phi[-1] = G[-1] = 0
    observed = rng.normal(size=(COUNT, SIZE))
    observed[3], observed[5, 0] = np.nan, np.nan
    R, q = rng.uniform(0.1, 1, (COUNT, SIZE)), rng.uniform(0.1, 1, SIZE)
    path, pushes = np.zeros((COUNT, SIZE)), np.zeros((COUNT, SIZE, 1))
    tangent = Tangent(path, observed, Phi, pushes, G, np.array([0]))
    filtered, seen = Filtered(tangent, R, q), np.isfinite(observed).ravel()

    states, y = covariance_of_states(Phi, G, q), observed.ravel()[seen]
    inverse = np.linalg.inv((states + np.diag(R.ravel()))[np.ix_(seen, seen)])
    assert filtered.deviance == pytest.approx(y @ inverse @ y - np.linalg.slogdet(inverse)[1])
    np.testing.assert_allclose(filtered.smoothed.ravel(), states[:, seen] @ inverse @ y)
    left_out = inverse @ y / np.sqrt(inverse.diagonal())
    np.testing.assert_allclose(filtered.surprises.ravel()[seen], left_out)

    nudges = 1 + 1e-6 * np.eye(2 * SIZE)
    nudged = [Filtered(tangent, R * own[:SIZE], q * own[SIZE:]).deviance for own in nudges]
    slopes = (np.array(nudged) - filtered.deviance) / 1e-6
    np.testing.assert_allclose(filtered.score_and_information()[0], -slopes, atol=1e-4)
