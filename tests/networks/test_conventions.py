"""Other groups' files, judged by their published formulas, before and after they are saved."""

import numpy as np
import pytest
import scipy.io
import torch
from torch import nn

from xai_rebel import InputError, load, load_network, long_run, record, save, simulate

STEPS = 7


def relu(x):
    return np.maximum(x, 0)


def drawn(**shapes):
    rng = np.random.default_rng(0)
    return {name: 0.4 * rng.normal(size=shape) for name, shape in shapes.items()}


@pytest.fixture
def follows(tmp_path):
    """Checks a run from the network's own start, and the same for a copy that was saved."""

    def follows(network, start, step, output):
        inputs, states = drawn(u=(STEPS, len(network.input_names)))["u"], [start]
        for u in inputs[:-1]:
            states.append(step(states[-1], u))
        save(network, tmp_path / "network.rebel")
        for each in (network, load(tmp_path / "network.rebel")):
            run = simulate(each, inputs=inputs).states[0]
            np.testing.assert_allclose(run, states, atol=1e-12)
            np.testing.assert_allclose(each.observe(run), list(map(output, states)), atol=1e-12)
            assert each.output_names == network.output_names != ()

    return follows


@pytest.mark.parametrize("key", ["AW", "decay", "decay_param"])
@pytest.mark.parametrize("clipped", [False, True])
@pytest.mark.parametrize("reads", ["linear", "currents", "rates"])
def test_smc_rnns(key, clipped, reads, follows):
    w = drawn(a=(1, 1, 1, 1), m=(9, 2), n=(2, 9), h=9, z=2, B=(2 if reads == "linear" else 9, 3))
    file = {
        "transition": {key: w["a"], "m": w["m"], "n": w["n"], "h": w["h"]},
        "observation": {"B": w["B"], "Bias": np.ones((1, 3, 1, 1))},
        "initial_state": w["z"],
        **drawn(R_x=3, R_z=(2, 2), R_z_t0=2),
    }

    def rates(z):
        x = w["m"] @ z
        return relu(x + w["h"]) - relu(x) if clipped else relu(x - w["h"])

    if reads != "linear":
        with pytest.raises(InputError, match=r"--observation currents.*--observation rates"):
            load_network(file, clipped=clipped).check_output()
    follows(
        load_network(file, clipped=clipped, observation=None if reads == "linear" else reads),
        w["z"],
        lambda z, _: np.exp(-np.exp(w["a"].item())) * z + w["n"] @ rates(z),
        lambda z: {"linear": z, "currents": w["m"] @ z, "rates": rates(z)}[reads] @ w["B"] + 1,
    )


@pytest.mark.parametrize(("observation", "shown"), [(None, np.tanh), ("linear", lambda z: z)])
def test_low_rank_tanh(observation, shown, follows):
    w = drawn(wi=(3, 9), si=3, m=(9, 2), n=(9, 2), b=9, wo=(9, 2), so=2, h0=9)
    optimiser = {"param_groups": [{"alpha": 0.99}], "state": {}}
    file = {"model": w, "config": {"dt": 20, "tau": 100}, "rms": optimiser}

    def step(z, u):
        return z + 0.2 * (-z + w["m"] @ w["n"].T @ np.tanh(z + w["b"]) / 9 + u * w["si"] @ w["wi"])

    network = load_network(file, observation=observation)
    follows(network, w["h0"], step, lambda z: shown(z) @ w["wo"] * w["so"] / 9)


@pytest.mark.parametrize(("nonlinearity", "f"), [(None, relu), ("tanh", np.tanh)])
@pytest.mark.parametrize("signs", [[1, 1, 1, 1], [1, 1, 1, -1]])
def test_psychrnn(nonlinearity, f, signs, follows, tmp_path):
    w = drawn(W_in=(4, 2), W_rec=(4, 4), W_out=(3, 4), b_rec=4, b_out=3, init_state=(1, 4))
    signs, mask = np.array(signs), 1 - np.eye(4)
    extras = {"Dale_rec": np.diag(signs), "Dale_out": np.diag(signs > 0), "rec_connectivity": mask}
    np.savez(tmp_path / "w.npz", **w, **extras, **{"W_in/Adam_1": w["W_in"]}, dale_ratio=None)
    W, C, B = w["W_rec"] * mask, w["W_in"], w["W_out"]
    if signs.min() < 0:
        W, C, B = abs(W) * signs, abs(C), abs(B) * (signs > 0)
    follows(
        load_network(tmp_path / "w.npz", alpha=0.1, nonlinearity=nonlinearity),
        w["init_state"][0],
        lambda z, u: 0.9 * z + 0.1 * (W @ f(z) + C @ u + w["b_rec"]),
        lambda z: B @ f(z) + w["b_out"],
    )


@pytest.mark.parametrize("model", ["dendr-PLRNN", "clipped-PLRNN"])
def test_dendplrnn_with_its_arguments(model, follows):
    w = drawn(AW=(4, 4), h=4, thetas=(4, 3), alphas=3)
    B, to_start = drawn(B=(3, 4), to_start=(1, 3)).values()
    weights = {"latent_model.latent_step": w, "output_layer.weight": B}
    args = {"latent_model": model, "mean_centering": True, "clip_range": 0.3, "n_bases": 3}
    file = {"model": weights | {"z0_model.MLP.weight": to_start}, "args": args}
    is_clipped, x = model.startswith("clipped"), np.array([1.0, -2, 0.5])

    def step(z, _):
        centred, A = (z - z.mean())[:, None], np.diag(w["AW"])
        bases = relu(centred + w["thetas"]) - is_clipped * relu(centred)
        new = A * z + (w["AW"] - np.diag(A)) @ bases @ w["alphas"] + w["h"]
        return new if is_clipped else new.clip(-0.3, 0.3)

    follows(load_network(file, start=x), np.r_[x, to_start @ x], step, lambda z: B @ z)


@pytest.mark.parametrize("suffix", ["", "G"])
@pytest.mark.parametrize("trials", [1, 3])
def test_mmplrnn_without_inferred_states(suffix, trials, follows, tmp_path):
    w = drawn(A=(4, 4), W=(4, 4), h=4, C=(4, 2), B=(3, 4), mu0=4, G=(3, 3), S=(4, 4))
    cell = np.empty(trials, object)
    cell[:] = [np.arange(2.0 * length).reshape(2, -1) + 1 for length in range(5, 5 + trials)]
    scipy.io.savemat(tmp_path / "w.mat", {k + suffix: v for k, v in w.items()} | {"Inp": cell})
    network = load_network(tmp_path / "w.mat")
    follows(
        network,
        w["mu0"] + w["C"] @ cell[0][:, 0],
        lambda z, u: w["A"] @ z + w["W"] @ relu(z) + w["h"] + w["C"] @ u,
        lambda z: w["B"] @ relu(z),
    )
    for ours, theirs in zip(network.own_inputs, cell, strict=True):
        np.testing.assert_array_equal(ours[:-1], theirs.T[1:])


def test_other_names_for_a_plrnns_start_and_inputs(follows):
    w = drawn(A=(4, 4), W=(4, 4), h=4, W_in=(4, 2), z_init=4, B=(3, 4))
    follows(
        load_network(w, observation="linear"),
        w["z_init"],
        lambda z, u: w["A"] @ z + w["W"] @ relu(z) + w["h"] + w["W_in"] @ u,
        lambda z: w["B"] @ z,
    )


@pytest.mark.parametrize("name", ["b", "c", "S", "beta"])
def test_short_names_are_not_taken_for_others(name):
    with pytest.raises(InputError, match=f"--ignore {name}"):
        load_network(drawn(A=(4, 4), W=(4, 4), h=4, **{name: 4}))


def test_an_open_output_stays_open_and_never_troubles_stability(tmp_path):
    weights = {"A": np.eye(2) / 2, "W": np.zeros((2, 2)), "h": np.ones(2), "B": np.ones((3, 2))}
    save(load_network(weights | {"G": np.eye(3), "S": np.eye(2)}), tmp_path / "network.rebel")
    network = load(tmp_path / "network.rebel")
    assert long_run(network).verdict == "fixed point"
    with pytest.raises(InputError, match="--observation"):
        network.observe(network.start[None])


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ({"norm": nn.RMSNorm(5), "fc": nn.Linear(5, 1)}, {"readout": "norm:rms_norm,fc,sigmoid"}),
        ({"enc": nn.Linear(2, 2), "fc": nn.Linear(5, 1)}, {"encoder": "enc", "skip": 1}),
    ],
)
def test_layers_around_a_stock_network_are_saved(parts, options, tmp_path):
    network = load_network(nn.ModuleDict({"rnn": nn.LSTM(2, 5), **parts}).state_dict(), **options)
    save(network, tmp_path / "network.rebel")
    inputs = torch.randn(2, STEPS, 2)
    pair = network, load(tmp_path / "network.rebel")
    assert torch.equal(*(each.observe(record(each, inputs).stacked()) for each in pair))
