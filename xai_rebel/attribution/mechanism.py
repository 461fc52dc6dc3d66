"""Which term of the equations acts when, and which variable of the network drives which."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from xai_rebel.attribution.players import FAINTEST_DIRECTION, Windows, channel_slopes
from xai_rebel.core.printing import term_text
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.explanation.result import Explanation

MOST_GRAPH_CHANNELS = 256
# In standard deviations: the nudge for the network's slopes, and a slope that is only rounding.
NUDGE, ROUNDING = 1e-3, 1e-9


@dataclass(frozen=True)
class Graph:
    """How much a rise of each source by one standard deviation changes each target per step.

    The tables are `(source, target)`, in standard deviations of the target. `mean` is the signed
    mean of the network's own slope over the samples, with its `standard_error`, and `strength` the
    root mean square, which is larger where the effect depends on the state. `in_equations` is the
    mean as the equations have it. The sources are the targets, then the inputs.
    """

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    mean: np.ndarray
    strength: np.ndarray
    standard_error: np.ndarray | None = None
    in_equations: np.ndarray | None = None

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
    """The graph of the coordinates and of the observed channels, from windows of one step.

    A channel is raised by the least move of the coordinates that leaves the other channels alone.
    """
    system, basis = explanation.system, explanation.basis
    x, u = basis.encode(samples.starts), explanation.encode_inputs(samples.inputs[:, 0])
    rank, step = x.shape[1], system.dt if system.kind == "flow" else 1.0
    # The mean's slopes by a common shift. torch.func takes seconds to import.
    fitted = torch.autograd.functional.jacobian(
        lambda shift: step * system.field(x + shift[:rank], u + shift[rank:]).mean(0),
        x.new_zeros(rank + u.shape[1]),
    ).T
    readings = {"coordinates": (system.names, basis.encoder)}
    if 0 < len(channels := explanation.network.output_names) <= MOST_GRAPH_CHANNELS:
        readings["channels"] = channels, channel_slopes(explanation, samples.starts)
    found = _network_slopes(
        explanation, samples, x, u, torch.hstack([r for _, r in readings.values()])
    )

    def graph(names: tuple[str, ...], reading: Tensor, slopes: Tensor) -> Graph:
        loadings = basis.decoder @ reading
        moves = torch.block_diag(loadings.pinverse(FAINTEST_DIRECTION), torch.eye(u.shape[1]))
        spread = (samples.starts @ reading).numpy().std(0)
        units = np.append(spread, u.numpy().std(0))[:, None] / np.where(spread, spread, np.inf)
        # The mean square goes through the few coordinates, so no table per sample is needed.
        moments = torch.einsum("nit,njt->tij", slopes, slopes) / len(x)
        square = ((moves @ moments) * moves).sum(2).T.clamp(min=0)
        tables = moves @ slopes.mean(0), square.sqrt(), moves @ fitted @ loadings
        mean, strength, in_equations = (units * table.numpy() for table in tables)
        strength[strength < ROUNDING] = 0.0
        error = np.sqrt((strength**2 - mean**2).clip(0) / len(x))
        return Graph(names + system.input_names, names, mean, strength, error, in_equations)

    parts = zip(readings.items(), found.tensor_split([rank], 2), strict=False)
    return {level: graph(*reading, slopes) for (level, reading), slopes in parts}


def _network_slopes(
    explanation: Explanation, samples: Windows, x: Tensor, u: Tensor, readings: Tensor
) -> Tensor:
    """`(sample, coordinate or input, reading)` of the network's change, by central differences."""
    network, inputs = explanation.network, samples.inputs[:, 0]
    along = torch.eye(u.shape[1], dtype=u.dtype)
    if explanation.directions is not None:  # as the network's inputs vary with the equations'
        along = (u - u.mean(0)).pinverse() @ (inputs - inputs.mean(0))
    moves = torch.block_diag(explanation.basis.decoder, along)
    spreads = torch.hstack([x, u]).std(0)
    points, slopes = torch.hstack([samples.starts, inputs]), []

    def change(shifted: Tensor) -> Tensor:
        states, held = shifted.to(network.start).tensor_split([len(network.names)], 1)
        with torch.no_grad():
            return (network.step(states, held if held.numel() else None) - states).cpu()

    for move, gap in zip(moves, NUDGE * spreads.where(spreads > 0, 1.0), strict=True):
        difference = change(points + gap * move) - change(points - gap * move)
        slopes.append(difference @ readings / (2 * gap))
    return torch.stack(slopes, 1)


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
