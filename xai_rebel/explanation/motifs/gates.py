"""Gates: a cue that multiplies an input in the equations, and so decides whether it has an effect.

Cues that exclude each other make a product with one a mere correction to the other's, so the
products only say where to look. What a cue opens is read from silencing the input while the cue is
on, and while it is off.
"""

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from xai_rebel.explanation.interventions import Bench, Pair
from xai_rebel.explanation.motifs.motif import Motif

if TYPE_CHECKING:
    from xai_rebel.explanation.result import Explanation

# A gate makes an input's effect at least so many times as large, in the equations and the network.
CONTRAST, REAL_CONTRAST = 2.0, 1.5
MOST_LEVELS = 3


def gates(explanation: Explanation, bench: Bench) -> Iterator[Motif]:
    if explanation.directions is not None:  # a direction among inputs cannot be silenced
        return
    system, inputs = explanation.system, bench.inputs
    is_cue = [len(channel.unique()) <= MOST_LEVELS for channel in inputs.unbind(2)]
    products = [
        names
        for term in system.expansion.library.terms
        if len(names := {symbol.name for symbol in term.free_symbols}) > 1
    ]
    for (g, gate), (u, name) in product(enumerate(system.input_names), repeat=2):
        multiplied = set().union(*(names for names in products if gate in names))
        # Of two cues that multiply each other, the gate is the one that also multiplies the state.
        is_plausible = not is_cue[u] or (name in multiplied and multiplied & set(system.names))
        if (
            g != u
            and is_cue[g]
            and multiplied
            and is_plausible
            and any(name in p for p in products)
        ):
            yield from _opened(explanation, bench, g, u)


def _opened(explanation: Explanation, bench: Bench, g: int, u: int) -> Iterator[Motif]:
    system, cue = explanation.system, bench.inputs[..., g]
    is_on = cue.abs() > cue.abs().max() / 2
    silenced = [bench.inputs.clone(), bench.inputs.clone()]
    silenced[0][..., u] *= ~is_on
    silenced[1][..., u] *= is_on
    amounts = np.array([float((bench.inputs - own).norm()) for own in silenced])
    if not amounts.all():
        return

    def contrast(on: np.ndarray, off: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
        sizes = (
            np.sqrt(np.nansum(own**2, axis)) / a for own, a in zip((on, off), amounts, strict=True)
        )
        return next(sizes) / (next(sizes) + 1e-300)

    on, off = (bench.changes(0, inputs=own) for own in silenced)
    ratio, names = float(contrast(on.equations, off.equations, (0, 1, 2))), np.array(system.names)
    moved_on, moved_off = map(bench.coordinate_changes, silenced)
    by_coordinate = contrast(moved_on, moved_off, (0, 1))
    is_opened = by_coordinate > CONTRAST
    if ratio > CONTRAST and contrast(on.network, off.network, (0, 1, 2)) > REAL_CONTRAST:
        reached = "the output" if explanation.fidelity.target == "output" else "the state"
    elif 1 / CONTRAST < ratio <= CONTRAST and is_opened.any():
        reached, ratio = names[by_coordinate.argmax()], float(by_coordinate.max())
    else:
        return
    gate, name = system.input_names[g], system.input_names[u]
    both = Pair(*map(np.vstack, zip(on, off, strict=True)))
    test = bench.effect(f"Silencing {name} while {gate} is on, and while it is off,", both)
    degree = "only" if ratio > 20 else f"{ratio:.2g} times as strongly"
    text = f"{gate} is a gate: {name} reaches {reached} {degree} while it is on."
    variables = names[is_opened if is_opened.any() else by_coordinate == by_coordinate.max()]
    details = {"gate": gate, "inputs": [name], "ratio": ratio}
    yield Motif("gate", tuple(variables.tolist()), text, test, details)
