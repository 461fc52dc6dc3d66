"""Training, and the commands' side of networks."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import typer
from typer.testing import CliRunner

from xai_rebel import InputError
from xai_rebel.cli.network_options import NetworkFile, with_variant_options
from xai_rebel.cli.train import train as train_command
from xai_rebel.networks.forcing import ForcedPLRNN
from xai_rebel.networks.loading import load_network
from xai_rebel.networks.training import train


def rotation(samples=300):
    angle = 0.3 * np.arange(samples)
    return pd.DataFrame({"left": 500 + 40 * np.cos(angle), "right": 1e-3 * np.sin(angle)})


def test_learns_a_rotation_with_gaps_in_the_users_units(tmp_path):
    table = rotation()
    table.iloc[7::13] = np.nan
    result = train(table, 2.0, iterations=200)
    assert result.errors[5] < 0.02
    assert result.beats_baselines
    assert result.persistence[5] == pytest.approx(2 - 2 * np.cos(1.5), rel=0.1)
    result.save(tmp_path / "net.safetensors")
    network = load_network(tmp_path / "net.safetensors")
    assert (network.dt, network.output_names) == (2.0, ("left", "right"))
    outputs = network.observe(network.run(network.start[None], 20)[0]).numpy()
    assert (np.abs(outputs - rotation(20)) / table.std()).to_numpy().max() < 0.3


@pytest.mark.parametrize("hidden", [0, 6])
def test_saved_weights_are_the_trained_model(hidden):
    random = torch.Generator().manual_seed(0)
    data = torch.randn(9, 1, 5, generator=random).double()
    model = ForcedPLRNN(data[:, 0, :3].float(), 2, 4, hidden, random).double()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=random)
    mean, scale = torch.arange(5.0).double(), torch.arange(1.0, 6).double()
    options = {"clipped": True} if hidden else {}
    weights = model.weights(data[0, 0, :3], mean, scale)
    network = load_network(weights, observation="linear", **options)
    states = network.run(network.start[None], 9, (mean + scale * data)[None, :, 0, 3:])[0]
    free = model(data[..., :3], data[..., 3:], [1.0] + [0.0] * 7)[:, 0]
    torch.testing.assert_close(network.observe(states[1:]), mean[:3] + scale[:3] * free)


def test_held_out_data_never_reach_the_weights():
    table, changed = rotation(), rotation()
    changed.iloc[240:] *= 2
    first, second = (train(x, iterations=5) for x in (table, changed))
    torch.testing.assert_close(first.weights, second.weights, atol=0, rtol=0)
    assert first.errors != second.errors


def test_many_short_driven_trials():
    u = np.random.default_rng(0).normal(size=(20, 12, 1))
    x = np.zeros_like(u)
    for t in range(11):
        x[:, t + 1] = 0.5 * x[:, t] + u[:, t]
    assert train(x, inputs=u, iterations=300).errors[1] < 0.02


def test_noise_is_not_claimed_as_learnt():
    result = train(np.random.default_rng(0).normal(size=(200, 3)), iterations=25)
    assert "no better than" in str(result)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (rotation().to_numpy().T, {}, "only 2 samples.*transpose"),
        (rotation().assign(flat=3.0), {}, "flat is constant"),
        (rotation(), {"forcing": 0}, "forcing in"),
    ],
)
def test_bad_data(x, options, message):
    with pytest.raises(InputError, match=message):
        train(x, **options)


def invoke(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_command_saves_a_network_and_keeps_an_old_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rotation().to_csv("scan.csv", index=False)
    arguments = ["scan.csv", "--dt", "2", "--iterations", "3", "--units", "4", "--json"]
    assert json.loads(invoke(train_command, *arguments).stdout)["outputs"] == ["left", "right"]
    assert len(load_network("scan.safetensors").names) == 4
    with pytest.raises(InputError, match="already exists"):
        invoke(train_command, *arguments)


def test_variant_options_reach_the_command():
    @with_variant_options
    def command(file: NetworkFile, seed: int = 0, **variant):
        print(json.dumps([file, seed, variant]))

    shown = invoke(command, "net.pt", "--no-clipped", "--rectified", "2").stdout
    assert json.loads(shown) == ["net.pt", 0, {"clipped": False, "rectified": 2}]
