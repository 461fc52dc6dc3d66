"""The result of `study`."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from xai_rebel.core.display import Displayed
from xai_rebel.core.plain import FORMAT, plain
from xai_rebel.studies import wording
from xai_rebel.studies.recurrence import recurs
from xai_rebel.studies.subject import Subject, Verdict


@dataclass(frozen=True, repr=False, eq=False)
class Study(Displayed):
    """The findings for each subject, and for those that `failed`, the reason."""

    subjects: tuple[Subject, ...]
    failed: dict[str, str]
    settings: dict[str, Any]
    seed: int

    @property
    def verdict(self) -> Verdict:
        """That of the one subject, or the one that recurs among several."""
        verdicts = [subject.verdict for subject in self.subjects]
        commonest = max(verdicts, key=verdicts.count)
        is_shared = len(verdicts) == 1 or recurs(verdicts.count(commonest), len(verdicts))
        return commonest if is_shared else "undecided"

    @property
    def beats_baselines(self) -> bool:
        """Whether most subjects' networks do."""
        return 2 * sum(subject.beats_baselines for subject in self.subjects) > len(self.subjects)

    @property
    def sections(self) -> list[list[wording.Section]]:
        """The words and tables: for several subjects an overview first, and then each one's."""
        overview = [wording.overview(self)] if len(self.subjects) > 1 or self.failed else []
        return [*overview, *map(wording.findings, self.subjects)]

    def save_networks(self, folder: str | PathLike[str]) -> None:
        """Writes each seed's network as `<subject>_seed<k>.safetensors`."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for subject in self.subjects:
            for k, training in enumerate(subject.trainings):
                training.save(Path(folder) / f"{Path(subject.name).name}_seed{k}.safetensors")

    def to_dict(self) -> dict[str, Any]:
        about = {"format": FORMAT, "verdict": self.verdict, "beats_baselines": self.beats_baselines}
        subjects = [subject.to_dict() for subject in self.subjects]
        rest = {"failed": self.failed, "settings": self.settings, "seed": self.seed}
        return about | {"subjects": subjects} | plain(rest)

    def __str__(self) -> str:
        return "\n\n".join(str(section) for part in self.sections for section in part)

    __repr__ = __str__
