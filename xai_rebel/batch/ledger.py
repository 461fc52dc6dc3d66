"""Keeps a batch's rows, and the summary on disk, in step with its results."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from xai_rebel.batch import store
from xai_rebel.batch.folders import RESULTS
from xai_rebel.batch.result import Cohort
from xai_rebel.batch.scheduling import Backend
from xai_rebel.batch.workers import Job, Outcome, failure
from xai_rebel.core.progress import report_progress

UNFINISHED = failure("The batch has not finished this file: if it has stopped, run it again.").row
# A summary of thousands of rows is not written after every result, but for this share of the time.
SUMMARY_SHARE, FREE_SECONDS = 0.02, 1.0


class Ticket(NamedTuple):
    """What is remembered of a job while it is under way."""

    name: str
    key: dict[str, str]
    is_explained: bool  # and only its page is missing


class Ledger:
    """A row is `ok` only while its result, from this content and these settings, is on disk."""

    def __init__(
        self, folder: Path, out: Path, names: list[str], labels: pd.DataFrame | None
    ) -> None:
        self.folder, self.out, self.labels = folder, out, labels
        self.rows = dict.fromkeys(names, UNFINISHED)
        self._settled, self._reused, self._seconds = 0, 0, 0.0
        self._began, self._writing = time.monotonic(), 0.0

    def complete(self, backend: Backend, blank: Job) -> None:
        """Does what `blank` says for each file that lacks its result or its page."""
        report_progress("Starting", 0.0)
        waiting = [name for name in self.rows if self._needs_work(name, blank)]
        if not waiting:
            return
        # Before any result is replaced, so that no kill can leave a row without its result.
        self._write_summary()
        with closing(backend.outcomes(self._jobs(waiting, blank))) as outcomes:
            for ticket, outcome in outcomes:
                self._enter(ticket, outcome)
                if self._writing < FREE_SECONDS + SUMMARY_SHARE * (time.monotonic() - self._began):
                    self._write_summary()

    def cohort(self) -> Cohort:
        rows = pd.DataFrame(self.rows.values(), index=list(self.rows), dtype=object)
        pages = RESULTS + "/" + rows.index.to_series() + "/" + store.PAGE
        has_page = (rows["status"] == "ok") & pages.map(lambda page: (self.out / page).exists())
        reasons = rows.pop("reason") if "reason" in rows else None
        rows = rows.assign(reason=reasons, page=pages.where(has_page))
        summary = pd.concat([self.labels, rows], axis=1).rename_axis("file").reset_index()
        return Cohort(self.out, summary.convert_dtypes(), self._reused, self._seconds)

    def _needs_work(self, name: str, blank: Job) -> bool:
        if not (job := self._read(name, blank)):
            return False
        if not (finished := store.finished(self.out / RESULTS / name, job)):
            return True
        self._reused += 1
        if job.settings["reports"] and store.PAGE not in finished.files:
            self.rows[name] = finished.row
            return True
        self._settle(name, finished.row)
        return False

    def _jobs(self, names: list[str], blank: Job) -> Iterator[tuple[Ticket, Job]]:
        """Reads each file as its turn comes."""
        for name in names:
            if job := self._read(name, blank):
                finished = store.finished(self.out / RESULTS / name, job)
                ticket = Ticket(name, store.key_of(job), finished is not None)
                yield ticket, replace(job, finished=finished.files) if finished else job

    def _read(self, name: str, blank: Job) -> Job | None:
        try:
            content = (self.folder / name).read_bytes()
        except OSError as error:
            self._settle(name, failure(f"Cannot read it: {error.strerror}.").row)
            return None
        index = "../" * len(Path(RESULTS, name).parts) + "index.html"
        settings = blank.settings | {"index": index}
        return replace(blank, name=Path(name).name, content=content, settings=settings)

    def _enter(self, ticket: Ticket, outcome: Outcome) -> None:
        folder, row = self.out / RESULTS / ticket.name, outcome.row
        if row["status"] == "ok":
            store.keep(folder, ticket.key, outcome)
        elif ticket.is_explained:
            row = self.rows[ticket.name] | {"reason": f"It has no page. {row['reason']}"}
        else:
            store.discard(folder)
        self._seconds += outcome.seconds
        self._settle(ticket.name, row)

    def _settle(self, name: str, row: dict[str, Any]) -> None:
        self.rows[name] = row
        self._settled += 1
        total = len(self.rows)
        report_progress(f"{self._settled} of {total} networks", self._settled / total)

    def _write_summary(self) -> None:
        began = time.monotonic()
        self.cohort().write()
        self._writing += time.monotonic() - began
