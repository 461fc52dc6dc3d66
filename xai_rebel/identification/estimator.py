"""`identify` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from xai_rebel.core.distances import unexplained
from xai_rebel.core.errors import InputError
from xai_rebel.core.system import Kind
from xai_rebel.core.terms import Terms
from xai_rebel.identification.identify import identify


class EquationRegressor(RegressorMixin, BaseEstimator):
    """Fits equations to the rows of `X`, which are consecutive samples; `y` is ignored.

    `predict` gives free runs that restart from `X` every `horizon` steps (never, by default), and
    `score` is their R². Cross-validate with `TimeSeriesSplit`, which keeps rows consecutive.
    The full result is `fit_`.
    """

    def __init__(
        self,
        dt: float = 1.0,
        kind: Kind = "flow",
        terms: Terms | None = None,
        max_terms: int | None = None,
        refine: bool = True,
        horizon: int | None = None,
        seed: int = 0,
    ) -> None:
        self.dt, self.kind, self.terms, self.max_terms = dt, kind, terms, max_terms
        self.refine, self.horizon, self.seed = refine, horizon, seed

    def fit(self, X: Any, y: Any = None) -> Self:
        values = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan")
        options = {name: value for name, value in self.get_params().items() if name != "horizon"}
        self.fit_ = identify(
            values, hidden=0, names=list(getattr(self, "feature_names_in_", ())) or None, **options
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        values = validate_data(
            self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan"
        )
        horizon = len(values) if self.horizon is None else self.horizon
        if horizon < 1 or np.isnan(values[:-1:horizon]).any():
            raise InputError(
                "Runs restart every horizon steps: give a positive one, and no NaN in those rows."
            )
        runs = self.fit_.system.run(torch.tensor(values[::horizon]), horizon + 1)
        return np.vstack([values[:1], runs[:, 1:].flatten(0, 1).numpy()])[: len(values)]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² of `predict`, with every variable scaled to unit variance; −inf if it diverges."""
        scale = self.fit_.system.scale.numpy()
        return 1 - unexplained(np.asarray(X, float)[1:] / scale, self.predict(X)[1:] / scale)
