"""What the page of an explanation needs beside its charts."""

from dataclasses import replace

from xai_rebel.attribution.attribute import attribute
from xai_rebel.attribution.result import Attribution
from xai_rebel.core import latex, printing
from xai_rebel.core.data_fit import fit_lines
from xai_rebel.core.errors import InputError
from xai_rebel.core.names import numbered
from xai_rebel.explanation import wording
from xai_rebel.explanation.result import Explanation
from xai_rebel.fitting.confirmation import describe_gap
from xai_rebel.report.measures import Measure, measures
from xai_rebel.report.typesetting import Row, typeset_definitions

# More output equations than this are listed as text, in a fold.
OUTPUTS_SET = 4
# Fewer than `attribute` draws by default, since each runs the network many times.
SAMPLES = 64


def verdict(model: Explanation, is_chosen: bool) -> list[str]:
    """A stability report and a second solver take seconds, so only the chosen model gets them."""
    fit = fit_lines(model.network.data_fit)
    if is_chosen:
        return [model.trust, *fit, *describe_gap(model.solver_gap)]
    unchecked = "This model's fixed points were not compared with the network's."
    return [_without_stability(model).trust, *fit, unchecked]


def fidelity(model: Explanation) -> list[Measure]:
    return measures(model.fidelity, bool(model.system.input_names))


def what_the_fit_saw(model: Explanation) -> str:
    """Of the runs in the figures."""
    if model.fidelity.where == "starts":
        return "The fit has not seen these starts."
    if model.system.input_names:
        return "The fit has not seen these inputs."
    return "The fit may have seen this run; the test runs below are harder."


def firmness(model: Explanation) -> list[tuple[str, str, str]]:
    """Each term's equation, text and firmness, the least firm first."""
    return [(name, term, f"{share:.0%}") for share, name, term in _by_firmness(model)]


def doubtful_terms(model: Explanation) -> list[str]:
    rows = _by_firmness(model)
    return [f"{term} in {name} ({share:.0%})" for share, name, term in rows if share < wording.FIRM]


def _by_firmness(model: Explanation) -> list[tuple[float, str, str]]:
    return sorted(
        (share, name, term)
        for name, terms in model.firmness.items()
        for term, share in terms.items()
    )


def fates(model: Explanation, is_chosen: bool) -> list[str]:
    """Only the chosen model has a stability report to compare with the network's."""
    return wording._fates(model if is_chosen else _without_stability(model))


def _without_stability(model: Explanation) -> Explanation:
    return replace(model, network_stability=None)


def condition_lines(model: Explanation) -> list[str]:
    return wording.condition_lines(model)[1:]


def attribution(model: Explanation) -> Attribution | str:
    """The attribution that needs no extra library, or the reason why there is none."""
    try:
        return attribute(model, methods=["equations"], samples=SAMPLES, seed=model.seed)
    except InputError as error:
        return str(error)


def output_lines(model: Explanation) -> list[str]:
    return wording.output_lines(model) + wording.direction_lines(model)


def output_rows(model: Explanation) -> list[Row]:
    """The output equations as MathML, if there are few."""
    names, sides = _outputs(model)
    return typeset_definitions(names, sides) if len(names) <= OUTPUTS_SET else []


def output_latex(model: Explanation) -> str:
    names, sides = _outputs(model)
    return latex.definitions(names, sides) if 0 < len(names) <= OUTPUTS_SET else ""


def output_texts(model: Explanation) -> list[str]:
    """In full precision."""
    pairs = zip(_outputs(model)[0], model.outputs, strict=True)
    return [f"{name}: {side}" for name, side in pairs][: wording.OUTPUTS_SHOWN]


def input_lines(model: Explanation) -> list[str]:
    return wording.direction_lines(model)[1:]


def _outputs(model: Explanation) -> tuple[tuple[str, ...], list[printing.Sum]]:
    sides = printing.weighted_columns(model.model.output) if model.model.output else []
    names = model.output_labels or numbered("y", len(sides))
    return names[: len(sides)], sides
