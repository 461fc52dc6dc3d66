import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import pdist

import xai_rebel as rebel
from xai_rebel.analysis.responses import LAGS
from xai_rebel.analysis.similarity import of_descriptions
from xai_rebel.networks.observations import Observation


class Seen(rebel.Network):
    """x' = step(x) + u, held as z = x @ mixing and read as x."""

    def __init__(self, step, mixing):
        super().__init__(tuple(f"z{k}" for k in range(mixing.shape[1])), len(mixing))
        self.inner, self.mixing, self.unmixing = step, mixing, mixing.pinverse()
        self.set_observation(Observation(self.unmixing.T))

    def step(self, state, input=None):
        return (self.inner(state @ self.unmixing) + (0 if input is None else input)) @ self.mixing


def pair(step, mixing=None, seed=0):
    network = Seen(step, torch.eye(2).double() if mixing is None else mixing)
    inputs = 0.3 * np.random.default_rng(seed).normal(size=(12, 80, 2))
    return network, rebel.simulate(network, inputs=inputs)


def spiral(radius, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    return lambda x: radius * x @ torch.tensor([[cos, sin], [-sin, cos]])


def bistable(x):
    return torch.tanh(1.5 * x)


def test_a_linear_systems_profile_is_the_moments_of_its_eigenvalues():
    result = rebel.similarity([pair(spiral(0.9, 0.4))] * 2)
    lags = np.arange(1, LAGS + 1)
    sizes = 0.9**lags
    curves = result.profiles[0].mean(0)
    for kept, size in curves[:8].reshape(4, 2, -1):
        assert size == pytest.approx(sizes / np.sqrt(1 + sizes**2), abs=0.02)
        assert kept == pytest.approx(size * np.cos(0.4 * lags), abs=0.02)
    # Two inputs differ by √2 of their spread, which is √(1 − r²) of the state's.
    effects = np.sqrt(2 * (1 - 0.9**2)) * sizes / 0.9
    assert curves[8] == pytest.approx(effects / np.sqrt(1 + effects**2), abs=0.04)


def test_coordinates_do_not_matter():
    mixing = torch.randn(2, 7, generator=torch.manual_seed(0)).double()
    stretched = 1e-6 * torch.tensor([[1.0], [30.0]]) * mixing
    turned = 50 * torch.linalg.qr(mixing.T)[0].T
    for target, other in (("output", stretched), ("state", turned)):
        result = rebel.similarity([pair(bistable), pair(bistable, other)], target=target)
        assert result.distances.iloc[0, 1] < 1e-6


@pytest.fixture(scope="module")
def several():
    steps = {"memory": bistable, "filter": spiral(0.9, 0.0), "oscillator": spiral(0.9, 0.4)}
    return rebel.similarity(
        {f"{name} {k}": pair(step, seed=k) for name, step in steps.items() for k in range(2)}
    )


def test_like_is_nearest_to_like_and_about_as_near_as_the_noise(several):
    table = several.neighbours
    assert [name[:-2] for name in table.network] == [name[:-2] for name in table.nearest]
    assert table.distance.max() < 4 * table.noise.max() < several.distances.iloc[0, 2]
    assert "memory 0 is nearest to memory 1" in str(several)


def test_the_map_keeps_the_distances(several, tmp_path):
    apart = several.distances.to_numpy()[np.triu_indices(6, 1)]
    assert (pdist(several.map) ** 2).sum() / (apart**2).sum() == pytest.approx(several.map_share)
    assert (pdist(several.map) <= apart + 1e-9).all()
    assert several.map_share > 0.9
    rebel.save(several, tmp_path / "x.rebel")
    assert json.dumps(rebel.load(tmp_path / "x.rebel").to_dict()) == json.dumps(several.to_dict())


def test_divergence_is_a_behaviour_like_any_other():
    cubic = pair(lambda x: 0.5 * x + x**3)
    assert any(cubic[1].diverged)
    result = rebel.similarity([cubic, pair(spiral(0.5, 0))])
    assert 0.1 < result.distances.iloc[0, 1] < 1


def test_shared_motifs(several):
    motifs = {"a": ["gate", "memory", "memory"], "b": ["memory", "ring"], "c": None}
    result = of_descriptions(
        {
            k: {"state": p, "motifs": m}
            for (k, m), p in zip(motifs.items(), several.profiles[:3], strict=True)
        }
    )
    assert (result.shared_motifs("a", "b"), result.shared_motifs("a", "c")) == (("memory",), None)
    assert "both have: memory" in str(result)


@pytest.mark.parametrize(
    ("networks", "options", "message"),
    [
        ([pair(bistable)], {}, "several networks"),
        ([torch.nn.GRU(1, 1)] * 2, {}, "Cannot compare a GRU"),
        ([pair(bistable)] * 2, {"target": "gates"}, "choose 'output' or 'state'"),
    ],
)
def test_refusals(networks, options, message):
    with pytest.raises(rebel.InputError, match=message):
        rebel.similarity(networks, **options)


def test_a_batch_gets_the_matrix_and_the_map(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name, leak in {"=slow": 0.95, "slower": 0.96, "quick": 0.5}.items():
        np.savez(folder / name, A=[leak, leak], W=np.zeros((2, 2)), h=[0.0, 0], mu0=[1.0, -1])
    options = {"modes": 1, "steps": 40, "stability": False, "reports": False, "workers": 1}
    cohort = rebel.explain_all(folder, tmp_path, **options)
    nearest = cohort.neighbours.set_index("network").nearest
    assert (nearest["=slow.npz"], nearest["slower.npz"]) == ("slower.npz", "=slow.npz")
    written = pd.read_csv(tmp_path / "comparison/distances.csv", index_col=0)
    assert list(written) == list(written.index) == ["'=slow.npz", "quick.npz", "slower.npz"]
    loaded = [rebel.load(tmp_path / "networks" / name / "result.rebel") for name in nearest.index]
    np.testing.assert_allclose(written, rebel.similarity(loaded).distances, atol=1e-4)
    assert "Map of the dynamics" in (tmp_path / "index.html").read_text()
