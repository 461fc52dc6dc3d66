import numpy as np
import pandas as pd
import pytest
from scipy import stats

from xai_rebel import InputError
from xai_rebel.batch.cohort import explain_all
from xai_rebel.batch.comparison import compare_groups, compare_seeds, reliability
from xai_rebel.batch.labels import read_labels

FILES = ["a/net.pt", "b/net.pt", "c.mat"]


def rows_with(exponent, **columns):
    table = pd.DataFrame({"exponent": exponent, "network_verdict": "chaos"} | columns)
    return table.assign(file=table.index.astype(str))


def on_exponent(table):
    return table.set_index("feature").loc["exponent"]


def test_two_groups_match_the_exact_mann_whitney_test_and_seeds_add_no_evidence():
    values = np.random.default_rng(0).normal(size=11) + (np.arange(11) < 5)
    rows = rows_with(values, group=["a"] * 5 + ["b"] * 6, subject=list("ABCDEFGHIJK"))
    exact = stats.mannwhitneyu(values[:5], values[5:], method="exact").pvalue
    for table in (rows, rows.drop(columns="subject"), pd.concat([rows] * 4, ignore_index=True)):
        result = on_exponent(compare_groups(table, 0))
        assert result["p"] == pytest.approx(exact)
        assert (result["a n"], result["a value"]) == (5, np.median(values[:5]))


def test_three_groups_match_kruskal_wallis():
    values = np.random.default_rng(1).normal(size=(3, 30)) + [[0], [0], [0.4]]  # noqa: RUF005
    result = compare_groups(rows_with(values.ravel(), group=np.repeat(list("abc"), 30)), 0)
    assert on_exponent(result)["p"] == pytest.approx(stats.kruskal(*values).pvalue, abs=0.02)


def test_subjects_in_both_groups_are_compared_with_themselves():
    before = 100.0 * np.arange(8)
    after = before + np.r_[-1, np.ones(7)]
    rows = rows_with([*before, *after], group=["a"] * 8 + ["b"] * 8, subject=list("ABCDEFGH") * 2)
    result = on_exponent(compare_groups(rows, 0))
    assert result["p"] == pytest.approx(stats.binomtest(7, 8).pvalue)


def test_verdicts_match_fishers_exact_test_and_q_counts_the_tests_made():
    verdicts = ["chaos"] * 5 + ["oscillation"] * 6 + ["chaos"]
    rows = rows_with([0.0, 1.0] * 6, group=["a"] * 6 + ["b"] * 6, network_verdict=verdicts)
    result = compare_groups(rows, 0).set_index("feature")
    p = stats.fisher_exact([[5, 1], [1, 5]]).pvalue
    assert list(result.loc["share chaos", ["a value", "p", "q"]]) == pytest.approx(
        [5 / 6, p, 3 / 2 * p]
    )
    assert np.isnan(result.loc["period", "p"])


def test_agreement_of_seeds_and_its_intraclass_correlation():
    rng = np.random.default_rng(2)
    values = rng.normal(size=(5, 1)) + 0.5 * rng.normal(size=(5, 3))
    verdicts = ["oscillation"] + ["chaos"] * 14
    rows = rows_with(values.ravel(), subject=np.repeat(list("ABCDE"), 3), network_verdict=verdicts)
    seeds, ratio = compare_seeds(rows), stats.f_oneway(*values).statistic
    np.testing.assert_allclose(seeds["share_agreeing"], [2 / 3, 1, 1, 1, 1])
    np.testing.assert_allclose(seeds["exponent_range"], np.ptp(values, axis=1))
    assert on_exponent(reliability(rows))["icc"] == pytest.approx((ratio - 1) / (ratio + 2))


@pytest.mark.parametrize("name", ["labels.csv", "labels.xlsx"])
def test_labels_stay_text_and_match_paths_or_short_names(tmp_path, name):
    table = pd.DataFrame({"File": ["c", "a\\net.pt", "gone"], "Group": "NA", "subject": "007"})
    if name.endswith("csv"):
        table.to_csv(tmp_path / name, sep=";", index=False, encoding="utf-8-sig")
    else:
        table.to_excel(tmp_path / name, index=False)
    labels = read_labels(tmp_path / name, FILES).fillna("")
    assert labels.to_numpy().tolist() == [["NA", "007"], ["", ""], ["NA", "007"]]


@pytest.mark.parametrize(
    "text",
    [
        "file,group\na/net.pt,patient\nb/net.pt,Patient\nc,patient",
        "file,group\n./a/net.pt,patient\nB/Net.pt,ｐａｔｉｅｎｔ.\u200b\nC.MAT, patient\nc2,x",
        "Study 2\n\nFile name;Group\na/net.pt;patient\n\nb/net.pt;patient\nc;patient\nn = 3",
        "sep=|\n# Columns: file|group\na/net.pt|patient\nb/net.pt|patient\nc|patient",
        'file,note,group\na/net.pt,"seen,\ntwice",patient\nb/net.pt,,patient\nc,,patient',
    ],
)
def test_labels_as_people_write_them(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    assert list(read_labels(tmp_path / "labels.csv", FILES)["group"]) == ["patient"] * 3


def test_labels_are_found_on_any_sheet_and_subjects_are_spelt_alike(tmp_path):
    table = pd.DataFrame({"file": FILES, "Subject ID": ["S01", "s01", None]})
    with pd.ExcelWriter(tmp_path / "labels.xlsx") as book:
        pd.DataFrame({"notes": ["about the files"]}).to_excel(book, sheet_name="Read me")
        table.to_excel(book, sheet_name="labels", startrow=2, startcol=1)
    for source in (tmp_path / "labels.xlsx", table):
        assert list(read_labels(source, FILES)["subject"].fillna("")) == ["s01", "s01", ""]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,group\nc,1", "one named file"),
        ("file,group\nnet.pt,1", "several files"),
        ("file,group\nc,1\nc.mat,2", "twice"),
        ("file,group\nd,1", "No label matches"),
        ("file,group\n", "No label matches"),
        ("", "one named file"),
        ("file,group\nc,ill, treated", "Line 2 has 3 cells"),
        ("file,group,Group\nc,1,2", "several columns for the group"),
    ],
)
def test_bad_labels_are_refused(tmp_path, text, cause):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_labels(tmp_path / "labels.csv", FILES)


def test_labels_can_be_added_to_a_finished_batch_and_taken_away(scripted, out):
    folder = scripted(**{f"n{k}": {"terms": k} for k in range(9)}, bad={"bad": "Broken."})
    labels = pd.DataFrame(
        {"file": [f"n{k}" for k in range(8)], "group": list("aaaabbbb"), "subject": [*"AABBCCDD"]}
    )
    explain_all(folder, out)
    result = explain_all(folder, out, labels=labels)
    terms = pd.read_csv(out / "comparison/groups.csv").set_index("feature").loc["terms"]
    assert (result.reused, terms["a n"], terms["a value"], terms["b value"]) == (9, 2, 1.5, 5.5)
    assert "verdict in 4 of 4 subjects" in str(result)
    assert "no group: 2" in str(result)
    assert explain_all(folder, out).groups is None
    assert not any((out / "comparison").iterdir())
