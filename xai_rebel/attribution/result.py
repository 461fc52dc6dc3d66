"""The result of `attribute`."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from xai_rebel.attribution import ranking, wording
from xai_rebel.attribution.comparison import Comparison, Deletion, compare, is_relevant
from xai_rebel.attribution.from_network import library_for
from xai_rebel.attribution.game import Values
from xai_rebel.attribution.mechanism import Graph
from xai_rebel.core.data_fit import DataFit, fit_entries
from xai_rebel.core.display import Displayed
from xai_rebel.core.errors import InputError
from xai_rebel.core.front import TrustLevel
from xai_rebel.core.plain import FORMAT, plain


@dataclass(frozen=True, repr=False)
class Attribution(Displayed):
    """What each player adds to the target, by each method, and how far the methods agree.

    `places` holds each sample's trial and first step, and `player_values` `(sample, player)` what
    the players were there. `effect_error` is the equations' 1 − R² in this game, and `run_error`
    on free runs. `diverged_share` counts the samples on which the network diverged, which are left
    out, and those on which the equations did, whose local values are NaN.
    """

    players: tuple[str, ...]
    targets: tuple[str, ...]
    values: dict[str, Values]
    places: np.ndarray
    player_values: np.ndarray
    effect_error: float
    run_error: float
    diverged_share: float
    deletion: Deletion
    graphs: dict[str, Graph]
    terms: pd.DataFrame
    settings: dict[str, Any]
    seed: int
    data_fit: DataFit | None = None

    @property
    def trust(self) -> str:
        """One sentence on whether to trust the equations' attributions."""
        return wording.trust(self)

    @property
    def trust_level(self) -> TrustLevel:
        return wording.trust_level(self)

    @property
    def importance(self) -> dict[str, np.ndarray]:
        return {method: values.importance for method, values in self.values.items()}

    @property
    def completeness_gap(self) -> dict[str, float]:
        return {method: values.completeness_gap for method, values in self.values.items()}

    @property
    def relevant(self) -> dict[str, tuple[str, ...]]:
        """For each method, the players with over a twentieth of the largest importance."""
        return {
            method: tuple(self.players[k] for k in np.flatnonzero(is_relevant(importance)))
            for method, importance in self.importance.items()
        }

    @property
    def reference(self) -> str:
        """The method that the others are compared with: the network's Shapley values if any."""
        return "shap" if "shap" in self.values else list(self.values)[-1]

    @property
    def ranking(self) -> tuple[tuple[str, ...], ...]:
        """The players in tiers, strongest first: each outranks all those of the later tiers."""
        return tuple(tuple(self.players[k] for k in tier) for tier in ranking.tiers(*self._ranked))

    @property
    def outranks(self) -> dict[str, tuple[str, ...]]:
        """For each player, those that are surely less important."""
        rows = zip(self.players, ranking.resolved(*self._ranked), strict=True)
        return {name: tuple(compress(self.players, row)) for name, row in rows}

    @property
    def _ranked(self) -> tuple[Values, float]:
        """SHAP's values if there are any, or else the equations' with their error."""
        if "shap" in self.values:
            return self.values["shap"], 0.0
        return self.values["equations"], self.effect_error

    @property
    def headline(self) -> str:
        """What matters, and whether the equations and SHAP agree on it."""
        return wording.headline(self)

    @cached_property
    def agreement(self) -> dict[str, Comparison]:
        return {
            method: compare(values, self.values[self.reference], self.players)
            for method, values in self.values.items()
            if method != self.reference
        }

    def to_frame(self) -> pd.DataFrame:
        """The local values: a column per method, and a row per trial, step, player and target."""
        shape = self.values["equations"].local.shape
        sample, player, target = np.indices(shape).reshape(3, -1)
        labels = np.array(self.players)[player], np.array(self.targets)[target]
        index = pd.MultiIndex.from_arrays(
            [*self.places[sample].T, *labels], names=["trial", "step", "player", "target"]
        )
        return pd.DataFrame({method: v.local.ravel() for method, v in self.values.items()}, index)

    def to_shap(self, method: str = "equations", target: str | None = None) -> Any:
        """A `shap.Explanation` of one target, by default the one that the players move most."""
        if method not in self.values:
            raise InputError(f"There is no method {method!r}: pass one of {list(self.values)}.")
        if target is not None and target not in self.targets:
            raise InputError(f"There is no target {target!r}: pass one of this result's targets.")
        moved = np.abs(self.values[self.reference].counted).sum((0, 1))
        k = int(moved.argmax()) if target is None else self.targets.index(target)
        return library_for("shap").Explanation(
            self.values[method].local[..., k].copy(),
            base_values=self.values[method].base[:, k].copy(),
            data=self.player_values.copy(),
            feature_names=list(self.players),
            output_names=self.targets[k],
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything but the tables per sample, which are in `to_frame()` and `terms`."""
        sizes = self.terms.abs().mean()
        return plain(
            {
                "format": FORMAT,
                "trust": self.trust,
                "trust_level": self.trust_level,
                **fit_entries(self.data_fit),
                "headline": self.headline,
                "ranking": self.ranking,
                "players": self.players,
                "targets": self.targets,
                "samples": len(self.places),
                "importance": self.importance,
                "standard_error": {method: v.standard_error for method, v in self.values.items()},
                "relevant": self.relevant,
                "completeness_gap": self.completeness_gap,
                "exact": {method: values.is_exact for method, values in self.values.items()},
                "seconds": {method: values.seconds for method, values in self.values.items()},
                "effect_error": self.effect_error,
                "run_error": self.run_error,
                "diverged_share": self.diverged_share,
                "reference": self.reference,
                "agreement": self.agreement,
                "deletion": vars(self.deletion) | {"areas": self.deletion.areas},
                "graphs": self.graphs,
                "terms": [{"variable": x, "term": t, "size": s} for (x, t), s in sizes.items()],
                "settings": self.settings,
                "seed": self.seed,
            }
        )

    def __str__(self) -> str:
        return wording.describe(self)

    __repr__ = __str__
