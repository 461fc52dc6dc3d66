"""An attribution in words."""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from xai_rebel.attribution.comparison import DISPUTED
from xai_rebel.core.data_fit import fit_lines
from xai_rebel.core.front import FAITHFUL, ROUGH, TrustLevel, r_squared
from xai_rebel.core.names import listed
from xai_rebel.core.printing import aligned

if TYPE_CHECKING:
    from xai_rebel.attribution.mechanism import Graph
    from xai_rebel.attribution.result import Attribution

LABELS = {
    "equations": "equations",
    "shap": "SHAP",
    "integrated_gradients": "integrated gradients",
    "random": "random order",
}
PLAYERS_SHOWN, EDGES_SHOWN, WIDE_GAP = 16, 5, 0.05
TIERS_NAMED, PLAYERS_NAMED = 4, 5
# A drive is printed if its mean is so many standard errors from zero.
SURE = 5.0


OPENINGS = {
    "trusted": "The attributions from these equations can be trusted",
    "sketch": "Take the attributions from these equations as a sketch only",
    "untrusted": "Do not trust the attributions from these equations",
}


def _errors(result: Attribution) -> dict[str, float]:
    errors = {"the network's runs": result.run_error, "the players' effects": result.effect_error}
    if result.reference == "shap":
        errors["its Shapley values"] = result.agreement["equations"].local_error
    return errors


def trust_level(result: Attribution) -> TrustLevel:
    worst = np.max([*_errors(result).values(), result.diverged_share])
    if not worst <= ROUGH:
        return "untrusted"
    return "sketch" if worst > FAITHFUL or result.diverged_share else "trusted"


def trust(result: Attribution) -> str:
    finding = "they reproduce " + ", ".join(
        f"{what} with {'R² below 0' if error > 1 else r_squared(error)}"
        for what, error in _errors(result).items()
    )
    if result.diverged_share:
        finding += f", and a run diverged on {result.diverged_share:.1%} of the samples"
    return f"{OPENINGS[trust_level(result)]}: {finding}."


def headline(result: Attribution) -> str:
    relevant = result.relevant["shap" if "shap" in result.values else "equations"]
    tiers = [kept for tier in result.ranking if (kept := [p for p in tier if p in relevant])]
    if not tiers:
        return "No player has any effect in the equations."
    outranks = result.outranks
    text = "What matters: " + ", then ".join(_tier(t, outranks) for t in tiers[:TIERS_NAMED])
    if later := sum(map(len, tiers[TIERS_NAMED:])):
        text += f", then {later} more"
    if idle := [player for player in result.players if player not in relevant]:
        text += f"; hardly {_listed(idle)}"
    if "shap" not in result.values:
        return f"{text}. SHAP was not run to confirm it."
    ours, theirs = result.importance["equations"], result.importance["shap"]
    if apart := list(compress(result.players, abs(ours - theirs) > DISPUTED * theirs.max())):
        return f"{text}. That is by SHAP on the network; the equations differ on {_listed(apart)}."
    return f"{text}. The equations and SHAP on the network agree."


def _tier(players: list[str], outranks: dict[str, tuple[str, ...]]) -> str:
    """Neighbours in a tier cannot be told apart, but its two ends may."""
    below = {name: [other for other in players if other in outranks[name]] for name in players}
    leader = max(below, key=lambda name: len(below[name]))
    if not below[leader]:
        return _listed(players) + " (tied)" * (len(players) > 1)
    return f"{_listed(players)} (only partly ordered: {leader} is above {_listed(below[leader])})"


def _listed(names: Sequence[str]) -> str:
    if len(names) > PLAYERS_NAMED + 1:
        names = [*names[:PLAYERS_NAMED], f"{len(names) - PLAYERS_NAMED} others"]
    return listed(names)


def question(result: Attribution) -> str:
    """What was attributed."""
    players, horizon, target = (result.settings[key] for key in ("players", "horizon", "target"))
    steps = f"{horizon} step{'s' * (horizon > 1)}"
    is_answer = result.settings.get("ends_at_answer")
    return (
        f"Effect of the {'blocks of time' if players == 'time' else players} on "
        f"{'the ' + target if target in ('state', 'output') else target}, "
        + (f"over the {steps} up to each trial's answer" if is_answer else f"{steps} ahead")
    )


def strongest(result: Attribution, most: int) -> np.ndarray:
    """The indices of the players that any method finds most important; time keeps its order."""
    order = np.argsort(-np.max(list(result.importance.values()), 0), kind="stable")[:most]
    return np.sort(order) if result.settings["players"] == "time" else order


def describe(result: Attribution) -> str:
    lines = [
        *fit_lines(result.data_fit),
        result.trust,
        result.headline,
        "",
        f"{question(result)}: mean size over {len(result.places)} samples.",
        "",
        *_table(result),
        "",
        f"Deleting players in random order gives an area of {result.deletion.areas['random']:.2f}; "
        "larger is better.",
    ]
    for method, found in result.agreement.items():
        rank = "undefined" if np.isnan(found.rank_correlation) else f"{found.rank_correlation:.2f}"
        more = " and others" * (len(found.disputed) > PLAYERS_SHOWN)
        lines.append(
            f"{LABELS[method].capitalize()} against {LABELS[result.reference]}: rank correlation "
            f"{rank}, signs agree {np.floor(100 * found.sign_agreement):.0f}%; they disagree on "
            f"{', '.join(found.disputed[:PLAYERS_SHOWN]) or 'no player'}{more}."
        )
    lines += [
        f"Do not rely on {LABELS[method]} here: the values miss their total by {gap:.0%}."
        for method, gap in result.completeness_gap.items()
        if gap > WIDE_GAP
    ]
    for level, graph in result.graphs.items():
        if drives := _drives(graph):
            lines += [
                "",
                f"Strongest drives of the {level}, by the network's slopes (sd per step):",
            ]
        lines += drives
    return "\n".join(lines)


def _drives(graph: Graph) -> list[str]:
    """Only those whose sign the samples resolve."""
    if graph.standard_error is None or graph.in_equations is None:
        return []  # a file from before they were measured on the network
    sizes = np.where(abs(graph.mean) > SURE * graph.standard_error, abs(graph.mean), 0.0)
    sizes[sizes < 1e-3] = 0.0
    np.fill_diagonal(sizes, 0.0)
    order = np.argsort(-sizes, axis=None)[: min(EDGES_SHOWN, np.count_nonzero(sizes))]
    return [
        f"  {graph.sources[i]} -> {graph.targets[j]}: {graph.mean[i, j]:+.3f}, "
        f"in the equations {graph.in_equations[i, j]:+.3f}"
        for i, j in zip(*np.unravel_index(order, sizes.shape), strict=True)
    ]


def _table(result: Attribution) -> list[str]:
    methods, importance = result.values.values(), result.importance.values()
    shown = strongest(result, PLAYERS_SHOWN)
    rows = [["", *(LABELS[method] for method in result.values)]]
    cells = [
        list(map("{:.3g} ± {:.1g}".format, v.importance, v.standard_error, strict=True))
        for v in methods
    ]
    rows += [[result.players[k], *(column[k] for column in cells)] for k in shown]
    if hidden := len(result.players) - len(shown):
        rest = (f"{np.delete(column, shown).sum():.3g}" for column in importance)
        rows.append([f"{hidden} others together", *rest])
    rows += [
        [""] * len(rows[0]),
        ["exact", *("yes" if values.is_exact else "no" for values in methods)],
        ["completeness gap", *(f"{gap:.1e}" for gap in result.completeness_gap.values())],
        ["deletion area", *(f"{result.deletion.areas[method]:.2f}" for method in result.values)],
        ["CPU seconds", *(f"{values.seconds:.2g}" for values in methods)],
    ]
    return aligned(rows)
