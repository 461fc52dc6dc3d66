"""Weighted sums of terms."""

import numpy as np
import sympy
import torch
from torch import Tensor, nn

from xai_rebel.core.library import Library


class Expansion(nn.Module):
    """`features(state, input) @ weights`, with weights `(term, equation)`.

    Weights may have leading batch axes, which broadcast against those of the state.
    """

    weights: Tensor

    def __init__(self, library: Library, weights: Tensor) -> None:
        super().__init__()
        self.library = library
        self.register_buffer("weights", weights)

    @classmethod
    def from_parameters(cls, library: Library, parameters: np.ndarray) -> Expansion:
        """Keeps only the terms in use, with their shape constants filled in."""
        weights = library.weights(parameters)
        used = np.flatnonzero(weights.any(0))
        values = (sympy.Float(value) for value in parameters[library.weight_count :])
        shapes = dict(zip(library.shapes, values, strict=True))
        terms = [library.terms[k].xreplace(shapes) for k in used]
        kept = Library(library.names, library.input_names, terms)
        return cls(kept, torch.from_numpy(weights[:, used].T.copy()))

    def parameter_vectors(self) -> np.ndarray:
        """`(..., parameter)` in the library's flat layout."""
        weights = self.weights.detach().cpu().mT.flatten(-2).numpy()
        shapes = self.library.blank()[self.library.weight_count :]
        return np.concatenate([weights, np.tile(shapes, (*weights.shape[:-1], 1))], -1)

    def forward(
        self, state: Tensor, input: Tensor | None = None, time: Tensor | float = 0.0
    ) -> Tensor:
        features = self.library.features(state, input, time)
        return (features.unsqueeze(-2) @ self.weights).squeeze(-2)
