import csv
import errno
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
import typer
from typer.testing import CliRunner

from xai_rebel import InputError
from xai_rebel.batch import cohort, store, task, workers
from xai_rebel.batch.cohort import explain_all
from xai_rebel.batch.scheduling import Backend
from xai_rebel.cli.batch import batch
from xai_rebel.core.progress import watch_progress


def summary(out):
    with (out / "summary.csv").open(newline="") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def statuses(out):
    return [row["status"] for row in summary(out).values()]


def test_each_failure_is_a_row_and_the_rest_go_on(scripted, out, tmp_path):
    folder = scripted(
        a={"bad": "It is truncated: save it again."},
        b={"die": str(tmp_path / "never")},
        c={"die": str(tmp_path / "died"), "once": True},
        d={"hang": str(tmp_path / "pid")},
        e={"terms": 3},
    )
    (folder / "f.json").write_text("{")
    (folder / "g.json").symlink_to(tmp_path / "gone")
    shares = []
    with watch_progress(lambda _, share: shares.append(share)):
        result = explain_all(folder, out, workers=2, time_limit=1)
    causes = ["truncated", "died twice", "", "over 1 s", "", "JSONDecodeError", "Cannot read"]
    for row, cause in zip(summary(out).values(), causes, strict=True):
        assert row["status"] == ("failed" if cause else "ok")
        assert cause in row["reason"]
        assert bool(row["page"]) == (not cause)
    assert summary(out)["e.json"]["terms"] == "3"
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    assert shares == [k / 7 for k in range(8)]
    assert "Explained 2 of 7" in str(result)


def test_an_error_that_spoils_its_process_does_not_spread(scripted, out):
    folder = scripted(a={}, b={"spoil": True}, c={})
    assert list(explain_all(folder, out, workers=1).failed["file"]) == ["b.json"]


def test_a_rerun_redoes_only_what_changed(scripted, out, monkeypatch):
    def reused(**settings):
        return explain_all(folder, out, workers=1, **settings).reused

    folder = scripted(a={}, b={}, c={}, d={})
    assert reused() == 0
    first = (out / "summary.csv").read_bytes()
    os.utime(folder / "a.json", (0, 0))
    assert reused(time_limit=99, modes=None) == 4
    assert (out / "summary.csv").read_bytes() == first
    scripted(b={"terms": 2})
    (out / "networks/c.json/result.json").write_text("[")
    (out / "networks/d.json" / store.RECORD).write_text('{"key')
    assert reused() == 1
    assert json.loads((out / "networks/c.json/result.json").read_text())[0] == {}
    assert reused(reports=False) == 4
    assert (out / "networks/a.json/report.html").exists()
    assert reused(seed=1, reports=False) == 0
    assert not (out / "networks/a.json/report.html").exists()
    for module in (cohort, workers):
        monkeypatch.setattr(module, "VERSION", "next")
    assert reused(seed=1) == 0


def test_missing_pages_are_made_from_the_results_and_their_failure_costs_no_result(scripted, out):
    folder = scripted(a={}, b={"bad page": "No ink."}, c={})
    explain_all(folder, out, workers=1, reports=False)
    written = {path: path.read_text() for path in out.rglob("result.json")}
    for _ in range(2):
        assert explain_all(folder, out, workers=1).reused == 3
        assert {path: path.read_text() for path in written} == written
        rows = [(row["status"], row["reason"], bool(row["page"])) for row in summary(out).values()]
        assert rows == [("ok", "", True), ("ok", "It has no page. No ink.", False), rows[0]]
        (out / "networks/c.json/report.html").unlink()


def test_a_real_page_is_made_without_explaining_again(tmp_path, monkeypatch):
    file = tmp_path / "network.json"
    file.write_text('{"AW": [[0.5, 0.2], [-0.1, 0.6]], "h": [1, -0.5], "z0": [3, 2]}')
    row = task.explain_file(file, tmp_path, reports=False, steps=40, modes=1)
    monkeypatch.delattr(task, "explain")
    assert task.explain_file(file, tmp_path, reports=True) == row
    assert "network.json" in (tmp_path / "report.html").read_text()


def test_a_file_that_now_fails_keeps_no_earlier_result(scripted, out):
    explain_all(scripted(a={}), out)
    explain_all(scripted(a={"bad": "Broken."}), out)
    assert not list((out / "networks/a.json").iterdir())


def test_inputs_count_by_their_values():
    def key(inputs):
        return store.key_of(workers.Job("", "", b"", {"inputs": [inputs]}, 1, ""))

    inputs = torch.zeros(2000, 2)
    changed = inputs.index_fill(0, torch.tensor([1000]), 1e-9)
    assert key(inputs) == key(inputs.clone()) != key(changed)


def test_a_full_disk_stops_the_batch_and_loses_nothing(scripted, out, monkeypatch):
    folder, writes = scripted(a={}, b={}, c={}), iter(range(8))

    def fsync(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            explain_all(folder, out, workers=1, reports=False)
    assert len(list(out.rglob("result.json"))) == 2
    assert not list(out.rglob("*.partial"))
    assert explain_all(folder, out, workers=1).reused == 1
    assert statuses(out) == ["ok"] * 3


@contextmanager
def hanging_batch(folder, out, pid, *options):
    """The command, once it has finished its first file and hangs in the second."""
    program = (
        "import signal, typer; from xai_rebel.batch import cohort; from xai_rebel.cli import batch;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"cohort.TASK = {cohort.TASK!r}; typer.run(batch.batch)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, folder, "--out", out, "--workers", "1", *options],
        cwd=Path(__file__).parent,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as command:
        try:
            while not (pid.exists() and pid.read_text() and statuses(out)[0] == "ok"):
                assert command.poll() is None
                time.sleep(0.05)
            yield command
        finally:
            command.kill()


def test_ctrl_c_keeps_what_is_finished_and_leaves_no_process(scripted, out, tmp_path):
    pid = tmp_path / "pid"
    with hanging_batch(scripted(a={}, b={"hang": str(pid)}, c={}), out, pid) as command:
        os.killpg(command.pid, signal.SIGINT)
        assert command.communicate()[1] == b""
    assert command.returncode == 130
    assert statuses(out) == ["ok", "failed", "failed"]
    assert not psutil.pid_exists(int(pid.read_text()))
    assert explain_all(scripted(b={}), out, workers=1).reused == 1


def test_a_batch_is_the_only_writer_and_a_kill_leaves_a_true_summary(scripted, out, tmp_path):
    pid, folder = tmp_path / "pid", scripted(a={}, b={}, c={})
    explain_all(folder, out, workers=1)
    with hanging_batch(scripted(b={"hang": str(pid)}), out, pid, "--seed", "1") as command:
        with pytest.raises(InputError, match="Another batch is writing"):
            explain_all(folder, out, seed=2)
        worker = psutil.Process(int(pid.read_text()))
        command.kill()
        with suppress(psutil.NoSuchProcess):
            for _ in range(400):  # meanwhile nobody collects the command's exit status
                if worker.status() == psutil.STATUS_ZOMBIE:
                    break
                time.sleep(0.05)
            else:
                worker.kill()
                pytest.fail("The worker outlived its batch.")
    assert statuses(out) == ["ok", "failed", "failed"]
    assert "'seed': 1" in (out / "networks/a.json/result.json").read_text()
    assert explain_all(scripted(b={}), out, workers=1, seed=1).reused == 1


def test_only_a_few_files_are_in_memory_at_once():
    def submit(job):
        future = Future()
        future.set_result(job)
        return future

    jobs = iter([(k, k) for k in range(100)])
    outcomes = Backend(submit, lambda: 4).outcomes(jobs)
    next(outcomes)
    assert len(list(jobs)) == 96


def test_workers_have_one_thread_and_their_number_does_not_matter(scripted, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    folder = scripted(**{f"n{k}": {"terms": k} for k in range(9)})
    one, three = (explain_all(folder, tmp_path / str(n), workers=n).summary for n in (1, 3))
    pd.testing.assert_frame_equal(one, three)
    assert set(one["threads"]) == {1}


def test_subfolders_count_but_results_and_hidden_files_do_not(scripted):
    folder = scripted(**{"one/a": {}, "two/a": {}, ".cache/a": {}})
    (folder / "notes.txt").touch()
    for out in (folder / "out", folder / "out", folder):
        assert list(explain_all(folder, out).summary["file"]) == ["one/a.json", "two/a.json"]
    assert list(explain_all(folder, folder, pattern="two/*").summary["file"]) == ["two/a.json"]


def test_names_stay_text_in_a_spreadsheet_and_on_the_page(scripted, out):
    names = ["+1", "-2", '=HYPERLINK("x"),<script>', "@a", "é\rb"]
    folder = scripted(**{name: {"exponent": -0.5} for name in names})
    explain_all(folder, out, labels=pd.DataFrame({"file": names, "group": "=1+1"}))
    assert list(summary(out)) == [f"'{name}.json" for name in names[:4]] + ["é\rb.json"]
    assert {(row["group"], row["exponent"]) for row in summary(out).values()} == {("'=1+1", "-0.5")}
    assert "<script>.json" not in (out / "index.html").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems have no such names")
def test_a_name_that_is_not_utf_8_does_not_stop_the_batch(scripted, out):
    name = os.fsdecode(b"M\xfcller")
    result = explain_all(scripted(**{name: {"bad": "Broken."}}, b={}), out, workers=1)
    assert statuses(out) == ["failed", "ok"]
    assert result.to_dict()["summary"][0]["file"] == f"{name}.json"
    assert "ller.json: Broken." in str(result)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workers": 0}, "one or more"),
        ({"workers": 2, "scheduler": object()}, "either"),
        ({"time_limit": float("nan")}, "time limit"),
        ({"pattern": "*.pt"}, "holds no file"),
        ({"pattern": "../*"}, "leaves the folder"),
        ({"device": "cuda:99"}, "choose"),
        ({"folder": "nowhere"}, "no folder"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(scripted, out, options, cause):
    with pytest.raises(InputError, match=cause):
        explain_all(**{"folder": scripted(a={}), "out": out} | options)
    assert not out.exists()


def test_a_strangers_summary_is_not_replaced(scripted, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match="not from a batch"):
        explain_all(scripted(a={}), tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_the_command_resumes_a_run_from_python_and_shows_failure(scripted, out):
    app, folder = typer.Typer(), scripted(a={})
    app.command()(batch)
    explain_all(folder, out)
    done = CliRunner().invoke(app, [str(folder), "--out", str(out), "--json"])
    assert (done.exit_code, json.loads(done.stdout)["reused"]) == (0, 1)
    done = CliRunner().invoke(app, [str(scripted(b={"bad": "Broken."})), "--out", str(out)])
    assert done.exit_code == 1
    assert "Failed: b.json: Broken." in done.stdout


def test_workers_collect_garbage_as_usual_so_that_memory_stays_flat(scripted, out):
    result = explain_all(scripted(a={"collector": None}), out, workers=1)
    # Tests of the command change this process's own thresholds.
    usual = subprocess.check_output([sys.executable, "-c", "import gc; print(*gc.get_threshold())"])
    assert result.summary["collector"][0] == [True, *map(int, usual.split())]


def test_workers_import_neither_matplotlib_nor_scikit_learn_to_start():
    check = "import sys, xai_rebel.batch.task; print({'matplotlib', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
