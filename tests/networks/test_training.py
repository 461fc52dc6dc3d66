"""Training, and the commands' side of networks."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import typer
from scipy.ndimage import gaussian_filter1d
from scipy.stats import gamma
from typer.testing import CliRunner

import xai_rebel as rebel
from xai_rebel import InputError, simulate
from xai_rebel.cli.network_options import NetworkFile, with_variant_options
from xai_rebel.cli.train import train as train_command
from xai_rebel.core.data_fit import DataFit
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.networks.loading import load_network
from xai_rebel.networks.training.haemodynamics import Deconvolution, response_kernel
from xai_rebel.networks.training.inference import Observer
from xai_rebel.networks.training.preparation import Recording
from xai_rebel.networks.training.series import Series
from xai_rebel.networks.training.train import Job, Recipe, train, train_batch

A, C = np.array([[0.8, -0.3], [0.3, 0.8]]), np.array([1.0, 0.0])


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


def driven_system(samples=400, seed=0, inputs=None):
    """x' = A x + C u + noise, and the inputs."""
    rng = np.random.default_rng(seed)
    u = rng.normal(size=(samples, 1)) if inputs is None else inputs
    x = np.zeros((samples, 2))
    for t in range(samples - 1):
        x[t + 1] = A @ x[t] + C * u[t].sum() + 0.3 * rng.normal(size=2)
    return x, u


def double_well(samples=600):
    rng, x = np.random.default_rng(0), np.ones(samples)
    for t in range(samples - 1):
        x[t + 1] = np.tanh(2.5 * x[t]) + 0.4 * rng.normal()
    return x[:, None] * [1.0, -2.0, 0.5] + 0.1 * rng.normal(size=(samples, 3))


def test_linear_data_give_a_linear_network_with_the_true_modes_and_gain():
    x, u = driven_system(1000)
    result = train(100 + 5 * x, inputs=3 + 2 * u)
    network = result.network
    assert result.is_linear
    assert result.errors == result.data_fit.baselines["linear_start"]
    slowest = max(np.linalg.eigvals(network.A), key=lambda value: (abs(value), value.imag))
    assert slowest == pytest.approx(0.8 + 0.3j, abs=0.03)
    for level in (0.0, 1.0):
        settled = simulate(network, steps=100, inputs=[3 + 2 * level]).states[0][-1:]
        expected = 100 + 5 * level * np.linalg.solve(np.eye(2) - A, C)
        np.testing.assert_allclose(network.observe(settled)[0], expected, atol=0.7)


def test_two_wells_are_found_without_any_gradient_step():
    result = train(double_well(), iterations=0)
    network = result.network
    ends = network.observe(network.run(network.inferred_states, 200)[:, -1])[:, 0]
    np.testing.assert_allclose(ends.abs(), 0.98, atol=0.2)
    assert 0.2 < (ends > 0).double().mean() < 0.8
    assert result.errors[1] < result.data_fit.baselines["linear_start"][1]


def test_gradient_descent_learns_a_chaotic_map():
    x = [0.3]
    for _ in range(599):
        x.append(3.9 * x[-1] * (1 - x[-1]))
    result = train(np.array(x), units=1, forcing=1, iterations=400)
    assert result.errors[1] < 0.1 * result.data_fit.baselines["linear_start"][1]


def test_the_state_comes_from_more_than_one_sample():
    # One sample of a sine does not tell whether it is rising.
    result = train(np.sin(0.5 * np.arange(200)), iterations=0)
    assert result.errors[5] < 0.01 < 0.5 < result.data_fit.baselines["autoregression"][5]


@pytest.mark.parametrize("hidden", [0, 6])
def test_the_file_holds_the_network_that_was_tested(hidden, tmp_path):
    x, u = driven_system(200)
    x = 10 + x * [1, 50]
    result = train(x, inputs=u + 1, hidden=hidden, iterations=30, early_stopping=False)
    result.save(tmp_path / "net.safetensors")
    network = load_network(tmp_path / "net.safetensors")
    assert network.data_fit == result.data_fit
    np.testing.assert_array_equal(
        network.own_inputs[0][:-1].round(decimals=9), (u + 1)[:-1].round(9)
    )
    forecast = network.observe(network.step(network.inferred_states, network.own_inputs[0]))
    misses, test = (forecast[160:-1].numpy() - x[161:]) / x[:160].std(0), x[161:] / x[:160].std(0)
    assert (misses**2).mean() / test.var(0).mean() == pytest.approx(result.errors[1], rel=1e-4)


def test_a_batch_gives_each_member_what_it_gets_alone():
    recordings = [
        Recording.of(as_trajectories(x, 1.0)) for x in (rotation(), driven_system(300)[0])
    ]
    jobs = [Job(recording, seed) for seed, recording in enumerate(recordings)]
    recipe = Recipe(forcing=0.3, iterations=10, early_stopping=False)
    for job, together in zip(jobs, train_batch(jobs, None, recipe), strict=True):
        alone = train_batch([job], None, recipe)[0]
        torch.testing.assert_close(together.weights, alone.weights, atol=1e-4, rtol=1e-3)


def test_the_haemodynamic_response_is_undone():
    seconds = np.arange(0, 32, 2.0)
    kernel = gamma.pdf(seconds, 6) - gamma.pdf(seconds, 16) / 6
    neural, u = driven_system(500)
    bold = np.stack([np.convolve(y, kernel / kernel.sum())[:500] for y in neural.T], 1)
    bold += 0.05 * np.random.default_rng(1).normal(size=bold.shape)
    result = train(bold, 2.0, inputs=u, hrf=True, iterations=0)
    network = result.network
    inferred = network.observe(network.inferred_states).numpy()
    assert ((inferred - neural) ** 2).mean() < 0.25 * ((bold - neural) ** 2).mean()
    assert result.errors[1] < 0.2 * result.data_fit.baselines["autoregression"][1]
    scanned = load_network(result.weights, **result.options | {"observation": "hrf"})
    assert np.corrcoef(scanned.observe(network.inferred_states)[20:, 0], bold[20:, 0])[0, 1] > 0.98


@pytest.mark.parametrize("dt", [0.8, 2.0, 3.0])
def test_smooth_scans_come_back_from_their_neural_signal(dt):
    kernel, noise = response_kernel(True, dt), np.random.default_rng(0).normal(size=(400, 2))
    x = torch.tensor(gaussian_filter1d(noise, 6 / dt, axis=0))
    series = Series.of([x], [x[:, :0]])
    neural = Deconvolution.fit(series, kernel).whole(series).x
    again = np.convolve(neural[:, 0], kernel)[:400]
    assert np.var((again - x[:, 0].numpy())[50:]) < 0.005 * x[:, 0].var()


def test_equations_are_for_the_signal_before_the_response():
    B = np.array([[1.0, 0.5], [0.0, 2.0]])
    weights = {"A": A, "W": np.zeros((2, 2)), "h": np.zeros(2), "B": B, "hrf": np.ones(8) / 8}
    weights["zInf"] = driven_system(100)[0].T
    scanned = load_network(weights, rectified=0, observation="hrf")
    explanation, states = rebel.explain(scanned, stability=False), scanned.inferred_states
    assert explanation.fidelity.error < 0.01
    assert "before the haemodynamic response" in str(explanation)
    np.testing.assert_allclose(explanation.network.observe(states), states.numpy() @ B.T)
    assert scanned.observation.kernel is not None


def test_a_network_gets_no_credit_for_the_deconvolution():
    noise = np.random.default_rng(0).normal(size=(300, 4))
    bold = np.stack([np.convolve(y, response_kernel(True, 2.0))[:300] for y in noise.T], 1)
    # One unit can account for one of four independent regions.
    result = train(bold, 2.0, hrf=True, units=1, iterations=0)
    assert result.errors[1] > 0.6
    assert not result.beats_baselines


@pytest.mark.parametrize("hrf", [False, True])
def test_forecasts_use_no_sample_after_their_origin(hrf):
    x = torch.tensor(driven_system(120)[0])
    x[58, 0] = torch.nan
    series = Series.of([x], [x[:, :0]])
    observer = Observer.fit(series, response_kernel(hrf, 2.0), None)
    changed = Series.of([torch.cat([x[:61], -x[61:]])], [x[:, :0]])
    first, second = (
        observer.forecasts([observer.start.model], False, s, torch.tensor([60]), 5)
        for s in (series, changed)
    )
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_nuisance_signals_are_regressed_out():
    x, _ = driven_system()
    motion = np.random.default_rng(1).normal(size=400)
    table = pd.DataFrame(x + 5 * motion[:, None], columns=["a", "b"]).assign(Motion=motion)
    clean, named = train(x, iterations=0), train(table, nuisance="motion", iterations=0)
    assert named.network.output_names == ("a", "b")
    assert named.errors[1] == pytest.approx(clean.errors[1], rel=0.1)
    assert train(table[["a", "b"]], nuisance=motion, iterations=0).errors == named.errors


@pytest.mark.parametrize(
    ("runs", "part"), [(1, "the fourth fifth of the data"), (2, "run 2 of 2"), (3, "run 3 of 3")]
)
def test_a_condition_that_comes_late_is_learnt(runs, part):
    late = (np.arange(200) >= 170).astype(float)[:, None]
    x = [driven_system(200, seed, late)[0] for seed in range(runs)]
    result = train(x, inputs=[late] * runs, iterations=0)
    assert result.data_fit.part == part
    network = result.network
    settled = network.observe(simulate(network, steps=100, inputs=[1.0]).states[0])[-1]
    np.testing.assert_allclose(settled, np.linalg.solve(np.eye(2) - A, C), atol=0.8)


def test_a_network_must_not_lose_to_a_linear_model():
    def fit(error):
        naive = {"mean": {1: 1.0}, "persistence": {1: 0.9}}
        return DataFit({1: error}, naive | {"autoregression": {1: 0.5}})

    assert [fit(error).beats_baselines for error in (0.4, 0.5, 0.6, 0.95)] == [1, 1, 0, 0]
    assert "no better than a linear autoregression" in str(fit(0.6))


def test_held_out_data_never_reach_the_weights():
    table, changed = rotation(), rotation()
    changed.iloc[240:] *= 2
    first, second = (train(x, iterations=5, early_stopping=False) for x in (table, changed))
    # The states are inferred for every sample, the held-out ones too.
    weights = (t.weights | {"zInf": t.weights["zInf"][:, :240]} for t in (first, second))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert first.errors != second.errors


def test_many_short_driven_trials():
    u = np.random.default_rng(0).normal(size=(20, 12, 1))
    x = np.zeros_like(u)
    for t in range(11):
        x[:, t + 1] = 0.5 * x[:, t] + u[:, t]
    assert train(x, inputs=u, iterations=300).errors[1] < 0.02


def test_noise_is_not_claimed_as_learnt():
    result = train(np.random.default_rng(0).normal(size=(200, 3)), iterations=25)
    assert "little or no better than" in str(result)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (rotation().to_numpy().T, {}, "only 2 samples.*transpose"),
        (rotation().assign(flat=3.0), {}, "flat is constant"),
        (rotation(), {"forcing": 0}, "forcing in"),
        (rotation(), {"nuisance": ["motion"]}, "no column motion.*left, right"),
        (rotation(), {"hrf": True}, "sampling interval"),
        (rotation(), {"hrf": True, "dt": 2000}, "repetition time in seconds"),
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


@pytest.mark.parametrize(
    "content",
    [
        "left\nright\n",
        "\ufeffRegion\r\nleft\r\nright\r\n",
        "index;label;ROI name\n1;1001;left\n2;1002;right\n",
        "time,left,right\n" + "".join(f"{t},{t % 3},{t % 2}\n" for t in range(9)),
    ],
)
def test_regions_are_named_by_a_table(content, tmp_path):
    @with_variant_options
    def command(file: NetworkFile, **variant):
        print(*load_network(file, **variant).output_names)

    (tmp_path / "names.csv").write_text(content, encoding="utf-8")
    np.savez(
        tmp_path / "net.npz", A=np.ones(3), W=np.zeros((3, 3)), h=np.ones(3), B=np.ones((2, 3))
    )
    arguments = tmp_path / "net.npz", "--observation", "linear", "--regions", tmp_path / "names.csv"
    assert invoke(command, *map(str, arguments)).stdout == "left right\n"


def test_later_results_repeat_a_poor_fit(tmp_path):
    noise, cue = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200.0) // 10 % 2
    training = train(noise, inputs=cue, iterations=0)
    rebel.save(training, tmp_path / "training.rebel")
    network = rebel.load(tmp_path / "training.rebel").network
    explanation = rebel.explain(network, steps=20, stability=False)
    results = (
        explanation,
        rebel.stability(network, starts=2),
        rebel.stability_by_condition(network, rebel.record(network), horizon=12),
        rebel.sweep(network, "h[0]", 0, 1, count=2),
        rebel.attribute(explanation, samples=10, methods=["equations"]),
    )
    for result in (training, *results):
        assert result.to_dict()["beats_baselines"] is False
        assert "little or no better than their mean" in str(result).split("\n\n")[0]
