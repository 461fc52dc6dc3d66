from itertools import product

import numpy as np
import pytest
import sympy
from scipy.spatial.distance import pdist

import xai_rebel as rebel
from xai_rebel.report.condition_charts import flow_charts, separating_plane


def charts_of(bits):
    x, u = sympy.symbols(f"x:{bits}"), sympy.symbols(f"u:{bits}")
    sides = {a: sympy.tanh(2 * a) + 2 * b for a, b in zip(x, u, strict=True)}
    system = rebel.Equations.from_sympy(sides, 0.1, kind="map", inputs=u)
    pulses = np.random.default_rng(0).choice([-1.0, 0, 1], (20, 60, bits), p=[0.03, 0.94, 0.03])
    trials = rebel.simulate(system, inputs=pulses)
    return flow_charts(system, rebel.stability_by_condition(system, trials), trials)


@pytest.mark.parametrize("bits", [1, 2, 3])
def test_every_memory_has_a_place_of_its_own(bits):
    [chart] = charts_of(bits)
    places = np.array([(m.x[0], m.y[0]) for m in chart.marks if m.label == "attractor"])
    assert len(places) == 2**bits
    assert pdist(places).min() > 0.2 * np.ptp(places)
    assert (chart.xlabel == "x0") == (bits < 3)


def test_the_view_shows_what_parts_the_attractors_rather_than_what_varies():
    visited = np.random.default_rng(0).normal(size=(200, 4)) * [5, 5, 1, 1]
    corners = [np.array([[0, 0, a, b]], float) for a, b in product((-1, 1), repeat=2)]
    plane, _ = separating_plane([corners], visited, tuple("abcd"))
    assert pdist(np.vstack(corners) @ plane).min() > 0.8
