import json

import numpy as np
import pytest
import torch

import xai_rebel as rebel
from xai_rebel.analysis.conditions import find_conditions


class Driven(rebel.System):
    def __init__(self, change, size, width):
        super().__init__()
        self.change, self.start = change, torch.zeros(size, dtype=torch.float64)
        self.names = tuple(f"z{k}" for k in range(size))
        self.input_names = tuple(f"u{k}" for k in range(width))

    def step(self, state, input=None):
        if input is None:
            input = state.new_zeros(*state.shape[:-1], len(self.input_names))
        return state + self.change(state, input)


def report_of(system, inputs, *arguments, **options):
    trials = rebel.simulate(system, inputs=inputs)
    return rebel.stability_by_condition(system, trials, *arguments, **options)


def kinds(landscape):
    return [found.type for found in (*landscape.manifolds, *landscape.attractors)]


def embedded(change, rank, width, size, unit=1.0):
    """The same dynamics along random directions of a larger state, whose others decay."""
    frame = torch.linalg.qr(torch.randn(size, rank, generator=torch.manual_seed(0)).double())[0]

    def lifted(z, u):
        x = z @ frame / unit
        return unit * (change(x, u) + 0.5 * x) @ frame.T - 0.5 * z

    return Driven(lifted, size, width), frame.numpy() / unit


def cued_angles(angles):
    inputs = np.zeros((len(angles), 61, 2))
    inputs[:, 1:3] = 0.5 * np.column_stack([np.cos(angles), np.sin(angles)])[:, None]
    return inputs


def ring(turning=0.0, pinning=0.0):
    """r' = 0.2 r (1 − r²) and θ' = turning − pinning sin 4θ."""

    def change(x, u):
        rate = turning - pinning * torch.sin(4 * torch.atan2(x[..., 1:], x[..., :1] + 1e-12))
        across = torch.cat([-x[..., 1:], x[..., :1]], -1)
        return 0.2 * x * (1 - x.square().sum(-1, keepdim=True)) + rate * across + u

    return change


ALL_ROUND = cued_angles(np.random.default_rng(0).uniform(0, 2 * np.pi, 60))


@pytest.mark.parametrize(("size", "unit"), [(2, 1.0), (60, 1e-7)])
@pytest.mark.parametrize("inputs", [ALL_ROUND, cued_angles(np.arange(6) * np.pi / 3)])
def test_a_ring_and_its_drift_even_between_few_cues(inputs, size, unit):
    system, frame = embedded(ring(turning=0.002), 2, 2, size, unit)
    [rest] = report_of(system, inputs)
    assert (rest.name, kinds(rest)) == ("rest", ["ring attractor"])
    [found] = rest.manifolds
    assert found.drift_speed == pytest.approx(0.002 / (2 * np.pi), rel=0.02)
    assert np.linalg.norm(found.states @ frame, axis=1) == pytest.approx(1, abs=0.01)
    assert (found.share, len(found.sinks)) == (1, 0)


def test_the_sinks_of_a_slightly_bumpy_ring():
    [rest] = report_of(Driven(ring(pinning=0.001), 2, 2), ALL_ROUND)
    sinks = rest.manifolds[0].sinks @ [1, 1j]
    assert sinks**4 == pytest.approx([1] * 4, abs=0.05)
    assert rest.manifolds[0].drift_speed == pytest.approx(0.001 / 2**0.5 / (2 * np.pi), rel=0.1)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (ring(pinning=0.015), ["fixed point"] * 4),
        (ring(turning=0.3), ["oscillation"]),
        (lambda x, u: u, ["slow region"]),
        (lambda x, u: u - 0.1 * x, ["fixed point"]),
    ],
    ids=["four memories", "limit cycle", "two integrators", "decay"],
)
def test_what_only_looks_like_a_ring(change, expected):
    [rest] = report_of(Driven(change, 2, 2), ALL_ROUND)
    assert kinds(rest) == expected
    assert rest.unresolved_share == 0


def cued_evidence(cue_noise=0.0):
    rng = np.random.default_rng(0)
    inputs = np.zeros((40, 61, 3))
    inputs[..., 0] = 0.02 * (rng.normal(size=(40, 61)) + rng.uniform(-1, 1, (40, 1)))
    inputs[:24, 10:, 1] = inputs[24:, 10:, 2] = 1.0
    inputs[..., 1:] += cue_noise * rng.normal(size=(40, 61, 2))
    return inputs


def contextual(x, u):
    """A slightly leaky integrator under the first cue, and bistable under the second."""
    evidence, first, second = u.split(1, -1)
    leak = 0.002 * first + 0.3 * (1 - first - second)
    return evidence - leak * x + 0.2 * second * (x - x**3)


@pytest.mark.parametrize("size", [1, 60])
def test_each_cue_has_its_own_attractors(size):
    system, frame = embedded(contextual, 1, 3, size)
    report = report_of(system, cued_evidence())
    assert [one.name for one in report] == ["u1 = 1", "u2 = 1", "rest"]
    assert [one.time_share for one in report] == pytest.approx([1 / 2, 1 / 3, 1 / 6])
    assert kinds(report["u1 = 1"]) == ["line attractor"]
    line = report[0].manifolds[0]
    places = (line.states @ frame)[:, 0]
    assert abs(line.drift) == pytest.approx(0.002 * abs(places) / np.ptp(places), rel=1e-3)
    assert line.sinks @ frame == pytest.approx(0, abs=1e-3)
    assert np.sort((report[1].fixed_points @ frame)[:, 0]) == pytest.approx([-1, 1])
    assert report[1].attractors[0].exponent == pytest.approx(np.log(0.6), rel=1e-3)
    assert report["rest"].fixed_points == pytest.approx(0, abs=1e-6)
    assert "u2 = 1 (33% of the time): 2 fixed points" in str(report)


def test_a_longer_horizon_asks_more_of_a_line():
    report = report_of(Driven(contextual, 1, 3), cued_evidence(), [[0, 1, 0]], horizon=2000)
    assert kinds(report["u1 = 1"]) == ["fixed point"]


def test_two_lines_side_by_side():
    inputs = cued_evidence()[..., :2] * [1, 0]
    inputs[:, 0, 1] = np.tile([1, -1], 20)
    system = Driven(lambda x, u: u + torch.tensor([0, 0.2]) * (x - x**3), 2, 2)
    [rest] = report_of(system, inputs)
    assert kinds(rest) == ["line attractor"] * 2
    assert sorted(line.states[:, 1].mean() for line in rest.manifolds) == pytest.approx([-1, 1])


def test_a_flow_drifts_per_unit_of_time(system_of):
    sides = "2*x*(1 - x**2 - y**2) - 0.02*y", "2*y*(1 - x**2 - y**2) + 0.02*x"
    system = system_of(*sides, start=[1.0, 0.0], dt=0.1)
    trials = rebel.simulate(system, ALL_ROUND[:, 1], 60)
    [free] = rebel.stability_by_condition(system, trials)
    assert free.manifolds[0].drift_speed == pytest.approx(0.02 / (2 * np.pi), rel=0.01)


def test_divergence_under_a_given_condition():
    system = Driven(lambda x, u: u[..., :1] + (u[..., 1:] - 0.1) * x, 1, 2)
    inputs = cued_evidence()[..., :2] * [1, 0]
    report = report_of(system, inputs, {"quiet": [0.1, 0], "excited": {"u1": 0.5}})
    assert report["quiet"].fixed_points == pytest.approx(1)
    assert (report["excited"].diverged_share, report["excited"].time_share) == (1, None)


def test_the_flip_flop_has_eight_memories_also_after_saving(tmp_path):
    network = rebel.load_network("flip_flop_gru")
    inputs = np.random.default_rng(0).choice([-1.0, 0, 1], (10, 100, 3), p=[0.03, 0.94, 0.03])
    report = report_of(network, inputs)
    bits = network.observe(torch.from_numpy(report["rest"].fixed_points)).sign()
    assert (len(report), len(bits), len(bits.unique(dim=0))) == (1, 8, 8)
    rebel.save(report, tmp_path / "report.rebel")
    assert json.dumps(rebel.load(tmp_path / "report.rebel").to_dict()) == json.dumps(
        report.to_dict()
    )


def conditions_in(inputs):
    rows = inputs.reshape(-1, inputs.shape[-1])
    return find_conditions(Driven(None, 1, rows.shape[1]), rows, rows)


def test_noisy_cues_are_found_and_evidence_is_held_at_zero():
    found = np.array([one.input for one in conditions_in(cued_evidence(cue_noise=0.1))])
    assert found == pytest.approx(np.array([[0, 1, 0], [0, 0, 1], [0, 0, 0]]), abs=0.02)


def test_graded_inputs_are_one_condition_and_frequent_events_several():
    rng = np.random.default_rng(0)
    graded = np.column_stack([rng.uniform(2, 4, 2000), np.sin(np.arange(2000) / 50)])
    [usual] = conditions_in(graded)
    assert (usual.name, usual.input) == ("usual input", pytest.approx([3, 0], abs=0.1))
    assert len(conditions_in(rng.integers(2, size=(2000, 2)).astype(float))) == 4


def test_rest_is_the_token_that_moves_the_state_least():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding.from_pretrained(torch.tensor([[1.0], [-1], [0], [2]]))

        def forward(self, tokens):
            return self.table(tokens).cumsum(1)

    tokens = torch.randint(4, (20, 30), generator=torch.manual_seed(0))
    network, trials = rebel.as_network(Counter(), inputs=tokens), rebel.record(Counter(), tokens)
    [rest] = rebel.stability_by_condition(network, trials)
    assert (rest.name, kinds(rest)) == ("token 2", ["line attractor"])
    assert rebel.stability_by_condition(network, trials, {"good": 3})["good"].input == [2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conditions": {"cue": {"colour": 1}}}, "no input 'colour'"),
        ({"conditions": {"cue": [1, 2]}}, "each of the 3 inputs"),
        ({"conditions": {}}, "no conditions"),
        ({"horizon": 0}, "positive whole number"),
        ({"trials": np.zeros((5, 1))}, "record"),
    ],
)
def test_refusals(options, message):
    system = Driven(contextual, 1, 3)
    trials = rebel.simulate(system, inputs=cued_evidence())
    with pytest.raises(rebel.InputError, match=message):
        rebel.stability_by_condition(system, **{"trials": trials} | options)


def test_an_explanation_holds_the_given_conditions_for_network_and_equations(tmp_path):
    def change(x, u):
        """The cue u1 turns one stable state into two, at ±1."""
        return 0.2 * (x * (2 * u[..., 1:] - 1) - x**3) + 0.2 * u[..., :1]

    rng = np.random.default_rng(0)
    inputs = np.dstack([rng.normal(size=(24, 30)), np.arange(24)[:, None].repeat(30, 1) % 2])
    system, given = Driven(change, 1, 2), {"<off>": [0, 0], "on": {"u1": 1}}
    result = rebel.explain(system, inputs, conditions=given)
    decoded = result.basis.decode(torch.from_numpy(result.equations_conditions["on"].fixed_points))
    for memories in (result.conditions["on"].fixed_points, decoded):
        assert sorted(memories[:, 0].tolist()) == pytest.approx([-1, 1], abs=0.05)
    assert "  <off>: 1 fixed point in both\n  on: 2 fixed points in both" in str(result)
    rebel.save(result, tmp_path / "saved.rebel")
    loaded = rebel.load(tmp_path / "saved.rebel")
    assert loaded.to_dict()["conditions"] == result.to_dict()["conditions"]
    assert "<b>&lt;off&gt;</b>" in rebel.write_report(result, tmp_path).read_text()
    with pytest.raises(rebel.InputError, match="Conditions need inputs"):
        rebel.explain(system, conditions=given)
