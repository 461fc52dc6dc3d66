import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy
import torch

import xai_rebel as rebel
from xai_rebel.core.distances import unexplained
from xai_rebel.networks.observations import Observation

PLRNNS = Path(__file__).parents[1] / "plrnns"

ROTATION = torch.linalg.qr(
    torch.randn(12, 12, generator=torch.Generator().manual_seed(0)).double()
)[0]


def hidden(step, size):
    """A 12-unit network whose first coordinates, in a rotated frame, follow `step`."""

    def rotated(state, *inputs):
        x = state @ ROTATION
        return torch.cat([step(x[..., :size], *inputs), 0.2 * x[..., size:]], -1) @ ROTATION.T

    return rotated


def start_at(*x):
    return torch.tensor(x, dtype=torch.float64) @ ROTATION[:, : len(x)].T


def spiral(x):
    return x @ x.new_tensor([[0.9, 0.3, 0], [-0.3, 0.9, 0], [0, 0, 0.97]])


@pytest.fixture(scope="module")
def linear():
    return rebel.explain(hidden(spiral, 3), start=start_at(3, 0, 2))


@pytest.fixture(scope="module")
def cycle():
    return rebel.explain(PLRNNS / "oscillating.safetensors")


def test_a_hidden_linear_system_is_found_with_its_eigenvalues(linear):
    assert linear.size <= 5
    rates = torch.linalg.eigvals(linear.system.jacobian(linear.system.start[None])[0]).numpy()
    np.testing.assert_allclose(np.sort_complex(rates), [0.9 - 0.3j, 0.9 + 0.3j, 0.97], atol=2e-3)
    assert linear.verdict == {"network": "fixed point", "equations": "fixed point"}
    assert linear.trust.startswith("These equations can be trusted")
    times = {motif.kind: motif.details for motif in linear.motifs}
    assert times["filter"]["time_constant"] == pytest.approx(-1 / np.log(0.97), rel=0.02)
    assert times["oscillator"]["period"] == pytest.approx(2 * np.pi / np.arctan(1 / 3), rel=0.01)


def test_the_basis_inverts_itself_inside_the_pod_subspace(linear):
    basis = linear.basis
    torch.testing.assert_close(basis.decoder @ basis.encoder, torch.eye(3).double())
    assert (basis.decoder @ ROTATION[:, 3:]).abs().max() < 0.02 * basis.decoder.abs().max()


def test_printed_equations_reproduce_the_reported_error(cycle):
    result = json.loads(json.dumps(cycle.to_dict(), allow_nan=False))
    symbols, relu = sympy.symbols(result["variables"]), {"relu": lambda x: max(x, 0)}
    step = sympy.lambdify([symbols], sympy.sympify(result["equations"]), [relu, "math"])
    read = sympy.lambdify([symbols], sympy.sympify(result["outputs"]), [relu, "math"])
    truth = cycle.network.observe(cycle.runs.stacked()).numpy()
    starts = cycle.basis.encode(cycle.runs.stacked()[:, 0]).numpy()
    steps = range(truth.shape[1] - 1)
    runs = (itertools.accumulate(steps, lambda x, _: step(x), initial=x) for x in starts)
    truth, ours = truth[:, 1:], np.array([list(map(read, run))[1:] for run in runs])
    error = np.mean(((truth - ours) ** 2).mean((0, 1)) / truth.var((0, 1)))
    assert error == pytest.approx(result["fidelity"]["long_run_error"], rel=1e-6)
    assert error < 0.1


def test_a_limit_cycle_lasts_in_the_equations(cycle):
    assert cycle.verdict == {"network": "oscillation", "equations": "oscillation"}
    assert cycle.agreement.period
    late = (
        run[0, -2000:]
        for run in (
            cycle.predict(steps=30_000),
            rebel.simulate(cycle.network, steps=30_000).stacked(),
        )
    )
    ours, theirs = (float(run.var(0).sum()) for run in late)
    assert ours == pytest.approx(theirs, rel=0.3)


def test_reported_fidelity_holds_on_new_starts(cycle):
    own = rebel.simulate(cycle.network, steps=400).states[0]
    starts = own[::4] + 0.1 * own.std(0) * torch.randn(
        100, 6, generator=torch.Generator().manual_seed(1)
    )
    truth = rebel.simulate(cycle.network, starts, 100).stacked()
    error = unexplained(
        truth.flatten(0, 1).numpy(), cycle.predict(starts, 100).flatten(0, 1).numpy()
    )
    assert error < 2 * cycle.fidelity.error
    assert cycle.fidelity.lost_to_reduction + cycle.fidelity.lost_to_equations == pytest.approx(
        cycle.fidelity.error
    )


def test_loadings_name_brain_regions(cycle):
    loadings = cycle.loadings["channels"]["x0"]
    expected = cycle.network.observation.weight @ cycle.basis.decoder[0]
    assert "LAmy" in loadings
    np.testing.assert_allclose(list(loadings.values()), expected, atol=1e-10)


def test_a_smaller_pick_has_its_own_basis_and_error(cycle):
    small = cycle.pick(cycle.front[0].system.size)
    assert small.size < cycle.size
    assert small.fidelity.long_run_error > cycle.fidelity.long_run_error
    assert len(small.to_dict()["basis"]["decoder"]) == len(small.equations)


def test_flip_flop_equations_hold_all_memories():
    explanation = rebel.explain("flip_flop_gru")
    patterns = np.array(list(itertools.product([-1.0, 1.0], repeat=3)))
    inputs = np.zeros((8, 1000, 3))
    inputs[:, [0, 5, 10], [0, 1, 2]] = patterns
    np.testing.assert_allclose(explanation.predict_output(inputs=inputs)[:, -1], patterns, atol=0.3)
    assert explanation.fidelity.long_run_error < 0.1


def test_a_users_module_is_predicted_on_new_inputs():
    torch.manual_seed(0)
    model, inputs = torch.nn.GRU(1, 16, batch_first=True), torch.randn(12, 60, 1)
    explanation = rebel.explain(model, inputs[:10], stability=False)
    predicted = explanation.predict(inputs=inputs[10:])[:, 1:].flatten(0, 1).numpy()
    assert unexplained(model(inputs[10:])[0].flatten(0, 1).detach().numpy(), predicted) < 0.1


def test_divergence_is_a_finding():
    explanation = rebel.explain(
        hidden(lambda x: 1.04 * spiral(x) / 0.95, 3), start=start_at(1, 0, 0.1)
    )
    assert explanation.verdict["network"] == "divergent"
    assert "diverges" in str(explanation)
    assert explanation.fidelity.long_run_error < 0.1


def test_chaos_is_kept():
    explanation = rebel.explain(
        hidden(
            lambda x: torch.stack([1 - 1.4 * x[..., 0] ** 2 + x[..., 1], 0.3 * x[..., 0]], -1), 2
        ),
        start=start_at(0.1, 0.1),
        stability=False,
    )
    assert explanation.verdict == {"network": "chaos", "equations": "chaos"}
    assert explanation.model.fate.exponent == pytest.approx(0.419, rel=0.25)


@pytest.mark.parametrize("options", [{"coordinates": "pod"}, {"refine": False}])
def test_plain_pod_coordinates_stay_available(options):
    explanation = rebel.explain(
        hidden(spiral, 3), start=start_at(3, 0, 2), modes=3, stability=False, **options
    )
    torch.testing.assert_close(explanation.basis.encoder, explanation.basis.decoder.T)
    assert explanation.fidelity.long_run_error < 0.02


def test_the_same_seed_gives_the_same_explanation(linear):
    assert rebel.explain(hidden(spiral, 3), start=start_at(3, 0, 2)).to_dict() == linear.to_dict()


def two_timescales(x):
    """A large mode that the output ignores, and a small oscillation that is all of it."""
    return x @ x.new_tensor([[0.98, 0, 0], [0, 0.9, 0.3], [0, -0.3, 0.9]])


def observed_network():
    network = rebel.as_network(hidden(two_timescales, 3), start=start_at(50, 0.5, 0))
    network.set_observation(Observation(ROTATION[:, 1:2].T))
    return network


def test_the_target_decides_what_is_reproduced():
    by_state, by_output = (
        rebel.explain(observed_network(), target=target, stability=False)
        for target in ("state", "output")
    )
    assert (by_state.size, by_output.size) == (1, 3)
    assert by_state.fidelity.output_error > 0.9
    assert by_output.fidelity.output_error < 0.01
    assert by_output.fidelity.error < 0.01
    assert "network's outputs" in by_output.trust
    rates = torch.linalg.eigvals(by_output.system.jacobian(by_output.system.start[None])[0]).numpy()
    np.testing.assert_allclose(np.sort_complex(rates), [0.9 - 0.3j, 0.9 + 0.3j], atol=5e-3)


@pytest.mark.parametrize("count", [1, 40])
def test_the_equations_hold_from_the_given_starts(count):
    """The network's own start never stirs the oscillation."""
    network = rebel.as_network(hidden(two_timescales, 3), start=start_at(1, 0, 0))
    starts = (
        np.random.default_rng(0).normal(size=(count, 3)) * [0.2, 1, 1] @ ROTATION[:, :3].T.numpy()
    )
    truth = rebel.simulate(network, starts, 20).stacked().flatten(0, 1).numpy()

    def error(**options):
        explanation = rebel.explain(network, steps=60, stability=False, **options)
        return unexplained(truth, explanation.predict(starts, 20).flatten(0, 1).numpy())

    assert error(starts=starts) < 0.02
    assert error() > 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"modes": 9}, "1 to 6"),
        ({"kind": "ode"}, "'map' or 'flow'"),
        ({"steps": 3}, "3 steps"),
        ({"coordinates": "x"}, "'pod'"),
        ({"target": "input"}, "'state' or 'output'"),
        ({"starts": np.ones((3, 5))}, r"pass \(start, 6\)"),
        ({"starts": np.full(6, np.nan)}, "not all finite"),
    ],
)
def test_bad_options_get_their_cause(options, cause):
    with pytest.raises(rebel.InputError, match=cause):
        rebel.explain(PLRNNS / "settling.safetensors", **options)


def test_a_real_fmri_network(data):
    explanation = rebel.explain(data / "fmri_plrnn/Sparse_PLRNN_m20pat_11_init_3.mat")
    assert explanation.size <= 14
    assert explanation.fidelity.error < 0.1
    assert explanation.verdict == {"network": "fixed point", "equations": "fixed point"}


def test_an_input_that_starts_late_gets_its_true_weight():
    """The short runs that a search begins with never see this input."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(20, 120, 2))
    inputs[:, :100, 1] = 0
    step = hidden(lambda x, u: 0.9 * x + u * u.new_tensor([1.0, 3.0]), 2)
    explanation = rebel.explain(step, list(inputs), start=start_at(0, 0), stability=False)
    assert explanation.size == 4
    assert explanation.fidelity.long_run_error < 1e-3


def test_a_poor_output_lowers_the_trust(linear):
    def trust(output_error):
        model = replace(linear.model, fidelity=replace(linear.fidelity, output_error=output_error))
        return replace(linear, front=(model,), chosen=0).trust

    assert "output" not in trust(0.05)
    assert trust(0.25).startswith("These equations can be trusted")
    assert "75% of its output's" in trust(0.25)
    assert trust(0.5).startswith("Take these equations as a sketch")


def test_one_hot_inputs_keep_their_names_and_stay_one_hot():
    kinds = np.random.default_rng(0).choice(3, 1500, p=[0.3, 0.4, 0.3])
    inputs = pd.DataFrame(np.eye(3)[kinds], columns=["left", "rest", "right cue"])
    step = hidden(lambda x, u: 0.8 * x.tanh() + u[..., :1] - u[..., 2:], 1)
    explanation = rebel.explain(step, inputs, start=start_at(0), stability=False)
    assert explanation.input.tolist() == [0, 1, 0]
    assert explanation.system.input_names == ("left", "rest", "right_cue")
    assert explanation.fidelity.error < 0.05
    cues = sympy.symbols(explanation.system.input_names)
    terms = (term for point in explanation.front for term in point.system.expansion.library.terms)
    assert all(sympy.total_degree(term, *cues) <= 1 for term in terms)
