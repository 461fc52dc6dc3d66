"""Compares groups, and seeds of one subject, on features that do not depend on coordinates."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

FEATURES = (
    "exponent",
    "period",
    "fixed_points",
    "attractors",
    "kaplan_yorke",
    "modes",
    "terms",
    "r2",
)
VERDICT = "network_verdict"
PERMUTATIONS = 9999


def compare_groups(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """One row per feature. A subject counts once in a group, since seeds are no new evidence."""
    rows = rows.dropna(subset="group")
    subjects = rows["subject"].fillna(rows["file"]) if "subject" in rows else rows["file"]
    units = [subjects.rename("subject"), rows["group"]]
    shares = pd.get_dummies(rows[VERDICT], prefix="share", prefix_sep=" ", dtype=float)
    values = _features(rows).groupby(units).median().join(shares.groupby(units).mean())
    is_paired = values.index.get_level_values("subject").has_duplicates
    results = []
    for feature in values:
        table = values[feature].unstack("group")
        table = table.dropna() if is_paired else table
        result: dict[str, Any] = {"feature": feature}
        for group, column in table.items():
            result[f"{group} n"] = column.count()
            result[f"{group} value"] = (
                column.dropna().agg("mean" if feature in shares else "median")
                if column.count()
                else np.nan
            )
        result["test"] = "Friedman" if is_paired else "Kruskal-Wallis"
        results.append(result | {"p": _p_value(table, is_paired, seed), "q": np.nan})
    tests = pd.DataFrame(results)
    if len(tests) and (tested := tests["p"].notna()).any():
        tests.loc[tested, "q"] = stats.false_discovery_control(tests["p"][tested])
    return tests


def _p_value(table: pd.DataFrame, is_paired: bool, seed: int) -> float:
    """Of `(subject, group)` values. Permuting ranks is valid with ties and with few subjects."""
    table = table.loc[:, table.count() >= 2]
    if table.shape[1] < 2 or table.min().min() == table.max().max():
        return np.nan
    ranks = stats.rankdata(table, axis=1 if is_paired else None, nan_policy="omit")
    samples = [column[~np.isnan(column)] for column in ranks.reshape(table.shape).T]

    def separation(*groups: np.ndarray, axis: int) -> np.ndarray:
        return np.sum([group.sum(axis) ** 2 / group.shape[axis] for group in groups], axis=0)

    return stats.permutation_test(
        samples,
        separation,
        permutation_type="samples" if is_paired else "independent",
        n_resamples=PERMUTATIONS,
        batch=1000,
        alternative="greater",
        random_state=seed,
    ).pvalue


def compare_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """One row per subject with several networks: their commonest verdict and their spread."""
    results = []
    for labels, networks in rows.groupby(_identity(rows), dropna=False):
        if len(networks) < 2 or networks["subject"].isna().all():
            continue
        verdict, features = networks[VERDICT].mode()[0], _features(networks)
        spreads = (features.max() - features.min()).where(features.count() > 1)
        results.append(
            dict(zip(_identity(rows), labels, strict=True))
            | {"networks": len(networks), "verdict": verdict}
            | {"share_agreeing": (networks[VERDICT] == verdict).mean()}
            | spreads.add_suffix("_range").to_dict()
        )
    return pd.DataFrame(results)


def reliability(rows: pd.DataFrame) -> pd.DataFrame:
    """Per feature, ICC(1): the share of its variance that is due to the subject, not the seed."""
    rows = rows.dropna(subset="subject")
    subjects = rows.groupby(_identity(rows), dropna=False).ngroup()
    results = []
    for feature, column in _features(rows).items():
        values = column.dropna()
        seeds = values.groupby(subjects)
        count, total, correlation = seeds.ngroups, len(values), np.nan
        if 1 < count < total and values.nunique() > 1:
            means = seeds.transform("mean")
            between = ((means - values.mean()) ** 2).sum() / (count - 1)
            within = ((values - means) ** 2).sum() / (total - count)
            typical_size = (total - (seeds.size() ** 2).sum() / total) / (count - 1)
            correlation = (between - within) / (between + (typical_size - 1) * within)
        results.append(
            {"feature": feature, "subjects": count, "networks": total, "icc": correlation}
        )
    return pd.DataFrame(results)


def _identity(rows: pd.DataFrame) -> list[str]:
    """One subject's networks under two conditions are not expected to agree."""
    return [name for name in ("subject", "group") if name in rows]


def _features(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.reindex(columns=FEATURES).astype(float)
