"""Checkpoints as training scripts write them, judged by the torch models that they came from."""

import argparse
import collections
import dataclasses
import datetime
import json
import pickle
import random
import types
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from xai_rebel import InputError, load_network, long_run, record, simulate

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm:FutureWarning")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def model_of(layer=nn.GRU, /, inputs=2, **parts):
    return nn.ModuleDict({"rnn": layer(inputs, 8, batch_first=True), **parts}).eval()


def prefixed(prefix, model):
    return {prefix + key: value for key, value in model.state_dict().items()}


def assert_gives(network, function, inputs=2):
    x = torch.randn(3, 12, inputs)
    outputs = network.observe(record(network, x).stacked())[:, 1:]
    torch.testing.assert_close(outputs.float(), function(x), atol=1e-5, rtol=1e-4)


def through(model, *after, before=()):
    def function(x):
        for part in before:
            x = model[part](x)
        x = model["rnn"](x)[0]
        for part in after:
            x = model[part](x) if isinstance(part, str) else part(x)
        return x

    return function


@pytest.fixture
def saved(tmp_path):
    def saved(content, **options):
        torch.save(content, tmp_path / "model.pt", **options)
        return tmp_path / "model.pt"

    return saved


@pytest.mark.parametrize(
    "note",
    [
        {"hyper_parameters": {"nonlinearity": "relu", "sizes": [8, 8]}},
        {"args": argparse.Namespace(nonlinearity="relu", lr=0.1)},
        {"config": types.SimpleNamespace(model={"activation": "ReLU"})},
        {"config": {"rnn": {"activation": "relu"}, "head": {"activation": "tanh"}}},
        {"cfg": {"nonlinearity": "relu", "activation": "gelu"}},
        {"rnn_type": "RNN_RELU"},
        {"nonlinearity": "relu"},
    ],
)
def test_a_checkpoint_may_say_relu(note, saved):
    model = model_of(lambda *a, **k: nn.RNN(*a, nonlinearity="relu", **k), head=nn.Linear(8, 1))
    assert_gives(
        load_network(saved({"state_dict": model.state_dict(), **note})), through(model, "head")
    )


def test_safetensors_may_say_relu(tmp_path):
    layer, path = nn.RNN(2, 8, nonlinearity="relu", batch_first=True), tmp_path / "a.safetensors"
    for notes in ({"nonlinearity": "relu"}, {"config": json.dumps({"nonlinearity": "relu"})}):
        safetensors.torch.save_file(layer.state_dict(), path, notes)
        assert_gives(load_network(path), lambda x: layer(x)[0])


@pytest.mark.parametrize(
    "note",
    [
        {"args": {"nonlinearity": "leaky_relu"}},
        {"args": {"nonlinearity": "relu"}, "config": {"nonlinearity": "tanh"}},
        {"config": {"head": {"activation": "relu"}}},
    ],
)
def test_an_unclear_note_decides_nothing(note):
    with pytest.raises(InputError, match="--nonlinearity"):
        load_network({"model": nn.RNN(2, 8).state_dict(), **note})


@pytest.mark.parametrize(
    "prefix", ["", "sequence_model.", "module.", "_orig_mod.", "encoder.", "epoch_10.input_net."]
)
@pytest.mark.parametrize("name", ["head", "fc", "decoder", "mu", "score"])
def test_the_readout_is_found_under_any_prefix(prefix, name):
    model = model_of(**{name: nn.Linear(8, 3)})
    extras = {"criterion.weight": torch.ones(3), "loss_fn.pos_weight": torch.ones(3)}
    assert_gives(load_network(prefixed(prefix, model) | extras), through(model, name))


def test_sequential_models_are_read_in_order():
    layers = nn.Sequential(nn.GRU(8, 8, batch_first=True), nn.Linear(8, 8))
    assert_gives(load_network(layers.state_dict()), lambda x: layers[1](layers[0](x)[0]), 8)
    with pytest.raises(InputError, match=r"0\.weight.*--encoder"):
        load_network(nn.Sequential(layers[1], layers[0]).state_dict())


@pytest.mark.parametrize(
    "change",
    [
        lambda layer, name: prune.l1_unstructured(layer, name, 0.5),
        nn.utils.weight_norm,
        lambda layer, name: nn.utils.weight_norm(layer, name, dim=None),
        lambda layer, name: nn.utils.weight_norm(layer, name, dim=1),
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
    ],
)
def test_weights_that_are_saved_in_parts(change):
    cell, head = nn.GRUCell(2, 8), nn.Linear(8, 3)
    change(cell, "weight_hh"), change(head, "weight")
    model = nn.ModuleDict({"cell": cell, "head": head})
    head(cell(torch.ones(2)))  # A spectral norm finds its singular vectors in training.
    model.eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)

    def run(x):
        states = [None]
        for now in x.unbind(1):
            states.append(cell(now, states[-1]))
        return head(torch.stack(states[1:], 1))

    assert_gives(load_network(model.state_dict()), run)


def test_an_unknown_parametrization_is_named():
    model = model_of(head=parametrizations.orthogonal(nn.Linear(8, 3)))
    with pytest.raises(InputError, match=r"head.weight is a function of.*--rename"):
        load_network(model.state_dict())


@pytest.mark.parametrize(
    ("name", "part", "inputs"),
    [
        ("fc_in", nn.Linear(8, 8), 8),
        ("fc", nn.Linear(8, 8), 8),
        ("proj", nn.Linear(8, 2), 2),
        ("layer", nn.Linear(5, 2), 2),
        ("norm", nn.RMSNorm(8), 2),
        ("norm", nn.LayerNorm(8), 2),
        ("norm", nn.BatchNorm1d(8, affine=False), 2),
        ("act", nn.PReLU(), 2),
        ("tokens", nn.Embedding(20, 8), 8),
        ("front", nn.Conv1d(2, 2, 3), 2),
    ],
)
def test_other_layers_are_named_and_can_be_left_out(name, part, inputs):
    model = model_of(inputs=inputs, **{name: part})
    with pytest.raises(InputError, match=f"--ignore {name}"):
        load_network(model.state_dict())
    network = load_network(model.state_dict(), ignore=name)
    assert_gives(network, through(model), inputs)
    assert f"without {name}" in network.description


def test_named_layers_are_joined_in_order():
    parts = {"scale": nn.BatchNorm1d(5), "fc_in": nn.Linear(5, 2), "norm": nn.LayerNorm(8)}
    model = model_of(**parts, fc1=nn.Linear(8, 6), rms=nn.RMSNorm(6), fc2=nn.Linear(6, 1))
    for name, values in model.state_dict().items():
        values += torch.rand(values.shape) if name.startswith(("scale.r", "norm", "rms")) else 0
    options = {"encoder": "scale,fc_in", "readout": "norm:layer_norm,fc1,gelu,rms:rms_norm,fc2"}
    model["each"] = nn.Sequential(nn.Flatten(0, 1), model["scale"], nn.Unflatten(0, (3, 12)))
    weights = {k: v for k, v in model.state_dict().items() if not k.startswith("each")}
    truth = through(model, "norm", "fc1", nn.GELU(), "rms", "fc2", before=("each", "fc_in"))
    assert_gives(load_network(weights, **options), truth, 5)
    with pytest.raises(InputError, match="norm:layer_norm or norm:rms_norm"):
        load_network(weights, readout="norm,fc1")


def test_a_named_readout_does_not_hide_a_norm_before_it():
    model = model_of(norm=nn.LayerNorm(8), head=nn.Linear(8, 1))
    with pytest.raises(InputError, match=r"norm\.weight"):
        load_network(model.state_dict(), readout="head")
    assert load_network(model.state_dict(), readout="none").output_names == ()


@pytest.mark.parametrize("part", [{"fc": nn.Linear(10, 1)}, {"out": nn.Conv1d(8, 1, 3)}])
def test_without_a_readout_only_what_may_drive_the_layer_is_asked_about(part):
    assert load_network(model_of(**part).state_dict(), readout="none").output_names == ()
    with pytest.raises(InputError, match=r"--ignore fc1\)"):
        load_network(model_of(inputs=8, fc1=nn.Linear(3, 8), **part).state_dict(), readout="none")


def test_stability_does_not_ask_which_head_is_the_output():
    model = model_of(policy=nn.Linear(8, 3), value=nn.Linear(8, 1))
    network = load_network(model.state_dict())
    assert long_run(network).verdict == "fixed point"
    with pytest.raises(InputError, match="--readout value"):
        network.observe(network.start[None])
    assert_gives(load_network(model.state_dict(), readout="policy"), through(model, "policy"))


@pytest.mark.parametrize(
    ("h", "c"),
    [
        ("h_0", "c_0"),
        ("h0", None),
        (None, "c0"),
        ("init_hidden", "init_cell"),
        ("z_init", "cInit"),
    ],
)
@pytest.mark.parametrize("shape", [(2, 1, 8), (2, 8), (8,), (2, 4, 8)])
def test_learned_starts(h, c, shape):
    layer = nn.LSTM(2, 8, 2, batch_first=True)
    parts = [torch.randn(shape) * (name is not None) for name in (h, c)]
    weights = layer.state_dict() | {k: v for k, v in zip((h, c), parts, strict=True) if k}
    first = [(v[:, 0] if v.ndim == 3 else v.expand(2, 8))[:, None].repeat(1, 3, 1) for v in parts]
    assert_gives(load_network(weights), lambda x: layer(x, tuple(first))[0])


@pytest.mark.parametrize(
    "extra",
    [
        {"first": torch.ones(8)},
        {"gain": torch.tensor(2.0)},
        {"tau": 0.5},
        {"normaliser": {"mean": np.ones(2)}},
        {"c0": torch.ones(8)},
        {"W_acc": torch.ones(8)},
        {"history_encoder": {"table": torch.ones(8)}},
    ],
)
def test_no_array_goes_unmentioned(extra):
    weights, [name] = nn.GRU(2, 8).state_dict() | extra, extra
    with pytest.raises(InputError, match=f"--rename {name}.*--ignore {name}"):
        load_network(weights)
    assert len(load_network(weights, ignore=name).names) == 8


def test_rename_says_what_an_array_is():
    weights = {"net": nn.GRU(2, 8).state_dict() | {"first": torch.arange(8.0)}}
    assert load_network(weights, rename="first=h0").start.tolist() == list(range(8))


@pytest.mark.parametrize("layer", ["ema", "rnn"])
def test_layer_chooses_an_average_together_with_its_readout(layer):
    model, average = (model_of(head=nn.Linear(8, 1)) for _ in range(2))
    weights = model.state_dict() | prefixed("ema.module.", average)
    weights["ema.n_averaged"] = torch.tensor(5)
    with pytest.raises(InputError, match="--layer"):
        load_network(weights)
    chosen = average if layer == "ema" else model
    assert_gives(load_network(weights, layer=layer), through(chosen, "head"))


def test_a_stacked_layer_is_not_given_the_readout_unasked():
    model = model_of(top=nn.GRU(8, 8), head=nn.Linear(8, 1))
    with pytest.raises(InputError, match="--readout head"):
        load_network(model.state_dict(), layer="rnn").check_output()


def test_a_skip_connection_adds_the_input():
    model = model_of(lin=nn.Linear(8, 1))
    lists = {key: values.tolist() for key, values in model.state_dict().items()}
    network = load_network({"model_data": {"skip": 1}, "state_dict": lists})
    assert_gives(network, lambda x: through(model, "lin")(x) + x[..., :1])
    run = simulate(network, inputs=torch.randn(6, 2))
    torch.testing.assert_close(network.step(*run.states, *run.inputs)[:-1], run.states[0][1:])
    with pytest.raises(InputError, match="--skip 0"):
        load_network({"args": {"residual": True}, "model": lists}).check_output()
    assert_gives(load_network({"residual": True, **lists}, skip=0), through(model, "lin"))


@pytest.mark.parametrize("is_zip", [True, False])
def test_what_training_scripts_save_beside_the_weights(is_zip, saved):
    model = model_of(head=nn.Linear(8, 1))
    optimiser = torch.optim.Adam(model.parameters())
    through(model, "head")(torch.ones(1, 2, 2)).sum().backward()
    optimiser.step()
    extras = {
        "opt": optimiser.state_dict(),
        "optimizer_states": [optimiser.state_dict()],
        "lr_schedulers": [torch.optim.lr_scheduler.StepLR(optimiser, 3).state_dict()],
        "callbacks": {"ModelCheckpoint{'monitor': 'val'}": {"best_model_score": torch.tensor(0.5)}},
        "args": argparse.Namespace(data=Path("a/b"), out=PureWindowsPath("c:/"), span=range(3)),
        "history": collections.defaultdict(list, loss=[0.5, np.float32(0.1)]),
        "counts": collections.defaultdict(int, a=1),
        "recent": collections.deque([0.1, 0.2], 5),
        "when": [datetime.datetime.now(datetime.UTC), datetime.date.today()],
        "rng_states": [np.random.get_state(), random.getstate(), torch.get_rng_state()],
        "generators": [np.random.default_rng(0), np.random.RandomState(0)],
        "channels": np.array(["left", "right"]),
        "notes": [np.array(["a", None]), np.datetime64("2020-01-01")],
        "val_losses": np.ones(4),
        "best": 0.25,
        "version": torch.__version__,
    }
    path = saved({"model": model.state_dict(), **extras}, _use_new_zipfile_serialization=is_zip)
    before = set(torch.serialization.get_safe_globals())
    assert_gives(load_network(path), through(model, "head"))
    assert set(torch.serialization.get_safe_globals()) == before


@dataclasses.dataclass
class Config:
    units: int = 8


def test_a_foreign_object_is_named_and_can_be_left_out(saved, monkeypatch):
    path = saved({"model": nn.GRU(2, 8).state_dict(), "config": Config()})
    monkeypatch.setattr(Config, "__new__", lambda *_: pytest.fail("It was built."), raising=False)
    with pytest.raises(InputError, match=r"pickled \S+\.Config,.*--ignore \S+\.Config"):
        load_network(path)
    assert len(load_network(path, ignore="Config").names) == 8


def test_a_refusal_names_the_protocol(saved, tmp_path):
    weights = nn.GRU(2, 8).state_dict()
    with pytest.raises(InputError, match="pickle protocol 4"):
        load_network(saved(weights, pickle_protocol=4))
    for protocol, message in {2: "plain pickle", 5: "pickle protocol 5"}.items():
        (tmp_path / "plain.pkl").write_bytes(pickle.dumps({"A": np.ones(2)}, protocol))
        with pytest.raises(InputError, match=message):
            load_network(tmp_path / "plain.pkl")
