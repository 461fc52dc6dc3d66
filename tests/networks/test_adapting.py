"""Users' modules, judged by their own forward."""

import copy
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence
from torch.utils.data import DataLoader, TensorDataset

from xai_rebel import InputError, simulate
from xai_rebel.core.system import System
from xai_rebel.networks import rollouts
from xai_rebel.networks.adapt import adapt, as_network
from xai_rebel.networks.recording import record


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def close(a, b):
    torch.testing.assert_close(a.double(), b.detach().double(), atol=2e-5, rtol=1e-4)


class Model(nn.Module):
    """`run(self, *arguments)` over named submodules."""

    def __init__(self, run, **modules):
        super().__init__()
        self.run = run
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.run(self, x)


def through(m, x):
    return m.head(m.rnn(m.encoder(x))[0])


def sandwich(encoder=None, head=None, run=through, width=2):
    rnn = nn.LSTM(width, 5, 2, batch_first=True, dropout=0.5)
    return Model(run, encoder=encoder or nn.Identity(), rnn=rnn, head=head or nn.Linear(5, 2))


def outputs_of(network, runs):
    return network.observe(runs.stacked()[:, 1:])


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.RNN, {}),
        (nn.RNN, {"nonlinearity": "relu", "num_layers": 2, "bias": False}),
        (nn.GRU, {"num_layers": 3, "dropout": 0.5, "batch_first": True}),
        (nn.LSTM, {}),
        (nn.LSTM, {"num_layers": 2, "proj_size": 3, "batch_first": True}),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_every_layers_h_and_c_match_torch(kind, options, dtype, compiled, monkeypatch):
    monkeypatch.setattr(rollouts, "WORTH_TORCH", 10**9 * compiled)
    layer, x = kind(2, 4, **options).to(dtype), torch.randn(3, 70, 2, dtype=dtype)
    x = x if layer.batch_first else x.transpose(0, 1)
    network, runs = adapt(layer, x)
    output, final = layer.eval()(x)
    close(outputs_of(network, runs), output if layer.batch_first else output.transpose(0, 1))
    final = torch.cat(final, -1) if kind is nn.LSTM else final
    close(runs.stacked()[:, -1], final.transpose(0, 1).flatten(1))


def mlp(*sizes):
    return nn.Sequential(nn.Linear(*sizes[:2]), nn.Tanh(), nn.Linear(*sizes[1:]))


SANDWICHES = {
    "linear readout": sandwich,
    "linear encoder": lambda: sandwich(nn.Linear(2, 7), width=7),
    "nonlinear both": lambda: sandwich(mlp(2, 6, 7), mlp(5, 6, 2), width=7),
    "functional": lambda: sandwich(run=lambda m, x: 3 * m.head(m.rnn(x.tanh())[0].relu())),
    "fixed precision": lambda: sandwich(run=lambda m, x: through(m, x.float())),
    "transposing": lambda: Model(
        lambda m, x: m.head(m.rnn(x.transpose(0, 1))[0]).transpose(0, 1),
        rnn=nn.GRU(2, 5),
        head=nn.Linear(5, 2),
    ),
}


@pytest.mark.parametrize("name", SANDWICHES)
def test_inputs_and_outputs_are_the_models_own(name):
    model, x = SANDWICHES[name](), torch.randn(6, 6, 2)
    network, runs = adapt(model, x)
    close(torch.stack(runs.inputs)[:, :-1], x)
    close(outputs_of(network, runs), model.eval()(x))
    close(record(model, list(x)).stacked(), runs.stacked())
    close(simulate(as_network(model), inputs=x).stacked(), runs.stacked()[:, :-1])
    close(network.run(network.start[None], 4), System.run(network, network.start[None], 4))


def residual():
    return sandwich(run=lambda m, x: x + 0.1 * through(m, x))


@pytest.mark.parametrize("make", [*SANDWICHES.values(), residual])
def test_closed_loop_equals_feeding_the_model_its_forecasts(make):
    model, x = make().eval(), torch.randn(2, 6, 2)
    network, runs = adapt(model, x, closed_loop=True)
    for _ in range(7):
        x = torch.cat([x, model(x)[:, -1:]], 1)
    close(network.observe(runs.stacked()), x[:, 6:])
    exact = torch.autograd.functional.jacobian(network.step, network.start)
    close(network.jacobian(network.start[None])[0], exact)


def test_forecaster_written_for_one_sequence():
    model = Model(
        lambda m, x: m.head(m.rnn(x.view(len(x), 1, -1))[0].view(len(x), -1))[-1],
        rnn=nn.LSTM(1, 4),
        head=nn.Linear(4, 1),
    )
    model.lock, x = threading.Lock(), torch.randn(9)
    network, runs = adapt(model, x, closed_loop=True)
    for _ in range(10):
        x = torch.cat([x, model(x)])
    close(network.observe(runs.states[0])[:, 0], x[9:])


def test_packed_sequence_as_input():
    layer, trials = nn.GRU(2, 3), [torch.randn(4, 2), torch.randn(7, 2)]
    runs = record(layer, pack_sequence(trials, enforce_sorted=False))
    for states, trial in zip(runs.states, trials, strict=True):
        close(states[1:], layer(trial)[0])


@pytest.mark.parametrize("last", [lambda out, h: out[:, -1], lambda out, h: h[0][-1]])
def test_classifier_of_the_last_step(last):
    model = sandwich(run=lambda m, x: m.head(last(*m.rnn(x))).softmax(-1)).eval()
    x = torch.randn(4, 9, 2)
    close(outputs_of(*adapt(model, x))[:, -1], model(x))


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.rnn, self.head = nn.Linear(2, 3), nn.LSTM(3, 4), nn.Linear(4, 1)
        self.h0 = nn.Parameter(torch.randn(1, 1, 4))

    def forward(self, x, lengths):
        packed = pack_padded_sequence(self.encoder(x), lengths, True, enforce_sorted=False)
        h = self.h0.expand(1, len(x), 4)
        return self.head(pad_packed_sequence(self.rnn(packed, hx=(h, 2 * h))[0], True)[0])


def test_packed_trials_keep_their_order_lengths_and_learnt_start():
    model, x, lengths = Packing(), torch.randn(4, 20, 2), torch.tensor([5, 19, 3, 14])
    loader = DataLoader(TensorDataset(x, lengths, torch.zeros(4)), batch_size=3)
    named = DataLoader([{"x": a, "lengths": n, "y": 0} for a, n in zip(x, lengths, strict=True)])
    for inputs in ((x, lengths), loader, named):
        network, runs = adapt(model, inputs)
        assert runs.input_names == ("u0", "u1")
        close(network.start[:4], model.h0.flatten())
        for states, real, length in zip(runs.states, model(x, lengths), lengths, strict=True):
            close(network.observe(states[1:]), real[:length])


def test_forward_that_demands_its_state():
    class Stateful(Packing):
        def forward(self, x, hidden):
            output, hidden = self.rnn(self.encoder(x).transpose(0, 1), hidden)
            return self.head(output.transpose(0, 1)), hidden

    model, x = Stateful(), torch.randn(4, 7, 2)
    for inputs in (x, list(x), DataLoader(TensorDataset(x, x), batch_size=3)):
        close(outputs_of(*adapt(model, inputs)), model(x, None)[0])


def test_time_first_model_takes_trials_of_unequal_length():
    model = Model(lambda m, x: m.head(m.rnn(x)[0]), rnn=nn.GRU(2, 4), head=nn.Linear(4, 1))
    trials = [torch.randn(n, 2) for n in (5, 5, 9)]
    network, runs = adapt(model, [trial.double().numpy() for trial in trials])
    for states, trial in zip(runs.states, trials, strict=True):
        close(network.observe(states[1:]), model(trial))
    close(pickle.loads(pickle.dumps(network)).step(states), network.step(states))


@pytest.mark.parametrize("source", ["tokens", "convolution"])
def test_tokens_and_a_look_ahead_leave_the_layers_own_inputs(source):
    if source == "tokens":
        model, x = sandwich(nn.Embedding(9, 3), width=3), torch.randint(9, (4, 8))
    else:
        mixing = Model(lambda m, x: m.conv(x.mT).mT, conv=nn.Conv1d(2, 3, 3, padding=1))
        model, x = sandwich(mixing, width=3), torch.randn(4, 8, 2)
    network, runs = adapt(model, x)
    assert ("conv1d in Conv1d 'encoder.conv'" in network.description) == (source != "tokens")
    close(torch.stack(runs.inputs)[:, :-1], model.encoder(x))
    close(outputs_of(network, runs), model.eval()(x))


def looping(m, x):
    state, outputs = None, []
    for u in x.unbind(1):
        state = m.cell(u, state)
        outputs.append(m.head(state[0] if isinstance(state, tuple) else state))
    return torch.stack(outputs, 1)


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_cell_in_a_loop(kind):
    model, x = Model(looping, cell=kind(2, 4), head=nn.Linear(4, 3)), torch.randn(3, 15, 2)
    network, runs = adapt(model, x)
    close(outputs_of(network, runs), model(x))
    bare = adapt(model.cell, x, dt=0.5)[1]
    close(bare.stacked(), runs.stacked())
    assert bare.dt == 0.5


class Leaky(nn.Module):
    """Keeps two kinds of state, and works in place."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(6, 4)

    def forward(self, u, state):
        fast, slow = state or (u.new_zeros(len(u), 4), u.new_zeros(len(u), 4))
        fast = self.mix(torch.cat([u, fast - slow], 1)).tanh()
        return fast, slow.mul_(0.9).add_(0.1 * fast)


class Sequence(nn.Module):
    """A whole-sequence layer with torch's signature, time first."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(6, 4)

    def forward(self, x, h=None):
        states = [x.new_zeros(x.shape[1], 4) if h is None else h]
        for u in x:
            states.append(0.8 * states[-1] + self.mix(torch.cat([u, states[-1]], 1)).sin())
        return torch.stack(states[1:]), states[-1]


@pytest.mark.parametrize("trials", [1, 3])
def test_custom_submodules(trials):
    x = torch.randn(trials, 15, 2)
    model = Model(looping, cell=Leaky(), head=nn.Identity())
    close(outputs_of(*adapt(model, x, layer="cell")), model(x))
    network, runs = adapt(model, x, layer="cell", is_recording=True)
    close(runs.stacked()[..., :4], model(x))
    state, u = runs.states[0][3], runs.inputs[0][3]
    close(
        network.jacobian(state[None], u[None])[0], System.jacobian(network, state[None], u[None])[0]
    )
    model = Model(lambda m, x: m.rnn(x.transpose(0, 1))[0].transpose(0, 1), rnn=Sequence())
    close(record(model, x, layer="rnn").stacked(), model(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_step_functions_batched_or_not(dtype):
    W = 0.3 * torch.randn(3, 3, dtype=dtype)
    for step in (lambda z: W @ z, lambda z: z @ W.T):
        network = as_network(step, start=[1.0, 2.0, 3.0])
        close(simulate(network, steps=4).states[0][3], W.matrix_power(3).double() @ network.start)
        close(network.jacobian(torch.randn(2, 3).double()), W.expand(2, 3, 3))
    runs = record(lambda z, u: z + u, torch.ones(5, 1), start=[0.0])
    assert runs.states[0].flatten().tolist() == [0, 1, 2, 3, 4, 5]


def test_the_model_is_left_as_found_even_after_an_error():
    def remembering(m, x):
        output, m.hidden = m.rnn(x)
        return output

    model = Model(remembering, rnn=nn.GRU(2, 3, batch_first=True))
    model(torch.randn(1, 4, 2))
    x, hidden, weights = torch.randn(2, 5, 2), model.hidden, copy.deepcopy(model.state_dict())
    random = torch.get_rng_state()
    record(model, x)
    with pytest.raises(InputError, match=r"failed on inputs of shape \(2, 5, 1\)"):
        record(model, x[..., :1])
    assert model.hidden is hidden
    assert torch.equal(random, torch.get_rng_state())
    assert all(m.training and not m._forward_hooks for m in model.modules())
    assert all(p.requires_grad for p in model.parameters())
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)


def tampered():
    layer = nn.GRU(2, 3)
    layer.register_forward_hook(lambda _, __, result: (2 * result[0], result[1]))
    return layer


def resetting(m, x):
    h = torch.zeros(len(x), 3)
    for u in x.unbind(1):
        h = 0.5 * m.cell(u, h)
    return h


def test_hooks_and_changes_between_a_cells_steps_are_part_of_the_model():
    layer, model, x = tampered(), Model(resetting, cell=nn.GRUCell(2, 3)), torch.randn(3, 8, 2)
    close(outputs_of(*adapt(layer, x)), layer(x)[0].transpose(0, 1))
    close(outputs_of(*adapt(model, x))[:, -1], model(x))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: nn.LSTM(2, 3, bidirectional=True), {}, "no causal dynamics"),
        (sandwich, {"layer": "lstm"}, "no layer 'lstm': pass one of 'rnn'"),
        (sandwich, {"layer": "head"}, "step is hidden"),
        (lambda: mlp(2, 3, 2), {}, "hands nothing on"),
        (lambda: nn.GRU(2, 3), {"closed_loop": True}, "3 outputs and 2 inputs"),
        (lambda: lambda z, u: z + torch.rand_like(z), {"start": [0.0]}, "random"),
        (lambda: lambda z: z, {"start": [0.0]}, "step failed"),
        (lambda: lambda z: z, {}, "with its start"),
        (lambda: "flip_flop_gru", {}, "takes 3"),
    ],
)
def test_refusals(make, options, message):
    with pytest.raises(InputError, match=message):
        adapt(make(), torch.randn(3, 8, 2), **options)
