import json
from pathlib import Path

import pytest

from xai_rebel.batch import cohort


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """Writes files for `scripted_task`, which then stands in for `explain`."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setattr(cohort, "TASK", "scripted_task:perform")

    def write(**scripts):
        for name, script in scripts.items():
            path = tmp_path / "in" / f"{name}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(script))
        return tmp_path / "in"

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
