import re

import numpy as np
import pytest

from xai_rebel.core.grading import r_squared
from xai_rebel.report import runs, svg
from xai_rebel.report.charts import Mark, around
from xai_rebel.report.equation_figures import attractor_figure, loadings_figure, output_figure


def points_of(path):
    """Each stretch of a line, back in absolute coordinates."""
    numbers = [re.findall(r"-?\d+", part) for part in path.split("M")[1:]]
    return [np.array(part, int).reshape(-1, 2).cumsum(0) for part in numbers]


def test_a_line_lies_on_its_values_and_breaks_at_gaps():
    mark = Mark([0, 1, 2, 3, 4], [0, 1, np.nan, -1, 0.5], "", 1)
    first, second = points_of(svg.path(mark, ((0, 4), (-1, 1))))
    assert first.tolist() == [[0, 500], [250, 0]]
    assert second.tolist() == [[750, 1000], [1000, 250]]


def test_a_long_series_is_thinned_without_losing_a_spike():
    y = np.zeros(20_000)
    y[[7_777, 15_001]] = 1, -1
    [line] = points_of(svg.path(Mark(np.arange(len(y)), y, "", 1), ((0, len(y)), (-1, 1))))
    assert len(line) <= 1000
    assert line[[line[:, 1].argmin(), line[:, 1].argmax()]].tolist() == [[388, 0], [750, 1000]]


def test_ticks_say_where_they_stand_at_any_scale():
    rng = np.random.default_rng(0)
    for _ in range(200):
        size = 10.0 ** rng.integers(-12, 12)
        low, high = limits = around(size * (rng.normal(size=2) + rng.choice([0, 1900])))
        ticks = svg.ticks(limits)
        assert 2 <= len(ticks) <= 6
        for text, place in ticks:
            share = (float(text.replace("−", "-")) - low) / (high - low)
            assert float(place[:-1]) == pytest.approx(100 * share, abs=0.06)


def test_the_outputs_drawn_are_those_of_the_network_and_of_predict(saved):
    explanation = saved("explanation")
    states, both = explanation.runs.states[0], runs.of_outputs(explanation)
    np.testing.assert_allclose(both.truth, explanation.network.observe(states[None])[0, 1:])
    np.testing.assert_allclose(
        both.model, explanation.predict_output(states[:1], len(states))[0, 1:]
    )
    axes = output_figure(explanation).axes[0]
    column = both.names.index(axes.get_ylabel())
    np.testing.assert_array_equal(axes.lines[1].get_ydata(), both.model[:, column])
    assert len({axes.get_xlim() for axes in attractor_figure(explanation).axes}) == 1
    assert loadings_figure(explanation, "channels").axes[0].images[0].get_array().shape == (2, 28)


def test_r_squared_never_flatters():
    for error in 10 ** np.random.default_rng(0).uniform(-8, 0.3, 200):
        assert 0 <= 1 - error - float(r_squared(error).split()[1]) <= 0.01
    assert [r_squared(e) for e in (2e10, np.inf, np.nan)] == ["R² below -1", *2 * ["diverges"]]


def test_a_front_prints_as_a_table(saved):
    lines = str(saved("explanation").pick(4).front).splitlines()
    assert len(lines) == 8
    assert lines[3].split() == ["4", "2", "R²", "0.914", "(chosen)"]
