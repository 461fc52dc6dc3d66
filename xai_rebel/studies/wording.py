"""A study in words and tables, which the terminal and the page both show."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from xai_rebel.core.printing import aligned
from xai_rebel.studies.portrait import Portrait
from xai_rebel.studies.recurrence import Spread, recurs
from xai_rebel.studies.subject import Finding, Subject

if TYPE_CHECKING:
    from xai_rebel.studies.result import Study

REGIONS_SHOWN = 3
# An attractor within so many standard deviations of the mean singles out no region.
CENTRAL = 0.25
VERDICTS = {
    "linear": "Nothing tells these data from linear noise",
    "nonlinear": "The dynamics are nonlinear, with one stable state",
    "oscillation": "The dynamics are nonlinear, with a self-sustained oscillation",
    "multistable": "The dynamics are nonlinear, with several attractors",
    "chaos": "The dynamics are nonlinear and chaotic",
    "undecided": "There are signs of nonlinear dynamics, but no verdict holds up",
}


@dataclass(frozen=True)
class Section:
    """Sentences under a title, and a table whose first row is its header."""

    title: str
    lines: list[str]
    table: list[list[str]] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join([self.title, *self.lines, *aligned(self.table)])


def overview(study: Study) -> list[Section]:
    subjects, total = study.subjects, len(study.subjects)
    counts = Counter(subject.verdict for subject in subjects).most_common()
    opening = f"{VERDICTS[study.verdict]}, in most subjects."
    if total > 1 and not recurs(counts[0][1], total):
        opening = "No verdict recurs across subjects."
    lines = [
        opening,
        "Verdicts: " + ", ".join(f"{count} {verdict}" for verdict, count in counts) + ".",
        f"The networks of {sum(s.beats_baselines for s in subjects)} of {total} subjects beat "
        "their baselines.",
    ]
    for name in dict.fromkeys(name for subject in subjects for name in subject.inputs):
        effects = [subject.inputs[name] for subject in subjects if name in subject.inputs]
        lines.append(f"{name} has an effect in {sum(map(_has_effect, effects))} of {len(effects)}.")
    lines.append("Each test passes by chance in up to one subject in twenty.")
    lines += [f"Failed: {name}: {reason}" for name, reason in study.failed.items()]
    header = ["subject", "verdict", "p", "error, 1 step", "periods", "time constants"]
    return [Section("All subjects", lines, [header, *map(_overview_row, subjects)])]


def _overview_row(subject: Subject) -> list[str]:
    modes = [mode for mode in subject.modes if mode.recurs]
    periods, times = (
        ", ".join(f"{spread.median:.3g}" for spread in spreads if spread) or "none recurs"
        for spreads in ([m.period for m in modes], [m.time_constant for m in modes])
    )
    error = subject.data_fit.errors[1]
    p = f"{subject.nonlinearity.p:.2g}"
    return [subject.name, subject.verdict, p, f"{error:.2g}", periods, times]


def findings(subject: Subject) -> list[Section]:
    sections = [_verdict(subject), _forecasts(subject), _attractors(subject), _modes(subject)]
    if subject.inputs:
        sections.append(_inputs(subject))
    if subject.explanations:
        sections.append(_equations(subject))
    return sections


def _verdict(subject: Subject) -> Section:
    gain = subject.nonlinearity
    lines = [
        f"{VERDICTS[subject.verdict]}.",
        str(subject.data_fit),
        f"Nonlinear terms lowered the held-out loss by {gain.seeds}, and in "
        f"{len(subject.surrogates)} surrogates by {gain.surrogates}: p = {gain.p:.2g}.",
        f"Seeds: {_fates(subject.seeds)}. Surrogates: {_fates(subject.surrogates)}.",
        "Figures are medians, with their range in brackets. Times are in the unit of dt.",
    ]
    if len(subject.surrogates) < 19:
        lines.append("With fewer than 19 surrogates, nothing can reach p = 0.05.")
    return Section(subject.name, lines)


def _fates(portraits: tuple[Portrait, ...]) -> str:
    fates = ("linear" if one.is_linear else f"nonlinear ({one.fate})" for one in portraits)
    return ", ".join(f"{count} {fate}" for fate, count in Counter(fates).most_common())


def _forecasts(subject: Subject) -> Section:
    beating = sum(training.beats_baselines for training in subject.trainings)
    lines = [
        "Each seed holds out another part of the data. This is the share of the variance that "
        "forecasts leave unexplained there, as a mean over seeds.",
        f"Taken alone, {beating} of {len(subject.seeds)} seeds beat their baselines.",
    ]
    return Section("Forecasts", lines, subject.data_fit.table())


def _attractors(subject: Subject) -> Section:
    header = ["attractor", "share of states", "period", "seeds", "surrogates", "regions"]
    rows = [
        [found.kind, str(found.share), str(found.period or ""), *_evidence(found, subject)]
        for found in subject.attractors
        if found.recurs
    ]
    lines = ["Each input is held at its median."] * bool(subject.inputs)
    lines += _not_recurring(subject.attractors, "attractor")
    return Section("Attractors", lines, [header, *rows] if rows else [])


def _modes(subject: Subject) -> Section:
    header = ["mode", "time constant", "period", "share of variance", "seeds", "surrogates"]
    rows = [
        [
            f"{k} {found.kind}",
            *(str(figure or "") for figure in (found.time_constant, found.period, found.share)),
            *_evidence(found, subject),
        ]
        for k, found in enumerate(subject.modes, 1)
        if found.recurs
    ]
    lines = ["A mode that surrogates share follows from the spectrum, filtering included."]
    lines = lines * bool(rows) + _not_recurring(subject.modes, "mode")
    return Section("Modes", lines, [[*header, "regions"], *rows] if rows else [])


def _inputs(subject: Subject) -> Section:
    rows = [["input", "effect", "in surrogates", "p", "seeds", "surrogates", "regions"]]
    lines = []
    for name, found in subject.inputs.items():
        assert found.standing is not None
        sizes = str(found.standing.seeds), str(found.standing.surrogates)
        rows.append([name, *sizes, f"{found.standing.p:.2g}", *_evidence(found, subject)])
        if _has_effect(found):
            lines.append(f"The effect of {name} recurs, and exceeds that in the surrogates.")
        elif found.standing.stands_out:
            lines.append(f"The effect of {name} is large, but its pattern does not recur.")
        else:
            lines.append(f"The effect of {name} does not stand out from that in the surrogates.")
    return Section("Inputs", [*lines, "Effects are in standard deviations of the regions."], rows)


def _equations(subject: Subject) -> Section:
    rows = [["networks", "terms", "coordinates", "unexplained variance"]]
    for name, side in (("seeds", subject.seeds), ("surrogates", subject.surrogates)):
        figures = (
            [getattr(one.equations, f) for one in side] for f in ("terms", "coordinates", "error")
        )
        rows.append([name, *(str(Spread.of(values)) for values in figures)])
    levels = Counter(explanation.trust_level for explanation in subject.explanations)
    trust = ", ".join(f"{count} {level}" for level, count in levels.most_common())
    return Section("Equations", [f"As accounts of the seeds' networks: {trust}."], rows)


def _has_effect(found: Finding) -> bool:
    return found.recurs and found.standing is not None and found.standing.stands_out


def _evidence(found: Finding, subject: Subject) -> list[str]:
    """The counts, and the regions that are largest among those whose sign all seeds agree on."""
    firm = [(name, s.median) for name, s in found.loadings.items() if s.low * s.high > 0]
    largest = sorted(firm, key=lambda pair: -abs(pair[1]))[:REGIONS_SHOWN]
    regions = ", ".join(f"{name} {value:+.2f}" for name, value in largest) or "none recurs"
    if found in subject.attractors and all(
        abs(s.median) < CENTRAL for s in found.loadings.values()
    ):
        regions = "all near their mean"
    counts = (found.seeds, subject.seeds), (found.surrogates, subject.surrogates)
    return [*(f"{count} of {len(side)}" for count, side in counts), regions]


def _not_recurring(found: list[Finding], noun: str) -> list[str]:
    rest = [one for one in found if not one.recurs]
    lines = [] if len(rest) < len(found) else [f"No {noun} recurs."]
    if rest:
        kinds = Counter(one.kind for one in rest).most_common()
        lines.append(
            f"Not recurring, and so left out: {', '.join(f'{n} × {kind}' for kind, n in kinds)}; "
            f"none is in more than {max(one.seeds for one in rest)} of the seeds."
        )
    return lines
