"""Finished results on disk. A result counts only if its record vouches for every file."""

import json
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Any

import cloudpickle

from xai_rebel.batch.workers import Job, Outcome
from xai_rebel.core.atomic import write_atomically

RECORD, PAGE = "finished.json", "report.html"


def key_of(job: Job) -> dict[str, str]:
    """What a result depends on."""
    settings = json.dumps(job.settings | {"reports": None}, sort_keys=True, default=_as_data)
    return {
        "content": _digest(job.content),
        "settings": _digest(settings.encode()),
        "version": job.version,
    }


def keep(folder: Path, key: dict[str, str], outcome: Outcome) -> None:
    """Writes the record last."""
    _remove(folder, _record(folder).get("files", {}).keys() - outcome.files.keys())
    for name, content in outcome.files.items():
        write_atomically(folder / name, content)
    digests = {name: _digest(content) for name, content in outcome.files.items()}
    record = {"key": key, "files": digests, "row": outcome.row}
    write_atomically(folder / RECORD, json.dumps(record, indent=1))


def discard(folder: Path) -> None:
    """Removes an earlier result, which would pass for that of a run that has failed."""
    _remove(folder, [*_record(folder).get("files", {}), RECORD])


def finished(folder: Path, job: Job) -> Outcome | None:
    """The job's result, if it is there and whole. It may lack its page."""
    record = _record(folder)
    if record.get("key") != key_of(job):
        return None
    files = {
        name: content
        for name, digest in record["files"].items()
        if (folder / name).is_file() and _digest(content := (folder / name).read_bytes()) == digest
    }
    is_whole = record["files"].keys() - files.keys() <= {PAGE}
    return Outcome(record["row"], files) if is_whole else None


def _remove(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        (folder / Path(name).name).unlink(missing_ok=True)


def _record(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return {}


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()


def _as_data(value: Any) -> Any:
    """A tensor's pickle holds its address, and a repr may leave things out."""
    return value.tolist() if hasattr(value, "tolist") else _digest(cloudpickle.dumps(value))
