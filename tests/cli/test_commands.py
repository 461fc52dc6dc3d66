import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from xai_rebel.cli.main import app, main

PLRNNS = Path(__file__).parents[1] / "plrnns"


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command, and returns its standard output and its message of failure."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["xai-rebel", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return capsys.readouterr().out, stop.value.code

    return run


@pytest.fixture
def decay(tmp_path):
    times, path = np.arange(60) / 10, tmp_path / "decay.csv"
    np.savetxt(path, np.column_stack([times, np.exp(-0.5 * times)]), delimiter=",", header="t,mass")
    return path


def test_identify_prints_only_json_and_writes_the_same(command, decay, tmp_path):
    output, failure = command("identify", decay, "--json", "--degree", 2, "--out", tmp_path / "out")
    result = json.loads(output)
    assert not failure
    assert result["terms"][0]["coefficient"] == pytest.approx(-0.5)
    assert result["variables"] == ["mass"]
    assert json.loads((tmp_path / "out/result.json").read_text()) == result


def test_explain_opens_with_whether_to_trust_it(command):
    output, failure = command(
        "explain", PLRNNS / "settling.safetensors", "--modes", 1, "--max-terms", 4
    )
    assert not failure
    assert output.startswith("Do not trust")
    assert re.search(r"x0' = .*\d\.\d+\*.*x0", output)  # with its fitted coefficient all the same
    assert "The network settles" in output


def test_explain_reads_inputs_from_a_table(command, tmp_path):
    pulses = np.random.default_rng(0).choice([-1, 0, 1], (800, 3), p=[0.05, 0.9, 0.05])
    np.savetxt(tmp_path / "pulses.csv", pulses, delimiter=",", header="a,b,c")
    output, _ = command(
        "explain", "flip_flop_gru", "--inputs", tmp_path / "pulses.csv", "--modes", 3, "--json"
    )
    result = json.loads(output)
    assert all(any(name in side for side in result["equations"]) for name in result["inputs"])
    assert len(result["inputs"]) == 3
    assert result["fidelity"]["error"] < 0.3


@pytest.mark.parametrize("verb", ["explain", "identify"])
@pytest.mark.parametrize("content", [None, b"", b"MATLAB 5.0 MAT-file, cut short"])
def test_a_bad_file_gets_one_line(command, tmp_path, verb, content):
    if content is not None:
        (tmp_path / "bad.mat").write_bytes(content)
    output, failure = command(verb, tmp_path / "bad.mat", "--dt", 1)
    assert output == ""
    assert "bad.mat" in failure
    assert "\n" not in failure


def test_help_does_not_load_the_heavy_libraries():
    check = "import sys, xai_rebel.cli.main; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.fixture
def printing_to(monkeypatch):
    def run(stream, *arguments):
        monkeypatch.setattr(sys, "stdout", stream)
        monkeypatch.setattr(sys, "argv", ["xai-rebel", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        stream.flush()
        return stop.value.code

    return run


@pytest.mark.parametrize("verb", [info.callback.__name__ for info in app.registered_commands])
def test_help_prints_in_any_encoding(printing_to, verb):
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    assert not printing_to(stream, verb, "--help")
    assert b"--seed" in stream.buffer.getvalue()


def test_a_name_that_the_output_cannot_encode_is_escaped(printing_to, decay):
    decay.write_text(decay.read_text().replace("mass", "ρ"), encoding="utf-8")
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252")
    assert not printing_to(stream, "identify", decay, "--degree", 1)
    assert rb"d\u03c1/dt = -0.5*\u03c1" in stream.buffer.getvalue()


class Full(io.StringIO):
    def write(self, text):
        raise OSError("No space left")


def test_stability_asks_for_no_readout_and_saves_its_figures_first(printing_to, tmp_path):
    layers = {"rnn": nn.GRU(2, 3), "norm": nn.LayerNorm(3), "fc": nn.Linear(3, 1)}
    torch.save(nn.ModuleDict(layers).state_dict(), file := tmp_path / "gru.pt")
    options = "--starts", 2, "--out", tmp_path / "out"
    assert "No space left" in printing_to(Full(), "stability", file, *options)
    assert list(tmp_path.glob("out/*.png"))


def test_everything_is_saved_before_anything_is_printed(printing_to, tmp_path):
    saved = Path(__file__).parents[1] / "files" / "format1" / "explanation.rebel"
    options = "--methods", "equations", "--samples", 10, "--out", tmp_path
    assert "No space left" in printing_to(Full(), "attribute", saved, *options)
    written = {"result.json", "result.rebel", "report.html", "attributions.csv", "terms.csv"}
    assert {path.name for path in tmp_path.iterdir()} == written
