"""A DataFrame means the same to `read_series` as to every function that takes a series."""

import numpy as np
import pandas as pd
import pytest

import xai_rebel as rebel
from xai_rebel.core.trajectories import as_trajectories

TIMES = 0.5 * np.arange(6)
PLAIN = pd.DataFrame({"x": [1.5, 0.5, -1.0, 2.5, 0.25, 3.0], "y": [2.0, 3.0, 1.0, 0.0, 4.0, -1.0]})
DATES = pd.date_range("2020", periods=6, freq="500ms")
READERS = (
    lambda frame, dt: rebel.read_series(frame, dt=dt),
    lambda frame, dt: as_trajectories(frame, dt),
    lambda frame, dt: as_trajectories([frame], dt),
)


def led_by(name, values):
    return pd.concat([pd.DataFrame({name: values}), PLAIN], axis=1)


TIMED = {
    **{name: (led_by(name, TIMES), None) for name in ("time", "T", "Time（s）", "time_seconds")},
    "last column": (PLAIN.assign(t=TIMES), None),
    "index": (PLAIN.set_axis(TIMES), None),
    "named index": (led_by("time", TIMES).set_index("time"), None),
    "dates as index": (PLAIN.set_axis(DATES), None),
    "dates": (PLAIN.assign(when=DATES), None),
    "objects": (led_by("time", TIMES).astype(object), None),
    "nullable": (led_by("time", TIMES).convert_dtypes(), None),
    "steps of dt": (led_by("Zeit", TIMES), 0.5),
    "row numbers": (led_by("Unnamed: 0", np.arange(6)), 0.5),
    "slice": (PLAIN.set_axis(range(10, 22, 2)), 0.5),
}


@pytest.mark.parametrize("name", TIMED)
def test_time_is_found_and_is_no_variable(name):
    for read in READERS:
        data = read(*TIMED[name])
        assert (data.names, data.dt) == (("x", "y"), 0.5)
        np.testing.assert_array_equal(data.states[0], PLAIN)


@pytest.mark.parametrize("name", ["T", "T (°C)", "T_min"])
def test_a_temperature_is_a_variable(name):
    for read in READERS:
        assert read(led_by(name, [20, 21, 25, 26, 33, 34.5]), 1).states[0].shape == (6, 3)


@pytest.mark.parametrize(
    ("frame", "dt", "message"),
    [
        (led_by("time", TIMES[::-1]), 0.5, "does not increase on line 2"),
        (led_by("time", TIMES), 2, "taken for time"),
        (led_by("Zeit", TIMES), 2, "rises in even steps"),
        (PLAIN.drop(index=3), 0.5, "jump on line 4"),
        (PLAIN.assign(z=1j), 0.5, "not a finite number"),
    ],
)
def test_what_is_unclear_is_refused_by_all(frame, dt, message):
    for read in (*READERS, rebel.identify, rebel.train, rebel.infer_drift, rebel.sparse_drift):
        with pytest.raises(rebel.InputError, match=message):
            read(frame, dt)


def test_a_column_of_trials_divides_the_inputs_too():
    frame = PLAIN.assign(trial=list("ababab"), t=TIMES)
    data = as_trajectories(frame, inputs=pd.DataFrame({"push": np.arange(6.0)}))
    assert (data.names, data.input_names, data.dt) == (("x", "y"), ("push",), 1.0)
    np.testing.assert_array_equal(data.states[1], rebel.read_series(frame).states[1])
    assert [u.flatten().tolist() for u in data.inputs] == [[0, 2, 4], [1, 3, 5]]


def test_given_times_and_names_have_the_last_word():
    frame = led_by("time", TIMES)
    data = as_trajectories(frame, times=2 * frame["time"])
    assert (data.names, data.dt) == (("x", "y"), 1.0)
    assert as_trajectories(frame, names=["a", "b"]).dt == 0.5
    assert as_trajectories(frame, 3, names=["a", "b", "c"]).states[0].shape == (6, 3)


def test_an_index_that_counts_from_zero_is_time_only_by_its_name():
    for read in READERS:
        assert read(PLAIN.rename_axis("t"), None).dt == 1
        assert read(PLAIN.rename_axis("volume"), 2).names == ("x", "y")
