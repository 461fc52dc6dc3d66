"""Tokens and wide inputs, reduced to the few directions that a network responds to."""

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.distances import unexplained
from xai_rebel.core.errors import InputError
from xai_rebel.core.names import numbered
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.explanation.probing import Runs
from xai_rebel.explanation.target import TargetName, observed, read_out
from xai_rebel.networks.network import Network, led_to
from xai_rebel.networks.replay import drive

MOST_DIRECTIONS, MOST_CHANNELS = 16, 1024
# Directions are added until they lose no more than this share of the target's variance, or
# than the equations could regain: each one more must win the second share.
LOST, WORTH_A_DIRECTION = 0.005, 0.01
SIGN_DRAWS = 4


class Narrowed(Network):
    """A network whose input u is `mean + v @ decoder`, where v = u @ `encoder`."""

    encoder: Tensor
    decoder: Tensor
    mean: Tensor

    def __init__(self, core: System, encoder: Tensor, samples: Tensor) -> None:
        """The decoder is the regression of the `(sample, input)` on their directions."""
        super().__init__(core.names, 0)
        self.core, self.dt, self.start = core, core.dt, core.start
        self.input_names = numbered("v", encoder.shape[1])
        self.output_names = getattr(core, "output_names", ())
        centred = samples - samples.mean(0)
        decoder = torch.linalg.pinv(centred @ encoder) @ centred
        mean = samples.mean(0) - samples.mean(0) @ encoder @ decoder
        for name, values in (("encoder", encoder), ("decoder", decoder), ("mean", mean)):
            self.register_buffer(name, values)

    def _widened(self, inputs: Tensor | None) -> Tensor:
        return self.mean if inputs is None else self.mean + inputs @ self.decoder

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        return self.core.step(state, self._widened(input).expand(*state.shape[:-1], -1))

    def run(self, starts: Tensor, steps: int, inputs: Tensor | None = None) -> Tensor:
        wide = self._widened(None if inputs is None else inputs[:, :steps])
        return self.core.run(starts, steps, wide.expand(len(starts), max(steps, 1), -1))

    def observe(self, states: Tensor, inputs: Tensor | None = None) -> Tensor:
        return read_out(self.core, states, self._widened(inputs))

    @property
    def reads_input(self) -> bool:
        return getattr(self.core, "reads_input", False)

    def rerun(self, recorded: Trajectories) -> Trajectories:
        starts = torch.stack([states[0] for states in recorded.states])
        return drive(self, [inputs[:-1] @ self.encoder for inputs in recorded.inputs], starts)


def is_wide(network: System) -> bool:
    return network.token_table() is not None or len(network.input_names) > MOST_DIRECTIONS


def check_width(network: System) -> None:
    if network.token_table() is None and len(network.input_names) > MOST_CHANNELS:
        raise InputError(
            f"The network has {len(network.input_names):,} inputs: explain a part with at most "
            f"{MOST_CHANNELS:,}."
        )


def narrowed(network: System, runs: Runs, target: TargetName, seed: int) -> Narrowed:
    """By the POD of the runs' inputs, balanced with the target's gradients.

    With inputs U and gradients G as rows, and U Gᵀ = L Σ Rᵀ, the encoder is Gᵀ R (Otto, Padovan and
    Rowley 2023). An input that varies but does nothing gets no direction, nor does the reverse.
    """
    starts, inputs = torch.from_numpy(runs.states[:, 0]), torch.from_numpy(runs.inputs)
    samples = inputs[:, :-1].flatten(0, 1)

    def response(system: System, given: Tensor) -> Tensor:
        states = system.run(starts, given.shape[1], given)
        values = states if target == "state" else observed(system, states, led_to(given))
        return values[:, 1:].flatten(0, 1)

    truth = response(network, inputs)
    scales = truth.std(0).clamp(min=1e-12) if target == "output" else torch.ones(()).double()
    gradients = _gradients(network, starts, inputs[:, :-1], target, scales, seed)
    spread, effect = (
        torch.linalg.qr(x, mode="r")[1] for x in (samples - samples.mean(0), gradients)
    )
    _, sizes, right = torch.linalg.svd(spread @ effect.T, full_matrices=False)
    encoder = (effect.T @ right.T)[:, sizes > 1e-9 * sizes[0]][:, :MOST_DIRECTIONS]
    if not encoder.shape[1]:
        raise InputError("The inputs never change, or do nothing: pass some that move the network.")
    # Each direction has unit spread, and its largest weight is positive.
    largest = encoder.gather(0, encoder.abs().argmax(0, keepdim=True))
    encoder = encoder * largest.sign() / (samples @ encoder).std(0)
    options, costs = [], []
    for count in range(1, encoder.shape[1] + 1):
        options.append(option := Narrowed(network, encoder[:, :count], samples))
        ours = response(option, inputs @ option.encoder)
        lost = unexplained((truth / scales).numpy(), (ours / scales).numpy())
        costs.append(lost + WORTH_A_DIRECTION * count)
        if lost <= LOST:
            break
    return options[int(np.argmin(costs))]


def _gradients(
    network: System,
    starts: Tensor,
    inputs: Tensor,
    target: TargetName,
    scales: Tensor,
    seed: int,
) -> Tensor:
    """Of sums of the target with random signs, by each input, as `(sample, input)`."""
    random, rows = torch.Generator().manual_seed(seed), []
    with torch.enable_grad():
        given, states = inputs.clone().requires_grad_(), [starts]
        for now in given.unbind(1):
            states.append(network.step(states[-1], now))
        values = torch.stack(states[1:], 1)
        if target == "output":
            values = read_out(network, values, given)
        for _ in range(SIGN_DRAWS):
            signs = torch.randn(values.shape, generator=random).sign()
            total = (values * signs / scales).sum()
            rows.append(torch.autograd.grad(total, given, retain_graph=True)[0].flatten(0, 1))
    return torch.cat(rows).nan_to_num(0.0, 0.0, 0.0)
