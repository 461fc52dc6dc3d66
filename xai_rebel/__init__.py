"""Readable equations for trained recurrent networks and for time series."""

from importlib import import_module
from typing import Any

from xai_rebel.core.display import Displayed as _Displayed

# Names load on first use, so that `xai-rebel --help` does not wait for torch.
_HOMES = {
    "Equations": "core.equations",
    "Fit": "identification.fit",
    "Variant": "identification.thresholds",
    "Settings": "fitting.settings",
    "identify": "identification.identify",
    "load_network": "networks.loading",
    "read_series": "files.series",
    "stability": "analysis.stability",
    "Stability": "analysis.stability",
    "stability_by_condition": "analysis.by_condition",
    "StabilityByCondition": "analysis.by_condition",
    "infer_drift": "drift.inference",
    "HSGP": "drift.prior",
    "DriftPosterior": "drift.posterior",
    "explain": "explanation.explain",
    "Explanation": "explanation.result",
    "intervene": "explanation.interventions",
    "similarity": "explanation.likeness",
    "Similarity": "analysis.similarity",
    "record": "networks.recording",
    "train": "networks.training.train",
    "as_network": "networks.adapt",
    "Network": "networks.network",
    "PLRNN": "networks.plrnn",
    "Training": "networks.training.result",
    "pod": "core.pod",
    "Basis": "core.pod",
    "Expansion": "core.expansion",
    "sweep": "analysis.sweep",
    "Sweep": "analysis.sweep",
    "compare": "analysis.comparison",
    "long_run": "analysis.verdict",
    "attribute": "attribution.attribute",
    "sparse_drift": "drift.sparse",
    "filter_states": "drift.filters",
    "simulate_sde": "drift.sde",
    "drift_stability": "explanation.drift_stability",
    "second_opinion": "explanation.second_opinion",
    "EquationRegressor": "identification.estimator",
    "Attribution": "attribution.result",
    "explain_all": "batch.cohort",
    "Cohort": "batch.result",
    "study": "batch.study",
    "Study": "studies.result",
    "load": "files.saving",
    "save": "files.saving",
    "write_report": "report.page",
    "terms": "core",
    "InputError": "core.errors",
    "System": "core.system",
    "Trajectories": "core.trajectories",
    "simulate": "core.system",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "terms":
        return import_module(f"{__name__}.core.terms")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _notebook_summary(result: Any) -> str:
    from xai_rebel.report.page import summary_html  # Matplotlib is slow to import.

    return summary_html(result)


# Results lie beneath the reports and know nothing of them. The two meet here, above every layer.
_Displayed.renderer = _notebook_summary
