"""`attribute` and `predict` read a batch as `explain` does, judged by the model itself."""

import pickle
from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence
from torch.utils.data import DataLoader, TensorDataset

import xai_rebel as rebel
from xai_rebel.networks.adapt import adapt
from xai_rebel.networks.origin import read_batch
from xai_rebel.networks.prediction import predict_states
from xai_rebel.networks.replay import drive

# As many trials as steps, so that no shape gives the layout away.
SIZE = 6
LENGTHS = torch.tensor([3, 6, 1, 5, 2, 4])


class Model(nn.Module):
    def __init__(self, encoder=None, batch_first=False):
        super().__init__()
        self.encoder, self.rnn = encoder or nn.Identity(), nn.LSTM(2, 3, 2, batch_first=batch_first)

    def forward(self, x, state=None):
        return self.rnn(self.encoder(x), state)[0]


class Turning(Model):
    def forward(self, x):
        return self.rnn(x.transpose(0, 1))[0].transpose(0, 1)


class Packing(Model):
    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths, self.rnn.batch_first, enforce_sorted=False)
        return pad_packed_sequence(self.rnn(packed)[0], self.rnn.batch_first)[0]


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(2, 3)

    def forward(self, x):
        h = None
        return torch.stack([h := self.cell(u, h) for u in x])


class Filtered(Model):
    def forward(self, x):
        return self.rnn(x.sort(2).values)[0]


def batch():
    return torch.randn(SIZE, SIZE, 2)


def loader(*tensors, **options):
    return DataLoader(TensorDataset(*tensors), batch_size=4, **options)


def time_first_pairs(pairs):
    return [torch.stack(part, 1) for part in zip(*pairs, strict=True)]


def records():
    rows = [{"x": x, "lengths": n, "y": 1} for x, n in zip(batch(), LENGTHS, strict=True)]
    return DataLoader(rows, batch_size=4)


def packed():
    return pack_sequence([torch.randn(n, 2) for n in LENGTHS], enforce_sorted=False)


def with_state():
    return batch(), (torch.randn(2, SIZE, 3), torch.randn(2, SIZE, 3))


CASES = {
    "time first": (Model, batch),
    "trial first": (lambda: Model(batch_first=True), batch),
    "bare layer": (lambda: nn.GRU(2, 3), batch),
    "array": (Model, lambda: batch().numpy()),
    "list of batches": (Model, lambda: [batch(), batch()[:, :2]]),
    "list of trials": (Model, lambda: [torch.randn(n, 2) for n in (4, 7)]),
    "time first inside": (Turning, batch),
    "time first outside": (lambda: Turning(batch_first=True), batch),
    "encoder": (lambda: Model(nn.Sequential(nn.Linear(2, 2), nn.Tanh())), batch),
    "cell in a loop": (Looping, batch),
    "packed": (lambda: nn.GRU(2, 3), packed),
    "lengths": (Packing, lambda: (batch(), LENGTHS)),
    "lengths as a list": (Packing, lambda: (batch(), LENGTHS.tolist())),
    "starts": (Model, with_state),
    "loader": (Model, lambda: loader(batch(), batch(), collate_fn=time_first_pairs)),
    "loader of labels": (lambda: Model(batch_first=True), lambda: loader(batch(), LENGTHS)),
    "loader of lengths": (lambda: Packing(batch_first=True), lambda: loader(batch(), LENGTHS)),
    "loader of dicts": (lambda: Packing(batch_first=True), records),
    "tokens": (lambda: Model(nn.Embedding(9, 2)), lambda: torch.randint(9, (SIZE, SIZE))),
}
NEED_CODE = {"untraceable encoder": (Filtered, batch)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def reloaded(tmp_path):
    def reload(result):
        rebel.save(result, tmp_path / "saved.rebel")
        return rebel.load(tmp_path / "saved.rebel")

    return reload


def assert_same_runs(network, reader, model, inputs):
    ours, theirs = drive(network, *read_batch(reader, inputs)), rebel.record(model, inputs)
    torch.testing.assert_close(ours.inputs, theirs.inputs)
    torch.testing.assert_close(ours.states, theirs.states)


@pytest.mark.parametrize("name", CASES)
def test_new_batches_mean_the_same_before_and_after_saving(name, reloaded):
    make, inputs = CASES[name]
    model = make()
    network = adapt(model, inputs())[0]
    for reader in (network, reloaded(network)):
        assert_same_runs(network, reader, model, inputs())


@pytest.mark.parametrize("name", NEED_CODE)
def test_what_only_the_model_can_read_is_refused_without_it(name, reloaded):
    make, inputs = NEED_CODE[name]
    model = make()
    network = adapt(model, inputs())[0]
    assert_same_runs(network, network, model, inputs())
    with pytest.raises(rebel.InputError, match="own code can read its argument 'x'"):
        read_batch(reloaded(network), inputs())


@pytest.mark.parametrize("examples", [None, [torch.ones(5, 2)], packed()])
def test_the_layout_is_the_models_whatever_it_was_shown(examples, reloaded):
    layer = nn.GRU(2, 3)
    network = rebel.as_network(layer, inputs=examples)
    for reader in (reloaded(network), pickle.loads(pickle.dumps(network))):
        assert_same_runs(network, reader, layer, batch())


def test_sequences_without_their_lengths_are_taken_whole():
    network, x = rebel.as_network(Packing(), inputs=(batch(), LENGTHS)), batch()
    torch.testing.assert_close(read_batch(network, x).trials, x.double().unbind(1))


def test_a_network_that_is_passed_as_such_takes_trials_first():
    layer, x = nn.GRU(2, 3), batch()
    for source in (rebel.as_network(layer), layer.state_dict()):
        network, runs = adapt(source, x)
        torch.testing.assert_close(runs.states, rebel.record(layer, x.transpose(0, 1)).states)
        torch.testing.assert_close(read_batch(network, x).trials, tuple(x.double()))
        for inputs in ((x, LENGTHS), pack_padded_sequence(x, LENGTHS, True, False)):
            assert [len(z) - 1 for z in rebel.record(source, inputs).states] == LENGTHS.tolist()


def test_named_columns_are_found_in_any_order():
    network = rebel.as_network(nn.GRU(2, 3), input_names=["left cue", "right"])
    frame = pd.DataFrame({"right": [1.0, 2.0], "left cue": [3.0, 4.0]})
    assert read_batch(network, frame).trials[0].tolist() == [[3, 1], [4, 2]]
    assert rebel.record(network, frame).inputs[0][:-1].tolist() == [[3, 1], [4, 2]]


def test_an_input_that_builds_up_matters_more_also_after_saving(reloaded):
    layer = nn.RNN(2, 1, bias=False)
    layer.weight_ih_l0.data.fill_(0.02)
    layer.weight_hh_l0.data.fill_(0.97)
    steady, flicker = torch.randn(1, 30).expand(40, 30), torch.randn(40, 1).expand(40, 30)
    x = 0.3 * torch.stack([steady, flicker], -1)
    explanation = rebel.explain(layer, x, steps=40, stability=False)
    loaded = reloaded(explanation)
    options = {"horizon": 25, "methods": ["equations"]}
    expected = rebel.attribute(explanation, list(x.unbind(1)), **options).importance["equations"]
    assert expected[0] > 3 * expected[1]
    for result in (explanation, loaded, replace(loaded, network=rebel.as_network(layer))):
        for inputs in (x, (x,), pack_sequence(list(x.unbind(1)))):
            found = rebel.attribute(result, inputs, **options).importance["equations"]
            assert found == pytest.approx(expected)


def predicted(network, **options):
    """By the network itself, in coordinates that lose nothing."""
    identity = torch.eye(len(network.names), dtype=torch.float64)
    basis = rebel.Basis(0 * identity[0], identity, identity, identity[0])
    return predict_states(network, network, basis, **options)[0]


@pytest.mark.parametrize("name", ["time first", "starts", "lengths"])
def test_each_input_gives_a_predicted_state(name):
    make, inputs = CASES[name]
    model, given = make(), inputs()
    network = rebel.as_network(model, inputs=inputs())
    states = predicted(network, inputs=given)
    real = model(*(given if isinstance(given, tuple) else [given])).detach().transpose(0, 1)
    if name == "lengths":
        real[torch.arange(SIZE) >= LENGTHS[:, None]] = torch.nan
    torch.testing.assert_close(network.observe(states)[:, 1:].float(), real, equal_nan=True)


def test_steps_starts_and_constant_inputs():
    network = rebel.as_network(lambda z, u: z + u, start=[0.0], input_size=1)
    ramp = [1.0, 2.0, 3.0]
    assert predicted(network, inputs=ramp).flatten().tolist() == [0, 1, 3, 6]
    assert predicted(network, inputs=ramp, steps=2).flatten().tolist() == [0, 1]
    assert predicted(network, inputs=ramp, starts=[[0], [10]])[:, -1, 0].tolist() == [6, 16]
    for constant in (2.0, [2.0], torch.tensor([2.0])):
        assert predicted(network, inputs=constant, steps=3).flatten().tolist() == [0, 2, 4]
    with pytest.raises(rebel.InputError, match="3 inputs give 4 states, not 5"):
        predicted(network, inputs=ramp, steps=5)
