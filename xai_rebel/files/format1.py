"""Turns the tree of a format-1 file into that of format 2.

Format 1 called a record `package.Class`, and kept a network as its attributes and buffers.
"""

from typing import Any

_RECORDS = {
    "analysis.Agreement": "agreement",
    "analysis.Attractor": "attractor",
    "analysis.Bifurcation": "bifurcation",
    "analysis.Branch": "branch",
    "analysis.Cycle": "cycle",
    "analysis.FixedPoint": "fixed_point",
    "analysis.LongRun": "long_run",
    "analysis.Match": "match",
    "analysis.Search": "fixed_point_search",
    "analysis.Stability": "stability",
    "analysis.Sweep": "sweep",
    "attribution.Attribution": "attribution",
    "attribution.Comparison": "method_comparison",
    "attribution.Deletion": "deletion_curves",
    "attribution.Graph": "drive_graph",
    "attribution.Values": "attributed_values",
    "core.Basis": "basis",
    "core.Equations": "equations",
    "core.Expansion": "expansion",
    "core.Library": "library",
    "core.Trajectories": "trajectories",
    "drift.Chains": "chains",
    "drift.DriftPosterior": "drift_posterior",
    "drift.HSGP": "hsgp_prior",
    "drift.HeldOut": "held_out_drift",
    "drift.Noise": "noise",
    "drift.Observations": "observed_series",
    "drift.SparseDrift": "sparse_drift",
    "explanation.DriftStability": "drift_stability",
    "explanation.Explanation": "explanation",
    "explanation.Fidelity": "fidelity",
    "explanation.LikelyPoint": "likely_point",
    "explanation.Reduced": "reduced_model",
    "explanation.SecondOpinion": "second_opinion",
    "identification.Fit": "fit",
    "identification.HeldOut": "held_out_series",
    "identification.RunnerUp": "runner_up",
    "identification.Solution": "solution",
    "identification.Term": "fitted_term",
    "networks.Training": "training",
}
_NETWORKS = {
    "PLRNN": "plrnn",
    "LowRankRNN": "low_rank_rnn",
    "StockRNN": "stock_rnn",
    "AbsentNetwork": "absent_network",
}


def migrated(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(migrated, node))
    if not isinstance(node, dict):
        return node
    [(tag, content)] = node.items()
    if tag in ("tuple", "dict", "frame"):
        return {tag: migrated(content)}
    if tag in ("array", "tensor", "term", "index"):
        return node
    fields = {name: migrated(part) for name, part in content.items()}
    if tag == "network":
        return _network(**fields)
    if tag not in _RECORDS:
        raise ValueError(f"it asks for the unknown type {tag!r}")
    return {_RECORDS[tag]: fields}


def _network(cell: str, attributes: Any, buffers: Any, observation: Any, has_readout: bool) -> Any:
    fields = dict(attributes["dict"]) | dict(buffers["dict"])
    fields["observation"] = {"absent_readout": {}} if has_readout else None
    if observation is not None:
        readout = dict(observation["dict"])
        readout["activation"] = {"function": "relu"} if readout.pop("rectified") else None
        fields["observation"] = {"readout": readout}
    return {_NETWORKS[cell]: fields}
