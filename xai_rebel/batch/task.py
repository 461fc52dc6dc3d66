"""The work for one network. Only worker processes import this module, and with it torch."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from xai_rebel.analysis.similarity import TARGETS
from xai_rebel.batch.likeness import write_description
from xai_rebel.core.atomic import write_atomically
from xai_rebel.core.errors import InputError
from xai_rebel.core.plain import plain
from xai_rebel.explanation.explain import explain
from xai_rebel.explanation.likeness import description
from xai_rebel.explanation.result import Explanation
from xai_rebel.files.saving import load, save


def explain_file(
    file: Path, folder: Path, reports: bool, index: str = "", **settings: Any
) -> dict[str, Any]:
    """Writes what the folder lacks of the network's result, and returns its row of the summary."""
    settings.pop("source", None)  # which only tells a rerun that the model has changed
    if (saved := folder / "result.rebel").exists():
        result = load(saved)
    else:
        result = explain(file, **settings)
        text = json.dumps(result.to_dict(), allow_nan=False)
        write_atomically(folder / "result.json", text + "\n")
        save(result, saved)
        with suppress(InputError):  # as for a network that diverges at once
            targets = TARGETS if result.network.output_names else TARGETS[1:]
            write_description(folder, description(result, targets, result.seed))
    row = _row_of(result)
    if reports:
        from xai_rebel.report.page import write_report  # Matplotlib is slow to import.

        try:
            write_report(result, folder, title=file.name, index=index)
        except Exception as error:  # A figure that cannot be drawn must not cost the result.
            row["reason"] = f"It has no page. {type(error).__name__}: {error}"
    return row


def _row_of(result: Explanation) -> dict[str, Any]:
    network, equations, stability = result.network_fate, result.model.fate, result.network_stability
    return plain(
        {
            "network_verdict": network.verdict,
            "equations_verdict": equations.verdict,
            "exponent": network.exponent,
            "equations_exponent": equations.exponent,
            "period": network.period,
            "equations_period": equations.period,
            "fixed_points": stability and len(stability.fixed_points),
            "attractors": stability and len(stability.attractors),
            "kaplan_yorke": stability and stability.kaplan_yorke,
            "modes": len(result.system.names),
            "terms": result.size,
            "trust_level": result.trust_level,
            "r2": 1 - result.fidelity.error,
            "long_run_r2": 1 - result.fidelity.long_run_error,
            "trust": result.trust,
            "data_fit": result.network.data_fit and str(result.network.data_fit),
        }
    )
