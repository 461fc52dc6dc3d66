"""The first nonlinear step: one saturating feedback, as in a pitchfork or a Hopf bifurcation.

A few hundred noisy samples cannot pay for hundreds of weights, but they can for one. Two stable
states show as two clusters along some direction, and a limit cycle as a ring in some plane. So this
looks for such a direction and such a plane, and tries feedbacks of several strengths on each.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from xai_rebel.networks.training.linear_start import LinearStart
from xai_rebel.networks.training.model import Model, stabilised, stacked
from xai_rebel.networks.training.objective import Windows, windows_of
from xai_rebel.networks.training.series import Series

# Longer runs blur two states, since noise moves the data between them. Shorter ones blur a cycle.
HORIZON = 3
# The search covers the leading units, on at most so many windows.
UNITS, MOST_WINDOWS = 6, 2000
STARTS, ROUNDS = 12, 25
STRENGTHS = (0.0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1.0)
# The feedback saturates at this share of the sphere's radius.
REACH = 0.8
# On linear noise, the cross-validated loss falls by more than this in about one case in twenty.
CONVINCING_GAIN = 5.0


class Step(NamedTuple):
    """A model, and by how much the held-out loss fell on the way to it from the linear start."""

    model: Model
    gain: float


def with_normal_form(
    start: LinearStart, series: Series, seen: Tensor, hidden: int, random: torch.Generator
) -> Step:
    """The linear model itself, unless cross-validation clearly prefers one with a feedback."""
    linear = start.model
    windows, folds = windows_of(start, series, seen, min(HORIZON, max(series.lengths) // 2))
    kept = torch.arange(0, len(folds), -(-len(folds) // MOST_WINDOWS))
    windows, folds = windows.at(kept), folds[kept]
    rank = torch.linalg.matrix_rank(windows.states[:, :UNITS], rtol=1e-3)
    dimensions = [d for d in (1, 2) if d <= rank and 2 * len(_directions(d)) <= hidden]
    if not dimensions or len(folds.unique()) < 2:
        return Step(linear, 0.0)

    def held_out_gain(dimension: int) -> float:
        """Each fold is scored with the direction and the strength that the others choose."""
        gain = 0.0
        for fold in folds.unique():
            model = _best_feedback(linear, windows.at(folds != fold), dimension, random)
            held = windows.at(folds == fold)
            gain += float((held.loss(linear) - held.loss(model)).sum())
        return gain

    gain, dimension = max((held_out_gain(d), d) for d in dimensions)
    is_rewarded = gain > CONVINCING_GAIN
    return Step(_best_feedback(linear, windows, dimension, random) if is_rewarded else linear, gain)


def _best_feedback(
    linear: Model, windows: Windows, dimension: int, random: torch.Generator
) -> Model:
    projection, centre = _sphere(windows.states, dimension, random)
    models = _feedbacks(linear, windows.states, projection, centre, _directions(dimension))
    return models[int(windows.loss(stacked(models)).sum(1).argmin())]


def _directions(dimension: int) -> Tensor:
    """Unit vectors along which the feedback saturates: four make it nearly round in a plane."""
    angles = torch.arange(1 if dimension == 1 else 4, dtype=torch.float64) * torch.pi / 4
    return torch.stack([angles.cos(), angles.sin()], 1)[:, :dimension]


def _sphere(states: Tensor, dimension: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """The `(unit, dimension)` projection that brings the states nearest a sphere; its centre.

    This is projection pursuit. For white q, the sphere |q|² − 2 c·q = dimension fits best with
    c = E[|q|² q] / 2. On a line, what it leaves is Pearson's kurtosis − skewness² − 1, which is
    zero for two points of any weights.
    """
    leading = states[:, :UNITS]
    mean = leading.mean(0)
    _, sizes, axes = torch.linalg.svd((leading - mean) / len(states) ** 0.5, full_matrices=False)
    whitening = (axes.T / sizes)[:, sizes > 1e-6 * sizes[0]]
    white = (leading - mean) @ whitening
    frames = torch.randn(STARTS, white.shape[1], dimension, generator=random, dtype=white.dtype)
    for _ in range(ROUNDS):
        frame = torch.linalg.qr(frames).Q
        q = white @ frame
        squares = q.square().sum(-1, keepdim=True)
        centre = (squares * q).mean(1, keepdim=True) / 2
        residual = squares - 2 * q @ centre.mT - dimension
        frames = frame - white.T @ (residual * (q - centre)) / (4 * len(white))
    best = residual.square().mean((1, 2)).argmin()
    projection = whitening @ frame[best]
    padded = torch.nn.functional.pad(projection, (0, 0, 0, states.shape[1] - len(projection)))
    return padded, centre[best, 0] + mean @ projection


def _feedbacks(
    linear: Model, states: Tensor, projection: Tensor, centre: Tensor, directions: Tensor
) -> list[Model]:
    """The linear model plus each multiple of a push away from the centre that levels off."""
    radius = (states @ projection - centre).square().sum(1).mean().sqrt()
    reach, offsets = REACH * radius, directions @ centre
    # clamp(s − c, −r, r) + r = [relu(s − c + r) − relu(s)] − [relu(s − c − r) − relu(s)]
    V, b = (directions @ projection.T).repeat(2, 1), torch.cat([reach - offsets, -reach - offsets])
    outward = torch.atleast_2d(states.T.cov()) @ projection @ directions.T
    W = torch.cat([outward, -outward], 1) * directions.shape[1] / len(directions)
    push = linear._replace(V=V, b=b).rates(states) @ W.T
    # What of the push is linear is in the linear model already.
    design = torch.cat([states, torch.ones(len(states), 1)], 1)
    slopes = torch.linalg.lstsq(design, push, driver="gelsd").solution.T
    return [
        linear._replace(
            A=stabilised(linear.A - strength * slopes[:, :-1]),
            h=linear.h - strength * slopes[:, -1],
            W=strength * W,
            V=V,
            b=b,
        )
        for strength in STRENGTHS
    ]
