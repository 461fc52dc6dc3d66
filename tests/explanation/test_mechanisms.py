"""Networks whose mechanism is known: it is found, in the user's units, and confirmed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sympy
import torch

import xai_rebel as rebel
from xai_rebel.explanation.choices import share_of_choices
from xai_rebel.explanation.interactions import Interactions
from xai_rebel.explanation.modes import Modes
from xai_rebel.explanation.motifs.finding import claims
from xai_rebel.explanation.probing import Experiment
from xai_rebel.explanation.verdict import Verdict
from xai_rebel.networks.observations import Observation

MIXING = torch.linalg.qr(torch.randn(10, 10, generator=torch.Generator().manual_seed(0)).double())[
    0
]


def hidden(step, readout, inputs):
    """Ten units, in which the coordinates of `step` lie beside loud echoes of the first input."""
    size = len(readout[0])

    def mixed(state, u):
        x = state @ MIXING
        return torch.cat([step(x[..., :size], u), 0.3 * x[..., size:] + u[..., :1]], -1) @ MIXING.T

    network = rebel.as_network(mixed, inputs=inputs, start=np.zeros(10))
    network.set_observation(Observation(torch.tensor(readout).double() @ MIXING[:, :size].T))
    return network


def context_trials():
    rng = np.random.default_rng(0)
    evidence = rng.choice([-1, -0.5, 0.5, 1], (80, 1, 2)) + rng.normal(size=(80, 30, 2))
    cues = np.eye(2)[rng.integers(2, size=(80, 1))].repeat(30, 1)
    names = ["motion", "colour", "cue_m", "cue_c"]
    return [pd.DataFrame(trial, columns=names) for trial in np.dstack([evidence, cues])]


def deciding(x, u):
    return x + 0.1 * (x - x**3) + 0.08 * (u[..., :2] * u[..., 2:]).sum(-1, keepdim=True)


def accuracy(outputs, inputs):
    evidence = (inputs[..., :2] * inputs[..., 2:]).sum((1, 2))
    return (outputs[:, -1, 0].sign() == evidence.sign()).double().mean()


@pytest.fixture(scope="module")
def context():
    trials = context_trials()
    return rebel.explain(hidden(deciding, [[1.0]], trials), trials, score=accuracy)


@pytest.fixture(scope="module")
def learner():
    """Q-learning at a rate of 0.3: only the chosen action's value moves."""

    def learning(q, u):
        return q + 0.3 * torch.cat([1 - u[..., :1], u[..., :1]], -1) * (u[..., 1:] - q)

    choices = np.random.default_rng(0).integers(2, size=(40, 60, 2)).astype(float)
    trials = [pd.DataFrame(trial, columns=["action", "reward"]) for trial in choices]
    return rebel.explain(hidden(learning, [[-5.0, 5.0]], trials), trials)


def weights_of(explanation):
    return [
        {str(term): float(w) for term, w in sympy.expand(side).as_coefficients_dict().items()}
        for side in explanation.to_sympy().values()
    ]


def test_a_decision_by_context_comes_back_in_the_outputs_units(context):
    truth = {"x0": 1.1, "x0**3": -0.1, "cue_m*motion": 0.08, "colour*cue_c": 0.08}
    assert weights_of(context) == [pytest.approx(truth, abs=2e-3)]
    assert context.outputs == ["x0"]
    assert set(context.firmness["x0"].values()) == {1.0}


def test_its_verdict_rests_on_held_out_choices_and_the_users_score(context):
    fidelity = context.fidelity
    assert (fidelity.where, fidelity.choices, context.trust_level) == ("trials", 1.0, "trusted")
    assert fidelity.scores[0] == fidelity.scores[1] > 0.8
    assert set(fidelity.error_by_inputs) == {"slower", "stronger", "weaker"}
    assert "on trials like the given ones" in context.trust


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"choices": 0.8}, "only 80% of its choices"),
        ({"scores": (0.9, 0.7)}, "score 0.7 where it scores 0.9"),
        ({"error_by_output": {"big": 0.0, "small": 0.6}}, "only 40% of the output small"),
        ({"diverged_share": 0.001}, "blow up on 1%"),
    ],
)
def test_each_flaw_is_said_and_rules_out_trust(context, change, words):
    verdict = Verdict(replace(context.fidelity, **change), ("chaos", "chaos"), None, False)
    assert verdict.level == "sketch"
    assert words in str(verdict)
    assert "share its long-run fate" not in str(verdict)


def test_a_lost_memory_is_no_shared_fate(context):
    small = context.pick(3)
    assert "but" in small.trust
    assert "of its 2 stable states" in small.trust


def test_a_driven_network_without_inputs_says_so_first(context):
    assert replace(context, input=None, conditions=None).trust.startswith("No inputs were given")


def test_the_gates_and_the_memory_are_named_and_confirmed(context):
    gates = {(m.details["gate"], *m.details["inputs"]) for m in context.motifs if m.kind == "gate"}
    assert gates == {("cue_m", "motion"), ("cue_c", "colour")}
    assert {motif.kind for motif in context.motifs} == {"gate", "memory", "integrator"}
    [memory] = (motif for motif in context.to_dict()["motifs"] if motif["kind"] == "memory")
    np.testing.assert_allclose(np.sort(memory["states"], 0), [[-1], [1]], atol=0.02)
    assert max(motif.test.error for motif in context.motifs) < 0.01
    assert str(context).startswith(context.motifs[0].text)


def test_a_claim_that_the_network_belies_is_dropped(context):
    def ungated(x, u):
        return 0.9 * x + 0.08 * u[..., :2].sum(-1, keepdim=True)

    other = replace(context, network=hidden(ungated, [[1.0]], context_trials()))
    assert "memory" in {motif.kind for motif in claims(other)}
    assert not {"gate", "memory"} & {motif.kind for motif in other.motifs}


def test_a_learning_rate_can_be_read_off(learner):
    chosen, other = sorted(weights_of(learner), key=len)
    x = next(term for term in chosen if term.startswith("x"))
    assert chosen == pytest.approx({x: 1, "action*reward": 0.3, f"action*{x}": -0.3}, abs=5e-3)
    assert other["reward"] == pytest.approx(0.3, abs=5e-3)
    filters = [motif.details for motif in learner.motifs if motif.kind == "filter"]
    assert [one["gate"] for one in filters] == ["action", "action"]
    assert [one["time_constant"] for one in filters] == pytest.approx([-1 / np.log(0.7)] * 2, 0.02)


def test_a_ring_is_told_from_a_plane_of_integrators():
    def ring(x, u):
        return x + 0.1 * x * (1 - x.square().sum(-1, keepdim=True)) + 0.2 * u

    rng = np.random.default_rng(0)
    angles, inputs = rng.uniform(0, 7, (60, 1)), 0.05 * rng.normal(size=(60, 40, 2))
    inputs[:, 2:7] += np.stack([np.cos(angles), np.sin(angles)], -1)
    found = rebel.explain(hidden(ring, [[1.0, 0.0], [0.0, 1.0]], list(inputs)), list(inputs))
    assert [motif.variables for motif in found.motifs if motif.kind == "ring"] == [("x0", "x1")]


def test_interventions_have_the_effects_that_the_true_equations_give(learner):
    name = next(
        x for x, row in zip(("x0", "x1"), weights_of(learner), strict=True) if len(row) == 3
    )
    actions = learner.runs.inputs[0][5:-1, 0].numpy()
    pushed = rebel.intervene(learner, push={name: 0.1}, at=5)
    np.testing.assert_allclose(pushed.network[0, :, 0], 0.5 * 0.7 ** actions.cumsum(), atol=0.01)
    for options in ({"clamp": {name: 0.2}}, {"silence": "reward"}):
        effect = rebel.intervene(learner, at=10, **options).effect
        assert effect.network > 0.3
        assert effect.error < 1e-3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "nothing to do"),
        ({"push": {"q": 1}}, "one of x0, x1"),
        ({"silence": "cue"}, "one of action, reward"),
        ({"clamp": {"x0": np.nan}}, "finite numbers"),
        ({"silence": "reward", "at": 60}, "from 0 to 59"),
    ],
)
def test_bad_interventions_get_their_cause(learner, options, cause):
    with pytest.raises(rebel.InputError, match=cause):
        rebel.intervene(learner, **options)


def test_motifs_and_firmness_are_saved_without_the_networks_code(context, tmp_path):
    rebel.save(context, tmp_path / "result.rebel")
    loaded = rebel.load(tmp_path / "result.rebel")
    assert (loaded.motifs, loaded.firmness) == (context.motifs, context.firmness)
    assert loaded.pick(3).motifs == ()


def test_the_users_axes_are_kept_as_given():
    def chain(x, u):
        return torch.cat([0.8 * x[..., :1] + u, 0.9 * x[..., 1:] + 0.2 * x[..., :1]], -1)

    inputs = list(1 + np.random.default_rng(0).normal(size=(30, 40, 1)))
    network, axis = hidden(chain, [[0.0, 1.0]], inputs), 3 * MIXING[:, 0]
    found = rebel.explain(network, inputs, axes={"my drive": axis}, stability=False)
    states = found.runs.states[0]
    torch.testing.assert_close(found.basis.encode(states)[:, 0], states @ axis)
    assert weights_of(found)[0] == pytest.approx({"my_drive": 0.8, "u0": 3.0}, abs=0.01)
    assert found.fidelity.error < 0.01
    with pytest.raises(rebel.InputError, match="repeats the others"):
        rebel.explain(network, inputs, axes={"a": axis, "b": -axis}, stability=False)


def test_only_the_products_that_the_network_forms_are_offered():
    def step(x, u):
        first = 0.5 * x[..., :1] + u[..., :1] * u[..., 1:2] + u[..., 2:3] ** 2
        return torch.cat([first, x[..., 1:] * (0.5 + 0.4 * u[..., 3:].tanh()) + 3], -1)

    rng = np.random.default_rng(0)
    inputs = list(rng.normal(size=(20, 30, 4)))
    network = rebel.as_network(step, inputs=inputs, start=[0.0, 0.0])
    recorded, fate = rebel.record(network, inputs), rebel.long_run(network)
    experiment = Experiment(network, recorded, fate, 30, rng)
    runs = experiment.long("training")
    asked = Interactions.asked(experiment, runs, Modes.of([runs], None, 2, 2))
    assert (asked.pairs, asked.gated) == (((0, 1),), (3,))
    assert 2 in asked.curved
    assert not {0, 1} & set(asked.curved)


def test_choices_count_only_where_the_network_makes_one():
    truth = np.array([[1.0], [-1.0], [1.0], [0.01]])
    assert share_of_choices(truth, np.array([[0.2], [-3], [np.nan], [-1]])) == pytest.approx(2 / 3)
    assert share_of_choices(np.abs(truth), truth) is None
    assert share_of_choices(np.eye(3), np.eye(3)[[0, 2, 1]]) == pytest.approx(1 / 3)


def test_a_small_output_counts_as_much_as_a_large_one():
    inputs = list(np.random.default_rng(0).normal(size=(20, 40, 2)))
    network = hidden(lambda x, u: x * x.new_tensor([0.9, 0.5]) + u, [[1, 0], [0, 1e-4]], inputs)
    errors = rebel.explain(network, inputs, stability=False).fidelity.error_by_output
    assert len(errors) == 2
    assert max(errors.values()) < 1e-3
