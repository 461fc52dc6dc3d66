"""The second nonlinear step: gradient descent on all weights, for many networks as one batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from xai_rebel.core.device import device_for
from xai_rebel.core.progress import report_progress
from xai_rebel.networks.training.model import Model, resized, stabilised
from xai_rebel.networks.training.objective import Windows

BATCH, VALIDATION_WINDOWS = 64, 1024
LEARNING_RATES, WARM_UP = (1e-2, 1e-4), 100
CHECK_EVERY, PATIENCE = 25, 100
# A checkpoint is kept only if its validation loss is lower by this many standard errors. Windows
# overlap, so those come from the means of this many blocks.
STANDARD_ERRORS, BLOCKS = 3.0, 8


@dataclass(frozen=True)
class Start:
    """A model to improve, its windows, and which of them are kept for validation, if any."""

    model: Model
    windows: Windows
    is_validation: Tensor
    random: torch.Generator


@dataclass(frozen=True)
class Descent:
    """The model after `iteration` steps, and the fall in its summed validation loss."""

    model: Model
    iteration: int = 0
    gain: float = 0.0


def descend(starts: Sequence[Start], hidden: int, iterations: int) -> list[Descent]:
    """Adam, until each model's validation loss has stopped falling. `hidden=0` is a plain PLRNN.

    Members are padded to one size and share every operation, but no random numbers or weights.
    """
    units, device = max(len(start.model.A) for start in starts), device_for() or torch.device("cpu")
    members = [_Member(start, units, hidden, device) for start in starts]
    optimiser = torch.optim.Adam([member.weights for member in members], foreach=True)
    active = members
    for iteration in range(1, iterations + 1):
        optimiser.param_groups[0]["lr"] = _learning_rate(iteration, iterations)
        optimiser.zero_grad()
        with torch.enable_grad():
            weights = torch.stack([member.weights for member in active]).requires_grad_()
            batch = Windows(*map(torch.stack, zip(*(m.draw() for m in active), strict=True)))
            loss = batch.loss(_unflattened(weights, active[0].shapes), hidden == 0)
            [gradient] = torch.autograd.grad(loss.mean(1).sum(), weights)
        gradient = gradient.nan_to_num(0, 0, 0) * torch.stack([m.is_free for m in active])
        gradient /= gradient.norm(dim=1, keepdim=True).clamp(min=1.0)
        for member, row in zip(active, gradient, strict=True):
            member.weights.grad = row
        optimiser.step()
        if iteration % CHECK_EVERY == 0 or iteration == iterations:
            active = [member for member in active if member.goes_on(iteration)]
            report_progress("Training", max(iteration / iterations, 1 - len(active) / len(members)))
        if not active:
            break
    return [member.kept for member in members]


def _learning_rate(iteration: int, iterations: int) -> float:
    """It rises slowly, lest the first steps destroy a good start, and falls along a cosine."""
    first, last = LEARNING_RATES
    rate = last + (first - last) * (1 + math.cos(math.pi * iteration / iterations)) / 2
    return rate * min(iteration / WARM_UP, 1.0)


def _unflattened(weights: Tensor, shapes: list[torch.Size]) -> Model:
    parts = weights.split([shape.numel() for shape in shapes], -1)
    lead = weights.shape[:-1]
    return Model(*(p.reshape(lead + shape) for p, shape in zip(parts, shapes, strict=True)))


class _Member:
    """One network of the batch, with all its weights in one vector."""

    def __init__(self, start: Start, units: int, hidden: int, device: torch.device) -> None:
        self.random, self.is_plain, self.kept = start.random, hidden == 0, Descent(start.model)
        model = _widened(start.model, hidden, start.random)
        self.size, width = model.W.shape, hidden or units
        free = Model(*map(torch.ones_like, model)).padded(units, width)
        model = model.padded(units, width)
        self.shapes = [part.shape for part in model]
        self.weights, self.is_free = (
            torch.cat([part.flatten() for part in parts]).to(device, torch.float32)
            for parts in (model, free)
        )
        states = resized(start.windows.states, (len(start.windows.states), units))
        self.windows = Windows(
            *(t.float().to(device) for t in start.windows._replace(states=states))
        )
        self.fitted, held = (
            (~start.is_validation).nonzero()[:, 0],
            start.is_validation.nonzero()[:, 0],
        )
        self.held_count, self.validation = len(held), None
        if len(held):
            self.validation = self.windows.at(held[:: -(-len(held) // VALIDATION_WINDOWS)])
            self.first_loss = self.validation.loss(self._model(), self.is_plain)
        self.best_gain, self.best_iteration = 0.0, 0

    def draw(self) -> Windows:
        chosen = torch.randint(len(self.fitted), (BATCH,), generator=self.random)
        return self.windows.at(self.fitted[chosen])

    def goes_on(self, iteration: int) -> bool:
        """Keeps the present weights if they deserve it, and says whether more steps may help."""
        model = self._model()
        model.A.copy_(stabilised(model.A))
        if self.validation is None:
            self.kept = Descent(self._copy(), iteration)
            return True
        gains = (self.first_loss - self.validation.loss(model, self.is_plain)).cpu()
        if gains.mean() > self.best_gain:
            self.best_gain, self.best_iteration = float(gains.mean()), iteration
            blocks = torch.stack([b.mean() for b in gains.tensor_split(min(BLOCKS, len(gains)))])
            if (
                len(blocks) > 1
                and self.best_gain > STANDARD_ERRORS * blocks.std() / len(blocks) ** 0.5
            ):
                self.kept = Descent(self._copy(), iteration, self.best_gain * self.held_count)
        # A network that has begun to learn gets time for the learning rate to fall.
        return iteration < 2 * self.best_iteration + PATIENCE * (10 if self.kept.iteration else 1)

    def _model(self) -> Model:
        return _unflattened(self.weights, self.shapes)

    def _copy(self) -> Model:
        return Model(*(part.cpu().double() for part in self._model())).padded(*self.size)


def _widened(model: Model, hidden: int, random: torch.Generator) -> Model:
    """With new hidden units that have no effect as yet."""
    units, used = model.W.shape
    wide = model.padded(units, hidden or units)
    if hidden:
        wide.V[used:] = torch.randn(hidden - used, units, generator=random) / units**0.5
        wide.b[used:] = torch.randn(hidden - used, generator=random)
    return wide
