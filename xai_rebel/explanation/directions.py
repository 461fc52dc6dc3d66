"""Tokens and wide inputs, reduced to the few directions that a network responds to."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.distances import spread_out, unexplained
from xai_rebel.core.errors import InputError
from xai_rebel.core.names import numbered
from xai_rebel.core.system import System
from xai_rebel.explanation.modes import Modes
from xai_rebel.explanation.runs import Runs
from xai_rebel.explanation.stimuli import tokens_of
from xai_rebel.explanation.target import Target, read_out

MOST_DIRECTIONS, MOST_CHANNELS = 16, 1024
# Directions are added until they lose no more than this share of the target's variance, or
# than the equations could regain: each one more must win the second share.
LOST, WORTH_A_DIRECTION = 0.005, 0.01
SIGN_DRAWS = 4
# Every token is tried from as many states as this many steps allow, within these bounds.
TOKEN_STEPS, FEWEST_STATES, MOST_STATES = 100_000, 4, 48


@dataclass(frozen=True)
class Directions:
    """The equations' inputs are the network's `@ matrix`.

    A token's values need not be linear in its embedding, so they are kept as `values`, with a row
    for each of the `embeddings`. The matrix then serves inputs that are no token, such as a mean.
    """

    matrix: Tensor
    embeddings: Tensor | None = None
    values: Tensor | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return numbered("v", self.matrix.shape[1])

    def __call__(self, inputs: Tensor) -> Tensor:
        linear = inputs @ self.matrix.to(inputs)
        if self.embeddings is None or self.values is None:
            return linear
        nearest = tokens_of(self.embeddings, inputs)
        is_token = torch.isclose(self.embeddings.to(inputs)[nearest], inputs).all(-1, keepdim=True)
        return self.values.to(inputs)[nearest].where(is_token, linear)


def is_wide(network: System) -> bool:
    return network.token_table() is not None or len(network.input_names) > MOST_DIRECTIONS


def check_width(network: System) -> None:
    if network.token_table() is None and len(network.input_names) > MOST_CHANNELS:
        raise InputError(
            f"The network has {len(network.input_names):,} inputs: explain a part with at most "
            f"{MOST_CHANNELS:,}."
        )


def directions_of(
    network: System, runs: Runs, target: Target, modes: Modes, seed: int
) -> Directions | None:
    if not runs.inputs.shape[2] or not is_wide(network):
        return None
    if (table := network.token_table()) is not None:
        return _of_tokens(network, table.cpu(), runs, modes)
    return _of_channels(network, runs, target, seed)


def _of_tokens(network: System, table: Tensor, runs: Runs, modes: Modes) -> Directions:
    """The POD over tokens of what each does to the modes, from the same few states."""
    states = torch.from_numpy(runs.states.reshape(-1, runs.states.shape[2]))
    count = int(np.clip(TOKEN_STEPS // len(table), FEWEST_STATES, MOST_STATES))
    states, encoder = states[spread_out(len(states), count)], modes.basis.encoder
    with torch.no_grad():
        steps = (network.step(z.expand(len(table), -1), table) for z in states)
        effects = torch.cat([stepped @ encoder for stepped in steps], 1)
    given = torch.from_numpy(runs.inputs[:, :-1]).flatten(0, 1)
    tokens = tokens_of(table, given)
    present, counts = tokens.unique(return_counts=True)
    kinds, counts = effects[present], counts.double()
    mean = counts @ kinds / counts.sum()
    # Equal tokens give equal rows, so each is taken once, with the root of its count.
    _, sizes, right = torch.linalg.svd((kinds - mean) * counts.sqrt()[:, None], full_matrices=False)
    if not sizes[0] > 1e-9 * kinds.norm() * len(tokens) ** 0.5:
        raise InputError("The tokens never change, or do nothing: pass some that move the network.")
    right = right[sizes**2 > WORTH_A_DIRECTION * (sizes**2).sum()][:MOST_DIRECTIONS]
    values = _standardised((effects - mean) @ right.T, (effects @ right.T)[tokens])
    matrix = torch.linalg.lstsq(table, values, driver="gelsd").solution
    return Directions(matrix, table, values)


def _standardised(columns: Tensor, samples: Tensor) -> Tensor:
    """Each column is scaled to give its samples unit spread, with its largest entry positive."""
    largest = columns.gather(0, columns.abs().argmax(0, keepdim=True))
    return columns * largest.sign() / samples.std(0)


def _of_channels(network: System, runs: Runs, target: Target, seed: int) -> Directions:
    """By the POD of the runs' inputs, balanced with the target's gradients.

    With inputs U and gradients G as rows, and U Gᵀ = L Σ Rᵀ, the encoder is Gᵀ R (Otto, Padovan and
    Rowley 2023). An input that varies but does nothing gets no direction, nor does the reverse.
    """
    starts, inputs = torch.from_numpy(runs.states[:, 0]), torch.from_numpy(runs.inputs)
    mean = inputs[:, :-1].mean((0, 1))
    samples = inputs[:, :-1].flatten(0, 1) - mean

    def response(given: Tensor) -> np.ndarray:
        values = target.view(network.run(starts, given.shape[1], given).numpy(), given.numpy())
        return values[:, 1:].reshape(-1, values.shape[2])

    gradients = _gradients(network, starts, inputs[:, :-1], target, seed)
    spread, effect = (torch.linalg.qr(x, mode="r")[1] for x in (samples, gradients))
    _, sizes, right = torch.linalg.svd(spread @ effect.T, full_matrices=False)
    encoder = (effect.T @ right.T)[:, sizes > 1e-9 * sizes[0]][:, :MOST_DIRECTIONS]
    if not encoder.shape[1]:
        raise InputError("The inputs never change, or do nothing: pass some that move the network.")
    encoder, truth = _standardised(encoder, samples @ encoder), response(inputs)
    costs = []
    for count in range(1, encoder.shape[1] + 1):
        # The network is given what can be told of its inputs from so many directions.
        decoder = torch.linalg.pinv(samples @ encoder[:, :count]) @ samples
        lost = unexplained(truth, response(mean + (inputs - mean) @ encoder[:, :count] @ decoder))
        costs.append(lost + WORTH_A_DIRECTION * count)
        if lost <= LOST:
            break
    return Directions(encoder[:, : 1 + int(np.argmin(costs))].contiguous())


def _gradients(
    network: System, starts: Tensor, inputs: Tensor, target: Target, seed: int
) -> Tensor:
    """Of sums of the target with random signs, by each input, as `(sample, input)`."""
    random, rows = torch.Generator().manual_seed(seed), []
    with torch.enable_grad():
        given, states = inputs.clone().requires_grad_(), [starts]
        for now in given.unbind(1):
            states.append(network.step(states[-1], now))
        values = torch.stack(states[1:], 1)
        if target.scales is not None:
            values = read_out(network, values, given) / torch.from_numpy(target.scales)
        for _ in range(SIGN_DRAWS):
            signs = torch.randn(values.shape, generator=random).sign()
            total = (values * signs).sum()
            rows.append(torch.autograd.grad(total, given, retain_graph=True)[0].flatten(0, 1))
    return torch.cat(rows).nan_to_num(0.0, 0.0, 0.0)
