"""The names under which results are saved: the whole of what a file may hold and ask for.

Files know only the names of the records and fields below, and these never change. Classes and
their arguments may:

- To move or rename a class, change its `home`.
- To rename an argument, write the field as `saved_name=argument`.
- To add a field, append its name, and give the argument a default for older files.
- To drop one, delete its name. Older files' values are passed over.

Any other change needs a new format, and a migration like the one in `format1`.
"""

from functools import cached_property
from importlib import import_module


class Record:
    """`home` is the class within xai_rebel, and `arguments` are those of its constructor.

    `attributes` are set afterwards. Among them are the cached properties that need a network which
    a file cannot hold. Each maps saved names to the names in the class.
    """

    def __init__(self, home: str, arguments: str, attributes: str = "") -> None:
        self.module, _, self.class_name = f"xai_rebel.{home}".rpartition(".")
        self.arguments, self.attributes = _fields(arguments), _fields(attributes)

    @cached_property
    def cls(self) -> type:
        """Imported only when a file asks for it, since some modules are slow to import."""
        return getattr(import_module(self.module), self.class_name)


def _fields(text: str) -> dict[str, str]:
    return {field.split("=")[0]: field.split("=")[-1] for field in text.split()}


_FRONT = "front chosen settings seed"
_NETWORK = (
    "kind dt names input_names output_names start description time_first own_inputs"
    " arguments inferred_states start_encoder observation signature has_own_output data_fit"
)

RECORDS = {
    # Equations and data
    "equations": Record("core.equations.Equations", "expansion kind dt start scale smooth_inputs"),
    "expansion": Record("core.expansion.Expansion", "library weights"),
    "library": Record("core.library.Library", "names input_names terms shapes"),
    "basis": Record("core.pod.Basis", "mean encoder decoder energies"),
    "trajectories": Record(
        "core.trajectories.Trajectories", "states inputs dt names input_names diverged times"
    ),
    # Networks
    "plrnn": Record("networks.plrnn.PLRNN", "A W h V b C limit", _NETWORK),
    "low_rank_rnn": Record("networks.plrnn.LowRankRNN", "m n C alpha b", _NETWORK),
    "leaky_rnn": Record("networks.plrnn.LeakyRNN", "W h C alpha", _NETWORK),
    "stock_rnn": Record(
        "networks.stock.StockRNN",
        "cell first_input feedback later_inputs recurrent input_bias recurrent_bias projection",
        _NETWORK,
    ),
    "rnn_with_skip": Record("networks.stock.WithSkip", "core count", _NETWORK),
    "traced_network": Record(
        "networks.tracing.traced.TracedNetwork", "program size input_size", _NETWORK
    ),
    "closed_loop": Record("networks.tracing.traced.ClosedLoop", "core", _NETWORK),
    "traced_readout": Record("networks.tracing.traced.TracedReadout", "program input_size"),
    "program": Record("networks.tracing.program.Program", "instructions constants cells result"),
    "signature": Record(
        "networks.tracing.signature.Signature",
        "parameters layout drivers table starter given steps fixed takes_tables",
    ),
    "layout": Record("networks.tracing.layout.Layout", "axes roles"),
    "absent_network": Record("files.saved_networks.AbsentNetwork", "", _NETWORK),
    "readout": Record(
        "networks.observations.Observation", "weight bias activation before", "kernel"
    ),
    "unknown_output": Record("networks.observations.UnknownOutput", "question"),
    "absent_readout": Record("files.saved_networks.AbsentReadout", ""),
    "training": Record(
        "networks.training.result.Training",
        "network errors persistence settings weights options nonlinear_gain",
    ),
    "data_fit": Record("core.data_fit.DataFit", "errors baselines part"),
    # Equations for a time series
    "fit": Record(
        "identification.fit.Fit",
        f"{_FRONT} held_out runners_up data noise outliers states horizon",
        "solver_gap",
    ),
    "solution": Record(
        "identification.fit.Solution",
        "system terms training_error held_out_error is_bounded run_error steps_followed digits",
    ),
    "fitted_term": Record(
        "identification.fit.Term", "equation term coefficient interval firmness interchangeable"
    ),
    "held_out_series": Record(
        "identification.fit.HeldOut", "samples horizon baseline noise variance"
    ),
    "outlier": Record("fitting.outliers.Outlier", "trial sample variable value"),
    "noise_found": Record(
        "identification.fit.NoiseFound", "observation_std diffusion misfit is_resolved"
    ),
    "runner_up": Record("identification.fit.RunnerUp", "equations score_gap"),
    # Stability
    "stability": Record(
        "analysis.stability.Stability",
        "kind dt variables input starts seed run spread lyapunov lyapunov_error kaplan_yorke"
        " fixed_points slow_points search cycles attractors diverged_share unresolved_share paths"
        " starts_from interval data_fit",
    ),
    "long_run": Record(
        "analysis.verdict.LongRun",
        "verdict reason exponent exponent_error period amplitude diverged_at steps",
    ),
    "fixed_point_search": Record(
        "analysis.fixed_points.Search", "method complete regions starts converged left_out rank"
    ),
    "fixed_point": Record(
        "analysis.records.FixedPoint",
        "state stable type unstable_directions eigenvalues time_constants frequencies speed"
        " dimension members",
    ),
    "cycle": Record("analysis.records.Cycle", "type period stable multipliers states"),
    "attractor": Record(
        "analysis.records.Attractor",
        "type share reached_from_start period exponent amplitude states",
    ),
    "agreement": Record(
        "analysis.comparison.Agreement", "verdict period exponent fixed_points sentences"
    ),
    "match": Record("analysis.comparison.Match", "network equations distance same_stability"),
    "stability_by_condition": Record(
        "analysis.by_condition.StabilityByCondition", "landscapes horizon dt seed data_fit"
    ),
    "landscape": Record(
        "analysis.landscape.Landscape",
        "name input time_share starts attractors manifolds diverged_share unresolved_share",
    ),
    "slow_manifold": Record("analysis.manifolds.SlowManifold", "type share states drift sinks"),
    "similarity": Record("analysis.similarity.Similarity", "names target profiles motifs"),
    "sweep": Record(
        "analysis.sweep.Sweep",
        "parameter variables input seed values verdicts bifurcations branches data_fit",
    ),
    "branch": Record("analysis.sweep.Branch", "value type stable states"),
    "bifurcation": Record("analysis.sweep.Bifurcation", "name value of state"),
    # Drifts
    "drift_posterior": Record(
        "drift.posterior.DriftPosterior",
        "system coefficients spread log_likelihood prior noise estimated observed substeps losses"
        " held_out chains seed outliers",
    ),
    "hsgp_prior": Record("drift.prior.HSGP", "nu length_scale box size amplitude centre"),
    "noise": Record("drift.observations.Noise", "diffusion observation_std"),
    "observed_series": Record(
        "drift.observations.Observations", "data kind readout start_mean start_std smooth_inputs"
    ),
    "held_out_drift": Record("drift.holdout.HeldOut", "share one_step persistence free_run"),
    "chains": Record("drift.nuts.Chains", "draws diverging r_hat ess warmup"),
    "sparse_drift": Record(
        "drift.sparse.SparseDrift",
        "system standard_errors log_likelihood noise held_out solver_gap outliers",
    ),
    "drift_stability": Record(
        "explanation.drift_stability.DriftStability",
        "verdicts period fixed_points method draws seed",
    ),
    "likely_point": Record(
        "explanation.drift_stability.LikelyPoint", "state stable probability stable_probability std"
    ),
    # Explanations
    "explanation": Record(
        "explanation.result.Explanation",
        f"{_FRONT} network network_fate network_stability input runs directions conditions",
        "agreement equations_stability equations_conditions loadings motifs solver_gap",
    ),
    "reduced_model": Record(
        "explanation.result.Reduced", "system basis fidelity fate output firmness"
    ),
    "motif": Record("explanation.motifs.motif.Motif", "kind variables text test details"),
    "effect": Record("explanation.interventions.Effect", "action network equations error"),
    "intervention": Record(
        "explanation.interventions.Intervention", "effect channels at network equations"
    ),
    "directions": Record("explanation.directions.Directions", "matrix embeddings values"),
    "fidelity": Record(
        "explanation.fidelity.Fidelity",
        "error steps lost_to_reduction lost_to_equations diverged_share error_by_horizon"
        " error_by_nudge long_run_error long_run_steps output_error attractor_distance"
        " spectrum_overlap region target output_equation_error where error_by_output"
        " error_by_inputs choices scores",
    ),
    "second_opinion": Record(
        "explanation.second_opinion.SecondOpinion",
        "variables states equations mean std process_error equations_error",
    ),
    # Studies
    "study": Record("studies.result.Study", "subjects failed settings seed"),
    "studied_subject": Record(
        "studies.subject.Subject", "name trainings explanations seeds surrogates"
    ),
    "portrait": Record(
        "studies.portrait.Portrait", "gain is_linear error attractors modes effects equations"
    ),
    "reached_attractor": Record("studies.recurrence.Reached", "kind share period pattern"),
    "network_mode": Record("studies.recurrence.Mode", "time_constant period share pattern"),
    "input_effect": Record("studies.portrait.Effect", "size pattern"),
    "equations_summary": Record("studies.portrait.Summary", "terms coordinates error"),
    # Attributions
    "attribution": Record(
        "attribution.result.Attribution",
        "players targets values places player_values effect_error run_error diverged_share"
        " deletion graphs terms settings seed data_fit",
        "agreement",
    ),
    "attributed_values": Record(
        "attribution.game.Values", "local base prediction is_exact seconds groups"
    ),
    "method_comparison": Record(
        "attribution.comparison.Comparison", "rank_correlation sign_agreement local_error disputed"
    ),
    "deletion_curves": Record("attribution.comparison.Deletion", "removed curves"),
    "drive_graph": Record(
        "attribution.mechanism.Graph", "sources targets mean strength standard_error in_equations"
    ),
}
_NAMES = {(record.module, record.class_name): name for name, record in RECORDS.items()}


def record_name(value: object) -> str | None:
    """A subclass may behave differently, so only the exact class counts."""
    return _NAMES.get((type(value).__module__, type(value).__name__))
