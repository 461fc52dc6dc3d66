"""Compares the dynamics of a batch's networks, from a small file that each result has beside it."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xai_rebel.analysis.similarity import Similarity, of_descriptions
from xai_rebel.core.atomic import write_atomically

RESPONSES = "responses.npz"


def write_description(folder: Path, description: Mapping[str, Any]) -> None:
    content = io.BytesIO()
    arrays = {k: np.array(v, str if k == "motifs" else "f4") for k, v in description.items()}
    np.savez(content, allow_pickle=False, **arrays)
    write_atomically(folder / RESPONSES, content.getvalue())


def similarity_of(results: Path, names: Iterable[str]) -> Similarity | None:
    """Of those networks that have the file, if there are several."""
    described = {}
    for name in names:
        if (path := results / name / RESPONSES).exists():
            with np.load(path) as arrays:
                described[name] = dict(arrays) | {"motifs": arrays["motifs"].tolist()}
    return of_descriptions(described) if len(described) > 1 else None
