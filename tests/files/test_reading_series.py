import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from typer.testing import CliRunner

from xai_rebel import InputError, read_series
from xai_rebel.cli.main import app
from xai_rebel.files import tables

VALUES = np.array([[1.5, -2.25], [0.5, 3.0], [-1.0, 4.75], [2.5, 0.125], [0.25, 1.0]])
TIMES = 0.5 * np.arange(5)
ROWS = [f"{t},{x},{y}" for t, (x, y) in zip(TIMES, VALUES, strict=True)]
BARE = [row.partition(",")[2] for row in ROWS]


@pytest.fixture
def read(tmp_path):
    def read(*lines, **options):
        (tmp_path / "series.csv").write_text("\n".join(lines), encoding="utf-8")
        return read_series(tmp_path / "series.csv", **options)

    return read


@pytest.mark.parametrize("seed", range(150))
def test_any_dialect_gives_the_same_numbers(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    separator, width, length = pick(",", ", ", ";", "\t", " ", "   ", "|"), pick(1, 2, 5), 30
    is_spaced, has_header, has_time = separator.isspace(), pick(0, 1, 1), pick(0, 1)
    values = rng.normal(size=(length, width)) * 10.0 ** rng.integers(-6, 6, width)
    values[rng.integers(length, size=2), rng.integers(width, size=2)] = np.nan
    names = ["lambda", "E", "größe", "x 1" if separator.strip(" ") else "x_1", "I"][:width]
    rows = [list(map(repr, row)) for row in values.tolist()]
    gap = pick("NaN", "NA", "nan" if is_spaced or width == 1 else "")
    rows = [[gap if cell == "nan" else cell for cell in row] for row in rows]
    if has_time:
        rows, names = [[f"{7 + k / 4}", *row] for k, row in enumerate(rows)], ["time", *names]
    if "," not in separator and len(names) > 1 and pick(0, 1):
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    if has_header and pick(0, 1) and separator.strip(" "):
        rows, names = [[str(k), *row] for k, row in enumerate(rows)], ["", *names]
    quote = pick("{}", '"{}"').format
    lines = [separator.join(map(quote, row)) for row in [names] * has_header + rows]
    # Amid a single column, a blank line may be a missing sample.
    lines.insert(rng.integers(len(lines)) * (len(names) > 1), "")
    lines.insert(rng.integers(2, len(lines)), "# checked, 3.5 of 4")
    preamble = pick([], ["% run 12; gain 0.5"], ['A "title', ""]) if has_header else []
    text = pick("", "\ufeff") + pick("\n", "\r\n", "\r").join(preamble + lines) + pick("", "\n\n")
    (tmp_path / "series.txt").write_bytes(text.encode())

    data = read_series(tmp_path / "series.txt", dt=None if has_time else 0.25)

    np.testing.assert_array_equal(data.states[0], values)
    assert data.dt == 0.25
    expected = (
        ("lambda_", "E", "größe", "x_1", "I") if has_header else ("x0", "x1", "x2", "x3", "x4")
    )
    assert data.names == expected[:width]


@pytest.mark.parametrize("seed", range(40))
def test_one_spoilt_cell_is_never_read_silently(seed, read):
    rng = np.random.default_rng(seed)
    rows = [row.split(",") for row in ROWS]
    spoilt = rng.choice(["inf", "#DIV/0!", "about 3", "1.2.3", "(4.5)", "1_0"])
    rows[seed % 2 * rng.integers(5)][rng.integers(3)] = spoilt
    with pytest.raises(InputError, match="not a finite number"):
        read(*["t,x,y"] * rng.integers(2), *map(",".join, rows), dt=0.5)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".npy", ".npz", ".mat"])
def test_damaged_files_raise_only_input_errors(suffix, tmp_path):
    path, rng = tmp_path / f"series{suffix}", np.random.default_rng(0)
    {
        ".csv": lambda: pd.DataFrame(VALUES).to_csv(path),
        ".xlsx": lambda: pd.DataFrame(VALUES).to_excel(path),
        ".npy": lambda: np.save(path, VALUES),
        ".npz": lambda: np.savez_compressed(path, x=VALUES),
        ".mat": lambda: savemat(path, {"x": VALUES}, do_compression=True),
    }[suffix]()
    np.testing.assert_array_equal(read_series(path, dt=1).states[0], VALUES)
    whole, refused = path.read_bytes(), 0
    for length in rng.integers(len(whole), size=25):
        path.write_bytes(whole[:length])
        try:
            assert read_series(path, dt=1).states[0].isfinite().any()
        except InputError:
            refused += 1
    assert refused >= (5 if suffix == ".csv" else 25)


@pytest.mark.parametrize(
    "lines",
    [
        ["t,x,y", "s,mV,-", *ROWS],
        ["t,x,y", "[s],[m],[m]", *ROWS],
        ["Recorded 3.1.2020,,", "rate,2.0,", ",left,left", "Time（s）,x,y", *ROWS],
        ["# t x y", *(row.replace(",", " ") for row in ROWS)],
        ["# Columns: time,x,y", *ROWS],
        ["Columns: time,x,y", *ROWS],
        ["# Columns: t, x, y", "# Units: s, m, m", "# By Ann, Bo, Cy", *ROWS],
        ["# Spalten: time,x,y", *ROWS],
        ["## column names = [t, x, y]", *ROWS],
        ["% Fields: time x y", *ROWS],
        ["# Columns: time x y", *(row.replace(",", " ") for row in ROWS)],
        ["# Columns: time, x, y", *(row.replace(",", " ") for row in ROWS)],
        ["# time,x,y", *(row.replace(",", "\t") for row in ROWS)],
        ["Time / s,x,y", *ROWS],
        ["t,x,y,", *(row + "," for row in ROWS)],
        ["t,x,y", *ROWS[:2], ",,", *ROWS[2:]],
        ["t,x,y", *(f"row{k},{row}" for k, row in enumerate(ROWS))],
        [",t,x,y", *(f"{k * k},{row}" for k, row in enumerate(ROWS))],
    ],
)
def test_headers_as_people_write_them(lines, read):
    data = read(*lines)
    np.testing.assert_array_equal(data.states[0], VALUES)
    assert (data.names, data.dt) == (("x", "y"), 0.5)


def test_numbers_as_names_are_not_a_sample(read):
    for header in ("0,1,2", "time,1,2", "t,400,450"):
        np.testing.assert_array_equal(read(header, *ROWS).states[0], VALUES)
    assert read("0,1", "0.1,0.9", "0.2,0.7", "0.3,0.6").states[0][0] == 1


def test_blank_lines_that_cannot_be_samples_of_a_single_column(read):
    for lines in (["x", "", "0.5", "0.1", "0.3", "", ""], ["x", "", "0.5", "", "0.1", "", "0.3"]):
        assert read(*lines, dt=1).states[0].flatten().tolist() == [0.5, 0.1, 0.3]


def test_an_empty_cell_in_a_sheet_of_one_column_is_not_skipped(tmp_path):
    pd.DataFrame({"x": [0.5, 0.1, None, 0.3]}).to_excel(tmp_path / "x.xlsx", index=False)
    with pytest.raises(InputError, match="Line 4 has no values"):
        read_series(tmp_path / "x.xlsx", dt=1)


def test_separators_inside_cells(read):
    assert read("t,x", "1,5", "2,25", "3,75", "", "", "", "").states[0][1] == 25
    labelled = read("trial\tx", *(f"run {k // 2}\t{k}.25" for k in range(4)), dt=1)
    assert (len(labelled), labelled.states[1][1]) == (2, 3.25)


def test_a_nameless_count_is_time_only_if_nothing_else_is(read):
    assert read(*(f"{k},{row}" for k, row in enumerate(ROWS))).dt == 0.5
    counted = [f"{k},{row}" for k, row in enumerate(BARE)]
    assert (read(*counted).dt, read(*counted, dt=3).dt) == (1, 3)
    np.testing.assert_array_equal(read(*counted, dt=3).states[0], VALUES)


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["x,y", *BARE], {}, "no time column"),
        (["t,x,y", *ROWS], {"dt": 2}, "advances by 0.5"),
        (ROWS, {"dt": 2}, "taken for time"),
        (["Zeit,x,y", *ROWS], {"default_dt": 1}, "rises in even steps"),
        (["t,x,y", *ROWS, *ROWS], {}, "does not increase on line 7"),
        (["t,x,y", *ROWS, ",1.0,2.0"], {}, "Line 7 has no time"),
        (["t,x,y", *ROWS, "2.5,1"], {}, "Line 7 has 2 cells"),
        (["x,y", *BARE[:2], ",", *BARE[2:]], {"dt": 1}, "Line 4 has no values"),
        (["x", "0.5", "0.1", "", "0.3"], {"dt": 1}, "Line 4 has no values"),
        (["0.5", " ", "0.1"], {"dt": 1}, "Line 2 has no values"),
        (["x", "0.5", "", "0.1", "", "", "", "0.3"], {"dt": 1}, "has no values"),
        (["x", "inf", "0.1", "0.3"], {"dt": 1}, "inf on line 2"),
        (["x", "#DIV/0!", "0.1", "0.3"], {"dt": 1}, "on line 2"),
        (["run,x", "a,0.5", "a,0.1", "A,0.2", "A,0.3"], {"dt": 1}, "spell them alike"),
        (["frame,x", "1,0.5", "2,0.1", "3,0.2", "7,0.3"], {"dt": 1}, "jump on line 5"),
        (["run,x", *(f"{k // 2 % 2},0.{k}" for k in range(6))], {"dt": 1}, "starts again"),
        (["trial,x", "a,1.5", "a,2.5", "Total,4.0"], {"dt": 1}, "Line 4 shares its trial"),
        (["x", "1,5", "0,25", "3,75"], {"dt": 1}, "one number or two"),
        (["x;y", "1,234;5", "2,500;7", "1,100;6"], {"dt": 1}, "thousands"),
        (["t,x,y", *ROWS], {"columns": ["z"]}, "choose from t, x, y"),
        (["t,x,y", *ROWS], {"columns": ["x"], "inputs": ["x"]}, "named twice"),
        (["t,x,y"], {}, "no rows of numbers"),
        (["1.5,2,3,4", "5.5,6,7,8"], {"dt": 1, "columns": [1, 2]}, "pass --transpose"),
    ],
)
def test_what_is_unclear_is_refused(lines, options, message, read):
    with pytest.raises(InputError, match=message):
        read(*lines, **options)


def test_roles_and_trials(read):
    rows = [f"{trial},{row},{k}.5" for trial in "ab" for k, row in enumerate(ROWS)]
    data = read("subject,t,x,y,Stim", *rows[:-1], trial="subject", inputs="stim", drop=[3])
    assert (data.names, data.input_names) == (("y",), ("Stim",))
    np.testing.assert_array_equal(data.states[1][:, 0], VALUES[:4, 1])
    np.testing.assert_array_equal(data.inputs[0][:, 0], np.arange(5) + 0.5)


def test_rows_as_variables(read):
    rows = [",".join(map(str, (n, *v))) for n, v in zip("txy", (TIMES, *VALUES.T), strict=True)]
    data = read(*rows, transpose=True)
    np.testing.assert_array_equal(data.states[0], VALUES)
    assert (data.names, data.dt) == (("x", "y"), 0.5)


def test_archives_bring_their_times(tmp_path):
    savemat(tmp_path / "a.mat", {"t": TIMES, "X": VALUES, "gain": 2.0})
    np.savez(tmp_path / "b.npz", time=TIMES, x=VALUES[:, 0], y=VALUES[:, 1])
    np.savez(tmp_path / "c.npz", t=TIMES, trials=np.stack([VALUES] * 3), other=VALUES)
    for name, array in (("a.mat", None), ("b.npz", None), ("c.npz", "trials")):
        data = read_series(tmp_path / name, array=array)
        np.testing.assert_array_equal(data.states[-1], VALUES)
        assert (len(data), data.dt) == (3 if array else 1, 0.5)
    with pytest.raises(InputError, match="trials, other: name the series"):
        read_series(tmp_path / "c.npz")


def test_arrays_are_never_taken_the_wrong_way_round(tmp_path):
    for values in (VALUES.T, np.stack([VALUES.T] * 9)):
        np.save(tmp_path / "x.npy", values)
        with pytest.raises(InputError, match="pass --transpose"):
            read_series(tmp_path / "x.npy", dt=1)
        turned = read_series(tmp_path / "x.npy", dt=1, transpose=True)
        np.testing.assert_array_equal(turned.states[-1], VALUES)


def test_frames_and_sheets(tmp_path):
    frame = pd.DataFrame(VALUES, columns=["Left Amygdala", "E"])
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"notes": ["about these data"]}).to_excel(book, sheet_name="Read me")
        frame.assign(t=TIMES).to_excel(book, sheet_name="data", startrow=2, startcol=1)
    clocks = TIMES, pd.to_timedelta(TIMES, "s"), pd.date_range("2020", periods=5, freq="500ms")
    for source in (tmp_path / "book.xlsx", frame.assign(t=TIMES), *map(frame.set_axis, clocks)):
        data = read_series(source)
        np.testing.assert_array_equal(data.states[0], VALUES)
        assert (data.names, data.dt) == (("Left_Amygdala", "E"), 0.5)


def test_pickles_and_oversized_files_are_refused_unread(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="more than numbers"):
        read_series(tmp_path / "objects.npy", dt=1)
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(1_000_000 * tables.MOST_TEXT_MB + 1)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 2_000_000_000
    for name in ("huge.csv", "huge.npz"):
        with pytest.raises(InputError, match=r"more than \d+ MB"):
            read_series(tmp_path / name, dt=1)


def test_other_peoples_series(data):
    folder = data / "series"
    fmri = pd.read_csv(folder / "resting_fmri.csv")
    ball = np.loadtxt(folder / "ball_drop.csv", delimiter=",")
    neuron = np.loadtxt(folder / "fitzhugh_nagumo.csv", delimiter=",", skiprows=1)
    pelts = np.loadtxt(folder / "lynx_hare.csv", delimiter=",", skiprows=3)
    turned = {"dt": 0.02, "transpose": True}
    cases = {
        "resting_fmri.csv": ({"dt": 1.89, "drop": ["WM", "Vent", "Brain"]}, fmri.values[:, 3:]),
        "ball_drop.csv": ({}, ball[:, 1:]),
        "fitzhugh_nagumo.csv": ({"columns": ["v", "w"]}, neuron[:, 1:3]),
        "lynx_hare.csv": ({}, pelts[:, 1:]),
        "lorenz.npy": (turned, np.load(folder / "lorenz.npy").T),
        "cylinder_pod.npy": (turned, np.load(folder / "cylinder_pod.npy").T),
    }
    for name, (options, expected) in cases.items():
        np.testing.assert_array_equal(read_series(folder / name, **options).states[0], expected)
    np.testing.assert_array_equal(read_series(folder / "ball_drop.csv").times[0], ball[:, 0])
    for name in ("lorenz.npy", "cylinder_pod.npy", "odebench.json"):
        with pytest.raises(InputError):
            read_series(folder / name, dt=0.02)


@pytest.mark.parametrize("command", ["identify", "train", "drift"])
def test_commands_share_the_column_options(command, tmp_path):
    clock = np.arange(120) / 10
    table = {"who": np.repeat(["a", "b"], 120), "Zeit": np.tile(clock, 2), "note": "fine"}
    pd.DataFrame(table | {"V": np.exp(-np.r_[clock, clock + 1] / 4)}).to_csv(tmp_path / "x.csv")
    own = {"identify": "--degree 1", "train": f"--iterations 2 --out {tmp_path}", "drift": ""}
    flags = f"--time zeit --trial who --drop note --json {own[command]}".split()
    outcome = CliRunner().invoke(app, [command, str(tmp_path / "x.csv"), *flags])
    printed = json.loads(outcome.stdout)
    assert printed["dt"] == pytest.approx(0.1)
    assert printed.get("variables", printed.get("outputs")) == ["V"]
