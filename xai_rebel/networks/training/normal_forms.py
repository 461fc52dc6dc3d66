"""The first nonlinear step: one saturating feedback, as in a pitchfork or a Hopf bifurcation.

A few hundred noisy samples cannot pay for hundreds of weights, but they can for one. Two stable
states show as two clusters along some direction, and a limit cycle as a ring in some plane. So this
looks for such a direction and such a plane, and tries feedbacks of several strengths on each.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from xai_rebel.networks.training.model import Model, stabilised, stacked
from xai_rebel.networks.training.objective import Windows

# The search covers the leading units, on at most so many windows.
UNITS, MOST_WINDOWS = 6, 2000
STARTS, ROUNDS = 12, 25
STRENGTHS = (0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1.0)
# The feedback saturates at this share of the sphere's radius.
REACH = 0.8
# On linear noise, the cross-validated loss falls by more than this in about one case in twenty.
CONVINCING_GAIN = 5.0


class Step(NamedTuple):
    """A model, and by how much the held-out loss fell on the way to it from the linear start."""

    model: Model
    gain: float


def with_normal_form(
    linear: Model, windows: Windows, folds: Tensor, hidden: int, random: torch.Generator
) -> Step:
    """The linear model itself, unless cross-validation clearly prefers one with a feedback."""
    kept = torch.arange(0, len(folds), -(-len(folds) // MOST_WINDOWS))
    windows, folds = windows.at(kept), folds[kept]
    base, best = windows.loss(linear), Step(linear, -torch.inf)
    for dimension in (1, 2):
        directions = _directions(dimension)
        if 2 * len(directions) > hidden or dimension > torch.linalg.matrix_rank(windows.states):
            continue
        projection, centre = _sphere(windows.states, dimension, random)
        models = _feedbacks(linear, windows.states, projection, centre, directions)
        gains = torch.cat([0 * base[None], base - windows.loss(stacked(models))])
        # Each fold is scored at the strength that the other folds choose.
        by_fold = torch.stack([gains[:, folds == fold].sum(1) for fold in folds.unique()])
        chosen = (by_fold.sum(0) - by_fold).argmax(1)
        gain = float(by_fold.gather(1, chosen[:, None]).sum())
        if gain > best.gain:
            best = Step([linear, *models][int(gains.sum(1).argmax())], gain)
    if best.gain == -torch.inf:
        return Step(linear, 0.0)
    return best if best.gain > CONVINCING_GAIN else Step(linear, best.gain)


def _directions(dimension: int) -> Tensor:
    """Unit vectors along which the feedback saturates: four make it nearly round in a plane."""
    angles = torch.arange(1 if dimension == 1 else 4, dtype=torch.float64) * torch.pi / 4
    return torch.stack([angles.cos(), angles.sin()], 1)[:, :dimension]


def _sphere(states: Tensor, dimension: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """The `(unit, dimension)` projection in which the states lie closest to a sphere, and its centre.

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
