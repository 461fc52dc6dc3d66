import json
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from xai_rebel import InputError
from xai_rebel.batch import cohort, scheduling
from xai_rebel.batch.cohort import explain_all
from xai_rebel.core.progress import watch_progress
from xai_rebel.files.saving import load

distributed = pytest.importorskip("distributed")
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",  # Older versions of Dask would listen everywhere.
    "scheduler_kwargs": {"dashboard": False},
}


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)
        with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as running:
            yield running
            processes = [psutil.Process(nanny.pid) for nanny in running.workers.values()]
            sockets = [c for p in (psutil.Process(), *processes) for c in p.net_connections()]
            assert {c.laddr.ip for c in sockets if c.status == "LISTEN"} == {"127.0.0.1"}
            children = [child for process in processes for child in process.children()]
    for child in children:  # They end with their workers, though init may be slow to reap them.
        with suppress(psutil.NoSuchProcess):
            assert any(child.status() == "zombie" or time.sleep(0.1) for _ in range(300))


def test_failures_on_a_cluster_are_the_same_rows(scripted, cluster, tmp_path):
    folder = scripted(
        a={"bad": "Broken."}, b={"die": str(tmp_path / "never")}, c={"hang": str(tmp_path / "pid")}
    )
    scripted(**{f"n{k}": {"terms": k} for k in range(12)})
    with distributed.Client(cluster) as client:
        remote = explain_all(folder, tmp_path / "remote", scheduler=client, time_limit=1)
        assert client.status == "running"
    local = explain_all(folder, tmp_path / "local", time_limit=1)
    assert remote.to_dict() == local.to_dict()
    assert len(remote.failed) == 3


def test_the_jobs_of_a_lost_dask_worker_move_to_another(scripted, out):
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, protocol="tcp://", **LOOPBACK
    ) as small:

        def lose_a_worker(stage, _):
            if stage.startswith("1 of"):
                small.sync(small.workers[0].close, executor_wait=False)

        with watch_progress(lose_a_worker):
            result = explain_all(scripted(**{f"n{k}": {} for k in range(20)}), out, scheduler=small)
        assert len(small.scheduler.workers) == 1
    assert list(result.summary["status"]) == ["ok"] * 20


def test_a_cluster_that_shuts_down_stops_the_batch_and_loses_nothing(scripted, out, monkeypatch):
    monkeypatch.setattr(scheduling, "CONNECT_SECONDS", 2)
    folder = scripted(**{f"n{k}": {} for k in range(20)})
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, protocol="tcp://", **LOOPBACK
        ) as small,
        watch_progress(lambda stage, _: stage.startswith("2 of") and small.close()),
        pytest.raises(ConnectionError, match="resume"),
    ):
        explain_all(folder, out, scheduler=small.scheduler_address)
    assert 2 <= explain_all(folder, out).reused < 20


def test_a_worker_with_another_version_refuses(scripted, cluster, out, monkeypatch):
    monkeypatch.setattr(cohort, "VERSION", "next")
    result = explain_all(scripted(a={}), out, scheduler=cluster)
    assert "install next there" in result.failed["reason"].item()


def test_real_networks_give_the_same_results_here_and_on_a_cluster(cluster, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    turn = 0.9 * np.array([[np.cos(0.4), -np.sin(0.4)], [np.sin(0.4), np.cos(0.4)]])
    # Both units stay positive, so this is a linear spiral into (5, 5).
    np.savez(folder / "spiral.npz", AW=turn, h=(np.eye(2) - turn) @ [5, 5], z0=[5.5, 5])
    settings = {"modes": 2, "steps": 60}
    address = cluster.scheduler_address
    remote = explain_all(folder, tmp_path / "a", scheduler=address, reports=False, **settings)
    (folder / "truncated.pt").write_bytes(b"PK")
    local = explain_all(folder, tmp_path / "b", workers=1, **settings)
    row, bad = local.to_dict()["summary"]
    assert remote.to_dict()["summary"] == [row | {"page": None}]
    assert row["network_verdict"] == row["equations_verdict"] == "fixed point"
    assert row["exponent"] == pytest.approx(np.log(0.9))
    assert row["r2"] > 0.99
    assert (row["modes"], row["attractors"], row["period"]) == (2, 1, None)
    assert "truncated.pt" in bad["reason"]
    here, there = (tmp_path / out / "networks/spiral.npz" for out in "ba")
    assert (here / "result.json").read_bytes() == (there / "result.json").read_bytes()
    equations = json.loads((here / "result.json").read_text())["equations"]
    assert load(there / "result.rebel").equations == equations
    assert row["page"] in (tmp_path / "b/index.html").read_text()


def test_a_scheduler_that_does_not_answer_is_an_error(scripted, out, monkeypatch):
    monkeypatch.setattr(scheduling, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach"):
            explain_all(scripted(a={}), out, scheduler=f"127.0.0.1:{silent.getsockname()[1]}")


def test_missing_dask_names_its_extra(scripted, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"\[cluster\]"):
        explain_all(scripted(a={}), out, scheduler=object())
