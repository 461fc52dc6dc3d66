"""How well a trained network forecasts its data, which every later result repeats."""

from dataclasses import dataclass, field
from typing import Any

from xai_rebel.core.plain import plain

# The mean and the last sample must be beaten by this share, at some horizon.
CLEAR_MARGIN = 0.1
# Linear models are compared up to this horizon. Errors tie within this share, or this amount.
NEAR, TIE_SHARE, TIE_AMOUNT = 5, 0.02, 1e-3
BASELINES = {
    "mean": "the mean",
    "persistence": "the last sample",
    "autoregression": "linear, order 1",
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
    def from_json(cls, record: dict[str, Any]) -> "DataFit":
        def by_horizon(errors: dict[str, float | None]) -> dict[int, float]:
            return {int(k): float("nan" if e is None else e) for k, e in errors.items()}

        baselines = {name: by_horizon(record["baselines"][name]) for name in record["baselines"]}
        return cls(by_horizon(record["errors"]), baselines, str(record["part"]))

    @property
    def beats_baselines(self) -> bool:
        """Clearly better than the mean and the last sample, and no worse than a linear model."""
        return self._beats_naive() and not self._lost_to()

    def __str__(self) -> str:
        k = min(self.errors)
        shown = (name for name in ("autoregression", "persistence") if name in self.baselines)
        words = {"autoregression": "a linear autoregression", "persistence": "the last sample"}
        others = ", ".join(f"{words[name]} {self.baselines[name][k]:.2g}" for name in shown)
        figures = f"one step ahead it leaves {self.errors[k]:.2g} of the variance ({others})"
        verdict = "better than their mean, and no worse than a linear model"
        if not self._beats_naive():
            verdict = "no better than their mean or the last sample"
        elif lost := self._lost_to():
            verdict = f"no better than {words.get(lost, 'the linear model that it started from')}"
        warning = " What is found in it may describe the network more than the data."
        warning *= not self.beats_baselines
        return f"The network forecasts held-out data {verdict}: {figures}.{warning}"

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
