import json

import numpy as np
import pytest

from xai_rebel import InputError
from xai_rebel.analysis.sweep import sweep


def events(result):
    return [(b.name, pytest.approx(b.value, abs=2e-5)) for b in result.bifurcations]


def test_the_logistic_maps_doublings(system_of):
    result = sweep(system_of("u*x*(1 - x)", start=[0.3], kind="map"), "u", 2.9, 3.56, count=12)
    assert events(result) == [("period doubling", r) for r in (3, 1 + 6**0.5, 3.544090)]
    assert [b.of for b in result.bifurcations] == ["fixed point", "2-cycle", "4-cycle"]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["verdicts"][0] == "fixed point"


def test_fitzhugh_nagumos_hopf_points(system_of):
    system = system_of("x - x**3/3 - y + u", "0.08*(x + 0.7 - 0.8*y)", start=[0.0, 0.0], dt=0.5)
    # The trace 1 − x² − 0.064 vanishes at a Hopf point.
    currents = [x**3 / 3 - x + (x + 0.7) / 0.8 for x in np.sqrt(0.936) * np.array([-1, 1])]
    result = sweep(system, "u", 0, 2, count=4)
    assert [e for e in events(result) if e[0] == "Hopf"] == [("Hopf", u) for u in currents]
    assert result.verdicts == ("fixed point", "oscillation", "oscillation", "fixed point")


def test_a_limit_cycle_ends_at_its_hopf_point_without_a_second_event(system_of):
    sides = ("u*x - y - x*(x**2 + y**2)", "u*y + x - y*(x**2 + y**2)")
    result = sweep(system_of(*sides, start=[0.5, 0.0]), "u", -0.2, 0.3, count=2)
    assert events(result) == [("Hopf", 0)]


FOLD = 2 / 27**0.5


@pytest.mark.parametrize(
    ("sides", "kind", "parameter", "span", "expected"),
    [
        (["u + x - x**3"], "flow", "u", (-1, 1), [("fold", -FOLD), ("fold", FOLD)]),
        (["x - x**3"], "flow", "x: x", (-1, 1), [("branch point", 0)]),
        (["u*x*(1 - y)", "x"], "map", "u", (1.5, 2.1), [("Neimark-Sacker", 2)]),
        (["x/2 - 2*relu(x) + u"], "map", "u", (-1, 1), [("border collision", 0)]),
        (["x/2 + relu(x) + u"], "map", "u", (-1, 1), [("border collision", 0)]),
        (["x/2 + 1"], "map", "x: x", (0.5, 1.4), [("escape to infinity", 1)]),
        (["u - x"], "flow", "u", (-1, 1), []),
    ],
)
def test_normal_forms(system_of, sides, kind, parameter, span, expected):
    system = system_of(*sides, start=[0.3] * len(sides), kind=kind)
    assert events(sweep(system, parameter, *span, count=4)) == expected


def test_sweeping_a_weight_leaves_the_network_unchanged(plrnn_of):
    network = plrnn_of([0.5, 0.5], [[0, -0.5], [0.5, 0]], [1.0, 1.0])
    # The multipliers have size² 0.25 + 0.5 |W[0, 1]|, while both units are active.
    network.h[1] = -0.2
    result = sweep(network, "W[0, 1]", -2.0, -1.0, count=3)
    assert ("Neimark-Sacker", -1.5) in events(result)
    assert network.W[0, 1] == -0.5


def test_bad_parameters_are_refused_with_the_choices(system_of, plrnn_of):
    system = system_of("u - x**3", start=[0.0])
    with pytest.raises(InputError, match=r"an input \(u\).*x\*\*3"):
        sweep(system, "x: x**2", 0, 1)
    with pytest.raises(InputError, match="lowest first"):
        sweep(system, "u", 1, 0)
    with pytest.raises(InputError, match=r"W\[2, 2\]"):
        sweep(plrnn_of([0.5, 0.5], np.zeros((2, 2)), [0, 0]), "W[0, 2]", 0, 1)
