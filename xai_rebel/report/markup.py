"""The templates' environment. Everything that they print is escaped."""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

TEMPLATES = Environment(
    loader=PackageLoader("xai_rebel.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def tone(sentence: object) -> str:
    """The colour for a sentence on trust. Only an outright endorsement is green."""
    phrases = {
        "bad": ("Do not trust", "do not trust", "No dynamics"),
        "doubtful": ("sketch only", "without bound", "no better than", "weak test"),
        "good": ("can be trusted",),
    }
    return next((k for k, some in phrases.items() if any(p in str(sentence) for p in some)), "")


TEMPLATES.filters["tone"] = tone
TEMPLATES.globals["version"] = version
