"""Unmeasured variables, as derivatives of measured ones or, for a map, as their earlier values.

A smooth system that is seen through one variable obeys an equation of higher order in it (Takens
1981). The equations that define the new variables are pinned, and the search finds the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy
from scipy.interpolate import CubicSpline

from xai_rebel.core.library import TIME, Library
from xai_rebel.core.names import identifiers
from xai_rebel.core.system import Kind
from xai_rebel.core.terms import Context, Terms
from xai_rebel.fitting.samples import Samples

MOST_HIDDEN = 2


class Extension(NamedTuple):
    """For each hidden variable, the index of the variable that it derives from.

    A forced system also has a periodic force that was not measured.
    """

    sources: tuple[int, ...] = ()
    is_forced: bool = False

    def names(self, measured: Sequence[str], taken: Sequence[str], kind: Kind) -> tuple[str, ...]:
        names, (once, twice) = (
            list(measured),
            ("dot", "ddot") if kind == "flow" else ("lag", "lag2"),
        )
        for source in self.sources:
            is_second = source >= len(measured)
            root = names[self.sources[0] if is_second else source]
            names += identifiers([f"{root}_{twice if is_second else once}"], (*names, *taken))
        return tuple(names)

    def applied_to(self, samples: Samples) -> Samples:
        """With first guesses of the hidden variables."""
        if not self.sources:
            return samples
        curves = list(samples.guess.T)
        for source in self.sources:
            curves.append(_derived(samples, curves[source]))
        guesses = np.transpose(curves[samples.measured :])
        return replace(
            samples,
            values=np.hstack([samples.values, guesses]),
            scale=np.append(samples.scale, np.maximum(guesses.std(0), 1e-3 * abs(guesses).max(0))),
            hidden=len(self.sources),
        )

    def defining_terms(self) -> Terms:
        """The lone variables that the definitions need, which a library may lack."""

        def family(context: Context) -> Iterator[tuple[sympy.Expr, float]]:
            first = len(context.states) - len(self.sources)
            for k in (*self.sources, *range(first, len(context.states))):
                yield _lone(context.states[k].x), 1

        return Terms((family,), "hidden")

    def pinned(self, library: Library, kind: Kind) -> np.ndarray:
        """`(parameter,)`: dx/dt = v for a flow, and for a map the change x − v of v."""
        parameters = np.zeros_like(library.blank())
        weights = library.weights(parameters)
        for new, source in enumerate(self.sources, len(library.names) - len(self.sources)):
            v, x = (library.terms.index(sympy.Symbol(library.names[k])) for k in (new, source))
            if kind == "flow":
                weights[source, v] = 1.0
            else:
                weights[new, [x, v]] = 1.0, -1.0
        return parameters


def extensions(needs: np.ndarray, may_be_forced: bool) -> list[Extension]:
    """What to try, in order, given how badly each measured variable is explained."""
    first, *others = np.argsort(-needs, kind="stable").tolist()
    forced = [Extension((first,), True)] * may_be_forced
    pairs = [Extension((min(first, other), max(first, other))) for other in others[:1]]
    return [Extension((first,)), *forced, *pairs, Extension((first, len(needs)))]


def periodic_force(samples: Samples) -> Terms:
    """A sine and cosine of time, near the strongest line in what the state leaves of a rate."""
    from sklearn.preprocessing import PolynomialFeatures  # which is slow to import

    states = (samples.guess - samples.guess.mean(0)) / samples.scale
    design, rates = PolynomialFeatures(3).fit_transform(states), _derived(samples, states[:, -1])
    trial = max(samples.trials, key=lambda own: own.stop - own.start)
    left, times = (rates - design @ np.linalg.lstsq(design, rates)[0])[trial], samples.times[trial]
    even, step = np.linspace(times[0], times[-1], len(times), retstep=True)
    padded = 8 * len(times)
    power = np.abs(np.fft.rfft(np.interp(even, times, left) * np.hanning(len(times)), padded))
    peak, width = 2 * np.pi * power.argmax() / (padded * step), np.pi / np.ptp(times)

    def family(context: Context) -> Iterator[tuple[sympy.Expr, float]]:
        rate = context.shape(max(peak - width, width), peak + 2 * width)
        yield from ((wave(rate * TIME), 2) for wave in (sympy.sin, sympy.cos))

    return Terms((family,), "time(0, periodic=True)")


def _derived(samples: Samples, curve: np.ndarray) -> np.ndarray:
    if samples.kind == "map":
        return np.concatenate([np.append(curve[t][0], curve[t][:-1]) for t in samples.trials])
    times = samples.times
    return np.concatenate([CubicSpline(times[t], curve[t])(times[t], 1) for t in samples.trials])


def _lone(shifted: sympy.Expr) -> sympy.Expr:
    """The variable itself, where families see its distance from a far origin."""
    [symbol] = shifted.free_symbols
    return symbol
