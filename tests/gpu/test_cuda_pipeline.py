"""The public functions with `device="cuda"`, and with what users keep on their GPU."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import xai_rebel as rebel
from xai_rebel.analysis.dynamics import LARGE, Dynamics
from xai_rebel.analysis.spectrum import spectrum
from xai_rebel.core import device as devices
from xai_rebel.core.distances import sinkhorn
from xai_rebel.explanation.latent import Latent
from xai_rebel.fitting import solver
from xai_rebel.networks.plrnn import PLRNN

PLRNNS = Path(__file__).parents[1] / "plrnns"

USUAL_LIMITS = {name: getattr(devices, name) for name in ("FEWEST_THREADS", "FEWEST_NUMBERS")}
pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def seeded_and_small(monkeypatch):
    """Quick tests have less work than is worth a launch."""
    torch.manual_seed(0)
    monkeypatch.setattr(devices, "FEWEST_THREADS", 256)
    monkeypatch.setattr(devices, "FEWEST_NUMBERS", 1)


class Forecaster(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(2, 3), activation)
        self.rnn = nn.RNN(3, 8, batch_first=True)
        self.head = nn.Sequential(nn.Linear(8, 2), activation)

    def forward(self, x):
        return self.head(self.rnn(self.encoder(x))[0])


def rotating(size):
    """A linear network whose exponents are the logarithms of its radii, each twice."""
    radii, turn = (
        torch.linspace(1, 0.2, size // 2).double(),
        torch.tensor([[0.8, 0.6], [-0.6, 0.8]]),
    )
    network = PLRNN(
        torch.kron(radii.diag(), turn.double()), torch.zeros(size, size), torch.zeros(size)
    )
    return network, radii.log().repeat_interleave(2).numpy()


def test_explain_does_each_stage_on_the_device_and_returns_a_result_for_the_host(gpu, tmp_path):
    expected = rebel.explain("flip_flop_gru", modes=3)
    with gpu.traffic() as traffic:
        result = rebel.explain("flip_flop_gru", modes=3, device="cuda")
    assert gpu.kernels() >= {"stock_loop", "roll_out_jobs", "evaluate_terms", "_sum_windows"}
    assert traffic.operations >= {"_linalg_eigh", "linalg_qr", "bmm", "logsumexp"}
    assert result.fidelity.error == pytest.approx(expected.fidelity.error, abs=0.02)
    assert result.to_dict()["verdict"] == expected.to_dict()["verdict"]
    assert len(result.network_stability.attractors) == 8
    assert all(x.is_cpu for x in (result.network.start, result.system.start, result.basis.mean))
    rebel.save(result, tmp_path / "result.rebel")
    assert rebel.load(tmp_path / "result.rebel").to_dict() == result.to_dict()


def test_a_small_network_gets_nothing_of_the_device_and_the_same_result(gpu, monkeypatch):
    for name, limit in USUAL_LIMITS.items():
        monkeypatch.setattr(devices, name, limit)
    file, options = PLRNNS / "oscillating.safetensors", {"modes": 2, "steps": 60}
    with gpu.traffic() as traffic:
        found = rebel.explain(file, device="cuda", **options)
    assert not gpu.launches
    assert not traffic.operations
    assert found.to_dict() == rebel.explain(file, **options).to_dict()


@pytest.fixture(scope="module", params=["state", "output"])
def linearised(request):
    """The arguments of the last linearisation of a search."""
    calls, linearise = [], Latent.linearise
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Latent, "linearise", lambda *a: calls.append(a) or linearise(*a))
        file = PLRNNS / "settling.safetensors"
        rebel.explain(file, target=request.param, modes=3, stability=False)
    return calls[-1]


@pytest.mark.parametrize(("count", "room"), [(39, 99), (99, 39), (40, 40)])
def test_a_block_is_large_only_if_the_device_takes_it(gpu, linearised, monkeypatch, count, room):
    """A large block that stayed on the CPU would have one core, and outgrow its cache."""
    objective, model = linearised[0], linearised[1][:1]
    columns = np.full((1, count), model.support.sum())
    threads, numbers = objective.launch_size(columns[0, 0])
    monkeypatch.setattr(devices, "FEWEST_THREADS", 40 * threads)
    monkeypatch.setattr(devices, "FEWEST_NUMBERS", 40 * numbers)
    monkeypatch.setattr(solver, "fitting", lambda _, count, each: min(count, room))
    with devices.use_device("cuda"):
        members = solver.blocks([objective], columns, columns > 0)[0].members
        objective.linearise(model[0 * members], np.zeros(len(members)))
    assert (len(members) >= 39) == bool(gpu.launches) == (count == room)


def test_only_sums_of_the_sensitivities_leave_the_device(gpu, on_both, linearised):
    with gpu.traffic() as traffic:
        found, expected = on_both(Latent.linearise, *linearised)
    np.testing.assert_allclose(found.loss, expected.loss, rtol=1e-10)
    for table in (lambda x: x.gram, lambda x: x.response):
        np.testing.assert_allclose(table(found), table(expected), rtol=1e-6, atol=1e-8)
    largest = max(launch.arguments[-1].numel() for launch in gpu.launches)
    assert max(traffic.downloads) < largest / 3


def test_identify_recovers_lorenz_from_a_tensor_on_the_device(gpu, lorenz):
    x = rebel.simulate(lorenz, steps=1000).states[0]
    fit = rebel.identify(x.to(gpu.device), 0.01, terms=rebel.terms.polynomials(2), device="cuda")
    assert fit.size == 7
    torch.testing.assert_close(fit.system.field(x), lorenz.field(x), atol=1e-3, rtol=1e-5)
    assert gpu.kernels() >= {"roll_out_jobs", "_accumulate", "_project", "_sum_windows"}


@pytest.mark.parametrize("size", [16, 60])
def test_spectra_of_small_and_large_networks(gpu, size):
    network, exact = rotating(size)
    with devices.use_device("cuda"), gpu.traffic() as traffic:
        found, _ = spectrum(Dynamics(network), np.ones((1100, size)), np.random.default_rng(0), 16)
    np.testing.assert_allclose(found, exact[:16], atol=2e-3)
    assert traffic.downloads == ([11 * 16] if size > LARGE else [100 * size**2] * 11)


@pytest.mark.parametrize("name", ["oscillating", "lorenz"])
def test_stability(gpu, lorenz, name):
    system = lorenz if name == "lorenz" else rebel.load_network(PLRNNS / f"{name}.safetensors")
    found, expected = (rebel.stability(system, device=device) for device in ("cuda", "cpu"))
    assert gpu.launches
    assert (found.verdict, len(found.fixed_points)) == (
        expected.verdict,
        len(expected.fixed_points),
    )
    np.testing.assert_allclose(found.lyapunov, expected.lyapunov, atol=1e-3)


def test_pod_and_sinkhorn(gpu, on_both):
    states = torch.randn(9000, 6).double() @ torch.randn(6, 6).double()
    clouds = [states[k::4].numpy() * k for k in (1, 2, 3)]
    (basis, distances), expected = on_both(lambda: (rebel.pod(states), sinkhorn(clouds[0], clouds)))
    torch.testing.assert_close(vars(basis), vars(expected[0]))
    np.testing.assert_allclose(distances, expected[1], rtol=1e-3, atol=1e-3)
    assert rebel.pod(states.to(gpu.device)).encoder.device == gpu.device


@pytest.mark.parametrize("closed_loop", [False, True])
@pytest.mark.parametrize("activation", [nn.Identity(), nn.Tanh()])
def test_recording_in_chunks_of_a_model_that_is_on_the_device(
    gpu, monkeypatch, activation, closed_loop
):
    model, inputs = Forecaster(activation), torch.randn(40, 10, 2)
    model.rnn.weight_hh_l0.data *= 2  # enough for TF32's rounding to be refused
    expected = rebel.record(model, inputs, closed_loop=closed_loop).stacked()
    monkeypatch.setattr(devices, "SURELY_FITS", 0)
    monkeypatch.setattr(devices, "_free_bytes", lambda _: 8 * 2000 / devices.MEMORY_SHARE)
    model, inputs = model.to(gpu.device), inputs.to(gpu.device)
    with gpu.traffic() as traffic:
        found = rebel.record(model, inputs, closed_loop=closed_loop, device="cuda").stacked()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert 1000 < traffic.downloads[-2] <= 2000
    assert model.head[0].weight.device == gpu.device


def test_a_step_that_cannot_move_runs_on_the_cpu_and_says_so(gpu):
    weights, inputs = 0.3 * torch.randn(8, 8).double(), torch.randn(40, 5, 8)

    def record(device):
        step = lambda z, u: (z @ weights + u).tanh()  # noqa: E731
        return rebel.record(step, inputs, start=torch.zeros(8), device=device).stacked()

    with pytest.warns(UserWarning, match="runs on the CPU"):
        torch.testing.assert_close(record("cuda"), record("cpu"))


def test_a_step_that_is_bound_to_the_device_runs_there(gpu):
    def report(weights):
        start = weights.new_ones(3)
        return rebel.stability(
            rebel.as_network(lambda z: (z @ weights).tanh(), start=start), starts=4
        )

    weights = 0.2 * torch.randn(3, 3).double()
    np.testing.assert_allclose(report(weights.to(gpu.device)).lyapunov, report(weights).lyapunov)


def test_a_step_through_torchs_own_layer_has_a_jacobian_and_leaves_the_settings_alone(gpu):
    class Step(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.RNN(3, 3)

        def forward(self, z):
            seen.append((z.is_cpu, torch.backends.cudnn.enabled))
            return self.rnn(0 * z[None], z[None])[1][0]

    seen, states = [], torch.randn(5, 3).double()
    network = rebel.as_network(Step(), start=torch.ones(3))
    expected = network.jacobian(states)
    found = network.to(gpu.device).jacobian(states.to(gpu.device))
    torch.testing.assert_close(found.cpu(), expected)
    assert set(seen) == {(True, True), (False, False)}
    assert torch.backends.cudnn.enabled


@pytest.fixture(scope="module", params=[("map", nn.Identity()), ("flow", nn.Tanh())])
def explanation(request):
    torch.manual_seed(0)
    kind, activation = request.param
    options = {"modes": 2, "terms": rebel.terms.polynomials(2), "stability": False}
    return rebel.explain(Forecaster(activation), torch.randn(20, 30, 2), kind=kind, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"players": "time", "horizon": 4, "target": "output"},
        {"players": "coordinates", "horizon": 2},
        {"players": "channels", "target": "output"},
    ],
)
def test_attributions_by_every_method(gpu, explanation, options):
    found, expected = (
        rebel.attribute(explanation, samples=6, device=device, **options)
        for device in ("cuda", "cpu")
    )
    assert "stock_loop" in gpu.kernels()
    for method, values in expected.values.items():
        np.testing.assert_allclose(found.values[method].local, values.local, atol=1e-8)
    assert found.effect_error == pytest.approx(expected.effect_error)


def test_a_network_that_is_on_the_device_already(gpu, tmp_path):
    network = rebel.load_network(PLRNNS / "settling.safetensors").to(gpu.device)
    result = rebel.explain(network, modes=2)
    assert result.to_dict()["verdict"]["network"] == "fixed point"
    assert "piecewise_linear_loop" in gpu.kernels()
    assert rebel.attribute(result, samples=4).importance["shap"].all()
    rebel.save(result, tmp_path / "result.rebel")
    assert rebel.load(tmp_path / "result.rebel").to_dict() == result.to_dict()
    assert rebel.write_report(result, tmp_path).exists()


def test_an_explanation_whose_equations_were_moved_to_the_device(gpu, explanation):
    def uses(result):
        shares = rebel.attribute(result, samples=4, methods="equations").values["equations"].local
        inputs = result.runs.inputs[0][None, :5]
        return torch.as_tensor(shares), result.predict(inputs=inputs)

    moved = copy.deepcopy(explanation)
    moved.system.to(gpu.device)
    torch.testing.assert_close(uses(moved), uses(explanation))
    assert not moved.system.start.is_cpu


def test_the_report_of_a_fit_whose_equations_were_moved_to_the_device(gpu, tmp_path):
    fit = rebel.identify(np.exp(-0.05 * np.arange(60))[:, None], dt=0.05)
    expected = rebel.write_report(fit, tmp_path / "cpu").read_text()
    fit.system.to(gpu.device)
    found = rebel.write_report(fit, tmp_path / "gpu").read_text()
    assert found.count("<figure") == expected.count("<figure") > 0


def test_without_numba_cuda_networks_run_in_torch_and_equations_name_the_extra(
    gpu, lorenz, monkeypatch
):
    monkeypatch.setattr(devices, "find_spec", lambda _: None)
    network = rebel.load_network(PLRNNS / "settling.safetensors")
    expected = rebel.simulate(network, steps=9).stacked()
    torch.testing.assert_close(
        rebel.simulate(network.to(gpu.device), steps=9).stacked().cpu(), expected
    )
    with pytest.raises(rebel.InputError, match=r"\[cuda\]"):
        lorenz.run(lorenz.start[None].to(gpu.device), 2)
