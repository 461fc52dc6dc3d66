"""Compares a traced network with its model on whole trials."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from xai_rebel.core.distances import spread_out
from xai_rebel.networks.batches import Drive
from xai_rebel.networks.network import Network
from xai_rebel.networks.tracing.layout import arrangements

CHECKED_TRIALS = 16
# Of the output's spread. The nudge is a few roundings of float32, and rounding at every step may
# grow to this many times what one nudge does.
TOLERANCE, NUDGE, ROUNDINGS = 1e-3, 3e-7, 30


def reproduces(network: Network, drive: Drive, real: Tensor, lead: int = 0) -> bool:
    """Whether the network gives the model's output, whose first `lead` steps are its start's.

    Rounding parts a chaotic network even from itself, so the tolerance grows as a nudge does.
    """
    trials, starts = drive
    assert starts is not None
    some = torch.as_tensor(spread_out(len(trials), CHECKED_TRIALS))
    inputs = pad_sequence([trials[k] for k in some], batch_first=True)
    lengths = torch.tensor([len(trials[k]) for k in some]) - lead
    eps = torch.finfo(real.dtype).eps if real.is_floating_point() else 0.0
    ours = _outputs(network, starts[some], inputs, 0.0)
    is_live = torch.arange(ours.shape[1]) < lengths[:, None]
    candidates = []
    for steps in dict.fromkeys([max(map(len, trials)), *real.shape]):
        for y in arrangements(real.cpu(), len(trials), steps):
            if y.shape[2] == ours.shape[2] and (y.shape[1] == 1 or steps >= ours.shape[1]):
                candidates.append(y[some, lead * (y.shape[1] > 1) :].double())

    def agrees(y: Tensor, slack: Tensor) -> bool:
        if y.shape[1] == 1:  # after each trial's last step, or after its padding
            ends = (torch.arange(len(y)), lengths - 1)
            return _within(ours[ends], y[:, 0], slack[ends], eps)
        steps = min(y.shape[1], ours.shape[1])
        own = is_live[:, :steps]
        return _within(ours[:, :steps][own], y[:, :steps][own], slack[:, :steps][own], eps)

    if any(agrees(y, torch.zeros_like(ours)) for y in candidates):
        return True
    nudge = max(NUDGE, eps)
    twins = [_outputs(network, starts[some], inputs, size) for size in (nudge, -nudge)]
    gaps = torch.stack([(twin - ours).abs().nan_to_num(torch.inf) for twin in twins]).amax((0, 3))
    slack = ROUNDINGS * gaps.cummax(1).values[..., None]
    return any(agrees(y, slack) for y in candidates)


def _outputs(network: Network, starts: Tensor, inputs: Tensor, nudge: float) -> Tensor:
    random = torch.Generator().manual_seed(0)

    def nudged(x: Tensor) -> Tensor:
        is_whole = x == x.round()  # as tokens and flags are, which rounding leaves alone
        return x * (1 + nudge * torch.randn(x.shape, generator=random) * ~is_whole).double()

    drive = torch.nn.functional.pad(nudged(inputs), (0, 0, 0, 1))
    states = network.run(nudged(starts), drive.shape[1], drive)
    return network.observe(states[:, 1:], inputs)


def _within(ours: Tensor, real: Tensor, slack: Tensor, eps: float) -> bool:
    """A run that has diverged is compared only until then."""
    is_tame = real.abs() < 1e6 * (1 + real.abs().nanmedian())
    tame = real[is_tame]
    if not len(tame):
        return False
    spread = (tame - tame.mean()).abs().max()
    rounding = 100 * max(eps, NUDGE) * tame.abs().max()
    return bool(((ours - real).abs() <= TOLERANCE * spread + rounding + slack)[is_tame].all())
