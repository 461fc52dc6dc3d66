"""Other people's networks and our pretrained ones behave as their authors say."""

import json
from collections import Counter

import numpy as np
import pytest
import scipy.io
import torch
from scipy.integrate import solve_ivp
from torch import nn

from xai_rebel import InputError, simulate
from xai_rebel.networks.adapt import adapt
from xai_rebel.networks.loading import load_network, pretrained_files


def late_run(network, steps=20_000):
    return simulate(network, steps=steps).states[0][steps // 2 :]


def leading_exponent(network, states):
    """Per step, from the growth of one tangent vector."""
    vector, growth = np.ones(states.shape[1]), 0.0
    for jacobian in network.jacobian(states).numpy():
        vector = jacobian @ vector
        growth += np.log(size := np.linalg.norm(vector))
        vector /= size
    return growth / len(states)


def period(states):
    return len(states) / np.abs(np.fft.rfft(states - states.mean(0), axis=0)).sum(1).argmax()


def test_fmri_plrnns(data):
    fates = Counter()
    for path in (data / "fmri_plrnn").glob("*.mat"):
        w, network = scipy.io.loadmat(path, simplify_cells=True), load_network(path)
        z = w["A"] @ w["mu0"] + w["W"] @ w["mu0"].clip(0) + w["h"]
        states = simulate(network, steps=20_000).states[0]
        np.testing.assert_allclose(network.observe(states[:2])[1], w["B"] @ z.clip(0), atol=1e-12)
        np.testing.assert_array_equal(network.inferred_states, w["zInf"].T)
        early, late = states[:360].std(0).norm(), states[-2000:].std(0).norm()
        is_bounded = (states - states[0]).abs().max() < 100 * early
        fates["diverges" if not is_bounded else "settles" if late < 1e-3 * early else "moves"] += 1
    assert fates == {"settles": 14, "moves": 8, "diverges": 3}


def test_koppe_fmri_follows_its_data_under_the_task(data):
    path = data / "networks/koppe_fmri.mat"
    w = scipy.io.loadmat(path, variable_names=["X", "J", "rp"])
    network, runs = adapt(path)
    predicted = network.observe(runs.states[0]).numpy() + w["rp"] @ w["J"].T
    assert np.corrcoef(predicted.ravel(), w["X"].T.ravel())[0, 1] == pytest.approx(0.73, abs=0.005)
    assert network.output_names[0] == "rmL_brodmann area 10"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("koppe_lorenz.mat", {}),
        ("alrnn_lorenz_m20_p2", {"rectified": 2}),
        ("clipped_shallow_lorenz.npz", {"clipped": True}),
    ],
)
def test_lorenz_networks_are_chaotic(data, name, options):
    network = load_network(data / "networks" / name, **options)
    assert leading_exponent(network, late_run(network)) > 0.005


@pytest.mark.parametrize(
    ("name", "options", "steps"),
    [
        ("koppe_van_der_pol.mat", {}, 134),
        ("low_rank_oscillator.pkl", {"clipped": False}, 48),
        ("clipped_low_rank.pkl", {"clipped": True}, 13.5),
    ],
)
def test_periods(data, name, options, steps):
    states = late_run(load_network(data / "networks" / name, **options))
    assert period(states) == pytest.approx(steps, rel=0.02)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("networks/alrnn_lorenz_m20_p2", "--rectified"),
        ("networks/clipped_shallow_lorenz.npz", "--clipped"),
        ("networks/match_to_sample_rank2.pt", "--alpha"),
        ("networks/clipped_low_rank.pkl", "--clipped"),
        ("networks/low_rank_decay_key.pkl", "--clipped"),
        ("networks/psychrnn.npz", "--alpha"),
        ("networks/flip_flop_rnn.pt", "--nonlinearity"),
        ("tasks/sentiment-gru.pt", "--ignore embedding"),
        ("networks/reactor_inputs.npy", "no named weights"),
        ("refuse/whole_module_pickle.pt", r"torch.save\(model.state_dict\(\)"),
    ],
)
def test_files_that_need_more(data, name, message):
    with pytest.raises(InputError, match=message):
        load_network(data / name)


def test_almost_linear_start_from_an_observation(data):
    path, x = data / "networks/alrnn_lorenz_m20_p2", torch.tensor([0.5, -1.0, 0.2])
    network = load_network(path, rectified=2, start=x)
    torch.testing.assert_close(network.observe(network.start[None])[0].float(), x)
    torch.testing.assert_close(network.start[3:].float(), (x @ torch.load(path, "cpu")["B"])[3:])


def test_low_rank_tanh_step(data):
    path = data / "networks/match_to_sample_rank2.pt"
    w = {name: values.double() for name, values in torch.load(path, "cpu").items()}
    h, u = torch.linspace(-2, 2, 500).double(), torch.tensor([1.0, -0.5]).double()
    target = w["m"] @ w["n"].T @ h.tanh() / 500 + (w["si"][:, None] * w["wi"]).T @ u
    torch.testing.assert_close(load_network(path, alpha=0.2).step(h, u), h + 0.2 * (target - h))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_reactor_and_amplifier_match_torch(data):
    folder, x = data / "networks", np.load(data / "networks/reactor_inputs.npy")[:4]
    reactor = nn.ModuleDict({"model": nn.LSTM(2, 16, proj_size=2, batch_first=True)}).double()
    reactor.load_state_dict(torch.load(folder / "reactor_lstm.pt", "cpu"))
    network, runs = adapt(folder / "reactor_lstm.pt", x)
    real = reactor["model"](torch.tensor(x))[0]
    torch.testing.assert_close(network.observe(runs.stacked()[:, 1:]), real)

    amplifier = nn.ModuleDict({"rec": nn.GRU(1, 32), "lin": nn.Linear(32, 1)}).double()
    saved = json.loads((folder / "amplifier_gru.json").read_text())["state_dict"]
    amplifier.load_state_dict({k: torch.from_numpy(np.array(v)) for k, v in saved.items()})
    tone = 0.3 * torch.arange(200).double().mul(0.1).sin()[:, None]
    network, runs = adapt(folder / "amplifier_gru.json", tone)
    real = amplifier["lin"](amplifier["rec"](tone)[0]) + tone  # The file says "skip": 1.
    torch.testing.assert_close(network.observe(runs.states[0][1:]), real)


def assert_holds_eight_memories(network):
    bits = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0]).double()] * 3)
    pulses = torch.zeros(8, 500, 3).double()
    for k in range(3):
        pulses[:, 5 * k, k] = bits[:, k]
    outputs = network.observe(simulate(network, inputs=pulses).stacked())[:, -1]
    torch.testing.assert_close(outputs, bits, atol=0.2, rtol=0)


def test_flip_flop_rnn(data):
    path = data / "networks/flip_flop_rnn.pt"
    assert_holds_eight_memories(load_network(path, nonlinearity="tanh"))


def test_psychrnn_reports_the_stronger_of_its_inputs(data):
    """It was trained on PsychRNN's perceptual discrimination, with dt = 10 and τ = 100."""
    network = load_network(data / "networks/psychrnn.npz", alpha=0.1)
    stimuli = torch.tensor([[1.5, 1.0], [1.0, 1.5]]).double()[:, None].expand(-1, 60, -1)
    inputs = nn.functional.pad(stimuli, (0, 0, 20, 40))
    answers = network.observe(simulate(network, inputs=inputs).stacked())[:, -1]
    assert answers.argmax(1).tolist() == [0, 1]


def test_pretrained_flip_flop():
    assert_holds_eight_memories(load_network("flip_flop_gru"))


def test_pretrained_fmri_networks():
    settling, oscillating = load_network("fmri_settling"), load_network("fmri_oscillating")
    assert late_run(settling).std(0).max() < 1e-9
    assert (len(settling.names), len(settling.output_names), settling.dt) == (7, 8, 1.89)
    assert settling.data_fit.beats_baselines
    assert oscillating.data_fit.beats_baselines
    cycle = late_run(oscillating)
    assert cycle.std(0).norm() > 0.5
    assert leading_exponent(oscillating, cycle) < 1e-3
    for factor in (0.7, 1.3):  # Runs return to a limit cycle from inside and outside.
        start = cycle.mean(0) + factor * (cycle[0] - cycle.mean(0))
        other = simulate(oscillating, start, 5000).states[0][-2000:]
        assert other.std(0).norm() == pytest.approx(float(cycle.std(0).norm()), rel=0.02)


def test_pretrained_lorenz_has_the_known_exponent():
    network = load_network("lorenz_shallow")
    exponent = leading_exponent(network, late_run(network, 40_000)) / network.dt
    assert exponent == pytest.approx(0.906, rel=0.15)


def test_pretrained_oscillator_follows_van_der_pol():
    network = load_network("oscillator_lstm")
    outputs, times = network.observe(late_run(network, 200)).numpy(), network.dt * np.arange(100)
    truth = solve_ivp(
        lambda _, s: [s[1], (1 - s[0] ** 2) * s[1] - s[0]],
        (0, 20),
        outputs[0],
        t_eval=times,
        rtol=1e-8,
    )
    np.testing.assert_allclose(outputs, truth.y.T, atol=0.05)


def test_the_zoo_is_small_and_has_cards():
    files = pretrained_files().values()
    assert sum(path.stat().st_size for path in files) < 2_000_000
    assert [path.with_suffix(".md").is_file() for path in files] == [True] * 6
