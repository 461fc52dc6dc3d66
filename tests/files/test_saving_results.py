import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sympy
import torch
from torch import nn

import xai_rebel as rebel
from xai_rebel import Equations, InputError
from xai_rebel.core.atomic import write_atomically
from xai_rebel.core.library import TIME, relu
from xai_rebel.core.printing import sides
from xai_rebel.files.saving import TREE, load, save

# Written once, by `make_results`. Never write them again: every later version must open them.
FORMAT_1 = Path(__file__).parent / "format1"
KINDS = "fit", "explanation", "stability", "sweep", "attribution", "drift"


def make_results():
    x, y = sympy.symbols("x y")
    pendulum = Equations.from_sympy({x: y, y: -sympy.sin(x) - y / 5}, [2.5, 0.0], dt=0.2)
    run = rebel.simulate(pendulum, steps=120).stacked()[0].numpy()
    noisy = run + 0.01 * np.random.default_rng(0).normal(size=run.shape)
    explanation = rebel.explain("fmri_settling", modes=2, steps=100)
    return {
        "fit": rebel.identify(noisy, dt=0.2),
        "explanation": explanation,
        "stability": rebel.stability(pendulum, starts=2),
        "sweep": rebel.sweep(pendulum, "y: y", -0.5, -0.1, count=3),
        "attribution": rebel.attribute(explanation, samples=10, methods=["equations"]),
        "drift": rebel.infer_drift(noisy, dt=0.2, prior=rebel.HSGP(size=4)),
    }


@pytest.fixture(scope="module")
def results():
    return make_results()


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


@pytest.mark.parametrize("kind", KINDS)
def test_format_1_still_opens(kind):
    result = load(FORMAT_1 / f"{kind}.rebel")
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[kind]
    assert {key: result.to_dict()[key] for key in expected} == expected
    assert str(result)


def test_format_1_still_computes():
    fit, explanation = load(FORMAT_1 / "fit.rebel"), load(FORMAT_1 / "explanation.rebel")
    run = rebel.simulate(fit.system, steps=120).stacked()[0]
    assert (run - fit.data.states[0]).abs().max() < 0.05
    recorded = explanation.runs.states[0]
    again = explanation.network.run(recorded[:1], len(recorded))[0]
    torch.testing.assert_close(again, recorded)
    assert explanation.predict_output(steps=3).shape[-1] == len(explanation.network.output_names)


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


def test_opening_a_file_runs_no_code(tmp_path):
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
        ({"core.Library": library | {"names": [code]}},),
        ({"core.Library": library | {"terms": [code]}},),
        ({"array": 0}, np.array([Pickled()])),
    ]:
        with pytest.raises(InputError, match="not a saved result"):
            load(forged(tmp_path / "x.rebel", {"format": 1, "result": node}, *arrays))
    assert not trace.exists()


def test_damaged_and_newer_files_are_refused(tmp_path):
    whole, path = (FORMAT_1 / "fit.rebel").read_bytes(), tmp_path / "x.rebel"
    for length in np.random.default_rng(0).integers(len(whole), size=20):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="damaged"):
            load(path)
    with pytest.raises(InputError, match="upgrade"):
        load(forged(path, {"format": 2, "result": None}))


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
