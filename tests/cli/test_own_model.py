"""`--model`: checkpoints of a class that only the user has."""

import json
import sys

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import xai_rebel as rebel
from xai_rebel.cli.main import app
from xai_rebel.networks.own_classes import load_into

SOURCE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, units=3):
        super().__init__()
        self.drive, self.head = nn.Embedding(5, units), nn.Linear(units, 1)
        self.keep = nn.Parameter(torch.zeros(()))

    def forward(self, tokens):
        h = torch.zeros(len(tokens), self.head.in_features)
        states = [h := self.keep * h + u for u in self.drive(tokens).unbind(1)]
        return self.head(torch.stack(states, 1))

def sized(checkpoint):
    return Net(checkpoint["units"])
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "lab_models.py").write_text(SOURCE)
    (tmp_path / "nets").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    random = torch.Generator().manual_seed(0)
    shapes = {"drive.weight": (5, 3), "head.weight": (1, 3), "head.bias": (1,)}
    weights = {f"module.{k}": torch.randn(shape, generator=random) for k, shape in shapes.items()}
    weights["module.keep"] = torch.tensor(0.7)
    torch.save({"state_dict": weights, "epoch": 3, "units": 3}, "nets/a.pt")
    np.save("tokens.npy", np.random.default_rng(0).integers(5, size=(20, 30)))
    yield tmp_path
    sys.modules.pop("lab_models", None)


def command(line):
    result = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_commands_build_the_model_and_load_the_file(folder):
    found = command("explain nets/a.pt --model lab_models:Net --inputs tokens.npy --steps 30")
    assert found["trust_level"] == "trusted"
    assert np.shape(found["input_encoder"]) == (5, 1)
    exponents = command("stability nets/a.pt --model lab_models:sized")["lyapunov"]
    assert exponents[0] == pytest.approx(np.log(0.7), abs=1e-3)


def test_the_batch_command_and_a_saved_result_without_the_class(folder):
    command(
        "batch nets --out out --model lab_models:Net --inputs tokens.npy --steps 30 --workers 1"
    )
    model, tokens = load_into("lab_models:Net", "nets/a.pt"), torch.randint(5, (3, 40))
    real = model(tokens).detach().double()
    (folder / "lab_models.py").unlink()
    del sys.modules["lab_models"]
    predicted = rebel.load("out/networks/a.pt/result.rebel").predict_output(inputs=tokens)[:, 1:]
    assert (predicted - real).square().mean() < 0.01 * real.var()


def test_a_batch_does_too_and_notices_a_change_of_the_code(folder):
    from xai_rebel.batch.cohort import _source_of

    options = {"inputs": np.load("tokens.npy"), "steps": 30, "stability": False, "workers": 1}
    summary = rebel.explain_all("nets", "out", model="lab_models:Net", **options).summary
    assert summary["r2"][0] > 0.99
    before = _source_of("lab_models:Net", True)
    (folder / "lab_models.py").write_text(SOURCE.replace("+ u", "- u"))
    assert _source_of("lab_models:Net", True) != before


@pytest.mark.parametrize(
    ("change", "build", "message"),
    [
        ({}, "lab_models", "package.module:function"),
        ({}, "lab_models:Other", "Cannot import"),
        ({"units": 4}, "lab_models:sized", "size mismatch"),
        ({"state_dict": {"keep": torch.ones(())}}, "lab_models:Net", "lacks drive.weight"),
    ],
)
def test_refusals(folder, change, build, message):
    torch.save(torch.load("nets/a.pt") | change, "b.pt")
    with pytest.raises(rebel.InputError, match=message):
        rebel.load_network("b.pt", build=build)
