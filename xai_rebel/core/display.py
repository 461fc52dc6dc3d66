"""How results look in a notebook."""

from importlib import import_module


class Displayed:
    """Shows the opening of the result's report in Jupyter."""

    def _repr_html_(self) -> str:
        # By name, because the report layer lies above every result and is slow to import.
        return import_module("xai_rebel.report.page").summary_html(self)
