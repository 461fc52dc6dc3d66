"""Weights in every format and variant, judged by the published formulas."""

import json

import h5py
import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import torch
from torch import nn

from xai_rebel import InputError, simulate
from xai_rebel.core.system import System
from xai_rebel.networks.adapt import adapt
from xai_rebel.networks.loading import load_network


def relu(x):
    return np.maximum(x, 0)


def drawn(seed=0, **shapes):
    rng = np.random.default_rng(seed)
    return {name: 0.4 * rng.normal(size=shape) for name, shape in shapes.items()}


def plain(seed=0):
    w = drawn(seed, A=4, W=(4, 4), h=4, C=(4, 2), B=(3, 4), mu0=4)
    return w | {"W": off(w["W"])}


def off(matrix):
    return matrix - np.diag(np.diag(matrix))


SHALLOW = {"A": 4, "W1": (4, 7), "W2": (7, 4), "h1": 4, "h2": 7, "C": (4, 2)}
DENDRITIC = {"AW": (4, 4), "h": 4, "thetas": (4, 3), "alphas": 3, "C": (4, 2)}
FORMULAS = {
    "almost linear": (
        {"A": 4, "W": (4, 4), "h": 4, "C": (4, 2)},
        {"rectified": 1},
        lambda z, A, W, h: A * z + W @ np.r_[z[:3], relu(z[3:])] + h,
    ),
    "plain": (
        {"A": (4, 4), "W": (4, 4), "h": 4, "C": (4, 2)},
        {},
        lambda z, A, W, h: A @ z + W @ relu(z) + h,
    ),
    "shallow": (
        SHALLOW,
        {"clipped": False},
        lambda z, A, W1, W2, h1, h2: A * z + W1 @ relu(W2 @ z + h2) + h1,
    ),
    "clipped": (
        SHALLOW,
        {"clipped": True},
        lambda z, A, W1, W2, h1, h2: A * z + W1 @ (relu(W2 @ z + h2) - relu(W2 @ z)) + h1,
    ),
    "dendritic": (
        DENDRITIC,
        {"clipped": False, "centred": False, "clip_range": np.inf},
        lambda z, AW, h, thetas, alphas: (
            np.diag(AW) * z + off(AW) @ relu(z[:, None] + thetas) @ alphas + h
        ),
    ),
    "centred dendritic within a range": (
        DENDRITIC,
        {"clipped": False, "centred": True, "clip_range": 0.4},
        lambda z, AW, h, thetas, alphas: (
            np.diag(AW) * z + off(AW) @ relu(z[:, None] - z.mean() + thetas) @ alphas + h
        ),
    ),
    "centred plain": (
        {"AW": (4, 4), "h": 4, "C": (4, 2)},
        {"centred": True},
        lambda z, AW, h: np.diag(AW) * z + off(AW) @ relu(z - z.mean()) + h,
    ),
    "GTF dendritic": (
        {"A": 4, "W": (4, 4), "h": 4, "α": 3, "H": (4, 3), "C": (4, 2)},
        {"clipped": True},
        lambda z, A, W, h, α, H: A * z + W @ (relu(z[:, None] - H) - relu(z)[:, None]) @ α + h,
    ),
    "clipped dendritic": (
        DENDRITIC,
        {"clipped": True, "centred": False},
        lambda z, AW, h, thetas, alphas: (
            np.diag(AW) * z + off(AW) @ (relu(z[:, None] + thetas) - relu(z)[:, None]) @ alphas + h
        ),
    ),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("variant", FORMULAS)
def test_variants_follow_their_formulas(variant, seed):
    shapes, options, formula = FORMULAS[variant]
    weights, u = drawn(seed, **shapes), drawn(seed + 9, u=(8, 2))["u"]
    network = load_network(weights, start=[1, -1, 0.5, -2], **options)
    C, expected = weights.pop("C"), [network.start.numpy()]
    for row in u[:-1]:
        limit = options.get("clip_range", np.inf)
        expected.append(np.clip(formula(expected[-1], **weights) + C @ row, -limit, limit))
    states, inputs = simulate(network, inputs=u).states[0], torch.tensor(u)
    np.testing.assert_allclose(states, expected, atol=1e-12)
    np.testing.assert_allclose(network.step(states, inputs)[:-1], expected[1:], atol=1e-12)
    torch.testing.assert_close(network.jacobian(states), System.jacobian(network, states))


def test_compiled_run_marks_divergence_like_the_plain_loop():
    network = load_network({"A": 3 * np.eye(2), "W": np.zeros((2, 2)), "h": np.zeros(2)})
    starts = torch.tensor([[1.0, 0], [0, 0], [1e12, 0]]).double()
    fast = network.run(starts, 30)
    torch.testing.assert_close(fast, System.run(network, starts, 30), equal_nan=True)
    assert fast[:, -1, 0].isnan().tolist() == [True, False, True]


def test_observation_models():
    weights, z = plain() | {"hrf": np.array([0.2, 0.5, 0.3])}, drawn(z=(9, 4))["z"]
    smooth = np.stack([np.convolve(unit, weights["hrf"])[:9] for unit in z.T], 1)
    for kind, seen in {"linear": z, "relu": relu(z), "hrf": smooth}.items():
        outputs = load_network(weights, observation=kind).observe(torch.tensor(z))
        np.testing.assert_allclose(outputs, seen @ weights["B"].T, atol=1e-12)
    with pytest.raises(InputError, match=r"--observation linear.*--observation relu"):
        load_network(plain()).observe(torch.tensor(z))


def save_matlab_73(path, weights):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in weights.items():
            file[name] = np.atleast_2d(values).T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def tensors(weights, prefix=""):
    return {prefix + name: torch.tensor(values) for name, values in weights.items()}


SAVERS = {
    "plain.pt": lambda path, w: torch.save(tensors(w), path),
    "legacy.pth": lambda path, w: torch.save(w, path, _use_new_zipfile_serialization=False),
    "checkpoint": lambda path, w: torch.save(
        {"model": tensors(w, "module.latent."), "loss": np.float32(1), "log": [{"lr": 1}]}, path
    ),
    "plain.safetensors": lambda path, w: safetensors.numpy.save_file(w, path),
    "lower_case.npz": lambda path, w: np.savez(path, **{k.lower(): v for k, v in w.items()}),
    "columns.mat": lambda path, w: scipy.io.savemat(path, w, oned_as="column"),
    "struct.mat": lambda path, w: scipy.io.savemat(path, {"net": w}, do_compression=True),
    "hdf5.mat": save_matlab_73,
    "upper_case.json": lambda path, w: path.write_text(
        json.dumps({"state_dict": {k.upper(): v.tolist() for k, v in w.items()}})
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_formats_agree_and_truncation_is_reported(name, tmp_path):
    path, expected = tmp_path / name, load_network(plain(), observation="linear")
    SAVERS[name](path, plain())
    network = load_network(path, observation="linear")
    torch.testing.assert_close(network.state_dict(), expected.state_dict(), atol=0, rtol=0)
    whole = path.read_bytes()
    for share in (0, 0.03, 0.31, 0.62, 0.97):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match="truncated"):
            load_network(path)


class Marker:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickled_code_never_runs(tmp_path):
    marker = Marker(tmp_path / "ran")
    torch.save({"A": marker}, tmp_path / "a.pt")
    np.savez(tmp_path / "a.npz", A=np.array([marker]))
    for name in ("a.pt", "a.npz"):
        with pytest.raises(InputError, match="pickled"):
            load_network(tmp_path / name)
    assert not marker.path.exists()


def without(weights, name):
    return {key: values for key, values in weights.items() if key != name}


GRU = nn.GRU(2, 3, 2).state_dict()


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        *((without(plain(), name), {}, f"lack {name} ") for name in "AWh"),
        *((without(GRU, name), {}, f"lack {name} ") for name in GRU),
        (without(drawn(**SHALLOW), "W2"), {}, "lack W2"),
        (plain() | {"h": np.zeros(5)}, {}, r"h has shape \(5,\) where \(4\)"),
        (plain() | {"W": np.zeros((4, 3))}, {}, "W has shape"),
        (plain() | {"C": np.ones((2, 4))}, {}, "transposed"),
        ({name: values.T for name, values in without(plain(), "C").items()}, {}, "B .*transposed"),
        ({name: values.t() for name, values in GRU.items()}, {}, "as torch does"),
        (plain() | {"h": np.full(4, np.nan)}, {}, "h contains NaN"),
        (plain() | {"h": "text"}, {}, "real numbers"),
        (plain() | {"mu0": np.zeros(3)}, {}, "start has 3"),
        (drawn(A=4, W=(4, 4), h=4), {}, "--rectified"),
        (drawn(**SHALLOW), {}, "--clipped.*--no-clipped"),
        (drawn(wi=(2, 9), m=(9, 1), n=(9, 1)), {}, "--alpha"),
        (drawn(**DENDRITIC), {}, "--clipped.*--no-clipped"),
        (drawn(**DENDRITIC), {"clipped": False}, "--no-centred.*--clip-range inf"),
        ({"latent_step": drawn(AW=(4, 4), h=4)}, {}, "--centred"),
        (drawn(AW=1, m=(9, 2), n=(2, 9), h=9), {}, "--clipped"),
        (nn.RNN(2, 3).state_dict(), {}, "--nonlinearity tanh.*--nonlinearity relu"),
        (nn.RNNCell(2, 3).state_dict(), {}, "--nonlinearity"),
        (drawn(wi=(2, 9), m=(9, 1), n=(9, 1)) | {"activation": "relu"}, {"alpha": 1}, "not tanh"),
        (plain(), {"rename": "U"}, "U=C"),
        (plain(), {"rename": "U=C"}, "no U to rename"),
        (plain(), {"layer": "other"}, "no layer 'other'"),
        (plain(), {"rectified": 5}, "from 0 to 4"),
        (plain(), {"cliped": True}, "cliped does not apply"),
        (plain(), {"observation": "hrf"}, "haemodynamic"),
        ({"one": plain(), "two": plain(1)}, {}, "--layer one"),
        ({"one": GRU, "two": GRU}, {}, "--layer one"),
        (nn.GRU(2, 3, bidirectional=True).state_dict(), {}, "bidirectional"),
        (nn.Linear(2, 2).state_dict(), {}, "no known network"),
        ("absent.pt", {}, "no file absent.pt.*fmri_settling"),
    ],
)
def test_bad_weights_get_cause_and_remedy(weights, options, message):
    with pytest.raises(InputError, match=message):
        load_network(weights, **options)


def test_layer_chooses_among_networks():
    chosen = load_network({"one": plain(), "two": plain(1)}, layer="two")
    np.testing.assert_array_equal(chosen.h, plain(1)["h"])


def test_state_dict_of_a_relu_forecaster():
    torch.manual_seed(0)
    model = nn.ModuleDict({"rnn": nn.RNN(2, 5, nonlinearity="relu"), "fc": nn.Linear(5, 2)})
    x = torch.randn(4, 2)
    network, runs = adapt(model.state_dict(), x, nonlinearity="relu", closed_loop=True)
    for _ in range(5):
        x = torch.cat([x, model["fc"](model["rnn"](x)[0][-1:]).detach()])
    z, form = runs.states[0], network.relu_form()
    torch.testing.assert_close(network.observe(z).float(), x[4:])
    torch.testing.assert_close((z @ form["V"].T + form["b"]).relu() @ form["W"].T, network.step(z))
