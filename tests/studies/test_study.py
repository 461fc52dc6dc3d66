"""Seeds and surrogates on systems whose dynamics are known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import xai_rebel as rebel
from xai_rebel.cli.main import app
from xai_rebel.studies.portrait import Portrait
from xai_rebel.studies.recurrence import Mode, Reached, grouped
from xai_rebel.studies.subject import Subject
from xai_rebel.studies.surrogates import phase_randomised

MIXING = np.array([[1.0, 0.5, -1.0], [0.0, 1.0, 0.7]])


def observed(step, samples=300, seed=0, noise=0.3):
    """Three regions that mix the two variables of z' = step(z, t) + noise."""
    rng, z = np.random.default_rng(seed), np.ones((samples, 2))
    for t in range(samples - 1):
        z[t + 1] = step(z[t], t) + noise * rng.normal(size=2)
    x = z @ MIXING + 0.05 * rng.normal(size=(samples, 3))
    return pd.DataFrame(x, columns=["left", "mid", "right"])


def turned(z, angle=2 * np.pi / 12):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ z


def two_wells(z, t):
    return np.array([np.tanh(2.5 * z[0]), 0.5 * z[1]])


@pytest.fixture(scope="module")
def driven():
    rng = np.random.default_rng(1)
    task, sham = (np.repeat(rng.random(60) < 0.4, 5).astype(float) for _ in range(2))
    table = observed(lambda z, t: 0.9 * turned(z) + [0.5 * task[t], 0])
    table = table.assign(task=task, sham=sham)
    return rebel.study(table, 2.0, inputs=["task", "sham"], seeds=3, surrogates=3, equations=False)


def test_a_damped_rotation_is_linear_with_its_period_and_time_constant(driven):
    [subject] = driven.subjects
    assert driven.verdict == "linear"
    mode = subject.modes[0]
    assert mode.recurs
    assert mode.period.median == pytest.approx(24, rel=0.1)
    assert mode.time_constant.median == pytest.approx(-2 / np.log(0.9), rel=0.35)
    assert mode.period.low < mode.period.high  # since the seeds see different data
    assert mode.surrogates == 3


def test_a_study_is_saved_whole(driven, tmp_path):
    rebel.save(driven, tmp_path / "study.rebel")
    assert rebel.load(tmp_path / "study.rebel").to_dict() == driven.to_dict()


def test_two_wells_recur_but_few_surrogates_prove_nothing():
    table = observed(two_wells, 400, noise=0.4)
    result = rebel.study(table, 1.0, seeds=3, surrogates=2, equations=False)
    [subject] = result.subjects
    assert [one.fate for one in subject.seeds] == ["multistable"] * 3
    assert all(one.is_linear for one in subject.surrogates)
    assert result.verdict == "undecided"
    assert replace(subject, surrogates=subject.surrogates * 10).verdict == "multistable"
    wells = sorted(found.loadings["left"].median for found in result.subjects[0].attractors)
    # The wells of z' = tanh(2.5 z) lie 2 apart. One saturating feedback places them to a sixth.
    wells = table.left.mean() + table.left.std() * np.array(wells)
    np.testing.assert_allclose(wells, [-0.986, 0.986], atol=0.33)


def test_a_limit_cycle_recurs_but_few_surrogates_prove_nothing():
    table = observed(lambda z, t: turned(z) * (0.5 + 0.5 / np.linalg.norm(z)), noise=0.15)
    result = rebel.study(table, 1.0, seeds=2, surrogates=1, equations=False)
    [cycle] = result.subjects[0].attractors
    assert (cycle.kind, cycle.recurs, cycle.surrogates) == ("oscillation", True, 0)
    assert cycle.period.median == pytest.approx(12, rel=0.1)
    assert result.verdict == "undecided"


def test_seeds_that_disagree_give_no_verdict(driven):
    def portrait(gain, *attractors):
        return Portrait(gain, not gain, 0.1, attractors, (), (), None)

    here, there = (Reached("fixed point", 0.5, None, np.full(3, at)) for at in (1.0, -1.0))
    cycle = Reached("oscillation", 1.0, 20.0, np.zeros(3))
    seeds = portrait(30, here), portrait(30, there, there), portrait(30, cycle)
    subject = Subject("one", driven.subjects[0].trainings[:3], (), seeds, (portrait(0),) * 19)
    assert subject.nonlinearity.stands_out
    assert subject.verdict == "undecided"
    assert not any(found.recurs for found in subject.attractors)


def test_modes_are_matched_whatever_their_order_and_phase():
    first, second = np.array([1, 1j]) / 2**0.5, np.array([1, -1j]) / 2**0.5
    one = [Mode(5, 20, 0.5, first), Mode(5, 20, 0.5, second), Mode(5, 40, 0.1, first)]
    other = [Mode(9, 21, 0.5, -second), Mode(9, 22, 0.5, 1j * first)]
    periods = [sorted(mode.period for mode in group.members) for group in grouped([one, other])]
    assert periods == [[20, 21], [20, 22], [40]]


@pytest.mark.parametrize("samples", [100, 101])
def test_a_surrogate_keeps_the_cross_spectra_and_the_gaps(samples):
    x, random = torch.tensor(observed(two_wells, samples).to_numpy()), torch.Generator()
    y = phase_randomised(x, random)
    spectra = (np.fft.rfft(values.numpy(), axis=0) for values in (x, y))
    np.testing.assert_allclose(*(f[:, :, None] * f[:, None].conj() for f in spectra), atol=1e-9)
    assert (x - y).std() > 0.5 * x.std(0).min()
    x[7, 1] = torch.nan
    assert torch.equal(phase_randomised(x, random).isnan(), x.isnan())


def test_a_folder_of_subjects_gives_one_report(tmp_path):
    folder, out = tmp_path / "scans", tmp_path / "scans" / "results"
    (folder / "sub-02").mkdir(parents=True)
    tables = [observed(lambda z, t: 0.8 * z, 80, seed) for seed in range(3)]
    tables = [t.assign(WM=np.random.default_rng(9).normal(size=80)) for t in tables]
    tables[0].to_csv(folder / "&lt$x_$.csv", index=False)
    tables[1].to_csv(folder / "sub-02" / "run-1.tsv", sep="\t", index=False)
    # Another baseline and another order of columns must not look like another state.
    (tables[2] + 100).iloc[:, ::-1].to_csv(folder / "sub-02" / "run-2.csv", index=False)
    tables[0][:20].to_csv(folder / "short.csv", index=False)
    options = "--dt 2 --nuisance wm --seeds 2 --surrogates 1 --no-equations --json --out"
    done = CliRunner().invoke(app, ["study", str(folder), *options.split(), str(out)])
    found = json.loads(done.stdout)
    assert done.exit_code == 1
    assert [subject["name"] for subject in found["subjects"]] == ["&lt$x_$", "sub-02"]
    assert "only 20 samples" in found["failed"]["short"]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<h2>&amp;lt$x_$</h2>" in page
    network = rebel.load_network(out / "networks" / "sub-02_seed0.safetensors")
    assert network.output_names == ("left", "mid", "right")
    assert network.data_fit.part == "run 2 of 2"
    assert network.data_fit.errors[1] == pytest.approx(1 - 0.8**2, abs=0.15)


def test_one_call_writes_a_page_with_equations(tmp_path):
    table = observed(lambda z, t: 0.8 * z, 100)
    result = rebel.study(table, 2.0, seeds=2, surrogates=1, units=2, out=tmp_path)
    [subject] = result.subjects
    assert len(subject.explanations) == 2
    assert subject.surrogates[0].equations.terms > 0
    assert "The equations of seed 1" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"seeds": 1}, "at least 2 seeds"), ({"nuisance": "motion"}, "motion")],
)
def test_bad_options(options, message):
    with pytest.raises(rebel.InputError, match=message):
        rebel.study(observed(two_wells), 1.0, **options)
