"""Traced networks, judged by their model's own forward on trials that the trace has not seen."""

import pickle
import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchdiffeq import odeint

import xai_rebel as rebel
from xai_rebel.networks.adapt import adapt
from xai_rebel.networks.origin import read_batch
from xai_rebel.networks.replay import drive
from xai_rebel.networks.tracing.layout import first_tensor

styles = runpy.run_path(str(Path(__file__).with_name("styles.py")))
STYLES, Model, Field, rates, by_fft = (
    styles[name] for name in ("STYLES", "Model", "Field", "rates", "by_fft")
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def close(a, b, tolerance=2e-4):
    torch.testing.assert_close(a.double(), b.detach().double(), atol=tolerance, rtol=tolerance)


def outputs(network, batch):
    runs = drive(network, *read_batch(network, batch))
    return network.observe(runs.stacked()[:, 1:], torch.stack(runs.inputs)[:, :-1])


def rate_model(run, **more):
    return Model(run, **{name: make() for name, make in styles["RATE"].items()}, **more)


def saved(network, folder):
    rebel.save(network, folder / "network.rebel")
    return rebel.load(folder / "network.rebel")


@pytest.mark.parametrize("name", STYLES)
def test_each_style_gives_its_output_from_its_natural_state_also_after_saving(name, tmp_path):
    make, size = STYLES[name]
    model, new = make(), torch.randn(3, 25, 2)
    network = saved(rebel.as_network(model, inputs=torch.randn(4, 6, 2)), tmp_path)
    assert len(network.names) == size
    assert ("noise set to its mean" in network.description) == name.startswith("noisy")
    model.noise = 0.0
    real, ours = first_tensor(model.eval()(new)), outputs(network, new)
    close(ours if real.ndim == 3 else ours[:, -1], real, 2e-3 if name == "odeint" else 2e-4)


@pytest.mark.parametrize("name", ["selective_scan", "stacked_stock_layers_with_a_skip"])
def test_the_step_is_pure_and_its_jacobian_is_that_of_finite_differences(name):
    network = pickle.loads(pickle.dumps(rebel.as_network(STYLES[name][0]())))
    state, input = torch.randn(len(network.names)).double(), torch.randn(2).double()
    nudges = 1e-6 * torch.eye(len(state)).double()
    slopes = (network.step(state + nudges, input) - network.step(state - nudges, input)).T / 2e-6
    close(network.jacobian(state[None], input[None])[0], slopes, 1e-7)
    close(
        network.run(state[None], 2, input.expand(1, 2, 2))[0, 1], network.step(state, input), 1e-12
    )


def test_a_convolution_by_fft_gets_its_kernels_poles_and_holds_on_longer_trials():
    poles = torch.tensor([0.995 * np.exp(0.02j), 0.9 * np.exp(1j), 0.5])

    def convolve(m, x):
        return by_fft(x, (poles[:, None] ** torch.arange(x.shape[1])).real.sum(0).float())

    model, longer = Model(convolve), torch.randn(2, 3000, 1)
    network = rebel.as_network(model, inputs=torch.randn(4, 20, 1))
    found = torch.linalg.eigvals(network.jacobian(network.start[None])[0])
    assert (found[:, None] - poles).abs().amin(0).max() < 1e-5
    close(outputs(network, longer), model(longer), 1e-3)


def test_numpys_draws_are_its_own_again_afterwards():
    draw = np.random.randn
    rebel.as_network(STYLES["noisy_by_numpy_with_a_record_in_numpy"][0]())
    assert np.random.randn is draw


@pytest.mark.parametrize("name", ["selective_scan", "stacked_stock_layers_with_a_skip"])
def test_a_run_of_many_trials_is_that_of_single_steps(name):
    """Large batches take other paths: torch's own cells, and inputs in several chunks."""
    network = rebel.as_network(STYLES[name][0]())
    starts = torch.randn(9000, len(network.names)).double()
    inputs = torch.randn(9000, 9, 2).double()
    for count in (120, 9000):
        given = starts[:count], 9, inputs[:count]
        close(network.run(*given), rebel.System.run(network, *given), 1e-12)


def test_chaos_is_no_mismatch():
    def logistic_map(m, x):
        return styles["scan"](lambda z, u: 3.9 * z * (1 - z) + u, torch.full((len(x), 2), 0.3), x)

    model, x = Model(logistic_map), 0.001 * torch.randn(4, 300, 2)
    ours = outputs(rebel.as_network(model, inputs=x), x)
    close(ours[:, :3], model(x)[:, :3], 1e-3)
    assert (ours - model(x)).abs().max() > 0.1


class Keyed(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = rate_model(rates)

    def forward(self, batch, gain=1.0):
        context = batch["context"][:, None].expand_as(batch["cue"])
        return Answer(
            None, self.inner(gain * torch.cat([batch["stimulus"], batch["cue"] + context], 2))
        )


@dataclass
class Answer:
    loss: None
    rates: torch.Tensor


def keyed(trials, steps):
    sequences = {name: torch.randn(trials, steps, 1) for name in ("stimulus", "cue")}
    return sequences | {"context": torch.randn(trials, 1), "target": torch.randn(trials, steps, 3)}


def test_a_dict_of_sequences_and_a_context_make_the_input(tmp_path):
    model, new = Keyed(), keyed(3, 20)
    network = rebel.as_network(model, inputs=(keyed(4, 9), 2.0))
    assert len(network.input_names) == 3
    close(outputs(saved(network, tmp_path), (new, 2.0)), model(new, 2.0).rates)
    with pytest.raises(rebel.InputError, match="own code can read its argument 'gain'"):
        outputs(saved(network, tmp_path), (new, 3.0))


def test_starts_that_are_made_from_an_argument(tmp_path):
    model = rate_model(lambda m, x, z: rates(m, x, m.first(z).tanh()), first=nn.Linear(4, 5))
    network = rebel.as_network(model, inputs=(torch.randn(3, 9, 2), torch.randn(3, 4)))
    new = torch.randn(5, 7, 2), torch.randn(5, 4)
    assert len(network.input_names) == 2
    close(outputs(saved(network, tmp_path), new), model(*new))


@pytest.mark.parametrize(
    ("arrange", "run"),
    [
        (lambda x: x.transpose(0, 1), lambda m, x: rates(m, x.transpose(0, 1))),
        (lambda x: x.mT, lambda m, x: rates(m, x.mT)),
        (lambda x: x, lambda m, x: rates(m, x, torch.zeros(6, 5).view(len(x), 5))),
        (lambda x: x, lambda m, x: rates(m, x.view(len(x), 20, 2))),
    ],
    ids=["time first", "channels first", "fixed trials", "fixed steps"],
)
def test_layouts_and_fixed_sizes(arrange, run):
    model, (x, new) = rate_model(run), map(arrange, torch.randn(2, 6, 20, 2))
    close(outputs(rebel.as_network(model, inputs=x), new), model(new))


@pytest.mark.parametrize(
    "embed",
    [
        lambda m, x: m.table(x),
        lambda m, x: m.table.weight[x] * (x != 0)[..., None],
        lambda m, x: F.one_hot(x, 9).float() @ m.table.weight,
    ],
)
def test_tokens(embed, tmp_path):
    model = rate_model(lambda m, x: rates(m, embed(m, x)), table=nn.Embedding(9, 2))
    x, new = torch.randint(9, (2, 4, 15))
    for given in (x, x.numpy(), list(x), None):
        network = saved(rebel.as_network(model, inputs=given), tmp_path)
        close(outputs(network, new), model(new))
    close(rebel.record(network, new).stacked()[:, 1:], model(new))
    with pytest.raises(rebel.InputError, match="whole numbers below 9"):
        outputs(network, new + 1)


def test_too_many_tokens():
    model = rate_model(lambda m, x: rates(m, m.table(x)), table=nn.Embedding(50_001, 2))
    with pytest.raises(rebel.InputError, match="at most 50,000"):
        rebel.record(model, torch.randint(9, (2, 15)))


def test_a_vector_field_and_a_model_that_solves_one():
    field, starts, times = Field(), torch.randn(3, 5), torch.linspace(0, 4, 21)
    real = odeint(field, starts, times).transpose(0, 1)
    for inputs in ((starts, times), (times, starts)):
        runs = rebel.record(field, inputs)
        close(runs.stacked()[:, :21], real, 2e-3)
        assert (runs.dt, runs.input_names) == (0.2, ())
    close(
        rebel.simulate(rebel.as_network(field, start=starts[0], dt=0.2), steps=21).states[0],
        real[0],
        2e-3,
    )
    solving = Model(lambda m, y: m.head(odeint(m.f, y, times)), f=field, head=nn.Linear(5, 1))
    network, runs = adapt(solving, starts)
    close(network.observe(runs.stacked()[:, :21]), solving(starts).transpose(0, 1), 2e-3)


def test_a_generator_that_reads_only_its_first_input():
    def generate(m, x):
        z, states = m.drive(x[:, 0]), []
        for _ in range(x.shape[1]):
            states.append(z := 0.5 * z + m.mix(z.relu()))
        return m.head(torch.stack(states, 1))

    model, x = rate_model(generate), torch.randn(3, 12, 2)
    network, runs = adapt(model, x)
    assert not network.input_names
    close(network.observe(runs.stacked()[:, 1:]), model(x))


def gru(m, x):
    return m.rnn(x)[0]


def attention(m, x):
    h = gru(m, x)
    return (h @ h.mT).softmax(-1) @ h


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (attention, "matmul in Model .*line.*attention over time"),
        (
            lambda m, x: F.scaled_dot_product_attention(*[gru(m, x)] * 3, is_causal=True),
            "scaled_dot.*attention over",
        ),
        (lambda m, x: m.attend(*[gru(m, x)] * 3)[0], "MultiheadAttention 'attend'"),
        (lambda m, x: ((h := gru(m, x))[..., :1].softmax(1) * h).sum(1), "softmax.*attention over"),
        (lambda m, x: gru(m, F.instance_norm(x.mT).mT), "instance_norm.*normalisation over time"),
        (lambda m, x: gru(m, x - x.mean(1, keepdim=True))[:, -1], "mean.*normalisation over time"),
        (lambda m, x: gru(m, x) + gru(m, x.flip(1)).flip(1), "flip.*reverses time"),
        (lambda m, x: (gru(m, x) + gru(m, x.flip(1)))[:, -1], "flip.*reverses time"),
    ],
)
def test_what_is_no_recurrence_is_refused_by_its_operation(run, message):
    parts = {
        "rnn": nn.GRU(2, 4, batch_first=True),
        "attend": nn.MultiheadAttention(4, 2, batch_first=True),
    }
    with pytest.raises(rebel.InputError, match=message):
        rebel.explain(Model(run, **parts), torch.randn(4, 20, 2))


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda m, x: rates(m, x + torch.arange(x.shape[1]).sin()[:, None]), "changes from step"),
        (lambda m, x: rates(m, x.sort(-1)[0]), "sort in Model .* cannot be traced"),
        (
            lambda m, x: rates(m, x if x.shape[1] != 20 else -x[:, :, [1, 0]]) / len(x),
            "real output",
        ),
        (lambda m, x: rates(m, torch.tensor(x.numpy())), "numpy.*out of torch"),
        (lambda m, x: rates(m, x)[:, 3:], "no output for its first 3 steps"),
        (lambda m, x: by_fft(x, torch.randn(x.shape[1])), "no sum of a few modes"),
        (lambda m, x: by_fft(x, torch.ones(2 * x.shape[1])), "irfft.*later inputs"),
    ],
)
def test_other_refusals(run, message):
    with pytest.raises(rebel.InputError, match=message):
        rebel.record(rate_model(run), torch.randn(4, 20, 2))


def test_parts():
    x, lower, upper = (
        torch.randn(4, 20, 2),
        nn.GRU(2, 4, batch_first=True),
        nn.GRU(4, 3, batch_first=True),
    )
    model = Model(
        lambda m, x: m.head(m.upper(gru(m, x.tanh()))[0]),
        rnn=lower,
        upper=upper,
        head=nn.Linear(3, 1),
    )
    close(outputs(rebel.as_network(model, "rnn", inputs=x), x), gru(model, x.tanh()))
    network = rebel.as_network(model, "upper", inputs=x)
    assert (len(network.names), len(network.input_names)) == (3, 4)
    close(outputs(network, x), model(x))
    pooling = Model(lambda m, x: gru(m, x.tanh()).mean(1), rnn=lower)
    close(outputs(rebel.as_network(pooling, inputs=x), x)[:, -1], pooling(x))
    close(rebel.record(pooling, x).stacked()[:, 1:], gru(model, x.tanh()))
    close(rebel.record(Model(attention, rnn=lower), x).stacked()[:, 1:], gru(model, x))


def test_a_file_may_name_no_other_operation(tmp_path):
    network = rebel.as_network(rate_model(rates))
    network.program.instructions[0] = network.program.instructions[0]._replace(
        name="from_file.default"
    )
    with pytest.raises(rebel.InputError, match="no function of single numbers"):
        saved(network, tmp_path)


def ncps_model(kind, **options):
    wiring = pytest.importorskip("ncps.wirings").AutoNCP(10, 2)
    return getattr(pytest.importorskip("ncps.torch"), kind)(2, wiring, **options)


def mamba():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 30, "hidden_size": 8, "state_size": 4, "num_hidden_layers": 2}
    return transformers.MambaForCausalLM(transformers.MambaConfig(**sizes))


PACKAGES = {
    "CfC": lambda: ncps_model("CfC"),
    "CfC with memory": lambda: ncps_model("CfC", mixed_memory=True),
    "LTC": lambda: ncps_model("LTC"),
    "CTRNN": lambda: pytest.importorskip("nn4n.model").CTRNN(dims=[2, 12, 1]),
    "Mamba": mamba,
}


@pytest.mark.parametrize("name", PACKAGES)
def test_other_packages_models(name, tmp_path):
    model = PACKAGES[name]()
    x, new = torch.randint(30, (2, 4, 30)) if name == "Mamba" else torch.randn(2, 4, 30, 2)
    network = saved(rebel.as_network(model, inputs=x), tmp_path)
    model.eval()
    real = first_tensor(model(new))
    is_time_first = network.signature.layout.axes == (1, 0)
    close(outputs(network, new), real.transpose(0, 1) if is_time_first else real)
