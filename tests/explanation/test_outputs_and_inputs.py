"""The printed equations with their output, run by SymPy alone, against the user's model."""

import json

import numpy as np
import pytest
import sympy
import torch
from torch import nn

import xai_rebel as rebel
from xai_rebel.report.page import write_report


class Accumulator(nn.Module):
    """h' = 0.8 h + w·u in each of six units, and y = 2 h + `direct`·u₀."""

    def __init__(self, weights, direct=0.0, table=None):
        super().__init__()
        self.weights, self.direct = nn.Parameter(weights), direct
        self.embedding = table and nn.Embedding(*table)

    def forward(self, x):
        x = self.embedding(x) if self.embedding else x
        h, outputs = torch.ones(len(x), 6), []
        for u in x.unbind(1):
            h = 0.8 * h + (u @ self.weights)[:, None] * torch.linspace(0.5, 1.5, 6)
            outputs.append(2 * h.mean(1, keepdim=True))
        outputs = torch.stack(outputs, 1)
        return outputs + self.direct * x[..., :1] if self.direct else outputs


def printed_outputs(result, inputs):
    encoder = np.array(result["input_encoder"])
    drive = encoder[inputs] if inputs.ndim == 2 else inputs @ encoder
    symbols = sympy.symbols(result["variables"] + result["inputs"])
    step, read = (
        sympy.lambdify(
            symbols, sympy.sympify(result[key]), [{"relu": lambda x: x.clip(0)}, "numpy"]
        )
        for key in ("equations", "outputs")
    )
    x, outputs = np.tile(result["start"], (len(inputs), 1)).T, []
    for v in drive.transpose(1, 2, 0):
        x = step(*x, *v)
        outputs.append(read(*x, *v))
    return np.transpose(outputs, (2, 0, 1))


def missed(model, x, outputs):
    real = model(x).detach().numpy()
    return ((real - outputs) ** 2).mean() / real.var()


def case(kind):
    torch.manual_seed(0)
    if kind == "skip":
        return Accumulator(torch.tensor([1.0, -0.5]), direct=3.0), torch.randn(2, 30, 40, 2)
    if kind == "tokens":
        return Accumulator(torch.randn(8), table=(12, 8)), torch.randint(12, (2, 30, 40))
    weights = torch.zeros(40)
    weights[[3, 17]] = torch.tensor([1.0, -0.5])
    loud = torch.ones(40).index_fill(0, torch.tensor([5]), 30.0)
    return Accumulator(weights), loud * torch.randn(2, 30, 40, 40)


@pytest.fixture(scope="module", params=["skip", "tokens", "wide"])
def explained(request, tmp_path_factory):
    model, (x, new) = case(request.param)
    path = tmp_path_factory.mktemp("saved") / "result.rebel"
    rebel.save(rebel.explain(model, x, steps=40), path)
    return request.param, model, new, rebel.load(path)


def test_what_is_printed_gives_the_output_and_is_what_is_predicted(explained):
    _, model, new, result = explained
    printed = printed_outputs(json.loads(json.dumps(result.to_dict())), new.numpy())
    assert missed(model, new, printed) < 1e-3
    assert (result.fidelity.target, result.to_dict()["trust_level"]) == ("output", "trusted")
    np.testing.assert_allclose(result.predict_output(inputs=new)[:, 1:], printed, atol=1e-5)
    assert "y0 = " in str(result)


def test_the_input_encoder_is_what_the_network_responds_to(explained):
    kind, model, _, result = explained
    truth = {"skip": torch.eye(2), "wide": model.weights[:, None]}.get(kind)
    truth = model.embedding.weight @ model.weights[:, None] if truth is None else truth
    # A token's value is counted from that of the average token.
    pair = [x - x.mean() * (kind == "tokens") for x in (truth, result.input_encoder)]
    unit = [x.detach().double() / x.norm() for x in pair]
    torch.testing.assert_close(
        unit[0] * (unit[0] * unit[1]).sum().sign(), unit[1], atol=1e-5, rtol=0
    )


def test_attributions_go_to_channels_and_tokens(explained):
    kind, _, new, result = explained
    found = rebel.attribute(
        result, new, horizon=2, samples=12, background=3, methods=["integrated_gradients"]
    )
    ours, theirs = (values.local for values in found.values.values())
    np.testing.assert_allclose(ours, theirs, atol=0.02 * np.abs(theirs).max())
    assert found.trust_level == found.to_dict()["trust_level"] == "trusted"
    if kind == "tokens":
        assert found.players == tuple(f"token {k}" for k in range(12))
    else:
        assert set(found.relevant["equations"]) == (
            {"u3", "u17"} if kind == "wide" else {"u0", "u1"}
        )


def test_the_report_shows_the_output_equation(explained, tmp_path):
    kind, *_, result = explained
    if kind == "tokens":
        page = write_report(result, tmp_path).read_text()
        assert "y0: " in page
        assert "directions among 12 tokens" in page
    assert "<mi>y</mi><mn>0</mn>" in result._repr_html_()


def test_what_a_reduction_of_the_inputs_loses_is_counted(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("xai_rebel.explanation.directions.WORTH_A_DIRECTION", 1.0)
    model, (x, new) = Accumulator(torch.eye(20)[1], direct=4.0), torch.randn(2, 30, 40, 20)
    result = rebel.explain(model, x, steps=40, stability=False)
    error = missed(model, new, printed_outputs(result.to_dict(), new.numpy()))
    assert len(result.system.input_names) == 1
    # One direction in the plane of u₁ and u₀ keeps at most the larger eigenvalue of this Gramian.
    lost, kept = np.linalg.eigvalsh([[2**2 / (1 - 0.8**2), 2 * 4], [2 * 4, 4**2]])
    assert error > 0.9 * lost / (lost + kept)
    assert result.fidelity.long_run_error == pytest.approx(error, rel=0.3)
    assert result.trust_level != "trusted"


def test_too_many_channels():
    with pytest.raises(rebel.InputError, match="at most 1,024"):
        rebel.explain(Accumulator(torch.ones(1025)), torch.randn(4, 20, 1025))


def test_a_fits_trust_level():
    angles = 0.3 * np.arange(300)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    noise = np.random.default_rng(0).normal(size=circle.shape)
    levels = [rebel.identify(x, dt=0.3).to_dict()["trust_level"] for x in (circle, noise)]
    assert levels == ["trusted", "untrusted"]
