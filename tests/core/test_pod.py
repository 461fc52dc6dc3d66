import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

import xai_rebel as rebel
from xai_rebel.core.names import identifiers


@pytest.mark.parametrize("seed", range(3))
def test_pod_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    states = 5 + rng.normal(size=(9000, 8)) * 0.6 ** np.arange(8) @ rng.normal(size=(8, 8))
    basis, expected = rebel.pod(torch.tensor(states), energy=0.9), PCA(0.9).fit(states)
    np.testing.assert_allclose(basis.decoder, expected.components_, atol=1e-8)
    np.testing.assert_allclose(
        basis.energies[: len(basis.decoder)], expected.explained_variance_ratio_
    )
    np.testing.assert_allclose(
        basis.encode(torch.tensor(states)), expected.transform(states), atol=1e-7
    )


def test_weights_count_like_repeated_samples():
    states, repeats = torch.randn(30, 4, dtype=torch.float64), torch.arange(30) % 3
    weighted, repeated = (
        rebel.pod(states, 2, weights=repeats.double()),
        rebel.pod(states.repeat_interleave(repeats, 0), 2),
    )
    torch.testing.assert_close(weighted.decoder, repeated.decoder)


def test_labels_become_distinct_harmless_identifiers():
    labels = ["Left Amygdala", "Left-Amygdala", "lambda", "sin", "t", "3", "", "__import__('os')"]
    expected = "Left_Amygdala Left_Amygdala_ lambda_ sin_ t_ x3 x __import___os"
    assert identifiers(labels) == tuple(expected.split())


def test_arrays_serve_as_well_as_tensors():
    x = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    basis = rebel.pod(x, 4)
    np.testing.assert_allclose(basis.decode(basis.encode(x).numpy()), x, atol=1e-12)
