"""How well a trained network forecasts its data, which every later result repeats."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from xai_rebel.core.plain import plain

# The mean and the last sample must be beaten by this share, at some horizon.
CLEAR_MARGIN = 0.1
# Linear models are compared up to this horizon. Errors tie within this share, or this amount.
NEAR, TIE_SHARE, TIE_AMOUNT = 5, 0.02, 1e-3
BASELINES = {
    "mean": "the mean",
    "persistence": "the last sample",
    "autoregression": "a linear autoregression",
    "linear_start": "its linear start",
}


@dataclass(frozen=True)
class DataFit:
    """Unexplained variance of forecasts on the held-out `part`, by the number of steps ahead.

    `baselines` holds the same for those of `BASELINES` that are known.
    """

    errors: dict[int, float]
    baselines: dict[str, dict[int, float]] = field(default_factory=dict)
    part: str = "held-out data"

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> DataFit:
        def by_horizon(errors: dict[str, float | None]) -> dict[int, float]:
            return {int(k): float("nan" if e is None else e) for k, e in errors.items()}

        baselines = {name: by_horizon(record["baselines"][name]) for name in record["baselines"]}
        return cls(by_horizon(record["errors"]), baselines, str(record["part"]))

    @classmethod
    def mean_of(cls, fits: Sequence[DataFit]) -> DataFit:
        """At the horizons that all have. They must have the same baselines."""
        horizons = [k for k in fits[0].errors if all(k in fit.errors for fit in fits)]

        def mean(tables: list[dict[int, float]]) -> dict[int, float]:
            return {k: fmean(table[k] for table in tables) for k in horizons}

        baselines = {
            name: mean([fit.baselines[name] for fit in fits]) for name in fits[0].baselines
        }
        return cls(mean([fit.errors for fit in fits]), baselines, "the parts that were held out")

    @property
    def beats_baselines(self) -> bool:
        """Clearly better than the mean and the last sample, and no worse than a linear model."""
        return self._beats_naive() and not self._lost_to()

    def __str__(self) -> str:
        if self.beats_baselines:
            verdict = "better than their mean and the last sample, and no worse than a linear model"
        elif not self._beats_naive():
            verdict = "little or no better than their mean or the last sample"
        else:
            verdict = f"no better than {BASELINES[str(self._lost_to())]}"
        k = min(self.errors)
        shown = (name for name in ("autoregression", "persistence") if name in self.baselines)
        others = ", ".join(f"{BASELINES[name]} {self.baselines[name][k]:.2g}" for name in shown)
        text = (
            f"The network forecasts held-out data {verdict}: one step ahead it leaves "
            f"{self.errors[k]:.2g} of the variance ({others})."
        )
        if not self.beats_baselines:
            text += " What is found in it may describe the network more than the data."
        return text

    def table(self) -> list[list[str]]:
        """The header, and a row for each horizon."""
        columns = {"network": self.errors}
        columns |= {
            BASELINES[name]: self.baselines[name] for name in BASELINES if name in self.baselines
        }
        rows = ([str(k), *(f"{c[k]:.3g}" for c in columns.values())] for k in self.errors)
        return [["steps ahead", *columns], *rows]

    def _beats_naive(self) -> bool:
        naive = [self.baselines[name] for name in ("mean", "persistence") if name in self.baselines]
        # The held-out part's own mean scores 1.
        return any(
            error < (1 - CLEAR_MARGIN) * min([1.0, *(baseline[k] for baseline in naive)])
            for k, error in self.errors.items()
        )

    def _lost_to(self) -> str | None:
        """The linear model whose errors at the near horizons are lower, in geometric mean."""
        near = [k for k in self.errors if k <= NEAR]
        for name in ("autoregression", "linear_start"):
            if name in self.baselines:
                ratio = 1.0
                for k in near:
                    ratio *= self.errors[k] / (self.baselines[name][k] + TIE_AMOUNT)
                if not ratio <= (1 + TIE_SHARE) ** len(near):
                    return name
        return None


def fit_lines(fit: DataFit | None) -> list[str]:
    """What a result says beside its own verdict; nothing if the fit is unknown."""
    return [] if fit is None else [str(fit)]


def fit_entries(fit: DataFit | None) -> dict[str, Any]:
    """The same for `to_dict()`."""
    return {"beats_baselines": fit and fit.beats_baselines, "data_fit": plain(fit)}
