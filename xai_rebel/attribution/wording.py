"""An attribution in words."""

from typing import TYPE_CHECKING

import numpy as np

from xai_rebel.core.data_fit import fit_lines
from xai_rebel.core.front import FAITHFUL, ROUGH, TrustLevel, r_squared

if TYPE_CHECKING:
    from xai_rebel.attribution.result import Attribution

LABELS = {
    "equations": "equations",
    "shap": "SHAP",
    "integrated_gradients": "integrated gradients",
    "random": "random order",
}
PLAYERS_SHOWN, EDGES_SHOWN, WIDE_GAP = 16, 5, 0.05


OPENINGS = {
    "trusted": "The attributions from these equations can be trusted",
    "sketch": "Take the attributions from these equations as a sketch only",
    "untrusted": "Do not trust the attributions from these equations",
}


def _errors(result: "Attribution") -> dict[str, float]:
    errors = {"the network's runs": result.run_error, "the players' effects": result.effect_error}
    if result.reference == "shap":
        errors["its Shapley values"] = result.agreement["equations"].local_error
    return errors


def trust_level(result: "Attribution") -> TrustLevel:
    worst = np.max([*_errors(result).values(), result.diverged_share])
    if not worst <= ROUGH:
        return "untrusted"
    return "sketch" if worst > FAITHFUL or result.diverged_share else "trusted"


def trust(result: "Attribution") -> str:
    finding = "they reproduce " + ", ".join(
        f"{what} with {'R² below 0' if error > 1 else r_squared(error)}"
        for what, error in _errors(result).items()
    )
    if result.diverged_share:
        finding += f", and a run diverged on {result.diverged_share:.1%} of the samples"
    return f"{OPENINGS[trust_level(result)]}: {finding}."


def question(result: "Attribution") -> str:
    """What was attributed."""
    players, horizon, target = (result.settings[key] for key in ("players", "horizon", "target"))
    return (
        f"Effect of the {'blocks of time' if players == 'time' else players} on "
        f"{'the ' + target if target in ('state', 'output') else target}, "
        f"{horizon} step{'s' * (horizon > 1)} ahead"
    )


def strongest(result: "Attribution", most: int) -> np.ndarray:
    """The indices of the players that any method finds most important; time keeps its order."""
    order = np.argsort(-np.max(list(result.importance.values()), 0), kind="stable")[:most]
    return np.sort(order) if result.settings["players"] == "time" else order


def describe(result: "Attribution") -> str:
    lines = [
        *fit_lines(result.data_fit),
        result.trust,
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
        edges = graph.edges().query("source != target").head(EDGES_SHOWN)
        if len(edges):
            lines += ["", f"Strongest drives of the network's {level} (sd per step):"]
        lines += [
            f"  {source} -> {target}: mean {mean:+.2g}, root mean square {strength:.2g}"
            for source, target, mean, strength in edges.itertuples(index=False)
        ]
    return "\n".join(lines)


def _table(result: "Attribution") -> list[str]:
    methods, importance = result.values.values(), result.importance.values()
    shown = strongest(result, PLAYERS_SHOWN)
    rows = [["", *(LABELS[method] for method in result.values)]]
    cells = [list(map("{:.3g} ± {:.1g}".format, v.importance, v.standard_error)) for v in methods]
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
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [("  " + "   ".join(map(str.ljust, row, widths))).rstrip() for row in rows]
