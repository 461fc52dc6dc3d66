"""The map of several networks' dynamics."""

from collections.abc import Mapping

import numpy as np

from xai_rebel.analysis.similarity import Similarity
from xai_rebel.report.charts import GREY, ORANGE, PALETTE, Chart, Mark, around

COLOURS = ORANGE, *PALETTE


def map_chart(result: Similarity, groups: Mapping[str, str] | None = None) -> Chart:
    """A dot for each network, in the colour of its group, or else of its own if there are few.

    Both axes have one scale, so that what looks near is near.
    """
    places = result.map.to_numpy()
    groups = groups or {name: name for name in result.names if len(places) <= len(COLOURS)}
    labels = np.array([groups.get(name, "") for name in result.names])
    colours = dict(zip(filter(None, dict.fromkeys(labels.tolist())), COLOURS, strict=False))
    others = ~np.isin(labels, list(colours))
    sets = [(others, GREY, "others" * bool(colours))]
    sets += [(labels == label, colour, label) for label, colour in colours.items()]
    x, y = places.T
    marks = [Mark(x[k], y[k], colour, 5, label, "dots") for k, colour, label in sets if k.any()]
    title, limits = f"The map shows {result.map_share:.0%} of the differences", around(places)
    return Chart(marks, "x", "y", title, limits, limits, is_square=True)
