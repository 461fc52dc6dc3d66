"""What only equations can tell: which term acts when, and which variable drives which."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from xai_rebel.attribution.players import FAINTEST_DIRECTION, Windows
from xai_rebel.core.printing import term_text
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.explanation.result import Explanation

MOST_GRAPH_CHANNELS = 256


@dataclass(frozen=True)
class Graph:
    """How much a rise of each source by one standard deviation changes each target per step.

    Both tables are `(source, target)`, in standard deviations of the target: `mean` is the signed
    mean over the samples and `strength` the root mean square, which is larger where the effect
    depends on the state. The sources are the targets, then the inputs.
    """

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    mean: np.ndarray
    strength: np.ndarray

    def edges(self) -> pd.DataFrame:
        """Source, target, mean and strength of each edge, strongest first."""
        rows, columns = np.nonzero(self.strength)
        table = {
            "source": np.array(self.sources)[rows],
            "target": np.array(self.targets)[columns],
            "mean": self.mean[rows, columns],
            "strength": self.strength[rows, columns],
        }
        return pd.DataFrame(table).sort_values("strength", ascending=False, ignore_index=True)


def graphs(explanation: Explanation, samples: Windows) -> dict[str, Graph]:
    """The graph of the coordinates and, by their loadings, of the observed channels."""
    system, x = explanation.system, explanation.basis.encode(samples.starts)
    inputs = explanation.encode_inputs(samples.inputs)
    u = inputs[:, 0]
    # Samples are independent, so their sum gives every slope. torch.func takes seconds to import.
    of_sum = torch.autograd.functional.jacobian(lambda *at: system.field(*at).sum(0), (x, u))
    by_state, by_input = (part.transpose(0, 1) for part in of_sum)
    step = system.dt if system.kind == "flow" else 1.0
    input_spread = inputs[:, :-1].flatten(0, 1).T.numpy().std(1)

    def graph(names: tuple[str, ...], loadings: Tensor) -> Graph:
        spread = (x @ loadings).numpy().std(0)
        slopes = torch.cat([loadings.pinverse(FAINTEST_DIRECTION) @ by_state.mT, by_input.mT], 1)
        # The mean square goes through the few coordinates, so no table per sample is needed.
        moments = torch.einsum("nsi,nsj->sij", slopes, slopes) / len(x)
        square = torch.einsum("sij,it,jt->st", moments, loadings, loadings).clamp(min=0)
        units = step * np.append(spread, input_spread)[:, None] / np.where(spread, spread, np.inf)
        tables = (units * table.numpy() for table in (slopes.mean(0) @ loadings, square.sqrt()))
        return Graph(names + system.input_names, names, *tables)

    found = {"coordinates": graph(system.names, torch.eye(x.shape[1], dtype=x.dtype))}
    channels = explanation.network.output_names
    if 0 < len(channels) <= MOST_GRAPH_CHANNELS:
        rows = [list(row.values()) for row in explanation.loadings["channels"].values()]
        found["channels"] = graph(channels, torch.tensor(rows, dtype=x.dtype))
    return found


def term_contributions(explanation: Explanation, runs: Trajectories) -> pd.DataFrame:
    """Each weighted term along the network's runs, by (trial, step) and (variable, term).

    A variable's terms add up to its change over one step, or for a flow to its derivative.
    """
    system, expansion = explanation.system, explanation.system.expansion
    x = explanation.basis.encode(torch.cat([states[:-1] for states in runs.states]).cpu())
    u = explanation.encode_inputs(torch.cat([inputs[:-1] for inputs in runs.inputs]).cpu())
    variables, terms = expansion.weights.T.nonzero().T
    table = expansion.library.features(x, u)[:, terms] * expansion.weights[terms, variables]
    places = [(k, step) for k, states in enumerate(runs.states) for step in range(len(states) - 1)]
    labels = [
        (system.names[i], term_text(expansion.library.terms[k]))
        for i, k in zip(variables, terms, strict=True)
    ]
    return pd.DataFrame(
        table.numpy(),
        pd.MultiIndex.from_tuples(places, names=["trial", "step"]),
        pd.MultiIndex.from_tuples(labels, names=["variable", "term"]),
    )
