"""Several networks to a process, as on a GPU."""

import pytest

from xai_rebel.batch import cohort, scheduling, sharing
from xai_rebel.batch.cohort import explain_all


@pytest.fixture(autouse=True)
def card(monkeypatch):
    """With memory for one process."""
    monkeypatch.setattr(cohort, "_gpu_bytes", lambda _: scheduling.GPU_BYTES_PER_PROCESS)


def test_networks_are_under_way_together_in_one_process(scripted, out, tmp_path):
    count = sharing.NETWORKS_PER_PROCESS
    script = {"meet": str(tmp_path / "meeting"), "company": count, "megabytes": 100}
    rows = explain_all(scripted(**dict.fromkeys(map(str, range(count)), script)), out).summary
    assert list(rows["met"]) == [count] * count
    assert rows["process"].nunique() == 1


def test_a_neighbour_that_fails_or_dies_or_hangs_costs_the_others_nothing(scripted, out, tmp_path):
    folder = scripted(
        a={"seconds": 0.3},
        b={"bad": "It is truncated: save it again."},
        c={"die": str(tmp_path / "never")},
        d={"seconds": 0.3},
        e={"seconds": 0.3},
        f={"hang": str(tmp_path / "pid")},
        g={"seconds": 0.3},
    )
    reasons = explain_all(folder, out, time_limit=1).summary["reason"].fillna("")
    causes = ["", "truncated", "died twice", "", "", "over 1 s", ""]
    for reason, cause in zip(reasons, causes, strict=True):
        assert cause in reason
        assert bool(reason) == bool(cause)


def test_an_error_that_spoils_its_process_does_not_spread(scripted, out):
    folder = scripted(a={}, b={"spoil": True}, **{name: {} for name in "cdefgh"})
    assert list(explain_all(folder, out).failed["file"]) == ["b.json"]


def test_real_networks_get_the_results_that_they_get_alone(out, tmp_path, monkeypatch):
    folder = tmp_path / "in"
    folder.mkdir()
    for k in range(3):
        (folder / f"{k}.json").write_text(
            f'{{"AW": [[0.{k + 5}, 0.2], [-0.1, 0.6]], "h": [1, -0.5], "z0": [3, 2]}}'
        )
    settings = {"steps": 40, "stability": False, "workers": 1}
    together = explain_all(folder, out, **settings)
    monkeypatch.setattr(cohort, "_gpu_bytes", lambda _: None)
    explain_all(folder, tmp_path / "alone", **settings)
    assert together.failed.empty
    for k in range(3):
        shared, alone = (x / f"networks/{k}.json/result.json" for x in (out, tmp_path / "alone"))
        assert shared.read_text() == alone.read_text()
