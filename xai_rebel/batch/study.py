"""`study`: from a table of regions, or a folder of subjects, to findings that hold up."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from xai_rebel.core.device import use_device
from xai_rebel.core.errors import InputError
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.files.series import read_with_nuisance
from xai_rebel.files.tables import ARRAY_SUFFIXES
from xai_rebel.networks.training.train import Recipe, checked_recording
from xai_rebel.studies.result import Study
from xai_rebel.studies.running import Plan, study_subject
from xai_rebel.studies.subject import Subject

SUFFIXES = ".csv", ".tsv", ".txt", ".1d", ".xlsx", *ARRAY_SUFFIXES
NETWORKS = "networks"


def study(
    source: Any,
    dt: float | None = None,
    *,
    inputs: Any = None,
    nuisance: Any = None,
    hrf: Any = False,
    seeds: int = Plan.seeds,
    surrogates: int = Plan.surrogates,
    equations: bool = Plan.equations,
    units: int | None = None,
    pattern: str | None = None,
    out: str | PathLike[str] | None = None,
    seed: int = 0,
    device: str | None = None,
    **reading: Any,
) -> Study:
    """Trains several seeds and phase-randomised surrogates, explains them, and keeps what recurs.

    `source` is data as for `train`, a file, or a folder. In a folder, each table that fits
    `pattern` is a subject, and so is each subfolder, whose tables are its runs. For files and
    DataFrames, `inputs` and `nuisance` may name columns, and further options are those of
    `read_series`. `equations=False` skips the equations, on which no finding depends. `out` is a
    folder for the report and the seeds' networks.
    """
    plan, recipe = Plan(seeds, surrogates, equations), Recipe(units)

    def subject(name: str, data: Any) -> Subject:
        x, given, signals = _read(data, dt, inputs, nuisance, **reading)
        recording, kernel = checked_recording(x, dt, given, signals, hrf)
        return study_subject(name, recording, kernel, plan, recipe, seed)

    subjects, failed = [], {}
    with use_device(device):
        if not isinstance(source, str | PathLike):
            subjects.append(subject("data", source))
        elif not Path(source).is_dir():
            subjects.append(subject(Path(source).stem, Path(source)))
        else:
            for name, files in _subjects_in(Path(source), pattern, out).items():
                try:
                    subjects.append(subject(name, files))
                except (InputError, OSError) as error:
                    failed[name] = str(error)
    if not subjects:
        name, reason = next(iter(failed.items()))
        raise InputError(f"No subject could be studied. The first, {name}: {reason}")
    settings = asdict(plan) | {"units": units, "hrf": subjects[0].trainings[0].settings["hrf"]}
    result = Study(tuple(subjects), failed, settings, seed)
    if out is not None:
        from xai_rebel.report.page import write_report  # Matplotlib is slow to import.

        result.save_networks(Path(out) / NETWORKS)
        write_report(result, out)
    return result


def _subjects_in(
    folder: Path, pattern: str | None, out: str | PathLike[str] | None
) -> dict[str, list[Path]]:
    """Each subject's files, leaving out hidden ones and earlier results."""
    if pattern and Path(pattern).name != pattern:
        raise InputError(f"The pattern {pattern} is a path: pass one such as '*_bold.tsv'.")
    results = Path(out).resolve() if out is not None else None
    subjects: dict[str, list[Path]] = {}
    for path in sorted(folder.rglob(pattern or "*"), key=_in_natural_order):
        parts = path.relative_to(folder).parts
        is_table = path.is_file() and (pattern or path.suffix.lower() in SUFFIXES)
        is_result = results != folder.resolve() and results in path.resolve().parents
        if is_table and not is_result and not any(part.startswith((".", "~$")) for part in parts):
            name = parts[0] if len(parts) > 1 else path.stem
            if name in subjects and len(parts) == 1:
                raise InputError(f"{folder} holds {name} twice: choose one kind with a pattern.")
            subjects.setdefault(name, []).append(path)
    if not subjects:
        wanted = pattern or ", ".join(SUFFIXES)
        raise InputError(f"{folder} holds no table like {wanted}: pass another folder or pattern.")
    return subjects


def _in_natural_order(path: Path) -> list[Any]:
    """run-2 comes before run-10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split("([0-9]+)", str(path)))]


def _read(
    source: Any, dt: float | None, inputs: Any, nuisance: Any, **reading: Any
) -> tuple[Any, Any, Any]:
    """The data, inputs and nuisance signals as `train` takes them."""
    tables = source if isinstance(source, list | tuple) else [source]
    is_tabular = all(isinstance(table, PathLike) or hasattr(table, "columns") for table in tables)
    named = [_names(inputs), _names(nuisance)]
    if not is_tabular or None in named:
        if reading or any(isinstance(table, PathLike) for table in tables):
            raise InputError(
                "Files and options for reading them need inputs and nuisance as names of columns: "
                "pass those, or read the data yourself."
            )
        return source, inputs, nuisance
    runs = []
    for table in tables:
        try:
            runs.append(
                read_with_nuisance(table, named[1] or (), dt=dt, inputs=named[0], **reading)
            )
        except InputError as error:
            if len(tables) == 1 or not isinstance(table, Path):
                raise
            raise InputError(f"{table.name}: {error}") from None
    signals: list[Tensor] = [signal for _, some in runs for signal in some or ()]
    return _joined([series for series, _ in runs]), None, signals or None


def _names(given: Any) -> list[str | int] | None:
    """The names or numbers of columns, or None if these are the signals themselves."""
    listed = [given] if isinstance(given, str) else () if given is None else given
    is_list = isinstance(listed, list | tuple)
    return list(listed) if is_list and all(isinstance(n, str | int) for n in listed) else None


def _joined(runs: Sequence[Trajectories]) -> Trajectories:
    first = runs[0]
    for run in runs:
        if sorted(run.names) != sorted(first.names) or abs(run.dt / first.dt - 1) > 0.01:
            raise InputError("The runs differ in their columns or in dt: give all the same.")
    states = tuple(
        trial[:, [run.names.index(name) for name in first.names]]
        for run in runs
        for trial in run.states
    )
    inputs = tuple(trial for run in runs for trial in run.inputs)
    times = tuple(run.time_of(k) for run in runs for k in range(len(run)))
    return replace(
        first, states=states, inputs=inputs, times=times, diverged=(False,) * len(states)
    )
