import inspect
import io
import json
import runpy
import zipfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import sympy
import torch
from torch import nn

import xai_rebel as rebel
from xai_rebel import Equations, InputError
from xai_rebel.analysis.sweep import Bifurcation
from xai_rebel.core.atomic import write_atomically
from xai_rebel.core.library import TIME, relu
from xai_rebel.core.printing import sides
from xai_rebel.files.saving import FILE_FORMAT, TREE, load, save
from xai_rebel.files.schema import RECORDS, Record

# Never write the files of a released format again: every later version must open them.
FORMAT_1, FORMAT_2 = (Path(__file__).with_name(f"format{k}") for k in (1, 2))
examples = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("examples.py"))))
every_format = pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2], ids=lambda path: path.name)


@pytest.fixture(scope="module")
def results():
    return examples.results()


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(value):
        save(value, tmp_path / "result.rebel")
        return load(tmp_path / "result.rebel")

    return reloaded


def test_results_come_back_whole(results, reloaded, tmp_path):
    for result in results.values():
        copy, content = reloaded(result), (tmp_path / "result.rebel").read_bytes()
        assert type(copy) is type(result)
        assert (copy.to_dict(), str(copy)) == (result.to_dict(), str(result))
        reloaded(copy)
        assert (tmp_path / "result.rebel").read_bytes() == content
    for result in (results["fit"], results["explanation"]):
        small, original = (r.pick(result.size - 1) for r in (reloaded(result), result))
        assert small.to_dict() == original.to_dict()
        runs = [rebel.simulate(r.system, steps=30).stacked() for r in (small, original)]
        assert torch.equal(*runs)
    drift, point = results["drift"], [0.5, 0.1]
    np.testing.assert_array_equal(reloaded(drift).std(point), drift.std(point))


@every_format
@pytest.mark.parametrize("kind", examples.STORED)
def test_older_files_still_open(kind, folder, reloaded):
    result = load(folder / f"{kind}.rebel")
    expected = json.loads((folder / "expected.json").read_text())[kind]
    assert {key: result.to_dict()[key] for key in expected} == expected
    assert str(reloaded(result)) == str(result)


def test_older_networks_still_respond():
    expected = json.loads((FORMAT_2 / "expected.json").read_text())["networks"]
    networks = load(FORMAT_2 / "networks.rebel")
    assert networks.keys() == expected.keys()
    for name, network in networks.items():
        np.testing.assert_allclose(examples.response(network), expected[name], atol=1e-12)


@every_format
def test_older_files_still_compute(folder):
    fit, explanation = load(folder / "fit.rebel"), load(folder / "explanation.rebel")
    run = rebel.simulate(fit.system, steps=120).stacked()[0]
    assert (run - fit.data.states[0]).abs().max() < 0.05
    recorded = explanation.runs.states[0]
    again = explanation.network.run(recorded[:1], len(recorded))[0]
    torch.testing.assert_close(again, recorded)
    assert explanation.predict_output(steps=3).shape[-1] == len(explanation.network.output_names)


@pytest.mark.parametrize("name", RECORDS)
def test_the_schema_leaves_no_field_out(name):
    """If this fails, add the new field to xai_rebel/files/schema.py."""
    record = RECORDS[name]
    own = inspect.signature(record.cls).parameters.values()
    named = {p.name for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    members = inspect.getmembers(record.cls, lambda x: type(x) is cached_property)
    cached = {name for name, _ in members if not name.startswith("_")}  # Those are made anew.
    missing = (named | cached) - {*record.arguments.values(), *record.attributes.values()}
    assert missing == ({"response"} if name == "readout" else set())  # saved as its `kernel`


@dataclass
class Renamed:
    kind: str
    note: str = "new"


def test_a_class_can_move_and_change_without_its_files(tmp_path, monkeypatch):
    save(Bifurcation("fold", 0.5, "fixed point", None), tmp_path / "x.rebel")
    monkeypatch.setattr("xai_rebel.core.errors.Renamed", Renamed, raising=False)
    monkeypatch.setitem(RECORDS, "bifurcation", Record("core.errors.Renamed", "name=kind note"))
    assert load(tmp_path / "x.rebel") == Renamed("fold", "new")


def test_networks_of_format_1_are_migrated(tmp_path):
    """The example files hold only a PLRNN, so this is a low-rank network as format 1 wrote it."""
    buffers = {"m": [[1.0], [2.0]], "n": [[3.0], [-1.0]], "C": [[1.0], [0.0]], "start": [0.5, 1.0]}
    network = {
        "cell": "LowRankRNN",
        "attributes": {"dict": [["alpha", 0.5], ["output_names", {"tuple": []}]]},
        "buffers": {"dict": [[name, {"tensor": {"array": k}}] for k, name in enumerate(buffers)]},
        "observation": None,
        "has_readout": True,
    }
    tree = {"format": 1, "result": {"network": network}}
    loaded = load(forged(tmp_path / "x.rebel", tree, *map(np.array, buffers.values())))
    z = np.array([0.5, 1.0])
    expected = z / 2 + np.array([1, 2]) * (np.tanh(z) @ [3, -1]) / 4
    np.testing.assert_allclose(loaded.step(loaded.start), expected)
    with pytest.raises(InputError, match="a saved result does not hold"):
        loaded.observe(loaded.start[None])


@pytest.mark.parametrize("seed", range(30))
def test_any_terms_come_back_exactly(seed, reloaded):
    rng, (x, y, u) = np.random.default_rng(seed), sympy.symbols("lambda_ E größe")
    unary = sympy.sin, sympy.cos, sympy.exp, sympy.tanh, relu, sympy.tan, lambda a: 1 / (2 + a**2)

    def term(depth):
        if not depth:
            return [x, y, u, TIME][rng.integers(4)] * [1, rng.normal(), sympy.pi / 3][seed % 3]
        a, b = term(depth - 1), term(rng.integers(depth))
        return [a + b, a * b, a - rng.normal(), *(f(a) for f in unary)][rng.integers(10)]

    system = Equations.from_sympy({x: term(3), y: term(2)}, rng.normal(size=2), inputs=(u,))
    copy, points = reloaded(system), torch.from_numpy(rng.normal(size=(5, 3)))
    assert sides(copy) == sides(system)
    assert torch.equal(*(s.field(points[:, :2], points[:, 2:], 0.3) for s in (copy, system)))


def test_values_that_fit_single_precision_take_half_the_room(reloaded, tmp_path):
    exact = np.random.default_rng(0).normal(size=20_000)
    sizes = []
    for values in (exact, exact.astype(np.float32).astype(float)):
        np.testing.assert_array_equal(reloaded(values), values, strict=True)
        save(values, tmp_path / "values.rebel")
        sizes.append((tmp_path / "values.rebel").stat().st_size)
    assert sizes[1] < 0.5 * sizes[0]


def test_plain_values_keep_their_types(reloaded):
    value = {0.5: (1, [np.inf, None]), 3: "tuple", "tuple": {}, (1, 2): True}
    assert reloaded(value) == value
    array = np.array([[1 + 2j, np.nan]]).T
    np.testing.assert_array_equal(reloaded(array), array, strict=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: rebel.load_network("lorenz_shallow"),
        lambda: rebel.load_network("flip_flop_gru"),
        lambda: rebel.load_network("oscillator_lstm"),
        lambda: rebel.as_network(nn.LSTM(2, 5, 2)),
    ],
)
def test_networks_that_are_data_still_run(make, reloaded):
    network = make()
    copy, inputs = reloaded(network), torch.ones(9, len(network.input_names))
    states = rebel.simulate(network, inputs=inputs).stacked()
    assert torch.equal(rebel.simulate(copy, inputs=inputs).stacked(), states)
    torch.testing.assert_close(copy.observe(states), network.observe(states))
    assert (copy.description, copy.output_names) == (network.description, network.output_names)


def test_a_users_own_code_is_left_out_and_missed_clearly(reloaded):
    explanation = load(FORMAT_1 / "explanation.rebel")
    original = explanation.network
    own = rebel.as_network(lambda state: original.step(state), start=original.start)
    own.set_observation(nn.Tanh(), len(own.names))
    explanation = replace(explanation, network=own)
    copy = reloaded(explanation)
    assert copy.to_dict() == explanation.to_dict()
    assert torch.equal(copy.predict(steps=5), explanation.predict(steps=5))
    assert "terms" in str(copy.pick(copy.size - 1))
    for needs_it in (lambda: rebel.stability(copy.network), lambda: copy.predict_output(steps=2)):
        with pytest.raises(InputError, match="a saved result does not hold"):
            needs_it()
    assert replace(copy, network=own).predict_output(steps=2).isfinite().all()


def forged(path, tree, *arrays):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(TREE, json.dumps(tree))
        for k, values in enumerate(arrays):
            np.save(content := io.BytesIO(), values)
            archive.writestr(f"{k}.npy", content.getvalue())
    return path


@pytest.mark.parametrize(("number", "tag"), [(1, "core.Library"), (2, "library")])
def test_opening_a_file_runs_no_code(number, tag, tmp_path):
    trace = tmp_path / "ran"
    code = f"open({str(trace)!r}, 'w')"

    class Pickled:
        def __reduce__(self):
            return open, (str(trace), "w")

    library = {"names": ["x"], "input_names": [], "terms": []}
    for node, *arrays in [
        ({"term": code},),
        ({"term": ["sin", code]},),
        ({"term": ["sympify", "x"]},),
        ({"term": ["Rational", code, 1]},),
        ({"builtins.open": {"file": str(trace), "mode": "w"}},),
        ({tag: library | {"names": [code]}},),
        ({tag: library | {"terms": [code]}},),
        ({"function": "eval"},),
        ({"array": 0}, np.array([Pickled()])),
    ]:
        with pytest.raises(InputError, match="not a saved result"):
            load(forged(tmp_path / "x.rebel", {"format": number, "result": node}, *arrays))
    assert not trace.exists()


def test_damaged_and_newer_files_are_refused(tmp_path):
    whole, path = (FORMAT_1 / "fit.rebel").read_bytes(), tmp_path / "x.rebel"
    for length in np.random.default_rng(0).integers(len(whole), size=20):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="damaged"):
            load(path)
    with pytest.raises(InputError, match="upgrade"):
        load(forged(path, {"format": FILE_FORMAT + 1, "result": None}))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    write_atomically(tmp_path / "x", "old")
    with pytest.raises(InputError, match="Cannot save a function"):
        save([fail], tmp_path / "x")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        save([1], tmp_path / "x")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
